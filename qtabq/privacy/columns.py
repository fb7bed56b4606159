"""Learn every column by itself, and write drawn levels as rows that obey the declared rules."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import pandas as pd

from qtabq.privacy.budget import PrivacyBudget
from qtabq.privacy.histograms import Levels
from qtabq.privacy.kinds import Kind, are_spelt_as_labels, find_kind, is_identifier, style_of_dtype
from qtabq.privacy.labels import (
    LabelColumn,
    common_labels,
    common_pairs,
    learn_booleans,
    learn_labels,
)
from qtabq.privacy.numbers import NumberColumn, common_numbers, learn_numbers
from qtabq.privacy.questions import BOOLEAN, Reading, Style, WhichBin, label_key, label_of
from qtabq.storage.dtype_names import dtype_name
from qtabq.table import (
    Categorical,
    ColumnSpec,
    FixedBy,
    Identifier,
    Numeric,
    OnlyIf,
    Ordering,
    Rule,
    Sum,
    Unique,
)
from qtabq.table.columns.kinds import DIGITS
from qtabq.table.columns.scales import EXACT_INTEGERS, Grid, NumberStyle, Scale, TimeStyle

_MISSING_PART = 0.25


class LearntColumns:
    """The columns' `labels` and `numbers`, and the names of those that are `unknown` or `replaced`.

    The upper column of an ordering is learnt as an offset, and the total of a sum is not learnt.
    The written rows may break other rules, which the model's decoding then keeps.
    """

    def __init__(
        self,
        budget: PrivacyBudget,
        specs: Mapping[Hashable, ColumnSpec],
        rules: Sequence[Rule],
    ) -> None:
        dtypes = budget.curator.dtypes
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
        self._words: dict[Hashable, list[Any]] = {}
        self._skips_missing: set[Hashable] = set()
        # How to read each column of numbers by itself, and a typical value; sources come first.
        self._plain: dict[Hashable, tuple[Reading, float]] = {}
        try:
            order = list(TopologicalSorter(self._lower | self._terms).static_order())
        except CycleError as error:
            raise ValueError(f"The rules on {error.args[1]} form a circle. Drop one.") from None
        for name in order:
            self._learn(name)
        lost = {*self.unknown, *self.replaced}
        self.rules = [
            rule for rule in rules if isinstance(rule, Unique) or lost.isdisjoint(rule.names)
        ]
        self._optional = {
            x.column for x in self.rules if isinstance(x, OnlyIf) and x.values is None
        }
        # Relations are measured between a few levels, which would give rarer codes a wrong name.
        self._pairs = {
            rule: common_pairs(budget, rule.source, rule.column)
            for rule in self.rules
            if isinstance(rule, FixedBy) and self.labels.keys() >= set(rule.names)
        }

    @property
    def levels(self) -> list[Levels]:
        return [column.levels for column in (self.labels | self.numbers).values()]

    @property
    def specs(self) -> dict[Hashable, ColumnSpec]:
        """What to declare when the written rows are read."""
        specs = {n: spec for n, spec in self._specs.items() if n not in self.unknown}
        specs |= dict.fromkeys(self.replaced, Identifier())
        ruled = {name for rule in self.rules for name in rule.numbers}
        for name, spec in list(specs.items()):
            if isinstance(spec, Numeric) and not (spec.bits or spec.binning):
                specs[name] = Numeric()  # bounds alone state a range, and ask for no equal bins
                if name in ruled:
                    del specs[name]  # a rule never moves a column that is declared
        for name, column in self.labels.items():
            declared = getattr(specs.get(name), "order", None) is not None
            specs[name] = Categorical(list(column.cells.dropna().unique()) if declared else None)
        return specs

    def write(
        self, levels: Sequence[np.ndarray], count: int, rng: np.random.Generator
    ) -> pd.DataFrame:
        """Return rows, from an array of `count` levels for each of `self.levels`.

        Those in which a total leaves its declared bounds are dropped.
        """
        drawn = dict(zip(self.labels | self.numbers, levels, strict=True))
        cells = {name: column.write(drawn[name], rng) for name, column in self.labels.items()}
        for rule, pairs in self._pairs.items():
            cells[rule.column] = self._looked_up(
                cells[rule.source], rule.column, cells[rule.column], pairs
            )
        # However rare a gap is, the model needs one to put where a condition is not met.
        gap = np.arange(count) == count - 1
        cells |= {name: cells[name].mask(gap) for name in self._optional & cells.keys()}
        numbers: dict[Hashable, np.ndarray] = {}
        valid = np.ones(count, bool)
        for name, (reading, _) in self._plain.items():
            words = np.full(count, -1)
            if name in self._terms:
                add = np.nansum if name in self._skips_missing else np.sum
                numbers[name] = reading.grid.nearest(
                    add([numbers[x] for x in self._terms[name]], 0)
                )
                valid &= ~(
                    (numbers[name] < reading.bounds[0]) | (numbers[name] > reading.bounds[1])
                )
                if not valid.any():
                    raise ValueError(
                        f"The terms of {name!r} never add up to a number within its bounds, "
                        f"{reading.bounds}. Widen them, or drop the rule."
                    )
            else:
                offsets, words = self.numbers[name].draw(drawn[name], rng)
                numbers[name] = _above_its_lower_columns(
                    offsets, self.numbers[name].reading, numbers
                )
            if name in self._optional:
                numbers[name][gap], words[gap], valid[gap] = np.nan, -1, True
            cells[name] = self._cells(reading, numbers[name], words, rng)
        for name in self._dtypes.keys() - cells.keys():
            cells[name] = pd.Series([np.nan if name in self.unknown else "placeholder"] * count)
        rows = pd.DataFrame({place: cells[name] for place, name in enumerate(self._dtypes)})
        return rows[valid].reset_index(drop=True)

    def _looked_up(
        self, sources: pd.Series, name: Hashable, drawn: pd.Series, pairs: Mapping[str, str]
    ) -> pd.Series:
        """Replace the `drawn` labels wherever the source's own is known."""
        known = self.labels[name].cells
        places = {label_key(cell): place for place, cell in enumerate(known)}
        found = np.array([places.get(pairs.get(label_key(cell), ""), -1) for cell in sources])
        return drawn.where(found < 0, known.take(found).reset_index(drop=True))

    def _learn(self, name: Hashable) -> None:
        spec, kind = self._specs.get(name), Kind()
        if isinstance(spec, Identifier):
            return
        if name in self._terms:
            self._add_total(name)
            return
        if not isinstance(spec, Categorical):
            kind = find_kind(self._budget, name, self._dtypes[name], numeric=spec is not None)
        if kind.style is None:
            self._learn_labels(name, kind.labels)
        elif spec is None and kind.style == BOOLEAN:
            self.labels[name] = learn_booleans(self._budget, name)
        elif spec is None and kind.style == NumberStyle() and is_identifier(self._budget, name):
            self.replaced.append(name)
        else:
            self._learn_numbers(Reading(name, kind.style), kind.words)

    def _learn_labels(self, name: Hashable, common: dict[str, int] | None = None) -> None:
        spec, dtype = self._specs.get(name), self._dtypes[name]
        declared = getattr(spec, "order", None)
        if declared is None and common is None:
            common = common_labels(self._budget, name)
        column = learn_labels(self._budget, name, dtype, declared, list(common or ()))
        guessed = spec is None and not getattr(dtype, "ordered", False)
        if column is None or (guessed and is_identifier(self._budget, name, common, column)):
            self.replaced.append(name)
        else:
            self.labels[name] = column

    def _learn_numbers(self, reading: Reading, words: list[str]) -> None:
        name = reading.name
        spec: Any = self._specs.get(name, Numeric())
        lower = tuple(self._plain[x] for x in self._lower[name] if x in self._plain)
        grid = Grid(1.0) if self._dtypes[name].kind in "iu" else Grid()
        if reading.style == DIGITS:
            grid = Grid(86_400.0)
            spec = replace(spec, bounds=spec.bounds and _digit_bounds(name, spec.bounds))
            self._specs[name] = spec
        reading = replace(reading, grid=grid, bounds=spec.bounds or reading.bounds, lower=lower)
        in_doubt = name not in self._specs and reading.style == NumberStyle() and not words
        common = common_numbers(self._budget, reading, as_spelt=in_doubt)
        if in_doubt and are_spelt_as_labels(self._budget, common):
            self._learn_labels(name)
        elif column := learn_numbers(self._budget, reading, spec, common, words):
            typical = column.median + max((usual for _, usual in lower), default=0)
            self.numbers[name], self._words[name] = column, list(map(label_of, words))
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
        reading = Reading(name, style, grid)
        reading = replace(
            reading, bounds=getattr(self._specs[name], "bounds", None) or reading.bounds
        )
        self._plain[name] = reading, sum(typical)
        terms = (self.numbers[term] for term in self._terms[name] if term in self.numbers)
        if gaps := max((column.missing_share for column in terms), default=0):
            # A total that is present more often than one of its terms takes that term for zero.
            question, rho = WhichBin(reading, np.zeros(1)), self._budget.rho(_MISSING_PART)
            counts, _ = self._budget.curator.counts((question,), rho, ("histograms", (name,)))
            if counts[1] < gaps / 2 * self._budget.total:
                self._skips_missing.add(name)

    def _cells(
        self, reading: Reading, numbers: np.ndarray, places: np.ndarray, rng: np.random.Generator
    ) -> pd.Series:
        """Write numbers, and the column's words at their `places`. Among words, they are text."""
        words, style = self._words.get(reading.name), reading.style
        whole = reading.grid.step >= 1 and not (np.abs(numbers) >= EXACT_INTEGERS).any()
        missing = bool(np.isnan(numbers).any())
        dtype = _output_dtype(self._dtypes[reading.name], style, whole=whole, missing=missing)
        if isinstance(style, NumberStyle):
            style = NumberStyle("text" if words else "")
        cells = Scale("object" if words else dtype, style, reading.grid).write(numbers, rng)
        return cells.mask(places >= 0, np.array(words, object)[places.clip(0)]) if words else cells


