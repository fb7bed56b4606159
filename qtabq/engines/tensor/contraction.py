"""Probabilities from a matrix product state, with their slopes by its tensors.

*Digits* are a value for each of some sites, as (sites, rows). A loss changes by the real part of
the slopes times the change of the tensors.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from qtabq.engines.tensor.sites import Sites
from qtabq.jit import compiled
from qtabq.threads import thread_map

_FEWEST_ROWS, _MOST_ROWS = 64, 512  # at a time; the matrix products reach their speed between
_KEPT_BYTES = 30 << 20  # of those rows, for the way back; from 32 MiB on, malloc maps pages anew
_RESCALED_EVERY = 8  # sites; even amplitudes of 1e-17 a site then stay within a double's range


class State:
    """The `tensors` of a state, and its density matrices on the bond before each site."""

    def __init__(self, sites: Sites, flat: np.ndarray) -> None:
        self.sites, self.flat = sites, flat

    @cached_property
    def tensors(self) -> list[np.ndarray]:
        return self.sites.split(self.flat)

    @cached_property
    def lefts(self) -> list[np.ndarray]:
        """The sum over all sites before each cut."""
        found = [np.ones((1, 1), self.flat.dtype)]
        for tensor in self.tensors:
            found.append((_adjoint(tensor) @ found[-1] @ tensor).sum(axis=0))
        return found

    @cached_property
    def flat_lefts(self) -> np.ndarray:
        return np.concatenate(self.lefts, axis=None)

    @cached_property
    def rights(self) -> list[np.ndarray]:
        """The sum over all sites after each cut."""
        found = [np.ones((1, 1), self.flat.dtype)]
        for tensor in reversed(self.tensors):
            found.append((tensor @ found[-1] @ _adjoint(tensor)).sum(axis=0))
        return found[::-1]

    def schmidt_values(self) -> list[np.ndarray]:
        """Return the singular values at each cut between two sites."""
        halves = [np.ones((1, 1))]
        for tensor in self.tensors[:-1]:
            halves.append(_triangle(np.vstack(halves[-1] @ tensor)))
        found, right = [], np.ones((1, 1))
        for tensor, left in zip(self.tensors[:0:-1], halves[:0:-1], strict=True):
            right = _triangle(np.hstack(tensor @ right).T).T
            found.append(np.linalg.svd(left @ right, compute_uv=False))
        return found[::-1]

    def row_logs(
        self, at: np.ndarray, digits: np.ndarray, weights: np.ndarray | None, floor: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the logarithm of each row's probability plus exp(`floor`), and the slopes of
        their weighted sum, if there are `weights`. Sites that are not `at` are summed over.
        """
        sites, is_whole = self.sites, len(at) == len(self.sites.dims)
        kept = self.flat.itemsize * (sites.bonds if is_whole else sites.bonds**2).sum()
        size = int(np.clip(_KEPT_BYTES // kept, _FEWEST_ROWS if is_whole else 1, _MOST_ROWS))
        logs, total = (
            np.empty(digits.shape[1]),
            np.zeros_like(self.flat[: 0 if weights is None else None]),
        )

        def work(rows: slice) -> np.ndarray:
            own, slopes = np.ascontiguousarray(digits[:, rows]), np.zeros_like(total)
            shares = np.empty(0) if weights is None else np.ascontiguousarray(weights[rows], float)
            if is_whole:
                shapes = sites.starts, sites.dims, sites.bonds
                logs[rows] = _row_logs(self.flat, *shapes, own, shares, floor, slopes)
                return slopes
            (chances,), (scale,), pull_back = self.chances([(at, own)])
            with np.errstate(divide="ignore"):
                logs[rows] = np.logaddexp(np.log(chances) + scale, floor)
            return slopes if weights is None else pull_back([shares * np.exp(scale - logs[rows])])

        for slopes in thread_map(work, [slice(k, k + size) for k in range(0, len(logs), size)]):
            total += slopes
        return logs, total

    def chances(
        self, groups: Sequence[tuple[np.ndarray, np.ndarray]]
    ) -> tuple[list[np.ndarray], list[float], Callable[[Sequence[np.ndarray]], np.ndarray]]:
        """Take groups of ascending sites, each with digits. Return each row's probability over
        exp(scale), each group's scale, and a function from slopes by the former to the tensors'.
        """
        walks = [_Walk(self, at, digits) for at, digits in groups]

        def pull_back(by_chance: Sequence[np.ndarray]) -> np.ndarray:
            flat = np.zeros_like(self.flat)
            slopes = self.sites.split(flat)
            by_left, by_right = ([np.zeros_like(x) for x in self.lefts] for _ in range(2))
            for walk, own in zip(walks, by_chance, strict=True):
                walk.pull_back(own, slopes, by_left, by_right)
            for t, tensor in enumerate(self.tensors):
                by_right[t + 1] += (_adjoint(tensor) @ (half := by_right[t] @ tensor)).sum(axis=0)
                slopes[t] += half @ self.rights[t + 1]
            for t, tensor in reversed(list(enumerate(self.tensors))):
                by_left[t] += ((half := tensor @ by_left[t + 1]) @ _adjoint(tensor)).sum(axis=0)
                slopes[t] += self.lefts[t] @ half
            return 2 * flat.conj()

        return [walk.chances for walk in walks], [walk.scale for walk in walks], pull_back


class _Walk:
    """Carries a density matrix for each distinct beginning of the rows, across their sites."""

    def __init__(self, state: State, at: np.ndarray, digits: np.ndarray) -> None:
        self.state, self.first, self.end, self.scale = state, at[0], at[-1] + 1, 0.0
        branches = dict(zip(at.tolist(), prefixes(digits), strict=True))
        matrices, self.steps = state.lefts[self.first][None], []
        for t in range(self.first, self.end):
            tensor, count = state.tensors[t], len(matrices)
            if t in branches:
                parents, values, self.rows = branches[t]
                children = np.arange(len(parents))
            else:
                parents, values = np.divmod(np.arange(count * len(tensor)), len(tensor))
                children = parents
            half = matrices[parents] @ (chosen := tensor[values])
            matrices = _sums(_adjoint(chosen) @ half, children)
            size = float(np.abs(matrices).max()) or 1.0
            matrices, self.scale = matrices / size, self.scale + np.log(size)
            self.steps.append((t, parents, values, children, half, size))
        self.matrices = matrices
        traces = np.einsum("bij,ji->b", matrices, state.rights[self.end])
        self.chances = traces.real.clip(min=0)[self.rows]

    def pull_back(
        self,
        by_chance: np.ndarray,
        slopes: list[np.ndarray],
        by_left: list[np.ndarray],
        by_right: list[np.ndarray],
    ) -> None:
        weights = np.bincount(self.rows, by_chance, len(self.matrices))
        by_right[self.end] += np.tensordot(weights, self.matrices, 1)
        back = weights[:, None, None] * self.state.rights[self.end]
        for t, parents, values, children, half, size in reversed(self.steps):
            back, chosen = back[children] / size, self.state.tensors[t][values]
            is_value = np.arange(len(slopes[t]))[:, None] == values
            slopes[t] += np.tensordot(is_value, half @ back, 1)
            back = _sums(chosen @ back @ _adjoint(chosen), parents)
        by_left[self.first] += back[0]


def prefixes(digits: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield site by site each distinct beginning's parent and last digit, and each row's own."""
    rows = np.zeros(digits.shape[1], np.int64)
    for own in digits:
        keys, rows = np.unique(rows * (radix := own.max() + 1) + own, return_inverse=True)
        yield *np.divmod(keys, radix), rows


def _sums(matrices: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Add up the matrices by their `groups`, which ascend from 0 without a gap."""
    if groups[-1] == len(groups) - 1:
        return matrices
    return np.add.reduceat(matrices, groups.searchsorted(np.arange(groups[-1] + 1)))


def _triangle(matrix: np.ndarray) -> np.ndarray:
    return np.asarray(np.linalg.qr(matrix, "r"))


def _adjoint(matrices: np.ndarray) -> np.ndarray:
    return matrices.conj().swapaxes(-1, -2)


@compiled(fastmath={"reassoc", "contract"})
def _row_logs(
    flat: np.ndarray,
    starts: np.ndarray,
    dims: np.ndarray,
    bonds: np.ndarray,
    digits: np.ndarray,
    weights: np.ndarray,
    floor: float,
    slopes: np.ndarray,
) -> np.ndarray:
    """Carry a vector for each row along the sites, and back if there are `weights`.

    At each site the rows are sorted by their digit, so that each digit is one matrix product.
    """
    count, rows = digits.shape
    kept = np.empty(rows * bonds.sum(), flat.dtype)
    vectors = np.ones(rows * bonds.max(), flat.dtype)
    sources, scales = np.empty((count, rows), np.uint32), np.ones((count, rows))
    edges, places = np.zeros((count, dims.max() + 2), np.int64), np.arange(rows)
    logs, at = np.zeros(rows), 0
    for t in range(count):
        left, right = bonds[t], bonds[t + 1]
        old, new = _matrix(vectors, 0, rows, left), _matrix(kept, at, rows, left)
        if t % _RESCALED_EVERY == _RESCALED_EVERY - 1:
            _measure(old, places, logs, scales[t])
        _sort_rows(digits[t], places, sources[t], edges[t])
        for k in range(rows):
            source = sources[t, k]
            scale = scales[t, source]
            for i in range(left):
                new[k, i] = old[source, i] * scale
        out, at = _matrix(vectors, 0, rows, right), at + rows * left
        for digit in range(dims[t]):
            first, end = edges[t, digit], edges[t, digit + 1]
            if first < end:
                tensor = _matrix(flat, starts[t] + digit * left * right, left, right)
                np.dot(new[first:end], tensor, out[first:end])
    for row in range(rows):
        amplitude = vectors[places[row]]
        exact = logs[row] + 2 * np.log(abs(amplitude))
        logs[row] = np.logaddexp(exact, floor)
        if len(weights) and amplitude != 0:
            vectors[places[row]] = 2 * weights[row] * np.exp(exact - logs[row]) / amplitude
    for t in range(count - 1 if len(weights) else -1, -1, -1):
        left, right = bonds[t], bonds[t + 1]
        at -= rows * left
        new, back = _matrix(kept, at, rows, left), _matrix(vectors, 0, rows, right)
        for digit in range(dims[t]):
            first, end = edges[t, digit], edges[t, digit + 1]
            if first < end:
                start = starts[t] + digit * left * right
                np.dot(new[first:end].T, back[first:end], _matrix(slopes, start, left, right))
                np.dot(back[first:end], _matrix(flat, start, left, right).T, new[first:end])
        old = _matrix(vectors, 0, rows, left)
        for k in range(rows):
            source = sources[t, k]
            scale = scales[t, source]
            for i in range(left):
                old[source, i] = new[k, i] * scale
    return logs


@compiled
def _matrix(flat: np.ndarray, start: int, rows: int, columns: int) -> np.ndarray:
    return flat[start : start + rows * columns].reshape(rows, columns)


@compiled(fastmath={"reassoc", "contract"})
def _measure(vectors: np.ndarray, places: np.ndarray, logs: np.ndarray, scales: np.ndarray) -> None:
    """Find the `scales` that give the vectors length 1, and add what they take out to `logs`."""
    for row, place in enumerate(places):
        norm = 1e-300
        for entry in vectors[place]:
            norm += entry.real**2 + entry.imag**2
        logs[row] += np.log(norm)
        scales[place] = 1 / np.sqrt(norm)


@compiled
def _sort_rows(
    digits: np.ndarray, places: np.ndarray, sources: np.ndarray, edges: np.ndarray
) -> None:
    """Give each row a new place, by its digit. Note each place's former one, and digits' edges."""
    for digit in digits:
        edges[digit + 2] += 1
    for k in range(2, len(edges)):
        edges[k] += edges[k - 1]
    for row, digit in enumerate(digits):
        place = edges[digit + 1]
        edges[digit + 1] = place + 1
        sources[place] = places[row]
        places[row] = place
