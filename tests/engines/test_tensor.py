import numpy as np
import pytest
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import efficient_su2, n_local, real_amplitudes
from qiskit.quantum_info import Statevector
from qiskit_aer import AerSimulator

from benchmarks.wide_circuits import staircases
from qtabq import Ansatz
from qtabq.ansatz import Rotation
from qtabq.ansatz.plain import PHASE, standard_gates
from qtabq.engines import engine_for
from qtabq.engines.dense.engine import DenseEngine
from qtabq.engines.draws import RowEvidence
from qtabq.engines.tensor.engine import TensorEngine
from qtabq.errors import TooLargeError
from tests.engines.test_engines import assert_drawn_from, assert_marginals, case
from tests.own_circuits import CIRCUITS, iqp, one_gate
from tests.random_circuits import all_values, random_ansatz


def scrambled(rng):
    """Any gates between any qubits, of which two are hidden, and a register that they break."""
    circuit, t = QuantumCircuit(7, 5), iter(ParameterVector("t", 99))
    for qubit in range(7):
        circuit.ry(next(t), qubit)
    for name in rng.choice(sorted(set(standard_gates()) - {PHASE}), 10):
        gate = standard_gates()[name]
        on = rng.permutation(7)[: gate.num_qubits].tolist()
        circuit.append(gate.base_class(*(next(t) for _ in gate.params)), on)
    circuit.measure(rng.permutation(7)[:5].tolist(), range(5))
    return Ansatz.from_circuit(circuit, "n2,c2,n1")


def assert_like_dense(ansatz, angles, rng):
    engine, dense, values = TensorEngine(ansatz), DenseEngine(ansatz), all_values(ansatz)
    found, expected = (np.exp(own.log_probabilities(angles, values)) for own in (engine, dense))
    np.testing.assert_allclose(found, expected, atol=1e-12)
    rows = values[expected > 1e-6]
    weights = rng.normal(size=len(rows))
    ours, theirs = (own.log_likelihood(angles, rows, weights) for own in (engine, dense))
    np.testing.assert_allclose(np.hstack(ours), np.hstack(theirs), rtol=1e-5, atol=1e-5)
    return engine, dense, expected


@pytest.mark.parametrize("build", [random_ansatz, scrambled])
@pytest.mark.parametrize("seed", range(15))
def test_everything_matches_the_dense_engine(seed, build):
    ansatz, angles, rng = case(seed, build)
    engine, dense, expected = assert_like_dense(ansatz, angles, rng)
    chosen = rng.permutation(len(ansatz.shape))[: seed % 3].tolist()
    evidence = {r: rng.choice([0.0, 0.2, 0.9, 0.9], ansatz.shape[r]) for r in chosen}
    for register, accept in evidence.items():
        expected = expected * accept[all_values(ansatz)[:, register]]
    proposal = engine.condition(angles, evidence)
    assert proposal.bound == pytest.approx(expected.sum(), abs=1e-12)
    if expected.sum() > 1e-9:
        assert_drawn_from(proposal.draw(5000, rng), ansatz, expected)
    means = dense.probabilities(angles) @ dense.bits(np.arange(dense.num_states))
    np.testing.assert_allclose(engine.shots(angles, 5000, rng).mean(axis=0), means, atol=0.035)
    groups = [[r] for r in range(len(ansatz.shape))] + [
        [len(ansatz.shape) - 1, 0][: len(chosen) or 1]
    ]
    (ours, back), (theirs, forth) = (own.marginals(angles, groups) for own in (engine, dense))
    for own, wanted in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(own, wanted, atol=1e-12)
    slopes = [rng.normal(size=own.shape) for own in ours]
    np.testing.assert_allclose(back(slopes), forth(slopes), atol=1e-10)


def test_marginals_of_the_papers_circuit_follow_its_probabilities():
    ansatz, angles, rng = case(0, lambda _: Ansatz.layered("n4,c4,c3,c3", 3))
    oracle = lambda a: DenseEngine(ansatz).probabilities(a).reshape(ansatz.shape)  # noqa: E731
    assert_marginals(TensorEngine(ansatz), angles, oracle, rng)


def test_every_standard_gate_and_usual_circuit_matches_the_dense_engine():
    circuits = [one_gate(name) for name in standard_gates() if name != PHASE]
    for circuit in [*circuits, *(build() for build in CIRCUITS.values())]:
        assert_like_dense(*case(0, lambda _, own=circuit: Ansatz.from_circuit(own)))


def shuffled(circuit):
    order = np.random.default_rng(0).permutation(circuit.num_qubits).tolist()
    return QuantumCircuit(circuit.num_qubits).compose(circuit, order)


@pytest.mark.parametrize(
    ("circuit", "bond"),
    [
        (Ansatz.layered("n40,c9,c30,c9,c9,c9", 4), 16),
        (Ansatz.layered("n40,c9,c30,c9,c9,c9", 4, wiring="chain"), 16),
        (staircases(30, 3), 8),
        (shuffled(real_amplitudes(30, reps=3, entanglement="linear")), 8),
        (efficient_su2(30, reps=2, entanglement="circular"), 16),
        (shuffled(real_amplitudes(30, reps=3, entanglement="full")), 8),
        (n_local(30, "ry", "cz", "full", reps=2), 4),
        (real_amplitudes(30, reps=2, skip_final_rotation_layer=True).inverse(), 2),
    ],
)
def test_the_bond_dimension_is_the_rank_of_the_state(circuit, bond):
    ansatz = circuit if isinstance(circuit, Ansatz) else Ansatz.from_circuit(circuit)
    engine = TensorEngine(ansatz)
    spectra = engine.state(case(0, lambda _: ansatz)[1]).schmidt_values()
    assert engine.sites.bonds.max() == bond == max((own > 1e-12).sum() for own in spectra)
    np.testing.assert_allclose([own @ own for own in spectra], 1)


