"""The compiled loops that run a `Plan` forwards (the state) and backwards (the gradient)."""

import math
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
from numba import config

from qtabq.exact.lanes import WIDTH, backs, evens, fronts, load, odds, spread, store, total
from qtabq.exact.plan import TRANSPOSE
from qtabq.jit import compiled

_TILE = 16  # a transpose works in strips of so many rows, which stay in the fastest cache
_SCALAR_TILE = 128  # the same, where the sides do not suit the vector loop
_PADDING = 168  # keeps equal places of the three vectors out of the same cache set
_MOST_THREADS = 8  # a sweep is bound by memory, which more threads only share


@compiled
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


@compiled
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


@compiled
def _transpose(source: np.ndarray, target: np.ndarray, rows: int, columns: int, parts: int) -> None:
    for base in range(0, parts * rows * columns, rows * columns):
        if rows % WIDTH or columns % WIDTH:
            for top in range(0, rows, _SCALAR_TILE):
                for column in range(columns):
                    at, to = base + column, base + column * rows
                    for row in range(top, min(top + _SCALAR_TILE, rows)):
                        target[np.uint64(to + row)] = source[np.uint64(at + row * columns)]
            continue
        for top in range(0, rows, _TILE):
            for column in range(0, columns, WIDTH):
                for row in range(top, min(top + _TILE, rows), WIDTH):
                    at, to = base + row * columns + column, base + column * rows + row
                    a, b = load(source, at), load(source, at + columns)
                    c, d = load(source, at + 2 * columns), load(source, at + 3 * columns)
                    a, b, c, d = evens(a, b), odds(a, b), evens(c, d), odds(c, d)
                    store(target, to, fronts(a, c))
                    store(target, to + rows, fronts(b, d))
                    store(target, to + 2 * rows, backs(a, c))
                    store(target, to + 3 * rows, backs(b, d))


@compiled
def new_work(size: int) -> np.ndarray:
    """Room for three vectors, of which the first is the starting state."""
    work = np.empty((3, size + _PADDING))
    for i in range(size):
        work[0, i] = 0.0
    work[0, 0] = 1.0
    return work


@compiled
def add_squares(work: np.ndarray, roles: np.ndarray, probabilities: np.ndarray) -> None:
    state = work[roles[0]]
    for base in range(0, len(state) - _PADDING, len(probabilities)):
        for i in range(len(probabilities)):
            probabilities[i] += state[np.uint64(base + i)] ** 2


@compiled
def start_adjoint(work: np.ndarray, roles: np.ndarray, slopes: np.ndarray) -> None:
    state, adjoint = work[roles[0]], work[roles[1]]
    for base in range(0, len(state) - _PADDING, len(slopes)):
        for i in range(len(slopes)):
            adjoint[np.uint64(base + i)] = slopes[i] * state[np.uint64(base + i)]


@compiled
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
            _transpose(state, spare, start, size, stop)
            _transpose(adjoint, state, start, size, stop)
            roles[0], roles[1], roles[2] = roles[2], roles[0], roles[1]
        elif index == TRANSPOSE:
            _transpose(state, spare, size, start, stop)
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
