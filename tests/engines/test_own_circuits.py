import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector

from qtabq import Ansatz
from qtabq.ansatz.formulas import FUNCTIONS
from qtabq.ansatz.gate_angles import UndefinedAngleError
from qtabq.ansatz.plain import PHASE, standard_gates
from qtabq.circuits import AnsatzProgram, shift_rule
from qtabq.engines.dense.engine import DenseEngine
from tests.own_circuits import CIRCUITS, born, one_gate, slope, stirred

GATES = [name for name in standard_gates() if name != PHASE]


def check(circuit, measured=None):
    """Compare the engine, its gradient, the shift rule and both templates with Qiskit."""
    rng, ansatz = np.random.default_rng(0), Ansatz.from_circuit(circuit)
    engine, rule = DenseEngine(ansatz), shift_rule(ansatz)
    angles, loss = rng.uniform(-3, 3, ansatz.num_angles), rng.normal(size=engine.num_states)
    probabilities, pullback = engine.differentiate(angles)
    np.testing.assert_allclose(probabilities, born(circuit, angles, measured), atol=1e-10)
    expected = slope(lambda a: engine.probabilities(a) @ loss, angles)
    np.testing.assert_allclose(pullback(loss), expected, atol=1e-6)
    shifted = DenseEngine(rule.ansatz)
    means = [shifted.probabilities(row) @ loss for row in rule.gate_angles(angles) + rule.shifts]
    np.testing.assert_allclose(rule.gradient(angles, np.array(means)), expected, atol=1e-6)
    for fractional in False, True:
        template = AnsatzProgram(ansatz).template(fractional=fractional)
        assert template.key == AnsatzProgram(rule.ansatz).template(fractional=fractional).key
        found = born(template.circuit, template.angle_map(angles[None])[0], measured)
        np.testing.assert_allclose(found, probabilities, atol=1e-10)


@pytest.mark.parametrize("name", GATES)
def test_every_standard_gate_is_exact(name):
    check(one_gate(name))


@pytest.mark.parametrize("name", CIRCUITS)
def test_researchers_circuits_are_exact(name):
    check(CIRCUITS[name]())


@pytest.mark.parametrize("seed", range(12))
def test_random_circuits_survive_the_reordering_of_commuting_gates(seed):
    rng, t = np.random.default_rng(seed), ParameterVector("t", 3)
    circuit = QuantumCircuit(int(rng.integers(3, 10)))
    circuit.ry(t[0], 0)
    names = [
        "rx",
        "ry",
        "rz",
        "h",
        "x",
        "cx",
        "cz",
        "swap",
        "cry",
        "cp",
        "rxx",
        "ryy",
        "rzx",
        "ccx",
    ]
    for name in rng.choice(names, 50):
        gate = standard_gates()[name]
        angles = [t[int(rng.integers(3))] + rng.normal() for _ in gate.params]
        qubits = rng.permutation(circuit.num_qubits)[: gate.num_qubits].tolist()
        circuit.append(gate.base_class(*angles), qubits)
    check(circuit)


@pytest.mark.parametrize("name", [*FUNCTIONS, "__neg__"])
def test_every_function_of_an_expression_is_exact(name):
    circuit, (a, b) = stirred(1), ParameterVector("t", 2)
    inner = 0.6 + 0.3 * (a * b).sin()
    circuit.ry(getattr(inner, name)() * b + 2**a, 0)
    circuit.rx(-1 / -((b * b + 1) / (a * a + 1)) + inner**b, 0)  # Qiskit prints it as -1/-x/y
    check(circuit)


def test_measurements_choose_the_qubits_and_their_order():
    circuit = QuantumCircuit(5, 4).compose(CIRCUITS["efficient_su2"]())
    circuit.measure([4, 0, 2], [0, 3, 1])
    check(circuit, [4, 2, 0])


def test_broken_one_hot_registers_are_states_that_no_condition_allows():
    circuit, rng = CIRCUITS["efficient_su2"](), np.random.default_rng(0)
    engine = DenseEngine(Ansatz.from_circuit(circuit, "n2,c3"))
    angles = rng.normal(size=circuit.num_parameters)
    whole = born(circuit, angles).reshape(4, 8)[:, [0b100, 0b010, 0b001]]
    values = np.argwhere(whole)
    np.testing.assert_allclose(np.exp(engine.log_probabilities(angles, values)), whole.ravel())
    broken = engine.sample(angles, 20_000, rng)[:, 1] == -1
    assert broken.mean() == pytest.approx(1 - whole.sum(), abs=0.015)
    proposal = engine.condition(angles, {0: np.array([0, 0, 1, 0])})
    assert proposal.bound == pytest.approx(whole[2].sum())
    shares = np.bincount(proposal.draw(20_000, rng)[:, 1]) / 20_000
    np.testing.assert_allclose(shares, whole[2] / whole[2].sum(), atol=0.015)


def test_an_undefined_expression_is_named():
    circuit, (t,) = QuantumCircuit(1), ParameterVector("t", 1)
    circuit.ry(t**0.5, 0)
    engine = DenseEngine(Ansatz.from_circuit(circuit))
    with pytest.raises(UndefinedAngleError, match=r"t\[0\]\*\*0.5 has no real value"):
        engine.probabilities([-1.0])
    with pytest.raises(UndefinedAngleError, match="no real derivative"):
        engine.differentiate([0.0])[1](np.ones(2))
