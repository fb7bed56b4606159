import numpy as np
import pytest
from qiskit import QuantumCircuit, transpile
from qiskit.quantum_info import DensityMatrix, Operator, SuperOp, average_gate_fidelity
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, ReadoutError, amplitude_damping_error, depolarizing_error
from qiskit_ibm_runtime.fake_provider import FakeJakartaV2

from qtabq.hardware import SOURCES, Device, Noise, Profile
from qtabq.hardware.simulation.static.simulator import Component
from qtabq.storage import read_document, write_document
from tests.hardware.programs import Plain, chain, coins, distance, tangle


def flip(*, wait=0.0):
    circuit = QuantumCircuit(1)
    circuit.x(0)
    if wait:
        circuit.delay(wait, 0, unit="s")
    return Plain(circuit)


def with_readout(chances, errors):
    matrix = np.ones((1, 1))
    for zero, one in errors:
        matrix = np.kron([[1 - zero, one], [zero, 1 - one]], matrix)
    return matrix @ chances


def aers_own(backend, isa, schedule):
    """The outcomes under Qiskit's schedule and Aer's model of the backend."""
    timed = transpile(
        isa, backend, optimization_level=0, initial_layout=range(7), scheduling_method=schedule
    )
    unread, read = timed.copy_empty_like(), {}
    for step in timed.data:
        qubit = timed.find_bit(step.qubits[0]).index
        if step.name == "measure":
            read[timed.find_bit(step.clbits[0]).index] = qubit
        elif qubit not in read.values():
            unread.append(step)
    qubits = [read[clbit] for clbit in range(isa.num_clbits)]
    unread.save_probabilities(qubits)
    aer = AerSimulator.from_backend(backend, method="density_matrix")
    errors = [(backend.target["measure"][(q,)].error,) * 2 for q in qubits]
    return with_readout(aer.run(unread).result().data()["probabilities"], errors)


@pytest.mark.parametrize(
    ("width", "schedule"), [(2, "alap"), (4, "alap"), (6, "alap"), (4, "asap")]
)
def test_the_calibrated_noise_is_aers_own_device_model(width, schedule, tmp_path):
    (tmp_path / "p.toml").write_text(f'[scheduling]\nmethod = "{schedule}"')
    backend, program = FakeJakartaV2(), tangle(width, 9, seed=width)
    device, row = Device(backend, profile=tmp_path / "p.toml"), program.angles()[0]
    isa = device.compile(program, row)
    expected = aers_own(backend, isa, schedule)
    measured = sorted(
        (isa.find_bit(s.clbits[0]).index, isa.find_bit(s.qubits[0]).index)
        for s in isa.data
        if s.name == "measure"
    )
    errors = [(backend.target["measure"][(q,)].error,) * 2 for _, q in measured]

    assert distance(expected, program.ideal(row)) > 0.01
    np.testing.assert_allclose(device.readout_errors(program), errors)
    for each in (device, device.replace(noise=NoiseModel.from_backend(backend))):
        np.testing.assert_allclose(each.probabilities(program, row)[0], expected, atol=1e-7)


def test_without_any_source_the_distribution_is_exact():
    program, device = tangle(6, 12), Device("fake_fez")
    clean = device.replace(noise=device.noise.without(*SOURCES))
    row = program.angles()[0]
    np.testing.assert_allclose(clean.probabilities(program, row)[0], program.ideal(row), atol=1e-12)
    errors = [
        distance(
            device.replace(noise=device.noise.scaled(k)).probabilities(program, row)[0],
            program.ideal(row),
        )
        for k in (0.5, 1, 2, 1e6)
    ]
    assert 0 < errors[0] < errors[1] < errors[2] < errors[3]


def test_readout_alone_is_the_known_convolution():
    program, row = chain(3), chain(3).angles()[0]
    found = Device(noise=Noise.uniform(readout=(0.02, 0.1))).probabilities(program, row)[0]
    np.testing.assert_allclose(found, with_readout(program.ideal(row), [(0.02, 0.1)] * 3))


