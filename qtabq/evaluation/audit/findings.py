"""What one attempt at an attack found: its success, its interval, its baseline and its verdict."""

from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, ndtri

VERDICTS = NO_LEAK, SLIGHT, LEAK = "no leak found", "slight advantage", "leak"

# With many subjects, chance explains not even the faint trace that any fitted model leaves. A leak
# closes a quarter of the way from the baseline to certainty (an AUC of 0.625), or doubles it.
_LARGE_SHARE, LARGE_FACTOR = 0.25, 2.0


class Finding(NamedTuple):
    """`low` and `high` include the baseline's sampling error, so they can be compared with it."""

    detail: str
    success: float
    low: float
    high: float
    baseline: float
    verdict: str


def judged(detail: str, success: float, low: float, high: float, baseline: float) -> Finding:
    large = min(baseline + _LARGE_SHARE * (1 - baseline), LARGE_FACTOR * baseline)
    verdict = NO_LEAK if low <= baseline else LEAK if success >= large else SLIGHT
    return Finding(detail, success, low, high, baseline, verdict)


def compare_scores(detail: str, scores: np.ndarray, is_member: np.ndarray, alpha: float) -> Finding:
    """Return the AUC of telling members by their higher scores.

    Its interval is Wilson's, for as many trials as make it exclude 0.5 just when the Mann-Whitney
    test rejects at the one-sided level `alpha`.
    """
    from sklearn.metrics import roc_auc_score

    auc, members = float(roc_auc_score(is_member, scores)), int(is_member.sum())
    trials = 3 * members * (len(scores) - members) / (len(scores) + 1)
    weight = ndtri(alpha) ** 2 / trials
    middle = (auc + weight / 2) / (1 + weight)
    reach = np.sqrt(weight * auc * (1 - auc) + weight**2 / 4) / (1 + weight)
    return judged(detail, auc, middle - reach, middle + reach, 0.5)


def compare_rates(
    hits: dict[str, np.ndarray], is_member: np.ndarray, alpha: float
) -> list[Finding]:
    """Compare each attempt's share of hits among members with its share among the others.

    The attempts share `alpha`. The interval is Newcombe's for a difference, built from exact limits
    so that it holds for rare hits too.
    """
    findings = []
    for detail, hit in hits.items():
        (success, under, over), (baseline, base_under, base_over) = (
            share_with_limits(side, alpha / len(hits)) for side in (hit[is_member], hit[~is_member])
        )
        low, high = success - np.hypot(under, base_over), success + np.hypot(over, base_under)
        findings.append(judged(detail, success, max(low, 0.0), min(high, 1.0), baseline))
    return findings


def share_with_limits(hit: np.ndarray, alpha: float) -> tuple[float, float, float]:
    """Return the share of hits, and how far Clopper and Pearson's limits lie under and over it."""
    hits, misses, share = hit.sum(), (~hit).sum(), float(hit.mean())
    low = betaincinv(hits, misses + 1, alpha) if hits else 0.0
    high = betaincinv(hits + 1, misses, 1 - alpha) if misses else 1.0
    return share, share - low, high - share
