"""From a real table to stand-in rows, which any further step may read at no cost in privacy."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from qtabq.notices import warn
from qtabq.privacy.accountant import Accountant
from qtabq.privacy.budget import PrivacyBudget, open_budget
from qtabq.privacy.columns import LearntColumns
from qtabq.privacy.curator import Curator
from qtabq.privacy.relations import fit_relations
from qtabq.privacy.report import PrivacyReport, SmallBudgetWarning
from qtabq.privacy.settings import PrivacySettings
from qtabq.table import Categorical, ColumnSpec, Draft, FixedBy, Identifier, Numeric, Rule, infer
from qtabq.table.columns.identifiers import has_person_name
from qtabq.table.frames import UNCHECKED_HEADER, TableLike, as_frame, split_columns
from qtabq.table.specs import checked_specs, implied_specs
from qtabq.table.subjects.search import declared_keys

_USUAL_DELTA = 1e-6
_OPEN_QUESTIONS = 3  # of a column, at most: its forms, its labels and its common numbers
# A circuit grows for as long as its rows show more to learn, so their number follows the table's.
# Fewer would add an error of their own, and more would only teach it the mixture's noise.
_FEWEST_ROWS, _MOST_ROWS = 4_096, 65_536
_WEAK_SIGNAL = 50  # below this, a column's four commonest levels are each off by a tenth or more
_MOSTLY_LOST = 0.5
_DECLARE = "declare public bounds and labels in columns="


def open_accountant(settings: PrivacySettings, columns: int, lookups: int = 0) -> Accountant:
    """Return the accountant of a fit that learns so many columns and `FixedBy` rules."""
    return Accountant(
        settings.epsilon, settings.delta or _USUAL_DELTA, _OPEN_QUESTIONS * columns + lookups
    )


def release(
    table: TableLike,
    settings: PrivacySettings,
    specs: Mapping[Hashable, ColumnSpec] | None,
    rules: Sequence[Rule] | None,
    target: Hashable,
    rng: np.random.Generator,
    progress: bool,
    sample_weight: ArrayLike | None = None,
    accountant: Accountant | None = None,
) -> tuple[pd.DataFrame, Draft, PrivacyReport]:
    """Spend the budget, and return stand-in rows, their draft, and what they cost.

    Only the curator gets the real rows, and `rng` never reaches the curator. Pass the
    `accountant` if part of the budget has been spent already.
    """
    frame = as_frame(table, infer=False)
    header, rules = frame.columns, rules or ()
    specs = _checked(header, settings, specs, rules, target)
    may_be_a_row = frame.attrs.get(UNCHECKED_HEADER, False)
    weights = _aligned(sample_weight, frame.index, by_index=frame is table)
    lookups = sum(isinstance(rule, FixedBy) for rule in rules)
    accountant = accountant or open_accountant(settings, len(header), lookups)
    curator = Curator(frame, settings.subject, accountant, weights)
    del table, frame, weights

    _check_columns(curator.dtypes, specs, settings)
    width = sum(not isinstance(specs.get(name), Identifier) for name in header)
    budget = open_budget(curator, width, settings, weighted=sample_weight is not None)
    columns = LearntColumns(budget, specs, rules)
    count = int(np.clip(budget.rows, _FEWEST_ROWS, _MOST_ROWS))
    if not columns.levels:
        title = " If the file starts with a title, give its header line." if may_be_a_row else ""
        raise ValueError(
            f"No column could be learnt at epsilon={settings.epsilon:g}: the table is too short "
            f"for any value to show through the noise. Raise epsilon, or {_DECLARE}.{title}"
        )
    if may_be_a_row:
        _check_header(columns)
    mixture = fit_relations(budget, columns.levels, target, rng, progress)
    levels = mixture.sample(count, budget.excess.factors if budget.excess else None)

    rows = columns.write(levels, count, rng).set_axis(header, axis=1)
    if notes := _notes(budget, columns, specs):
        warn(" ".join(notes), SmallBudgetWarning)
    report = PrivacyReport(
        accountant.epsilon,
        accountant.delta,
        accountant.close(),
        settings.subject,
        budget.cap,
        round(budget.rows),
        tuple(accountant.spending),
        notes,
        round(budget.total),
    )
    # There is nobody in these rows, and the noise may have made some break a rule.
    off = dict.fromkeys(("private", "detect_rules", "check_rules"), False)
    draft = infer(rows, columns.specs, columns.rules, subject=False, **off)
    return rows, replace(draft, target=target), report


def _aligned(weights: Any, index: pd.Index, *, by_index: bool) -> pd.Series | None:
    """Match weights to rows without reading one. The errors say nothing of the table's length."""
    if weights is None:
        return None
    if by_index and isinstance(weights, pd.Series) and not weights.index.equals(index):
        if not weights.index.is_unique or not index.isin(weights.index).all():
            raise ValueError(
                "sample_weight is matched to the rows by its index, which does not name each row "
                "once. Give it the table's index, or pass its to_numpy()."
            )
        return weights.reindex(index)
    if (
        not hasattr(weights, "__len__")
        or isinstance(weights, str)
        or len(weights) != len(index)
        or getattr(weights, "ndim", 1) != 1
    ):
        raise ValueError(
            "sample_weight must be numbers, one for each row. For a column of weights, pass "
            "table.pop(name)."
        )
    if isinstance(weights, pd.Series):
        return weights
    typed = isinstance(weights, np.ndarray) and weights.dtype != object
    return pd.Series(
        weights if typed else np.fromiter(weights, object), dtype=None if typed else object
    )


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
    declared = implied_specs(rules) | {n: s for n, s in specs.items() if s is not None}
    declared |= dict.fromkeys(settings.subject, Identifier())
    for name in (name for rule in rules for name in rule.numbers):
        if not isinstance(declared[name], Numeric):
            raise ValueError(f"A rule needs numbers or times, but {name!r} is {declared[name]}.")
    return declared


def _check_columns(
    dtypes: Mapping[Hashable, Any], specs: Mapping[Hashable, ColumnSpec], settings: PrivacySettings
) -> None:
    """Refuse intervals as labels, and point to a likely key. Only names and dtypes are used."""
    for name, dtype in dtypes.items():
        inner = getattr(getattr(dtype, "categories", None), "dtype", dtype)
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
            f"subject={keys[0]!r}; if not, declare the column."
        )


def _check_header(columns: LearntColumns) -> None:
    """Refuse names that are mostly their columns' own labels. These have passed the noise."""
    named = [x for x, own in columns.labels.items() if x in set(own.cells.dropna().astype(str))]
    # A word over numbers is a name, so such a column counts twice.
    if 2 * len(named) >= len(columns.levels) + len(columns.numbers):
        raise ValueError(
            f"Cannot read the file: its first line looks like data, as {named[0]!r} is a label of "
            "its own column. Read it with header_line=1 if these are the names, or header_line=0 "
            "if the file has none."
        )


def _notes(
    budget: PrivacyBudget, columns: LearntColumns, specs: Mapping[Hashable, ColumnSpec]
) -> tuple[str, ...]:
    """Say what could not be learnt, and what to do about it."""
    lost = [name for name, column in columns.labels.items() if column.lost_share > _MOSTLY_LOST]
    listed = [name for name in lost if getattr(specs.get(name), "order", None) is not None]
    problems = {
        "The noise hides the range of {}, so they are sampled as missing.": columns.unknown,
        "The noise hides the range of the rarer values of {}, so those are sampled as missing.": [
            name for name, column in columns.numbers.items() if column.has_a_hidden_tail
        ],
        "{} are identifiers, or show no label, so they are placeholders.": columns.replaced,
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
