"""The compiled loops of the chain engine. A state is (words, qubits): 64 shots to a word."""

import math

import numpy as np

from qtabq.exact.bitsets import ONE, lowest_bit
from qtabq.exact.splits import LEAF, NO_SOURCE, Splits
from qtabq.jit import compiled

# Within rounding of the sine, up to a quarter turn.
_SERIES = tuple((-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(11)))


@compiled
def _walk(
    splits: Splits,
    s: int,
    word: np.ndarray,
    masks: np.ndarray,
    by_angle: np.ndarray,
    by_shot: np.ndarray,
    gather: bool,
) -> None:
    """Add each rotation's angle to the shots in `masks[0]` that it acts on, or `gather` back."""
    nodes, at, end = splits.nodes, np.uint64(splits.ends[s]), np.uint64(splits.ends[s + 1])
    while at < end:
        depth, control, link = np.uint64(nodes[at, 0]), nodes[at, 1], np.uint64(nodes[at, 2])
        rows, at = masks[depth], at + ONE
        if control != LEAF:
            rows &= word[np.uint64(control >> 1)] ^ np.uint64((control & 1) - 1)
            masks[depth + ONE] = rows
            at = at if rows else link
        elif gather:
            total = 0.0
            while rows:
                total += by_shot[lowest_bit(rows)]
                rows &= rows - ONE
            by_angle[link] += total
        else:
            angle = by_angle[link]
            while rows:
                by_shot[lowest_bit(rows)] += angle
                rows &= rows - ONE


@compiled(fastmath={"contract"})
def _sines(angles: np.ndarray, shift: float, out: np.ndarray) -> None:
    """sin(angle / 2 + shift), by a series that vectorises where the library's call does not."""
    for lane in range(64):
        x = angles[lane] / 2 + shift
        turns = np.rint(x / math.pi)
        x = (x - turns * math.pi) * (1 - 2 * abs(turns - 2 * np.rint(turns / 2)))
        series = 0.0
        for coefficient in _SERIES:
            series = series * x * x + coefficient
        out[lane] = series * x


@compiled
def _uniform(counter: np.uint64) -> float:
    """SplitMix64's mixing function: any shot's random number, without a shared stream."""
    z = counter * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@compiled
def toss(
    splits: Splits, chosen: np.ndarray, angles: np.ndarray, words: np.ndarray, seeds: np.ndarray
) -> None:
    """Carry out the `chosen` splits at random, in place."""
    summed, sines, masks = np.empty(64), np.empty(64), np.empty(words.shape[1] + 1, np.uint64)
    for w in range(len(words)):
        word = words[w]
        for s in chosen:
            source = splits.sources[s]
            rows = ~np.uint64(0) if source == NO_SOURCE else word[source]
            if not rows:
                continue
            summed[:], masks[0] = 0.0, rows
            _walk(splits, s, word, masks, angles, summed, False)
            _sines(summed, 0.0, sines)
            moved = np.uint64(0)
            while rows:
                lane = lowest_bit(rows)
                chance = sines[lane] ** 2
                moved |= np.uint64(_uniform(seeds[w] + np.uint64(64 * s) + lane) < chance) << lane
                rows &= rows - ONE
            word[splits.targets[s]] = moved
            if source != NO_SOURCE:
                word[source] &= ~moved


@compiled
def retrace(
    splits: Splits,
    chosen: np.ndarray,
    angles: np.ndarray,
    words: np.ndarray,
    weights: np.ndarray,
    floor: float,
    logs: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Undo the `chosen` splits, adding up each shot's log-probability and the weighted gradient."""
    summed, sines, cosines, products = np.empty(64), np.empty(64), np.empty(64), np.empty(64)
    masks = np.empty(words.shape[1] + 1, np.uint64)
    for w in range(len(words)):
        word, products[:] = words[w], 1.0
        for s in chosen[::-1]:
            source, moved = splits.sources[s], word[splits.targets[s]]
            reached = ~np.uint64(0) if source == NO_SOURCE else word[source] | moved
            summed[:], masks[0] = 0.0, reached
            _walk(splits, s, word, masks, angles, summed, False)
            _sines(summed, 0.0, sines)
            _sines(summed, math.pi / 2, cosines)
            rows = reached
            while rows:
                lane = lowest_bit(rows)
                sin, cos = sines[lane], cosines[lane]
                amplitude, slope = (sin, cos) if moved >> lane & ONE else (cos, -sin)
                chance = amplitude**2 + floor
                products[lane] *= chance
                if products[lane] < 1e-200:
                    logs[w, lane] += math.log(products[lane])
                    products[lane] = 1.0
                summed[lane] = weights[w, lane] * amplitude * slope / chance
                rows &= rows - ONE
            if len(gradient):
                _walk(splits, s, word, masks, gradient, summed, True)
            word[splits.targets[s]] = 0
            if source != NO_SOURCE:
                word[source] = reached
        for lane in range(64):
            logs[w, lane] += math.log(products[lane])


@compiled
def write_values(words: np.ndarray, layout: np.ndarray, values: np.ndarray) -> None:
    """Set the qubits from `values`; `layout` has each register's (first qubit, size, one-hot)."""
    for register in range(len(layout)):
        first, size, one_hot = layout[register, 0], layout[register, 1], layout[register, 2]
        for row in range(values.shape[1]):
            value, lane = values[register, row], np.uint64(row & 63)
            if one_hot:
                words[row >> 6, first + value] |= ONE << lane
            else:
                for k in range(size):
                    words[row >> 6, first + k] |= np.uint64(value >> (size - 1 - k) & 1) << lane


@compiled
def read_values(words: np.ndarray, layout: np.ndarray, values: np.ndarray) -> None:
    """Add the qubits to `values`, which is (registers, 64 * words) and starts at zero."""
    for register in range(len(layout)):
        first, size, one_hot = layout[register, 0], layout[register, 1], layout[register, 2]
        for w in range(len(words)):
            for k in range(size):
                rows, worth = words[w, first + k], k if one_hot else 1 << (size - 1 - k)
                while rows:
                    values[register, 64 * w + np.int64(lowest_bit(rows))] += worth
                    rows &= rows - ONE
