"""The feed-forward form, against Qiskit's state vector, Aer and the stand-in for IBM."""

import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit.circuit.classical import expr
from qiskit.quantum_info import Statevector
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, ReadoutError, depolarizing_error
from qiskit_aer.primitives import SamplerV2
from qiskit_ibm_runtime import QiskitRuntimeService, Sampler
from qiskit_ibm_runtime.utils.validations import validate_isa_circuits

from benchmarks.feed_forward_aer import aer_readings, with_noise
from qtabq import Ansatz, Device, Noise
from qtabq.ansatz import Register, Rotation
from qtabq.circuits.feed_forward import feed_forward_plan
from qtabq.hardware import Profile, TooLargeError, list_jobs
from qtabq.hardware.chip import fake_backend
from tests.hardware.programs import chain, distance, frequencies
from tests.hardware.standin import INSTANCE, stand_in
from tests.hardware.standin_executor import broadcasts

DYNAMIC = "heron_dynamic"
PLAIN = Profile(name="plain", feed_forward={"enable": True, "compensate": False})
LOUD = Noise.uniform(one_qubit=0.01, t1=12e-6, t2=7e-6, readout=(0.02, 0.08), over_rotation=0.04)


def factorised(layout, seed=0, most=3):
    """Return a random ansatz that factorises, and angles. A fifth of the qubits stay untouched."""
    rng, empty, rotations = np.random.default_rng(seed), Ansatz(layout, ()), []
    for register, span in zip(empty.registers, empty.spans, strict=True):
        filled = [span[0]]
        for target in span[register.one_hot :]:
            if rotations and rng.random() < 0.2:
                continue
            earlier = span[0] if register.one_hot else target
            targets = (int(rng.choice(filled)), target) if register.one_hot else (target,)
            for count in rng.integers(0, min(earlier, 3) + 1, rng.integers(1, most + 1)):
                qubits = sorted(rng.choice(earlier, count, replace=False).tolist())
                controls = tuple((qubit, int(rng.integers(2))) for qubit in qubits)
                rotations.append(Rotation(("ry", "givens")[register.one_hot], targets, controls))
            filled.append(target)
    return Ansatz(empty.registers, rotations), rng.normal(0.5, 1.2, len(rotations))


def model_bits(ansatz, readings):
    plan = feed_forward_plan(ansatz)
    return plan.model_bits(readings[:, plan.clbits])


def ideal(ansatz, angles):
    return Statevector(ansatz.circuit(angles, measure=False)).probabilities()


def value_of(test, readings, circuit):
    if isinstance(test, expr.Var):
        return readings[circuit.find_bit(test.var).index]
    if isinstance(test, expr.Unary):
        return not value_of(test.operand, readings, circuit)
    return value_of(test.left, readings, circuit) and value_of(test.right, readings, circuit)


def exact_on_aer(circuit, device):
    """Return every history of readings and its chance, from a density matrix for each."""
    (noisy, used), noise = with_noise(circuit, device), device.noise
    histories = np.array(list(itertools.product([False, True], repeat=circuit.num_clbits)))
    resolved, misread = [], []
    for readings in histories:
        resolved.append(own := noisy.copy_empty_like())
        misread = []
        for item in noisy.data:
            if item.name == "if_else":
                met = value_of(item.operation.condition, readings, noisy)
                own.compose(item.operation.blocks[not met], item.qubits, inplace=True)
            elif item.name == "measure":
                own.save_probabilities(item.qubits, label=f"m{len(misread)}")
                misread.append(noise.misread(used[noisy.find_bit(item.qubits[0]).index]))
            else:
                own.append(item)
    result = AerSimulator(method="density_matrix").run(resolved, shots=1).result()
    true = np.array(
        [[r.data.to_dict()[f"m{i}"][1] for i in range(len(misread))] for r in result.results]
    )
    zero, one = np.transpose(misread)
    read = true * (1 - one) + (1 - true) * zero
    return histories, np.where(histories, read, 1 - read).prod(axis=1)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.sampled_from(["n3,c3", "c4,n2", "c3,c3,n1", "n1,c2,n2"]), st.integers(0, 10**6))
def test_without_noise_the_distribution_is_the_circuits(layout, seed):
    ansatz, angles = factorised(layout, seed)
    found = Device("aer", profile=DYNAMIC).probabilities(ansatz, angles)[0]
    np.testing.assert_allclose(found, ideal(ansatz, angles), atol=1e-12)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("line", {"noise": LOUD}),
        ("line", {"noise": LOUD, "layout": [4, 1]}),
        ("fake_boston", {"layout": [7, 50, 3]}),
    ],
)
def test_noise_is_exactly_aers(name, settings):
    device, (ansatz, angles) = Device(name, profile=DYNAMIC, **settings), factorised("c3,n2,c2", 1)
    histories, chances = exact_on_aer(device.compile(ansatz, angles), device)
    outcomes = model_bits(ansatz, histories) @ (1 << np.arange(7))
    found = device.probabilities(ansatz, angles)[0]
    np.testing.assert_allclose(found, np.bincount(outcomes, chances, 2**7), atol=1e-9)
    assert distance(found, ideal(ansatz, angles)) > 1e-4
    bits = device.run(ansatz, angles, 70_000, random_state=0).bits[0]
    assert distance(frequencies(bits), found) < 0.012


