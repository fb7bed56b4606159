"""Where training starts on a user's circuit, whose gates say nothing about good angles."""

from contextlib import suppress
from functools import lru_cache

import numpy as np
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from qtabq.ansatz import Ansatz
from qtabq.ansatz.gate_angles import GateAngles, UndefinedAngleError, backing_off
from qtabq.engines import listing_engine

_STEPS, _SEARCHES = 60, 6  # most circuits are even at the first search, and in half the steps
_EVEN_ENOUGH = 0.01  # probabilities are then within about a tenth of their even share
_DRAWS = 200  # of ever larger angles, to find some at which every expression is defined


def angles_near_even(ansatz: Ansatz, noise: np.ndarray) -> np.ndarray:
    """Add `noise` to `even_angles`, or as much of it as leaves every expression defined.

    It is scaled down so that the gates of one qubit together move that qubit by about so much.
    """
    assert ansatz.gates
    noise = noise / max(len(ansatz.gates.formulas) / ansatz.gates.width, 1) ** 0.5
    parts = np.append(0.5 ** np.arange(10), 0)
    return _first_defined(ansatz, even_angles(ansatz) + parts[:, None] * noise)


def generic_angles(ansatz: Ansatz, seed: int = 0) -> np.ndarray:
    """Return angles that have no special relation, and are small if the expressions allow."""
    # Small positive ones suit roots, logarithms and arcsines, and keep clear of barren plateaus.
    draws = np.random.default_rng(seed).uniform(0.05, 0.2, (_DRAWS, ansatz.num_angles))
    draws[1:] = (draws[1:] - draws.mean()) * np.arange(1, _DRAWS)[:, None]
    return _first_defined(ansatz, draws)


@lru_cache(maxsize=8)
def even_angles(ansatz: Ansatz) -> np.ndarray:
    """Find angles that spread the probability evenly over the registers' values.

    That is how the paper's circuit starts, and it takes no data. The loss is a sum of squares,
    because a log-likelihood would keep each real amplitude at the sign that it starts with.
    """
    engine = listing_engine(ansatz)
    count = len(engine.whole_states)

    def loss(angles: np.ndarray) -> tuple[float, np.ndarray]:
        errors, pullback = engine.differentiate(angles)
        errors[engine.whole_states] -= 1 / count
        squares = count * errors @ errors
        return np.log1p(squares), pullback(2 * count * errors / (1 + squares))

    found, options = [], {"maxiter": _STEPS}
    with threadpool_limits(1, "blas"):  # sums in one order, so a replay asks for the same job
        for start in (generic_angles(ansatz, seed) for seed in range(_SEARCHES)):
            best = minimize(backing_off(loss), start, jac=True, method="L-BFGS-B", options=options)
            found.append(best)
            if best.fun < _EVEN_ENOUGH:
                break
    return min(found, key=lambda each: each.fun).x


def _first_defined(ansatz: Ansatz, candidates: np.ndarray) -> np.ndarray:
    assert ansatz.gates
    formulas = GateAngles(ansatz.gates)
    for angles in candidates[:-1]:
        with suppress(UndefinedAngleError):
            formulas.evaluate(angles)
            return angles
    formulas.evaluate(candidates[-1])
    return candidates[-1]
