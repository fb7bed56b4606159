"""When each step of a circuit starts, and where its qubits wait."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from qiskit.circuit import Instruction

from qtabq.jit import compiled

Durations = Callable[[str, tuple[int, ...]], float]

INSTANT = 1e-15  # a time this short is rounding error


class Operation(NamedTuple):
    """An instruction on physical qubits. `slots` are the columns of its unbound angles.

    The last four fields are the simulator's. A delay may hold a sequence of decoupling `pulses`.
    The errors of a `twirled` step are averaged over random Pauli gates, and an `ideal` one has no
    errors and takes no time. `angle` is that of the errors named "phase" and "detuning".
    """

    name: str
    qubits: tuple[int, ...]
    gate: Instruction | None = None
    slots: tuple[int, ...] = ()
    wait: float = 0.0
    pulses: str = ""
    twirled: bool = False
    ideal: bool = False
    angle: float = 0.0


class Timed(NamedTuple):
    start: float
    seconds: float
    step: Operation


class Schedule:
    """The times of the steps `kinds[order]`, which run as late ("alap") or as soon as possible.

    `waits` has a step, a qubit and the seconds for each time that the qubit idles after that step
    or, if steps run as soon as possible, before it. A qubit that still rests in |0> has none.
    """

    def __init__(
        self, kinds: Sequence[Operation], order: ArrayLike, method: str, duration: Durations
    ) -> None:
        self._late, order = method == "alap", np.asarray(order, np.int64)
        seconds = np.array([_seconds(kind, duration) for kind in kinds])
        qubits = np.array([qubit for kind in kinds for qubit in kind.qubits], np.int64)
        ends = np.cumsum([0, *(len(kind.qubits) for kind in kinds)])
        wakes = np.array([kind.name not in ("barrier", "rz") for kind in kinds])
        reached, *waits = _run(order, qubits, ends, seconds, wakes, self._late)
        self._lengths = seconds[order]
        self.seconds = float((reached + self._lengths).max())
        self._starts = self.seconds - reached - self._lengths if self._late else reached
        self.waits = tuple(column[:: -1 if self._late else 1] for column in waits)

    def timed(self, steps: Sequence[Operation]) -> Iterator[Timed]:
        """Yield the steps, which are `kinds[order]` in full, with a delay for each wait."""
        own, done = list(map(Timed, self._starts.tolist(), self._lengths.tolist(), steps)), 0
        for index, qubit, seconds in zip(*(column.tolist() for column in self.waits), strict=True):
            yield from own[done : (done := index + self._late)]
            start = own[index].start + (own[index].seconds if self._late else -seconds)
            yield Timed(start, seconds, Operation("delay", (qubit,), wait=seconds))
        yield from own[done:]


def _seconds(step: Operation, duration: Durations) -> float:
    if step.name in ("barrier", "delay") or step.ideal:
        return step.wait
    return duration(step.name, step.qubits)


@compiled
def _run(
    order: np.ndarray,
    qubits: np.ndarray,
    ends: np.ndarray,
    seconds: np.ndarray,
    wakes: np.ndarray,
    late: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the time before each step, or after it if `late`, and the columns of the waits."""
    woken, most = np.full(qubits.max() + 1, len(order)), 0
    for index, kind in enumerate(order):
        most += ends[kind + 1] - ends[kind]
        for k in range(ends[kind], ends[kind + 1] if wakes[kind] else 0):
            woken[qubits[k]] = min(woken[qubits[k]], index)
    busy, reached, count = np.zeros(len(woken)), np.zeros(len(order)), 0
    steps, waiting, waited = np.empty(most, np.int64), np.empty(most, np.int64), np.empty(most)
    for turn in range(len(order)):
        index = len(order) - 1 - turn if late else turn
        kind = order[index]
        for k in range(ends[kind], ends[kind + 1]):
            reached[index] = max(reached[index], busy[qubits[k]])
        for k in range(ends[kind], ends[kind + 1]):
            qubit = qubits[k]
            if reached[index] > busy[qubit] + INSTANT and index + late > woken[qubit]:
                steps[count], waiting[count] = index, qubit
                waited[count] = reached[index] - busy[qubit]
                count += 1
            busy[qubit] = reached[index] + seconds[kind]
    return reached, steps[:count], waiting[:count], waited[:count]
