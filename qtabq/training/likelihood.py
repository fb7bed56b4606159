"""Fit a given circuit's angles by maximum likelihood."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from scipy.optimize import OptimizeResult, minimize

from qtabq.ansatz import Ansatz
from qtabq.ansatz.gate_angles import backing_off
from qtabq.engines import Engine, engine_for
from qtabq.engines.draws import tally
from qtabq.engines.tensor.engine import TensorEngine
from qtabq.model import Model
from qtabq.notices import progress_bar, warn
from qtabq.table import Schema
from qtabq.training.starts import CAUTIOUS_SPREAD, random_angles
from qtabq.training.wide import is_wide, train_wide

STEPS = 1000  # L-BFGS has converged well before on the paper's circuits
_RESTART_SPREAD = 0.5  # radians: far enough to reach other optima, near enough to keep a gradient


def fit_angles(
    schema: Schema,
    ansatz: Ansatz,
    values: np.ndarray,
    starts: Sequence[np.ndarray],
    steps: int,
    *,
    weights: np.ndarray | None = None,
    rng: np.random.Generator | None = None,
    progress: bool = False,
    keep_on_interrupt: bool = False,
) -> Model:
    """Run L-BFGS on the register `values` from each of `starts`, and keep the best angles.

    A wide circuit is trained in rounds, whose likelihoods do not compare, and keeps its last.
    """
    engine, rng = engine_for(ansatz), rng or np.random.default_rng(0)
    log: list[tuple[int, int, float]] = []
    best, reason, wide = (-np.inf, starts[0]), "converged", is_wide(ansatz)

    def record(angles: np.ndarray, log_likelihood: float) -> None:
        nonlocal best
        log.append((len(log), restart, log_likelihood))
        if wide or log_likelihood > best[0]:
            best = log_likelihood, angles
        bar.update()

    try:
        with progress_bar(len(starts) * (steps + 1), "step", progress) as bar:
            for restart, angles in enumerate(starts):
                bar.update(restart * (steps + 1) - bar.n)
                if wide:
                    assert isinstance(engine, TensorEngine)
                    train_wide(engine, angles, values, weights, steps, record, rng)
                else:
                    maximise(engine, angles, *tally(values, weights), steps, record)
    except KeyboardInterrupt:
        if not keep_on_interrupt:
            raise
        reason = "interrupted"
        warn("Training was interrupted. The model keeps its best angles.")
    history = pd.DataFrame(log, columns=["step", "restart", "log_likelihood"])
    return Model(schema, ansatz, best[1], history, reason)


def random_starts(ansatz: Ansatz, count: int, rng: np.random.Generator) -> list[np.ndarray]:
    spreads = [CAUTIOUS_SPREAD] + [_RESTART_SPREAD] * (count - 1)
    return [random_angles(ansatz, rng, spread) for spread in spreads]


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
    minimize(
        backing_off(loss), angles, jac=True, method="L-BFGS-B", callback=callback, options=options
    )
