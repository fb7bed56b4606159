import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from qtabq.evaluation.scores.regression import fit_logistic


@pytest.mark.parametrize("rows", [60, 30_000])  # one block of the design, and several
@pytest.mark.parametrize("separated", [False, True])
def test_the_fit_matches_scikit_learn(rows, separated):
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
