"""Learn every column by itself, and write drawn levels as rows that obey the declared rules."""

import json
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import pandas as pd

from qtabq.privacy.budget import PrivacyBudget
from qtabq.privacy.histograms import SURE, Histogram, Levels, merge_neighbours, without_excess
from qtabq.privacy.numbers import NumberColumn, learn_numbers
from qtabq.privacy.questions import (
    BOOLEAN,
    Question,
    Reading,
    Style,
    WhatForm,
    WhatLabel,
    WhichBin,
    WhichGroup,
    WhichLabel,
    label_key,
    label_of,
)
from qtabq.storage.dtype_names import dtype_name
from qtabq.storage.zones import zone_name
from qtabq.table import Categorical, ColumnSpec, Identifier, Numeric, Ordering, Rule, Sum
from qtabq.table.columns.codecs import POOLED_LABEL
from qtabq.table.columns.dtypes import numpy_dtype, plain
from qtabq.table.columns.kinds import DIGITS
from qtabq.table.columns.scales import EXACT_INTEGERS, Grid, NumberStyle, Scale, TimeStyle
from qtabq.table.parsing import as_texts, find_patterns

_FORM_PART = 0.2
_ODD_SHARE = 0.1  # as numbers, a column would lose the cells that are none; so many may be lost
_STYLES: dict[str, Style] = {
    "number": NumberStyle(),
    "boolean": BOOLEAN,
    **{form: TimeStyle(form) for form in ("timestamp", "date", "time", "span")},
}


def find_style(budget: PrivacyBudget, name: Hashable, dtype: Any, *, numeric: bool) -> Style | None:
    """Return how to read a column as numbers, or None for labels, unless it must be `numeric`."""
    if isinstance(dtype, pd.CategoricalDtype) and not numeric:
        return None
    if style := _style_of_dtype(dtype):
        return style
    rho = budget.rho_for_a_vote(_FORM_PART)
    votes = budget.curator.common(WhatForm(name), rho, ("column types", (name,)))
    tallies = {style: votes.get(form, 0) for form, style in _STYLES.items()}
    plain_numbers, commas = tallies[NumberStyle()], votes.get("comma number", 0)
    either, digits = votes.get("either number", 0), votes.get("digits", 0)
    marked = NumberStyle(comma=commas > _ODD_SHARE * plain_numbers)
    numbers = plain_numbers + either + digits + commas * marked.comma
    tallies[DIGITS if digits > (1 - _ODD_SHARE) * numbers else marked] = numbers
    if either > (1 - _ODD_SHARE) * sum(votes.values()) and not commas + plain_numbers:
        raise ValueError(
            f"Column {name!r} holds numbers like 4,318, where the comma may start decimals or "
            "group thousands. Convert them to numbers (--decimal on the command line)."
        )
    dates = {json.loads(form): count for form, count in votes.items() if form.startswith('"')}
    examples = sorted(dates, key=dates.__getitem__, reverse=True)
    day_first = any(example.startswith("13") for example in examples)
    if examples and (patterns := find_patterns(as_texts(examples), day_first)):
        tallies[TimeStyle("text", patterns[0], others=tuple(patterns[1:]))] = sum(dates.values())
    best = max(tallies, key=tallies.__getitem__)  # numbers, if no form was common enough to show
    return best if numeric or tallies[best] >= (1 - _ODD_SHARE) * sum(votes.values()) else None


def _style_of_dtype(dtype: Any) -> Style | None:
    held = plain(pd.Series([], dtype=dtype)).dtype
    if isinstance(held, pd.PeriodDtype):
        return TimeStyle("period", pd.array([], held).freqstr)
    if held.kind == "M":
        zone = getattr(held, "tz", None)
        return TimeStyle(zone=zone_name(zone), wall=True) if zone else TimeStyle()
    return TimeStyle("span") if held.kind == "m" else None


def output_dtype(dtype: Any, style: Style, *, whole: bool, missing: bool) -> str:
    """Name the dtype for numbers or times: the column's own, if no reader would have chosen it."""
    if _style_of_dtype(dtype):
        return dtype_name(dtype)
    if isinstance(style, TimeStyle) and style != DIGITS:
        return {"timestamp": "datetime64[ns]", "span": "timedelta64[ns]"}.get(
            style.element, "object"
        )
    held = narrow_dtype(dtype)
    if held is not None and (whole or held.kind == "f"):
        nullable = missing and held.kind != "f"
        return str(pd.array(np.zeros(0, held)).dtype if nullable else held)
    return "int64" if whole and not missing else "float64"


