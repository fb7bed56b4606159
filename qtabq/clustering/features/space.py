"""The features of a table: its scaled numbers and times, and then one for each label."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from qtabq.clustering.features.columns import (
    CategoryFeature,
    NumberFeature,
    infer_features,
    is_matrix,
)
from qtabq.clustering.features.imputation import Imputation
from qtabq.clustering.features.inputs import Table, column_names, read_table_like
from qtabq.clustering.features.scaling import MinMaxScaling, RankScaling
from qtabq.storage import fingerprint, storable
from qtabq.table.specs import ColumnSpec

# The squared distance between two labels, as a share of that between two random rows in an average
# column of numbers. From 1/8 to 2 the clusters are about as good; above that, labels decide alone.
_LABEL_COST = 0.5


@storable
@dataclass(frozen=True)
class FeatureSpace:
    """How the rows of one table become points of the unit cube.

    A label's feature is `label_height` in the rows that hold the label, and else 0. So any two
    labels are equally far apart. `matrix` says that the table held only numbers and Booleans.
    """

    names: tuple[Hashable, ...]
    numbers: tuple[NumberFeature, ...]
    categories: tuple[CategoryFeature, ...]
    scaling: MinMaxScaling | RankScaling
    imputation: Imputation | None = None
    label_height: float = 1.0
    matrix: bool = True

    @classmethod
    def fit(
        cls,
        table: Table,
        weights: np.ndarray,
        scaling: str = "minmax",
        declared: Mapping[Hashable, ColumnSpec] | None = None,
    ) -> tuple["FeatureSpace", np.ndarray]:
        """Return the space of a table, and its rows there. Rows of weight zero shape nothing."""
        counted = slice(None) if weights.all() else weights > 0
        names, seen, weights = column_names(table), table[counted], weights[counted]
        categories: tuple[CategoryFeature, ...]
        if isinstance(seen, np.ndarray) and not declared:
            filled = np.flatnonzero(~np.isnan(MinMaxScaling.of(seen).low))
            numbers, categories, matrix = tuple(NumberFeature(int(j)) for j in filled), (), True
        else:
            frame = pd.DataFrame(seen)
            numbers, categories = infer_features(frame, declared or {})
            matrix = not categories and is_matrix(frame) and not any(n.scale for n in numbers)
        if not numbers and not categories:
            raise ValueError(
                f"There is nothing to cluster: {list(names)} are empty, or look like identifiers "
                "or free text. If a file was read as one column, give its separator; else "
                "declare Numeric() or Categorical() columns."
            )
        unscaled = MinMaxScaling(np.empty(0), np.empty(0))
        space = cls(names, numbers, categories, unscaled, matrix=matrix)
        values, codes = space.read(table)
        extremes = MinMaxScaling.of(values[counted])
        too_wide = extremes.high / 2 - extremes.low / 2 > np.finfo(float).max / 2
        if too_wide.any():
            name = numbers[too_wide.argmax()].name
            raise ValueError(f"The range of column {name!r} overflows. Rescale it.")
        chosen = extremes if scaling == "minmax" else RankScaling.of(values[counted], weights)
        scaled = chosen.scale(values)
        height = _label_height(scaled[counted], weights) if categories else 1.0
        space = replace(space, scaling=chosen, label_height=height)
        rows = space._join(scaled, codes)
        imputation = Imputation.of(rows[counted], weights)
        return replace(space, imputation=imputation), imputation.fill(rows)

    @property
    def left_out(self) -> tuple[Hashable, ...]:
        """The columns that have no feature."""
        used = set(self._used)
        return tuple(name for name in self.names if name not in used)

    @property
    def feature_names(self) -> list[Hashable]:
        labels = [f"{c.name}={label}" for c in self.categories for label in c.labels]
        return [*(number.name for number in self.numbers), *labels]

    def rows(self, table: Table) -> np.ndarray:
        """Return the features of any rows of the table."""
        values, codes = self.read(table)
        rows = self._join(self.scaling.scale(values), codes)
        if self.imputation is not None:
            return self.imputation.fill(rows)
        return np.nan_to_num(rows, copy=False, nan=0.5)  # format 1 kept no means

    def read(self, table: Table) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the numbers in the table's units, and each category's label positions."""
        table = self._matched(table)
        if isinstance(table, np.ndarray):
            values, codes = table, []
        else:
            values = np.empty((len(table), len(self.numbers)), order="F")
            for column, number in enumerate(self.numbers):
                values[:, column] = number.read(table[number.name])
            codes = [category.read(table[category.name]) for category in self.categories]
        if np.isinf(values).any():
            counts = np.isinf(values).sum(axis=0)
            raise ValueError(
                f"Found infinite values in column {self.numbers[counts.argmax()].name!r} "
                f"({counts.max()} of {len(values)} rows). Replace them with a number or with NaN."
            )
        return values, codes

    def fingerprint(self, table: Table) -> str:
        """Return a hash of the cells that are clustered."""
        values, codes = self.read(table)
        return fingerprint(np.column_stack([values, *codes]))

    def as_frame(self, points: np.ndarray) -> pd.DataFrame:
        """Return points as rows of the table, with the label that has the largest share."""
        start = len(self.numbers)
        values = self.scaling.restore(points[:, :start])
        cells = {n.name: n.write(column) for n, column in zip(self.numbers, values.T, strict=True)}
        for category in self.categories:
            shares = points[:, start : start + len(category.labels)]
            cells[category.name] = category.write(shares.argmax(axis=1))
            start += len(category.labels)
        return pd.DataFrame({name: cells[name] for name in self.names if name in cells})

    def as_table(self, points: np.ndarray) -> Table:
        """Return points in the table's units: an array for a matrix, and else `as_frame`."""
        if not self.matrix:
            return self.as_frame(points)
        table = np.full((len(points), len(self.names)), np.nan)
        left_out = set(self.left_out)
        table[:, [name not in left_out for name in self.names]] = self.scaling.restore(points)
        return table

    @property
    def _used(self) -> list[Hashable]:
        return [number.name for number in self.numbers] + [c.name for c in self.categories]

    def _matched(self, table: Table) -> Table:
        """Return a DataFrame under the fitted names, or an array of just the numbers."""
        if isinstance(table, pd.DataFrame):
            lacking = [name for name in self._used if name not in table.columns]
            if not lacking:
                return table
            if self.names != tuple(range(len(self.names))):
                raise ValueError(
                    f"The table has no column {lacking[0]!r}, which is one of the feature names "
                    f"seen in fit; it has {list(table.columns)}."
                )
        if table.shape[1] != len(self.names):
            raise ValueError(
                f"X has {table.shape[1]} features, but QuantumKMeans is expecting "
                f"{len(self.names)} features as input."
            )
        if isinstance(table, np.ndarray) and self.matrix and not self.left_out:
            return table
        return pd.DataFrame(table).set_axis(list(self.names), axis=1)

    def _join(self, scaled: np.ndarray, codes: list[np.ndarray]) -> np.ndarray:
        labels = [
            self.label_height * (positions[:, None] == np.arange(len(category.labels)))
            for category, positions in zip(self.categories, codes, strict=True)
        ]
        return np.hstack([scaled, *labels]) if labels else scaled


def scaled_rows(data: Any) -> np.ndarray:
    """Return a table's features under the default settings."""
    table = read_table_like(data)
    return FeatureSpace.fit(table, np.ones(len(table)))[1]


def _label_height(scaled: np.ndarray, weights: np.ndarray) -> float:
    """Return the height at which two labels are `_LABEL_COST` apart."""
    shares = weights[:, None] * ~np.isnan(scaled)
    shares /= shares.sum(axis=0)
    means = np.nansum(shares * scaled, axis=0)
    variances = np.nansum(shares * (scaled - means) ** 2, axis=0)
    # Without numbers, two labels are as far apart as a flag's two values.
    return float(np.sqrt(_LABEL_COST * variances[variances > 0].mean() if variances.any() else 0.5))
