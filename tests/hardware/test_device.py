import copy
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit import ClassicalRegister, QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.primitives import BackendSamplerV2, StatevectorSampler
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import Statevector
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, pauli_error
from qiskit_aer.primitives import SamplerV2
from qiskit_ibm_runtime import Sampler
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

from qtabq import Ansatz, QuantumSynthesizer
from qtabq.circuits import AnsatzProgram
from qtabq.hardware import Device, TooLargeError, check_device
from qtabq.hardware.pricing import MAX_EXECUTIONS, MAX_JOB_SECONDS, Tariff
from tests.hardware.programs import Plain, chain, coins, distance, frequencies, tangle


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(2, 7), st.integers(1, 10), st.integers(0, 1000))
def test_aer_agrees_with_statevector(width, gates, seed):
    program = tangle(width, gates, seed)
    angles = program.angles(3, seed)
    expected = [program.ideal(row) for row in angles]
    np.testing.assert_allclose(Device().probabilities(program, angles), expected, atol=1e-12)


def test_shots_follow_each_row_with_controlled_rotations():
    program = chain(4)
    shots = Device("aer").run(program, program.angles(3), 20_000, random_state=0)
    assert (shots.bits.shape, shots.bits.dtype, shots.backend) == ((3, 20_000, 4), bool, "aer")
    for bits, row in zip(shots.bits, program.angles(3), strict=True):
        assert distance(frequencies(bits), program.ideal(row)) < 0.02


@pytest.mark.parametrize("name", ["aer", "line"])
def test_curved_expressions_unused_parameters_and_unread_qubits(name):
    a, b, unused = Parameter("a"), Parameter("b"), Parameter("a2")
    circuit = QuantumCircuit(3)
    circuit.ry(a * b + a.sin(), 0)
    circuit.cx(0, 1)
    circuit.ry(2 * b - a + 1, 1)
    circuit.cx(1, 2)
    circuit.rz(unused, 0)
    program, row = Plain(circuit, [2, 0]), [0.3, 0.9, 1.7]
    device = Device(name)
    device = device.replace(noise=device.noise and device.noise.scaled(0))
    np.testing.assert_allclose(device.probabilities(program, row)[0], program.ideal(row))


def test_what_cannot_fit_is_refused():
    with pytest.raises(TooLargeError, match="GiB"):
        Device().run(coins(1), [0.0], 10**10)
    with pytest.raises(TooLargeError, match="6 qubits and fake_manila has 5"):
        Device("fake_manila").compile(chain(6))


def coin_flip_noise():
    model = NoiseModel()
    model.add_all_qubit_quantum_error(pauli_error([("X", 0.5), ("I", 0.5)]), "sx")
    return model


@pytest.mark.parametrize(
    "make",
    [
        lambda: Device(),
        lambda: Device("fake_manila"),
        lambda: Device(FakeManilaV2()),
        lambda: Device(GenericBackendV2(3, seed=0)),
        lambda: Device(AerSimulator()),
        lambda: Device(SamplerV2(seed=1)),
        lambda: Device(StatevectorSampler(seed=1)),
        lambda: Device(StatevectorSampler(seed=1), backend=FakeManilaV2()),
        lambda: Device(SamplerV2.from_backend(FakeManilaV2(), seed=1)),
        lambda: Device(BackendSamplerV2(backend=AerSimulator(), options={"seed_simulator": 1})),
        lambda: Device(Sampler(FakeManilaV2(), options={"simulator": {"seed_simulator": 1}})),
    ],
)
def test_every_kind_of_target_gives_right_independent_and_repeatable_shots(make):
    device, program = make(), chain(2)
    angles = [[1.2, 0.7, 1.9]] * 2
    first, again, other = (
        device.run(program, angles, 1500, random_state=s).bits for s in (0, 0, 1)
    )
    assert (first == again).all()
    assert distance(frequencies(first[0]), program.ideal(angles[0])) < 0.12
    for a, b in ((first[0], first[1]), (first[0], other[0]), (first[0, 1:], other[0, :-1])):
        assert abs(np.corrcoef(a[:, 0], b[:, 0])[0, 1]) < 0.12


def test_rows_on_a_noisy_aer_sampler_share_no_randomness():
    options = {"backend_options": {"noise_model": coin_flip_noise(), "method": "statevector"}}
    device = Device(SamplerV2(seed=1, options=options))
    first, second = device.run(coins(1), [[1.0]] * 2, 3000, random_state=0).bits[..., 0]
    assert abs(np.corrcoef(first[2113:], second[:-2113])[0, 1]) < 0.15


def test_a_program_without_parameters_runs_on_every_path():
    circuit = QuantumCircuit(3)
    circuit.x(0)
    circuit.cx(0, 1)
    circuit.cz(1, 2)
    for device in (Device(), Device(SamplerV2())):
        assert (device.run(Plain(circuit), np.empty((2, 0)), 5).bits == [[[1, 1, 0]] * 5] * 2).all()


def test_a_device_is_an_immutable_value():
    device = Device("fake_manila", layout=[2, 1])
    with pytest.raises(AttributeError, match="replace"):
        device.name = "other"
    shots = device.submit(chain(2), [1, 2, 3], 50, random_state=0).result()
    for twin in (copy.deepcopy(device), copy.copy(device), pickle.loads(pickle.dumps(device))):
        assert (twin.run(chain(2), [1, 2, 3], 50, random_state=0).bits == shots.bits).all()
    assert (Device().num_qubits, Device().target, device.target.num_qubits) == (None, None, 5)


