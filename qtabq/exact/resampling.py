"""Cut weighted branches down to a number of particles. Particle i has `stay[i]` and `move[i]`."""

import numpy as np

from qtabq.exact.tosses import uniform
from qtabq.jit import compiled


@compiled(fastmath={"reassoc"})
def tally_branches(stay: np.ndarray, move: np.ndarray, count: int) -> tuple[float, float, int]:
    """Return the total weight, the effective number of particles, and the branches left."""
    total, squares, branches = 0.0, 0.0, 0
    for i in range(count):
        total += stay[i] + move[i]
        squares += (stay[i] + move[i]) ** 2
        branches += (stay[i] > 0) + (move[i] > 0)
    return total, total**2 / squares if squares else 0.0, branches


@compiled
def resample(
    stay: np.ndarray,
    move: np.ndarray,
    count: int,
    total: float,
    room: int,
    even: bool,
    seed: np.uint64,
) -> None:
    """Drop branches at random until they fit, so that each keeps its expected weight.

    While the weights are nearly `even`, each particle just takes one of its branches.
    """
    if even:
        for i in range(count):
            weight = stay[i] + move[i]
            moved = weight if uniform(seed + np.uint64(i)) * weight < move[i] else 0.0
            stay[i], move[i] = weight - moved, moved
        return
    # Branches of this weight or more are all kept. Each pass lowers it and fills more of the room.
    unit = total / (room - 1)
    for _ in range(3):
        light, left = 0.0, room - 1
        for i in range(count):
            light += (stay[i] < unit) * stay[i] + (move[i] < unit) * move[i]
            left -= (stay[i] >= unit) + (move[i] >= unit)
        if not light or not left:
            break
        unit = light / left
    due = uniform(seed + np.uint64(room)) * unit
    for i in range(count):
        staying, moving = (stay[i] < unit) * stay[i], (move[i] < unit) * move[i]
        light = staying + moving
        stay[i], move[i], due = stay[i] - staying, move[i] - moving, due - light
        if due < -unit:
            stay[i], move[i] = 2 * unit * staying / light, 2 * unit * moving / light
            due += 2 * unit
        elif due < 0:
            due += unit
            if uniform(seed + np.uint64(i)) * light < moving:
                move[i] = unit
            else:
                stay[i] = unit
