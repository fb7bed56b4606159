"""A faster assignment for long tables, with the same labels.

Single precision settles almost every row. The few whose two nearest centres are closer than its
error bound go to `Metric.assign`. An angle qubit's overlap is taken as
cos(a - b) = cos a cos b (1 + tan a tan b), so that a row keeps one number per qubit.
"""

import numpy as np

from qtabq.clustering._loops import compiled
from qtabq.clustering.distances import Assignment, Metric
from qtabq.clustering.encodings import Encoding
from qtabq.threads import map_chunks

MIN_ROWS = 20_000  # below this it does not repay its set-up
MAX_ANGLE_QUBITS = 100  # beyond this the product of cosines underflows
_BLOCK = 512
_CHUNK = 128 * _BLOCK
_ERROR_PER_COLUMN = 1e-6


class Screen:
    """Assigns `rows` to centres, over and over.

    Each result shares its arrays with the next, and its costs only serve to rank rows and
    iterations: take the final one from `Metric.assign`.
    """

    def __init__(
        self, metric: Metric, encoding: Encoding, rows: np.ndarray, weights: np.ndarray
    ) -> None:
        self._metric, self._encoding, self._rows, self._weights = metric, encoding, rows, weights
        self._weighted = metric.distance == "weighted"
        self._blocks = map_chunks(self._prepare, len(rows), _CHUNK)
        self._labels, self._costs = np.full(len(rows), -1), np.empty(len(rows), np.float32)
        self._sums: np.ndarray = np.zeros(1)
        self._ceiling = 2.0 ** np.ceil(np.log2(weights.sum()))

    def __call__(self, centres: np.ndarray) -> Assignment:
        rows, weights, labels, costs = self._rows, self._weights, self._labels, self._costs
        lines, width = self._lines(centres, centres=True), rows.shape[1]
        targets = np.ascontiguousarray(np.vstack(lines).T)
        layout = tuple(len(group) for group in lines[1:])
        widest_gap = np.square(np.maximum(centres, 1 - centres)).sum(axis=1).max()
        scale = max(1, widest_gap) if self._weighted else 1
        margin = np.float32(_ERROR_PER_COLUMN * (width + 2) * scale)

        def relabel(part: slice | np.ndarray, new: np.ndarray) -> tuple[np.ndarray, float]:
            change, old = np.zeros((len(centres), width + 1)), labels[part]
            inertia = _relabel(
                rows[part], weights[part], costs[part], old, new, self._ceiling, change
            )
            return change, inertia

        def screen_chunk(part: slice) -> tuple[np.ndarray, float, np.ndarray]:
            found = _screen(self._blocks[part.start // _CHUNK], targets, layout, margin)
            new, costs[part] = found.reshape(2, -1)[:, : len(rows[part])]
            return *relabel(part, new), part.start + np.flatnonzero(new < 0)

        changes, inertias, calls = zip(*map_chunks(screen_chunk, len(rows), _CHUNK), strict=True)
        sums, close = sum(changes, self._sums), np.concatenate(calls)
        if len(close):
            settled = self._metric.assign(rows[close], weights[close], centres).labels
            sums += relabel(close, settled.astype(np.float32))[0]
            labels[close] = settled
        self._sums = sums
        return Assignment(centres, labels, costs, sums, sum(inertias))

    def _lines(self, rows: np.ndarray, *, centres: bool = False) -> list[np.ndarray]:
        """Return the product of cosines, then even numbers of tangents, amplitudes and columns."""
        encoding = self._encoding
        turns, amplitudes = encoding.turns(rows, centres=centres).T.astype(np.float32), rows.T[:0]
        if encoding.amplitude:
            amplitudes = encoding.amplitudes(rows).T[: len(encoding.amplitude)].astype(np.float32)
        if len(amplitudes) == 2:  # one qubit, so one more angle
            turn = np.arctan2(amplitudes[1], amplitudes[0]) / (np.pi / 2)
            turns, amplitudes = np.vstack([turns, turn]), amplitudes[:0]
        halves = np.pi / 2 * (turns - 0.5)
        cosines = np.cos(halves)
        groups = (
            np.sin(halves) / cosines,
            amplitudes,
            rows.T if self._weighted else rows.T[:0],
        )
        padded = (
            np.vstack([g, np.zeros((len(g) % 2, len(rows)))], dtype=np.float32) for g in groups
        )
        return [cosines.prod(axis=0), *padded]

    def _prepare(self, part: slice) -> np.ndarray:
        lines = np.vstack(self._lines(self._rows[part]))
        padded = np.pad(lines, [(0, 0), (0, -lines.shape[1] % _BLOCK)])
        return np.ascontiguousarray(padded.reshape(len(padded), -1, _BLOCK).swapaxes(0, 1))


@compiled
def _screen(
    blocks: np.ndarray,
    targets: np.ndarray,
    layout: tuple[int, ...],
    margin: np.float32,
) -> np.ndarray:
    """Return each row's label, or -1 within `margin` of a tie, and then each row's cost."""
    tangents, amplitudes, coordinates = layout  # numbers of lines, which are taken two at a time
    out = np.zeros((2, len(blocks), _BLOCK), np.float32)
    zero, one = np.float32(0), np.float32(1)
    no_gap = zero if coordinates else one
    overlap, dot = np.empty(_BLOCK, np.float32), np.zeros(_BLOCK, np.float32)
    gap, second = np.empty(_BLOCK, np.float32), np.empty(_BLOCK, np.float32)
    for b in range(len(blocks)):
        block, label, best = blocks[b], out[0, b], out[1, b]
        for i in range(_BLOCK):
            overlap[i], gap[i], best[i], second[i] = block[0, i], no_gap, np.inf, np.inf
        for centre in range(len(targets)):
            target, line = targets[centre], 1
            for _ in range(0, tangents, 2):
                p, q = target[line], target[line + 1]
                for i in range(_BLOCK):
                    overlap[i] *= (one + p * block[line, i]) * (one + q * block[line + 1, i])
                line += 2
            for _ in range(0, amplitudes, 2):
                p, q = target[line], target[line + 1]
                for i in range(_BLOCK):
                    dot[i] = dot[i] + p * block[line, i] + q * block[line + 1, i]
                line += 2
            if amplitudes:
                for i in range(_BLOCK):
                    overlap[i], dot[i] = overlap[i] * dot[i], zero
            for _ in range(0, coordinates, 2):
                p, q = target[line], target[line + 1]
                for i in range(_BLOCK):
                    x, y = block[line, i] - p, block[line + 1, i] - q
                    gap[i] = gap[i] + x * x + y * y
                line += 2
            cosines = target[0]
            # Adding zero, and the arithmetic on labels, keep out masked stores, which are slow.
            for i in range(_BLOCK):
                new, old, runner_up = (one - cosines * overlap[i]) * gap[i], best[i], second[i]
                overlap[i], gap[i] = block[0, i], no_gap
                loser = old if new < old else new
                second[i] = (loser if loser < runner_up else runner_up) + zero
                best[i] = (new if new < old else old) + zero
                label[i] += (one if new < old else zero) * (np.float32(centre) - label[i])
        for i in range(_BLOCK):
            label[i] -= (zero if second[i] - best[i] > margin else one) * (label[i] + one)
    return out


@compiled
def _relabel(
    rows: np.ndarray,
    weights: np.ndarray,
    costs: np.ndarray,
    labels: np.ndarray,
    new: np.ndarray,
    ceiling: float,
    sums: np.ndarray,
) -> float:
    """Set `labels` to `new`, move the rows that change between `sums`, and return the total cost.

    Terms are rounded to the last bit of `ceiling`, which no sum exceeds. Sums are then exact, so
    the same labels always give the same centres, however they were reached.
    """
    width, inertia = rows.shape[1], 0.0
    for i in range(len(rows)):
        inertia += weights[i] * costs[i]
        before, after = labels[i], np.int64(new[i])
        if before != after:
            labels[i] = after
            for j in range(width + 1):
                term = weights[i] * (rows[i, j] if j < width else 1.0) + ceiling - ceiling
                if before >= 0:
                    sums[before, j] -= term
                if after >= 0:
                    sums[after, j] += term
    return inertia
