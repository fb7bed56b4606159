"""SDMetrics' quality score and the joint total variation, for one sample or for thousands.

The real table's share of the work is done once. A part of the score is NaN exactly where SDMetrics
leaves it out.
"""

import warnings
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from qtabq.evaluation.tables import Coder, row_keys
from qtabq.table.frames import TableLike
from qtabq.table.schema import Schema

_BINS = 32  # five bits, as the TabularQGAN paper gives a number
_MOST_UNBINNED_VALUES = 64  # with fewer, equal bins would hold unequally many values
_DECIMALS = 14  # SDMetrics rounds to these before it compares two columns of numbers
_NUMERIC_LEVELS = 12  # np.digitize on the 11 edges of 10 bins
_HALVES = 16  # give a standard error to a fifth of itself
_LEAST_ROWS = 40  # in half as many, few pairs of labels still meet
_MOST_KEPT_CELLS = 2048  # larger contingency tables are mostly empty, and are hashed instead


@dataclass(frozen=True)
class Parts:
    """Scores per column and per pair, and the correlations behind the numeric pairs."""

    columns: np.ndarray
    pairs: np.ndarray
    correlations: np.ndarray

    @property
    def column_shapes(self) -> float:
        return _mean(self.columns)

    @property
    def pair_trends(self) -> float:
        return _mean(self.pairs)

    @property
    def score(self) -> float:
        return _mean(np.array([self.column_shapes, self.pair_trends]))


class Similarity:
    """Compares values with those of one real table."""

    def __init__(self, coder: Coder) -> None:
        self._coder = coder
        self.pairs = np.array(list(combinations(range(len(coder.names)), 2)), int).reshape(-1, 2)
        self.correlated = ~coder.categorical[self.pairs].any(axis=1)
        self.real_correlations = self._correlations(coder.real)
        # Labels are followed by one level for all new labels and one for missing.
        self._sizes = [
            len(coder.labels[i]) + 2 if i in coder.labels else _NUMERIC_LEVELS
            for i in range(len(coder.names))
        ]
        self._levels = self._discretise(coder.real)
        self._marginals = [np.unique(_present(c), return_counts=True) for c in coder.real]
        self._tables: dict[tuple[int, int], np.ndarray] = {}

    def parts(self, values: np.ndarray) -> Parts:
        """Score every column and pair."""
        columns = np.array([self._shape(i, _present(column)) for i, column in enumerate(values)])
        correlations = self._correlations(values)
        pairs = 1 - np.abs(correlations - self.real_correlations) / 2
        pairs[self.real_correlations == 0] = np.nan
        levels = self._discretise(values)
        pairs[~self.correlated] = [
            self._contingency(i, j, levels) for i, j in self.pairs[~self.correlated].tolist()
        ]
        return Parts(columns, pairs, correlations)

    def margins(self, values: np.ndarray) -> np.ndarray:
        """Return the half widths of the 95% intervals of the score, column shapes and pair trends.

        Random halves of a sample scatter as much as fresh samples of its whole size do. Unlike
        smaller batches, they also show most of what a column's extremes do to its bins.
        """
        from scipy.stats import t

        if (count := values.shape[1]) < _LEAST_ROWS:
            return np.full(3, np.nan)
        rng = np.random.default_rng(0)
        halves = (self.parts(values[:, rng.permutation(count)[::2]]) for _ in range(_HALVES))
        scores = np.array([(x.score, x.column_shapes, x.pair_trends) for x in halves])
        return t.ppf(0.975, _HALVES - 1) * scores.std(axis=0, ddof=1)

    def rebinned(self, values: np.ndarray) -> np.ndarray:
        """Return each column's share of values that the real range would put in another bin."""
        shares = np.zeros(len(values))
        for index, levels in self._discretise(values).items():
            if not self._coder.categorical[index] and index in self._levels:
                present = ~np.isnan(values[index])
                on_real = self._binned(index, values[index], self._coder.real[index])
                shares[index] = (levels != on_real).sum() / max(present.sum(), 1)
        return shares

    def _shape(self, index: int, column: np.ndarray) -> float:
        """One minus the total variation (labels) or the Kolmogorov-Smirnov statistic."""
        points, counts = self._marginals[index]
        if not len(points) or not len(column):
            return np.nan
        shares = counts / counts.sum()
        if self._coder.categorical[index]:
            found = np.bincount(column.astype(np.intp), minlength=len(points))[: len(points)]
            return np.minimum(shares, found / len(column)).sum()
        # The real distribution is flat between its points, so the two differ most at a point.
        column, through = np.sort(column), shares.cumsum()
        under = through - np.searchsorted(column, points, "right") / len(column)
        over = np.searchsorted(column, points, "left") / len(column) - (through - shares)
        return 1 - max(under.max(), over.max(), 0)

    def _discretise(self, values: np.ndarray) -> dict[int, np.ndarray]:
        """Return each column's levels; numbers are binned on their own range, as in SDMetrics."""
        levels: dict[int, np.ndarray] = {}
        if self.correlated.all():
            return levels
        for index, (column, size) in enumerate(zip(values, self._sizes, strict=True)):
            if self._coder.categorical[index]:
                level = np.where(np.isnan(column), size - 1, np.minimum(column, size - 2))
            else:
                try:
                    level = self._binned(index, column, column)
                except ValueError:  # too narrow a range for ten bins, such as one constant date
                    continue
            levels[index] = level.astype(np.min_scalar_type(size))
        return levels

    def _binned(self, index: int, column: np.ndarray, on: np.ndarray) -> np.ndarray:
        """Cut a column at ten even steps over the range of `on`. Times are cut in nanoseconds."""
        unit = 1e9 if self._coder.kinds[index] == "datetime" else 1.0
        return np.digitize(column * unit, np.histogram_bin_edges(on[~np.isnan(on)] * unit))

    def _contingency(self, i: int, j: int, levels: dict[int, np.ndarray]) -> float:
        """One minus the total variation between two contingency tables."""
        if not all(i in side and j in side for side in (levels, self._levels)):
            return np.nan
        size = self._sizes[i] * self._sizes[j]

        def cells(side: dict[int, np.ndarray]) -> np.ndarray:
            return side[i].astype(np.min_scalar_type(-size)) * self._sizes[j] + side[j]

        if size > _MOST_KEPT_CELLS:
            return shared_mass(cells(self._levels), cells(levels))
        if (i, j) not in self._tables:
            self._tables[i, j] = _shares(cells(self._levels), size)
        return np.minimum(self._tables[i, j], _shares(cells(levels), size)).sum()

    def _correlations(self, values: np.ndarray) -> np.ndarray:
        result = np.full(len(self.pairs), np.nan)
        if self.correlated.any():
            numbers = values[~self._coder.categorical]
            result[self.correlated] = _pearson(numbers)[np.triu_indices(len(numbers), 1)]
        return result


