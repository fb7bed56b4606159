"""How a fit divides its budget, and caps what one subject counts for, from noisy answers alone."""

from dataclasses import dataclass
from math import floor, log10, sqrt

import numpy as np

from qtabq.privacy.curator import EXCESS, Curator
from qtabq.privacy.histograms import Histogram, Levels, merge_neighbours, occupied
from qtabq.privacy.questions import Reading, WhichBin, WhichGroup
from qtabq.privacy.settings import PrivacySettings
from qtabq.table.columns.scales import NumberStyle

# A count only steers the plan. A cap needs two histograms, and the excess over it one.
_COUNT_SHARE, _SIZES_SHARE = 0.02, 0.03
_ROW_OCTAVES, _WEIGHT_OCTAVES = 2.0 ** np.arange(25), 2.0 ** np.arange(-40, 64)
# A higher cap adds noise to every count. So it is as low as leaves few subjects above it: in
# standard deviations just enough to learn what they are like, and a third of all at most.
_ABOVE_THE_CAP, _MOST_ABOVE = 10, 1 / 3
# Survey weights have long tails, where the noise falls about as fast as the share above the cap
# grows, and with it the bias. The two balance at a multiple of this root, found by trial.
_ABOVE_A_WEIGHT = 2
_EXCESS_STARTS = np.append(1, 2 ** (np.arange(40) / 2) * (1 + 1e-9))
_EXCESS_LEVELS = 3
# Relations are worth little until the columns are known, so a weak signal goes to these first.
_SIGNALS, _COLUMNS_SHARES = (30, 2000), (0.85, 0.3)
_FINE_ENOUGH = 300  # noise of a 300th of the subjects shows a column's form and its precision


@dataclass(frozen=True)
class Excess:
    """How far subjects pass the cap, as a column. A row in level i stands for `factors[i]` rows."""

    levels: Levels
    factors: np.ndarray


@dataclass(frozen=True)
class PrivacyBudget:
    """A curator, the number of columns, and noisy facts about the table's size.

    `total` is what all rows count for: a subject that reaches the `cap` on its rows counts for 1.
    `for_columns` is the rho that was left once these facts were bought.
    """

    curator: Curator
    width: int
    subjects: float
    rows: float
    total: float
    cap: int
    excess: Excess | None
    for_columns: float

    @property
    def signal(self) -> float:
        """The total over the noise, if the whole budget bought one histogram for each column."""
        return self.total * sqrt(2 * self.curator.accountant.total / self.width)

    def rho(self, part: float) -> float:
        """Return a part of one column's allowance. What the columns leave goes to the relations."""
        share = np.interp(np.log(self.signal), np.log(_SIGNALS), _COLUMNS_SHARES)
        planned = float(part * share * self.for_columns / self.width)
        return min(planned, self.curator.accountant.left * 0.9)  # a column may pass its allowance

    def rho_for_a_vote(self, part: float) -> float:
        """The same for a question that most rows answer alike, which is cheap in a long table."""
        return min(self.rho(part), (_FINE_ENOUGH / self.total) ** 2 / 2)

    def noise(self, rho: float) -> float:
        return 1 / sqrt(2 * rho)


def open_budget(
    curator: Curator, width: int, settings: PrivacySettings, *, weighted: bool
) -> PrivacyBudget:
    """Buy the table's size, and the caps on a subject's rows and weight that are not given."""
    accountant, topic = curator.accountant, ("number of rows", ())
    rho = _COUNT_SHARE * accountant.total
    total = subjects = max(curator.subjects_by_size(np.empty(0), rho, topic)[0][0], 1)
    if settings.delta is None:
        # A delta near 1 / subjects would allow a mechanism that publishes someone's row.
        accountant.lower_delta(float(f"1e{floor(log10(0.1 / subjects))}"))
    cap = 1
    if settings.subject:
        cap = settings.max_subject_rows or int(_cap(curator, subjects, weighted=False))
        curator.limit(cap)
    if cap > 1:
        total = max(curator.counts((), rho, topic)[0][0], subjects / cap, 1)
    rows = total * cap
    if weighted:
        curator.limit(cap, _cap(curator, subjects, weighted=True))
        total = max(curator.counts((), rho, topic)[0][0], 1)
    excess = _excess(curator) if settings.subject or weighted else None
    if excess and not weighted:
        rows *= excess.levels.shares @ excess.factors
    return PrivacyBudget(
        curator, max(width, 1), subjects, rows, total, cap, excess, accountant.left
    )


def _cap(curator: Curator, subjects: float, *, weighted: bool) -> float:
    """Find the cap's power of two, and then its quarter. If no size shows, all count alike."""
    rho = _SIZES_SHARE * curator.accountant.total
    topic = f"cap on a subject's {'weight' if weighted else 'rows'}", ()
    octaves = _WEIGHT_OCTAVES if weighted else _ROW_OCTAVES
    counts, noise = curator.subjects_by_size(octaves, rho, topic, weighted=weighted)
    balanced = _ABOVE_A_WEIGHT * sqrt(noise * subjects) if weighted else 0
    few = min(max(_ABOVE_THE_CAP * noise, balanced), _MOST_ABOVE * subjects)

    def lowest(limits: np.ndarray, counts: np.ndarray) -> float:
        above = counts[:0:-1].cumsum()[::-1]
        return float(limits[above <= few].min(initial=limits[-1]))

    top = lowest(octaves, occupied(counts, noise, np.zeros(len(counts), bool)))
    quarters = top * 2 ** (np.arange(-3, 1) / 4)
    quarters = quarters if weighted else np.unique(quarters.clip(1).astype(int))
    if top == octaves[0] or (not weighted and top == 2):
        return top
    return lowest(quarters, curator.subjects_by_size(quarters, rho, topic, weighted=weighted)[0])


def _excess(curator: Curator) -> Excess | None:
    """Return None if too few subjects pass the cap to show."""
    question = WhichBin(Reading(EXCESS, NumberStyle()), _EXCESS_STARTS)
    rho = _SIZES_SHARE * curator.accountant.total
    counts, noise = curator.counts((question,), rho, ("histograms", (EXCESS,)))
    masses = occupied(counts[:-1], noise, np.arange(len(_EXCESS_STARTS)) == 0)
    if not masses[1:].any():
        return None
    groups = np.append(0, 1 + merge_neighbours(masses[1:], _EXCESS_LEVELS, 3 * noise))
    middles = np.append(1, _EXCESS_STARTS[1:] * 2**0.25)
    weights = np.bincount(groups, masses)
    spread = noise * np.sqrt(np.bincount(groups, masses > 0).max())
    histogram = Histogram(WhichGroup(question, np.append(groups, 0)), weights, spread, weights)
    levels = Levels(EXCESS, histogram, np.arange(len(weights)))
    return Excess(levels, np.bincount(groups, masses * middles) / weights)
