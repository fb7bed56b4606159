"""Twirling, and the switches that act alike on a simulated chip and on IBM's."""

from itertools import product

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit.library import CZGate, RZXGate
from qiskit.primitives import BackendSamplerV2, StatevectorSampler
from qiskit.quantum_info import Pauli, Statevector
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, coherent_unitary_error, depolarizing_error
from qiskit_ibm_runtime import QiskitRuntimeService, Sampler

from qtabq.hardware import Device, Noise, Profile
from qtabq.hardware.settings import SWITCHES
from qtabq.hardware.simulation.execution import steps as execution
from qtabq.hardware.simulation.execution.idling import uncorrelated
from tests.hardware.ibms_circuits import CHIP, CLEAN, coherent_outcomes, sent
from tests.hardware.programs import Plain, chain, coins, distance, grown, tangle, walk
from tests.hardware.simulation.test_static import entangled_at_once
from tests.hardware.standin import INSTANCE, stand_in
from tests.noise.test_model import with_readout


def repeated(count, gate):
    """Qubit 1 reads 1 unless `count` gates, with qubit 0 in |1>, move its phase."""
    circuit = QuantumCircuit(2)
    circuit.x(0)
    circuit.sx(1)
    for _ in range(count):
        circuit.barrier()
        circuit.append(gate, [0, 1])
    circuit.barrier()
    circuit.sx(1)
    return Plain(circuit, [1])


def on_cz(error):
    model = NoiseModel()
    model.add_all_qubit_quantum_error(error, "cz")
    return model


def test_a_coherent_error_that_adds_up_becomes_a_slow_decay():
    angle, program = 0.1, repeated(20, CZGate())
    model = on_cz(coherent_unitary_error(np.diag(np.exp([0, 0, 0, 1j * angle]))))
    plain, twirled = (
        2 * Device("line", noise=model, twirling=on).probabilities(program, [])[0, 1] - 1
        for on in (False, "gates")
    )
    assert plain == pytest.approx(np.cos(20 * angle))
    assert twirled == pytest.approx(np.cos(angle / 2) ** (2 * 20))


def test_a_twirled_gate_is_the_mean_over_all_sixteen_pauli_frames():
    error, states = RZXGate(0.5), []
    for first, second in product("IXYZ", repeat=2):
        circuit, pauli = QuantumCircuit(2), Pauli(first + second)
        circuit.u(1, 2, 3, 0)
        circuit.u(2, 1, 0.5, 1)
        plain = circuit.copy()
        plain.cz(0, 1)
        for gate in (pauli, CZGate(), error, pauli.evolve(CZGate())):
            circuit.append(gate, [0, 1])
        for each in (circuit, plain):
            each.ry(1.0, [0, 1])
        states.append(Statevector(circuit).probabilities())
    model = on_cz(coherent_unitary_error(error.to_matrix()))
    device = Device("line", layout=[0, 1], noise=model, twirling="gates")
    np.testing.assert_allclose(device.probabilities(plain)[0], np.mean(states, axis=0))


def test_a_fractional_gate_keeps_its_over_rotation():
    """Only Pauli gates that commute with `rzz` can twirl it, and they commute with this too."""
    circuit = QuantumCircuit(2)
    circuit.rzz(1.0, 0, 1)
    program, noise = repeated(4, circuit.data[0].operation), Noise.uniform(over_rotation=0.02)
    device = Device("heron_fractional", noise=noise, twirling="gates")
    found = 2 * device.probabilities(program, [])[0, 1] - 1
    assert found == pytest.approx(np.cos(4 * 1.02), abs=0.02)
    assert abs(found - np.cos(4)) > 0.04


