"""Where training starts without a look at the table: near the even distribution."""

from contextlib import suppress
from functools import lru_cache

import numpy as np
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from qtabq.ansatz import Ansatz
from qtabq.ansatz.gate_angles import GateAngles, UndefinedAngleError, backing_off
from qtabq.engines import listing_engine

CAUTIOUS_SPREAD = 0.1  # radians: every outcome keeps about its even share
_STEPS, _SEARCHES = 60, 6  # most circuits are even at the first search, and in half the steps
_EVEN_ENOUGH = 0.01  # probabilities are then within about a tenth of their even share
_DRAWS = 200  # of ever larger angles, to find some at which every expression is defined


def random_angles(
    ansatz: Ansatz, rng: np.random.Generator, spread: float = CAUTIOUS_SPREAD
) -> np.ndarray:
    """Small random angles around a circuit that gives every outcome some probability.

    Each qubit's first plain rotation spreads the probability evenly.
    """
    angles = rng.normal(0, spread, ansatz.num_angles)
    if ansatz.gates:
        return _near_even(ansatz, angles)
    opened = set()
    passed_on = {r.targets[0] for r in ansatz.rotations if r.kind == "givens"}
    for index, rotation in enumerate(ansatz.rotations):
        target = rotation.targets[-1]
        if rotation.kind != "yy" and not rotation.controls and target not in opened:
            opened.add(target)
            span = ansatz.spans[ansatz.register_of[target]]
            share = 0.5
            if rotation.kind == "givens":
                waiting = max(span.stop - target, 1)
                share = (waiting if target in passed_on else 1) / (waiting + 1)
            angles[index] += 2 * np.arcsin(np.sqrt(share))
    return angles


def _near_even(ansatz: Ansatz, noise: np.ndarray) -> np.ndarray:
    """Add `noise` to `even_angles`, or as much of it as leaves every expression defined.

    It is scaled down so that the gates of one qubit together move that qubit by about so much.
    """
    assert ansatz.gates
    noise = noise / max(len(ansatz.gates.formulas) / ansatz.gates.width, 1) ** 0.5
    return defined_near(ansatz, even_angles(ansatz), noise)


def defined_near(ansatz: Ansatz, centre: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Add as much of `noise` as leaves every expression defined, or else take generic angles."""
    tried = centre + np.append(0.5 ** np.arange(10), 0)[:, None] * noise
    return _first_defined(ansatz, np.vstack([tried, generic_angles(ansatz)]))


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
    if not ansatz.gates:
        return candidates[0]
    formulas = GateAngles(ansatz.gates)
    for angles in candidates[:-1]:
        with suppress(UndefinedAngleError):
            formulas.evaluate(angles)
            return angles
    formulas.evaluate(candidates[-1])
    return candidates[-1]
