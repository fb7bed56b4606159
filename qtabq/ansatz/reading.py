"""Read a user's Qiskit circuit into standard gates and formulas, or say why it is no ansatz."""

from collections.abc import Iterator, Sequence
from typing import Any

from qiskit import QuantumCircuit, transpile
from qiskit.circuit import (
    CircuitInstruction,
    Instruction,
    Parameter,
    ParameterExpression,
    ParameterVectorElement,
)

from qtabq.ansatz.formulas import FUNCTIONS, GATE_OPERATIONS, Formula
from qtabq.ansatz.plain import BARRIER, PHASE, PlainCircuit, PlainGate, standard_gates

_OPERATIONS = {name.replace("arc", "a"): name for name in GATE_OPERATIONS}  # by SymPy's
_Unrolled = tuple[str, tuple[int, ...], Sequence[Any]]
"""A name, its qubits, and its angles. A measurement has its classical bit in their place."""


def read_circuit(circuit: QuantumCircuit) -> PlainCircuit:
    """Return a circuit that is unitary up to its final measurements as plain data."""
    if not circuit.num_parameters:
        raise ValueError(
            "The circuit has no parameters, so there is nothing to train. Pass it before "
            "assign_parameters, or give its gates Parameter angles."
        )
    gates, measured = _gates_and_measurements(circuit)
    qubits = list(range(circuit.num_qubits))
    if circuit.layout is not None:  # it was transpiled, and spans a whole chip
        measured = measured or circuit.layout.final_index_layout()
        qubits = sorted({*measured, *(q for name, on, _ in gates if name != BARRIER for q in on)})
    wire = {qubit: index for index, qubit in enumerate(qubits)}
    tokens = {parameter: f"x{index}" for index, parameter in enumerate(circuit.parameters)}
    plain = [
        PlainGate(name, own, tuple(_formula(angle, tokens, name) for angle in angles))
        for name, on, angles in gates
        if (own := tuple(wire[q] for q in on if q in wire)) or name == PHASE
    ]
    # A parameter that cancels keeps its place among `parameters`, as it does in Qiskit.
    used = {token for gate in plain for formula in gate.angles for token in formula}
    plain += [PlainGate(PHASE, (), ((x, 0.0, "mul"),)) for x in tokens.values() if x not in used]
    names = [
        (p.vector.name, p.index) if isinstance(p, ParameterVectorElement) else (p.name, None)
        for p in circuit.parameters
    ]
    bits = tuple(wire[qubit] for qubit in measured or qubits)
    found = PlainCircuit(len(qubits), bits, tuple(names), tuple(plain))
    if not found.formulas:
        raise ValueError(
            "No gate of the circuit depends on its parameters, so none can be trained."
        )
    return found


def _gates_and_measurements(circuit: QuantumCircuit) -> tuple[list[_Unrolled], list[int]]:
    """Return the gates, and the measured qubits in the order of their classical bits."""
    gates: list[_Unrolled] = []
    touched: set[int] = set()
    read: dict[int, int] = {}  # qubit: clbit
    for name, on, angles in _unroll(circuit, range(circuit.num_qubits), range(circuit.num_clbits)):
        if name != BARRIER and (early := read.keys() & on):
            raise ValueError(
                f"The circuit measures qubit {min(early)} and then applies {name} to it. An ansatz "
                "measures only at its end: remove the mid-circuit measurement."
            )
        if name == "measure":
            if angles[0] in read.values():
                raise ValueError(f"The circuit measures two qubits into classical bit {angles[0]}.")
            read[on[0]] = angles[0]
        elif name == "reset":  # `initialize` begins with these, and there they change nothing
            if on[0] in touched:
                raise ValueError(
                    f"The circuit resets qubit {on[0]} after a gate. An ansatz is unitary: use a "
                    "fresh qubit, and leave the old one unmeasured."
                )
        else:
            gates.append((name, on, angles))
            touched.update(on if name != BARRIER else ())
    while gates and gates[-1][0] == BARRIER:  # such as that of `measure_all`
        gates.pop()
    return gates, sorted(read, key=read.__getitem__)


def _unroll(
    circuit: QuantumCircuit, qubits: Sequence[int], clbits: Sequence[int]
) -> Iterator[_Unrolled]:
    if isinstance(circuit.global_phase, ParameterExpression) or circuit.global_phase:
        yield PHASE, (), [circuit.global_phase]
    index = dict(zip((*circuit.qubits, *circuit.clbits), (*qubits, *clbits), strict=True))
    for item in circuit.data:
        on, into = (tuple(index[bit] for bit in bits) for bits in (item.qubits, item.clbits))
        if item.is_standard_gate() and item.name in standard_gates():
            yield item.name, on, item.params
        elif item.name in (BARRIER, "measure", "reset"):
            yield item.name, on, into
        else:
            yield from _unroll(_definition(item), on, into)


def _definition(item: CircuitInstruction) -> QuantumCircuit:
    """Return what a gate is made of. Its name says nothing, as users may reuse any."""
    operation = item.operation
    if not isinstance(operation, Instruction) or item.name == "permutation":
        # A Clifford, an annotated operation or a permutation: only the transpiler builds these.
        alone = QuantumCircuit(len(item.qubits))
        alone.append(operation, alone.qubits)
        basis = ["u", "cx", "swap"]
        return transpile(
            alone, basis_gates=basis, optimization_level=0, qubits_initially_zero=False
        )
    if operation.definition is None:
        raise ValueError(
            f"An ansatz consists of gates with definitions, barriers and final measurements; got "
            f"{item.name!r}. Remove it, or write it as gates."
        )
    return operation.definition


def _formula(angle: Any, tokens: dict[Parameter, str], gate: str) -> Formula:
    if isinstance(angle, Parameter):
        return (tokens[angle],)
    if not isinstance(angle, ParameterExpression) or not angle.parameters:
        return (float(angle),)
    import sympy  # loads slowly, and most circuits have no expression

    # SymPy may evaluate names, so it sees none of the user's, which can come from a file.
    own = {p: Parameter(f"qtabq_{tokens[p]}") for p in angle.parameters}
    real = {sympy.Symbol(q.name): sympy.Symbol(tokens[p], real=True) for p, q in own.items()}
    try:
        return tuple(_postfix(angle.subs(own).sympify().xreplace(real)))
    except (KeyError, TypeError):
        raise ValueError(
            f"The angle {angle} of a gate {gate!r} is no real formula. Write it with real numbers."
        ) from None


def _postfix(node: Any) -> Iterator[float | str]:
    if node.is_number:
        yield float(node)
    elif node.is_Symbol:
        yield node.name
    else:
        operation = _OPERATIONS[type(node).__name__.lower()]
        for position, argument in enumerate(node.args):
            yield from _postfix(argument)
            if position or operation in FUNCTIONS:
                yield operation
