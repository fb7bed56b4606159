"""Undo readout errors in the shots themselves, by flipping as few bits as possible.

Errors on different qubits can be undone one qubit at a time. Among shots that agree on the other
bits, inverting one qubit's confusion matrix says how many should have read 1, and the difference
is flipped. A wide circuit never repeats a shot, so a decision tree groups the shots by the bits
that say most about this one. Nothing but the shots and the error rates is used.
"""

from typing import Any

import numpy as np

from qtabq.jit import compiled, subroutine
from qtabq.notices import warn

# Below this, undoing a qubit's errors would multiply its sampling error by more than five.
_LEAST_CONTRAST = 0.2


def read_errors(given: Any, num_qubits: int) -> np.ndarray:
    """Return a user's readout errors, or mthree's confusion matrices, as (qubits, 2)."""
    try:
        errors = np.array(given, float)
    except (TypeError, ValueError):
        errors = np.empty(0)
    if errors.shape == (num_qubits, 2, 2) and np.allclose(errors.sum(axis=1), 1, atol=1e-4):
        errors = errors[:, [1, 0], [0, 1]]
    if errors.shape != (num_qubits, 2) or not ((errors >= 0) & (errors <= 1)).all():
        raise ValueError(
            f"readout_mitigation must be True, False, or for each of the circuit's {num_qubits} "
            "bits either P(read 1 | 0) and P(read 0 | 1), or a confusion matrix whose columns add "
            f"up to 1; got {given!r:.200}."
        )
    return errors


def unfold(bits: np.ndarray, misread: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return shots (shots, qubits) as they would be without the errors `misread` (qubits, 2)."""
    shots = np.array(bits, np.uint8, order="C")
    readable = 1 - misread.sum(axis=1) >= _LEAST_CONTRAST
    if not readable.all():
        warn(
            f"Bits {np.flatnonzero(~readable).tolist()} are read little better than by a guess, "
            "so readout mitigation leaves them as measured. Pin a layout that avoids their qubits."
        )
    for qubit in np.flatnonzero(readable & misread.any(axis=1)).tolist():
        order = np.arange(len(shots))
        _unfold_qubit(shots, order, qubit, *misread[qubit].tolist(), rng.random(len(shots)))
    return shots.view(bool)


@compiled
def _unfold_qubit(
    shots: np.ndarray, order: np.ndarray, qubit: int, up: float, down: float, chances: np.ndarray
) -> None:
    """Walk the tree. Each group passes on how many of its shots should read 1."""
    gain, owed = 1 / (1 - up - down), 0.0
    counts = _ones(shots, order, qubit)
    whole = (counts[1, qubit] - up * len(shots)) * gain
    groups = [(0, len(shots), min(max(whole, 0.0), len(shots)), counts)]
    while groups:
        start, stop, wanted, counts = groups.pop()
        rows, size, ones = order[start:stop], stop - start, counts[1, qubit]
        # In a smaller group, less than one shot was misread.
        divisible = 0 < wanted < size and size * (up + down) > 1
        telling = _most_telling(counts, size, qubit) if divisible else -1
        if telling < 0:
            owed += wanted - ones  # fractions carry over to the next group
            owed -= _flip(shots, rows, qubit, ones, round(owed), chances[start:stop])
            continue
        first = _partition(shots, rows, telling)
        # Only the smaller part is counted, and the other has the rest.
        counted = _ones(shots, rows[:first] if 2 * first < size else rows[first:], qubit)
        for bit in range(counts.shape[1]):
            counts[0, bit] -= counted[0, bit]
            counts[1, bit] -= counted[1, bit]
        own, other = (counted, counts) if 2 * first < size else (counts, counted)
        # An estimate beyond what a part can hold is sampling error, and the other part takes it.
        share = wanted * first / size + (own[1, qubit] - ones * first / size) * gain
        share = min(max(share, 0.0, wanted - size + first), first, wanted)
        groups.append((start, start + first, share, own))
        groups.append((start + first, stop, wanted - share, other))


@subroutine(allocates=True)
def _ones(shots: np.ndarray, rows: np.ndarray, qubit: int) -> np.ndarray:
    """Count each bit's 1s, apart for the rows in which `qubit` reads 0 and 1."""
    counts = np.zeros((2, shots.shape[1]), np.int32)
    for row in rows:
        own, shot = counts[shots[row, qubit]], shots[row]
        for bit in range(len(shot)):
            own[bit] += shot[bit]
    return counts


@subroutine
def _most_telling(counts: np.ndarray, size: int, qubit: int) -> int:
    """Return the bit with the largest chi-squared against `qubit`, or -1 if none varies."""
    ones, best, largest = float(counts[1, qubit]), -1, -1.0
    for bit in range(counts.shape[1]):
        total = float(counts[0, bit] + counts[1, bit])
        if bit != qubit and 0 < total < size:
            statistic = (size * float(counts[1, bit]) - ones * total) ** 2 / (
                total * (size - total)
            )
            if statistic > largest:
                best, largest = bit, statistic
    return best


@subroutine
def _partition(shots: np.ndarray, rows: np.ndarray, bit: int) -> int:
    """Move the rows that have `bit` to the front, and return their number."""
    first = 0
    for index, row in enumerate(rows):
        rows[index], rows[first] = rows[first], row
        first += shots[row, bit]
    return first


@subroutine
def _flip(
    shots: np.ndarray, rows: np.ndarray, qubit: int, ones: int, change: int, chances: np.ndarray
) -> int:
    """Give `rows` up to `change` more 1s, or fewer, at random. Return the change that was made."""
    source = int(change < 0)
    left = ones if source else len(rows) - ones
    due = made = min(abs(change), left)
    for index, row in enumerate(rows):
        if due and shots[row, qubit] == source:
            if chances[index] * left < due:
                shots[row, qubit] = 1 - source
                due -= 1
            left -= 1
    return -made if source else made
