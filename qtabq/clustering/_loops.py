"""The compiled loops of an exact fit.

Each takes rows a block at a time and turns the block on its side, so that the innermost loop runs
over rows, in cache and in vector registers.
"""

import math

import numpy as np
from numba import njit

_BLOCK = 256
# Taylor terms of sin(pi x / 2), highest first: exact to rounding on [-1, 1].
_SINE = tuple(
    (-1) ** k * (math.pi / 2) ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(10, -1, -1)
)
# Overlaps above this differ by rounding alone, so they count as tied.
FULL_OVERLAP = 1 - 1e-14

compiled = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})


@compiled
def _quarter_sine(x: float) -> float:
    # Unlike math.sin this vectorises, and it makes the states of 0 and 1 exactly orthogonal.
    total = 0.0
    for term in _SINE:
        total = total * (x * x) + term
    return total * x


@compiled
def product_overlaps(
    turns: np.ndarray,
    columns: np.ndarray,
    shift: bool,
    cosines: np.ndarray,
    sines: np.ndarray,
    out: np.ndarray,
) -> None:
    """Multiply `out` (centres, rows) by the overlap of one RY qubit for each of `columns`."""
    cosine, sine = np.empty(_BLOCK), np.empty(_BLOCK)
    for start in range(0, len(turns), _BLOCK):
        block = turns[start : start + _BLOCK]
        for qubit in range(len(columns)):
            column = block[:, columns[qubit]]
            for i in range(len(block)):
                sine[i] = column[i]
            for i in range(len(block)):
                turn = (sine[i] + 1) / 2 if shift else sine[i]
                turn -= 2 * np.rint(turn / 2)
                cosine[i], sine[i] = _quarter_sine(1 - abs(turn)), _quarter_sine(turn)
            for centre in range(len(out)):
                a, b, line = cosines[centre, qubit], sines[centre, qubit], out[centre, start:]
                for i in range(len(block)):
                    line[i] *= abs(a * cosine[i] + b * sine[i])


@compiled
def amplitude_overlaps(
    rows: np.ndarray, columns: np.ndarray, states: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out` (centres, rows) with the overlap of the normalised `columns` and `states`."""
    side, norms, dots = np.empty((len(columns), _BLOCK)), np.empty(_BLOCK), np.empty(_BLOCK)
    for start in range(0, len(rows), _BLOCK):
        block = rows[start : start + _BLOCK]
        for i in range(len(block)):
            norm = 0.0
            for j in range(len(columns)):
                side[j, i] = block[i, columns[j]]
                norm += side[j, i] * side[j, i]
            if norm == 0:
                norm = len(columns)
                for j in range(len(columns)):
                    side[j, i] = 1.0
            norms[i] = 1 / math.sqrt(norm)
        for centre in range(len(out)):
            for i in range(len(block)):
                dots[i] = 0.0
            for j in range(len(columns)):
                amplitude, values = states[centre, j], side[j]
                for i in range(len(block)):
                    dots[i] += amplitude * values[i]
            line = out[centre, start:]
            for i in range(len(block)):
                line[i] = abs(dots[i]) * norms[i]


@compiled
def nearest(
    overlaps: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    centres: np.ndarray,
    weighted: bool,
    labels: np.ndarray,
    found: np.ndarray,
    gaps: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Label each row, with ties going to the centre nearer in Euclidean distance.

    Also writes the overlap (`found`) and squared Euclidean distance (`gaps`) to that centre, and
    adds the row to the centre's `sums`, whose last column is the total weight.
    """
    width = rows.shape[1]
    side, gap, best = np.empty((width, _BLOCK)), np.empty(_BLOCK), np.empty(_BLOCK)
    for start in range(0, len(rows), _BLOCK):
        block, label, best_gap = rows[start : start + _BLOCK], labels[start:], gaps[start:]
        for i in range(len(block)):
            best[i], best_gap[i], label[i] = np.inf, np.inf, 0
            for j in range(width):
                side[j, i] = block[i, j]
        for centre in range(len(centres)):
            for i in range(len(block)):
                gap[i] = 0.0
            for j in range(width):
                value, values = centres[centre, j], side[j]
                for i in range(len(block)):
                    gap[i] += (values[i] - value) * (values[i] - value)
            line = overlaps[centre, start:]
            for i in range(len(block)):
                overlap = line[i] if line[i] < FULL_OVERLAP else FULL_OVERLAP
                # The overlap still orders centres where 1 - overlap would round to 1.
                key = (1 - overlap) * gap[i] if weighted else -overlap
                wins = (key < best[i]) | ((key == best[i]) & (gap[i] < best_gap[i]))
                best[i] = key if wins else best[i]
                best_gap[i] = gap[i] if wins else best_gap[i]
                label[i] = centre if wins else label[i]
        for i in range(len(block)):
            weight, total = weights[start + i], sums[label[i]]
            found[start + i] = overlaps[label[i], start + i]
            total[width] += weight
            for j in range(width):
                total[j] += weight * block[i, j]
