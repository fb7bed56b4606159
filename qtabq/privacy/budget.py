"""How a fit divides its budget. Only settings and noisy answers go into that."""

from dataclasses import dataclass
from math import floor, log10, sqrt

import numpy as np

from qtabq.privacy.curator import Curator
from qtabq.privacy.histograms import SURE

# The count of subjects only steers the plan, but a cap needs a whole histogram.
_COUNT_SHARE, _CAP_SHARE = 0.02, 0.08
_CAPS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 24, 32, 64, 128)
_WHOLE_SUBJECTS = 2 / 3  # a higher cap adds noise to every count for the sake of a few subjects
# Relations are worth little until the columns are known, so a weak signal goes to these first.
_SIGNALS, _COLUMNS_SHARES = (30, 2000), (0.85, 0.3)
_FINE_ENOUGH = 300  # noise of a 300th of the subjects shows a column's form and its precision


@dataclass(frozen=True)
class PrivacyBudget:
    """A curator, with noisy counts of its `subjects` and `rows`, and the number of columns."""

    curator: Curator
    subjects: float
    rows: float
    width: int

    @property
    def signal(self) -> float:
        """The subjects over the noise, if the whole budget bought one histogram for each column."""
        return self.subjects * sqrt(2 * self.curator.accountant.total / self.width)

    def rho(self, part: float) -> float:
        """Return a part of one column's allowance. What the columns leave goes to the relations."""
        share = np.interp(np.log(self.signal), np.log(_SIGNALS), _COLUMNS_SHARES)
        return float(part * share * self.curator.accountant.total / self.width)

    def rho_for_a_vote(self, part: float) -> float:
        """The same for a question that most rows answer alike, which is cheap in a long table."""
        return min(self.rho(part), (_FINE_ENOUGH / self.subjects) ** 2 / 2)

    def noise(self, rho: float) -> float:
        return self.curator.cap / sqrt(2 * rho)


def open_budget(
    curator: Curator, width: int, cap: int | None, *, choose_delta: bool
) -> PrivacyBudget:
    """Buy the table's size, and cap each subject's rows: at `cap`, or at a size that is bought."""
    accountant = curator.accountant
    rho = _COUNT_SHARE * accountant.total
    subjects = max(curator.subjects_by_size([1], rho, ("number of rows", ()))[0][0], 1)
    if choose_delta:
        # A delta near 1 / subjects would allow a mechanism that publishes someone's row.
        accountant.lower_delta(float(f"1e{floor(log10(0.1 / subjects))}"))
    if cap is None:
        rho = _CAP_SHARE * accountant.total
        counts, noise = curator.subjects_by_size(_CAPS, rho, ("cap on a subject's rows", ()))
        whole = np.where(counts > noise, counts, 0).cumsum()
        sure = counts.max() > SURE * noise
        cap = _CAPS[whole.searchsorted(_WHOLE_SUBJECTS * whole[-1])] if sure else 1
    curator.cap_rows(cap)
    rows = subjects
    if cap > 1:
        rho = _COUNT_SHARE * accountant.total
        rows = max(curator.counts((), rho, ("number of rows", ()))[0][0], subjects)
    return PrivacyBudget(curator, subjects, rows, max(width, 1))
