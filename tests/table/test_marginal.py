import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import ks_2samp

from qtabq.table.encoding.grid import Grid
from qtabq.table.inference.marginal_fitting import fit_marginal
from qtabq.table.privacy import Population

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