def test_compile_binds_a_fitted_model():
    class Model:
        def program(self):
            return chain(2)

        def placed_on(self, device):
            return device

        def angles_for(self, device):
            return np.array([0.1, 0.2, 0.3])

    device = Device("fake_manila")
    assert device.compile(Model()) == device.compile(chain(2)).assign_parameters([0.1, 0.2, 0.3])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Device("fez"), "Unknown device 'fez'"),
        (lambda: Device("fake_nowhere"), "fake_fez"),
        (lambda: Device(3), "Expected a name"),
        (lambda: Device(noise=0.1), "Noise"),
        (lambda: Device("fake_fez", num_qubits=3), "its own size"),
        (lambda: Device(layout=[1, 1]), "distinct"),
        (lambda: Device(layout=3), "distinct"),
        (lambda: Device(mode="turbo"), "mode must be"),
        (lambda: Device("ibm_fez", num_qubits=3), "not IBM's chips"),
        (lambda: Device("line", num_qubits=10**6), "at most 5,000"),
        (lambda: check_device(3, "optimize_for"), "optimize_for must be a Device"),
        (lambda: check_device("ibm_fez"), "max_qpu_seconds"),
        (lambda: Device().run("ghz", shots=10), "QuantumCircuit or a program; got str"),
        (lambda: Device().run(chain(2), 100), "shots=1000"),
        (lambda: Device().run(chain(2), [1, 2], 10), r"shape \(1, 3\)"),
        (lambda: Device().run(chain(2), [1, 2, np.nan], 10), "finite"),
        (lambda: Device().run(chain(2), [1, 2, 3], 0), "shots"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.integers(1, 300), st.integers(1, 3 * 10**7), st.sampled_from([3e-4, 4e-3]))
def test_pieces_cover_a_request_within_the_limits(rows, shots, seconds):
    covered = np.zeros(rows, int)
    for start, stop, count, price in Tariff(seconds, 60).split(rows, shots):
        covered[start:stop] += count
        assert (stop - start) * count <= MAX_EXECUTIONS
        assert stop - start <= 60
        assert price <= MAX_JOB_SECONDS + 3
    assert (covered == shots).all()


def test_importing_loads_neither_aer_nor_runtime():
    code = (
        "import sys, qtabq.hardware; print({'qiskit_aer', 'qiskit_ibm_runtime'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def users_circuit(angle):
    """Two registers, an unread qubit, an unused clbit and a gate of the user's own."""
    inner = QuantumCircuit(2, name="mine")
    inner.cry(angle, 0, 1)
    circuit = QuantumCircuit(3, 1)
    circuit.h(0)
    circuit.append(inner.to_gate(), [0, 2])
    circuit.cx(2, 1)
    circuit.add_register(ClassicalRegister(2, "out"))
    circuit.measure([2, 0], [1, 2])
    return circuit


def test_a_plain_circuit_runs_and_compiles_with_its_own_parameters():
    device = Device("fake_manila")
    device = device.replace(noise=device.noise.scaled(0))
    for circuit in (users_circuit(0.4), users_circuit(2.0)):
        unmeasured = circuit.remove_final_measurements(inplace=False)
        expected = Statevector(unmeasured).probabilities([2, 0])
        for each in (circuit, device.compile(circuit)):
            np.testing.assert_allclose(device.probabilities(each)[0], expected, atol=1e-9)
        np.testing.assert_allclose(
            Device().probabilities(unmeasured)[0],
            Statevector(unmeasured).probabilities(),
            atol=1e-9,
        )
    for parameter in (Parameter("t"), Parameter("t")):
        assert list(device.compile(users_circuit(parameter)).parameters) == [parameter]
    bits = device.run(users_circuit(parameter), [[0.0], [np.pi]], 200, random_state=0).bits
    assert not bits[0, :, 0].any() and (bits[1, :, 0] == bits[1, :, 1]).all() and bits[1].any()
    with pytest.raises(ValueError, match="1 parameters; got rows of 0"):
        device.run(users_circuit(parameter), shots=5)
    circuit.reset(0)
    with pytest.raises(ValueError, match="got reset"):
        device.compile(circuit)


def test_every_method_takes_a_model_or_its_ansatz():
    table = pd.DataFrame({"wet": [True, False] * 20, "sky": ["grey", "blue"] * 20})
    model, device = QuantumSynthesizer(random_state=0).fit(table), check_device("fake_manila")
    expected = device.run(model.program(), model.angles_, 50, random_state=0).bits
    for call in (device.run, device.simulate):
        assert (call(model, shots=50, random_state=0).bits == expected).all()
    assert (
        device.submit(model.ansatz_, model.angles_, 50, random_state=0).result().bits == expected
    ).all()
    assert (
        device.probabilities(model) == device.probabilities(model.program(), model.angles_)
    ).all()
    assert device.resources(model) == device.resources(model.program())
    assert check_device(device) is device


def test_an_ansatz_compiles_again_after_its_template_was_built_anew():
    device, program = Device("fake_manila"), AnsatzProgram(Ansatz.layered("n2,c3", 2))
    first = device.compile(program)
    for depth in range(3, 13):  # more than the templates that are kept
        AnsatzProgram(Ansatz.layered("n1", depth)).template()
    again = device.compile(program)
    assert again.count_ops() == first.count_ops()
    assert again.parameters == program.template().circuit.parameters != first.parameters
