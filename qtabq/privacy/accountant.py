"""OpenDP's side: the three mechanisms, what each answer costs, and a refusal to overspend."""

from collections.abc import Hashable
from functools import lru_cache
from math import ceil, fsum, sqrt
from statistics import NormalDist
from typing import Any

import numpy as np

from qtabq.privacy.report import Spending

try:
    import opendp.prelude as dp
except ImportError as error:
    raise ImportError(
        "epsilon= needs OpenDP, which draws the noise. Install it with "
        'pip install "opendp>=0.16,<0.17".'
    ) from error

# OpenDP asks for the second before it takes a cost on trust, as in `_costing`.
dp.enable_features("contrib", "honest-but-curious")

# Of delta. The rest turns zCDP into epsilon, and neither is sensitive to its share.
_THRESHOLDS_SHARE = 0.25
_ROUNDING = 1e-6  # OpenDP rounds every cost up, so this share of the budget is never planned
_LARGEST_RHO = 1e4  # OpenDP's conversion overflows past this, where no noise is left anyway
_ZCDP = dp.zero_concentrated_divergence()
_INTEGERS = dp.atom_domain(T="i64")

Topic = tuple[str, tuple[Hashable, ...]]
"""What an answer is for, and the columns that it is about."""


class Accountant:
    """Adds noise to statistics. `rho` is always what one answer may cost, in zCDP.

    Costs may depend on earlier answers, as no answer is given that would take their sum past the
    budget. `open_questions` is the most calls of `above_threshold`, which share a part of delta.
    """

    def __init__(self, epsilon: float, delta: float, open_questions: int) -> None:
        self.epsilon, self.delta, self._open_questions = epsilon, delta, open_questions
        self.spending: list[Spending] = []

    @property
    def total(self) -> float:
        """The rho that a fit may plan with."""
        return self._limits[0] * (1 - _ROUNDING)

    @property
    def _limits(self) -> tuple[float, float]:
        """The most rho, and the most delta for thresholds."""
        return _most_rho(self.epsilon, self.delta), _THRESHOLDS_SHARE * self.delta

    @property
    def left(self) -> float:
        return self.total - fsum(item.rho for item in self.spending)

    def lower_delta(self, delta: float) -> None:
        """Hold the whole fit, with what it has spent so far, to a smaller delta."""
        self.delta = min(self.delta, delta)

    def close(self) -> float:
        """Have OpenDP compose all costs and confirm the guarantee, and return their total rho."""
        composed = dp.c.make_composition([_costing(x.rho, x.delta) for x in self.spending])
        if _epsilon(composed, self.delta) > self.epsilon:
            raise RuntimeError("The fit spent more than its privacy budget.")
        return composed.map(1)[0]

    def gaussian(
        self, counts: np.ndarray, sensitivity: int, rho: float, topic: Topic
    ) -> tuple[np.ndarray, float]:
        """Return noisy counts and the noise's deviation, both over the `sensitivity` in L2."""
        noise = 1 / sqrt(2 * rho)
        space = dp.vector_domain(_INTEGERS), dp.l2_distance(T="i64")
        mechanism = dp.m.make_gaussian(*space, noise * sensitivity)
        noisy = self._run(counts, sensitivity, mechanism, topic, "Gaussian", noise)
        return np.array(noisy, float) / sensitivity, noise

    def noisy_max(self, scores: np.ndarray, sensitivity: int, rho: float, topic: Topic) -> int:
        """Return the place of a high score. `sensitivity` is the most that any one can move."""
        noise = 1 / sqrt(2 * rho)
        space = dp.vector_domain(_INTEGERS), dp.linf_distance(T="i64")
        mechanism = dp.m.make_noisy_max(*space, _ZCDP, noise * sensitivity)
        return self._run(scores, sensitivity, mechanism, topic, "noisy max", noise)

    def threshold(self, rho: float) -> int:
        """Return the noisy count that `above_threshold` asks of a key."""
        chance = self._limits[1] / self._open_questions / 2  # half is for rounding
        return 1 + ceil(-NormalDist().inv_cdf(chance) / sqrt(2 * rho))

    def above_threshold(self, counts: dict[str, int], rho: float, topic: Topic) -> dict[str, int]:
        """Return the keys with a high noisy count, sorted. A subject adds 1 to one key's count."""
        noise, threshold = 1 / sqrt(2 * rho), self.threshold(rho)
        metric = dp.l02inf_distance(dp.absolute_distance(T="i64"))
        keys = dp.map_domain(dp.atom_domain(T=str), _INTEGERS)
        mechanism = dp.m.make_gaussian_threshold(keys, metric, noise, threshold)
        found = self._run(counts, (1, 1, 1), mechanism, topic, "Gaussian threshold", noise)
        # OpenDP's delta is a tail of the continuous Gaussian. That bounds the tail of its discrete
        # noise only from one count further out, and only on the positive side.
        return {key: found[key] for key in sorted(found) if found[key] > threshold}

    def _run(
        self,
        statistic: Any,
        sensitivity: Any,
        mechanism: Any,
        topic: Topic,
        name: str,
        noise: float,
    ) -> Any:
        cost = mechanism.map(sensitivity)
        spending = [*self.spending, Spending(*topic, name, noise, *_with_delta(cost))]
        if (
            fsum(item.rho for item in spending) > self._limits[0]
            or fsum(item.delta for item in spending) > self._limits[1]
        ):
            raise RuntimeError(f"An answer about {topic[0]} would pass the privacy budget.")
        self.spending = spending
        return mechanism(statistic)


def _with_delta(cost: Any) -> tuple[float, float]:
    return cost if isinstance(cost, tuple) else (cost, 0.0)


def _costing(rho: float, delta: float) -> Any:
    """Stand in for a mechanism of this cost. OpenDP composes only those with one kind of input."""
    space = _INTEGERS, dp.absolute_distance(T="i64")
    return dp.m.make_user_measurement(*space, dp.approximate(_ZCDP), int, lambda _: (rho, delta))


def _epsilon(mechanism: Any, delta: float) -> float:
    return dp.c.make_fix_delta(dp.c.make_zCDP_to_approxDP(mechanism), delta).map(1)[0]


@lru_cache
def _most_rho(epsilon: float, delta: float) -> float:
    low, high = 0.0, min(epsilon, _LARGEST_RHO)
    while high - low > 1e-4 * high:
        middle = (low + high) / 2
        fits = _epsilon(_costing(middle, _THRESHOLDS_SHARE * delta), delta) <= epsilon
        low, high = (middle, high) if fits else (low, middle)
    return low
