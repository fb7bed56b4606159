"""Angles that make up for one device's noise, and the exact refit that finds them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import softmax

from qtabq.ansatz import Ansatz
from qtabq.exact import DenseEngine, engine_for
from qtabq.mitigation.contingency import Margins
from qtabq.storage import storable
from qtabq.table import Schema
from qtabq.training.likelihood import tally

if TYPE_CHECKING:
    from qtabq.hardware import Device

_MOST_LISTED_STATES = 1 << 14
_IMAGINED_ROWS = 12_000
_STEPS = 30
_PRICE_PER_NAT = 0.03  # of moving the distribution: the bias was measured where it stands now
_STIFFNESS = 0.005  # angles far apart can share a distribution, but not a bias


@storable
@dataclass(frozen=True, eq=False)
class Correction:
    """`angles` for the circuit at `layout` on `backend`; `setup` names its profile and noise.

    `stop_reason` is "rounds", "budget" or "interrupted" after `fine_tune`, and "calibration"
    where no shot was measured.
    """

    backend: str
    setup: str
    layout: tuple[int, ...]
    angles: np.ndarray
    stop_reason: str
    rounds: list[dict[str, Any]]

    @classmethod
    def on(
        cls,
        device: "Device",
        ansatz: Ansatz,
        angles: np.ndarray,
        stop_reason: str,
        rounds: list[dict[str, Any]],
    ) -> "Correction":
        from qtabq.circuits import AnsatzProgram

        layout = device.layout(AnsatzProgram(ansatz))
        return cls(device.name, device.setup, layout, angles, stop_reason, rounds)

    def __repr__(self) -> str:
        return f"<Correction for {self.backend} ({self.setup}) at qubits {self.layout}>"

    @property
    def history(self) -> pd.DataFrame:
        """A row for each measured circuit; round 0 is the model before tuning."""
        columns = ["distance", "valid_share", "job_ids", "kept"]
        return pd.DataFrame(self.rounds, columns=columns).rename_axis("round")

    def is_for(self, device: "Device") -> bool:
        return (device.name, device.setup) == (self.backend, self.setup)


def corrected(
    schema: Schema,
    ansatz: Ansatz,
    angles: np.ndarray,
    margins: Margins,
    measured: np.ndarray,
    shots: int,
    rng: np.random.Generator,
    *,
    step: float = 1.0,
) -> np.ndarray:
    """Refit `angles`, whose `shots` valid shots had the shares `measured`.

    The bias is what was measured less what is ideal. The new angles bring ideal plus bias
    closest to the real shares; a `step` under 1 aims only part of the way.
    """
    engine = engine_for(ansatz)
    if isinstance(engine, DenseEngine) and engine.num_states <= _MOST_LISTED_STATES:
        values = engine.values(np.arange(engine.num_states))
        values = values[schema.is_row(values)]
        offsets = np.zeros(len(values))
    else:  # too many outcomes to list, so reweight a sample of them
        values = engine.sample(angles, _IMAGINED_ROWS, rng)
        if not (is_row := schema.is_row(values)).any():
            return angles
        values, shares = tally(values[is_row])
        offsets = np.log(shares) - engine.log_probabilities(angles, values)

    def log_weights(angles: np.ndarray) -> np.ndarray:
        return engine.log_probabilities(angles, values).clip(min=-700) + offsets

    cells, start = margins.cells(values), softmax(log_weights(angles))
    wanted = cells @ start + step * (margins.real - measured)
    # Gaps within the sampling error count as squares, and larger ones as total variation.
    blur = (np.maximum(margins.real, measured) + 1 / shots) * (1 / shots + 1 / margins.rows)

    def loss(shift: np.ndarray) -> tuple[float, np.ndarray]:
        weights = softmax(log_weights(angles + shift))
        gaps = cells @ weights - wanted
        sizes, moved = np.sqrt(gaps**2 + blur), np.log((weights + 1e-12) / (start + 1e-12))
        slopes = (margins.weights * gaps / sizes) @ cells + _PRICE_PER_NAT * moved
        pulls = weights * (slopes - weights @ slopes)
        gradient = engine.log_likelihood(angles + shift, values, pulls)[1]
        price = _PRICE_PER_NAT * weights @ moved + _STIFFNESS / 2 * shift @ shift
        return margins.weights @ sizes + price, gradient + _STIFFNESS * shift

    still, options = np.zeros(len(angles)), {"maxiter": _STEPS}
    return angles + minimize(loss, still, jac=True, method="L-BFGS-B", options=options).x