@pytest.mark.parametrize(
    ("noise", "wait", "chance"),
    [
        (Noise.uniform(one_qubit=0.03), 0, 0.97),
        (Noise.uniform(t1=1e-4, one_qubit_seconds=1e-5), 4e-5, np.exp(-0.5)),
        (Noise.uniform(t1=1e-4, one_qubit_seconds=1e-5).scaled(2), 4e-5, np.exp(-1)),
        (Noise.uniform(over_rotation=0.1), 0, np.sin(1.1 * np.pi / 2) ** 2),
        (Noise.uniform(over_rotation=0.1, readout=0.2).without("over_rotation"), 0, 0.8),
    ],
)
def test_closed_forms_on_one_qubit(noise, wait, chance):
    assert Device(noise=noise).probabilities(flip(wait=wait), [])[0, 1] == pytest.approx(chance)


def test_a_qubit_decays_while_it_waits_for_others():
    circuit = QuantumCircuit(2)
    circuit.x(0)
    circuit.cz(0, 1)
    circuit.sx(1)
    circuit.delay(1e-4, 1, unit="s")
    noise = Noise.uniform(t1=1e-4, one_qubit_seconds=0, two_qubit_seconds=0)
    found = Device(noise=noise).probabilities(Plain(circuit), [])[0]
    assert found[1] + found[3] == pytest.approx(np.exp(-1))


@pytest.mark.parametrize("schedule", ["alap", "asap"])
def test_barriers_move_waits_as_in_qiskits_schedule(schedule):
    circuit, backend = QuantumCircuit(4), FakeJakartaV2()
    for first, second in ((0, 1), (1, 2), (1, 3), (0, 1)):
        circuit.sx(first)
        circuit.cx(first, second)
        circuit.sx(second)
        circuit.barrier(second, (second + 1) % 4)
    profile = Profile.model_validate({"name": "mine", "scheduling": {"method": schedule}})
    program, device = Plain(circuit), Device(backend, layout=range(4), profile=profile)
    expected = aers_own(backend, device.compile(program), schedule)
    np.testing.assert_allclose(device.probabilities(program, [])[0], expected, atol=1e-7)


def test_a_hundred_unconnected_qubits_keep_their_own_rows_and_errors():
    program, device = coins(100), Device("fake_fez")
    device = device.replace(noise=device.noise.without("one_qubit", "relaxation").scaled(5))
    angles = program.angles(30)
    zero, one = device.readout_errors(program).T
    ideal = np.sin(angles / 2) ** 2
    found = device.run(program, angles, 4000, random_state=0).bits.mean(axis=1)
    np.testing.assert_allclose(found, ideal * (1 - one) + (1 - ideal) * zero, atol=0.04)


def test_one_distribution_serves_all_shot_counts_and_seeds(monkeypatch):
    program, device = chain(6), Device("line")
    device.probabilities(program, program.angles())
    monkeypatch.setattr(Component, "distribution", None)
    for seed, shots in enumerate([10, 1000, 100_000]):
        assert (
            device.run(program, program.angles(), shots, random_state=seed).bits.shape[1] == shots
        )


def test_a_users_noise_model_acts_on_its_gates_and_qubits():
    model, damping = NoiseModel(), amplitude_damping_error(0.3)
    error = damping.tensor(depolarizing_error(0.2, 1))
    model.add_quantum_error(error, "cx", [1, 0])
    model.add_readout_error(ReadoutError([[0.9, 0.1], [0.25, 0.75]]), [1])
    circuit = QuantumCircuit(2)
    circuit.ry(2.0, 1)
    circuit.cx(1, 0)
    state = DensityMatrix(circuit).evolve(error.to_quantumchannel(), [1, 0])
    expected = with_readout(state.probabilities(), [(0, 0), (0.1, 0.25)])
    for device in (Device(noise=model), Device(AerSimulator(noise_model=model))):
        np.testing.assert_allclose(device.probabilities(Plain(circuit), [])[0], expected)


def test_a_noise_model_that_misses_the_circuit_is_an_error():
    on_cx, elsewhere, on_cz = NoiseModel(), NoiseModel(), NoiseModel()
    on_cx.add_all_qubit_quantum_error(depolarizing_error(0.1, 2), "cx")
    on_cz.add_all_qubit_quantum_error(depolarizing_error(0.1, 2), "cz")
    elsewhere.add_quantum_error(depolarizing_error(0.1, 2), "cx", [7, 8])
    program, row = chain(2), [1.0, 2.0, 3.0]
    for name, model in (("fake_fez", on_cx), ("aer", elsewhere), ("aer", NoiseModel())):
        with pytest.raises(ValueError, match="touches none"):
            Device(name, noise=model).run(program, row, 10)
    assert distance(Device(noise=on_cz).probabilities(program, row)[0], program.ideal(row)) > 0.02


