"""The compiled loops of the chain engine. A state is (words, qubits): 64 shots to a word."""

import math
from typing import NamedTuple

import numpy as np

from qtabq.engines.chain.splits import NO_SOURCE, Splits
from qtabq.engines.intrinsics import ONE, load, lowest_bit, spread, store, total
from qtabq.jit import compiled, subroutine

# Within rounding of the sine, up to a quarter turn.
_SERIES = tuple((-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(11)))
_BITS = (np.arange(256)[:, None] >> np.arange(8) & 1).astype(float).ravel()


class Scratch(NamedTuple):
    """Working memory for one word. Row m of `bits` is the bits of the byte m, as floats."""

    masks: np.ndarray
    active: np.ndarray
    indices: np.ndarray
    bits: np.ndarray
    summed: np.ndarray
    sines: np.ndarray
    cosines: np.ndarray
    products: np.ndarray

    @classmethod
    def of(cls, splits: Splits) -> "Scratch":
        nodes, leaves = (
            np.diff(own).max(initial=1) for own in (splits.node_ends, splits.leaf_ends)
        )
        masks, (active, indices) = np.empty(nodes, np.uint64), np.empty((2, leaves), np.uint64)
        return cls(masks, active, indices, _BITS, *np.empty((4, 64)))


@subroutine
def _find_active(
    splits: Splits, s: int, word: np.ndarray, rows: np.uint64, scratch: Scratch
) -> int:
    """List the rotations that act on any of `rows`, each with those shots, and count them.

    Nothing here branches: to skip the subtrees that act on no shot would cost more than it saves.
    """
    nodes = splits.nodes[splits.node_ends[s] : splits.node_ends[s + 1]]
    leaves = splits.leaves[splits.leaf_ends[s] : splits.leaf_ends[s + 1]]
    masks, active, indices = scratch.masks, scratch.active, scratch.indices
    masks[0], count = rows, np.uint64(0)
    for at in range(1, len(nodes)):
        parent, control = nodes[np.uint64(at), 0], np.uint64(nodes[np.uint64(at), 1])
        masks[np.uint64(at)] = masks[parent] & (word[control >> ONE] ^ ((control & ONE) - ONE))
    for at in range(len(leaves)):
        shots = masks[leaves[at, 0]]
        active[count], indices[count] = shots, leaves[at, 1]
        count += np.uint64(shots != 0)
    return np.int64(count)  # type: ignore[return-value]


@subroutine
def _add_angles(angles: np.ndarray, count: int, scratch: Scratch) -> None:
    """Sum the active rotations' angles for each shot, 32 shots at a time in registers."""
    bits, summed = scratch.bits, scratch.summed
    for first in (0, 32):
        a = b = c = d = e = f = g = h = spread(0.0)
        for at in range(count):
            shots = np.int64(scratch.active[at] >> np.uint64(first))
            angle = spread(angles[scratch.indices[at]])
            i, j, k, m = (
                shots << 3 & 2040,
                shots >> 5 & 2040,
                shots >> 13 & 2040,
                shots >> 21 & 2040,
            )
            a, b = a + angle * load(bits, i), b + angle * load(bits, i + 4)
            c, d = c + angle * load(bits, j), d + angle * load(bits, j + 4)
            e, f = e + angle * load(bits, k), f + angle * load(bits, k + 4)
            g, h = g + angle * load(bits, m), h + angle * load(bits, m + 4)
        for at, lanes in enumerate((a, b, c, d, e, f, g, h)):
            store(summed, first + 4 * at, lanes)


@subroutine
def _gather(gradient: np.ndarray, count: int, scratch: Scratch) -> None:
    """Add to each active rotation's slope what `summed` holds for its shots."""
    for at in range(count):
        shots, lanes = scratch.active[at], spread(0.0)
        for first in range(0, 64, 8):
            i = np.int64(shots >> np.uint64(first) & np.uint64(255)) << 3
            low = load(scratch.summed, first) * load(scratch.bits, i)
            lanes = lanes + (low + load(scratch.summed, first + 4) * load(scratch.bits, i + 4))
        gradient[scratch.indices[at]] += total(lanes)


@subroutine(fastmath={"contract"})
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


@subroutine
def uniform(counter: np.uint64) -> float:
    """SplitMix64's mixing function: any shot's random number, without a shared stream."""
    z = counter * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@subroutine
def first_lanes(count: int) -> np.uint64:
    """The lanes of a word that are in use, if `count` shots are left."""
    return ~np.uint64(0) if count >= 64 else (ONE << np.uint64(count)) - ONE


@subroutine
def amplitudes(
    splits: Splits,
    s: int,
    angles: np.ndarray,
    word: np.ndarray,
    rows: np.uint64,
    scratch: Scratch,
    sines: np.ndarray,
) -> int:
    """Put in `sines` the amplitude with which split s moves each of `rows`, and 0 for other shots.

    Returns how many rotations act on them.
    """
    count = _find_active(splits, s, word, rows, scratch)
    _add_angles(angles, count, scratch)
    _sines(scratch.summed, 0.0, sines)
    return count


@compiled(allocates=False)
def toss(
    splits: Splits,
    chosen: np.ndarray,
    angles: np.ndarray,
    words: np.ndarray,
    seeds: np.ndarray,
    shots: int,
    scratch: Scratch,
) -> None:
    """Carry out the `chosen` splits at random for the first `shots` shots, in place."""
    sines = scratch.sines
    for w in range(len(words)):
        word, used = words[w], first_lanes(shots - 64 * w)
        for s in chosen:
            source = splits.sources[s]
            rows = used if source == NO_SOURCE else word[source] & used
            if not rows:
                continue
            amplitudes(splits, s, angles, word, rows, scratch, sines)
            moved = np.uint64(0)
            while rows:
                lane = lowest_bit(rows)
                chance = sines[lane] ** 2
                moved |= np.uint64(uniform(seeds[w] + np.uint64(64 * s) + lane) < chance) << lane
                rows &= rows - ONE
            word[splits.targets[s]] = moved
            if source != NO_SOURCE:
                word[source] &= ~moved


@compiled(allocates=False)
def retrace(
    splits: Splits,
    chosen: np.ndarray,
    angles: np.ndarray,
    words: np.ndarray,
    weights: np.ndarray,
    floor: float,
    logs: np.ndarray,
    gradient: np.ndarray,
    scratch: Scratch,
) -> None:
    """Undo the `chosen` splits, adding up each shot's log-probability and the weighted gradient."""
    sines, cosines = scratch.sines, scratch.cosines
    summed, products = scratch.summed, scratch.products
    for w in range(len(words)):
        word, products[:] = words[w], 1.0
        for s in chosen[::-1]:
            source, moved = splits.sources[s], word[splits.targets[s]]
            reached = ~np.uint64(0) if source == NO_SOURCE else word[source] | moved
            count = amplitudes(splits, s, angles, word, reached, scratch, sines)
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
                _gather(gradient, count, scratch)
            word[splits.targets[s]] = 0
            if source != NO_SOURCE:
                word[source] = reached
        for lane in range(64):
            logs[w, lane] += math.log(products[lane])


@compiled(allocates=False)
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


@compiled(allocates=False)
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
