"""The overlaps of a built-in encoding in single precision, laid out for vector registers.

An angle qubit's overlap is taken as cos(a - b) = cos a sin b (tan a + cot b), so that a row
keeps one number per qubit, and a qubit costs one addition and one multiplication.
"""

import math
from collections.abc import Callable

import numpy as np

from qtabq.clustering.encodings import Encoding
from qtabq.clustering.features.scaling import MinMaxScaling
from qtabq.clustering.loops import vectorised
from qtabq.exact.lanes import SINGLE_WIDTH, load, spread, store, where_greater
from qtabq.threads import map_chunks

BLOCK = SINGLE_WIDTH
_GROUP = 4  # qubits whose centre's sines are multiplied in as one factor
_ONE = np.uint64(1)  # unsigned indices spare numba its test for negative ones
_LEAST_SINE = 1e-8  # below rounding, yet a group's cotangents multiply without overflow
_ROWS_PER_CHUNK = 128 * BLOCK
_MAX_HALVINGS = 50  # of the product of cosines, before single precision underflows
_ERROR_PER_COLUMN = 5e-7  # four roundings of 2^-24, in each of two overlaps


class PackedRows:
    """Rows in [0, 1], in blocks of lines: a product of cosines, tangents, amplitudes, features."""

    def __init__(
        self, encoding: Encoding, rows: np.ndarray, middles: np.ndarray, weighted: bool
    ) -> None:
        self._encoding, self._middles = encoding, middles
        tangents = -(-len(encoding.angle) // _GROUP) * _GROUP
        self._sizes = tangents, len(encoding.amplitude), rows.shape[1] * weighted
        self._blocks = _aligned_zeros((-(-len(rows) // BLOCK), 1 + sum(self._sizes), BLOCK))

        def pack(part: slice) -> None:
            _into_blocks(self._lines(rows[part]), self._blocks[part.start // BLOCK :])

        map_chunks(pack, len(rows), _ROWS_PER_CHUNK)

    @classmethod
    def of(cls, encoding: Encoding, rows: np.ndarray, *, weighted: bool) -> "PackedRows | None":
        """Return None unless every tangent is at most 1, and no product underflows."""
        if encoding.bandwidth > 1:
            return None
        extremes = MinMaxScaling.of(rows)
        low, high = encoding.turns(np.array([extremes.low, extremes.high]))
        if -np.log2(np.cos(np.pi / 4 * (high - low))).sum() > _MAX_HALVINGS:
            return None
        return cls(encoding, rows, (low + high) / 2, weighted)

    def search(self, centres: np.ndarray) -> Callable[[int, np.ndarray, np.ndarray], None]:
        """Return a function that fills labels and costs from a multiple of `BLOCK` rows on.

        A label is -1 where the two nearest centres are within the rounding error.
        """
        tangents, encoding = self._sizes[0], self._encoding
        halves = self._half_angles(encoding.turns(centres, centres=True))
        sines, cosines = np.ones((2, len(centres), tangents))
        sines[:, : halves.shape[1]] = np.sin(
            np.where(abs(halves) < _LEAST_SINE, _LEAST_SINE, halves)
        )
        cosines[:, : halves.shape[1]] = np.cos(halves)
        targets = np.hstack([cosines / sines, self._other_lines(centres).T], dtype=np.float32)
        factors = sines.reshape(len(centres), -1, _GROUP).prod(axis=2).astype(np.float32)
        farthest = np.square(np.maximum(centres, 1 - centres)).sum(axis=1).max()
        scale = max(1, 2 * farthest) if self._sizes[2] else 1
        margin = np.float32(_ERROR_PER_COLUMN * (centres.shape[1] + 2) * scale)

        def fill(start: int, labels: np.ndarray, costs: np.ndarray) -> None:
            blocks = self._blocks[start // BLOCK :]
            _search(blocks, targets, factors, self._sizes, margin, labels, costs)

        return fill

    def _lines(self, rows: np.ndarray) -> np.ndarray:
        tangents = self._sizes[0]
        lines = np.zeros((1 + sum(self._sizes), len(rows)), np.float32)
        halves = self._half_angles(self._encoding.turns(rows)).T.astype(np.float32, order="C")
        cosines = np.cos(halves)
        lines[0], lines[1 : 1 + len(halves)] = cosines.prod(axis=0), np.sin(halves) / cosines
        lines[1 + tangents :] = self._other_lines(rows)
        return lines

    def _half_angles(self, turns: np.ndarray) -> np.ndarray:
        """Measured from the middle of their range, where tangents are smallest."""
        return np.pi / 2 * (turns - self._middles)

    def _other_lines(self, rows: np.ndarray) -> np.ndarray:
        _, amplitudes, features = self._sizes
        lines = np.zeros((amplitudes + features, len(rows)), np.float32)
        if amplitudes:
            lines[:amplitudes] = self._encoding.amplitudes(rows).T[:amplitudes]
        if features:
            lines[amplitudes:] = rows.T
        return lines


def _aligned_zeros(shape: tuple[int, ...]) -> np.ndarray:
    """Return an array that starts on a cache line; loads that straddle two take longer."""
    size = math.prod(shape)
    room = np.zeros(size + 16, np.float32)
    return room[-room.ctypes.data % 64 // 4 :][:size].reshape(shape)


@vectorised
def _into_blocks(lines: np.ndarray, blocks: np.ndarray) -> None:
    for line in range(len(lines)):
        for row in range(lines.shape[1]):
            blocks[row // BLOCK, line, row % BLOCK] = lines[line, row]


@vectorised
def _search(
    blocks: np.ndarray,
    targets: np.ndarray,
    factors: np.ndarray,
    sizes: tuple[int, ...],
    margin: np.float32,
    labels: np.ndarray,
    costs: np.ndarray,
) -> None:
    """Find each row's best and second best merit: overlap, or (overlap - 1) times Euclidean^2."""
    tangents, amplitudes, features = sizes
    zero, one, lowest = spread(np.float32(0)), spread(np.float32(1)), spread(np.float32(-np.inf))
    found = np.empty(2 * BLOCK, np.float32)
    for start in range(0, len(labels), BLOCK):
        first = start * blocks.shape[1]
        best, second, label = lowest, lowest, zero
        for centre in range(np.uint64(len(targets))):
            merit, at, t = load(blocks, first), first + BLOCK, np.uint64(0)
            for group in range(np.uint64(tangents // _GROUP)):
                product = spread(factors[centre, group])
                for _ in range(_GROUP):
                    product = product * (load(blocks, at) + spread(targets[centre, t]))
                    at, t = at + BLOCK, t + _ONE
                merit = merit * product
            if amplitudes:
                total = zero
                for _ in range(amplitudes):
                    total = total + load(blocks, at) * spread(targets[centre, t])
                    at, t = at + BLOCK, t + _ONE
                merit = merit * total
            if features:
                total = zero
                for _ in range(features):
                    difference = load(blocks, at) - spread(targets[centre, t])
                    total = total + difference * difference
                    at, t = at + BLOCK, t + _ONE
                merit = (merit - one) * total
            label = where_greater(merit, best, spread(np.float32(centre)), label)
            loser = where_greater(merit, best, best, merit)
            second = where_greater(loser, second, loser, second)
            best = where_greater(merit, best, merit, best)
        store(found, 0, where_greater(best - second, spread(margin), label, zero - one))
        store(
            found, BLOCK, best * spread(np.float32(-8)) if features else (one - best) + (one - best)
        )
        for i in range(min(BLOCK, len(labels) - start)):
            labels[np.uint64(start + i)], costs[np.uint64(start + i)] = found[i], found[BLOCK + i]