def _above_its_lower_columns(
    offsets: np.ndarray, reading: Reading, earlier: Mapping[Hashable, np.ndarray]
) -> np.ndarray:
    if not reading.lower:
        return offsets
    floors = [np.nan_to_num(earlier[other.name], nan=usual) for other, usual in reading.lower]
    floor = reading.grid.up(np.max(floors, axis=0))
    return np.maximum(reading.grid.nearest((offsets + floor).clip(*reading.bounds)), floor)


def _digit_bounds(name: Hashable, bounds: tuple[float, float]) -> tuple[float, float]:
    low, high = DIGITS.read(pd.Series(bounds, dtype=float))
    if np.isnan(low + high):
        raise ValueError(
            f"Column {name!r} holds dates like 20240131. Write its bounds as such dates too."
        )
    return low, high


def _output_dtype(dtype: Any, style: Style, *, whole: bool, missing: bool) -> str:
    """Name the dtype for numbers or times: the column's own if it is public, else the usual one."""
    if style_of_dtype(dtype):
        return dtype_name(dtype)
    if isinstance(style, TimeStyle) and style != DIGITS:
        native = {"timestamp": "datetime64[ns]", "span": "timedelta64[ns]"}
        return native.get(style.element, "object")
    if dtype.kind == "f" or (dtype.kind in "iu" and whole):
        nullable = missing and dtype.kind != "f"
        return str(pd.array(np.zeros(0, dtype)).dtype if nullable else dtype)
    return "int64" if whole and not missing else "float64"