@pytest.mark.parametrize("seed", range(40))
def test_what_cancels_leaves_the_distribution_as_it_is(seed):
    rng, circuit = np.random.default_rng(seed), QuantumCircuit(6)
    t = iter(ParameterVector("t", 99))
    kinds = [["cx"], ["cz"], ["cx", "cz", "x", "z", "h", "swap", "ccx", "s", "sdg", "sx", "sxdg"]]
    for names in rng.permutation(3):
        for qubit in rng.permutation(6)[:4].tolist():
            circuit.ry(next(t), qubit)
        gates = [standard_gates()[name] for name in rng.choice(kinds[names], 14)]
        steps = [(gate, rng.permutation(6)[: gate.num_qubits].tolist()) for gate in gates]
        undone = [(gate.inverse(), on) for gate, on in steps[::-1][: seed % 4 * 3]]
        for gate, on in steps + undone:
            circuit.append(gate, on)
    circuit.compose(efficient_su2(6, reps=0), inplace=True)
    ansatz, angles, _ = case(seed, lambda _: Ansatz.from_circuit(circuit))
    expected = Statevector(circuit.assign_parameters(angles).reverse_bits()).probabilities()
    found = TensorEngine(ansatz).log_probabilities(angles, all_values(ansatz))
    np.testing.assert_allclose(np.exp(found), expected, atol=1e-12)


def test_schmidt_values_match_statevector():
    ansatz, angles, _ = case(0, lambda _: Ansatz.layered("n6", 2))
    state = Statevector(ansatz.circuit(angles, measure=False)).data
    for cut, own in enumerate(TensorEngine(ansatz).state(angles).schmidt_values(), 1):
        expected = np.linalg.svd(state.reshape(-1, 1 << cut), compute_uv=False)
        np.testing.assert_allclose(own, expected[: len(own)], atol=1e-12)
        assert own @ own == pytest.approx(1)


@pytest.mark.parametrize(
    "ansatz",
    [Ansatz.layered("n30,c6,c8,c4", 2, wiring="chain"), Ansatz.from_circuit(staircases(50, 2))],
)
def test_wide_circuits_match_aers_matrix_product_state(ansatz):
    _, angles, rng = case(0, lambda _: ansatz)
    engine = engine_for(ansatz)
    values = engine.sample(angles, 20, rng)
    circuit = transpile(ansatz.circuit(angles, measure=False), basis_gates=["u", "cx"])
    circuit.save_matrix_product_state()
    exact = {"matrix_product_state_truncation_threshold": 1e-24}
    result = AerSimulator(method="matrix_product_state", **exact).run(circuit).result()
    sites, weights = result.data()["matrix_product_state"]
    expected = []
    for bits in ansatz.to_bits(values).astype(int):
        vector = np.ones(1)
        for site, bit, weight in zip(sites, bits, [*weights, 1], strict=True):
            vector = vector @ site[bit] * weight
        expected.append(2 * np.log(abs(vector[0])))
    np.testing.assert_allclose(engine.log_probabilities(angles, values), expected, atol=1e-3)


def test_a_thousand_qubits_do_not_underflow():
    ansatz = Ansatz.from_circuit(real_amplitudes(1200, reps=1, entanglement="linear"))
    angles = np.repeat([0, np.pi / 2], 1200)
    values = (engine := engine_for(ansatz)).sample(angles, 3, np.random.default_rng(0))
    np.testing.assert_allclose(engine.log_probabilities(angles, values), -1200 * np.log(2))


def test_each_row_is_drawn_given_its_own_evidence():
    ansatz = Ansatz(
        "n1,n1,c3", [Rotation.ry(0), Rotation.ry(1, controls=[0]), Rotation.givens(2, 3)]
    )
    angles, rng = np.array([1.0, np.pi, 1.0]), np.random.default_rng(0)  # the second is the first
    which = np.array([[-1, 1, -1], [1, 0, -1], [0, -1, 2]])
    evidence = RowEvidence.of(which, [np.array([1.0, 0]), np.array([0, 1.0]), np.eye(3)[2]])
    strict, lenient = (
        TensorEngine(ansatz).draw_given(angles, evidence, np.array([9, 1, 1]), rng, lenient=own)
        for own in (False, True)
    )
    assert strict.values[:9, :2].all()
    assert strict.exact.all()
    assert strict.found.tolist() == [True] * 9 + [False, False]
    assert lenient.found.tolist() == [True] * 10 + [False]  # no gate reaches the last value
    assert lenient.values[9, :2].tolist() == [1, 0]
    assert not lenient.exact[9]


def test_a_circuit_that_is_too_entangled_is_refused_with_its_cut():
    pairs = [(a, b) for a in range(40) for b in range(a)]
    with pytest.raises(TooLargeError, match=r"1,048,576 at the cut between qubit 19 and qubit 20"):
        engine_for(Ansatz.from_circuit(iqp(40, pairs)))


def test_the_cheapest_engine_is_chosen():
    assert isinstance(engine_for(Ansatz.layered("n6,c4", 4)), DenseEngine)
    assert isinstance(engine_for(Ansatz.layered("n22", 3)), TensorEngine)
    assert isinstance(engine_for(Ansatz.layered("n16", 12)), DenseEngine)
