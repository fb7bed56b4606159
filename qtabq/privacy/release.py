"""From a real table to stand-in rows, which any further step may read at no cost in privacy."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from qtabq.notices import warn
from qtabq.privacy.accountant import Accountant
from qtabq.privacy.budget import PrivacyBudget, open_budget
from qtabq.privacy.columns import LearntColumns
from qtabq.privacy.curator import Curator
from qtabq.privacy.relations import fit_relations
from qtabq.privacy.report import PrivacyReport, SmallBudgetWarning
from qtabq.privacy.settings import PrivacySettings
from qtabq.table import Categorical, ColumnSpec, Draft, Identifier, Numeric, Rule, infer
from qtabq.table.columns.identifiers import has_person_name
from qtabq.table.frames import split_columns
from qtabq.table.specs import checked_specs
from qtabq.table.subjects.search import declared_keys

_USUAL_DELTA = 1e-6
# A circuit grows for as long as its rows show more to learn, so their number follows the table's.
# Fewer would add an error of their own, and more would only teach it the mixture's noise.
_FEWEST_ROWS, _MOST_ROWS = 4_096, 65_536
_WEAK_SIGNAL = 50  # below this, a column's four commonest levels are each off by a tenth or more
_MOSTLY_LOST = 0.5
_DECLARE = (
    "declare public bounds and labels in columns= (--bounds and --labels on the command line)"
)


def release(
    table: pd.DataFrame,
    settings: PrivacySettings,
    specs: Mapping[Hashable, ColumnSpec] | None,
    rules: Sequence[Rule] | None,
    target: Hashable,
    rng: np.random.Generator,
    progress: bool,
) -> tuple[pd.DataFrame, Draft, PrivacyReport]:
    """Spend the budget, and return stand-in rows, their draft, and what they cost.

    Only the curator gets the real rows, and `rng` never reaches the curator.
    """
    header, rules = table.columns, rules or ()
    specs = _checked(header, settings, specs, rules, target)
    dtypes = dict(table.dtypes.items())
    _check_columns(dtypes, specs, settings)
    # Each column asks at most two open questions: for its form, and its labels or common values.
    accountant = Accountant(settings.epsilon, settings.delta or _USUAL_DELTA, 2 * len(dtypes))
    curator = Curator(table, settings.subject, accountant)
    del table

    width = sum(not isinstance(specs.get(name), Identifier) for name in dtypes)
    cap = settings.max_subject_rows if settings.subject else 1
    budget = open_budget(curator, width, cap, choose_delta=settings.delta is None)
    columns = LearntColumns(budget, dtypes, specs, rules)
    count = int(np.clip(budget.rows, _FEWEST_ROWS, _MOST_ROWS))
    if not columns.levels:
        raise ValueError(
            f"No column could be learnt at epsilon={settings.epsilon:g}: the table is too short "
            f"for any value to show through the noise. Raise epsilon, or {_DECLARE}."
        )
    levels = fit_relations(budget, columns.levels, target, rng, progress).sample(count)

    rows = columns.write(levels, count, rng).set_axis(header, axis=1)
    if notes := _notes(budget, columns, specs):
        warn(" ".join(notes), SmallBudgetWarning)
    report = PrivacyReport(
        accountant.epsilon,
        accountant.delta,
        accountant.close(),
        settings.subject,
        curator.cap,
        round(budget.rows),
        tuple(accountant.spending),
        notes,
    )
    options = {"private": False, "detect_rules": False}  # there is nobody in these rows
    draft = infer(rows, columns.specs, columns.rules, subject=False, **options)
    return rows, replace(draft, target=target), report


def _checked(
    header: pd.Index,
    settings: PrivacySettings,
    specs: Mapping[Hashable, ColumnSpec] | None,
    rules: Sequence[Rule],
    target: Hashable,
) -> dict[Hashable, ColumnSpec]:
    """Check the settings against the names alone: even an error for an empty table would leak."""
    specs = checked_specs(specs, rules)
    ruled = [name for rule in rules for name in rule.names]
    blank = pd.DataFrame(np.zeros((1, len(header))), columns=header)
    cells = split_columns(blank, [*specs, *ruled, *([] if target is None else [target])])
    declared_keys(list(settings.subject), cells)
    declared = dict.fromkeys(ruled, Numeric()) | {n: s for n, s in specs.items() if s is not None}
    declared |= dict.fromkeys(settings.subject, Identifier())
    for name in ruled:
        if not isinstance(declared[name], Numeric):
            raise ValueError(f"A rule needs numbers or times, but {name!r} is {declared[name]}.")
    return declared


def _check_columns(
    dtypes: Mapping[Hashable, Any], specs: Mapping[Hashable, ColumnSpec], settings: PrivacySettings
) -> None:
    """Refuse intervals as labels, and point to a likely key. Only names and dtypes are used."""
    for name, dtype in dtypes.items():
        inner = dtype.categories.dtype if isinstance(dtype, pd.CategoricalDtype) else dtype
        spec = specs.get(name, Categorical())
        if (
            isinstance(inner, pd.IntervalDtype)
            and isinstance(spec, Categorical)
            and spec.order is None
        ):
            raise ValueError(
                f"Column {name!r} holds intervals, whose ends may be real values, as those of "
                "pandas.qcut are. Pass the numbers themselves, or if the ends are public, list the "
                "intervals in Categorical(order=...)."
            )
    if not settings.subject and (
        keys := [x for x in dtypes if x not in specs and has_person_name(x)]
    ):
        warn(
            f"Each row is protected on its own. If {keys[0]!r} can have several rows, pass "
            f"subject={keys[0]!r} (--subject on the command line); if not, declare the column."
        )


def _notes(
    budget: PrivacyBudget, columns: LearntColumns, specs: Mapping[Hashable, ColumnSpec]
) -> tuple[str, ...]:
    """Say what could not be learnt, and what to do about it."""
    lost = [name for name, column in columns.labels.items() if column.lost_share > _MOSTLY_LOST]
    listed = [name for name in lost if getattr(specs.get(name), "order", None) is not None]
    problems = {
        "The noise hides the range of {}, so they are sampled as missing.": columns.unknown,
        "No label of {} is common enough to show, so they are placeholders.": columns.replaced,
        "Most labels of {} are too rare to show.": [name for name in lost if name not in listed],
    }
    notes = [text.format(names) for text, names in problems.items() if names]
    if budget.signal < _WEAK_SIGNAL:
        notes.insert(
            0,
            f"epsilon={budget.curator.accountant.epsilon:g} is too small for a table of this size: "
            "the shares of values are rough, and most relations are lost.",
        )
    if notes:
        notes.append(f"To keep more, raise epsilon, select fewer columns, or {_DECLARE}.")
    if listed:
        notes.append(
            f"Most cells of {listed} match no declared label, and count as missing. Check the "
            "labels' spelling and type."
        )
    return tuple(notes)
