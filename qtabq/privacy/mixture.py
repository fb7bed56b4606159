"""A mixture of product distributions, fitted to noisy marginals.

Each of its equally likely components draws every column's level independently. Any marginal is then
a sum of products, however the marginals overlap, where a graphical model's cost grows with its
treewidth.

The compiled loops work on single floats, with a column for each component, and a row for each level
or, in `viewed`, for each group of a view. `starts` has each column's first level, `links` pairs a
group with each of its levels, and `spans` has the first and the stop of a marginal's three views.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import qmc

from qtabq.jit import compiled, subroutine
from qtabq.privacy.histograms import Levels

_FIRST_DECAY, _SECOND_DECAY = 0.9, 0.99  # Adam's; the second is short, as a fit has few steps
_LARGEST_LOGIT = 15  # keeps the product of three probabilities a normal single float, or near it


@compiled(fastmath=True, error_model="numpy")
def normalise(chances: np.ndarray, starts: np.ndarray, links: np.ndarray, size: int) -> np.ndarray:
    """Make each column's chances add up to 1, in place, and return them summed by group."""
    components = chances.shape[1]
    for column in range(len(starts) - 1):
        total = np.zeros(components, np.float32)
        for level in range(starts[column], starts[column + 1]):
            for k in range(components):
                total[k] += chances[level, k]
        for level in range(starts[column], starts[column + 1]):
            for k in range(components):
                chances[level, k] /= total[k]
    viewed = np.zeros((size, components), np.float32)
    viewed[-1] = 1
    for group, level in links:
        for k in range(components):
            viewed[group, k] += chances[level, k]
    return viewed


@subroutine(fastmath=True)
def _dot(left: np.ndarray, right: np.ndarray) -> np.float32:
    total = np.float32(0)
    for k in range(len(left)):
        total += left[k] * right[k]
    return total


@subroutine(fastmath=True)
def _multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    for k in range(len(out)):
        out[k] = left[k] * right[k]


