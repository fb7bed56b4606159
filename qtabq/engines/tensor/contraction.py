"""Probabilities from a matrix product state, with their slopes by its tensors.

*Digits* are a value for each of some sites, as (sites, rows). A loss changes by the real part of
the slopes times the change of the tensors.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from qtabq.engines.tensor.products import multiply
from qtabq.engines.tensor.rows import Blocks, plan_blocks, row_logs
from qtabq.jit import compiled
from qtabq.threads import thread_map

_SHARED_ROWS = 400  # fewer are not worth a second thread, which multiplies the blocks out again
_MOST_ROWS = 8192  # at a time; longer blocks gain little more
_KEPT_BYTES = 30 << 20  # for the way back; from 32 MiB on, malloc maps pages anew
_TINY = 1e-50  # smaller density matrices are scaled up


class Extents(NamedTuple):
    """Site t's tensor is (`dims[t]`, `bonds[t]`, `bonds[t + 1]`), and all lie in one flat array."""

    dims: tuple[int, ...]
    bonds: tuple[int, ...]

    def split(self, flat: np.ndarray) -> list[np.ndarray]:
        """Return a view of each site's tensor."""
        tensors, start = [], 0
        for shape in zip(self.dims, self.bonds, self.bonds[1:], strict=False):
            end = start + shape[0] * shape[1] * shape[2]
            tensors.append(flat[start:end].reshape(shape))
            start = end
        return tensors


class _Step(NamedTuple):
    """Matrix `sources[k]` crosses a site at its digit `digits[k]`, and is added to `targets[k]`."""

    sources: np.ndarray
    digits: np.ndarray
    targets: np.ndarray


class Walk(NamedTuple):
    """Leads a density matrix for each distinct beginning of some rows across their sites.

    It takes one of `steps` at each site from `first` on, and then `rows` has each row's matrix.
    """

    first: int
    steps: list[_Step]
    rows: np.ndarray

    @classmethod
    def of(cls, dims: Sequence[int], at: np.ndarray, digits: np.ndarray) -> "Walk":
        """Sites that are not among the ascending ones `at` are summed over."""
        branches, steps, count = dict(zip(at.tolist(), prefixes(digits), strict=True)), [], 1
        for t in range(at[0], at[-1] + 1):
            if t in branches:
                parents, values, rows = branches[t]
                steps.append(_Step(parents, values, np.arange(count := len(parents))))
            else:
                steps.append(_summing(count, dims[t]))
        return cls(int(at[0]), steps, rows)


@lru_cache(maxsize=64)
def _summing(count: int, size: int) -> _Step:
    matrices, digits = np.divmod(np.arange(count * size), size)
    return _Step(matrices, digits, matrices)


class State:
    """The `tensors` of a state, and its density matrices on the bond before each site."""

    def __init__(self, extents: Extents, flat: np.ndarray) -> None:
        self.extents, self.flat = extents, flat

    @cached_property
    def tensors(self) -> list[np.ndarray]:
        return self.extents.split(self.flat)

    @cached_property
    def _adjoints(self) -> list[np.ndarray]:
        return [np.conj(tensor.swapaxes(1, 2), order="C") for tensor in self.tensors]

    @cached_property
    def lefts(self) -> list[np.ndarray]:
        """The sum over all sites before each cut, as a stack of one matrix."""
        return _sums(self.tensors, self._adjoints)

    @cached_property
    def flat_lefts(self) -> np.ndarray:
        return np.concatenate(self.lefts, axis=None)

    @cached_property
    def rights(self) -> list[np.ndarray]:
        """The sum over all sites after each cut, as a stack of one matrix."""
        return _sums(self._adjoints[::-1], self.tensors[::-1])[::-1]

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
        self,
        at: np.ndarray,
        digits: np.ndarray,
        weights: np.ndarray | None = None,
        floors: np.ndarray | float = -np.inf,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's log-probability. Sites that are not `at` are summed over.

        With `weights`, also return the slopes of the weighted sum of log(probability + exp(floor)).
        """
        count, is_whole = digits.shape[1], len(at) == len(self.extents.dims)
        logs, floors = np.empty(count), np.full(count, floors)
        shares = np.empty(0) if weights is None else np.ascontiguousarray(weights, float)
        if is_whole:
            size, blocks = _whole_batches(self.extents, count, self.flat.itemsize)
        else:
            size = max(_KEPT_BYTES // (self.flat.itemsize * np.square(self.extents.bonds).sum()), 1)

        def work(rows: slice) -> np.ndarray:
            own = np.ascontiguousarray(digits[:, rows])
            if is_whole:
                slopes = np.empty_like(self.flat[: 0 if weights is None else None])
                logs[rows] = row_logs(self.flat, blocks, own, shares[rows], floors[rows], slopes)
                return slopes
            (chances,), (scale,), pull_back = self.chances([Walk.of(self.extents.dims, at, own)])
            with np.errstate(divide="ignore"):
                logs[rows] = np.log(chances) + scale
            if weights is None:
                return shares
            raised = np.logaddexp(logs[rows], floors[rows])
            return pull_back([shares[rows] * np.exp(scale - raised)])

        parts = thread_map(work, [slice(k, k + size) for k in range(0, count, size)])
        total = next(parts) if count else np.zeros_like(self.flat)
        for slopes in parts:
            total += slopes
        return logs, total

    def chances(
        self, walks: Sequence[Walk]
    ) -> tuple[list[np.ndarray], list[float], Callable[[Sequence[np.ndarray]], np.ndarray]]:
        """Return each row's probability over exp(scale), each walk's scale, and a function from
        slopes by the former to the tensors'.
        """
        tensors, adjoints, lefts, rights = self.tensors, self._adjoints, self.lefts, self.rights
        trails, found = [], []
        for first, steps, rows in walks:
            matrices, sizes = [lefts[first]], []
            for t, step in enumerate(steps, first):
                matrices.append(_carry(tensors[t], adjoints[t], matrices[-1], *step))
                sizes.append(_scale_up(matrices[-1]))
            traces = matrices[-1].reshape(len(matrices[-1]), -1) @ rights[t + 1].ravel().conj()
            trails.append((matrices, sizes))
            found.append(traces.real.clip(min=0)[rows])

        def pull_back(by_chance: Sequence[np.ndarray]) -> np.ndarray:
            flat = np.zeros_like(self.flat)
            slopes = self.extents.split(flat)
            by_left, by_right = ([np.zeros_like(x) for x in lefts] for _ in range(2))

            def back_over(t: int, before: np.ndarray, after: np.ndarray, step: _Step) -> np.ndarray:
                return _carry_back(tensors[t], adjoints[t], before, after, *step, slopes[t])

            for walk, (matrices, sizes), own in zip(walks, trails, by_chance, strict=True):
                weights = np.bincount(walk.rows, own, len(matrices[-1]))[:, None, None]
                by_right[end := walk.first + len(sizes)] += (weights * matrices[-1]).sum(axis=0)
                back = weights * rights[end]
                for k in reversed(range(len(sizes))):
                    back = back_over(walk.first + k, matrices[k], back / sizes[k], walk.steps[k])
                by_left[walk.first] += back
            # A slope by the sum after a cut crosses the sites as the sum before it does.
            for t, tensor in enumerate(tensors):
                step = _summing(1, len(tensor))
                by_right[t + 1] += _carry(tensor, adjoints[t], by_right[t], *step)
                back_over(t, by_right[t], rights[t + 1], step)
            for t in reversed(range(len(tensors))):
                by_left[t] += back_over(t, lefts[t], by_left[t + 1], _summing(1, len(tensors[t])))
            return 2 * flat.conj()

        return found, [float(np.log(sizes).sum()) for _, sizes in trails], pull_back


def prefixes(digits: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield site by site each distinct beginning's parent and last digit, and each row's own."""
    rows = np.zeros(digits.shape[1], np.int64)
    for own in digits:
        keys, rows = np.unique(rows * (radix := own.max() + 1) + own, return_inverse=True)
        yield *np.divmod(keys, radix), rows


