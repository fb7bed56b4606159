"""The compiled loops of the built-in encodings' overlaps.

Each takes rows a block at a time and turns the block on its side, so that the innermost loop runs
over rows, in cache and in vector registers.
"""

import math

import numpy as np

from qtabq.jit import compiled

_BLOCK = 256  # rows, of which a few lines of doubles fit a core's first cache
# Taylor terms of sin(pi x / 2), highest first: exact to rounding on [-1, 1].
_SINE = tuple(
    (-1) ** k * (math.pi / 2) ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(10, -1, -1)
)

vectorised = compiled(error_model="numpy", fastmath={"contract"})


@vectorised
def quarter_sine(x: float) -> float:
    """Return sin(pi x / 2). Unlike math.sin it vectorises, and is exactly 0 where it should be."""
    total = 0.0
    for term in _SINE:
        total = total * (x * x) + term
    return total * x


@vectorised
def product_overlaps(
    rows: np.ndarray,
    columns: np.ndarray,
    rates: np.ndarray,
    offset: float,
    cosines: np.ndarray,
    sines: np.ndarray,
    out: np.ndarray,
) -> None:
    """Multiply `out` (centres, rows) by the overlap of one RY qubit for each of `columns`.

    A row's qubit turns by pi times its rate times the column's value, plus pi times `offset`.
    """
    cosine, sine = np.empty(_BLOCK), np.empty(_BLOCK)
    for start in range(0, len(rows), _BLOCK):
        block = rows[start : start + _BLOCK]
        for qubit in range(len(columns)):
            column = block[:, columns[qubit]]
            for i in range(len(block)):
                sine[i] = column[i]
            for i in range(len(block)):
                turn = rates[qubit] * sine[i] + offset
                turn -= 2 * np.rint(turn / 2)
                cosine[i], sine[i] = quarter_sine(1 - abs(turn)), quarter_sine(turn)
            for centre in range(len(out)):
                a, b, line = cosines[centre, qubit], sines[centre, qubit], out[centre, start:]
                for i in range(len(block)):
                    line[i] *= abs(a * cosine[i] + b * sine[i])


@vectorised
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
