import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Parameter
from qiskit.providers import QubitProperties
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.transpiler import CouplingMap, InstructionProperties
from qiskit_ibm_runtime.fake_provider import FakeFez, FakeManilaV2
from qiskit_ibm_runtime.utils.validations import validate_isa_circuits

from qtabq.ansatz import Ansatz
from qtabq.circuits import AnsatzProgram
from qtabq.hardware import Device, Noise, TooLargeError, load_profile, profile_names
from qtabq.hardware.chip import fake_backend
from qtabq.hardware.compiling import compiled
from qtabq.hardware.compiling.placement import place
from qtabq.hardware.compiling.regions import disjoint_lines
from qtabq.noise.chip import Chip
from tests.hardware.programs import Plain, chain, coins, tangle


@pytest.mark.parametrize("name", sorted({*profile_names()} - {"heron_dynamic"}))
def test_every_profile_compiles_to_an_isa_circuit_with_the_same_distribution(name):
    program, device = tangle(5, 14), Device(name, noise=Noise())
    row = program.angles()[0]
    validate_isa_circuits([device.compile(program, row)], device.target)
    np.testing.assert_allclose(device.probabilities(program, row)[0], program.ideal(row), atol=1e-9)


@pytest.mark.parametrize(
    ("backend", "profile"),
    [
        ("fake_boston", "heron"),
        ("fake_fractional", "heron_fractional"),
        ("fake_brisbane", "eagle"),
        ("fake_miami", "nighthawk"),
        ("fake_manila", "line"),
        (GenericBackendV2(6), "all_to_all"),
    ],
)
def test_the_profile_is_picked_from_the_backend(backend, profile):
    assert Device(backend).profile.name == profile


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[layout]\nseeds = 0", "layout.seeds = 0"),
        ("[routing]\nmetod = 'sabre'", "routing.metod"),
        ("[twirling]\ngates = 'no'", "twirling.gates"),
        ("[layout", "not valid TOML"),
    ],
)
def test_a_faulty_profile_is_named(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(ValueError, match=message):
        Device("line", profile=tmp_path / "mine.toml")
    with pytest.raises(ValueError, match="heron"):
        load_profile("hreon")


def damaged_line():
    """Qubits 0-1 | dead coupler | 2 (poor readout) - 3 - 4 - 5 - 6."""
    backend = GenericBackendV2(7, coupling_map=CouplingMap.from_line(7), seed=0)
    update = backend.target.update_instruction_properties
    for pair in ((1, 2), (2, 1)):
        update("cx", pair, InstructionProperties(1e-7, 1.0))
    update("measure", (2,), InstructionProperties(1e-6, 0.3))
    return backend


def test_poor_qubits_are_a_last_resort_and_dead_couplers_never_used():
    device = Device(damaged_line())
    assert set(device.layout(tangle(4, 12))) == {3, 4, 5, 6}
    assert set(device.layout(tangle(5, 12))) == {2, 3, 4, 5, 6}
    assert set(device.layout(coins(6))) == {0, 1, 3, 4, 5, 6}
    with pytest.raises(TooLargeError, match="only 5"):
        device.layout(chain(6))
    with pytest.raises(ValueError, match="dead or cut off"):
        device.replace(layout=[1, 2]).compile(chain(2))


def test_unconnected_parts_may_be_pinned_either_side_of_a_dead_coupler():
    circuit = QuantumCircuit(5)
    circuit.x([0, 2])
    for pair in ((0, 1), (2, 3), (3, 4), (2, 4)):
        circuit.cx(*pair)
    device = Device(damaged_line(), layout=[0, 1, 4, 5, 6], noise=Noise())
    assert device.probabilities(Plain(circuit), [])[0, 0b01111] == pytest.approx(1)


def test_a_circuit_is_transpiled_once_and_pinning_changes_nothing(monkeypatch):
    program, device = tangle(7, 25, seed=3), Device("fake_fez")
    found = device.compile(program)
    compiled._RECENT.clear()
    pinned = device.replace(layout=Device("fake_fez").layout(program))
    compiled._RECENT.clear()
    assert pinned.compile(program) == found
    monkeypatch.setattr(compiled, "place", None)
    twin = tangle(7, 25, seed=3)  # the same key, with other Parameter objects
    assert pinned.run(twin, twin.angles(2), 5).bits.shape == (2, 5, 7)


def test_a_pinned_layout_is_used():
    for name in ("fake_manila", "all_to_all"):
        isa = Device(name, layout=[3, 2]).compile(chain(2))
        read = {isa.find_bit(s.qubits[0]).index for s in isa.data if s.name == "measure"}
        assert read == {2, 3}


def test_another_process_finds_the_same_layout():
    code = (
        "from qtabq.hardware import Device; from tests.hardware.programs import tangle\n"
        "print(Device('fake_fez').layout(tangle(8, 30)))"
    )
    root = Path(__file__).parents[2]
    other = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=root)
    assert other.strip() == str(Device("fake_fez").layout(tangle(8, 30)))