def test_noise_is_a_storable_value(tmp_path):
    noise = Device("fake_manila").noise.scaled(2)
    write_document(tmp_path / "noise", "test", {"noise": noise})
    assert read_document(tmp_path / "noise", "test")[1]["noise"] == noise


@pytest.mark.parametrize(
    "make",
    [
        lambda: Noise.uniform(two_qubit=0.9),
        lambda: Noise.uniform(t1=1, t2=3),
        lambda: Noise.uniform(readout=-0.1),
        lambda: Noise().scaled(-1),
        lambda: Noise().without("crosstalk"),
    ],
)
def test_impossible_noise_is_refused(make):
    with pytest.raises(ValueError, match=r"got|Choose"):
        make()


@pytest.mark.parametrize(
    ("add", "named"),
    [
        (lambda m: m.add_all_qubit_quantum_error(depolarizing_error(0.1, 2), "cx"), "cx"),
        (lambda m: m.add_quantum_error(depolarizing_error(0.1, 2), "cz", [7, 8]), "two-qubit"),
        (lambda m: m.add_readout_error(ReadoutError([[0.9, 0.1], [0.1, 0.9]]), [7]), "readout"),
    ],
)
def test_errors_that_land_do_not_excuse_a_kind_that_misses(add, named):
    model = NoiseModel()
    model.add_all_qubit_quantum_error(depolarizing_error(0.01, 1), ["sx", "x"])
    add(model)
    device = Device("line", num_qubits=9, layout=[0, 1], noise=model)
    with pytest.raises(ValueError, match=named):
        device.run(chain(2), [1.0, 2.0, 3.0], 10)
    with pytest.raises(ValueError, match=named):
        device.resources(chain(2))


def test_two_qubit_errors_may_miss_a_circuit_without_such_gates():
    model = NoiseModel()
    model.add_all_qubit_quantum_error(depolarizing_error(0.1, 1), ["sx", "x"])
    model.add_all_qubit_quantum_error(depolarizing_error(0.1, 2), "cx")
    assert Device("line", noise=model).probabilities(flip(), [])[0, 1] == pytest.approx(0.95)


def test_the_noise_of_a_chip_with_other_gates_is_refused():
    with pytest.raises(ValueError, match=r"\['cx'\].*\['cz'\]"):
        Device("line", noise=Device("fake_manila").noise).run(chain(2), [1.0, 2.0, 3.0], 10)


def test_over_rotation_costs_the_fidelity_of_the_gates_that_it_turns():
    circuit = QuantumCircuit(2)
    circuit.x(0)
    circuit.sx(1)
    circuit.cz(0, 1)
    circuit.sx(1)
    device = Device("line", noise=Noise.uniform(over_rotation=0.1))
    gates = [s.operation for s in device.compile(Plain(circuit)).data]
    turned = [Operator(gate) for gate in gates if gate.name in ("x", "sx", "cz")]
    expected = np.prod([average_gate_fidelity(gate.power(1.1), gate) for gate in turned])
    assert device.resources(Plain(circuit)).fidelity == pytest.approx(expected)
    assert expected < 0.97


@pytest.mark.parametrize(
    "rates",
    [
        {"readout": 0.05},
        {"readout": (0.01, 0.2), "zz": 1e5},
        {"one_qubit": 0.01},
        {"two_qubit": 0.05, "t1": 1e-5},
        {"t2": 1e-5, "two_qubit_seconds": 1e-6},
    ],
)
def test_replace_takes_the_rates_of_uniform(rates):
    program, row = tangle(3, 4), tangle(3, 4).angles()[0]
    seconds = {"one_qubit_seconds": 32e-9, "two_qubit_seconds": 80e-9}
    clean = Device("fake_jakarta").noise.without(*SOURCES)
    found, expected = (
        Device("fake_jakarta", layout=range(3), noise=noise).probabilities(program, row)
        for noise in (clean.replace(**seconds | rates), Noise.uniform(**rates))
    )
    np.testing.assert_allclose(found, expected, atol=1e-12)
    assert distance(found[0], program.ideal(row)) > 1e-3


