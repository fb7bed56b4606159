"""Fit how fast a count grows, and say whether that is linear."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

MIN_SIZES = 4  # three constants are fitted
LINEAR_LIMIT = 1.15  # N log N, between 5 and 150 qubits, fits above this
_EXPONENTS = np.arange(10, 5001) / 1000


class PowerLaw(NamedTuple):
    """The k of count = a * qubits**k + b, with its 95% interval."""

    exponent: float
    low: float
    high: float

    @property
    def verdict(self) -> str:
        if self.low > LINEAR_LIMIT:
            return "not linear"
        return "linear" if self.high <= LINEAR_LIMIT else "inconclusive"


def fit_power_law(qubits: ArrayLike, counts: ArrayLike) -> PowerLaw:
    """Fit by least relative squares; too few sizes give NaN, as does a count that no power fits.

    Without the offset b, an exactly linear count such as 2N - 6 would fit a power well above 1.
    The interval holds the exponents that an F test does not reject against the best one.

    >>> fit_power_law([5, 10, 20, 40], [4, 14, 34, 74])
    PowerLaw(exponent=1.0, low=1.0, high=1.0)
    """
    from scipy.stats import f

    sizes, values = np.asarray(qubits, dtype=float), np.asarray(counts, dtype=float)
    if len(np.unique(sizes)) < MIN_SIZES:
        return PowerLaw(np.nan, np.nan, np.nan)
    if np.ptp(values) == 0:
        return PowerLaw(0.0, 0.0, 0.0)
    weights = 1 / np.maximum(values, 1)
    powers = (sizes / sizes.max()) ** _EXPONENTS[:, None]
    designs = np.stack(np.broadcast_arrays(powers * weights, weights), axis=-1)
    wanted = (values * weights)[:, None]
    errors = np.square(designs @ (np.linalg.pinv(designs) @ wanted) - wanted).sum(axis=(1, 2))
    freedom = len(sizes) - 3
    plausible = _EXPONENTS[errors <= errors.min() * (1 + f.ppf(0.95, 1, freedom) / freedom)]
    best = _EXPONENTS[errors.argmin()] if errors.argmin() % (len(errors) - 1) else np.nan
    return PowerLaw(*map(float, (best, plausible[0], plausible[-1])))
