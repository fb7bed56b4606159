"""What a rotation must add to the log-likelihood, in nats, to be worth having."""

from dataclasses import dataclass

import numpy as np

_MOST_PRICED_CONTROLS = 16


@dataclass(frozen=True)
class Prices:
    """A rotation pays `angle`, and `naming` times the nats that it takes to name its condition.

    At a `naming` of 1, noise alone gets through in about one search in ten, however many
    candidates there are. Each two-qubit gate costs `gate`.
    """

    angle: float = 0.5
    naming: float = 1.0
    gate: float = 0.0

    def of_gates(self, controls: np.ndarray) -> np.ndarray:
        """Return the price of the gates of rotations with so many controls."""
        return self.gate * 2.0 ** np.minimum(controls, _MOST_PRICED_CONTROLS)