def test_replace_keeps_what_it_is_not_given():
    noise = Device("fake_jakarta").noise
    changed = noise.replace(two_qubit=0.01, t1=2e-5)
    assert (changed.readout, changed.gates["sx"]) == (noise.readout, noise.gates["sx"])
    assert changed.gates["cx"][0, 1] == (0.01, noise.duration("cx", (0, 1)))
    for qubit, (_, t2) in noise.coherence.items():
        assert changed.coherence[qubit] == (2e-5, min(t2, 4e-5))
    assert noise.replace(one_qubit=0.01).gates["rz"] == noise.gates["rz"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Noise().replace(ZZ=1), "no 'ZZ' to replace.*'zz'"),
        (lambda: Noise().replace(two_qubit={(0, 1): 0.1}), "one number.*gates="),
        (lambda: Noise().replace(readout={0: 0.1}), r"help\(Noise\)"),
        (lambda: Noise.uniform(t1=1e-5).replace(t2=1e-4), "Raise t1"),
        (lambda: Noise(readout=0.05), "use Noise.uniform"),
        (lambda: Device("line", zz=1e4), r"^A Device.*noise.replace\(zz=10000.0\)"),
        (lambda: Device().replace(twirl=True), "^A Device has no setting 'twirl'.*'twirling'"),
    ],
)
def test_a_rate_in_the_wrong_place_is_refused_with_its_cure(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_drift_gives_each_qubit_and_coupler_a_factor_of_its_own():
    noise = Device("fake_fez").noise.scaled(0.1).replace(zz=4e3)
    drifted = noise.drifted(0.4, random_state=0)
    assert drifted == noise.drifted(0.4, random_state=0) != noise.drifted(0.4, random_state=1)
    cz, before = drifted.gates["cz"], noise.gates["cz"]
    factors = {
        "readout": [drifted.misread(q)[0] / noise.misread(q)[0] for q in range(156)],
        "t1": [noise.times(q)[0] / drifted.times(q)[0] for q in range(156)],
        "cz": [cz[pair][0] / error for pair, (error, _) in before.items() if error],
        "zz": [hertz / 4e3 for hertz in drifted.zz.values()],
    }
    for own in factors.values():
        assert abs(np.mean(np.log(own))) < 0.1 and np.std(np.log(own)) == pytest.approx(
            0.4, abs=0.08
        )
    assert abs(np.corrcoef(factors["readout"], factors["t1"])[0, 1]) < 0.3
    assert all(cz[a, b] == cz[b, a] for a, b in cz)


def test_bad_qubits_are_drawn_from_those_given_and_take_their_couplers_along():
    noise = Noise.uniform(readout=0.01, two_qubit=0.002)
    drifted = noise.drifted(0, bad_qubits=2, qubits=range(4, 9), random_state=0)
    bad = [q for q in range(12) if drifted.misread(q)[0] > 0.05]
    assert len(bad) == 2 and set(bad) < set(range(4, 9))
    for (a, b), (error, _) in list(drifted.gates["two_qubit"].items())[:-1]:
        assert error == pytest.approx(0.02 if {a, b} & {*bad} else 0.002)
    with pytest.raises(ValueError, match="qubits="):
        noise.drifted()
    with pytest.raises(ValueError, match="only 2 qubits"):
        noise.drifted(bad_qubits=3, qubits=[0, 1])
    with pytest.raises(ValueError, match="spread"):
        noise.drifted(-1, qubits=[0])


@pytest.mark.parametrize(("name", "qubits"), [("sx", (0,)), ("cz", (0, 1))])
def test_infidelity_is_qiskits(name, qubits):
    noise = Noise.uniform(one_qubit=0.01, two_qubit=0.03, t1=2e-6, t2=1e-6)
    fidelity = average_gate_fidelity(SuperOp(noise.channel(name, qubits)))
    assert noise.infidelity(name, qubits) == pytest.approx(1 - fidelity)