@lru_cache(maxsize=32)
def _whole_batches(extents: Extents, rows: int, itemsize: int) -> tuple[int, Blocks]:
    """Return how many rows to take at a time, and the blocks for so many."""
    count = max(-(-rows // _MOST_ROWS), 1 + (rows >= 2 * _SHARED_ROWS))
    while True:
        size = max(-(-rows // count), 1)
        blocks = _blocks(extents, int(2 ** (round(2 * np.log2(size)) / 2)))  # for like sizes too
        kept = itemsize * (blocks.room + size * blocks.nodes[blocks.roots, 2].sum())
        if kept <= _KEPT_BYTES or size < 2 * _SHARED_ROWS:
            return size, blocks
        count += count // 2 or 1


@lru_cache(maxsize=32)
def _blocks(extents: Extents, rows: int) -> Blocks:
    return plan_blocks(extents.dims, extents.bonds, rows)


def _sums(tensors: list[np.ndarray], adjoints: list[np.ndarray]) -> list[np.ndarray]:
    found = [np.ones((1, 1, 1), tensors[0].dtype)]
    for tensor, adjoint in zip(tensors, adjoints, strict=True):
        found.append(_carry(tensor, adjoint, found[-1], *_summing(1, len(tensor))))
    return found


def _triangle(matrix: np.ndarray) -> np.ndarray:
    return np.asarray(np.linalg.qr(matrix, "r"))


@compiled
def _carry(
    tensor: np.ndarray,
    adjoint: np.ndarray,
    matrices: np.ndarray,
    sources: np.ndarray,
    digits: np.ndarray,
    targets: np.ndarray,
) -> np.ndarray:
    out = np.zeros((targets[-1] + 1, tensor.shape[2], tensor.shape[2]), tensor.dtype)
    half = np.empty_like(tensor[0])
    for k, digit in enumerate(digits):
        multiply(half, matrices[sources[k]], tensor[digit], False, None, None)
        multiply(out[targets[k]], adjoint[digit], half, True, None, None)
    return out


@compiled
def _carry_back(
    tensor: np.ndarray,
    adjoint: np.ndarray,
    before: np.ndarray,
    by_after: np.ndarray,
    sources: np.ndarray,
    digits: np.ndarray,
    targets: np.ndarray,
    slopes: np.ndarray,
) -> np.ndarray:
    """Add to the tensor's `slopes`, and return those by the matrices `before` it."""
    out, half = np.zeros_like(before), np.empty_like(tensor[0])
    for k, digit in enumerate(digits):
        multiply(half, tensor[digit], by_after[targets[k]], False, None, None)
        multiply(slopes[digit], before[sources[k]], half, True, None, None)
        multiply(out[sources[k]], half, adjoint[digit], True, None, None)
    return out


@compiled
def _scale_up(matrices: np.ndarray) -> float:
    """Divide density matrices by their largest entry if that is tiny, and return the divisor."""
    largest = 0.0
    for matrix in matrices:
        for i in range(len(matrix)):
            largest = max(largest, matrix[i, i].real)
    if not 0 < largest < _TINY:
        return 1.0
    flat = matrices.ravel()
    for i in range(len(flat)):
        flat[i] /= largest
    return largest
