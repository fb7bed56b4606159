"""Replace the outermost values where the tail beneath them does not account for them.

A mean of five values gives away one that dwarfs the other four. In a tail that falls off as a
power, the logarithm of the i-th largest value exceeds the next one's by an exponentially
distributed spacing with mean `index / i` (Renyi's representation). The values further in give
the index (Hill's estimator), so a long tail is allowed wide spacings and a short one narrow ones.
"""

import numpy as np
import pandas as pd

from qtabq.table.privacy import MIN_SUBJECTS, MIN_SUBJECTS_FOR_A_NUMBER

_WIDEST_SPACING = 3.0  # times its mean; one true spacing in twenty is wider
_SPACINGS = 20  # give the index to about a fifth, and still lie in the tail
_HEAVIEST_INDEX = 1.0  # a heavier tail has no mean; assumed where there is little to go by


def tame_extremes(values: np.ndarray, subjects: np.ndarray | None, step: float) -> np.ndarray:
    """Return ascending `values`, with the implausible ones at both ends moved to a typical place.

    Where such a value lands depends on the other subjects alone. `step` is the values' precision.
    """
    values = -_tame_top(-values[::-1], None if subjects is None else subjects[::-1], step)[::-1]
    return _tame_top(values, subjects, step)


def _tame_top(values: np.ndarray, subjects: np.ndarray | None, step: float) -> np.ndarray:
    tops = values[::-1]
    if subjects is not None:
        tops = tops[~pd.Series(subjects[::-1]).duplicated().to_numpy()]
    # Distances count from the median, or from the far end if that leaves too few.
    centre = tops[min(max(len(tops) // 2, _SPACINGS), len(tops) - 1)]
    distances = tops[tops > centre] - centre
    trusted = min(MIN_SUBJECTS_FOR_A_NUMBER - 1, (len(tops) - 1) // 2, len(distances) - 1)
    if len(distances) < min(MIN_SUBJECTS, len(tops) - 1):
        return np.minimum(values, centre + step)
    inner = np.log(distances[trusted : min(trusted + _SPACINGS, len(distances) // 2) + 1])
    spacings = -np.diff(inner) * (trusted + np.arange(1, len(inner)))
    index = min(np.mean([*spacings, _HEAVIEST_INDEX]), _HEAVIEST_INDEX)
    tamed, below = values.copy(), distances[trusted]
    for rank in range(trusted, 0, -1):
        own = distances[rank - 1]
        if own > below * np.exp(_WIDEST_SPACING * index / rank) + step:
            own = below * np.exp(index / rank)
        further = values > tops[rank]
        tamed[further] = np.minimum(values[further], centre + own)
        below = own
    return tamed
