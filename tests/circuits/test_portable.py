"""A compiled feed-forward circuit leaves qtabq, runs on Aer, and comes back as rows."""

import io

import numpy as np
import pandas as pd
import pytest
from qiskit import QuantumCircuit, qasm3, qpy
from qiskit.circuit.classical import expr
from qiskit_aer import AerSimulator

from qtabq import Ansatz, Device, Noise, QuantumSynthesizer
from qtabq.circuits.portable import portable_circuit


def through_qpy(circuit):
    qpy.dump(circuit, file := io.BytesIO())
    return qpy.load(io.BytesIO(file.getvalue()))[0]


def through_qasm(circuit):
    return qasm3.loads(qasm3.dumps(circuit))


def counts_of(circuit, shots):
    return AerSimulator().run(circuit, shots=shots, seed_simulator=0).result().get_counts()


@pytest.mark.parametrize("labels", [2, 4], ids=["a reading for each bit", "fewer readings"])
def test_counts_of_the_exported_circuit_decode_to_the_models_rows(labels):
    rng = np.random.default_rng(0)
    kind = rng.choice(labels, 600)
    table = pd.DataFrame({"rare": rng.random(600) < 0.1, "odd": kind % 2 == 1})
    table = table.assign(kind=np.array(list("abcd"))[kind], often=rng.random(600) < 0.5 + kind / 8)
    model = QuantumSynthesizer(random_state=0, detect_rules=False).fit(table)
    chip = Device("fake_boston", profile="heron_dynamic", noise=Noise())
    expected = model.sample(20_000, random_state=0).value_counts(normalize=True)
    circuits = [
        through_qasm(chip.compile(model, portable=True)),
        portable_circuit(through_qpy(chip.compile(model))),
    ]
    assert (circuits[0].num_clbits == model.ansatz_.num_qubits) == (labels == 2)
    kept = model.sample(1000, device=chip, keep_shots=True, random_state=0).attrs["raw_shots"]
    for shots in (*(counts_of(circuit, 1000) for circuit in circuits), kept):
        found = model.decode(shots, device=chip).value_counts(normalize=True)
        assert found.sub(expected, fill_value=0).abs().sum() / 2 < 0.08


def test_nested_tests_hold_where_the_condition_does():
    circuit = QuantumCircuit(4, 4)
    circuit.h(range(3))
    circuit.measure(range(3), range(3))
    a, b, c = map(expr.lift, circuit.clbits[:3])
    body = QuantumCircuit(1)
    body.x(0)
    circuit.if_test(expr.logic_and(expr.logic_not(expr.logic_and(a, b)), c), body, [3], [])
    circuit.measure(3, 3)
    found = counts_of(through_qasm(portable_circuit(circuit)), 200)
    assert set(found) == {"0000", "0001", "0010", "0011", "1100", "1101", "1110", "0111"}


def test_unbound_angles_keep_their_order():
    device, ansatz = Device("line", num_qubits=6), Ansatz.layered("n3,c3", depth=3)
    values = np.random.default_rng(0).random((circuit := device.compile(ansatz)).num_parameters)
    loaded = through_qasm(device.compile(ansatz, portable=True))
    ours, theirs = (
        [x.params[0] for x in own.assign_parameters(values).data if x.name == "rz"]
        for own in (circuit, loaded)
    )
    assert len(values) > 10 and ours == pytest.approx(theirs)
