import numpy as np
import pytest

from qtabq.ansatz import Ansatz, Rotation
from qtabq.engines import engine_for
from qtabq.engines.chain import engine as conditioning
from qtabq.engines.dense.engine import DenseEngine
from qtabq.engines.draws import RowEvidence
from tests.engines.test_engines import assert_drawn_from, case
from tests.random_circuits import all_values, library_probabilities, random_chain


def random_evidence(ansatz, rng, groups):
    """Each group leaves a register free, fixes its value, or weighs some of its values."""
    which, conditions = np.full((groups, len(ansatz.shape)), -1), []
    for group, register in np.argwhere(rng.random(which.shape) < 0.6):
        size = ansatz.shape[register]
        chances = rng.random(size) * (rng.random(size) < rng.choice([0, 0.6]))
        chances[rng.integers(size)] = 1
        which[group, register] = len(conditions)
        conditions.append(chances)
    return RowEvidence.of(which, conditions), conditions


def interleaved(rng):
    """Bits of two registers in turn and out of order, around a one-hot register."""
    rotations, done = [], []
    for step in [1, 3, (5, 6), 0, 4, (5, 7), 2]:
        for _ in range(3):
            allowed = [q for q in done if isinstance(step, int) or q < 5]
            controls = {int(q): int(rng.integers(2)) for q in rng.permutation(allowed)[:2]}
            build = Rotation.ry if isinstance(step, int) else Rotation.givens
            rotations.append(build(*np.atleast_1d(step).tolist(), controls=controls))
        done.append(step if isinstance(step, int) else step[1])
    return Ansatz("n3,n2,c3", rotations)


@pytest.mark.parametrize("build", [random_chain, interleaved])
@pytest.mark.parametrize("seed", range(15))
def test_each_group_follows_its_enumerated_conditional(seed, build, monkeypatch):
    monkeypatch.setattr(conditioning, "_LARGE_GROUP", 10**9 if seed % 3 else 1)
    ansatz, angles, rng = case(seed, build)
    evidence, conditions = random_evidence(ansatz, rng, 4)
    joint, every = library_probabilities(ansatz, angles), all_values(ansatz)
    for engine in engine_for(ansatz), DenseEngine(ansatz):
        draws = engine.draw_given(angles, evidence, np.full(4, 4000), rng)
        assert draws.exact.all()
        for group, which in enumerate(evidence.which):
            weights = [conditions[c][every[:, r]] for r, c in enumerate(which) if c >= 0]
            expected, rows = (
                np.prod([joint, *weights], axis=0),
                slice(4000 * group, 4000 * group + 4000),
            )
            assert set(draws.found[rows]) == {expected.sum() > 1e-20}
            if draws.found[rows][0]:
                assert_drawn_from(draws.values[rows], ansatz, expected)


def hidden_chain(rng, registers=5):
    """Registers of 3 bits, each controlled by the two before it."""
    rotations = []
    for qubit in range(3 * registers):
        earlier = range(max(0, qubit // 3 * 3 - 6), qubit)
        rotations += [Rotation.ry(qubit), *(Rotation.ry(qubit, controls=[q]) for q in earlier)]
    ansatz = Ansatz(",".join(["n3"] * registers), rotations)
    return ansatz, np.array([rng.normal(0, 0.6) if r.controls else 1.5 for r in rotations])


@pytest.mark.parametrize("seed", range(3))
def test_rows_from_too_few_particles_say_so_and_are_close_to_enumeration(seed):
    rng = np.random.default_rng(seed)
    ansatz, angles = hidden_chain(rng)
    exact = DenseEngine(ansatz).probabilities(angles).reshape(ansatz.shape)
    seen, within = exact.sum(axis=(0, 1, 2, 3)).argmin(), np.array([0, 0, 1, 1, 0.5, 1, 0, 0.2])
    exact = exact[..., seen] * within[:, None, None]
    evidence = RowEvidence.of(np.tile([-1, 0, -1, -1, 1], (6000, 1)), [within, np.eye(8)[seen]])
    draws = engine_for(ansatz).draw_given(angles, evidence, np.ones(6000, int), rng)
    assert draws.found.all() and not draws.exact.any() and (draws.values[:, 4] == seen).all()
    for register in range(4):
        expected = exact.sum(axis=tuple({0, 1, 2, 3} - {register})) / exact.sum()
        shares = np.bincount(draws.values[:, register], minlength=8) / 6000
        assert np.abs(shares - expected).sum() / 2 < 0.03


def test_a_tiny_product_is_possible_and_a_zero_is_not():
    width, rng = 400, np.random.default_rng(0)
    rotations = [*map(Rotation.ry, range(width)), Rotation.ry(width, controls=[0])]
    engine, angles = engine_for(Ansatz(",".join(["n1"] * 401), rotations)), np.full(401, 0.2)
    which = np.tile(np.arange(401), (3, 1))
    which[1, 0], which[2, 0] = 401, -1  # the last qubit is 1 only if the first is
    evidence = RowEvidence.of(which, [*[np.array([0.0, 1.0])] * 401, np.array([1.0, 0.0])])
    draws = engine.draw_given(angles, evidence, np.ones(3, int), rng)  # 1e-800 each
    assert draws.found.tolist() == [True, False, True] and draws.exact.all()
    assert draws.values[2].all()
    assert engine.draw_given(angles, evidence, np.ones(3, int), rng, lenient=True).found.all()
