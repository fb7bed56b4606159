"""Curves through results at several noise factors, for many quantities at once.

docs/internals/mitigation.md says why these are not qiskit-mitigation's own.
"""

import numpy as np

EXTRAPOLATORS = {"linear": 2, "quadratic": 3, "exponential": 3}
"""The noise factors that each needs."""

# From a straight line to a decay that leaves a twentieth of the signal at a factor of 3.
_RATES = np.geomspace(1e-3, 1, 100)


def fitted(name: str, factors: np.ndarray, values: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Fit `values` (factors, quantities) by least squares, and return the curves `at` others.

    Under "exponential" each quantity decays to a level of its own, and all share one rate: three
    points would fix a rate of its own too poorly.
    """
    if name != "exponential":
        terms = EXTRAPOLATORS[name]
        return np.vander(at, terms) @ np.linalg.pinv(np.vander(factors, terms)) @ values
    known, wanted = (_decays(x) for x in (factors, at))
    solvers = np.linalg.pinv(known)
    leftovers = np.eye(len(factors)) - known @ solvers
    finite = values[:, np.isfinite(values).all(axis=0)]
    best = np.einsum("rij,ij->r", leftovers, finite @ finite.T).argmin()
    return wanted[best] @ solvers[best] @ values


def _decays(factors: np.ndarray) -> np.ndarray:
    """Return a constant and a decay for each rate, as (rates, factors, 2)."""
    decay = np.expm1(-np.outer(_RATES, factors)) / _RATES[:, None]
    return np.stack([np.ones_like(decay), decay], axis=-1)
