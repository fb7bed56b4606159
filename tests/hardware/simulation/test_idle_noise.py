"""ZZ, detuning and correlated readout, and dynamical decoupling."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit import QuantumCircuit
from qiskit.circuit.library import efficient_su2
from qiskit.quantum_info import Statevector
from qiskit_aer.noise import NoiseModel
from qiskit_ibm_runtime.fake_provider import FakeJakartaV2

from qtabq.hardware import Device, Noise, Profile, TooLargeError
from qtabq.hardware.simulation.static import trajectories
from qtabq.storage import fingerprint, read_document, write_document
from tests.hardware.ibms_circuits import CHIP, CLEAN, coherent_outcomes, sent
from tests.hardware.programs import Plain, chain, coins, distance, grown, tangle, walk
from tests.hardware.simulation.test_static import drawn_from, entangled_at_once, force
from tests.noise.test_model import aers_own, flip, with_readout

WAIT = 1e-5
INSTANT = {"one_qubit_seconds": 0, "two_qubit_seconds": 0}


def ramsey(*neighbours):
    """Qubit 1 reads 1 unless its phase moves. Qubits 0 and 2 are "fresh", "idle" or "busy"."""
    circuit = QuantumCircuit(3)
    circuit.sx(1)
    for qubit, kind in zip((0, 2), neighbours, strict=False):
        if kind != "fresh":
            circuit.x(qubit)
        for _ in range(100 * (kind == "busy")):  # waits too short for pulses
            circuit.barrier(qubit)
            circuit.delay(WAIT / 100, qubit, unit="s")
        if kind == "idle":
            circuit.delay(WAIT, qubit, unit="s")
    circuit.delay(WAIT, 1, unit="s")
    circuit.sx(1)
    return Plain(circuit)


def contrast(program, decoupling=False, **rates):
    noise = Noise.uniform(**(INSTANT | rates))
    device = Device("line", layout=range(3), noise=noise, dynamical_decoupling=decoupling)
    return 2 * device.probabilities(program, [])[0].reshape(2, 2, 2)[:, 1].sum() - 1


@pytest.mark.parametrize(
    ("neighbours", "excited"), [(("fresh",), 0), (("idle", "fresh"), 1), (("idle", "idle"), 2)]
)
def test_each_neighbour_in_1_shifts_a_qubit_by_zz(neighbours, excited):
    expected = np.cos(2 * np.pi * 1.1e4 * WAIT * excited)
    assert contrast(ramsey(*neighbours), zz=1.1e4) == pytest.approx(expected)


def test_zz_by_pair_names_physical_qubits_in_either_order():
    noise = Noise.uniform(**INSTANT).replace(zz={(5, 4): 1e4, (5, 6): 0.0, None: 7e4})
    device = Device("line", layout=[4, 5, 6], noise=noise)
    found = device.probabilities(ramsey("idle", "idle"), [])[0, 0b111]
    assert found == pytest.approx(np.cos(np.pi * 1e4 * WAIT) ** 2)


@pytest.mark.parametrize("hertz", [1e3, 2e4, 3e5])
def test_detuning_gives_a_gaussian_decay_that_decoupling_echoes(hertz):
    expected = np.exp(-((2 * np.pi * hertz * WAIT) ** 2) / 2)
    assert contrast(ramsey(), detuning=hertz) == pytest.approx(expected, abs=1e-5)
    for sequence in ("XX", "XpXm", "XY4"):
        assert contrast(ramsey(), sequence, detuning=hertz) == pytest.approx(1)


@pytest.mark.parametrize("hertz", [2e4, 1e9])
def test_shots_show_the_gaussian_decay_however_strong_it_is(hertz, monkeypatch):
    force(monkeypatch, "trajectories")
    device = Device("line", noise=Noise.uniform(detuning=hertz, **INSTANT))
    found = 2 * device.run(ramsey(), [], 10_000, random_state=0).bits[0, :, 1].mean() - 1
    assert found == pytest.approx(np.exp(-((2 * np.pi * hertz * WAIT) ** 2) / 2), abs=0.03)


def test_decoupling_does_not_echo_t2():
    assert contrast(ramsey(), "XY4", t2=WAIT) == pytest.approx(np.exp(-1))


def test_decoupling_echoes_zz_unless_both_qubits_are_flipped_together():
    rates = {"zz": 2e4, "one_qubit_seconds": WAIT / 200}
    assert contrast(ramsey("busy"), **rates) < 0.4
    assert contrast(ramsey("busy"), "XX", **rates) == pytest.approx(1, abs=1e-4)
    # Of (1 - Z - Z + ZZ) / 4, the last term is left: half the shift.
    assert contrast(ramsey("idle"), "XX", zz=2e4) == pytest.approx(np.cos(np.pi * 2e4 * WAIT))


@pytest.mark.parametrize(("sequence", "pulses"), [(False, 0), ("XpXm", 2), ("XY4", 4)])
def test_each_pulse_costs_a_gates_error(sequence, pulses):
    assert contrast(ramsey(), sequence, one_qubit=0.01) == pytest.approx(0.98 ** (2 + pulses))


@pytest.mark.parametrize(("sequence", "turns"), [("XX", 3), ("XpXm", 1)])
def test_over_rotated_pulses_add_up_unless_they_alternate(sequence, turns):
    device = Device(noise=Noise.uniform(over_rotation=0.05), dynamical_decoupling=sequence)
    found = device.probabilities(flip(wait=WAIT), [])[0, 0]
    assert found == pytest.approx(np.sin(turns * 0.05 * np.pi / 2) ** 2)


@pytest.mark.parametrize("sequence", [False, "XX", "XY4"])
@pytest.mark.parametrize("program", [tangle(4, 6, 1), grown(4)])
def test_phases_are_those_of_the_circuit_that_ibms_client_sends(program, sequence):
    device = Device(CHIP, layout=range(4), dynamical_decoupling=sequence)
    row = program.angles()[0]
    circuit = sent(device, CHIP, program, row)
    for noise in (CLEAN.replace(zz=6e4), CLEAN.replace(over_rotation=0.04)):
        expected = coherent_outcomes(*circuit, noise)
        assert distance(expected, program.ideal(row)) > 0.02
        found = device.replace(noise=noise).probabilities(program, row)[0]
        assert distance(found, expected) < 1e-4  # IBM rounds the pulses' times


def test_one_detuning_lasts_through_all_of_a_shots_waits():
    program, noise = grown(4), CLEAN.replace(detuning=8e4)
    device, row = Device(CHIP, layout=range(4), noise=noise), program.angles()[0]
    offsets = np.random.default_rng(0).normal(0, noise.detuning, (5000, 4))
    circuit = sent(device, CHIP, program, row, draws=len(offsets))
    expected = coherent_outcomes(*circuit, noise, offsets)
    assert distance(device.probabilities(program, row)[0], expected) < 0.003
    assert distance(program.ideal(row), expected) > 0.03


def test_pulses_and_decay_agree_with_aer_on_the_circuit_that_ibms_client_sends():
    backend, program = FakeJakartaV2(), tangle(4, 9, seed=4)
    device, row = Device(backend, dynamical_decoupling="XY4"), program.angles()[0]
    expected = aers_own(backend, sent(device, backend, program, row)[0], "alap")
    plain = device.replace(dynamical_decoupling=False).probabilities(program, row)[0]
    assert distance(plain, expected) > 0.005
    for each in (device, device.replace(noise=NoiseModel.from_backend(backend))):
        assert distance(each.probabilities(program, row)[0], expected) < 1e-4


def test_a_shipped_profiles_pulses_are_simulated_only_if_there_is_something_to_echo():
    program, device = grown(4), Device("fake_fez")
    own = Profile(name="own", dynamical_decoupling={"enable": True})

    def signatures(device):
        others = [device.replace(dynamical_decoupling=on) for on in (False, True)]
        return [d.noise_signature(program) for d in (device, *others, device.replace(profile=own))]

    usual, off, on, in_profile = signatures(device)
    assert usual == off != on == in_profile
    usual, off, on, in_profile = signatures(device.replace(noise=device.noise.replace(zz=1.0)))
    assert off != usual == on == in_profile


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(0, 100), st.booleans(), st.sampled_from([False, False, True]), st.booleans())
def test_trajectories_draw_from_the_exact_distribution(seed, zz, twirling, decoupling):
    program = [tangle(3, 6, seed), grown(4, seed), walk(4, 2)][seed % 3]
    noise = Noise.uniform(
        two_qubit=0.01, t1=3e-5, zz=2e5 * zz, detuning=3e5, correlated_readout=0.03
    )
    device = Device("line", noise=noise, twirling=twirling, dynamical_decoupling=decoupling)
    row = program.angles(1, seed)
    with pytest.MonkeyPatch.context() as patch:
        force(patch, "trajectories")
        patch.setattr(trajectories, "_BATCH_AMPLITUDES", 1 << 14)  # shots are split, too
        bits = device.run(program, row, 10_000, random_state=seed).bits[0]
    assert drawn_from(bits, device.probabilities(program, row)[0])


def test_a_wide_circuit_keeps_each_qubits_own_detuning():
    """Thirty entangled qubits, whose phase is read at the first: the variances add up."""
    circuit = QuantumCircuit(30)
    circuit.h(0)
    ladder = [(q, q + 1) for q in range(29)]
    for pair in ladder:
        circuit.cx(*pair)
    circuit.barrier()
    circuit.delay(WAIT, unit="s")
    circuit.barrier()
    circuit.h(range(30))
    device = Device("line", noise=Noise.uniform(detuning=3e3, **INSTANT))
    bits = device.run(Plain(circuit), [], 10_000, random_state=0).bits[0]
    parity = 1 - 2 * (bits.sum(axis=1) % 2).mean()
    assert parity == pytest.approx(np.exp(-30 * (2 * np.pi * 3e3 * WAIT) ** 2 / 2), abs=0.03)


def test_matrix_product_states_have_zz(monkeypatch):
    program, device = tangle(4, 6), Device("line", noise=Noise.uniform(zz=3e5))
    force(monkeypatch, "matrix_product_state")
    bits = device.run(program, program.angles(), 1500, random_state=0).bits[0]
    assert drawn_from(bits, device.probabilities(program, program.angles())[0])
    assert not drawn_from(bits, program.ideal(program.angles()[0]))


def test_a_users_circuit_with_complex_amplitudes_and_shared_parameters(monkeypatch):
    circuit = efficient_su2(4, reps=1)
    first, *_, last = circuit.parameters
    circuit.crx(first * last, 0, 3)
    circuit.rxx(2 * first, 1, 2)
    row = np.random.default_rng(0).normal(size=circuit.num_parameters)
    ideal = Statevector(circuit.assign_parameters(row)).probabilities()
    device = Device("line", noise=Noise.uniform(), twirling=True, dynamical_decoupling="XY4")
    np.testing.assert_allclose(device.probabilities(circuit, row)[0], ideal, atol=1e-12)
    for method in ("trajectories", "matrix_product_state"):
        force(monkeypatch, method)
        assert drawn_from(device.run(circuit, row, 1000, random_state=0).bits[0], ideal)


def test_finished_bits_stay_classical_beside_zz_and_detuning():
    circuit = QuantumCircuit(40)
    circuit.ry(1.0, 0)
    for qubit in range(39):
        circuit.cry(1.0, qubit, qubit + 1)
    device = Device("line", noise=Noise.uniform(t1=1e-4, zz=1e4, detuning=1e4))
    assert entangled_at_once(device, Plain(circuit)) <= 4


def test_correlated_readout_flips_coupled_bits_together():
    program, row = coins(3), np.array([0.4, 1.0, 2.5])
    noise = Noise.uniform(readout=(0.02, 0.1), correlated_readout=0.05)
    device = Device("line", layout=[4, 7, 3], noise=noise)  # only bits 0 and 2 are neighbours
    alone = with_readout(program.ideal(row), [(0.02, 0.1)] * 3)
    expected = 0.95 * alone + 0.05 * alone[np.arange(8) ^ 0b101]
    np.testing.assert_allclose(device.probabilities(program, row)[0], expected)
    bits = device.run(program, row, 50_000, random_state=0).bits[0]
    assert drawn_from(bits, expected) and not drawn_from(bits, alone)
    both = [0.02 * 0.95 + 0.98 * 0.05, 0.1 * 0.95 + 0.9 * 0.05]
    np.testing.assert_allclose(device.readout_errors(program), [both, [0.02, 0.1], both])


@pytest.mark.parametrize("source", ["zz", "detuning", "correlated_readout"])
def test_each_term_is_a_source_like_any_other(source, tmp_path):
    plain, rate = Noise.uniform(), 0.1 if source == "correlated_readout" else 1e4
    noise, program = Noise.uniform(**{source: rate}), grown(4)
    assert noise.scaled(2, source) == plain.replace(**{source: 2 * rate})
    assert fingerprint(noise.without(source)) == fingerprint(plain) != fingerprint(noise)
    assert source in repr(noise) and source not in repr(plain)
    write_document(tmp_path / "noise", "test", {"noise": noise})
    assert read_document(tmp_path / "noise", "test")[1]["noise"] == noise
    devices = [Device("line", noise=each) for each in (plain, noise, noise.scaled(2))]
    assert len({device.noise_signature(program) for device in devices}) == 3
    clean, noisy, noisier = (device.resources(program).fidelity for device in devices)
    assert pytest.approx(1) == clean > noisy > noisier
    if noise.idle_phases:
        with pytest.raises(ValueError, match=f"Feed-forward .* {source}"):
            Device("heron_dynamic", noise=noise)
    elsewhere = plain.replace(**{source: {50 if source == "detuning" else (50, 51): rate}})
    with pytest.raises(ValueError, match="touches none"):
        Device("line", layout=range(4), noise=elsewhere).resources(program)


def test_a_distribution_over_too_many_detunings_is_refused():
    program, device = chain(10, 2), Device("line", noise=Noise.uniform(detuning=1e4))
    with pytest.raises(TooLargeError, match=r"Draw shots.*detuning"):
        device.probabilities(program, program.angles())


@pytest.mark.parametrize(
    "rates",
    [
        {"zz": np.inf},
        {"zz": "4 kHz"},
        {"zz": {3: 1e3}},
        {"zz": {(3, 3): 1e3}},
        {"zz": {(3, 4): 1e3, (4, 3): 2e3}},
        {"detuning": -1.0},
        {"detuning": np.nan},
        {"detuning": {(3, 4): 1e3}},
        {"correlated_readout": 1.5},
    ],
)
def test_impossible_rates_are_refused(rates):
    with pytest.raises(ValueError, match=f"{next(iter(rates))} .*got"):
        Noise(**rates)


def test_incoherent_noise_has_the_same_size_but_adds_up_as_chances():
    circuit, noise = QuantumCircuit(1), Noise.uniform(over_rotation=0.02)
    for _ in range(20):
        circuit.x(0)
        circuit.barrier()
    devices = [Device("line", noise=noise.replace(coherent=each)) for each in (True, False)]
    coherent, incoherent = (device.probabilities(circuit)[0, 1] for device in devices)
    assert coherent == pytest.approx(np.sin(20 * 0.01 * np.pi) ** 2)
    assert incoherent == pytest.approx((1 - np.cos(0.02 * np.pi) ** 20) / 2)
    phases = Noise.uniform(zz=2e4, detuning=2e4, over_rotation=0.02)
    fidelities = [
        Device("line", noise=phases.replace(coherent=each)).resources(grown(4)).fidelity
        for each in (True, False)
    ]
    assert fidelities[0] == pytest.approx(fidelities[1]) and fidelities[0] < 0.99