def test_a_wide_circuit_agrees_with_aers_matrix_product_state():
    ansatz, angles = factorised(",".join(["c4,n4"] * 8), most=2)
    device = Device("line", num_qubits=30, profile=PLAIN, noise=LOUD.scaled(2, "readout"))
    assert device.resources(ansatz).resets > 10
    noisy, used = with_noise(device.compile(ansatz, angles), device)
    readings = aer_readings(noisy, used, device.noise, 800, "matrix_product_state")

    def moments(bits):
        return bits.T.astype(float) @ bits / len(bits)

    def worst_error(device):
        own = moments(device.run(ansatz, angles, 40_000, random_state=0).bits[0])
        return np.abs((aer - own) / np.sqrt((own * (1 - own) + 0.005) / len(readings))).max()

    aer = moments(model_bits(ansatz, readings))
    assert worst_error(device) < 4.5 < worst_error(device.replace(noise=LOUD.without("readout")))


def test_a_reset_takes_the_time_of_its_calibration():
    device, target = (
        Device("fake_boston", profile=PLAIN, layout=[7]),
        fake_backend("fake_boston").target,
    )
    reset, read, sx = (target[name][(7,)].duration for name in ("reset", "measure_2", "sx"))
    twice = Ansatz("n2", [Rotation.ry(0), Rotation.ry(1)])
    assert device.resources(twice).duration == pytest.approx(2 * (2 * sx + read) + reset)


def test_correlated_readout_flips_two_readings_and_later_stages_follow():
    noise = Noise.uniform().replace(correlated_readout={(0, 1): 0.2})
    device = Device("line", profile=PLAIN, layout=[0, 1, 2], noise=noise)
    ansatz = Ansatz("n3", [Rotation.ry(0), Rotation.ry(1), Rotation.ry(2, controls=[1])])
    expected = np.array([0.8, 0, 0, 0, 0, 0, 0, 0.2])
    np.testing.assert_allclose(device.probabilities(ansatz, [0, 0, np.pi])[0], expected, atol=1e-12)
    np.testing.assert_allclose(device.readout_errors(ansatz)[:, 0], [0.2, 0.2, 0])
    ansatz, angles = factorised("c3,n2,c2", 1)
    device = Device(
        "line", profile=DYNAMIC, layout=[3, 4, 5], noise=LOUD.replace(correlated_readout=0.1)
    )
    found = device.probabilities(ansatz, angles)[0]
    assert (
        distance(frequencies(device.run(ansatz, angles, 70_000, random_state=0).bits[0]), found)
        < 0.012
    )
    assert distance(device.replace(noise=LOUD).probabilities(ansatz, angles)[0], found) > 0.05


def test_no_noise_makes_a_shot_invalid():
    ansatz, angles = factorised("c5,n2,c4")
    device = Device("aer", profile=DYNAMIC, noise=Noise.uniform(readout=0.5))
    assert ansatz.to_values(device.run(ansatz, angles, 2000, random_state=0).bits[0]).min() == 0


def test_compensation_removes_the_noise_that_a_calibration_shows():
    rotations = [Rotation.ry(0), Rotation.givens(1, 2), Rotation.givens(1, 2, controls=[0])]
    rotations += [Rotation.givens(2, 3), Rotation.ry(4), Rotation.ry(4, controls=[2])]
    ansatz, angles = Ansatz("n1,c3,n1", rotations), [1.0, 1.9, -0.7, 1.4, 2.1, -1.1]

    def error(noise, profile):
        found = Device("aer", profile=profile, noise=noise).probabilities(ansatz, angles)[0]
        return distance(found, ideal(ansatz, angles))

    calibrated = LOUD.without("over_rotation")
    assert error(calibrated, DYNAMIC) < 0.002 and error(calibrated, PLAIN) > 0.05
    unseen = Noise.uniform(over_rotation=0.1)
    assert error(unseen, DYNAMIC) == pytest.approx(error(unseen, PLAIN))
    assert error(unseen, PLAIN) > 0.005


def test_an_aer_model_and_a_users_sampler_run_the_same_circuit():
    model, (ansatz, angles) = NoiseModel(["rz", "sx", "cz"]), factorised("n2,c3", 3)
    model.add_all_qubit_quantum_error(depolarizing_error(0.05, 1), ["sx", "rz", "measure"])
    model.add_all_qubit_quantum_error(depolarizing_error(0.4, 1), ["reset"])
    model.add_all_qubit_readout_error(ReadoutError([[0.95, 0.05], [0.1, 0.9]]))
    sampler = SamplerV2(seed=0, options={"backend_options": {"noise_model": model}})
    device = Device(sampler, profile=PLAIN, layout=[0, 1])
    rows = [angles, angles[::-1]]
    bits = device.run(ansatz, rows, 3000, random_state=0).bits
    for own, expected in zip(bits, device.probabilities(ansatz, rows), strict=True):
        assert distance(frequencies(own), expected) < 0.04


