"""Layouts that the transpiler's own search misses: a long line, and partners close together.

On a nearly full chip, annealing can save a quarter of the gates that a line of qubits needs.
"""

import math
from random import Random, random, seed

import numpy as np

from qtabq.jit import compiled

_TRIES_PER_QUBIT = 10_000  # a fraction of a second, like the routing that follows
_NEIGHBOURS = 4  # the most that a qubit has on any IBM chip
# Shares of the moves; the rest shift a stretch. Swaps alone do as well on a square lattice, but
# break up the long lines that a full heavy-hex chip needs.
_SWAPS, _REVERSALS = 0.5, 0.3
# In mean weights. At first a pair may drift a site or two apart, and at the end never.
_TEMPERATURES = 1.0, 0.1
_STEPS_PER_SITE = 1_000  # on heavy hex, longer searches add at most a qubit or two
_RETREAT = 0.15  # of steps shorten the path; without them it stays in its first dead end


def line_of(distance: np.ndarray, length: int) -> list[int]:
    """Return `length` sites in a row, each coupled to the next as far as the chip allows.

    Past the longest path, each further site goes where it makes the smallest detour.
    """
    line = _long_path([np.flatnonzero(row == 1).tolist() for row in distance], length)
    while len(line) < length:
        free = np.setdiff1d(np.arange(len(distance)), line)
        to_line = distance[free][:, line]
        between = to_line[:, :-1] + to_line[:, 1:] - distance[line[:-1], line[1:]]
        detours = np.column_stack([to_line[:, 0], between, to_line[:, -1]])
        site, place = np.unravel_index(detours.argmin(), detours.shape)
        line.insert(int(place), int(free[site]))
    return line


def _long_path(neighbours: list[list[int]], length: int) -> list[int]:
    """Grow a path at both ends. An end that meets the path reverses the loop (Pósa's rotation)."""
    rng = Random(0)
    path, best = [0], [0]
    for _ in range(_STEPS_PER_SITE * len(neighbours)):
        if len(best) >= length:
            break
        if rng.random() < 0.5:
            path.reverse()
        site = rng.choice(neighbours[path[-1]])
        if len(path) > 1 and rng.random() < _RETREAT:
            path.pop()
        elif site in path:
            loop = path.index(site) + 1
            path[loop:] = path[: loop - 1 : -1]
        else:
            path.append(site)
            best = path.copy() if len(path) > len(best) else best
    return best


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
    trial, cost = sites.copy(), 1e300
    for temperature in temperatures:
        # Bring one end of a pair to a site beside the other.
        pair, end = int(random() * len(pairs)), int(random() * 2)
        here, there = pairs[pair, end], 0
        goal = nearest[sites[pairs[pair, 1 - end]], int(random() * nearest.shape[1])]
        while sites[there] != goal:
            there += 1
        kind, step = random(), 1 if there > here else -1
        for index in range(len(sites)):
            trial[index] = sites[index]
        if kind < _SWAPS:
            trial[there] = sites[here]
        else:  # reverse the stretch between the two, or shift it along by one
            for index in range(here + step, there + step, step):
                reverse = kind < _SWAPS + _REVERSALS
                trial[index] = sites[here + there - index if reverse else index - step]
        trial[here], found = goal, 0.0
        for pair in range(len(pairs)):
            found += weights[pair] * distance[trial[pairs[pair, 0]], trial[pairs[pair, 1]]]
        if found <= cost - temperature * math.log(1 - random()):
            cost = found
            for index in range(len(sites)):
                sites[index] = trial[index]
