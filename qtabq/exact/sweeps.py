"""The compiled loops that run a `Plan` forwards (the state) and backwards (the gradient)."""

import math
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
from numba import config, njit

from qtabq.exact.lanes import WIDTH, load, spread, store, total
from qtabq.exact.plan import TRANSPOSE

_TILE = 16
_MOST_THREADS = 8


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
def sweep(
    steps: np.ndarray,
    pairs: np.ndarray,
    angles: np.ndarray,
    work: np.ndarray,
    roles: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Apply the steps; or, given room for a `gradient`, undo them and add to it.

    `roles` says which of `work`'s rows are the state, the adjoint and the spare.
    """
    for k in range(len(steps)):
        index, size, start, stop = steps[k, 0], steps[k, 1], steps[k, 2], steps[k, 3]
        state, adjoint, spare = work[roles[0]], work[roles[1]], work[roles[2]]
        if index == TRANSPOSE and len(gradient):
            _transpose(state, spare, start, size)
            _transpose(adjoint, state, start, size)
            roles[0], roles[1], roles[2] = roles[2], roles[0], roles[1]
        elif index == TRANSPOSE:
            _transpose(state, spare, size, start)
            roles[0], roles[2] = roles[2], roles[0]
        elif len(gradient):
            gradient[index] += _unrotate(state, adjoint, pairs[start:stop], size, angles[index])
        else:
            _rotate(state, pairs[start:stop], size, angles[index])


def sweep_threaded(
    steps: np.ndarray,
    pairs: np.ndarray,
    angles: np.ndarray,
    work: np.ndarray,
    roles: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """The same, with each step's pairs shared among threads."""
    threads = min(config.NUMBA_NUM_THREADS, _MOST_THREADS)
    sums = np.zeros((threads, len(gradient)))
    with ThreadPoolExecutor(threads) as pool:
        for index, size, start, stop in steps.tolist():
            edges = [start, stop]
            if index != TRANSPOSE:
                edges = [start + (stop - start) * t // threads for t in range(threads + 1)]
            shares = [np.array([[index, size, *ends]]) for ends in pairwise(edges)]
            others = [
                pool.submit(sweep, share, pairs, angles, work, roles, own)
                for share, own in zip(shares[1:], sums[1:], strict=False)
            ]
            sweep(shares[0], pairs, angles, work, roles, sums[0])
            for other in others:
                other.result()
    gradient += sums.sum(axis=0)
