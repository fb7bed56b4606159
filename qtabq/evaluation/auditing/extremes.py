"""Whether the synthetic rows reach out towards one member's lone extreme value.

One person is too few for a comparison with the holdout. The yardstick is the tail of everyone
else's values, taken to be as heavy as a power law: the logarithms of the distances from the median
then have exponential spacings, whose scale Hill's estimator gives.
"""

import numpy as np

from qtabq.evaluation.auditing.findings import LARGE_FACTOR, LEAK, NO_LEAK, Finding
from qtabq.evaluation.auditing.population import AuditData

_MOST_TAIL_VALUES = 50  # more reach into the bulk, overrate the tail and miss most outliers


def extreme_values(people: AuditData, alpha: float) -> list[Finding]:
    """Measure how many times as far from the median as the runner-up both the most extreme member
    and the synthetic rows lie, at each end of each column of numbers or times.
    """
    numeric = np.flatnonzero(~people.coder.categorical)
    is_member = np.bincount(people.real.subjects, people.is_member) > 0
    findings = []
    for index in numeric:
        for end, sign in ("largest", 1), ("smallest", -1):
            real = np.full(len(is_member), np.nan)  # each subject's most extreme value
            np.fmax.at(real, people.real.subjects, sign * people.real.values[index])
            known, level = ~np.isnan(real), alpha / (2 * len(numeric))
            synthetic = np.fmax.reduce(sign * people.synthetic.values[index], initial=-np.inf)
            if measured := _reach(real[known], is_member[known], synthetic, level):
                reach, chance = measured
                verdict = LEAK if reach > chance else NO_LEAK
                detail = f"{end} {people.coder.names[index]!r}"
                findings.append(Finding(detail, reach, reach / chance, reach, 1.0, verdict))
    return findings


def _reach(
    real: np.ndarray, is_member: np.ndarray, synthetic: float, alpha: float
) -> tuple[float, float] | None:
    """Return the reach, and the reach that chance exceeds with probability `alpha`."""
    members = real[is_member]
    if len(members) in (0, len(real)):
        return None
    others = np.sort(np.delete(real, np.argmax(real == members.max())))
    median = others[(len(others) - 1) // 2]
    beyond = others[others > median] - median
    tail = beyond[-min(_MOST_TAIL_VALUES, len(beyond) // 2 + 1) :]
    if (spacings := len(tail) - 1) < 1:
        return None
    # Rounded values tie, but their true spacings may be as wide as the rounding.
    rounding = np.diff(np.unique(others)).min()
    scale = max(np.log(tail[1:] / tail[0]).mean(), np.log1p(rounding / tail[-1]))
    with np.errstate(over="ignore"):
        chance = np.exp(scale * spacings * (alpha ** (-1 / spacings) - 1))
    reach = max(min(members.max(), synthetic) - median, 0) / tail[-1]
    return float(reach), float(max(chance, LARGE_FACTOR))  # as in any attack, a leak is large