def test_fractional_angles_are_folded_when_fixed_and_checked_when_bound():
    circuit = QuantumCircuit(3)
    circuit.h([0, 1, 2])
    circuit.rzz(Parameter("t"), 0, 1)
    circuit.rzz(-2.2, 1, 2)
    circuit.h([0, 1, 2])
    program, device = Plain(circuit), Device("heron_fractional", noise=Noise())
    np.testing.assert_allclose(
        device.probabilities(program, [1.0])[0], program.ideal([1.0]), atol=1e-9
    )
    with pytest.raises(ValueError, match=r"0 to pi/2; got 2\.0"):
        device.run(program, [2.0], 10)


def test_the_isa_check_refuses_a_target_that_lacks_a_gate():
    found = Device("fake_fez")._form(chain(2))._compiled
    with pytest.raises(ValueError, match="has no cz"):
        found.check(FakeManilaV2().target, np.zeros((1, 3)))


def test_resources_agree_with_qiskit_and_the_calibration():
    backend, program = FakeManilaV2(), tangle(4, 8)
    device = Device(backend)
    report, isa = device.resources(program, [(10, 1000), (1, 10_000)]), device.compile(program)
    assert (report.logical.gates, report.logical.two_qubit_gates) == (24, 8)
    assert report.transpiled.two_qubit_gates == isa.count_ops()["cx"]
    assert report.duration == pytest.approx(isa.estimate_duration(backend.target))
    sites = [(s.name, tuple(isa.find_bit(q).index for q in s.qubits)) for s in isa.data]
    without_waits = np.prod([1 - backend.target[name][qubits].error for name, qubits in sites])
    assert 0.9 * without_waits < report.fidelity < without_waits
    assert (report.shots, report.qpu_seconds) == (20_000, 12)  # twice 2 s + 10,000 x 0.36 ms
    free = Device().resources(program)
    assert (free.fidelity, free.qpu_seconds) == (1, 0)


def test_stand_in_chips_take_any_size():
    program = chain(200)
    for name in ("line", "all_to_all"):
        assert Device(name, num_qubits=200).resources(program).transpiled.two_qubit_gates == 398


def test_the_quick_path_for_huge_circuits_keeps_the_distribution(monkeypatch):
    from qtabq.ansatz import Ansatz
    from qtabq.circuits import AnsatzProgram
    from qtabq.hardware.compiling import placement

    ansatz = Ansatz.layered("n3,c3", depth=3)
    angles = np.random.default_rng(0).uniform(-3, 3, ansatz.num_angles)
    expected = Device("aer").probabilities(AnsatzProgram(ansatz), angles)
    monkeypatch.setattr(placement, "_HOPELESS_GATES", 0)
    monkeypatch.setattr(placement, "_MANY_PARAMETERS", 0)
    found = Device("line", num_qubits=7, noise=Noise()).probabilities(AnsatzProgram(ansatz), angles)
    np.testing.assert_allclose(found, expected, atol=1e-10)


def test_a_long_chain_takes_poor_couplers_rather_than_swaps():
    circuit = Device("fake_fez").compile(chain(90))
    assert circuit.num_nonlocal_gates() == 2 * 89


def test_your_profile_keeps_what_it_leaves_out(tmp_path):
    (tmp_path / "mine.toml").write_text("[layout]\nseeds = 3\n")
    usual, mine = Device("fake_fez"), Device("fake_fez", profile=tmp_path / "mine.toml")
    assert mine.profile.dynamical_decoupling.enable and mine.profile.name == "mine"
    assert mine.profile.layout == usual.profile.layout.model_copy(update={"seeds": 3})