def quality_report(coder: Coder, values: np.ndarray) -> Any:
    """Return SDMetrics' own report on the same values, over all pairs."""
    from sdmetrics.reports import QualityReport

    names = coder.names
    titles = list(map(str, names if len(set(map(str, names))) == len(names) else enumerate(names)))
    real, synthetic = (pd.DataFrame(side.T, columns=titles) for side in (coder.real, values))
    columns = {}
    for title, kind in zip(titles, coder.kinds, strict=True):
        columns[title] = {"sdtype": "numerical" if kind == "numeric" else kind}
        if kind == "datetime":
            for table in (real, synthetic):
                table[title] = pd.to_datetime(table[title], unit="s")
    report = QualityReport()
    report.real_correlation_threshold = report.real_association_threshold = 0
    report.num_rows_subsample = None
    metadata = {"tables": {"table": {"columns": columns}}}
    report.generate({"table": real}, {"table": synthetic}, metadata, verbose=False)
    return report


def shared_mass(first: np.ndarray, second: np.ndarray) -> float:
    """Return one minus the total variation between two samples of keys."""
    codes, keys = pd.factorize(np.concatenate([first, second]))
    shares = [_shares(part, len(keys)) for part in np.split(codes, [len(first)])]
    return min(float(np.minimum(*shares).sum()), 1.0)


def _pearson(numbers: np.ndarray) -> np.ndarray:
    """Correlate each pair of columns (upper triangle) over the rows that have both."""
    present = ~np.isnan(numbers)
    means = numbers.sum(axis=1, where=present) / np.maximum(present.sum(axis=1), 1)
    centred = numbers - means[:, None]
    centred[~present] = 0
    varies = np.fmax.reduce(numbers, axis=1) > np.fmin.reduce(numbers, axis=1)
    defined = np.outer(varies, varies)
    with np.errstate(all="ignore"):
        products = centred @ centred.T
        if present.all():
            squares = spreads = np.diag(products)[:, None]
        else:
            weights = present.astype(float)
            rows, sums, squares = weights @ weights.T, centred @ weights.T, centred**2 @ weights.T
            products, spreads = products - sums * sums.T / rows, squares - sums**2 / rows
        result = np.where(defined, products / np.sqrt(spreads) / np.sqrt(spreads.T), np.nan)
    # Whether a pair counts hangs on an exact zero, so leave the close calls to SciPy.
    steady = spreads > 1e-6 * squares
    close = defined & ~(steady & steady.T & (np.abs(result) > 1e-9))
    for i, j in np.argwhere(np.triu(close, 1)):
        from scipy.stats import pearsonr

        both = present[i] & present[j]
        with warnings.catch_warnings(action="ignore"):
            enough = both.sum() > 1
            result[i, j] = pearsonr(numbers[i, both], numbers[j, both])[0] if enough else np.nan
    return result.clip(-1, 1)


