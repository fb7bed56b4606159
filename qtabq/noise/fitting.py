"""Fit noise parameters to shots by maximum likelihood, with a calibration as the prior."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add
from typing import Protocol

import numpy as np
from scipy import sparse, stats
from scipy.sparse.linalg import splu
from threadpoolctl import threadpool_limits

from qtabq.noise.experiments import ExperimentCounts
from qtabq.noise.model import Noise
from qtabq.noise.parameters import NoiseParameters

SIGNIFICANCE = 1e-3
"""How often chance alone may pass for a finding, in each of a report's dozen tests."""

_MOST_STEPS = 30  # of Fisher scoring, which needs about six
_LONGEST_STEP = 1.5  # prior standard deviations; further on the quadratic model says little
_TOLERANCE = 0.05  # nats: no parameter is then a third of its standard error from the optimum
_Z_95 = 1.96


class Likelihood(Protocol):
    """Shots whose likelihood can be computed for any vector of parameters."""

    def log_likelihood(self, vector: np.ndarray) -> float: ...

    def scoring_terms(self, vector: np.ndarray) -> tuple[np.ndarray, sparse.sparray]:
        """Return the log-likelihood's gradient, and the Fisher information."""


@dataclass(frozen=True, eq=False)
class _PriorScale:
    """Positions in which the prior is normal around `base`'s, with a standard deviation of 1.

    A signed parameter is divided by its kind's scale. Any other takes the logarithm of itself
    plus that scale: a chip's rates are a few times off rather than a fixed amount, but one that
    the calibration puts at 0 can still grow.
    """

    scale: np.ndarray
    signed: np.ndarray

    @classmethod
    def of(cls, parameters: NoiseParameters) -> "_PriorScale":
        return cls(parameters.figures("scale"), parameters.figures("least") < 0)

    def position(self, vector: np.ndarray) -> np.ndarray:
        return np.where(self.signed, vector / self.scale, np.log1p(abs(vector) / self.scale))

    def vector(self, position: np.ndarray) -> np.ndarray:
        return self.scale * np.where(self.signed, position, np.expm1(position.clip(min=0)))

    def slope(self, vector: np.ndarray) -> np.ndarray:
        return np.where(self.signed, self.scale, vector + self.scale)


@dataclass(frozen=True, eq=False)
class NoiseFit:
    """Each parameter's most probable `position`, with its standard `error` and `information`."""

    parameters: NoiseParameters
    position: np.ndarray
    error: np.ndarray
    information: sparse.csc_array

    @property
    def vector(self) -> np.ndarray:
        return _PriorScale.of(self.parameters).vector(self.position)

    @property
    def shift(self) -> np.ndarray:
        """How far each position lies from the prior's."""
        return self.position - _PriorScale.of(self.parameters).position(self.parameters.vector())

    @property
    def interval(self) -> np.ndarray:
        """The ends of the 95% intervals, as (2, parameters), in the units of `Noise`."""
        scale, units = _PriorScale.of(self.parameters), self.parameters.in_units
        ends = (scale.vector(self.position + z * self.error) for z in (-_Z_95, _Z_95))
        return np.sort([units(end) for end in ends], axis=0)

    @property
    def changed_kinds(self) -> list[str]:
        """The kinds of rate in which the shots differ from the prior by more than chance."""
        parameters = self.parameters
        # Under the prior's own rates, a shift has this variance: less where the shots say little.
        z = self.shift / (self.error * np.sqrt((1 - self.error**2).clip(min=1e-6)))
        kinds = dict.fromkeys(parameters.kinds.tolist())
        return [kind for kind in kinds if p_value(z[parameters.kinds == kind]) < SIGNIFICANCE]

    @property
    def supported(self) -> np.ndarray:
        """The vector, with the prior's values for each kind that has not changed.

        So a chip that is as calibrated gains no sampling error, and no trace of ZZ that would make
        its simulation slow. The other kinds take over what those had explained by chance.
        """
        parameters, changed = self.parameters, np.isin(self.parameters.kinds, self.changed_kinds)
        if not changed.any():
            return parameters.vector()
        rows, position = self.information[changed], self.position.copy()
        position[changed] += splu(rows[:, changed]).solve(rows[:, ~changed] @ self.shift[~changed])
        found = _PriorScale.of(parameters).vector(position)
        found = found.clip(parameters.figures("least"), parameters.figures("most"))
        return np.where(changed, found, parameters.vector())

    @cached_property
    def noise(self) -> Noise:
        """The supported rates, rounded so that they name the same paid requests everywhere."""
        return self.parameters.noise(self.supported, rounded=True)


