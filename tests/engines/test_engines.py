import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.stats import chisquare

from qtabq.ansatz import Ansatz, Rotation
from qtabq.engines import engine_for
from qtabq.engines.chain import engine as chain
from qtabq.engines.chain.engine import ChainEngine
from qtabq.engines.dense import engine as dense
from qtabq.engines.dense import passes, plan
from qtabq.engines.dense.engine import DenseEngine
from tests.random_circuits import all_values, library_probabilities, random_ansatz, random_chain


def case(seed, build):
    rng = np.random.default_rng(seed)
    ansatz = build(rng)
    return ansatz, rng.uniform(-np.pi, np.pi, ansatz.num_angles), rng


def assert_drawn_from(values, ansatz, probabilities):
    counts = np.bincount(np.ravel_multi_index(values.T, ansatz.shape), minlength=len(probabilities))
    expected = probabilities / probabilities.sum() * len(values)
    assert counts[expected < 1e-9].sum() == 0
    common = expected >= 10
    if common.sum() > 1:
        expected = expected[common] * counts[common].sum() / expected[common].sum()
        assert chisquare(counts[common], expected).pvalue > 1e-5


@pytest.mark.parametrize("build", [random_ansatz, random_chain])
@pytest.mark.parametrize("seed", range(25))
def test_probabilities_match_statevector(seed, build):
    ansatz, angles, _ = case(seed, build)
    expected = library_probabilities(ansatz, angles)
    assert expected.sum() == pytest.approx(1)
    np.testing.assert_allclose(DenseEngine(ansatz).probabilities(angles), expected, atol=1e-10)
    logs = engine_for(ansatz).log_probabilities(angles, all_values(ansatz))
    np.testing.assert_allclose(np.exp(logs), expected, atol=1e-10)


@pytest.mark.parametrize("wiring", ["star", "chain"])
@pytest.mark.parametrize("layout", ["n6,c4", "n5,c6,c4", "n12,c3", "n3", "c3,c3,c2", "n1,c5"])
def test_layered_circuits_match_statevector(layout, wiring):
    ansatz, angles, _ = case(0, lambda _: Ansatz.layered(layout, 2, wiring=wiring))
    expected = library_probabilities(ansatz, angles)
    np.testing.assert_allclose(DenseEngine(ansatz).probabilities(angles), expected, atol=1e-10)


@pytest.mark.parametrize(
    "build", [random_ansatz, random_chain, lambda _: Ansatz.layered("n7,c3", 2)]
)
@pytest.mark.parametrize("seed", range(10))
def test_gradient_matches_finite_differences(seed, build):
    ansatz, angles, rng = case(seed, build)
    engine = engine_for(ansatz)
    values, weights = engine.sample(angles, 100, rng), rng.normal(size=100)
    expected = approx_fprime(angles, lambda a: weights @ engine.log_probabilities(a, values), 1e-7)
    value, gradient = engine.log_likelihood(angles, values, weights)
    assert value == pytest.approx(weights @ engine.log_probabilities(angles, values), abs=1e-6)
    np.testing.assert_allclose(gradient, expected, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("build", [random_ansatz, random_chain])
@pytest.mark.parametrize("seed", range(10))
def test_samples_follow_the_born_distribution(seed, build):
    ansatz, angles, rng = case(seed, build)
    values = engine_for(ansatz).sample(angles, 50_001, rng)
    assert len(values) == 50_001
    assert_drawn_from(values, ansatz, library_probabilities(ansatz, angles))


@pytest.mark.parametrize("room", [0, 20, 1 << 20])
@pytest.mark.parametrize("seed", range(12))
def test_conditional_draws_follow_the_true_conditional(seed, room, monkeypatch):
    monkeypatch.setattr(chain, "_MAX_ENUMERATED_ENTRIES", room)
    ansatz, angles, rng = case(seed, random_chain)
    chosen = rng.permutation(len(ansatz.shape))[:2].tolist()
    evidence = {register: rng.random(ansatz.shape[register]) for register in chosen}
    expected = library_probabilities(ansatz, angles)
    for register, accept in evidence.items():
        expected = expected * accept[all_values(ansatz)[:, register]]
    for engine in (engine_for(ansatz), DenseEngine(ansatz)):
        proposal = engine.condition(angles, evidence)
        values = proposal.draw(50_000, rng)
        assert_drawn_from(values, ansatz, expected)
        assert proposal.bound * len(values) / 50_000 == pytest.approx(expected.sum(), abs=0.01)


def test_only_circuits_without_interference_are_chains():
    assert isinstance(engine_for(random_chain(np.random.default_rng(1))), ChainEngine)
    reused = Ansatz("n2", [Rotation.ry(0), Rotation.ry(1, controls=[0]), Rotation.ry(0)])
    assert isinstance(engine_for(reused), DenseEngine)


def test_a_state_too_large_is_refused():
    with pytest.raises(ValueError, match=r"2\^42 valid states"):
        DenseEngine(Ansatz.layered("n40,c4"))


def test_threads_give_the_same_gradient(monkeypatch):
    ansatz, angles, rng = case(0, lambda _: Ansatz.layered("n13,c3", 1))
    slopes = rng.normal(size=3 << 13)
    probabilities, pullback = DenseEngine(ansatz).differentiate(angles)
    monkeypatch.setattr(dense, "_THREADED_STATES", 1)
    monkeypatch.setattr(plan, "_SHARED_RUN", 64)
    monkeypatch.setattr(passes, "_SHARED_STEP", 256)
    threaded, threaded_pullback = DenseEngine(ansatz).differentiate(angles)
    np.testing.assert_allclose(threaded, probabilities, atol=1e-14)
    np.testing.assert_allclose(threaded_pullback(slopes), pullback(slopes), atol=1e-12)
    with pytest.raises(RuntimeError, match="used up"):
        pullback(slopes)


def test_threads_change_no_shot_and_no_angle(monkeypatch):
    import pandas as pd
    from numba import config

    from qtabq import QuantumSynthesizer

    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(12_000, 3)).cumsum(axis=1))
    found = []
    for threads in 1, 3:
        monkeypatch.setattr(config, "NUMBA_NUM_THREADS", threads)
        model = QuantumSynthesizer(random_state=0).fit(table)
        rows = model.sample(40_000, random_state=0)
        found.append(np.r_[model.angles_, rows.to_numpy().ravel(), model.score_samples(rows)])
    np.testing.assert_array_equal(*found)


