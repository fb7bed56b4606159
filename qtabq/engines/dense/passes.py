"""The compiled loops that run a `Plan` forwards (the state) and backwards (the gradient)."""

import math
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
from numba import config

from qtabq.engines.dense.plan import GROW, REFLECT, TRANSPOSE
from qtabq.engines.intrinsics import WIDTH, backs, evens, fronts, load, odds, spread, store, total
from qtabq.jit import compiled, subroutine

_TILE = 16  # a transpose works in strips of so many rows, which stay in the fastest cache
_SCALAR_TILE = 128  # the same, where the sides do not suit the vector loop
_PADDING = 168  # keeps equal places of the three vectors out of the same cache set
_MOST_THREADS = 8  # a sweep is bound by memory, which more threads only share
_SHARED_STEP = 1 << 16  # pairs of numbers; fewer are done before a thread wakes


@subroutine
def _rotate(state: np.ndarray, pairs: np.ndarray, run: int, angle: float, sign: float) -> None:
    """Multiply the second run of each pair by `sign`, and rotate the two into each other."""
    cos, sin = math.cos(angle / 2), math.sin(angle / 2)
    c, s, cc, ss = spread(cos), spread(sin), spread(sign * cos), spread(sign * sin)
    whole = run - run % WIDTH
    for pair in range(len(pairs)):
        first, second = np.int64(pairs[pair, 0]), np.int64(pairs[pair, 1])
        for i in range(0, whole, WIDTH):
            a, b = load(state, first + i), load(state, second + i)
            store(state, first + i, c * a - ss * b)
            store(state, second + i, s * a + cc * b)
        for i in range(whole, run):
            x, y = state[first + i], sign * state[second + i]
            state[first + i], state[second + i] = cos * x - sin * y, sin * x + cos * y


@subroutine
def _unrotate(
    state: np.ndarray, adjoint: np.ndarray, pairs: np.ndarray, run: int, angle: float, sign: float
) -> float:
    """Undo `_rotate` on both vectors, and return the loss's derivative by its angle."""
    cos, sin = math.cos(angle / 2), math.sin(angle / 2)
    c, s, cc, ss = spread(cos), spread(sin), spread(sign * cos), spread(sign * sin)
    whole = run - run % WIDTH
    lanes, rest = spread(0.0), 0.0
    for pair in range(len(pairs)):
        first, second = np.int64(pairs[pair, 0]), np.int64(pairs[pair, 1])
        for i in range(0, whole, WIDTH):
            a, b = load(state, first + i), load(state, second + i)
            p, q = load(adjoint, first + i), load(adjoint, second + i)
            lanes = lanes + (q * a - p * b)
            store(state, first + i, c * a + s * b)
            store(state, second + i, cc * b - ss * a)
            store(adjoint, first + i, c * p + s * q)
            store(adjoint, second + i, cc * q - ss * p)
        for i in range(whole, run):
            x, y = state[first + i], state[second + i]
            u, v = adjoint[first + i], adjoint[second + i]
            rest += v * x - u * y
            state[first + i], state[second + i] = cos * x + sin * y, sign * (cos * y - sin * x)
            adjoint[first + i], adjoint[second + i] = cos * u + sin * v, sign * (cos * v - sin * u)
    return total(lanes) + rest


@subroutine
def _transpose(source: np.ndarray, target: np.ndarray, rows: int, columns: int, parts: int) -> None:
    size = len(source) - _PADDING
    for base in range(0, size, size // parts):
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


@subroutine
def _grow(state: np.ndarray, old: int, new: int, parts: int) -> None:
    size = len(state) - _PADDING
    for base in range(0, size, size // parts):
        for i in range(base + old, base + new):
            state[np.uint64(i)] = 0.0


@compiled
def new_work(states: int, parts: int) -> np.ndarray:
    """Room for three vectors. The first is the starting state, which has no axis yet."""
    work = np.empty((3, states * parts + _PADDING))
    work[0, states * (parts - 1)] = 0.0
    work[0, 0] = 1.0
    return work


@compiled
def squares(work: np.ndarray, roles: np.ndarray, outcomes: np.ndarray, count: int) -> np.ndarray:
    state, probabilities = work[roles[0]], np.zeros(count)
    is_complex, size = len(state) - _PADDING > len(outcomes), len(outcomes)
    for i in range(size):
        imaginary = state[np.uint64(size + i)] if is_complex else 0.0
        probabilities[outcomes[i]] += state[i] ** 2 + imaginary**2
    return probabilities


@compiled
def start_adjoint(
    work: np.ndarray, roles: np.ndarray, outcomes: np.ndarray, slopes: np.ndarray
) -> None:
    state, adjoint = work[roles[0]], work[roles[1]]
    is_complex, size = len(state) - _PADDING > len(outcomes), len(outcomes)
    for i in range(size):
        slope = slopes[outcomes[i]]
        adjoint[i] = slope * state[i]
        if is_complex:
            adjoint[np.uint64(size + i)] = slope * state[np.uint64(size + i)]


@compiled
def sweep(
    steps: np.ndarray,
    pairs: np.ndarray,
    angles: np.ndarray,
    work: np.ndarray,
    roles: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Apply the steps at their `angles`; or, given room for a `gradient`, undo them and fill it.

    `roles` says which of `work`'s rows are the state, the adjoint and the spare.
    """
    backwards = len(gradient) > 0
    for taken in range(len(steps)):
        k = len(steps) - 1 - taken if backwards else taken
        kind, size, start, stop = steps[k, 0], steps[k, 1], steps[k, 2], steps[k, 3]
        state, adjoint, spare = work[roles[0]], work[roles[1]], work[roles[2]]
        sign = -1.0 if kind == REFLECT else 1.0
        if kind == GROW:
            if not backwards:  # what is dropped on the way back is zero, and adds to no slope
                _grow(state, size, start, stop)
        elif kind == TRANSPOSE and backwards:
            _transpose(state, spare, start, size, stop)
            _transpose(adjoint, state, start, size, stop)
            roles[0], roles[1], roles[2] = roles[2], roles[0], roles[1]
        elif kind == TRANSPOSE:
            _transpose(state, spare, size, start, stop)
            roles[0], roles[2] = roles[2], roles[0]
        elif backwards:
            gradient[k] = _unrotate(state, adjoint, pairs[start:stop], size, angles[k], sign)
        else:
            _rotate(state, pairs[start:stop], size, angles[k], sign)


def sweep_threaded(
    steps: np.ndarray,
    pairs: np.ndarray,
    angles: np.ndarray,
    work: np.ndarray,
    roles: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """The same, with the pairs of each long step shared among threads."""
    threads = min(config.NUMBA_NUM_THREADS, _MOST_THREADS)
    sums = np.zeros((threads, len(gradient)))
    with ThreadPoolExecutor(threads) as pool:
        for k in range(len(steps))[:: -1 if len(gradient) else 1]:
            kind, size, start, stop = steps[k].tolist()
            edges = [start, stop]
            if kind not in (GROW, TRANSPOSE) and size * (stop - start) >= _SHARED_STEP:
                edges = [start + (stop - start) * t // threads for t in range(threads + 1)]
            mine, *shares = (
                (np.array([[kind, size, *ends]]), pairs, angles[k:], work, roles, own[k : k + 1])
                for ends, own in zip(pairwise(edges), sums, strict=False)
            )
            others = [pool.submit(sweep, *share) for share in shares]
            sweep(*mine)
            for other in others:
                other.result()
    gradient += sums.sum(axis=0)
