"""The bits that a table offers to a circuit, and the fit of one bit to a few others.

A bit is 1 with probability sin^2(t/2), where t is a weighted sum of parities of its controls.
Rows enter only through their counts in each *cell*, a combination of the controls' values. The
Fisher information of t is 1 a row whatever t is, so one matrix serves every step of the fit,
which a search does a million times.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from qtabq.ansatz import Ansatz
from qtabq.engines.intrinsics import count_bits, pack_rows
from qtabq.jit import compiled, subroutine

_SEARCH_ROWS = 8192  # enough to see a gain of 0.001 nats a row, which is the price of one gate
_FRIENDS = 64  # draws for each bit; links to bits at random leave a wide search 10% lower
_KINSHIP = 0.06  # of its other friends, for each bit of its own column, which `news` never relates
# A bit covers half the rows of the one before, so its covariances count for less. Equal weights
# spend 30% more gates for the same score.
_NEXT_BIT = 0.7

_FLOOR = 1e-4  # of a probability, so that a certain cell has a finite logarithm and slope
_RIDGE = 0.01  # in rows; keeps parities that agree on every row solvable


class Bits(NamedTuple):
    """Bits, column after column and most significant first.

    `values` and `rows` are sets of rows, packed into words. A bit's `entropy` is conditional on
    the bits before it in its column. `repeats` is how many rows tell as much of a bit as one
    independent row would, which is over 1 where a subject's rows are alike. `friends[bit]` lists
    other bits, each the more often the more the two are correlated. An error in `covariance[a, b]`
    adds about `importance[a, b]` times itself to the total variation between their columns,
    unless it is under `blur`, the error of sampling.
    """

    values: np.ndarray
    rows: np.ndarray
    num_rows: int
    column: np.ndarray
    required: np.ndarray
    share: np.ndarray
    entropy: np.ndarray
    repeats: np.ndarray
    friends: np.ndarray
    covariance: np.ndarray
    importance: np.ndarray
    blur: float


def offered_bits(
    flags: np.ndarray,
    subjects: np.ndarray | None,
    layout: Ansatz,
    stated: list[bool],
    emphasis: np.ndarray,
    rng: np.random.Generator,
) -> Bits:
    """Describe `flags` (bits, rows in random order), given each row's subject.

    A `stated` column needs all of its bits, and `emphasis` multiplies a column's importance.
    """
    column, sample = np.array(layout.register_of), flags[:, :_SEARCH_ROWS]
    depth = np.array([bit - span[0] for span in layout.spans for bit in span])
    entropy, news = np.zeros(len(flags)), np.zeros(sample.shape, np.float32)
    for span in layout.spans:
        prefix = np.zeros(sample.shape[1], int)
        for bit in span:
            rows = np.bincount(prefix)
            chance = np.bincount(prefix, sample[bit]) / rows.clip(1)
            entropy[bit] = rows @ (entr(chance) + entr(1 - chance)) / len(prefix)
            news[bit], prefix = sample[bit] - chance[prefix], 2 * prefix + sample[bit]
    tiny, kin = np.finfo(np.float32).eps, column[:, None] == column
    # A bit counts only for what the earlier bits of its column leave open.
    weight = emphasis[column] * _NEXT_BIT**depth * news.std(axis=1) / (sample.std(axis=1) + tiny)
    news /= np.linalg.norm(news, axis=1, keepdims=True) + tiny
    repeats = np.ones(len(flags))
    if subjects is not None:
        sums = np.array([np.bincount(subjects[:_SEARCH_ROWS], own) for own in news])
        repeats = np.square(sums).sum(axis=1).clip(min=1)
    affinity = np.abs(news @ news.T).astype(float) * ~kin + tiny
    affinity += _KINSHIP * kin * affinity.sum(axis=1, keepdims=True)
    friends = [rng.choice(len(flags), _FRIENDS, p=row / row.sum()) for row in affinity]
    return Bits(
        values=pack_rows(sample),
        rows=pack_rows(np.ones_like(sample[:1]))[0],
        num_rows=sample.shape[1],
        column=column,
        required=(depth == 0) | np.array(stated)[column],
        share=flags.mean(axis=1),
        entropy=entropy,
        repeats=repeats,
        friends=np.array(friends),
        covariance=np.atleast_2d(np.cov(flags, bias=True, dtype=np.float32)),
        importance=(2 * np.outer(weight, weight) * ~kin).astype(np.float32),
        # The standard error of the covariance of two fair and unrelated bits. Gates that chase
        # smaller errors are missed by the links that predict a column.
        blur=float(0.25 * np.sqrt(np.median(repeats) / flags.shape[1])),
    )


@compiled
def count_cells(bits: np.ndarray, rows: np.ndarray, bit: int, controls: np.ndarray) -> np.ndarray:
    """Return each cell's rows, and those in which `bit` is 1. Rows are packed into words."""
    cells, words = 1 << len(controls), len(rows)
    sets = np.empty((cells, words), np.uint64)
    counts = np.zeros((2, cells))
    # First count the rows in which at least a cell's controls are 1, which takes one AND each.
    top = 0
    for cell in range(cells):
        top += cell >> top + 1
        fewer, added = (sets[cell ^ 1 << top], bits[controls[top]]) if cell else (rows, rows)
        own, wanted, everyone, ones = sets[cell], bits[bit], 0, 0
        for word in range(words):
            own[word] = found = fewer[word] & added[word]
            everyone += count_bits(found)
            ones += count_bits(found & wanted[word])
        counts[0, cell], counts[1, cell] = everyone, ones
    for index in range(len(controls)):
        for cell in range(cells):
            if not cell >> index & 1:
                counts[0, cell] -= counts[0, cell | 1 << index]
                counts[1, cell] -= counts[1, cell | 1 << index]
    return counts


