from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from qiskit_aer import AerSimulator
from qiskit_aer.noise import (
    NoiseModel,
    ReadoutError,
    coherent_unitary_error,
    depolarizing_error,
    thermal_relaxation_error,
)
from qiskit_ibm_runtime.fake_provider import FakeJakartaV2
from scipy.stats import chi2

from qtabq.ansatz import Ansatz
from qtabq.circuits import AnsatzProgram
from qtabq.hardware import Device, Noise, TooLargeError
from qtabq.hardware.simulation.static import simulator as component
from qtabq.hardware.simulation.static import trajectories
from qtabq.hardware.simulation.static.density import outcome_chances
from qtabq.hardware.simulation.static.simulator import Component
from tests.hardware.programs import Plain, chain, distance, frequencies, grown, tangle, walk
from tests.noise.test_model import aers_own

TYPICAL = Device("line", num_qubits=60).noise
NOISES = {
    "none": Noise(),
    "pauli": Noise.uniform(one_qubit=0.005, two_qubit=0.03, t2=2e-6, readout=(0.02, 0.1)),
    "strong decay": Noise.uniform(t1=1e-6),
    "coherent": Noise.uniform(two_qubit=0.003, over_rotation=0.02),
    "typical": TYPICAL,
}


def force(patch, method):
    patch.setattr(Component, "plan", lambda *_: (method, 0))


def drawn_from(bits, chances):
    """Pearson's test at a level of one in 10,000, with the rare outcomes pooled."""
    found, expected = frequencies(bits) * len(bits), chances * len(bits)
    rare = expected < 10
    found, expected = (np.append(c[~rare], c[rare].sum() + 1) for c in (found, expected))
    return ((found - expected) ** 2 / expected).sum() < chi2.isf(1e-4, len(found) - 1)


