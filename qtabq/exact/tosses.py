"""The compiled loops of the chain engine. A state is (words, qubits): 64 shots to a word."""

import math

import numpy as np
from numba import njit

from qtabq.exact.bitsets import ONE, lowest_bit
from qtabq.exact.splits import NO_SOURCE, Splits


@njit(cache=True, nogil=True)
def _active(splits: Splits, rotation: int, word: np.ndarray, rows: np.uint64) -> np.uint64:
    for k in range(splits.control_ends[rotation], splits.control_ends[rotation + 1]):
        control = splits.controls[k]
        rows &= word[control >> 1] ^ np.uint64((control & 1) - 1)
    return rows


@njit(cache=True, nogil=True)
def _add_angles(
    splits: Splits, s: int, angles: np.ndarray, word: np.ndarray, rows: np.uint64, out: np.ndarray
) -> None:
    for lane in range(64):
        out[lane] = 0.0
    for rotation in range(splits.ends[s], splits.ends[s + 1]):
        active = _active(splits, rotation, word, rows)
        while active:
            out[lowest_bit(active)] += angles[rotation]
            active &= active - ONE


@njit(cache=True, nogil=True)
def _uniform(counter: np.uint64) -> float:
    """SplitMix64's mixing function: any shot's random number, without a shared stream."""
    z = counter * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@njit(cache=True, nogil=True)
def toss(
    splits: Splits, chosen: np.ndarray, angles: np.ndarray, words: np.ndarray, seeds: np.ndarray
) -> None:
    """Carry out the `chosen` splits at random, in place."""
    summed = np.empty(64)
    for w in range(len(words)):
        word = words[w]
        for s in chosen:
            source = splits.sources[s]
            rows = ~np.uint64(0) if source == NO_SOURCE else word[source]
            if not rows:
                continue
            _add_angles(splits, s, angles, word, rows, summed)
            moved = np.uint64(0)
            while rows:
                lane = lowest_bit(rows)
                chance = math.sin(summed[lane] / 2) ** 2
                moved |= np.uint64(_uniform(seeds[w] + np.uint64(64 * s) + lane) < chance) << lane
                rows &= rows - ONE
            word[splits.targets[s]] = moved
            if source != NO_SOURCE:
                word[source] &= ~moved


@njit(cache=True, nogil=True)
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
    summed = np.empty(64)
    for w in range(len(words)):
        word = words[w]
        for s in chosen[::-1]:
            source, moved = splits.sources[s], word[splits.targets[s]]
            reached = ~np.uint64(0) if source == NO_SOURCE else word[source] | moved
            _add_angles(splits, s, angles, word, reached, summed)
            rows = reached
            while rows:
                lane = lowest_bit(rows)
                sin, cos = math.sin(summed[lane] / 2), math.cos(summed[lane] / 2)
                amplitude, slope = (sin, cos) if moved >> lane & ONE else (cos, -sin)
                chance = amplitude**2 + floor
                logs[w, lane] += math.log(chance)
                summed[lane] = weights[w, lane] * amplitude * slope / chance
                rows &= rows - ONE
            for rotation in range(splits.ends[s], splits.ends[s + 1] if len(gradient) else 0):
                active = _active(splits, rotation, word, reached)
                while active:
                    gradient[rotation] += summed[lowest_bit(active)]
                    active &= active - ONE
            word[splits.targets[s]] = 0
            if source != NO_SOURCE:
                word[source] = reached


@njit(cache=True, nogil=True)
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


@njit(cache=True, nogil=True)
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
