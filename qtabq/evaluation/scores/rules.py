"""Which rules of the real table, detected or declared, other rows break."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from qtabq.evaluation.tables import Coder, Rows, some_subjects
from qtabq.table import Identifier, Rule, Schema, infer
from qtabq.table.columns.codecs import POOLED_LABEL, UNKNOWN, NumericColumn
from qtabq.table.rules.computed import Choice, Equation, Lookup
from qtabq.table.rules.constraints import Key
from qtabq.table.rules.relations import Finding
from qtabq.table.rules.search import ROWS_PER_EXCEPTION

_MOST_ROWS = 50_000  # in which rules are sought; all rows are then checked
_SUBJECT = ("subject", "of the rules")


def compare_rules(
    coder: Coder, tables: dict[str, Rows], declared: Sequence[Rule] | None
) -> pd.DataFrame:
    """Return a row for each rule of the table "real", with the share of each table that breaks it.

    Nothing is kept of the real rows, so their rare values count too.
    """
    real, own = tables["real"], [x for x in declared or () if set(x.names) <= set(coder.names)]
    rows = np.sort(some_subjects(real.subjects, _MOST_ROWS, np.random.default_rng(0)))
    cells = [real.frame[name].iloc[rows].reset_index(drop=True) for name in coder.names]
    names = pd.Index([*coder.names, _SUBJECT], object, tupleize_cols=False)
    table = pd.concat([*cells, pd.Series(real.subjects[rows])], axis=1).set_axis(names, axis=1)
    settings = {"subject": [_SUBJECT], "private": False, "check_rules": False}
    draft = infer(table, {_SUBJECT: Identifier()}, own, **settings)  # type: ignore[arg-type]
    schema = Schema(tuple(c for c in draft.columns.values() if c.name != _SUBJECT), (), (), ())
    found = pd.DataFrame(
        {role: _shares(draft.findings, schema, rows.frame) for role, rows in tables.items()}
    )
    # A rule of some rows may fail in the others.
    holds = (found["real"] * ROWS_PER_EXCEPTION <= 1) | (len(real.frame) <= _MOST_ROWS)
    found = found[holds].assign(broken=lambda x: x["synthetic"] > x["real"])
    return found.rename_axis("rule").sort_values("synthetic", ascending=False, kind="stable")


def _shares(findings: Sequence[Finding], schema: Schema, table: pd.DataFrame) -> pd.Series:
    columns, cells = schema.by_name, {name: table[name] for name in schema.visible}
    raw = schema.read(cells)
    # A generator may keep a sum in numbers that it does not round.
    unrounded = raw | {
        name: column.scale.read(cells[name])
        for name, column in columns.items()
        if isinstance(column, NumericColumn)
    }

    def is_unknown(name: Hashable) -> np.ndarray | bool:
        return not isinstance(columns[name], NumericColumn) and raw[name] == UNKNOWN

    broken: dict[str, np.ndarray] = {}
    for finding in findings:
        rows, statement = finding.differs(raw, columns), finding.statement
        if isinstance(finding, Key):
            rows = rows[: finding.most_rows]
        elif isinstance(finding, Lookup):
            rows &= ~cells[finding.target].isin([POOLED_LABEL]).to_numpy()
            if isinstance(choice := finding.sources[0], Choice):
                statement = f"exactly one of {', '.join(map(str, choice.dummies))} is set"
        else:
            rows &= ~np.any([is_unknown(name) & rows for name in finding.names], axis=0)
            if isinstance(finding, Equation):
                rows &= finding.differs(unrounded, columns)
        broken[statement] = broken.get(statement, False) | rows
    return pd.Series({statement: rows.mean() for statement, rows in broken.items()}, dtype=float)
