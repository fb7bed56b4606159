"""Sample a wide noiseless circuit by measuring each qubit as soon as it only serves as a control.

That leaves the distribution unchanged. In a grown circuit it keeps about one register in
superposition at a time, where a matrix product state would have to hold every correlation.
"""

import numpy as np

from qtabq.hardware.compiling.compiled import Operation

_BATCH_ENTRIES = 1 << 20


class Sweep:
    """An order of the gates that keeps few qubits alive: `width` at most.

    `work` is how many amplitudes a shot touches in all.
    """

    def __init__(self, steps: list[Operation], measured: list[int]) -> None:
        gates = [step for step in steps if step.gate is not None]
        last = {q: index for index, step in enumerate(gates) for q in _turned(step)}
        needs = []
        previous: dict[int, int] = {}
        for index, step in enumerate(gates):
            needs.append([previous[q] for q in step.qubits if q in previous])
            previous.update({q: index for q in step.qubits if index <= last.get(q, -1)})
        self._order: list[tuple[Operation, list[int]]] = []  # each gate, and the qubits it finishes
        self._measured, self._constant = measured, {q for s in steps for q in s.qubits} - {*last}
        self.width, self.work = 0, 0
        done: set[int] = set()
        alive: set[int] = set()
        for goal in sorted(last.values()):
            wanted, stack = set(), [goal]
            while stack:
                if (index := stack.pop()) not in done and index not in wanted:
                    wanted.add(index)
                    stack += needs[index]
            done |= wanted
            for index in sorted(wanted):
                step = gates[index]
                alive |= {q for q in step.qubits if index <= last.get(q, -1)}
                self.width, self.work = max(self.width, len(alive)), self.work + 2 ** len(alive)
                finished = [q for q in step.qubits if last.get(q) == index]
                alive -= {*finished}
                self._order.append((step, finished))

    def sample(self, row: np.ndarray, shots: int, rng: np.random.Generator) -> np.ndarray:
        """Return bits (shots, measured) for one row of gate angles."""
        matrices = [_matrix(step, row) for step, _ in self._order]
        size = max(1, _BATCH_ENTRIES >> self.width)
        counts = (min(size, shots - start) for start in range(0, shots, size))
        return np.concatenate([self._batch(matrices, count, rng) for count in counts])

    def _batch(
        self, matrices: list[np.ndarray], shots: int, rng: np.random.Generator
    ) -> np.ndarray:
        known = {q: np.zeros(shots, dtype=bool) for q in self._constant}
        alive: list[int] = []
        state = np.ones(shots, dtype=complex)  # an axis per live qubit, then shots
        for (step, finished), matrix in zip(self._order, matrices, strict=True):
            free = [q for q in reversed(step.qubits) if q not in known]
            for qubit in free:
                if qubit not in alive:
                    state, alive = np.stack([state, np.zeros_like(state)]), [qubit, *alive]
            state = np.moveaxis(state, [alive.index(q) for q in free], range(len(free)))
            alive = free + [q for q in alive if q not in free]
            flat = state.reshape(2 ** len(free), -1)
            if len(free) == len(step.qubits):
                state = (matrix @ flat).reshape(state.shape)
            else:
                second = step.qubits[1] in known
                blocks = ([0, 1], [2, 3]) if second else ([0, 2], [1, 3])
                off, on = ((matrix[np.ix_(b, b)] @ flat).reshape(state.shape) for b in blocks)
                state = np.where(known[step.qubits[second]], on, off)
            for qubit in finished:
                zero, one = np.moveaxis(state, alive.index(qubit), 0)
                p0, p1 = ((abs(half) ** 2).reshape(-1, shots).sum(axis=0) for half in (zero, one))
                bit = known[qubit] = rng.random(shots) * (p0 + p1) < p1
                state = np.where(bit, one, zero) / np.sqrt(np.where(bit, p1, p0))
                alive.remove(qubit)
        return np.column_stack([known[q] for q in self._measured])


def _turned(step: Operation) -> tuple[int, ...]:
    """Return the qubits whose value the gate can change."""
    if step.name in ("cz", "rz", "rzz", "s", "sdg", "z"):
        return ()
    return step.qubits[1:] if step.name == "cx" else step.qubits


def _matrix(step: Operation, row: np.ndarray) -> np.ndarray:
    assert step.gate is not None
    return (step.gate.base_class(*row[list(step.slots)]) if step.slots else step.gate).to_matrix()
