"""Tests of what every `Noise` assumes, whatever its rates: that it is steady and local.

Each gives z-scores that chance keeps standard normal, or smaller. Shots are (shots, qubits), in the
order in which they were taken, and come in groups that are pooled.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy import special, stats

from qtabq.noise.fitting import binomial_z

Group = Sequence[np.ndarray]


def drift(groups: Iterable[Group]) -> np.ndarray:
    """Compare the first half of each circuit's shots with the second: by qubit, and in sum."""
    found = []
    for group in groups:
        difference = variance = np.zeros(group[0].shape[1] + 1)
        for shots in group:
            errors, half = _errors(shots), len(shots) // 2
            errors = np.column_stack([errors, errors.sum(axis=1)])
            difference = difference + errors[:half].sum(axis=0) - errors[-half:].sum(axis=0)
            variance = variance + 2 * half * errors.var(axis=0)
        found.append(difference[variance > 0] / np.sqrt(variance[variance > 0]))
    return np.concatenate(found)


def coincidences(groups: Iterable[Group], coupled: np.ndarray) -> np.ndarray:
    """Count how often qubits that are not `coupled` (pairs, 2) err together: by pair and in sum."""
    found = []
    for group in groups:
        apart = np.triu(np.ones((group[0].shape[1],) * 2, bool), 1)
        apart[coupled.min(axis=1), coupled.max(axis=1)] = False
        excess = variance = np.zeros(apart.sum())
        by_shot = []
        for shots in group:
            centred = (errors := _errors(shots)) - errors.mean(axis=0)
            products = centred.T @ centred
            excess = excess + products[apart]
            variance = variance + np.outer(*[products.diagonal()] * 2)[apart] / len(shots)
            by_shot.append(np.einsum("si,si->s", centred @ apart.astype(np.float32), centred))
        # Coincidences are rare, so their tail is that of a Poisson count of the same variance.
        high = excess > 0
        tail = special.gammainc(variance[high] + excess[high], variance[high])
        terms = np.concatenate(by_shot).astype(float)
        found += [stats.norm.isf(tail.clip(1e-300, 0.5)), np.zeros((~high).sum())]
        found.append(np.array([max(terms.sum(), 0) / (np.linalg.norm(terms) or 1)]))
    return np.concatenate(found)


def excitations(idle: np.ndarray, undisturbed: np.ndarray) -> np.ndarray:
    """Compare the 1s of qubits that rest in |0> during experiments with their readout errors.

    Both have each qubit's 1s and its shots, as (2, qubits). `idle` has that for each experiment.
    """
    ones, shots = np.moveaxis(idle, 1, 0)
    rested = shots > 0
    share = shots / (shots + undisturbed[1])
    return binomial_z(ones[rested], (ones + undisturbed[0])[rested], share[rested])


def _errors(shots: np.ndarray) -> np.ndarray:
    """Mark each qubit's rarer reading, so that more noise gives more marks in every circuit."""
    return (shots ^ (shots.mean(axis=0) > 0.5)).astype(np.float32)
