"""In a table with several rows a person, a value in many rows can still be one person's."""

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd

from qtabq.table.checks import split_columns
from qtabq.table.inference.kinds import Reading, interpret
from qtabq.table.specs import Categorical, ColumnSpec, Identifier, SubjectSpec

_LEAST_SUBJECTS = 50
_MOST_ROWS_EACH = 50
_SLACK = 1.3  # some people move or change their name
_SCREENED_ROWS = 3000


def find_subjects(table: pd.DataFrame, subject: SubjectSpec = None) -> np.ndarray | None:
    """Number each row's subject from 0, or return None if every row is a subject of its own."""
    keys = [] if subject is None or subject is False else subject
    keys = keys if isinstance(keys, list) else [keys]
    cells = split_columns(table, keys)
    if subject is None:
        readings, described = interpret_table(cells)
        keys = [name for name in described if readings[name].kind == "identifier"][:1]
    if not keys:
        return None
    subjects = table.groupby(keys, sort=False, dropna=False, observed=True).ngroup().to_numpy()
    return subjects if subjects.max() + 1 < len(subjects) else None


def interpret_table(
    cells: Mapping[Hashable, pd.Series],
    declared: Mapping[Hashable, ColumnSpec] | None = None,
    *,
    private: bool = True,
) -> tuple[dict[Hashable, Reading], dict[Hashable, pd.Series]]:
    """Read each column; return too the values, once a subject, of those that describe subjects."""
    declared = declared or {}
    readings = {
        name: interpret(values)
        if name not in declared
        else Reading("identifier" if isinstance(declared[name], Identifier) else "declared")
        for name, values in cells.items()
    }
    # Labels are declared to have them kept.
    open_ = {n: v for n, v in cells.items() if not isinstance(declared.get(n), Categorical)}
    per_subject = _once_per_subject(open_, readings) if private else {}
    for name, values in per_subject.items():
        known = name in declared or readings[name].kind == "identifier"
        if not known and (again := interpret(values)).kind == "identifier":
            readings[name] = again
    return readings, per_subject


def _once_per_subject(
    cells: Mapping[Hashable, pd.Series], readings: Mapping[Hashable, Reading]
) -> dict[Hashable, pd.Series]:
    """Return the columns that describe a subject, with each subject's value once.

    Subjects are named by an identifier that repeats. Failing that, they are named by text with
    many values that fixes two other columns with about as many, as a name fixes an address and a
    date of birth; or by a long number that fixes a many-valued column without following it.
    """
    codes = {name: pd.factorize(values, use_na_sentinel=False)[0] for name, values in cells.items()}
    sizes = {name: int(code.max()) + 1 for name, code in codes.items()}

    def firsts(key: Hashable, name: Hashable, stop: int | None = None) -> np.ndarray | None:
        pairs = codes[key][:stop] * sizes[name] + codes[name][:stop]
        rows = np.flatnonzero(~pd.Series(pairs).duplicated())
        return rows if len(rows) <= _SLACK * (codes[key][:stop].max() + 1) else None

    described: dict[Hashable, pd.Series] = {}
    for key in sorted(cells, key=lambda name: (readings[name].kind != "identifier", -sizes[name])):
        kind, rows = readings[key].kind, len(codes[key])
        if described and kind != "identifier":
            break
        many = max(_LEAST_SUBJECTS, rows / _MOST_ROWS_EACH)
        named = kind == "categorical" or (kind == "numeric" and _is_code(cells[key]))
        if not (kind == "identifier" or (named and sizes[key] >= many)):
            continue
        if not 1 < sizes[key] <= 0.7 * rows or cells[key].isna().mean() > 0.5:
            continue
        screened = (name for name in cells if firsts(key, name, _SCREENED_ROWS) is not None)
        fixed = {name: kept for name in screened if (kept := firsts(key, name)) is not None}
        telling = sum(sizes[name] > sizes[key] / 2 for name in fixed if name != key)
        if kind == "identifier":
            found = telling or (sizes[key] >= _LEAST_SUBJECTS and len(fixed) > 1)
        elif kind == "numeric":
            own = [name for name in fixed if sizes[name] >= _LEAST_SUBJECTS]
            found = len(fixed) > 2 and any(_unrelated(cells[key], cells[name]) for name in own)
        else:
            found = telling >= 2
        # Coarser keys come later, and win: a customer's income is not one per order.
        if found and (not described or sizes[key] >= _LEAST_SUBJECTS):
            described |= {name: cells[name].iloc[kept] for name, kept in fixed.items()}
    return described


def _is_code(values: pd.Series) -> bool:
    """Whole numbers of five digits or more, all of about one length."""
    return values.dtype.kind in "iu" and values.min() >= max(10_000, values.max() / 10)


def _unrelated(key: pd.Series, values: pd.Series) -> bool:
    """An amount fixes its tax too, but in ascending order."""
    return values.dtype.kind not in "iuf" or abs(key.rank().corr(values.astype(float).rank())) < 0.9