@pytest.mark.parametrize(("name", "measure"), [("boston", "measure_2"), ("fez", "measure")])
def test_the_circuit_is_isa_on_the_best_read_qubits(name, measure):
    target, device = fake_backend(f"fake_{name}").target, Device(f"fake_{name}", profile=DYNAMIC)
    ansatz, angles = factorised("n9,c6")
    circuit, found = device.compile(ansatz, angles), device.resources(ansatz)
    validate_isa_circuits([circuit], target)
    validate_isa_circuits([circuit], device.target)
    counts = circuit.count_ops()
    assert (counts[measure], counts["if_else"]) == (found.measurements, found.conditionals)
    assert "reset" not in counts and found.transpiled.two_qubit_gates == 0
    errors = np.array([target[measure][(qubit,)].error for qubit in range(156)])
    assert errors[list(found.layout)].max() < np.quantile(errors, 0.3)
    assert device.noise.misread(found.layout[0])[0] == errors[found.layout[0]]
    assert device.replace(layout=found.layout).compile(ansatz, angles) == circuit
    wide, _ = factorised(",".join(["n50"] * 5), most=1)
    validate_isa_circuits([circuit := device.compile(wide)], target)
    assert circuit.count_ops()["reset"] == device.resources(wide).resets > 0


def copying(count):
    """Each of `count` qubits is flipped by the one before it: a broadcast of one bit each."""
    rotations = [Rotation.ry(q, controls=[q - 1] * bool(q)) for q in range(count + 1)]
    return Ansatz([Register(1)] * (count + 1), rotations)


def test_the_limit_on_broadcasts_is_ibms():
    device = Device("fake_boston", profile=PLAIN)
    assert device.resources(copying(2400)).broadcast_share == pytest.approx(1)
    with pytest.raises(TooLargeError, match=r"101% of the broadcasts.*optimize_for"):
        device.run(copying(2401), np.zeros(2402), 1)
    ansatz, angles = factorised("c6,n5,c5,n3")
    sizes = np.array(list(broadcasts(device.compile(ansatz, angles))))
    expected = np.sum(1 / 2400 + (sizes - 1) * (1 / 300 - 1 / 2400) / 59)
    found = device.resources(ansatz)
    assert found.worst_broadcast_share > found.broadcast_share == pytest.approx(expected)


def test_what_cannot_feed_forward_is_refused():
    for program in (Ansatz.layered("n2,c2", depth=2), chain(2)):
        with pytest.raises(ValueError, match=r"factorise.*static profile"):
            Device(DYNAMIC).compile(program)
    with pytest.raises(ValueError, match="if_else"):
        Device("fake_almaden", profile=DYNAMIC)
    with pytest.raises(ValueError, match="cannot be combined with twirling"):
        Profile(name="mine", feed_forward={"enable": True}, twirling={"measure": True})
    with pytest.raises(TooLargeError, match="Draw shots"):
        Device(DYNAMIC).probabilities(copying(30), np.zeros(31))


def test_ibm_gets_jobs_within_its_limit_and_the_journal_replays_them(tmp_path):
    ansatz, angles = factorised("n2,c3", 3)
    with stand_in(tmp_path) as ibm:
        device = ibm.device("ibm_boston", profile=DYNAMIC)
        job = pickle.loads(pickle.dumps(device.submit(ansatz, [angles, -angles[::-1]], 2000)))
        for bits, row in zip(job.result().bits, [angles, -angles[::-1]], strict=True):
            assert distance(frequencies(bits), ideal(ansatz, row)) < 0.06
        again = ibm.device("ibm_boston", profile=DYNAMIC).run(ansatz, [angles, -angles[::-1]], 2000)
        assert (again.bits == job.result().bits).all() and len(ibm.jobs) == 1
        assert list_jobs().price.sum() == device.estimate_seconds(ansatz, [(2, 2000)])
        assert device.simulated().compile(ansatz, angles) == device.compile(ansatz, angles)

        small = ibm.device(profile=PLAIN)
        assert len(small.run(copying(900), np.zeros((3, 901)), 1).job_ids) == 2
        with pytest.raises(TooLargeError, match="broadcasts"):
            small.run(copying(2401), np.zeros(2402), 1)
        backend = QiskitRuntimeService(instance=INSTANCE).backend("ibm_loop")
        twirled = Sampler(backend, options={"twirling": {"enable_measure": True}})
        with pytest.raises(ValueError, match="nor twirling"):
            ibm.device(twirled, profile=DYNAMIC).run(ansatz, angles, 10)
        assert len(ibm.jobs) == 3
