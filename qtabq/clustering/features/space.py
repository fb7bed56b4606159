"""The features of a table: its scaled numbers and times, and then one for each label."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.extmath import randomized_svd

from qtabq.clustering.features.columns import (
    CategoryFeature,
    FrameOrArray,
    NumberFeature,
    column_names,
    infer_features,
    is_matrix,
    read_table_like,
)
from qtabq.storage import fingerprint, storable
from qtabq.table.specs import ColumnSpec
from qtabq.table.thresholds import MIN_SUBJECTS
from qtabq.threads import map_chunks

SCALINGS = ("minmax", "rank")

# Ranks between these are interpolated, so they are right to about a percent.
_MAX_QUANTILES = 100
_FEW_VALUES = 12  # as in a rating or a month, where each value needs its own rank


# The centres of k clusters span k - 1 directions, so this serves the usual numbers of clusters.
_MAX_COMPONENTS = 8
_FITTED_ROWS = 2_000  # plenty for so few components
_CHUNK = 16_384  # rows handled at once, to bound memory


# The most squared distance between two labels, as a multiple of that between two random rows in an
# average column of numbers. An even flag then has the variance of such a column.
_LABEL_COST = 2.0
# The share of the other columns' variance at which a category counts in full. From a quarter to
# all of it, the clusters of public tables are about as good.
_FULL_RELATION = 0.25
_LEAST_RELATION = 1e-3  # about what chance gives; with none, a centre could not name its label
_TINY = 1e-12  # a share or a variance below this is rounding
_MAX_PARTNERS = 256  # columns that a category is compared with, so that time is linear in them


@storable
@dataclass(frozen=True)
class MinMaxScaling:
    """Each column's minimum becomes 0 and its maximum 1. A constant column is always 0."""

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray) -> "MinMaxScaling":
        # NumPy, and so MinMaxScaler, reduces a few long columns slowly: fold 64 rows into one.
        whole = len(rows) // 64 * 64
        folded = [rows[:whole].reshape(-1, 64 * rows.shape[1])] if whole and rows.size else []
        ends = [end.reduce(part).reshape(64, -1) for end in (np.fmin, np.fmax) for part in folded]
        extremes = np.concatenate([rows[whole:], *ends]) if folded else rows
        return cls(np.fmin.reduce(extremes), np.fmax.reduce(extremes))

    def scale(self, rows: np.ndarray) -> np.ndarray:
        scaled = np.empty(rows.shape)
        spans = np.where(self.high > self.low, self.high - self.low, np.inf)

        def fill(part: slice) -> None:
            own = np.subtract(rows[part], self.low, out=scaled[part])
            np.divide(own, spans, out=own).clip(0, 1, out=own)

        map_chunks(fill, len(rows), _CHUNK)
        return scaled

    def restore(self, scaled: np.ndarray) -> np.ndarray:
        return self.low + scaled * (self.high - self.low)


@storable
@dataclass(frozen=True)
class RankScaling:
    """Each value becomes its rank in its column, from 0 to 1. Equal values share their mean rank.

    `quantiles` and `ranks` hold, for each column, the points between which ranks are interpolated.
    """

    quantiles: tuple[np.ndarray, ...]
    ranks: tuple[np.ndarray, ...]

    @classmethod
    def of(cls, rows: np.ndarray, weights: np.ndarray) -> "RankScaling":
        points = [_rank_points(column, weights) for column in rows.T]
        return cls(tuple(pair[0] for pair in points), tuple(pair[1] for pair in points))

    def scale(self, rows: np.ndarray) -> np.ndarray:
        return _interpolate(rows, self.quantiles, self.ranks)

    def restore(self, scaled: np.ndarray) -> np.ndarray:
        return _interpolate(scaled, self.ranks, self.quantiles)


