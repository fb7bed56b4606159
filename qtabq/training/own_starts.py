"""Where training starts on a user's circuit, whose gates say nothing about good angles."""

from contextlib import suppress
from functools import lru_cache

import numpy as np
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from qtabq.ansatz import Ansatz
from qtabq.exact import DenseEngine, UndefinedAngleError, engine_for
from qtabq.exact.draws import FLOOR
from qtabq.exact.gate_angles import GateAngles, backing_off

_EVENING_STEPS = 50  # the start need only be roughly even
_TRIES = 200  # at angles where every expression is defined


def angles_near_even(ansatz: Ansatz, noise: np.ndarray) -> np.ndarray:
    """Add to `even_angles` as much of `noise` as leaves every expression defined."""
    centre = even_angles(ansatz)
    return _first_defined(ansatz, centre + noise * np.append(0.5 ** np.arange(10), 0)[:, None])


def generic_angles(ansatz: Ansatz) -> np.ndarray:
    """Return angles that have no special relation, the same ones on every call."""
    # Between 0 and 1, the usual roots, logarithms and arcsines are all defined.
    draws = np.random.default_rng(0).uniform(0.1, 0.9, (_TRIES, ansatz.num_angles))
    draws[1:] = (draws[1:] - 0.5) * np.arange(1, _TRIES)[:, None]
    return _first_defined(ansatz, draws)


@lru_cache(maxsize=8)
def even_angles(ansatz: Ansatz) -> np.ndarray:
    """Find angles that spread the probability evenly over the registers' values.

    That is how the paper's circuit starts. It takes no data, and so favours no circuit.
    """
    engine = engine_for(ansatz)
    assert isinstance(engine, DenseEngine)
    shares = np.zeros(engine.num_states)
    shares[engine.whole_states] = 1 / len(engine.whole_states)

    def loss(angles: np.ndarray) -> tuple[float, np.ndarray]:
        probabilities, pullback = engine.differentiate(angles)
        probabilities += FLOOR
        return -shares @ np.log(probabilities), -pullback(shares / probabilities)

    start, options = generic_angles(ansatz), {"maxiter": _EVENING_STEPS}
    with threadpool_limits(1, "blas"):  # sums in one order, so a replay asks for the same job
        return minimize(backing_off(loss), start, jac=True, method="L-BFGS-B", options=options).x


def _first_defined(ansatz: Ansatz, candidates: np.ndarray) -> np.ndarray:
    assert ansatz.gates
    formulas = GateAngles(ansatz.gates)
    for angles in candidates[:-1]:
        with suppress(UndefinedAngleError):
            formulas.evaluate(angles)
            return angles
    formulas.evaluate(candidates[-1])
    return candidates[-1]