@pytest.mark.parametrize(
    ("twirling", "sequence"), [("gates", False), (True, "XpXm"), ("measure", False)]
)
def test_errors_are_close_to_the_mean_of_the_circuits_that_ibms_client_draws(twirling, sequence):
    program, draws = grown(4), 1000
    device = Device(CHIP, layout=range(4), twirling=twirling, dynamical_decoupling=sequence)
    row, normal = program.angles()[0], np.random.default_rng(0).normal(size=(draws, 4))
    circuit = sent(device, CHIP, program, row, draws)
    seconds = circuit[0].estimate_duration(CHIP.target)
    assert device.resources(program).duration == pytest.approx(seconds)
    # Errors within neighbouring dressings are taken as independent, which they are not quite.
    for noise, share in (
        (CLEAN.replace(zz=6e4, detuning=6e4), 0.25),
        (CLEAN.replace(over_rotation=0.02), 0.5),
    ):
        expected = coherent_outcomes(*circuit, noise, normal * noise.detuning)
        found = device.replace(noise=noise).probabilities(program, row)[0]
        assert distance(found, expected) < share * distance(expected, program.ideal(row))


def test_twirling_pays_for_two_sx_gates_on_every_started_qubit_in_every_layer():
    circuit = QuantumCircuit(3)
    circuit.cz(0, 1)
    for _ in range(4):
        circuit.barrier()
        circuit.cz(1, 2)
    noise = Noise.uniform(one_qubit=0.01)
    device = Device("line", layout=range(3), noise=noise, twirling="gates")
    layers = device.compile(Plain(circuit, [0])).count_ops()["cz"]
    found = 2 * device.probabilities(Plain(circuit, [0]), [])[0, 0] - 1
    assert layers >= 4 and found == pytest.approx(0.98 ** (2 * (layers + 1)))


def test_twirling_keeps_a_wide_routed_circuit_quick_under_coherent_errors():
    noise = Noise.uniform(two_qubit=0.003, over_rotation=0.01, zz=1e4, detuning=1e4)
    device, program = Device("line", num_qubits=16, noise=noise), walk(16, 4)
    assert entangled_at_once(device, program) > 6
    assert entangled_at_once(device.replace(twirling=True), program) == 1


def test_what_wide_circuits_neglect_of_twirled_zz_is_a_part_of_it(monkeypatch):
    program, row = grown(6), grown(6).angles()[0]
    device = Device("line", noise=Noise.uniform(zz=1e5), twirling=True)
    exact = device.probabilities(program, row)[0]
    whole = execution.with_phases
    monkeypatch.setattr(execution, "with_phases", lambda *given: uncorrelated(whole(*given)))
    apart = device.replace(twirling=True).probabilities(program, row)[0]
    assert 0 < distance(apart, exact) < 0.3 * distance(exact, program.ideal(row))


def test_measurement_twirling_makes_readout_symmetric():
    program, row = tangle(3, 4), tangle(3, 4).angles()[0]
    device = Device(noise=Noise.uniform(readout=(0.02, 0.1)), twirling="measure")
    expected = with_readout(program.ideal(row), [(0.06, 0.06)] * 3)
    np.testing.assert_allclose(device.probabilities(program, row)[0], expected)
    np.testing.assert_allclose(device.readout_errors(program), 0.06)
    assert device.replace(twirling="gates").readout_errors(program)[0].tolist() == [0.02, 0.1]


def test_twirling_does_not_hide_a_models_errors_on_other_gates():
    model = NoiseModel(["u", "cx"])
    model.add_all_qubit_quantum_error(depolarizing_error(0.1, 1), "u")
    with pytest.raises(ValueError, match=r"with sx.*touches none"):
        Device(noise=model, twirling=True).run(chain(2), [1.0, 2.0, 3.0], 10)


def test_switches_change_only_their_own_keys():
    usual, program = Device("fake_fez"), chain(3)
    device = usual.replace(twirling="measure", dynamical_decoupling="XY4")
    changed = {"twirling": {"measure": True}, "dynamical_decoupling": {"sequence": "XY4"}}
    assert device.profile == usual.profile.changed(changed)
    assert device.compile(program) == usual.compile(program)
    assert repr(device) == "Device('fake_fez', twirling='measure', dynamical_decoupling='XY4')"
    assert device.replace(twirling=None, dynamical_decoupling=None).setup == usual.setup


