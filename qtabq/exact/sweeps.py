"""The compiled loops that run a `Plan` forwards (the state) and backwards (the gradient)."""

import math

import numpy as np
from numba import njit

from qtabq.exact.lanes import WIDTH, load, spread, store, total
from qtabq.exact.plan import TRANSPOSE

_TILE = 16


@njit(cache=True, nogil=True)
def _rotate(state: np.ndarray, pairs: np.ndarray, run: int, angle: float) -> None:
    cos, sin = math.cos(angle / 2), math.sin(angle / 2)
    c, s = spread(cos), spread(sin)
    whole = run - run % WIDTH
    for pair in range(len(pairs)):
        first, second = np.int64(pairs[pair, 0]), np.int64(pairs[pair, 1])
        for i in range(0, whole, WIDTH):
            a, b = load(state, first + i), load(state, second + i)
            store(state, first + i, c * a - s * b)
            store(state, second + i, s * a + c * b)
        for i in range(whole, run):
            x, y = state[first + i], state[second + i]
            state[first + i], state[second + i] = cos * x - sin * y, sin * x + cos * y


@njit(cache=True, nogil=True)
def _unrotate(
    state: np.ndarray, adjoint: np.ndarray, pairs: np.ndarray, run: int, angle: float
) -> float:
    """Undo a rotation on both vectors, and return the loss's derivative by its angle."""
    cos, sin = math.cos(angle / 2), math.sin(angle / 2)
    c, s = spread(cos), spread(sin)
    whole = run - run % WIDTH
    lanes, rest = spread(0.0), 0.0
    for pair in range(len(pairs)):
        first, second = np.int64(pairs[pair, 0]), np.int64(pairs[pair, 1])
        for i in range(0, whole, WIDTH):
            a, b = load(state, first + i), load(state, second + i)
            p, q = load(adjoint, first + i), load(adjoint, second + i)
            lanes = lanes + (q * a - p * b)
            store(state, first + i, c * a + s * b)
            store(state, second + i, c * b - s * a)
            store(adjoint, first + i, c * p + s * q)
            store(adjoint, second + i, c * q - s * p)
        for i in range(whole, run):
            x, y = state[first + i], state[second + i]
            u, v = adjoint[first + i], adjoint[second + i]
            rest += v * x - u * y
            state[first + i], state[second + i] = cos * x + sin * y, cos * y - sin * x
            adjoint[first + i], adjoint[second + i] = cos * u + sin * v, cos * v - sin * u
    return total(lanes) + rest


@njit(cache=True, nogil=True)
def _transpose(source: np.ndarray, target: np.ndarray, rows: int, columns: int) -> None:
    for base in range(0, len(source), rows * columns):
        for top in range(0, rows, _TILE):
            for column in range(columns):
                for row in range(top, min(top + _TILE, rows)):
                    value = source[np.uint64(base + row * columns + column)]
                    target[np.uint64(base + column * rows + row)] = value


@njit(cache=True, nogil=True)
def forward(
    steps: np.ndarray, pairs: np.ndarray, angles: np.ndarray, work: np.ndarray, out: np.ndarray
) -> int:
    """Write the probabilities to `out`; return which of `work`'s three rows holds the state."""
    at = 0
    for i in range(work.shape[1]):
        work[0, i] = 0.0
    work[0, 0] = 1.0
    for k in range(len(steps)):
        if steps[k, 0] == TRANSPOSE:
            _transpose(work[at], work[1 - at], steps[k, 1], steps[k, 2])
            at = 1 - at
        else:
            _rotate(work[at], pairs[steps[k, 2] : steps[k, 3]], steps[k, 1], angles[steps[k, 0]])
    for base in range(0, work.shape[1], len(out)):
        for i in range(len(out)):
            out[i] += work[at, np.uint64(base + i)] ** 2
    return at


@njit(cache=True, nogil=True)
def backward(
    steps: np.ndarray,
    pairs: np.ndarray,
    angles: np.ndarray,
    work: np.ndarray,
    at: int,
    slopes: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the gradient to `out`, using up the state that `forward` left in `work[at]`."""
    state, spare, adjoint = work[at], work[1 - at], work[2]
    for base in range(0, len(state), len(slopes)):
        for i in range(len(slopes)):
            adjoint[np.uint64(base + i)] = slopes[i] * state[np.uint64(base + i)]
    for k in range(len(steps) - 1, -1, -1):
        if steps[k, 0] == TRANSPOSE:
            _transpose(state, spare, steps[k, 2], steps[k, 1])
            _transpose(adjoint, state, steps[k, 2], steps[k, 1])
            state, adjoint, spare = spare, state, adjoint
        else:
            own = pairs[steps[k, 2] : steps[k, 3]]
            out[steps[k, 0]] = _unrotate(state, adjoint, own, steps[k, 1], angles[steps[k, 0]])
