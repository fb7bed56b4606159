import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from qtabq.evaluation import evaluate
from qtabq.evaluation.scores.regression import compare_coefficients, fit_logistic
from qtabq.evaluation.tables import Comparison
from tests.evaluation.tables import related, visits


def regression(real, synthetic, target, subject=False):
    tables = Comparison.read(real, synthetic, None, subject=subject)
    rng = np.random.default_rng(0)
    return compare_coefficients(tables.coder, target, tables.real, tables.synthetic, rng)


def design(table, terms):
    """Build each term from its name."""
    columns = {}
    for term in terms:
        name, _, label = term.removesuffix(" is missing").partition(" = ")
        if label or term.endswith("missing"):
            columns[term] = table[name].astype(str) == label if label else table[name].isna()
        else:
            columns[term] = table[name]
    return sm.add_constant(pd.DataFrame(columns).astype(float))


def assert_like(found, side, fitted):
    expected = np.c_[fitted.params, fitted.conf_int()][1:]
    assert found[[side, f"{side}_low", f"{side}_high"]].to_numpy() == pytest.approx(expected, 1e-4)


@pytest.mark.parametrize(("target", "model"), [("y", sm.OLS), ("flag", sm.Logit)])
def test_coefficients_and_intervals_are_statsmodels(target, model):
    tables = {"real": related(400, 0), "synthetic": related(300, 1)}
    for table in tables.values():
        table.loc[::7, "x"] = np.nan
    found, fits = regression(*tables.values(), target).coefficients, {}
    assert len(found) == 5
    for side, table in tables.items():
        inputs = design(table, found.index).fillna(tables["real"]["x"].mean())
        fits[side] = model(table[target].astype(float), inputs).fit(disp=False)
        assert_like(found, side, fits[side])
    distance = (fits["synthetic"].params - fits["real"].params) / fits["real"].bse
    assert found["distance"].to_numpy() == pytest.approx(distance[1:].to_numpy(), abs=1e-4)


def test_errors_are_clustered_by_subject():
    table = visits(80, 0)
    found = regression(table, table, "pulse", "patient").coefficients
    options = {"cov_type": "cluster", "cov_kwds": {"groups": table["patient"]}, "use_t": True}
    assert_like(found, "real", sm.OLS(table["pulse"], design(table, found.index)).fit(**options))


def test_what_cannot_be_estimated_is_left_out_or_missing():
    real = related(300, 0).assign(twice=lambda t: 2 * t["x"])
    found = regression(real, real.assign(twice=real["y"], flag=True), "y")
    assert "twice" not in found.coefficients.index
    assert found.coefficients["synthetic"].isna().sum() == 1
    assert "cannot estimate 1 of them" in found.describe()
    assert regression(real.assign(flag=real["x"] > 0), real, "flag") is None
    wide = np.random.default_rng(0).normal(size=(10, 20))
    assert regression(wide, wide, 0) is None


def test_the_plot_shows_both_coefficients_on_the_users_axes():
    real = related(200, 0)[["x", "y"]]
    report, ax = evaluate(real, real.assign(y=real["y"] / 2), target="y"), Figure().subplots()
    assert report.plot_coefficients(ax=ax) is ax.figure
    slope = np.polyfit(real["x"], real["y"], 1)[0] * real["x"].std(ddof=0)
    drawn = [bars[0].get_xdata()[0] for bars in ax.containers]
    assert drawn == pytest.approx([slope, slope / 2])
    with pytest.raises(ValueError, match="2 panels, but ax holds 1"):
        report.plot_pairs(ax=ax)


@pytest.mark.parametrize("rows", [60, 30_000])  # one block of the design, and several
@pytest.mark.parametrize("separated", [False, True])
def test_the_logistic_fit_matches_scikit_learn(rows, separated):
    rng = np.random.default_rng(rows)
    design = np.vstack([np.ones(rows), rng.standard_t(3, (3, rows)), np.arange(rows) % 10 == 0])
    answers = rng.random(rows) < expit([-1, 1, -0.5, 0, 0] @ design)
    answers |= separated & (design[-1] == 1)

    values, information = fit_logistic(design, answers, 1e-3)

    oracle = LogisticRegression(C=1e3, fit_intercept=False, solver="newton-cholesky", tol=1e-12)
    np.testing.assert_allclose(values, oracle.fit(design.T, answers).coef_[0], atol=1e-5)
    variances = oracle.predict_proba(design.T).prod(axis=1)
    expected = (design * variances) @ design.T + 1e-3 * np.eye(5)
    np.testing.assert_allclose(information, expected, rtol=1e-3, atol=1e-6)
