"""What a rotation must add to the log-likelihood, in nats, to be worth having."""

from dataclasses import dataclass

import numpy as np

_MOST_PRICED_CONTROLS = 16  # any price is prohibitive by then


@dataclass(frozen=True)
class Prices:
    """A rotation pays `angle` beyond the nats that name it, and `gate` for each two-qubit gate.

    At the default, noise gets through in about one search in ten, whatever the candidates' number.
    """

    angle: float = 0.5
    gate: float = 0.0

    def of_gates(self, controls: np.ndarray) -> np.ndarray:
        """Return the price of the gates of rotations with so many controls."""
        return self.gate * 2.0 ** np.minimum(controls, _MOST_PRICED_CONTROLS)