def cell_sums(viewed: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Return the probability of each marginal's cells, summed over the components."""
    sums = np.empty(np.diff(spans).prod(axis=1).sum())
    _fill_sums(viewed, spans, sums)
    return sums


@compiled(fastmath=True)
def _fill_sums(viewed: np.ndarray, spans: np.ndarray, sums: np.ndarray) -> None:
    pair, cell = np.empty(viewed.shape[1], np.float32), 0
    for span in spans:
        for a in range(span[0, 0], span[0, 1]):
            for b in range(span[1, 0], span[1, 1]):
                _multiply(viewed[a], viewed[b], pair)
                for c in range(span[2, 0], span[2, 1]):
                    sums[cell] = _dot(pair, viewed[c])
                    cell += 1


@compiled(fastmath=True)
def error_slopes(
    viewed: np.ndarray, spans: np.ndarray, counts: np.ndarray, precisions: np.ndarray
) -> np.ndarray:
    """Return the derivative of half the weighted squared errors by each of `viewed`."""
    components, slopes, cell = viewed.shape[1], np.zeros_like(viewed), 0
    pair, by_pair = np.empty(components, np.float32), np.empty(components, np.float32)
    for span in spans:
        for a in range(span[0, 0], span[0, 1]):
            for b in range(span[1, 0], span[1, 1]):
                _multiply(viewed[a], viewed[b], pair)
                by_pair[:] = 0
                for c in range(span[2, 0], span[2, 1]):
                    third, slope = viewed[c], slopes[c]
                    error = (_dot(pair, third) - counts[cell]) * precisions[cell]
                    for k in range(components):
                        slope[k] += error * pair[k]
                        by_pair[k] += error * third[k]
                    cell += 1
                for k in range(components):
                    slopes[a, k] += by_pair[k] * viewed[b, k]
                for k in range(components):
                    slopes[b, k] += by_pair[k] * viewed[a, k]
    return slopes


@compiled(fastmath=True)
def logit_slopes(
    by_group: np.ndarray,
    logits: np.ndarray,
    chances: np.ndarray,
    links: np.ndarray,
    starts: np.ndarray,
    has_next: np.ndarray,
    penalties: np.ndarray,
) -> np.ndarray:
    """Carry the slopes back to the logits, and add those of the two penalties of `Mixture`."""
    components, (divergence, roughness) = logits.shape[1], penalties
    slopes = np.empty_like(chances)
    for level in range(len(logits)):
        overall = np.float32(np.log(chances[level].mean()))
        for k in range(components):
            slopes[level, k] = divergence * (logits[level, k] - overall)
    for group, level in links:
        for k in range(components):
            slopes[level, k] += by_group[group, k]
    for column in range(len(starts) - 1):
        mean = np.zeros(components, np.float32)
        for level in range(starts[column], starts[column + 1]):
            for k in range(components):
                mean[k] += slopes[level, k] * chances[level, k]
        for level in range(starts[column], starts[column + 1]):
            for k in range(components):
                slopes[level, k] = chances[level, k] * (slopes[level, k] - mean[k])
    for level in range(len(logits)):
        if not has_next[level]:
            continue
        usual = np.float32(logits[level].mean() - logits[level + 1].mean())
        for k in range(components):
            pull = roughness * (logits[level, k] - logits[level + 1, k] - usual)
            slopes[level, k] += pull
            slopes[level + 1, k] -= pull
    return slopes


@compiled(fastmath=True, error_model="numpy")
def adam_step(
    logits: np.ndarray, slopes: np.ndarray, moments: np.ndarray, step: int, rate: float
) -> None:
    """Move flat `logits` in place. Steps count from 1."""
    single, first, second = np.float32, moments[0], moments[1]
    size = single(rate * np.sqrt(1 - _SECOND_DECAY**step) / (1 - _FIRST_DECAY**step))
    for i in range(len(logits)):
        first[i] += single(1 - _FIRST_DECAY) * (slopes[i] - first[i])
        second[i] += single(1 - _SECOND_DECAY) * (slopes[i] * slopes[i] - second[i])
        moved = logits[i] - size * first[i] / (np.sqrt(second[i]) + single(1e-8))
        logits[i] = min(max(moved, single(-_LARGEST_LOGIT)), single(_LARGEST_LOGIT))


_COMPONENTS = 256  # twice as many fit no better
_RATE = 0.25
_SPREAD = 0.3  # of the first logits: equal components would stay equal


@dataclass(frozen=True, eq=False)
class View:
    """A column with its levels in groups: level i is in group `groups[i]`."""

    column: int
    groups: np.ndarray


class Mixture:
    """A marginal is three indices of `views`, or -1 for none. The first views are the `columns`.

    Two penalties keep the fit from learning the noise, of the usual size `noise`, and from making
    up relations that were not measured. One is each component's divergence from the columns'
    overall shares. The other is the roughness of its logits along ordered levels.
    """

    def __init__(
        self,
        columns: Sequence[Levels],
        views: Sequence[View],
        rows: float,
        noise: float,
        rng: np.random.Generator,
    ) -> None:
        shares = [column.shares for column in columns]
        self._unit, self._rng = rows / _COMPONENTS, rng
        self._starts = np.cumsum([0, *map(len, shares)])
        # The last view has one group, of probability 1.
        self._view_starts = np.cumsum([0, *(view.groups.max() + 1 for view in views), 1])
        self._links = np.array(
            [
                (start + group, self._starts[view.column] + level)
                for view, start in zip(views, self._view_starts, strict=False)
                for level, group in enumerate(view.groups)
            ]
        )
        self._has_next = np.concatenate([np.arange(len(c.shares)) < c.ordered - 1 for c in columns])
        # The errors' weight grows as the square of this ratio. Both laws are fitted to trials.
        ratio = rows / noise
        self._penalties = np.array([ratio**0.87, ratio**0.5], np.float32) / _COMPONENTS
        offsets = _SPREAD * rng.standard_normal((self._starts[-1], _COMPONENTS))
        self._logits = (np.log(np.concatenate(shares))[:, None] + offsets).astype(np.float32)
        self._marginals = np.array([[-1, -1, i] for i in range(len(columns))])
        self._counts = np.concatenate([column.counts for column in columns])
        self._noise = np.concatenate([column.noise for column in columns])

    def add(self, marginal: np.ndarray, counts: np.ndarray, noise: float) -> None:
        """Take in a marginal's noisy counts, with their standard deviation."""
        self._marginals = np.vstack([self._marginals, marginal])
        self._counts = np.append(self._counts, counts)
        self._noise = np.append(self._noise, np.full(len(counts), noise))

    def fit(self, steps: int) -> None:
        """Go on minimising the squared errors, each over its variance, plus the penalties."""
        spans, logits = self._spans(self._marginals), self._logits
        counts = (self._counts / self._unit).astype(np.float32)
        precisions = ((self._unit / self._noise) ** 2).astype(np.float32)
        moments = np.zeros((2, logits.size), np.float32)
        layout = self._links, self._starts, self._has_next
        for step in range(1, steps + 1):
            chances, viewed = self._chances()
            by_group = error_slopes(viewed, spans, counts, precisions)
            slopes = logit_slopes(by_group, logits, chances, *layout, self._penalties)
            rate = _RATE * min(1, 2 * (steps + 1 - step) / steps)
            adam_step(logits.ravel(), slopes.ravel(), moments, step, rate)

    def expected(self, marginals: np.ndarray) -> np.ndarray:
        """Return the marginals' counts, each in C order, one after another."""
        return cell_sums(self._chances()[1], self._spans(marginals)) * self._unit

    def sample(self, n: int, factors: np.ndarray | None = None) -> list[np.ndarray]:
        """Return each column's levels in `n` rows.

        With `factors`, rows weigh so much by their level in the last column, which is left out.

        The marginals of a Sobol sequence are much closer to the mixture's than random rows' are.
        """
        sobol = qmc.Sobol(len(self._starts), seed=self._rng)
        first, *others = sobol.random_base2((n - 1).bit_length())[:n].T
        columns = np.split(self._chances()[0], self._starts[1:-1])
        ends = (np.ones(_COMPONENTS) if factors is None else factors @ columns.pop()).cumsum()
        components = ends.searchsorted(first * ends[-1], "right")
        return [
            (along > chances.cumsum(axis=0)[:-1, components]).sum(axis=0)
            for along, chances in zip(others, columns, strict=False)
        ]

    def _chances(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the probabilities of the levels, and of the views' groups."""
        chances = np.exp(self._logits)  # NumPy's is vectorised, and numba's is not
        return chances, normalise(chances, self._starts, self._links, self._view_starts[-1])

    def _spans(self, marginals: np.ndarray) -> np.ndarray:
        views = marginals % (len(self._view_starts) - 1)
        return np.stack([self._view_starts[views], self._view_starts[views + 1]], axis=2)
