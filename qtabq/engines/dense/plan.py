"""Order turns so that each works on long contiguous runs of as short a vector as possible.

The vector holds the state's real part and then, if a gate is complex, its imaginary part. An axis
that no gate has touched is still at index 0, and is not stored. So the plan takes every turn that
it can before it opens another axis, which goes in front. A turn on an inner axis would touch short
runs, which do not vectorise, so the plan now and then cycles the axes (one matrix transpose).
"""

from collections.abc import Collection, Hashable
from dataclasses import dataclass
from math import gcd, prod

import numpy as np

from qtabq.ansatz.angle_sums import Angle
from qtabq.engines.turns import AngleSums, Turn, Turns

ROTATE, REFLECT, TRANSPOSE, GROW = range(4)
_LONGEST_NEEDED_RUN = 256  # longer runs vectorise no better, so they are worth no transpose
_SHARED_RUN = 8192  # longer runs are cut up, so that threads can share them

_Order = tuple[int, ...]  # the open axes, from the outermost


@dataclass(frozen=True)
class Plan:
    """What the compiled passes run.

    A step is (ROTATE or REFLECT, run length, first pair, end pair), (TRANSPOSE, rows, columns,
    parts) or (GROW, old length, new length, parts). A pair holds the offsets of the two runs that
    are turned into each other. `angles` has each step's, and `outcomes` the outcome of each place
    in the final state.
    """

    steps: np.ndarray
    pairs: np.ndarray
    parts: int
    angles: AngleSums
    outcomes: np.ndarray


def make_plan(circuit: Turns) -> Plan:
    return _Planner(circuit).plan()


class _Planner:
    def __init__(self, circuit: Turns) -> None:
        self.dims, self.measured, self.turns = circuit
        self.parts = 1 if all(turn.is_real for turn in self.turns) else 2
        # A turn's own number stands for a basis that it shares with no other.
        self.bases: list[dict[int, Hashable]] = [
            {axis: "Z" for axis, _ in turn.controls}
            | dict(zip(turn.targets, turn.bases or [index] * len(turn.targets), strict=True))
            for index, turn in enumerate(self.turns)
        ]
        self.order: _Order = ()
        self.steps: list[tuple[Angle, tuple[int, int, int, int]]] = []
        self.tables, self.num_pairs = [np.empty((0, 2), np.uint32)], 0
        self.placed: dict[Hashable, tuple[int, int, int]] = {}

    def plan(self) -> Plan:
        waiting = list(range(len(self.turns)))
        while closed := [axis for axis in range(len(self.dims)) if axis not in self.order]:
            # Where several let as many turns run, the circuit's own order shows the way.
            joined = [axis for i in waiting if len(self.bases[i]) > 1 for axis in self.bases[i]]
            options = [axis for axis in dict.fromkeys(joined + closed) if axis in closed]
            ready = {axis: self._ready(waiting, {axis, *self.order}) for axis in options}
            axis = max(options, key=lambda option: len(ready[option]))
            size, self.order = self._size, (axis, *self.order)
            self.steps.append(({}, (GROW, size, self._size, self.parts)))
            self._take(ready[axis])
            waiting = _without(waiting, ready[axis])
        return Plan(
            np.array([step for _, step in self.steps], np.int64).reshape(-1, 4),
            np.concatenate(self.tables),
            self.parts,
            AngleSums.of([angle for angle, _ in self.steps]),
            self._outcomes(),
        )

    @property
    def _size(self) -> int:
        return prod(self.dims[axis] for axis in self.order)

    def _take(self, waiting: list[int]) -> None:
        """Add steps for turns on the open axes, with as few transposes as a greedy choice finds."""
        needed = min(_LONGEST_NEEDED_RUN, self._size**0.5 / 4)
        while waiting:
            options = [self.order[k:] + self.order[:k] for k in range(len(self.order))]
            ready: dict[_Order, list[int]] = {}
            for option in options:
                outer = {axis for axis, run in self._strides(option).items() if run >= needed}
                ready[option] = self._ready(waiting, outer)
                if len(ready[option]) == len(waiting):
                    break
            best = max(ready, key=lambda option: len(ready[option]))
            if not ready[best]:
                best = max(options, key=lambda o: self._run(waiting[0], self._strides(o)))
            if best != self.order:
                columns = self._strides(self.order)[best[0]] * self.dims[best[0]]
                self.steps.append(({}, (TRANSPOSE, self._size // columns, columns, self.parts)))
                self.order = best
            chosen = ready[best] or waiting[:1]
            for index in chosen:
                self._add(index)
            waiting = _without(waiting, chosen)

    def _ready(self, waiting: list[int], axes: Collection[int]) -> list[int]:
        """Return the turns within `axes` that commute with every turn left behind before them."""
        free, ready = set(axes), []
        held: dict[int, Hashable] = {}  # the one basis in which an axis can still be passed
        for index in waiting:
            bases = self.bases[index]
            if bases.keys() <= free and all(held.get(a, b) == b for a, b in bases.items()):
                ready.append(index)
                continue
            free -= {axis for axis, basis in bases.items() if held.setdefault(axis, basis) != basis}
            if not free:
                break
        return ready

    def _strides(self, order: Collection[int]) -> dict[int, int]:
        strides, stride = {}, prod(self.dims[axis] for axis in order)
        for axis in order:
            stride //= self.dims[axis]
            strides[axis] = stride
        return strides

    def _run(self, index: int, strides: dict[int, int]) -> int:
        return min(strides[axis] for axis in self.bases[index])

    def _add(self, index: int) -> None:
        turn = self.turns[index]
        if (key := (turn.targets, turn.planes, turn.controls, self.order)) not in self.placed:
            strides = self._strides(self.order)
            run, table = self._pairs(turn, self._run(index, strides), strides)
            self.placed[key] = run, self.num_pairs, self.num_pairs + len(table)
            self.tables.append(table)
            self.num_pairs += len(table)
        self.steps.append((turn.angle, (REFLECT if turn.reflects else ROTATE, *self.placed[key])))

    def _pairs(self, turn: Turn, run: int, strides: dict[int, int]) -> tuple[int, np.ndarray]:
        allowed = {a: tuple(range(self.dims[a])) for a in strides if strides[a] >= run}
        allowed |= dict(turn.controls) | dict.fromkeys(turn.targets, (0,))
        starts = np.zeros(1, np.int64)
        for axis, indices in allowed.items():
            starts = np.add.outer(starts, np.array(indices, int) * strides[axis]).ravel()
        part = prod(self.dims)
        planes = np.array(turn.planes) @ [part, *(strides[axis] for axis in turn.targets)]
        if turn.is_real and self.parts == 2:
            planes = np.vstack([planes, planes + part])
        pieces = gcd(run, 1 << (run // _SHARED_RUN).bit_length() >> 1 or 1)
        starts, run = np.add.outer(starts, np.arange(0, run, run // pieces)).ravel(), run // pieces
        return run, (starts[:, None, None] + planes).reshape(-1, 2).astype(np.uint32)

    def _outcomes(self) -> np.ndarray:
        strides, outcomes = self._strides(self.measured), np.zeros(1, np.uint32)
        for axis in self.order:
            own = np.arange(self.dims[axis], dtype=np.uint32) * strides.get(axis, 0)
            outcomes = np.add.outer(outcomes, own).ravel()
        return outcomes


def _without(indices: list[int], taken: list[int]) -> list[int]:
    done = set(taken)
    return [index for index in indices if index not in done]
