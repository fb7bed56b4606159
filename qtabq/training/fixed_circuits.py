"""Lay a table on the layered circuit or on a user's own, or say why the two do not suit."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from qtabq.ansatz import Ansatz, Register, as_ansatz
from qtabq.engines import engine_for, has_engine, listing_engine
from qtabq.notices import warn
from qtabq.table import Draft, Schema, paper_layout
from qtabq.table.layouts.line import layered_layout, line_layout
from qtabq.table.layouts.paper import binary_layout
from qtabq.training.starts import defined_near, even_angles, generic_angles
from qtabq.training.wide import is_wide

if TYPE_CHECKING:
    from qiskit import QuantumCircuit

_ROUNDING = 1e-25  # amplitudes that cancel exactly leave probabilities of about 1e-32
_FLAT = 1e-13  # and slopes of about 1e-16


def fixed_circuit(
    draft: Draft, ansatz: "Ansatz | QuantumCircuit | str", depth: int, wiring: str, encoding: str
) -> tuple[Schema, Ansatz]:
    """Lay the table out under the layered ansatz or the user's own."""
    if isinstance(ansatz, str):
        schema = layered_layout(draft, encoding, wiring)
        if not schema.registers:
            raise ValueError(
                "No column varies, so there is no circuit to train. Add one that does."
            )
        return schema, Ansatz.layered(schema.registers, depth, wiring=wiring)
    if not isinstance(ansatz, Ansatz) or ansatz.gates:
        return lay_on_circuit(draft, ansatz, encoding)
    binary = sum(register.size for register in ansatz.registers if not register.one_hot)
    if is_wide(ansatz):
        is_star = any(r.kind == "givens" and r.controls == ((0, 1),) for r in ansatz.rotations)
        schema = line_layout(draft, encoding, binary, "star" if is_star else "chain")
    else:
        schema = paper_layout(draft, encoding, binary)
    if qubit_roles(schema.registers) != qubit_roles(ansatz.registers):
        raise ValueError(
            f"The ansatz has the registers {ansatz.layout}, but this table is encoded as "
            f"{schema.layout}. Build it on those, or change `columns` or `encoding`."
        )
    return schema, Ansatz(schema.registers, ansatz.rotations, borrows=ansatz.borrows)


def lay_on_circuit(
    draft: Draft, circuit: "QuantumCircuit | Ansatz", encoding: str
) -> tuple[Schema, Ansatz]:
    """Return the table's encoding at the circuit's width, and the circuit on its registers.

    Labels are binary, as most circuits would break a one-hot register. They are one-hot if the
    circuit never does so, if only that fills its width, or if the user says so.
    """
    given = as_ansatz(circuit)
    wide = is_wide(given)
    options = [
        (schema, replace(given, registers=schema.registers))
        for schema in _layouts(draft, encoding, given.num_qubits, wide=wide)
        if _width(schema) == given.num_qubits
        and (circuit is not given or qubit_roles(schema.registers) == qubit_roles(given.registers))
    ]
    if not options:
        stated = f" in the registers {given.layout}" * (circuit is given)
        raise ValueError(
            f"The circuit has {given.num_qubits} qubits{stated} for the table, which takes "
            f"{_widths(draft, encoding, wide=wide)}. Build it that wide, or change `columns` or "
            "`encoding`."
        )
    schema, ansatz = next((each for each in options if _keeps_one_hot(each[1])), options[0])
    _check_reach(ansatz, schema.encode_raw(draft.raw)[0])
    return schema, ansatz


def circuit_widths(draft: Draft, encoding: str, extras: Iterable[int]) -> list[int]:
    """Return the distinct widths that the table fills, at so many qubits beyond its least."""
    least = _width(_layouts(draft, encoding, 0)[0])
    return sorted({_width(_layouts(draft, encoding, least + extra)[0]) for extra in extras})


def qubit_roles(registers: Sequence[Register]) -> list[int]:
    """Return the size of each qubit's one-hot register, or 0 for a binary qubit."""
    return [r.size if r.one_hot else 0 for r in registers for _ in range(r.size)]