def _rank_points(column: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    present = ~np.isnan(column)
    values, inverse = np.unique(column[present], return_inverse=True)
    masses = np.bincount(inverse, weights[present])
    ends = masses.cumsum()
    kept = np.arange(len(values))
    if len(values) > _FEW_VALUES:
        # Fewer quantiles than values, so that a model does not keep a short table's every cell.
        count = np.clip(len(values) // MIN_SUBJECTS, _FEW_VALUES, _MAX_QUANTILES)
        kept = np.unique(ends.searchsorted(np.linspace(0, ends[-1], count)))
    ranks = (ends - masses / 2)[kept]
    return values[kept], (ranks - ranks[0]) / (ranks[-1] - ranks[0] or 1)


def _interpolate(
    rows: np.ndarray, inputs: tuple[np.ndarray, ...], outputs: tuple[np.ndarray, ...]
) -> np.ndarray:
    result = np.empty(rows.shape)
    for column, points in enumerate(zip(inputs, outputs, strict=True)):
        result[:, column] = np.interp(rows[:, column], *points)
    return result


@storable
@dataclass(frozen=True)
class Imputation:
    """A row is `means` + z @ `loadings` + noise, where z and the noise have equal variance."""

    means: np.ndarray
    loadings: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, weights: np.ndarray) -> "Imputation":
        """Fit to scaled rows. If they are complete, later missing values get the mean."""
        means = np.einsum("i,ij->j", weights, rows) / weights.sum()
        no_loadings = np.empty((0, len(means)))
        if not np.isnan(means).any():
            return cls(means, no_loadings)
        present = ~np.isnan(rows)
        model = cls(weights @ np.where(present, rows, 0) / (weights @ present), no_loadings)
        some = np.random.default_rng(0).permutation(len(rows))[:_FITTED_ROWS]
        if not (count := min(_MAX_COMPONENTS, len(means) // 2, len(some) - 1)):
            return model
        roots = np.sqrt(weights[some] / weights[some].sum())[:, None]
        centred = roots * (model.fill(rows[some]) - model.means)
        _, lengths, directions = randomized_svd(centred, count, random_state=0)
        left = np.square(centred).sum() - np.square(lengths).sum()
        variance = max(left / (len(means) - count), 1e-12)
        strengths = np.sqrt(np.maximum(lengths**2 / variance - 1, 0))
        return cls(model.means, strengths[:, None] * directions)

    def fill(self, rows: np.ndarray) -> np.ndarray:
        """Replace each NaN, in place, by its expected value given the rest of the row."""
        incomplete = np.flatnonzero(np.isnan(np.einsum("ij->i", rows)))
        count = len(self.loadings)
        products = (self.loadings[:, None] * self.loadings).reshape(count**2, len(self.means)).T
        for start in range(0, len(incomplete), _CHUNK):
            part = incomplete[start : start + _CHUNK]
            present = ~np.isnan(rows[part])
            precision = (present @ products).reshape(len(part), count, count) + np.eye(count)
            seen = np.where(present, rows[part] - self.means, 0) @ self.loadings.T
            latent = np.linalg.solve(precision, seen[:, :, None])[:, :, 0]
            estimates = np.clip(self.means + latent @ self.loadings, 0, 1)
            rows[part] = np.where(present, rows[part], estimates)
        return rows


@storable
@dataclass(frozen=True)
class FeatureSpace:
    """How the rows of one table become points of the unit cube.

    Each feature runs from 0 to its entry in `heights`: 1 for a number, and less for a label or a
    flag, which is a number with two values. The labels of a category share a height, so any two
    are equally far apart. `matrix` says that the table held only numbers and Booleans.
    """

    names: tuple[Hashable, ...]
    numbers: tuple[NumberFeature, ...]
    categories: tuple[CategoryFeature, ...]
    scaling: MinMaxScaling | RankScaling
    imputation: Imputation | None = None
    heights: np.ndarray | None = None
    matrix: bool = True

    @classmethod
    def fit(
        cls,
        table: FrameOrArray,
        weights: np.ndarray,
        scaling: str = "minmax",
        declared: Mapping[Hashable, ColumnSpec] | None = None,
    ) -> tuple["FeatureSpace", np.ndarray]:
        """Return the space of a table, and its rows there. Rows of weight zero shape nothing."""
        counted = slice(None) if weights.all() else weights > 0
        names, seen, weights = column_names(table), table[counted], weights[counted]
        categories: tuple[CategoryFeature, ...]
        if isinstance(seen, np.ndarray) and not declared:
            gaps = np.isnan(seen[0])
            gaps[gaps] = np.isnan(seen[:, gaps]).all(axis=0)
            filled = np.flatnonzero(~gaps)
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
        rows = space._join(chosen.scale(values), codes)
        sizes = [1] * len(numbers) + [len(category.labels) for category in categories]
        undeclared = np.array([number.name not in (declared or {}) for number in numbers], bool)
        heights = _heights(rows[counted], weights, np.array(sizes), undeclared)
        space = replace(space, scaling=chosen, heights=heights)
        if heights is not None:
            rows *= heights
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

    def rows(self, table: FrameOrArray) -> np.ndarray:
        """Return the features of any rows of the table."""
        values, codes = self.read(table)
        rows = self._join(self.scaling.scale(values), codes)
        if self.heights is not None:
            rows *= self.heights
        if self.imputation is not None:
            return self.imputation.fill(rows)
        return np.nan_to_num(rows, copy=False, nan=0.5)  # format 1 kept no means

    def read(self, table: FrameOrArray) -> tuple[np.ndarray, list[np.ndarray]]:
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

    def fingerprint(self, table: FrameOrArray) -> str:
        """Return a hash of the cells that are clustered."""
        values, codes = self.read(table)
        return fingerprint(np.column_stack([values, *codes]))

    def numbers_at(self, points: np.ndarray) -> np.ndarray:
        """Return the numbers of `points`, in the table's units."""
        whole = points if self.heights is None else points / self.heights
        return self.scaling.restore(whole[:, : len(self.numbers)])

    def as_frame(self, points: np.ndarray) -> pd.DataFrame:
        """Return points as rows of the table, with the label that has the largest share."""
        start = len(self.numbers)
        values = self.numbers_at(points)
        cells = {n.name: n.write(column) for n, column in zip(self.numbers, values.T, strict=True)}
        for category in self.categories:
            shares = points[:, start : start + len(category.labels)]
            cells[category.name] = category.write(shares.argmax(axis=1))
            start += len(category.labels)
        return pd.DataFrame({name: cells[name] for name in self.names if name in cells})

    def as_table(self, points: np.ndarray) -> FrameOrArray:
        """Return points in the table's units: an array for a matrix, and else `as_frame`."""
        if not self.matrix:
            return self.as_frame(points)
        table = np.full((len(points), len(self.names)), np.nan)
        left_out = set(self.left_out)
        table[:, [name not in left_out for name in self.names]] = self.numbers_at(points)
        return table

    @property
    def _used(self) -> list[Hashable]:
        return [number.name for number in self.numbers] + [c.name for c in self.categories]

    def _matched(self, table: FrameOrArray) -> FrameOrArray:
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
            positions[:, None] == np.arange(len(category.labels))
            for category, positions in zip(self.categories, codes, strict=True)
        ]
        return np.hstack([scaled, *labels]) if labels else scaled


def scaled_rows(data: Any) -> np.ndarray:
    """Return a table's features under the default settings."""
    table = read_table_like(data)
    return FeatureSpace.fit(table, np.ones(len(table)))[1]


def _heights(
    rows: np.ndarray, weights: np.ndarray, sizes: np.ndarray, undeclared: np.ndarray
) -> np.ndarray | None:
    """Return each feature's height, or None if all are plain numbers.

    Each column has so many features as `sizes` says. The numbers come first, and those that are
    `undeclared` can be flags.
    A category or flag always splits the rows cleanly, even if it is noise. So it counts only as
    far as it explains the other columns.
    """
    is_flag, numbers = np.zeros(len(sizes), bool), len(undeclared)
    for column in np.flatnonzero(undeclared & ~_has_inner_values(rows[:_FITTED_ROWS, :numbers])):
        is_flag[column] = not _has_inner_values(rows[:, column]) and (rows[:, column] == 1).any()
    is_label = is_flag | (np.arange(len(sizes)) >= numbers)
    if not is_label.any():
        return None
    some = np.random.default_rng(0).permutation(len(rows))[:_FITTED_ROWS]
    sample, shares = rows[some], weights[some] / weights[some].sum()
    means = shares @ np.nan_to_num(sample) / np.maximum(shares @ ~np.isnan(sample), _TINY)
    centred = np.sqrt(shares)[:, None] * np.nan_to_num(sample - means)
    relations = _relations(centred, means, sizes, is_label)
    costs = relations.clip(_LEAST_RELATION, _FULL_RELATION) / _FULL_RELATION
    variances = np.square(centred[:, :numbers]).sum(axis=0)[~is_flag[:numbers]]
    if (varying := variances[variances > _TINY]).size:
        costs *= 2 * _LABEL_COST * varying.mean()
    else:
        costs /= costs.max()
    heights = np.ones(len(sizes))
    # Two labels differ in two features, and a flag's two values in one.
    heights[is_label] = np.sqrt(costs / np.where(is_flag[is_label], 1, 2))
    return np.repeat(heights, sizes)


def _has_inner_values(scaled: np.ndarray) -> Any:
    return ((scaled > 0) & (scaled < 1)).any(axis=0)


def _relations(
    centred: np.ndarray, means: np.ndarray, sizes: np.ndarray, is_label: np.ndarray
) -> np.ndarray:
    """Return the mean share of another column's variance that each category or flag explains."""
    is_partner = np.random.default_rng(0).permutation(len(sizes)) < _MAX_PARTNERS
    own, others = np.repeat(is_label, sizes), np.repeat(is_partner, sizes)
    by_label, by_partner = (np.cumsum(sizes[x]) - sizes[x] for x in (is_label, is_partner))
    covariances, shares = centred[:, own].T @ centred[:, others], means[own, None]
    between = np.add.reduceat(covariances**2 / np.maximum(shares, _TINY), by_label)
    # The rows in which all of a column's features are 0 are one more group.
    rest = np.maximum(1 - np.add.reduceat(shares, by_label), _TINY)
    between += np.add.reduceat(covariances, by_label) ** 2 / rest
    variances = np.add.reduceat(np.square(centred[:, others]).sum(axis=0), by_partner)
    explained = np.add.reduceat(between, by_partner, axis=1) / np.maximum(variances, _TINY)
    counts = (np.flatnonzero(is_label)[:, None] != np.flatnonzero(is_partner)) & (variances > _TINY)
    return (explained * counts).sum(axis=1) / np.maximum(counts.sum(axis=1), 1)