@pytest.mark.parametrize(
    ("target", "switch", "message"),
    [
        ("aer", {"twirling": "pauli"}, "twirling must be one of"),
        ("aer", {"dynamical_decoupling": 1}, "dynamical_decoupling must be one of"),
        ("heron_dynamic", {"twirling": True}, "cannot be combined with twirling"),
        (StatevectorSampler(), {"dynamical_decoupling": True}, "your own Sampler"),
    ],
)
def test_switches_that_could_not_act_are_refused(target, switch, message):
    with pytest.raises(ValueError, match=message):
        Device(target, **switch)


def test_a_profiles_twirling_is_not_credited_to_a_sampler_that_never_sees_it():
    model = NoiseModel()
    model.add_all_qubit_readout_error([[0.98, 0.02], [0.1, 0.9]])
    sampler = BackendSamplerV2(backend=AerSimulator(noise_model=model))
    device = Device(sampler, profile=Profile(twirling={"measure": True}))
    np.testing.assert_allclose(device.readout_errors(coins(1)), [[0.02, 0.1]])


def test_the_same_switches_reach_ibm_and_its_simulated_twin(tmp_path):
    program, row = coins(2), [1.0, 2.0]
    with stand_in(tmp_path) as ibm:
        usual = ibm.device()
        device = usual.replace(twirling="measure", dynamical_decoupling="XY4")
        assert device.run(program, row, 64).job_ids == ("job0",)
        (job,) = ibm.jobs.values()
        options = job["params"]["quantum_program"]["passthrough_data"]["post_processor"]["options"]
        assert options["twirling"]["enable_measure"] and not options["twirling"]["enable_gates"]
        assert options["dynamical_decoupling"]["sequence_type"] == "XY4"

        backend = QiskitRuntimeService(instance=INSTANCE).backend("ibm_loop")
        own = ibm.device(Sampler(backend, options={name: options[name] for name in SWITCHES}))
        twins = (device, device.simulated(), own, own.simulated())
        assert len({each.noise_signature(grown(3)) for each in twins}) == 1
        assert usual.noise_signature(grown(3)) != device.noise_signature(grown(3))
        assert usual.noise_signature(grown(3)) == usual.simulated().noise_signature(grown(3))
        with pytest.raises(ValueError, match="your own Sampler"):
            own.replace(twirling=False)


@pytest.mark.parametrize(
    ("twirling", "kept"), [(False, 18), ("gates", 0), ("measure", 8), (True, 0)]
)
def test_twirling_merges_one_qubit_gates_across_barriers_as_ibms_client_does(twirling, kept):
    circuit = QuantumCircuit(2)
    for count in (8, 10):
        for _ in range(count):
            circuit.x(0)
            circuit.barrier()
        if count == 8:
            circuit.cz(0, 1)
            circuit.barrier()
    device = Device(CHIP, layout=[0, 1], twirling=twirling, dynamical_decoupling=False)
    theirs = sent(device, CHIP, circuit, [])[0]
    assert theirs.count_ops().get("x", 0) == kept
    assert device.resources(circuit).duration == pytest.approx(
        theirs.estimate_duration(CHIP.target)
    )


@pytest.mark.parametrize("twirling", ["measure", "gates", True])
def test_twirling_keeps_a_delay_and_its_detuning(twirling):
    circuit, wait, hertz = QuantumCircuit(1), 9000 * CHIP.dt, 1e5
    circuit.sx(0)
    circuit.delay(wait, 0, unit="s")
    circuit.sx(0)
    noise = CLEAN.replace(detuning=hertz)
    device = Device(CHIP, noise=noise, twirling=twirling, dynamical_decoupling=False)
    theirs = sent(device, CHIP, circuit, [])[0]
    assert device.resources(circuit).duration == pytest.approx(
        theirs.estimate_duration(CHIP.target)
    )
    coherence = 2 * device.probabilities(circuit)[0, 1] - 1
    assert coherence == pytest.approx(np.exp(-((2 * np.pi * hertz * wait) ** 2) / 2), abs=0.01)