def test_counts_are_qiskits_own():
    from qiskit.circuit.random import random_circuit

    from qtabq.hardware import GateCounts

    for seed in range(10):
        circuit = random_circuit(7, 4, max_operands=2, seed=seed)
        depths = circuit.depth(), circuit.depth(lambda step: len(step.qubits) == 2)
        size = circuit.size()
        circuit.measure_all()
        counts = GateCounts.of(circuit)
        assert (counts.depth, counts.two_qubit_depth, counts.gates) == (*depths, size)


def test_missing_calibration_counts_as_bad():
    backend = GenericBackendV2(7, coupling_map=CouplingMap.from_line(7), seed=0)
    target = backend.target
    for pair in ((1, 2), (2, 1)):
        target.update_instruction_properties("cx", pair, InstructionProperties())
    target.update_instruction_properties("measure", (6,), None)
    qubits = target.qubit_properties
    target.qubit_properties = [QubitProperties(), *qubits[1:]]
    device = Device(backend)
    assert set(device.layout(chain(4))) == {2, 3, 4, 5}
    assert device.noise.misread(6) == (0.5, 0.5)
    assert device.noise.coherence[0] == (
        min(q.t1 for q in qubits[1:]),
        min(q.t2 for q in qubits[1:]),
    )
    assert device.noise.duration("cx", (1, 2)) > 0


def test_a_backend_without_any_calibration_is_an_ideal_simulator():
    backend = GenericBackendV2(3, coupling_map=CouplingMap.from_line(3), noise_info=False)
    assert Device(backend).resources(chain(3)).fidelity == pytest.approx(1)


def test_rzz_has_its_own_calibration():
    device, properties = Device("heron_fractional"), fake_backend("fake_fez").properties()
    errors = {pair: site.error for pair, site in device.target["rzz"].items()}
    assert errors == {pair: properties.gate_error("rzz", pair) for pair in errors}
    pair = next(p for p, e in errors.items() if e == 1 and device.target["cz"][p].error < 0.01)
    circuit = QuantumCircuit(2)
    circuit.h([0, 1])
    circuit.rzz(Parameter("t"), 0, 1)
    circuit.h([0, 1])
    assert "rzz" not in device.replace(layout=pair).compile(Plain(circuit)).count_ops()
    assert "rzz" in device.compile(Plain(circuit)).count_ops()
    with pytest.raises(ValueError, match="no working calibration for rzz"):
        Device("fake_manila", profile="heron_fractional")


def test_an_absurdly_wide_chip_is_refused():
    with pytest.raises(TooLargeError, match="at most 5,000; got 1,000,000"):
        Device("line", num_qubits=10**6)


def test_disjoint_lines_avoid_poor_qubits_and_dead_couplers():
    chip = Chip.from_backend(damaged_line())
    assert disjoint_lines(chip, load_profile("line"), 2) == [[0, 1], [3, 4], [5, 6]]
    assert disjoint_lines(chip, load_profile("line"), 5) == [[2, 3, 4, 5, 6]]
    assert disjoint_lines(chip, load_profile("line"), 6) == []


@pytest.mark.parametrize("registers", [8, 17])
def test_the_default_layout_has_no_more_error_than_plain_qiskits(registers):
    fez, star = FakeFez(), Ansatz.layered("n1" + ",c4" * registers, depth=2, wiring="star")
    plain = transpile(AnsatzProgram(star).template().circuit, fez, seed_transpiler=0)
    own = (device := Device("fake_fez")).compile(star)

    def error(isa):
        sites = ((x.name, tuple(isa.find_bit(q).index for q in x.qubits)) for x in isa.data)
        return sum(fez.target[name][on].error or 0 for name, on in sites if name != "barrier")

    assert error(own) < error(plain) + 0.02 and own.count_ops()["cz"] == plain.count_ops()["cz"]
    assert (
        place(
            AnsatzProgram(star).template().circuit, device.chip, device.profile, device.layout(star)
        )[0].count_ops()
        == own.count_ops()
    )
