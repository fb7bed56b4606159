"""Logistic regression by Newton's method, in few steps even where a term separates the classes."""

from collections.abc import Callable

import numpy as np

_MOST_STEPS = 100  # far more than convergence takes
_MOST_RESIZINGS = 30  # of one step, by a factor of two each
# Newton's decrement is the squared distance to the optimum, in standard errors. Within `_NEAR`,
# whole steps are safe, and rounding would mislead a comparison of losses.
_NEAR, _CONVERGED = 1e-6, 1e-12
_BLOCK_CELLS = 100_000  # of the design, which stay in the cache, and need no second design


def fit_logistic(
    design: np.ndarray, answers: np.ndarray, penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients of `design[term, row]` under a ridge penalty, and their information.

    The information is the Hessian of the penalised loss.
    """
    from scipy.special import expit

    signs, values = np.where(answers, 1.0, -1.0), np.zeros(len(design))
    margins = np.zeros(len(signs))  # the log-odds of each row's own answer

    def loss(length: float) -> float:
        moved = margins + length * shift
        misfit = np.log1p(np.exp(-np.abs(moved))) - np.minimum(moved, 0)
        return float(misfit.sum() + penalty / 2 * np.square(values + length * step).sum())

    for _ in range(_MOST_STEPS):
        misses = expit(-margins)
        gradient, information = _derivatives(design, signs * misses, misses * (1 - misses))
        gradient -= penalty * values
        information += penalty * np.eye(len(design))
        step = np.linalg.solve(information, gradient)
        if (decrement := step @ gradient) < _CONVERGED:
            return values + step, information
        shift = signs * (step @ design)
        length = 1.0 if decrement < _NEAR else _step_length(loss)
        values, margins = values + length * step, margins + length * shift
    return values, information


def _derivatives(
    design: np.ndarray, residuals: np.ndarray, variances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log-likelihood's gradient and the information, in one pass over the design."""
    terms, count = design.shape
    gradient, information = np.zeros(terms), np.zeros((terms, terms))
    size, spreads = max(_BLOCK_CELLS // terms, terms), np.sqrt(variances)
    for start in range(0, count, size):
        rows = slice(start, start + size)
        gradient += design[:, rows] @ residuals[rows]
        weighted = design[:, rows] * spreads[rows]
        information += weighted @ weighted.T
    return gradient, information


def _step_length(loss: Callable[[float], float]) -> float:
    """Halve or double a step while the loss falls.

    A whole step adds only 1 to the log-odds of separated rows, which have about 20 to go.
    """
    length, least = 1.0, loss(1.0)
    factor = 2.0 if least < loss(0.0) else 0.5
    for _ in range(_MOST_RESIZINGS):
        if (resized := loss(length * factor)) >= least:
            break
        length, least = length * factor, resized
    return length
