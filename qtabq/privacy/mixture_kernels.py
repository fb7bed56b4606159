"""The mixture's compiled loops.

Arrays of single floats have a column for each component, and a row for each level or, in `viewed`,
for each group of a view. `starts` has each column's first level, `links` pairs a group with each
of its levels, and `spans` has the first and the stop of the three views of each marginal.
"""

import numpy as np

from qtabq.jit import compiled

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


@compiled(fastmath=True, inline="always")
def _dot(left: np.ndarray, right: np.ndarray) -> np.float32:
    total = np.float32(0)
    for k in range(len(left)):
        total += left[k] * right[k]
    return total


@compiled(fastmath=True, inline="always")
def _multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    for k in range(len(out)):
        out[k] = left[k] * right[k]


@compiled(fastmath=True)
def cell_sums(viewed: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Return the probability of each marginal's cells, summed over the components."""
    sizes = spans[:, :, 1] - spans[:, :, 0]
    sums = np.empty((sizes[:, 0] * sizes[:, 1] * sizes[:, 2]).sum())
    pair, cell = np.empty(viewed.shape[1], np.float32), 0
    for span in spans:
        for a in range(span[0, 0], span[0, 1]):
            for b in range(span[1, 0], span[1, 1]):
                _multiply(viewed[a], viewed[b], pair)
                for c in range(span[2, 0], span[2, 1]):
                    sums[cell] = _dot(pair, viewed[c])
                    cell += 1
    return sums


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