def _present(column: np.ndarray) -> np.ndarray:
    return column[~np.isnan(column)].round(_DECIMALS)


def _shares(codes: np.ndarray, size: int) -> np.ndarray:
    return np.bincount(codes, minlength=size) / len(codes)


def _mean(scores: np.ndarray) -> float:
    defined = scores[~np.isnan(scores)]
    return float(defined.mean()) if len(defined) else np.nan


class Scorer:
    """A real table, prepared once so that scoring each sample costs little.

    Parameters
    ----------
    real : DataFrame
        The rows to compare samples with.
    schema : Schema, optional
        A model's ``schema_``. Pass it if you told the model which columns are identifiers.

    Examples
    --------
    >>> scorer = Scorer(pd.DataFrame({"a": list("xxyy") * 9, "b": list("uuvv") * 9}))
    >>> unrelated = pd.DataFrame({"a": list("xxyy"), "b": list("uvuv")})
    >>> scorer.overall_score(unrelated), scorer.joint_total_variation(unrelated)
    (0.75, 0.5)
    """

    def __init__(self, real: TableLike | Coder, *, schema: Schema | None = None) -> None:
        # Subjects matter here only for finding their key, which a schema already names.
        subject = None if schema is None else False
        self.coder = (
            real if isinstance(real, Coder) else Coder(real, schema, subject, keyless=False)
        )

    def overall_score(self, synthetic: TableLike) -> float:
        """Return SDMetrics' quality score over all pairs: from 0 to 1, where 1 is best."""
        return self.similarity.parts(self.coder.values(synthetic, "synthetic")).score

    def joint_total_variation(self, synthetic: TableLike) -> float:
        """Return the total variation between whole binned rows: from 0 to 1, where 0 is best.

        It nears 1 for any generator once a table has more cells than rows.
        """
        return 1 - shared_mass(
            self.real_cells, self.cells(self.coder.values(synthetic, "synthetic"))
        )

    def cells(self, values: np.ndarray) -> np.ndarray:
        """Return a key for each row, shared by the rows that fall in the same bins."""
        binned = values.copy()
        for index, edges in self._edges.items():
            binned[index] = np.searchsorted(edges, values[index], "right")
        binned[np.isnan(values)] = np.nan
        return row_keys(binned)

    @cached_property
    def similarity(self) -> Similarity:
        return Similarity(self.coder)

    @cached_property
    def real_cells(self) -> np.ndarray:
        return self.cells(self.coder.real)

    @cached_property
    def _edges(self) -> dict[int, np.ndarray]:
        numeric = np.flatnonzero(~self.coder.categorical).tolist()
        return {index: _bin_edges(self.coder.real[index]) for index in numeric}


def _bin_edges(column: np.ndarray) -> np.ndarray:
    """Give each of a few values a bin, else cut the range evenly; beyond it are two more bins."""
    points = np.unique(column[~np.isnan(column)])
    if not len(points):
        return points
    if len(points) <= _MOST_UNBINNED_VALUES:
        inner = (points[1:] + points[:-1]) / 2
    else:
        inner = np.linspace(points[0], points[-1], _BINS + 1)[1:-1]
    return np.r_[points[0], inner, np.nextafter(points[-1], np.inf)]


def overlap(real_keys: np.ndarray, keys: np.ndarray) -> float:
    """Return the share of distinct `keys` that are among `real_keys`."""
    return float(pd.Index(pd.unique(keys)).isin(real_keys).mean())


def overall_score(real: TableLike, synthetic: TableLike) -> float:
    """Return SDMetrics' quality score over all pairs. For many samples, keep a `Scorer`.

    Parameters
    ----------
    real, synthetic : DataFrame
        The tables to compare.

    Returns
    -------
    float
        From 0 to 1, where 1 is best.

    Examples
    --------
    >>> overall_score(pd.DataFrame({"a": list("xy") * 9}), pd.DataFrame({"a": list("xxxy")}))
    0.75
    """
    return Scorer(real).overall_score(synthetic)


def joint_total_variation(real: TableLike, synthetic: TableLike) -> float:
    """Return the total variation between whole binned rows. For many samples, keep a `Scorer`.

    Parameters
    ----------
    real, synthetic : DataFrame
        The tables to compare.

    Returns
    -------
    float
        From 0 to 1, where 0 is best. It nears 1 once a table has more cells than rows.

    Examples
    --------
    >>> real = pd.DataFrame({"a": list("xy") * 9})
    >>> joint_total_variation(real, pd.DataFrame({"a": list("xxxy")}))
    0.25
    """
    return Scorer(real).joint_total_variation(synthetic)
