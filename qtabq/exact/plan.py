"""Turn an ansatz into plane rotations between long contiguous runs of one real vector.

The state is a tensor with an axis per binary qubit and per one-hot register, stored as its real
part and then, if a gate is complex, its imaginary part. A gate on an inner axis would touch short
runs, which do not vectorise, so the plan now and then cycles the axes (one matrix transpose) and
takes every gate that is ready in the new order.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import gcd, prod

import numpy as np

from qtabq.ansatz import Ansatz, Rotation

TRANSPOSE = -1
_LONGEST_NEEDED_RUN = 256  # longer runs vectorise no better, so they are worth no transpose
_JOINED_STATES = 2048  # below this, the shorter runs of joined gates cost more than a pass saves
_SHARED_RUN = 8192  # longer runs are cut up, so that threads can share them

# The planes of IsingYY, as (part, first qubit, second qubit); part 1 is imaginary.
_YY_PLANES = (
    ((0, 0, 0), (1, 1, 1)),
    ((0, 1, 1), (1, 0, 0)),
    ((1, 1, 0), (0, 0, 1)),
    ((1, 0, 1), (0, 1, 0)),
)


@dataclass(frozen=True)
class Plan:
    """A step is (angle, run length, first pair, end pair) or (TRANSPOSE, rows, columns, parts).

    A pair holds the offsets of the two runs that are rotated into each other. The steps turn by
    the model's angles, after each of those in `joined[0]` is added to its partner in `joined[1]`.
    """

    steps: np.ndarray
    pairs: np.ndarray
    parts: int
    joined: np.ndarray


def make_plan(ansatz: Ansatz) -> Plan:
    return _Planner(ansatz).plan()


def _join_turns(rotations: Sequence[Rotation]) -> tuple[list[tuple[int, Rotation]], np.ndarray]:
    """Fold each plain RY into the next singly controlled one that it commutes up to.

    The two become one rotation for each value of the control: one pass, not one and a half.
    Returns the rotations with their angles' indices, and the pairs of indices that were joined.
    """
    ordered: dict[int, Rotation] = {}
    plain: dict[int, int] = {}  # by qubit: an RY whose qubit has only been turned about Y since
    joined = []
    for index, rotation in enumerate(rotations):
        for qubit, _ in rotation.controls:
            plain.pop(qubit, None)
        target = rotation.targets[0]
        if rotation.kind == "ry" and not rotation.controls:
            plain[target] = index
        elif rotation.kind == "ry" and len(rotation.controls) == 1 and target in plain:
            ((control, value),), first = rotation.controls, plain.pop(target)
            ordered[first] = replace(ordered.pop(first), controls=((control, 1 - value),))
            joined.append((first, index))
        ordered[index] = rotation
    return list(ordered.items()), np.array(joined, np.intp).reshape(-1, 2).T.copy()


class _Planner:
    def __init__(self, ansatz: Ansatz) -> None:
        ordered, self.joined = list(enumerate(ansatz.rotations)), np.empty((2, 0), np.intp)
        if prod(ansatz.shape) >= _JOINED_STATES:
            ordered, self.joined = _join_turns(ansatz.rotations)
        self.slots, self.rotations = [i for i, _ in ordered], [r for _, r in ordered]
        self.dims: list[int] = []
        self.homes: list[tuple[int, int]] = []  # per qubit: its axis, and the index where it is 1
        for register in ansatz.registers:
            for position in range(register.size):
                if position == 0 or not register.one_hot:
                    self.dims.append(register.size if register.one_hot else 2)
                self.homes.append((len(self.dims) - 1, position if register.one_hot else 1))
        self.size = prod(self.dims)
        self.parts = 1 + any(rotation.kind == "yy" for rotation in self.rotations)
        self.axes = [{self.homes[q][0] for q in rotation.qubits} for rotation in self.rotations]
        self.needed_run = min(_LONGEST_NEEDED_RUN, self.size**0.5 / 4)

    def plan(self) -> Plan:
        steps: list[tuple[int, int, int, int]] = []
        tables = [np.empty((0, 2), np.uint32)]
        placed: dict[tuple[Rotation, int], tuple[int, int, int]] = {}
        waiting = list(range(len(self.rotations)))
        front = end = 0
        while waiting:
            options = [(front + turn) % len(self.dims) for turn in range(len(self.dims))]
            ready = {option: self._ready(waiting, option) for option in options}
            best = max(options, key=lambda option: len(ready[option]))
            if not ready[best]:
                best = max(options, key=lambda o: self._run(waiting[0], self._strides(o)))
            steps += self._turn(front, best)
            front = best
            chosen = ready[best] or waiting[:1]
            for index in chosen:
                key = (self.rotations[index], front)
                if key not in placed:
                    run, table = self._pairs(index, front)
                    placed[key] = (run, end, end + len(table))
                    tables.append(table)
                    end += len(table)
                steps.append((self.slots[index], *placed[key]))
            done = set(chosen)
            waiting = [index for index in waiting if index not in done]
        steps += self._turn(front, 0)
        table = np.array(steps, np.int64).reshape(-1, 4)
        return Plan(table, np.concatenate(tables), self.parts, self.joined)

    def _order(self, front: int) -> list[int]:
        return [*range(front, len(self.dims)), *range(front)]

    def _strides(self, front: int) -> dict[int, int]:
        strides, stride = {}, self.size
        for axis in self._order(front):
            stride //= self.dims[axis]
            strides[axis] = stride
        return strides

    def _run(self, index: int, strides: dict[int, int]) -> int:
        return min(strides[axis] for axis in self.axes[index])

    def _ready(self, waiting: list[int], front: int) -> list[int]:
        """The gates with long runs that no gate left behind has to precede."""
        strides = self._strides(front)
        blocked = {axis for axis, stride in strides.items() if stride < self.needed_run}
        ready = []
        for index in waiting:
            if self.axes[index].isdisjoint(blocked):
                ready.append(index)
            else:
                blocked |= self.axes[index]
                if len(blocked) == len(self.dims):
                    break
        return ready

    def _turn(self, front: int, new_front: int) -> list[tuple[int, int, int, int]]:
        columns = self._strides(front)[new_front] * self.dims[new_front]
        turn = (TRANSPOSE, self.size // columns, columns, self.parts)
        return [turn] if new_front != front else []

    def _pairs(self, index: int, front: int) -> tuple[int, np.ndarray]:
        rotation, strides = self.rotations[index], self._strides(front)
        run = self._run(index, strides)
        targets = [self.homes[qubit] for qubit in rotation.targets]
        allowed = {axis: set(range(self.dims[axis])) for axis in strides if strides[axis] >= run}
        for qubit, value in rotation.controls:
            axis, one = self.homes[qubit]
            allowed[axis] = allowed[axis] & {one} if value else allowed[axis] - {one}
        for axis, _ in targets:
            allowed[axis] = {0}
        starts = np.zeros(1, np.int64)
        for axis, indices in allowed.items():
            starts = np.add.outer(starts, np.array(sorted(indices), int) * strides[axis]).ravel()
        if rotation.kind == "yy":
            planes = np.array(_YY_PLANES) @ [self.size, *(strides[axis] for axis, _ in targets)]
        else:
            ends = [0, 1] if rotation.kind == "ry" else [one for _, one in targets]
            plane = np.array(ends) * strides[targets[0][0]]
            planes = np.add.outer(np.arange(self.parts) * self.size, plane)
        pieces = gcd(run, 1 << (run // _SHARED_RUN).bit_length() >> 1 or 1)
        starts, run = np.add.outer(starts, np.arange(0, run, run // pieces)).ravel(), run // pieces
        return run, (starts[:, None, None] + planes).reshape(-1, 2).astype(np.uint32)
