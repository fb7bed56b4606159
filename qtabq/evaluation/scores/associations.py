"""Which clear associations between two real columns the synthetic rows have lost.

Each column becomes a few uncorrelated features of unit variance: its rank and the rank's square,
or indicators of its common labels, and of missing values if those are common. A pair's association
is the block of covariances between their features, as in Pearson's chi-squared test. The share that
a synthetic table keeps is its own block, projected on the real one.
"""

import numpy as np
import pandas as pd

from qtabq.evaluation.tables import Coder, Ranks, Rows, some_subjects

_FALSE_DISCOVERY_RATE = 0.05  # the usual level; without it, unrelated columns often get a pair
# Even a perfect generator loses every false discovery, so their expected number is bounded too.
_MOST_FALSE_DISCOVERIES = 0.5
_LOST_BELOW = 0.5  # of the real association: more of it is gone than is left
_STANDARD_ERRORS = 2  # by which it must fall short too, or a small sample would seem to lose many
_MOST_CELLS = 25_000_000  # of features, which keeps each array near 100 MB
_REDUNDANT = 1e-9  # of the largest variance: what rounding leaves of a repeated feature


class Associations:
    """The associations of one real table that chance does not explain."""

    def __init__(self, coder: Coder, real: Rows, rng: np.random.Generator) -> None:
        from scipy.special import chdtrc
        from scipy.stats import false_discovery_control

        self._names, self._rng = np.fromiter(coder.names, object), rng
        self._columns = [_Features(coder, index) for index in range(len(coder.names))]
        sizes = np.array([column.count for column in self._columns])
        self._owner = np.repeat(np.eye(len(sizes), dtype=np.float32), sizes, axis=1)
        self._most_rows = _MOST_CELLS // max(sizes.sum(), 1)
        real = self._bounded(real)
        features, rows = self._features(real.values), len(real.subjects)
        self._covariances = features @ features.T / rows
        squares = features**2
        # Where two rare labels meet in a single row, the usual variance of 1 would be far too low.
        self._variances = np.maximum(squares @ squares.T / rows - self._covariances**2, 1)
        noise = self._variances * _design_effects(features, real) / rows
        self._signal = self._by_pair(self._covariances**2 - noise)
        freedom = self._by_pair(np.ones_like(noise))
        statistic = self._by_pair(self._covariances**2 / noise)
        self._p_values = np.where(freedom > 0, chdtrc(np.maximum(freedom, 1), statistic), 1.0)
        discovered = false_discovery_control(self._p_values) < _FALSE_DISCOVERY_RATE
        rare = self._p_values * len(self._p_values) < _MOST_FALSE_DISCOVERIES
        self._clear = np.flatnonzero(discovered & rare & (self._signal > 0))

    def table(self, synthetic: Rows) -> pd.DataFrame:
        """Return a row for each clear association, the strongest first, with the share kept."""
        synthetic = self._bounded(synthetic)
        features = self._features(synthetic.values)
        clear, rows = self._clear, features.shape[1]
        signal = self._signal[clear]
        kept = self._by_pair(self._covariances * (features @ features.T) / rows)[clear] / signal
        noise = self._variances * _design_effects(features, synthetic) / rows
        error = np.sqrt(self._by_pair(self._covariances**2 * noise)[clear]) / signal
        first, second = np.triu_indices(len(self._names), 1)
        table = {
            "column_1": self._names[first[clear]],
            "column_2": self._names[second[clear]],
            "strength": np.sqrt(signal),
            "p_value": self._p_values[clear],
            "kept": kept,
            "lost": kept < np.minimum(_LOST_BELOW, 1 - _STANDARD_ERRORS * error),
        }
        return pd.DataFrame(table).sort_values("strength", ascending=False, ignore_index=True)

    def _bounded(self, rows: Rows) -> Rows:
        return rows.take(np.sort(some_subjects(rows.subjects, self._most_rows, self._rng)))

    def _features(self, values: np.ndarray) -> np.ndarray:
        return np.vstack([f.of(column) for f, column in zip(self._columns, values, strict=True)])

    def _by_pair(self, entries: np.ndarray) -> np.ndarray:
        """Sum a matrix over the block of each pair of columns."""
        sums = self._owner @ entries.astype(np.float32) @ self._owner.T
        return sums[np.triu_indices(len(sums), 1)].astype(float)


class _Features:
    """One column's features, which are uncorrelated and of unit variance in the real table."""

    def __init__(self, coder: Coder, index: int) -> None:
        real = coder.real[index]
        self._labels = coder.common_labels(index) if coder.categorical[index] else None
        # A few empty rows would otherwise be the strongest association of every pair.
        self._ranks, self._marks_missing = Ranks(real), coder.is_often_missing(index)
        distinct, counts = np.unique(real, return_counts=True)
        raw = self._centred(distinct, counts)
        variances, axes = np.linalg.eigh((raw * counts) @ raw.T / len(real))
        used = variances > _REDUNDANT * variances.max()
        self._whitening = (axes[:, used] / np.sqrt(variances[used])).T
        self.count = len(self._whitening)

    def of(self, column: np.ndarray) -> np.ndarray:
        codes, distinct = pd.factorize(column, use_na_sentinel=False)
        features = self._whitening @ self._centred(distinct, np.bincount(codes))
        return features.astype(np.float32).take(codes, axis=1)

    def _centred(self, distinct: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Return the raw features of each distinct value, less their mean over the rows."""
        missing = np.isnan(distinct) & self._marks_missing
        if self._labels is None:
            rank = np.nan_to_num(self._ranks.of(distinct) - 0.5)
            raw = np.array([rank, rank**2, missing])
        else:
            labels = np.arange(self._labels)[:, None]
            raw = np.vstack([distinct == labels, missing]) * 1.0
        raw -= raw[:, :1].copy()  # so that a constant feature becomes exactly 0
        return raw - (raw @ counts / counts.sum())[:, None]


def _design_effects(features: np.ndarray, table: Rows) -> np.ndarray | float:
    """Return the factor by which a subject's repeated rows inflate each covariance's variance.

    This is Moulton's: 1 + (rows a subject - 1) times the two features' intraclass correlations.
    """
    if not table.has_repeats:
        return 1.0
    subjects, rows = pd.factorize(table.subjects)[0], len(table.subjects)
    others = (np.bincount(subjects) ** 2).sum() / rows - 1
    inflation = np.array([(np.bincount(subjects, f) ** 2).sum() / rows for f in features])
    correlations = np.clip((inflation - 1) / others, 0, 1)
    return 1 + others * np.outer(correlations, correlations)
