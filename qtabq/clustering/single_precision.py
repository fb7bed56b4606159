"""The overlaps of a built-in encoding in single precision, laid out for vector registers.

An angle qubit's overlap is taken as cos(a - b) = cos a cos b (1 + tan a tan b), so that a row
keeps one number per qubit, and a qubit costs two operations.
"""

from collections.abc import Callable

import numpy as np

from qtabq.clustering.encodings import Encoding
from qtabq.clustering.loops import vectorised
from qtabq.threads import map_chunks

_BLOCK = 128  # rows; 60 columns of them fit a core's first cache
_GROUP = 4  # lines taken in one pass over a block
_ROWS_PER_CHUNK = 32 * _BLOCK
_MAX_HALVINGS = 50  # of the product of cosines, before single precision underflows
_ERROR_PER_COLUMN = 5e-7  # four roundings of 2^-24, in each of two overlaps


class PackedRows:
    """Rows in [0, 1], in blocks of lines: a product of cosines, tangents, amplitudes, features."""

    def __init__(self, encoding: Encoding, rows: np.ndarray, *, weighted: bool) -> None:
        self._encoding, self._weighted = encoding, weighted
        counts = len(encoding.angle), len(encoding.amplitude), rows.shape[1] * weighted
        self._sizes = tuple(-(-count // _GROUP) * _GROUP for count in counts)
        self._blocks = np.zeros((-(-len(rows) // _BLOCK), 1 + sum(self._sizes), _BLOCK), np.float32)

        def pack(part: slice) -> None:
            _into_blocks(self._lines(rows[part]), self._blocks[part.start // _BLOCK :])

        map_chunks(pack, len(rows), _ROWS_PER_CHUNK)

    @staticmethod
    def suits(encoding: Encoding) -> bool:
        """Say whether every tangent is at most 1, and no product underflows."""
        if encoding.bandwidth > 1:
            return False
        least_cosine = np.cos(np.pi / 4 * encoding.bandwidth)
        return bool(-len(encoding.angle) * np.log2(least_cosine) <= _MAX_HALVINGS)

    def search(self, centres: np.ndarray) -> Callable[[int, np.ndarray, np.ndarray], None]:
        """Return a function that fills labels and costs from a given row on.

        A label is -1 where the two nearest centres are within the rounding error.
        """
        targets = np.ascontiguousarray(self._lines(centres, centres=True).T)
        farthest = np.square(np.maximum(centres, 1 - centres)).sum(axis=1).max()
        scale = max(1, 2 * farthest) if self._weighted else 1
        margin = np.float32(_ERROR_PER_COLUMN * (centres.shape[1] + 2) * scale)

        def fill(start: int, labels: np.ndarray, costs: np.ndarray) -> None:
            _search(self._blocks[start // _BLOCK :], targets, self._sizes, margin, labels, costs)

        return fill

    def _lines(self, rows: np.ndarray, *, centres: bool = False) -> np.ndarray:
        encoding, (tangents, amplitudes, _) = self._encoding, self._sizes
        lines = np.zeros((1 + sum(self._sizes), len(rows)), np.float32)
        turns = encoding.turns(rows, centres=centres) - encoding.bandwidth / 2
        halves = np.multiply(turns.T, np.pi / 2, order="C").astype(np.float32)
        cosines = np.cos(halves)
        lines[0], lines[1 : 1 + len(halves)] = cosines.prod(axis=0), np.sin(halves) / cosines
        if count := len(encoding.amplitude):
            lines[1 + tangents :][:count] = encoding.amplitudes(rows).T[:count]
        if self._weighted:
            lines[1 + tangents + amplitudes :][: rows.shape[1]] = rows.T
        return lines


@vectorised
def _into_blocks(lines: np.ndarray, blocks: np.ndarray) -> None:
    for line in range(len(lines)):
        for row in range(lines.shape[1]):
            blocks[row // _BLOCK, line, row % _BLOCK] = lines[line, row]


@vectorised
def _search(
    blocks: np.ndarray,
    targets: np.ndarray,
    sizes: tuple[int, ...],
    margin: np.float32,
    labels: np.ndarray,
    costs: np.ndarray,
) -> None:
    tangents, amplitudes, features = sizes
    zero, one = np.float32(0), np.float32(1)
    start_apart, factor = (zero, 8.0) if features else (one, 2.0)
    overlap, dot = np.empty(_BLOCK, np.float32), np.zeros(_BLOCK, np.float32)
    apart, label = np.empty(_BLOCK, np.float32), np.zeros(_BLOCK, np.float32)
    best, second = np.empty(_BLOCK, np.float32), np.empty(_BLOCK, np.float32)
    for start in range(0, len(labels), _BLOCK):
        block = blocks[start // _BLOCK]
        for i in range(_BLOCK):
            overlap[i], apart[i], best[i], second[i] = block[0, i], start_apart, np.inf, np.inf
        for centre in range(len(targets)):
            target, line = targets[centre], 1
            for _ in range(0, tangents, _GROUP):
                p, q, r, s = target[line], target[line + 1], target[line + 2], target[line + 3]
                for i in range(_BLOCK):
                    front = (one + p * block[line, i]) * (one + q * block[line + 1, i])
                    back = (one + r * block[line + 2, i]) * (one + s * block[line + 3, i])
                    overlap[i] *= front * back
                line += _GROUP
            for _ in range(0, amplitudes, _GROUP):
                p, q, r, s = target[line], target[line + 1], target[line + 2], target[line + 3]
                for i in range(_BLOCK):
                    front = dot[i] + p * block[line, i] + q * block[line + 1, i]
                    dot[i] = front + r * block[line + 2, i] + s * block[line + 3, i]
                line += _GROUP
            for i in range(_BLOCK if amplitudes else 0):
                overlap[i], dot[i] = overlap[i] * dot[i], zero
            for _ in range(0, features, _GROUP):
                p, q, r, s = target[line], target[line + 1], target[line + 2], target[line + 3]
                for i in range(_BLOCK):
                    w, x = block[line, i] - p, block[line + 1, i] - q
                    y, z = block[line + 2, i] - r, block[line + 3, i] - s
                    apart[i] = apart[i] + w * w + x * x + y * y + z * z
                line += _GROUP
            cosines = target[0]
            # Adding zero, and the arithmetic on labels, keep out masked stores, which are slow.
            for i in range(_BLOCK):
                new, old, runner_up = (one - cosines * overlap[i]) * apart[i], best[i], second[i]
                overlap[i], apart[i] = block[0, i], start_apart
                loser = old if new < old else new
                second[i] = (loser if loser < runner_up else runner_up) + zero
                best[i] = (new if new < old else old) + zero
                label[i] += (one if new < old else zero) * (np.float32(centre) - label[i])
        found, cost = labels[start : start + _BLOCK], costs[start:]
        for i in range(len(found)):
            found[i] = np.int32(label[i]) if second[i] - best[i] > margin else np.int32(-1)
            cost[i] = factor * best[i]
