"""The parts of growth, each against a plain computation."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from sklearn.metrics import mutual_info_score

from qtabq import QuantumSynthesizer, Register
from qtabq.engines.intrinsics import pack_rows
from qtabq.training.growth import split_kernels as kernels
from qtabq.training.growth.column_order import choose_parents, mutual_information, order_by
from qtabq.training.growth.split_model import Parents, SplitModel, gather, overlaps
from qtabq.training.growth.term_search import Prices, TermSearch, backward_select, forward_select
from qtabq.training.growth.variables import Variable, feature_table, splits_of


def variable(values, size, first=0, one_hot=False):
    plain = Variable.of(Register(size, one_hot), np.asarray(values, int), None)
    ordered = np.empty(0) if one_hot else plain.codes.astype(float)
    return replace(plain, first=first, values=ordered)


def bits_of(own):
    values, size = own.codes[own.levels, None], own.register.size
    return (
        values == np.arange(size) if own.register.one_hot else values >> np.arange(size)[::-1] & 1
    )


def holds(literals, bits):
    return ((literals[:, None] == 0) | (literals[:, None] == bits + 1)).all(axis=2)


def ragged(rng, size, rows):
    return variable(rng.choice(rng.choice(2**size, rng.integers(2, 2**size + 1)), rows), size)


def first_split(answers, others, subjects=None):
    own = variable(answers, 1, first=sum(other.register.size for other in others))
    order = own.levels.argsort(stable=True)
    (split,) = splits_of(own)
    model = SplitModel(
        split, Parents([*others, own], order), np.arange(len(order)), own.levels[order]
    )
    return TermSearch(model, Prices(), None if subjects is None else subjects[order])


@pytest.mark.parametrize("seed", range(10))
def test_a_slot_sums_the_rows_of_its_condition(seed):
    rng = np.random.default_rng(seed)
    each = [
        ragged(rng, rng.integers(2, 7), 300),
        variable(rng.integers(0, 4, 300), 5, one_hot=True),
    ]
    parents, numbers = Parents(each, np.arange(300)), rng.normal(size=(2, 320)).astype(np.float32)
    chosen, sums = rng.random(300) < 0.7, np.empty((len(parents.ones), 2))
    rows = pack_rows(chosen[None])[0]
    kernels.slot_sums(rows, *numbers, parents.slots_of_rows, parents.merges, sums)
    inside = holds(parents.literals, np.hstack([bits_of(own) for own in each])) & chosen
    np.testing.assert_allclose(sums[parents.slots], inside @ numbers[:, :300].T, atol=1e-4)


@pytest.mark.parametrize("seed", range(10))
def test_a_split_acts_on_its_own_branches_alone(seed):
    rng = np.random.default_rng(seed)
    own = ragged(rng, rng.integers(2, 7), 400)
    bits, ones = bits_of(own), 0
    for split in splits_of(own):
        low, high = split.edges[:-1, None], split.edges[1:, None]
        inside = (low <= own.levels) & (own.levels < high)
        assert (holds(split.branches, bits) == inside).all()
        assert (holds(split.shared[None], bits)[0] == inside.any(axis=0)).all()
        assert not split.branches[:, split.depth :].any()
        yes = (inside & (own.levels >= split.middles[:, None])).any(axis=0)
        assert (yes == inside.any(axis=0) & bits[:, split.depth]).all()
        ones += yes.sum()
    assert ones == bits.sum()


def test_sums_over_sets_are_matrix_products():
    rng = np.random.default_rng(0)
    flags = rng.random((9, 256)) < rng.random((9, 1))
    flags[0, :130] = False
    sets, by_row, spread = pack_rows(flags), rng.normal(size=256), np.zeros((8, 32), np.float32)
    kernels.spread(sets.view(np.uint32), by_row[:9], spread)
    np.testing.assert_allclose(spread.ravel(), by_row[:9] @ flags, atol=1e-5)
    np.testing.assert_allclose(gather(sets, by_row.astype(np.float32)), flags @ by_row, atol=1e-4)
    assert (overlaps(sets, sets[:4]) == flags.astype(int) @ flags[:4].T).all()


def test_the_likelihoods_derivatives_match_finite_differences():
    angles = np.linspace(-1, 4, 41)

    def terms(angles, yes):
        found = np.empty((2, len(angles)))
        each = [
            kernels.likelihood_terms(np.array([a]), np.array([yes]), 1, *found[:, k : k + 1])
            for k, a in enumerate(angles)
        ]
        return np.array(each), *found

    for yes in (0.0, 1.0):
        (value, slope, curvature), up, down = (terms(angles + h, yes) for h in (0, 1e-5, -1e-5))
        exact = np.abs(np.pi * yes - angles) < 2.8
        chance = np.sin(angles[exact] / 2) ** 2
        np.testing.assert_allclose(value[exact], np.log(chance if yes else 1 - chance), atol=1e-8)
        np.testing.assert_allclose(slope, (up[0] - down[0]) / 2e-5, rtol=1e-5, atol=1e-6)
        np.testing.assert_allclose(curvature, (down[1] - up[1]) / 2e-5, rtol=1e-5)


def test_the_search_finds_planted_terms_and_their_best_angles():
    rng = np.random.default_rng(0)
    others = [variable(rng.integers(0, 8, 8000), 3, first) for first in (0, 3, 6)]
    bits = np.hstack([bits_of(own) for own in others])
    true = 1.0 + 0.6 * bits[:, 0] + 0.7 * bits[:, 0] * bits[:, 3]
    answers = rng.random(8000) < np.sin(true / 2) ** 2
    search = first_split(answers, others)
    search.grow(search.model.literals[:0])
    design = holds(search.model.literals[:, :9], bits).T
    assert np.abs(design @ search.model.angles - true).mean() < 0.04 and design.shape[1] <= 5

    def loss(angles):
        chance = np.sin(design @ angles / 2) ** 2
        return -np.log(np.where(answers, chance, 1 - chance)).sum()

    assert loss(search.model.angles) < minimize(loss, search.model.angles).fun + 0.05
    assert search.model.log_likelihood == pytest.approx(-loss(search.model.angles), abs=0.01)


@pytest.mark.parametrize("visits", [1, 10])
def test_noise_seldom_pays_for_a_term_however_often_it_is_repeated(visits):
    rng, found = np.random.default_rng(0), 0
    for _ in range(30):
        others = [variable(rng.integers(0, 32, 300).repeat(visits), 5, 5 * k) for k in range(6)]
        subjects = np.arange(300).repeat(visits)
        search = first_split((rng.random(300) < 0.5).repeat(visits), others, subjects)
        search.grow(search.model.literals[:0])
        assert search.design_effect == pytest.approx(visits, rel=0.01)
        found += len(search.model.angles) - 1
    assert found <= 4


def test_stepwise_selection_matches_least_squares():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 8))
    x[:, 7] = x[:, 1] + x[:, 4]
    y = x[:, 1] - x[:, 2] + rng.normal(size=500)
    assert sorted(forward_select(x.T @ x, x.T @ y, np.full(8, 5.0), 8)) == [1, 2]
    x = x[:, :7]
    inverse = np.linalg.inv(x.T @ x)
    kept, weights = backward_select(inverse, inverse @ x.T @ y, np.full(7, 5.0))
    assert np.flatnonzero(kept).tolist() == [1, 2]
    np.testing.assert_allclose(weights, np.linalg.lstsq(x[:, kept], y)[0])


def test_mutual_information_is_scikit_learns_less_chance():
    rng = np.random.default_rng(0)
    a = rng.integers(0, 4, 5000)
    b, c = (a + (rng.random(5000) < 0.3)) % 4, rng.integers(0, 4, 5000)
    found = mutual_information([variable(x, 4, one_hot=True) for x in (c, a, b)])
    assert found[1, 2] == found[2, 1] == pytest.approx(mutual_info_score(a, b) - 1 / 10_000)
    assert found[0, 1] == pytest.approx(mutual_info_score(a, c) - 9 / 10_000)
    assert order_by(found, np.array([0, 0, 0]))[-1] == 0
    assert order_by(found, np.array([0, 2, 1])) == [0, 2, 1]


def test_parents_include_a_column_that_only_matters_beside_others():
    rng = np.random.default_rng(0)
    signal, offset = rng.normal(size=(2, 4000))
    noisy = [signal + offset + rng.normal(0, 0.1, 4000) for _ in range(5)]
    each = [variable(pd.qcut(x, 16, labels=False), 4) for x in (offset, *noisy, signal)]
    tables = [feature_table(own) for own in each]
    assert 0 in list(choose_parents(each, tables, mutual_information(each), [4] * 7))[-1]


def test_the_history_ends_at_the_circuits_own_log_likelihood(penguins):
    model = QuantumSynthesizer(private=False, random_state=0).fit(penguins)
    last = model.history_["log_likelihood"].iloc[-1]
    assert last == pytest.approx(model.score(penguins), abs=0.02)
