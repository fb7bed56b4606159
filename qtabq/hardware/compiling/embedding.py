"""Put the qubits that share gates close together on a chip, by simulated annealing.

On a nearly full square lattice, this saves up to a quarter of the gates that a line needs.
"""

import math
from random import random, seed

import numpy as np

from qtabq.jit import compiled

_TRIES_PER_QUBIT = 10_000  # a fraction of a second, like the routing that follows
_NEIGHBOURS = 4  # the most that a qubit has on any IBM chip
# In mean weights. At first a pair may drift a site or two apart, and at the end never.
_TEMPERATURES = 1.0, 0.1


def embed(pairs: np.ndarray, weights: np.ndarray, distance: np.ndarray, start: int) -> np.ndarray:
    """Return an order of all sites, in which qubit i takes the i-th and the pairs lie close.

    `pairs` is (pairs, 2) and `distance` is (sites, sites). `start` seeds the search.
    """
    sites = np.arange(len(distance))
    if len(pairs):
        nearest = np.argsort(distance, axis=1, kind="stable")[:, 1 : 1 + _NEIGHBOURS]
        tries = _TRIES_PER_QUBIT * (pairs.max() + 1)
        temperatures = weights.mean() * np.geomspace(*_TEMPERATURES, tries)
        _anneal(sites, pairs, weights, distance, nearest.copy(), temperatures, start)
    return sites


@compiled(fastmath=True)
def _anneal(
    sites: np.ndarray,
    pairs: np.ndarray,
    weights: np.ndarray,
    distance: np.ndarray,
    nearest: np.ndarray,
    temperatures: np.ndarray,
    start: int,
) -> None:
    seed(start)
    cost = 1e300
    for temperature in temperatures:
        # Bring one end of a pair to a site beside the other.
        pair, end = int(random() * len(pairs)), int(random() * 2)
        here, there = pairs[pair, end], 0
        goal = nearest[sites[pairs[pair, 1 - end]], int(random() * nearest.shape[1])]
        while sites[there] != goal:
            there += 1
        sites[here], sites[there] = goal, sites[here]
        found = 0.0
        for pair in range(len(pairs)):
            found += weights[pair] * distance[sites[pairs[pair, 0]], sites[pairs[pair, 1]]]
        if found <= cost - temperature * math.log(1 - random()):
            cost = found
        else:
            sites[here], sites[there] = sites[there], goal