@pytest.mark.parametrize("seed", range(40))
def test_joining_turns_changes_no_probability_and_no_gradient(seed, monkeypatch):
    def build(rng):
        turns = [Rotation.ry(int(q)) for q in rng.integers(3, size=8)]
        mixed = [*turns, *Ansatz.layered("n3,c3", 2).rotations]
        mixed += [Rotation("ry", (1,), ((0, 0),)), Rotation("ry", (2,), ((4, 1),))]
        return Ansatz("n3,c3", [mixed[i] for i in rng.permutation(len(mixed))])

    ansatz, angles, rng = case(seed, build)
    slopes = rng.normal(size=24)
    expected = DenseEngine(ansatz).differentiate(angles)[1](slopes)
    monkeypatch.setattr(dense, "_JOINED_STATES", 0)
    engine = DenseEngine(ansatz)
    probabilities, pullback = engine.differentiate(angles)
    assert len(engine._plan.angles.owners) > ansatz.num_angles
    np.testing.assert_allclose(probabilities, library_probabilities(ansatz, angles), atol=1e-10)
    np.testing.assert_allclose(pullback(slopes), expected, atol=1e-10)


def assert_marginals(engine, angles, probabilities, rng):
    """`probabilities(angles)` gives the oracle's, with an axis for each register."""
    count = len(engine.ansatz.shape)
    groups = [rng.permutation(count)[:size].tolist() for size in (1, 1, 2, 3)]
    found, pullback = engine.marginals(angles, groups)
    slopes = [rng.normal(size=own.shape) for own in found]

    def expected(angles):
        joint = probabilities(angles)
        return [np.einsum(joint, range(count), group) for group in groups]

    def loss(angles):
        return sum((own * x).sum() for own, x in zip(slopes, expected(angles), strict=True))

    for own, wanted in zip(found, expected(angles), strict=True):
        np.testing.assert_allclose(own, wanted, atol=1e-10)
    step = 1e-5 * rng.normal(size=len(angles))
    change = (loss(angles + step) - loss(angles - step)) / 2
    assert pullback(slopes) @ step == pytest.approx(change, abs=1e-11)


@pytest.mark.parametrize("build", [random_ansatz, random_chain])
@pytest.mark.parametrize("seed", range(8))
def test_marginals_and_their_gradient_match_statevector(seed, build):
    ansatz, angles, rng = case(seed, build)
    oracle = lambda angles: library_probabilities(ansatz, angles).reshape(ansatz.shape)  # noqa: E731
    assert_marginals(engine_for(ansatz), angles, oracle, rng)