def planned(device, program):
    """Return the instruments of a connected program, and the wire that each clbit reads."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(component, "Trajectories", spy := Mock(wraps=trajectories.Trajectories))
        patch.setattr(component, "Transfers", source := Mock(wraps=component.Transfers))
        force(patch, "trajectories")
        device.run(program, program.angles(), 1)
    isa, qubits = device.compile(program), source.of.call_args.args[1]
    read = {s.clbits[0]: isa.find_bit(s.qubits[0]).index for s in isa.data if s.clbits}
    return spy.call_args.args[0], [qubits.index(read[clbit]) for clbit in isa.clbits]


def entangled_at_once(device, program):
    return trajectories.Trajectories(planned(device, program)[0]).width


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(2, 6), st.sampled_from(sorted(NOISES)), st.integers(0, 100), st.integers(0, 2))
def test_trajectories_draw_from_the_exact_distribution(width, noise, seed, shape):
    program = [tangle(width, 8, seed), grown(width, seed), walk(width, 3)][shape]
    program = Plain(program.unmeasured, program.measured[seed % 2 :])  # one may stay unread
    device, row = Device("line", num_qubits=6, noise=NOISES[noise]), program.angles(1, seed)
    with pytest.MonkeyPatch.context() as patch:
        force(patch, "trajectories")
        bits = device.run(program, row, 50_000, random_state=seed).bits[0]
    assert drawn_from(bits, device.probabilities(program, row)[0])


@pytest.mark.parametrize("program", [walk(5, 3), grown(6)])
def test_trajectories_agree_with_aers_model_of_a_chip(program, monkeypatch):
    backend, row = FakeJakartaV2(), program.angles()[0]
    expected = aers_own(backend, Device(backend).compile(program, row), "alap")
    force(monkeypatch, "trajectories")
    for device in (Device(backend), Device(backend, noise=NoiseModel.from_backend(backend))):
        bits = device.run(program, row, 100_000, random_state=0).bits[0]
        assert drawn_from(bits, expected)
        assert not drawn_from(bits, program.ideal(row))


@pytest.mark.parametrize("program", [walk(8, 4), grown(8)])
@pytest.mark.parametrize("t1", [None, 3e-4, 1e-5, 3e-6])
def test_what_trajectories_neglect_is_a_small_part_of_the_noise(program, t1, monkeypatch):
    monkeypatch.setattr(component, "_QUICK_WIDTH", 0)  # as for a wide circuit
    device = Device("fake_fez")
    device = device.replace(noise=Noise.uniform(t1=t1) if t1 else device.noise.without("readout"))
    instruments, read = planned(device, program)
    blocks, entries = [], np.arange(16)
    for instrument in instruments:
        wires, quantum, kraus = instrument.wires, instrument.after, instrument.kraus()
        measured = 2 * (wires[0] not in quantum) + (wires[1] not in quantum)
        kept = (entries >> 2 ^ entries) & measured == 0
        blocks.append(
            (wires[::-1], (kept[:, None] * sum(np.kron(k.conj(), k) for k in kraus))[None])
        )
    exact = device.probabilities(program, program.angles())[0]
    neglected = distance(outcome_chances(blocks, read, 1)[0], exact)
    assert neglected < 0.06 * distance(exact, program.ideal(program.angles()[0]))


def test_a_small_coherent_error_in_a_noise_model_adds_up_across_swaps(monkeypatch):
    model, turn = NoiseModel(), np.diag(np.exp([0, 0, 0, 0.015j]))
    model.add_all_qubit_quantum_error(coherent_unitary_error(turn), "cz")
    program, device = walk(5, 4), Device("line", num_qubits=5, noise=model)
    row = program.angles()[0]
    force(monkeypatch, "trajectories")
    bits = device.run(program, row, 200_000, random_state=0).bits[0]
    assert drawn_from(bits, device.probabilities(program, row)[0])
    assert not drawn_from(bits, program.ideal(row))


def test_a_wide_circuit_agrees_with_aers_matrix_product_states():
    model, decay = NoiseModel(), thermal_relaxation_error(1, 0.8, 0.01)
    model.add_all_qubit_quantum_error(
        depolarizing_error(0.02, 2).compose(decay.tensor(decay)), "cz"
    )
    model.add_all_qubit_readout_error(ReadoutError([[0.99, 0.01], [0.04, 0.96]]))
    program, device = walk(30, 2), Device("line", num_qubits=30, noise=model)
    count = program.circuit.num_parameters
    row = np.pi / 2 * np.random.default_rng(0).integers(0, 2, count) + 0.1
    aer = AerSimulator(method="matrix_product_state", noise_model=model, seed_simulator=0)
    words = aer.run(device.compile(program, row), shots=500, memory=True).result().get_memory()
    theirs = np.array([[bit == "1" for bit in word[::-1]] for word in words])

    def misfit(device):
        """Test each bit, and its parities with the next two, at a level of one in 10,000."""
        ours = device.run(program, row, 20_000, random_state=0).bits[0]
        found, expected = (
            np.hstack([b, b[:, 1:] ^ b[:, :-1], b[:, 2:] ^ b[:, :-2]]).mean(axis=0)
            for b in (theirs, ours)
        )
        squares = (found - expected) ** 2 / (expected * (1 - expected)) * len(theirs)
        return squares.sum() > chi2.isf(1e-4, len(squares))

    assert not misfit(device)
    assert misfit(device.replace(noise=Noise()))


def test_few_qubits_are_held_however_finished_bits_are_moved():
    device = Device("line", num_qubits=60)
    assert entangled_at_once(device, walk(40, 6)) == 1
    assert entangled_at_once(device, grown(25)) <= 6  # with the transpiler's SWAPs
    assert entangled_at_once(device.replace(noise=Noise.uniform(t1=3e-6)), walk(40, 12)) == 1
    turned = device.replace(noise=Noise.uniform(over_rotation=0.01))
    assert 6 <= entangled_at_once(turned, walk(40, 6)) <= 8


def test_staircases_hold_one_qubit_more_than_there_are_of_them():
    circuit, angles = QuantumCircuit(40), iter(ParameterVector("t", 3 * 39 * 2))
    for _ in range(3):
        for qubit in range(39):
            circuit.ry(next(angles), qubit)
            circuit.ry(next(angles), qubit + 1)
            circuit.cz(qubit, qubit + 1)
    assert entangled_at_once(Device("line", num_qubits=60), Plain(circuit)) <= 4


def test_shots_that_outgrow_the_memory_are_split_without_bias(monkeypatch):
    program, device = tangle(6, 15), Device("line", num_qubits=6, noise=TYPICAL.scaled(3))
    force(monkeypatch, "trajectories")
    monkeypatch.setattr(trajectories, "_BATCH_AMPLITUDES", 2_000)
    bits = device.run(program, program.angles(), 10_000, random_state=0).bits[0]
    assert drawn_from(bits, device.probabilities(program, program.angles())[0])


def test_each_row_is_planned_for_its_own_angles():
    program = chain(30, layers=2)
    rows = np.vstack([np.zeros(program.circuit.num_parameters), program.angles()[0]])
    alone = Device().run(program, rows[1], 4000, random_state=1).bits[0]
    zeros, second = Device().run(program, rows, 4000, random_state=0).bits
    assert not zeros.any()
    np.testing.assert_allclose(second.mean(axis=0), alone.mean(axis=0), atol=0.05)


@pytest.mark.parametrize("method", ["trajectories", "matrix_product_state"])
def test_rows_get_the_noisy_distribution_and_share_no_randomness(method, monkeypatch):
    noise = Noise.uniform(two_qubit=0.05, t1=3e-6, t2=2e-6, readout=(0.02, 0.1), over_rotation=0.05)
    program, device = tangle(4, 6), Device("line", num_qubits=4, noise=noise)
    angles = program.angles().repeat(2, axis=0)
    force(monkeypatch, method)
    bits = device.run(program, angles, 3000, random_state=0).bits
    exact = device.probabilities(program, angles)[0]
    assert drawn_from(bits.reshape(-1, 4), exact)
    assert distance(exact, program.ideal(angles[0])) > 0.15
    assert abs(np.corrcoef(bits[0, :, 0], bits[1, :, 0])[0, 1]) < 0.08
    assert (bits[:1, :50] != device.run(program, angles[0], 50, random_state=1).bits).any()


@pytest.mark.parametrize("method", ["trajectories", "matrix_product_state"])
@pytest.mark.parametrize("program", [tangle(6, 15), chain(5, layers=2)])
def test_the_methods_for_wide_circuits_give_the_ideal_distribution(method, program, monkeypatch):
    force(monkeypatch, method)
    bits = Device().run(program, program.angles(), 10_000, random_state=0).bits[0]
    assert drawn_from(bits, program.ideal(program.angles()[0]))


def test_a_hundred_entangled_qubits_run():
    circuit = QuantumCircuit(100)
    circuit.ry(Parameter("t"), 0)
    for qubit in range(99):
        circuit.cx(qubit, qubit + 1)
    circuit.x(70)
    bits = Device().run(Plain(circuit), [[1.0], [2.0]], 500, random_state=0).bits
    assert (bits == bits[..., :1] ^ (np.arange(100) == 70)).all()
    np.testing.assert_allclose(bits[..., 0].mean(axis=1), np.sin([0.5, 1.0]) ** 2, atol=0.07)


def test_many_distant_controls_are_measured_early():
    """Thirty coins and thirty parities of them: far beyond a matrix product state."""
    circuit, rng = QuantumCircuit(60), np.random.default_rng(0)
    circuit.h(range(30))
    wiring = rng.random((30, 30)) < 0.5
    for target, control in zip(*wiring.nonzero(), strict=True):
        circuit.cry(np.pi, int(control), 30 + int(target))
    bits = Device().run(Plain(circuit), [], 300, random_state=0).bits[0].astype(int)
    assert (bits[:, 30:] == bits[:, :30] @ wiring.T % 2).all()
    assert abs(bits[:, :30].mean() - 0.5) < 0.03


def test_distant_partners_do_not_blow_up_a_matrix_product_state(monkeypatch):
    force(monkeypatch, "matrix_product_state")
    ansatz = Ansatz.layered("n4," + ",".join(["c6"] * 12))
    angles = np.random.default_rng(0).normal(size=ansatz.num_angles)
    bits = Device().run(AnsatzProgram(ansatz), angles, 500, random_state=0).bits[0]
    values = ansatz.to_values(bits)
    assert values.min() == 0  # every one-hot register has its single 1
    assert all(len(set(column)) > 1 for column in values.T)


def test_what_cannot_fit_is_refused(monkeypatch):
    monkeypatch.setattr(component, "MAX_BOND", 16)  # the probe gives up sooner
    program = tangle(40, 600)
    with pytest.raises(TooLargeError, match="too entangled"):
        Device().run(program, program.angles(), 10)
    with pytest.raises(TooLargeError, match="Draw shots"):
        Device("line").probabilities(chain(14), chain(14).angles())
    program = tangle(18, 100)
    with pytest.raises(TooLargeError, match="hours"):
        Device("all_to_all").run(program, program.angles(), 10**8)


def test_a_huge_circuit_is_quoted_without_being_planned(monkeypatch):
    program, device = walk(40, 6), Device("line", num_qubits=60)
    planned_seconds = device.simulation_seconds(program, program.angles(), 10**6)
    monkeypatch.setattr(component, "_LONGEST_QUOTE", 0)
    monkeypatch.setattr(Component, "plan", None)
    assert 1 / 3 < device.simulation_seconds(program, program.angles(), 10**6) / planned_seconds < 3


def test_settings_that_act_alike_share_a_signature():
    def signature(program, **rates):
        return Device("line", noise=Noise.uniform(**rates)).noise_signature(program)

    lone, pair = chain(1), chain(2)
    assert signature(lone) == signature(lone, two_qubit=0.1, two_qubit_seconds=1e-6)
    sources = [{}, {"two_qubit": 1e-6}, {"t2": 1e-3}, {"readout": 1e-6}, {"over_rotation": 1e-6}]
    assert len({signature(pair, **rates) for rates in sources}) == len(sources)