def narrow_dtype(dtype: Any) -> np.dtype | None:
    """Return the NumPy dtype of a column that was declared as, say, int8 or Float32."""
    held = np.dtype(object) if dtype == "category" else numpy_dtype(dtype_name(dtype))
    return held if held.kind in "iuf" and held.itemsize < 8 else None


_SEARCH_PART, _COUNT_PART = 0.6, 0.25
_MOST_LEVELS = 32  # a marginal of two such columns already has a thousand noisy cells
_OWN_LEVEL = 3  # standard deviations; a rarer label's relations would be all noise
_TRACE = 0.01  # rows, so that a label whose count the noise has cancelled stays possible


@dataclass(frozen=True, eq=False)
class LabelColumn:
    """`cells` has the value of each answer in the histogram of `levels`.

    `lost_share` is the share of the present cells whose label is not known.
    """

    levels: Levels
    cells: pd.Series
    lost_share: float

    def write(self, levels: np.ndarray, rng: np.random.Generator) -> pd.Series:
        """Draw a cell for each level. Every label occurs, so that a circuit has a place for it."""
        answers = self.levels.answers(levels, rng)
        lacking = np.setdiff1d(np.flatnonzero(self.levels.histogram.weights), answers)[
            : len(levels)
        ]
        answers[: len(lacking)] = lacking
        return self.cells.take(answers).reset_index(drop=True)


def learn_booleans(budget: PrivacyBudget, name: Hashable) -> LabelColumn:
    question = WhichBin(Reading(name, BOOLEAN), np.array([0.0, 1.0]))
    return _counted(budget, name, question, [False, True], np.dtype(object), pooled=False)


def learn_labels(
    budget: PrivacyBudget, name: Hashable, dtype: Any, declared: Sequence[Hashable] | None
) -> LabelColumn | None:
    """Return None if no label is known. A category dtype's labels do not count as declared."""
    if declared is None:
        rho = budget.rho(_SEARCH_PART)
        keys = budget.curator.common(WhatLabel(name), rho, ("labels", (name,)))
        labels = _in_order(list(keys), dtype)
    else:
        labels = list({key: x for x in declared if (key := label_key(x)) != "null"}.values())
    if not labels:
        return None
    pooled = declared is None and not getattr(dtype, "ordered", False)
    pooled = pooled and any(isinstance(label, str) for label in labels)
    if pooled and POOLED_LABEL in labels:
        labels.remove(POOLED_LABEL)
    question = WhichLabel(name, [label_key(label) for label in labels])
    return _counted(budget, name, question, labels, dtype, pooled=pooled)


def _in_order(keys: list[str], dtype: Any) -> list[Any]:
    """Sort labels. Only an ordered dtype is asked, as another may list them as they first occur."""
    if getattr(dtype, "ordered", False):
        return [label_of(key) for key in map(label_key, dtype.categories) if key in keys]
    labels = [label_of(key) for key in keys]
    with suppress(TypeError):
        return sorted(labels)
    return labels


def _counted(
    budget: PrivacyBudget,
    name: Hashable,
    question: Question,
    labels: list[Any],
    dtype: Any,
    *,
    pooled: bool,
) -> LabelColumn:
    """Count the labels. Other labels are `pooled` or missing, and stay only if they show."""
    rho, known = budget.rho(_COUNT_PART), len(labels)
    counts, noise = budget.curator.counts((question,), rho, ("histograms", (name,)))
    unlisted = counts[known:-1].sum()
    lost = unlisted / max(counts[:-1].sum(), unlisted) if unlisted > SURE * noise else 0.0
    extras = [POOLED_LABEL, None] if pooled else [None]
    spread = noise
    if not pooled:
        answers = np.arange(question.size).clip(max=known)
        question, counts = WhichGroup(question, answers), np.bincount(answers, counts)
        spread *= np.sqrt(np.count_nonzero(answers == known))  # the last count is now a sum
    kept = (np.arange(len(counts)) < known) | (counts > SURE * spread)
    if pooled:
        kept[known] = counts[known] > _OWN_LEVEL * noise or not known
    weights = np.zeros(len(counts))
    weights[kept] = without_excess(counts[kept], budget.rows + noise) + _TRACE
    ordered = bool(getattr(dtype, "ordered", False))
    if ordered:
        groups = merge_neighbours(weights[:known], _MOST_LEVELS, _OWN_LEVEL * noise)
        groups = np.append(groups, groups[-1] + 1 + np.arange(len(extras)))
    else:
        ranks = np.argsort(-weights, kind="stable").argsort()
        groups = ranks.clip(max=np.clip((weights > _OWN_LEVEL * noise).sum(), 1, _MOST_LEVELS - 1))
    groups = np.unique(np.where(kept, groups, groups[weights.argmax()]), return_inverse=True)[1]
    histogram = Histogram(question, counts, noise, weights)
    levels = Levels(name, histogram, groups, groups[known - 1] + 1 if ordered else 0)
    every = [*labels, *extras]
    values = [
        label if keep else every[kept.argmax()] for label, keep in zip(every, kept, strict=True)
    ]
    return LabelColumn(levels, _typed(values, dtype), float(lost))


