import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import ks_2samp

from qtabq.table.columns.marginal_fitting import fit_marginal, tame_extremes
from qtabq.table.columns.scales import Grid
from qtabq.table.thresholds import Population

SHARES = (np.arange(20_000) + 0.5) / 20_000


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.lists(st.integers(-50, 50) | st.integers(-(10**6), 10**6), min_size=3, max_size=80))
def test_a_rare_extreme_never_comes_out(numbers):
    values = np.array(numbers, float)
    drawn = Grid(1.0).nearest(fit_marginal(values, Grid(1.0), Population()).quantile(SHARES))
    assert values.min() <= drawn.min() <= drawn.max() <= values.max()
    if np.ptp(values) > 1:
        for extreme in (values.min(), values.max()):
            assert extreme not in drawn or (values == extreme).sum() >= 3


@pytest.mark.parametrize("rows", [100, 3000, 100_000])
def test_the_distribution_and_its_mean_survive(rows):
    values = np.random.default_rng(rows).lognormal(size=rows)
    marginal = fit_marginal(values, Grid(), Population())
    drawn = marginal.quantile(SHARES)
    assert ks_2samp(values, drawn).statistic < 6 / rows + 1e-3
    assert drawn.mean() == pytest.approx(values.mean(), rel=0.03)
    assert not np.isin(marginal.points, values).any()
    np.testing.assert_allclose(marginal.share_below(drawn), SHARES, atol=3 / rows)


def stored(values, **population):
    return fit_marginal(values, Grid(), Population(**population))


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("outliers", [1, 2, 4])
@pytest.mark.parametrize("rows", [15, 600])
def test_an_outlier_leaves_no_trace(rows, outliers, sign):
    usual = np.random.default_rng(rows).normal(size=rows)
    one, other = (
        stored(np.append(usual, sign * size * np.arange(1, outliers + 1))) for size in (1e3, 1e9)
    )
    np.testing.assert_allclose(one.points, other.points)
    assert np.abs(one.points).max() < (1.5 if rows > 100 else 4) * np.abs(usual).max()


def test_one_subjects_extreme_visits_leave_no_trace():
    rng, subjects = np.random.default_rng(0), np.arange(800) // 8
    values = rng.normal(size=800)
    one, other = (stored(values + x * (subjects == 7), subjects=subjects) for x in (1e3, 1e9))
    np.testing.assert_allclose(one.points, other.points)
    assert one.points.max() < 1.5 * values.max()


@pytest.mark.parametrize("law", ["lognormal", "pareto"])
def test_a_long_tail_survives(law):
    rng, ratios = np.random.default_rng(1), []
    for _ in range(30):
        values = rng.lognormal(0, 1.5, 2000) if law == "lognormal" else rng.pareto(1.5, 2000)
        drawn = stored(values).quantile(SHARES)
        ratios.append([drawn.mean() / values.mean(), drawn.max() / np.sort(values)[-3]])
    assert (np.median(ratios, axis=0) > 0.95).all()


def test_a_value_of_one_subject_in_many_rows_is_not_kept():
    subjects = np.arange(900) // 9
    own = np.random.default_rng(2).lognormal(size=100)
    assert not np.isin(own, stored(own[subjects], subjects=subjects).points).any()


def test_weights_shape_the_distribution_but_pass_no_threshold():
    values = np.random.default_rng(3).normal(size=3000)
    weights = np.where(values > 0, 3.0, 1.0)
    weights[0] = 50
    marginal = stored(values, weights=weights)
    expected = [np.average(values < x, weights=weights) for x in (-1, 0, 1)]
    np.testing.assert_allclose(marginal.share_below(np.array([-1, 0, 1])), expected, atol=0.01)
    assert len(marginal.points) == len(stored(values).points)


def test_nobody_has_over_a_third_of_a_stored_mean():
    values = np.array([1.0, 2.0, 4.5, 7.0, 20.0])
    marginal = fit_marginal(values, Grid(), Population(weights=np.array([1, 1, 1000, 1, 1.0])))
    others = tame_extremes(values, None, 0.0)[[0, 1, 3, 4]]
    assert marginal.points == pytest.approx([4.5 / 3 + 2 * others.mean() / 3])


def test_a_measurement_with_a_sparse_tail_is_no_list_of_codes():
    rng = np.random.default_rng(0)
    values = np.append(rng.normal(4300, 50, 2400), rng.uniform(1400, 4000, 300)).round()
    mean, _ = fit_marginal(values, Grid(1.0), Population()).moments()
    assert mean == pytest.approx(values.mean(), abs=values.std() / 100)


def test_subjects_with_many_rows_are_not_spread_towards_those_with_few():
    own = np.array([1.1, 1.3, 1.6, 1.8, 1.9, 6.2, 7.1, 7.7, 8.4, 9.3])
    subjects = np.repeat(np.arange(10), [40] * 5 + [1] * 5)
    values = own[subjects]
    marginal = fit_marginal(values, Grid(0.01), Population(subjects=subjects))
    assert marginal.moments()[0] == pytest.approx(values.mean(), abs=0.1)
    assert not np.isin(own, marginal.points).any()
