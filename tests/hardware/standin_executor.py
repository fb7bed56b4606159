"""What the stand-in does with a job: check it against the chip, and run it on Aer."""

import math
from collections import Counter
from functools import cache, reduce

import numpy as np
from ibm_quantum_schemas.common import CompressedTensorModel
from ibm_quantum_schemas.executor import version_2_0 as schema
from qiskit.circuit import ClassicalRegister, Measure
from qiskit.circuit.classical import expr
from qiskit.primitives.containers.sampler_pub import SamplerPub
from qiskit_aer import AerSimulator
from qiskit_aer.noise import (
    NoiseModel,
    QuantumError,
    ReadoutError,
    depolarizing_error,
    thermal_relaxation_error,
)
from qiskit_ibm_runtime.exceptions import IBMInputValueError
from qiskit_ibm_runtime.fake_provider.executor.run_quantum_program import run_quantum_program
from qiskit_ibm_runtime.options_models.simulator import SimulatorOptions
from qiskit_ibm_runtime.quantum_program.converters.converters_2_0 import quantum_program_from_2_0
from qiskit_ibm_runtime.utils.validations import validate_isa_circuits, validate_rzz_pubs

from qtabq.hardware.chip import fake_backend
from tests.hardware.standin import SNAPSHOTS

MAX_EXECUTIONS = 10_000_000
MAX_OPERAND_BITS = 32
MAX_INSTRUCTIONS = 26_800_000
INSTRUCTIONS = {"rz": 1, "delay": 1, "sx": 2, "x": 2, "cz": 5, "cx": 5, "measure": 10, "reset": 17}


class Invalid(Exception):
    """IBM's validation would fail the job."""


@cache
def _target(backend):
    return fake_backend(f"fake_{SNAPSHOTS[backend]}").target


def validate(program, backend):
    """Return the number of executions of a job that keeps to IBM's limits."""
    try:
        validate_isa_circuits([item.circuit for item in program.items], _target(backend))
        plain = [item for item in program.items if hasattr(item, "circuit_arguments")]
        validate_rzz_pubs([SamplerPub.coerce((i.circuit, i.circuit_arguments)) for i in plain])
    except IBMInputValueError as error:
        raise Invalid(str(error)) from error
    copies = [math.prod(item.shape) for item in program.items]
    if program.shots * sum(copies) > MAX_EXECUTIONS:
        raise Invalid("Too many executions.")
    instructions = Counter()
    for item, count in zip(program.items, copies, strict=True):
        instructions.update(dict.fromkeys(item.circuit.qubits, 50 * count))
        for step in item.circuit.data:
            instructions.update(dict.fromkeys(step.qubits, INSTRUCTIONS.get(step.name, 0) * count))
    if max(instructions.values()) > MAX_INSTRUCTIONS:
        raise Invalid("Too many instructions on a qubit.")
    # The line through IBM's two examples: 2,400 broadcasts of one bit, and 300 of 60 bits.
    memory = sum(
        count * (1 / 2400 + (size - 1) * (1 / 300 - 1 / 2400) / 59)
        for item, count in zip(program.items, copies, strict=True)
        for size in broadcasts(item.circuit)
    )
    if memory > 1 + 1e-9:
        raise Invalid("Too many broadcasts for the control system's memory.")
    return program.shots * sum(copies)


def broadcasts(circuit):
    """Yield the size of each broadcast, and refuse what dynamic circuits may not hold."""
    sent = set()
    for item in circuit.data:
        if not item.is_control_flow():
            sent.difference_update(item.clbits)
            continue
        if item.name != "if_else":
            raise Invalid(f"{item.name} is not supported.")
        for inner in (inner for block in item.operation.blocks for inner in block.data):
            if inner.is_control_flow() or inner.name.startswith(("measure", "reset")):
                raise Invalid(f"{inner.name} is not supported inside a conditional.")
        if not (bits := _tested_bits(item.operation.condition)) <= sent:
            sent |= bits
            yield len(bits)


def _tested_bits(test):
    if isinstance(test, expr.Binary):
        if test.op.name in ("ADD", "SUB", "MUL", "DIV"):
            raise Invalid("Arithmetic is not supported.")
        return _tested_bits(test.left) | _tested_bits(test.right)
    if isinstance(test, expr.Unary | expr.Cast):
        return _tested_bits(test.operand)
    if isinstance(test, expr.Value):
        return set()
    operand = test[0] if isinstance(test, tuple) else test.var
    bits = set(operand) if isinstance(operand, ClassicalRegister) else {operand}
    if len(bits) > MAX_OPERAND_BITS:
        raise Invalid("An operand is too wide.")
    return bits


def for_aer(circuit):
    """Aer knows only one kind of measurement."""
    plain = circuit.copy()
    for index, item in enumerate(circuit.data):
        if item.name == "measure_2":
            plain.data[index] = item.replace(operation=Measure())
    return plain


def aer_noise(noise, circuits):
    """Return Aer's own errors for the gates and readings that `circuits` use; waits have none."""
    model, sites = NoiseModel(), set()
    for circuit in circuits:
        for item in circuit.data:
            on = tuple(circuit.find_bit(qubit).index for qubit in item.qubits)
            inner = item.operation.blocks[0].data if item.is_control_flow() else [item]
            sites |= {(step.name, on) for step in inner}
    for name, on in sites:
        if name == "measure":
            zero, one = noise.misread(on[0])
            model.add_readout_error(ReadoutError([[1 - zero, zero], [one, 1 - one]]), on)
        elif name not in ("rz", "barrier", "delay", "reset"):
            size, seconds = 2 ** len(on), noise.duration(name, on)
            error = depolarizing_error(noise.error(name, on) * size / (size - 1), len(on))
            decays = [thermal_relaxation_error(*noise.times(qubit), seconds) for qubit in on]
            model.add_quantum_error(error.compose(reduce(QuantumError.expand, decays)), name, on)
    return model


def execute(params, backend, noise=None):
    """Return the result's JSON and the number of executions."""
    model = schema.ParamsModel.model_validate(params)
    program, _ = quantum_program_from_2_0(model)
    executions = validate(program, backend)
    for item in program.items:
        if hasattr(item, "samplex"):
            item.samplex.finalize()
        item.circuit = for_aer(item.circuit)
    model_of_noise = noise and aer_noise(noise, [item.circuit for item in program.items])
    options = SimulatorOptions(angle_decimals=12)
    items = [
        schema.QuantumProgramResultItemModel(
            results={k: CompressedTensorModel.from_numpy(np.asarray(v)) for k, v in item.items()},
            metadata={},
        )
        for item in run_quantum_program(AerSimulator(noise_model=model_of_noise), program, options)
    ]
    result = schema.QuantumProgramResultModel(
        data=items,
        metadata={"chunk_timing": []},
        passthrough_data=model.quantum_program.passthrough_data,
        semantic_role=model.quantum_program.semantic_role,
    )
    return result.model_dump_json(), executions