def _typed(values: list[Any], dtype: Any) -> pd.Series:
    """Give labels the dtype that pandas infers from them, or the column's own if it was chosen."""
    cells = pd.Series([np.nan if value is None else value for value in values], dtype=object)
    if isinstance(dtype, pd.CategoricalDtype):
        return cells.astype(pd.CategoricalDtype(list(cells.dropna().unique()), dtype.ordered))
    cells = cells.infer_objects()
    if dtype == "string" and pd.api.types.infer_dtype(cells) == "string":
        return cells.astype(dtype)
    if (narrow := narrow_dtype(dtype)) is not None and cells.dtype.kind in "if":
        with np.errstate(all="ignore"):
            narrowed = pd.Series(cells.to_numpy().astype(narrow))
        return narrowed if narrowed.eq(cells).all() else cells
    return cells


class LearntColumns:
    """The columns' `labels` and `numbers`, and the names of those that are `unknown` or `replaced`.

    The upper column of an ordering is learnt as an offset, and the total of a sum is not learnt.
    """

    def __init__(
        self,
        budget: PrivacyBudget,
        dtypes: Mapping[Hashable, Any],
        specs: Mapping[Hashable, ColumnSpec],
        rules: Sequence[Rule],
    ) -> None:
        self._budget, self._dtypes, self._specs = budget, dtypes, dict(specs)
        self._terms = {rule.total: list(rule.of) for rule in rules if isinstance(rule, Sum)}
        self._lower: dict[Hashable, list[Hashable]] = {name: [] for name in dtypes}
        for rule in rules:
            if isinstance(rule, Ordering):
                self._lower[rule.upper].append(rule.lower)
        self.labels: dict[Hashable, LabelColumn] = {}
        self.numbers: dict[Hashable, NumberColumn] = {}
        self.unknown: list[Hashable] = []
        self.replaced: list[Hashable] = []
        # How to read each column of numbers by itself, and a typical value; sources come first.
        self._plain: dict[Hashable, tuple[Reading, float]] = {}
        try:
            order = list(TopologicalSorter(self._lower | self._terms).static_order())
        except CycleError as error:
            raise ValueError(f"The rules on {error.args[1]} form a circle. Drop one.") from None
        for name in order:
            self._learn(name)
        self.rules = [rule for rule in rules if not set(rule.names) & set(self.unknown)]

    @property
    def levels(self) -> list[Levels]:
        return [column.levels for column in (self.labels | self.numbers).values()]

    @property
    def specs(self) -> dict[Hashable, ColumnSpec]:
        """What to declare when the written rows are read."""
        specs = {n: spec for n, spec in self._specs.items() if n not in self.unknown}
        specs |= dict.fromkeys(self.replaced, Identifier())
        for name, spec in specs.items():
            if isinstance(spec, Numeric) and not (spec.bits or spec.binning):
                specs[name] = Numeric()  # bounds alone state a range, and ask for no equal bins
        for name, column in self.labels.items():
            declared = getattr(specs.get(name), "order", None) is not None
            specs[name] = Categorical(list(column.cells.dropna().unique()) if declared else None)
        return specs

    def write(
        self, levels: Sequence[np.ndarray], count: int, rng: np.random.Generator
    ) -> pd.DataFrame:
        """Return `count` rows, from an array of that length for each of `self.levels`."""
        drawn = dict(zip(self.labels | self.numbers, levels, strict=True))
        cells = {name: column.write(drawn[name], rng) for name, column in self.labels.items()}
        numbers: dict[Hashable, np.ndarray] = {}
        for name, (reading, _) in self._plain.items():
            if name in self._terms:
                numbers[name] = reading.grid.nearest(sum(numbers[x] for x in self._terms[name]))
            else:
                numbers[name] = self._draw(self.numbers[name], drawn[name], numbers, rng)
            cells[name] = self._cells(reading, numbers[name], rng)
        for name in self._dtypes.keys() - cells.keys():
            cells[name] = pd.Series([np.nan if name in self.unknown else "placeholder"] * count)
        return pd.DataFrame({place: cells[name] for place, name in enumerate(self._dtypes)})

    def _learn(self, name: Hashable) -> None:
        spec, dtype, style = self._specs.get(name), self._dtypes[name], None
        if isinstance(spec, Identifier):
            return
        if name in self._terms:
            self._add_total(name)
            return
        if not isinstance(spec, Categorical):
            style = find_style(self._budget, name, dtype, numeric=spec is not None)
        if style == BOOLEAN and spec is None:
            self.labels[name] = learn_booleans(self._budget, name)
        elif style is not None:
            self._learn_numbers(Reading(name, style), spec or Numeric())
        elif column := learn_labels(self._budget, name, dtype, getattr(spec, "order", None)):
            self.labels[name] = column
        else:
            self.replaced.append(name)

    def _learn_numbers(self, reading: Reading, spec: Any) -> None:
        name, narrow = reading.name, narrow_dtype(self._dtypes[reading.name])
        lower = tuple(self._plain[x] for x in self._lower[name] if x in self._plain)
        grid = Grid(1.0) if narrow is not None and narrow.kind != "f" else Grid()
        if reading.style == DIGITS:
            grid = Grid(86_400.0)
            spec = replace(spec, bounds=spec.bounds and _digit_bounds(name, spec.bounds))
            self._specs[name] = spec
        reading = replace(reading, grid=grid, bounds=spec.bounds or reading.bounds, lower=lower)
        if column := learn_numbers(self._budget, reading, spec):
            typical = column.median + max((usual for _, usual in lower), default=0)
            self.numbers[name] = column
            self._plain[name] = replace(column.reading, lower=()), typical
        else:
            self.unknown.append(name)

    def _add_total(self, name: Hashable) -> None:
        if any(term not in self._plain for term in self._terms[name]):
            self.unknown.append(name)
            return
        readings, typical = zip(*(self._plain[term] for term in self._terms[name]), strict=True)
        grid = min((reading.grid for reading in readings), key=lambda grid: grid.step)
        style = min((reading.style for reading in readings), key=lambda s: s.family == "span")
        self._plain[name] = Reading(name, style, grid), sum(typical)

    def _draw(
        self,
        column: NumberColumn,
        levels: np.ndarray,
        earlier: Mapping[Hashable, np.ndarray],
        rng: np.random.Generator,
    ) -> np.ndarray:
        numbers, reading = column.draw(levels, rng), column.reading
        if not reading.lower:
            return numbers
        floors = [np.nan_to_num(earlier[other.name], nan=usual) for other, usual in reading.lower]
        floor = reading.grid.up(np.max(floors, axis=0))
        return np.maximum(reading.grid.nearest((numbers + floor).clip(*reading.bounds)), floor)

    def _cells(self, reading: Reading, numbers: np.ndarray, rng: np.random.Generator) -> pd.Series:
        style = NumberStyle() if isinstance(reading.style, NumberStyle) else reading.style
        whole = reading.grid.step >= 1 and not (np.abs(numbers) >= EXACT_INTEGERS).any()
        missing = bool(np.isnan(numbers).any())
        dtype = output_dtype(self._dtypes[reading.name], style, whole=whole, missing=missing)
        return Scale(dtype, style, reading.grid).write(numbers, rng)


def _digit_bounds(name: Hashable, bounds: tuple[float, float]) -> tuple[float, float]:
    low, high = DIGITS.read(pd.Series(bounds, dtype=float))
    if np.isnan(low + high):
        raise ValueError(
            f"Column {name!r} holds dates like 20240131. Write its bounds as such dates too."
        )
    return low, high