def _layouts(draft: Draft, encoding: str, width: int, *, wide: bool = False) -> list[Schema]:
    """Return the encodings that may serve, each as near to `width` qubits as it can come."""
    layout = line_layout if wide else paper_layout
    one_hot = sum(r.size for r in layout(draft, encoding, 0).registers if r.one_hot)
    paper = layout(draft, encoding, width - one_hot)
    if not paper.registers:
        raise ValueError("No column varies, so there is no circuit to train. Add one that does.")
    if encoding != "boolean":
        return [paper]
    binary = line_layout(draft, "row-index", width) if wide else binary_layout(draft, width)
    return [binary, *[paper] * bool(one_hot)]


def _width(schema: Schema) -> int:
    return sum(register.size for register in schema.registers)


def _widths(draft: Draft, encoding: str, *, wide: bool) -> str:
    """Say which widths would do."""
    if wide:
        ends = (_layouts(draft, encoding, width, wide=True) for width in (0, sys.maxsize))
        ranges = (f"{_width(a)} to {_width(b)} ({a.layout})" for a, b in zip(*ends, strict=True))
        return ", or with one-hot labels ".join(ranges)
    texts = []
    for kind, least in enumerate(_layouts(draft, encoding, 0)):
        grows = _width(_layouts(draft, encoding, _width(least) + 1)[kind]) > _width(least)
        texts.append(f"{'at least' if grows else 'exactly'} {_width(least)} ({least.layout})")
    return ", or with one-hot labels ".join(texts)


def _keeps_one_hot(ansatz: Ansatz) -> bool:
    if not any(register.one_hot for register in ansatz.registers) or not has_engine(ansatz):
        return False
    return bool(np.isclose(engine_for(ansatz).condition(generic_angles(ansatz), {}).bound, 1))


def _check_reach(ansatz: Ansatz, values: np.ndarray) -> None:
    """Refuse a circuit that can learn nothing, and warn of one that can give only some rows."""
    if not has_engine(ansatz):
        return
    engine, generic = engine_for(ansatz), generic_angles(ansatz)
    if is_wide(ansatz):  # whose probabilities can all be smaller than any rounding
        spread = defined_near(ansatz, generic, np.random.default_rng(0).normal(size=len(generic)))
        reached = engine.log_probabilities(spread, values) > -np.inf
    else:
        logs = (engine.log_probabilities(own, values) for own in (generic, even_angles(ansatz)))
        reached = np.maximum(*logs) > np.log(_ROUNDING)
    cause = (
        "It starts in all zeros: add gates that prepare a start if it conserves excitations, and "
        "rotate every qubit."
    )
    if not reached.all() and (values[reached] == values[reached.argmax()]).all():
        raise ValueError(
            f"At any angles, the circuit gives at most one of the table's distinct rows. {cause}"
        )
    if not _can_change(ansatz, generic):
        raise ValueError(
            "The circuit gives the same distribution at any angles, so it cannot be trained: its "
            "parameters change only phases, cancel, or do not reach the measured qubits. Add gates "
            "that turn phases into probabilities, such as a last layer of ry with parameters."
        )
    if not reached.all():
        warn(
            f"{(~reached).sum():,} of the table's {len(values):,} rows have no probability in this "
            f"circuit at any angles, so the model will lack their like. {cause}"
        )


def _can_change(ansatz: Ansatz, generic: np.ndarray) -> bool:
    """Say whether a random sum of the probabilities has a slope. Only a constant has none."""
    rng = np.random.default_rng(0)
    if is_wide(ansatz):
        groups = [[register] for register in range(len(ansatz.shape))]
        pullback = engine_for(ansatz).marginals(generic, groups)[1]
        slopes = pullback([rng.normal(size=size) for size in ansatz.shape])
    else:
        engine = listing_engine(ansatz)
        slopes = engine.differentiate(generic)[1](rng.normal(size=engine.num_states))
    return bool(np.abs(slopes).max() > _FLAT)
