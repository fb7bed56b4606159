"""From a real table to stand-in rows, which any further step may read at no cost in privacy."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from qtabq.privacy.accountant import Accountant
from qtabq.privacy.budget import PrivacyBudget, open_budget
from qtabq.privacy.columns import LearntColumns
from qtabq.privacy.curator import Curator
from qtabq.privacy.relations import fit_relations
from qtabq.privacy.report import PrivacyReport, SmallBudgetWarning
from qtabq.privacy.settings import PrivacySettings
from qtabq.table import ColumnSpec, Draft, Identifier, Numeric, Rule, infer
from qtabq.table.checks import split_columns
from qtabq.table.inference.subjects import declared_keys
from qtabq.table.specs import checked_specs

_USUAL_DELTA = 1e-6
# A circuit grows for as long as its rows show more to learn, so their number follows the table's.
# Fewer would add an error of their own, and more would only teach it the mixture's noise.
_FEWEST_ROWS, _MOST_ROWS = 4_096, 65_536
_WEAK_SIGNAL = 50  # below this, a column's four commonest levels are each off by a tenth or more
_MOSTLY_POOLED = 0.5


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
    # Each column asks at most two open questions: for its form, and its labels or common values.
    accountant = Accountant(settings.epsilon, settings.delta or _USUAL_DELTA, 2 * len(dtypes))
    curator = Curator(table, settings.subject, accountant)
    del table

    width = sum(not isinstance(specs.get(name), Identifier) for name in dtypes)
    cap = settings.max_subject_rows if settings.subject else 1
    budget = open_budget(curator, width, cap, choose_delta=settings.delta is None)
    columns = LearntColumns(budget, dtypes, specs, rules)
    count = int(np.clip(budget.rows, _FEWEST_ROWS, _MOST_ROWS))
    levels = []
    if columns.levels:
        levels = fit_relations(budget, columns.levels, target, rng, progress).sample(count)

    rows = columns.write(levels, count, rng).set_axis(header, axis=1)
    if notes := _notes(budget, columns):
        warnings.warn(" ".join(notes), SmallBudgetWarning, stacklevel=3)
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


def _notes(budget: PrivacyBudget, columns: LearntColumns) -> tuple[str, ...]:
    """Say what the budget was too small for."""
    notes = []
    if budget.signal < _WEAK_SIGNAL:
        notes.append(
            f"epsilon={budget.curator.accountant.epsilon:g} is too small for about "
            f"{budget.subjects:,.0f} subjects and {budget.width} columns: the shares of values are "
            "rough, and most relations are lost. Raise epsilon, select fewer columns, or declare "
            "public bounds and labels in columns=."
        )
    if columns.unknown:
        notes.append(
            f"Too few subjects have a value in {columns.unknown} for any to show through the "
            "noise, so these are sampled as missing. Declare Numeric(bounds=...) or "
            "Categorical(order=...) to keep them."
        )
    if columns.replaced:
        notes.append(
            f"No label of {columns.replaced} is common enough to be released, so these are sampled "
            "as placeholders. Declare Categorical(order=...) to keep them, or Identifier()."
        )
    if pooled := [name for name, c in columns.labels.items() if c.lost_share > _MOSTLY_POOLED]:
        notes.append(
            f"Most labels of {pooled} are too rare to be released. Declare "
            "Categorical(order=...) to keep them."
        )
    return tuple(notes)