@compiled(fastmath=True)
def fit_terms(counts: np.ndarray, terms: np.ndarray, steps: int) -> tuple[float, np.ndarray]:
    """Return the log-likelihood, and the weight of each parity in `terms`, a mask over controls.

    The start is least squares on the cells' own angles. Up to `steps` of Fisher scoring follow.
    """
    cells, size = counts.shape[1], len(terms)
    work = np.zeros(cells)
    for cell in range(cells):
        work[cell] = counts[0, cell]
    _transform(work)
    inverse = np.zeros((size, size))
    for i in range(size):
        for j in range(size):
            inverse[i, j] = work[terms[i] ^ terms[j]] + _RIDGE * (i == j)
    invert(inverse)
    for cell in range(cells):
        rows = counts[0, cell]
        work[cell] = 2 * rows * math.asin(math.sqrt(counts[1, cell] / rows)) if rows else 0.0
    best, weights, trial, stride = -1e300, np.zeros(size), np.zeros(size), 1.0
    change = np.zeros(size)
    for _ in range(steps + 1):
        if stride == 1:
            _transform(work)
            for i in range(size):
                change[i] = 0.0
                for j in range(size):
                    change[i] += inverse[i, j] * work[terms[j]]
        work[:] = 0.0
        for i in range(size):
            work[terms[i]] = trial[i] = weights[i] + stride * change[i]
        _transform(work)
        log_likelihood = 0.0
        for cell in range(cells):
            rows, ones, angle = counts[0, cell], counts[1, cell], work[cell]
            work[cell] = 0.0
            if rows:
                chance = 0.5 - (0.5 - _FLOOR) * math.cos(angle)
                log_likelihood += ones * math.log(chance) + (rows - ones) * math.log(1 - chance)
                slope = math.sin(angle) / (2 * chance * (1 - chance))
                work[cell] = (ones - rows * chance) * slope
        if log_likelihood > best:
            best, stride, weights, trial = log_likelihood, 1.0, trial, weights
        else:
            stride /= 4
    return best, weights


@subroutine(allocates=True)
def merge_cells(counts: np.ndarray, kept: int) -> np.ndarray:
    """Return the counts as if only the controls in the mask `kept` were known."""
    merged = np.zeros(counts.shape)
    for cell in range(counts.shape[1]):
        merged[0, cell & kept] += counts[0, cell]
        merged[1, cell & kept] += counts[1, cell]
    return merged


@subroutine
def _transform(values: np.ndarray) -> None:
    """The Walsh-Hadamard transform, in place: between values by cell and by parity."""
    half = 1
    while half < len(values):
        for cell in range(len(values)):
            if not cell & half:
                low, high = values[cell], values[cell | half]
                values[cell], values[cell | half] = low + high, low - high
        half *= 2


@subroutine(fastmath=True)
def invert(matrix: np.ndarray) -> None:
    """Invert a positive definite matrix in place. At this size a LAPACK call costs more."""
    for pivot in range(len(matrix)):
        scale, matrix[pivot, pivot] = 1 / matrix[pivot, pivot], 1.0
        for j in range(len(matrix)):
            matrix[pivot, j] *= scale
        for i in range(len(matrix)):
            if i != pivot:
                factor, matrix[i, pivot] = matrix[i, pivot], 0.0
                for j in range(len(matrix)):
                    matrix[i, j] -= factor * matrix[pivot, j]