def fit_noise(
    parameters: NoiseParameters,
    counts: Sequence[ExperimentCounts],
    others: Sequence[Likelihood] = (),
    *,
    start: NoiseFit | None = None,
) -> NoiseFit:
    """Fit the counts of experiments together with `others`, from the prior or from `start`."""
    plain = [each for each in counts if not each.experiment.periodic]
    position = _PriorScale.of(parameters).position(parameters.vector())
    with threadpool_limits(1, "blas"):  # sums in one order, so that a replay finds the same noise
        if start is not None:
            position = start.position
        elif len(plain) < len(counts):
            position = _climb(parameters, plain, position)[0]
        position, information = _climb(parameters, [*counts, *others], position)
        covariance = splu(information).solve(np.eye(len(position)))
    return NoiseFit(parameters, position, np.sqrt(covariance.diagonal()), information)


def _climb(
    parameters: NoiseParameters, evidence: Sequence[Likelihood], position: np.ndarray
) -> tuple[np.ndarray, sparse.csc_array]:
    """Return the mode of the posterior within the bounds, and the information there."""
    scale = _PriorScale.of(parameters)
    prior = scale.position(parameters.vector())
    low, high = (scale.position(parameters.figures(name)) for name in ("least", "most"))

    def height(position: np.ndarray) -> float:
        likelihood = sum(each.log_likelihood(scale.vector(position)) for each in evidence)
        return likelihood - float(np.square(position - prior).sum()) / 2

    position = position.clip(low, high)
    best = height(position)
    for _ in range(_MOST_STEPS):
        vector = scale.vector(position)
        gradients, informations = zip(*(e.scoring_terms(vector) for e in evidence), strict=True)
        slope = scale.slope(vector)
        gradient = slope * sum(gradients) - (position - prior)
        stretch = sparse.diags_array(slope)
        information = stretch @ reduce(add, informations) @ stretch + sparse.eye_array(len(slope))
        information = sparse.csc_array(information)
        free = np.where(gradient > 0, position < high, position > low)
        step = np.zeros(len(position))
        step[free] = splu(information[free][:, free]).solve(gradient[free])
        before = best
        for share in 0.5 ** np.arange(8):
            trial = (position + (share * step).clip(-_LONGEST_STEP, _LONGEST_STEP)).clip(low, high)
            if (found := height(trial)) > best:
                position, best = trial, found
                break
        if best - before < _TOLERANCE:
            break
    return position, information


def residuals(counts: ExperimentCounts, vector: np.ndarray) -> np.ndarray:
    """Return how far each count is from its prediction. The first follows from the others."""
    seen = counts.counts
    z = binomial_z(seen, seen.sum(axis=1, keepdims=True), counts.chances(vector).clip(max=1))
    return z[:, 1:]


def binomial_z(seen: np.ndarray, trials: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """Return how far each count is from its mean, in standard deviations of a normal.

    These come from the binomial's own tails, as most outcomes of a good qubit are rare.
    """
    law = stats.binom(trials, chance)
    tail = np.minimum(law.cdf(seen - 1), law.sf(seen)) + law.pmf(seen) / 2
    return stats.norm.isf(tail.clip(min=1e-300))


def p_value(z: np.ndarray) -> float:
    """Return the chance that standard normals stray as far as `z`: together, or any one of them."""
    together = stats.chi2.sf(np.square(z).sum(), z.size)
    return float(min(1.0, 2 * together, 2 * p_value_of_largest(z)))


def p_value_of_largest(z: np.ndarray) -> float:
    """Bound the chance that one of `z` is as large as the largest, however they are correlated."""
    return float(min(1.0, 2 * z.size * stats.norm.sf(np.abs(z).max()))) if z.size else 1.0
