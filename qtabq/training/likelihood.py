"""Fit a given circuit's angles by maximum likelihood."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from qtabq.ansatz import Ansatz
from qtabq.exact import Engine


def tally(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct rows of register values, and the share of each."""
    ordered = values[np.lexsort(values.T[::-1])]
    firsts = np.flatnonzero(np.append(True, np.diff(ordered, axis=0).any(axis=1)))
    return ordered[firsts], np.diff(firsts, append=len(values)) / len(values)


def random_angles(ansatz: Ansatz, rng: np.random.Generator, spread: float = 0.1) -> np.ndarray:
    """Small random angles around a circuit that gives every outcome some probability.

    Each qubit's first plain rotation spreads the probability evenly.
    """
    angles = rng.normal(0, spread, ansatz.num_angles)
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


def maximise(
    engine: Engine,
    angles: np.ndarray,
    values: np.ndarray,
    shares: np.ndarray,
    steps: int,
    record: Callable[[np.ndarray, float], None],
) -> None:
    """Run L-BFGS from `angles`, passing each step's angles and mean log-likelihood to `record`."""

    def loss(angles: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = engine.log_likelihood(angles, values, shares)
        return -value, -gradient

    def callback(intermediate_result: OptimizeResult) -> None:
        record(intermediate_result.x.copy(), -intermediate_result.fun)

    record(angles, -loss(angles)[0])
    options = {"maxiter": steps, "maxcor": 20, "ftol": 1e-8}
    minimize(loss, angles, jac=True, method="L-BFGS-B", callback=callback, options=options)
