"""A long line of coupled qubits, which the transpiler's own search misses."""

import random

import numpy as np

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
    rng = random.Random(0)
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
