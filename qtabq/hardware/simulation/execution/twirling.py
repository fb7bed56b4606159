"""Rewrite a circuit as IBM's Sampler does before it twirls.

Two-qubit gates run in layers, between barriers. Before each layer, every qubit that has been in one
gets a *dressing*: its waiting one-qubit gates and the random Pauli gates, merged into RZ SX RZ SX
RZ. The Pauli gates are not drawn here. The steps between them are marked as twirled instead.
"""

import math
from collections import defaultdict, deque

from qiskit.circuit import CircuitInstruction
from qiskit.circuit.library import RZGate, SXdgGate, SXGate

from qtabq.hardware.compiling.compiled import Compiled
from qtabq.hardware.compiling.schedule import Operation

_SX, _SX_INVERSE = SXGate(), SXdgGate()


def twirled(compiled: Compiled, gates: bool, measure: bool) -> list[Operation]:
    """Return the steps with their two-qubit `gates`, their measurements, or both twirled."""
    from samplomatic.transpiler import generate_boxing_pass_manager  # it loads slowly

    boxed = generate_boxing_pass_manager(
        enable_gates=gates, enable_measures=measure, twirling_strategy="active_accum"
    ).run(compiled.circuit)
    index = {qubit: position for position, qubit in enumerate(boxed.qubits)}
    # The pass keeps the order on each qubit, which tells the step that an instruction came from.
    left: dict[int, deque[Operation]] = defaultdict(deque)
    for step in compiled.steps:
        for qubit in step.qubits if step.name != "barrier" else ():
            left[qubit].append(step)

    def step_of(item: CircuitInstruction, wires: dict) -> Operation:
        first, *_ = [left[wires[qubit]].popleft() for qubit in item.qubits]
        return first

    steps: list[Operation] = []
    for item in boxed.data:
        if item.name != "box":
            steps.append(step_of(item, index))
            continue
        body, qubits = item.operation.body, [index[qubit] for qubit in item.qubits]
        unread = [qubit for qubit in qubits if left[qubit] or qubit not in compiled.measured]
        wires = dict(zip(body.qubits, qubits, strict=True))
        steps += _box(unread, [step_of(inner, wires) for inner in body.data])
    return steps


def _box(qubits: list[int], content: list[Operation]) -> list[Operation]:
    runs: dict[int, list[Operation]] = {qubit: [] for qubit in qubits}
    layer, reads, barrier = [], [], Operation("barrier", tuple(qubits))
    for step in content:
        if step.name == "measure":
            reads.append(step)
        elif len(step.qubits) == 2:
            layer.append(step._replace(twirled=True))
        else:
            runs[step.qubits[0]].append(step)
    dressings = [step for qubit, run in runs.items() for step in _dressing((qubit,), run)]
    return [barrier, *dressings, barrier, *layer, barrier, *reads]


def _dressing(on: tuple[int], run: list[Operation]) -> list[Operation]:
    """Return steps that do what `run` does, with the errors and the time of two SX gates."""
    turns = [i for i, step in enumerate(run) if step.name != "rz"]
    start, stop = (turns[0], turns[-1] + 1) if turns else (0, 0)
    run = [step._replace(ideal=True) for step in run]
    before, middle, after = run[:start], run[start:stop], run[stop:]
    sx = Operation("sx", on, _SX, twirled=True)
    if [step.name for step in middle] == ["sx"]:  # in Euler's form, its errors have other axes
        quarter, back = (Operation("rz", on, RZGate(k * math.pi / 2), ideal=True) for k in (1, -1))
        return [*before, quarter, sx, back, sx, quarter, *after]
    undo = Operation("sxdg", on, _SX_INVERSE, ideal=True)
    return [*before, sx, undo, *middle, undo, sx, *after]
