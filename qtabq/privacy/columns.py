"""Learn every column by itself, and write drawn levels as rows that obey the declared rules."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import pandas as pd

from qtabq.privacy.budget import PrivacyBudget
from qtabq.privacy.cells import BOOLEAN
from qtabq.privacy.kinds import find_style, narrow_dtype, output_dtype
from qtabq.privacy.labels import LabelColumn, learn_booleans, learn_labels
from qtabq.privacy.levels import Levels
from qtabq.privacy.numbers import NumberColumn, learn_numbers
from qtabq.privacy.questions import Reading
from qtabq.table import Categorical, ColumnSpec, Identifier, Numeric, Ordering, Rule, Sum
from qtabq.table.encoding.grid import EXACT_INTEGERS, Grid
from qtabq.table.encoding.scales import Scale
from qtabq.table.encoding.styles import NumberStyle
from qtabq.table.inference.kinds import DIGITS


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
