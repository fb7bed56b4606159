"""A design for annealing to start from, with related bits close together.

A search over a few columns forgets its start. A wide table's search has too few moves for that,
and from an arbitrary layout it ends with about a tenth less worth.
"""

import numpy as np
from scipy.sparse.csgraph import depth_first_order, minimum_spanning_tree

from qtabq.hardware.compiling.embedding import embed
from qtabq.hardware.lattice import Lattice
from qtabq.training.lattice.bits import Bits
from qtabq.training.lattice.routing import ENDING, LINKS, MOST_LINKS, NONE, ORDER, RETURN, SITE

_PARTNERS = 3  # as many as a qubit of a heavy-hex lattice has neighbours
_NEARBY = 3  # couplers; only a bit's strongest link starts out longer
_RIDGE = 0.05  # keeps the correlations invertible where two bits nearly agree
_CHANCE = 3.0  # standard errors of a correlation, which chance seldom reaches


def first_design(
    bits: Bits, lattice: Lattice, most_qubits: int, rng: np.random.Generator
) -> np.ndarray:
    """Take up to two bits a column, in the order of a tree that spans the columns."""
    spread = np.sqrt(bits.covariance.diagonal()) + np.finfo(np.float32).eps
    correlation = bits.covariance / np.outer(spread, spread)
    firsts = np.flatnonzero(np.diff(bits.column, prepend=-1))
    strength = np.abs(correlation[np.ix_(firsts, firsts)])
    tree, root = minimum_spanning_tree(2 - strength), int(strength.sum(axis=1).argmax())
    turns = depth_first_order(tree, root, directed=False, return_predecessors=False).argsort()
    order = np.argsort(turns[bits.column], kind="stable")

    used = bits.required.copy()
    seconds = np.flatnonzero(~used & np.roll(used, 1))
    best_first = seconds[np.argsort(-strength.sum(axis=1)[bits.column[seconds]], kind="stable")]
    used[best_first[: most_qubits - used.sum()]] = True
    chosen = order[used[order]]
    pairs, weights = _strong_pairs(correlation[np.ix_(chosen, chosen)], bits.num_rows)

    design = np.full((len(order), LINKS + MOST_LINKS), NONE, np.int64)
    design[:, ORDER], design[:, ENDING] = order, RETURN
    design[chosen, SITE] = _sites(len(chosen), pairs, weights, lattice, rng)
    for earlier, later in chosen[pairs[np.argsort(-weights, kind="stable")]]:
        links = np.count_nonzero(design[later, LINKS:] != NONE)
        near = lattice.distance[design[earlier, SITE], design[later, SITE]] <= _NEARBY
        if not links or (near and links < MOST_LINKS):
            design[later, LINKS + links] = 2 * earlier + 1
    return design


def _strong_pairs(correlation: np.ndarray, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each bit's closest partners given all other bits, and their partial correlations."""
    precision = np.linalg.inv(correlation + _RIDGE * np.eye(len(correlation)))
    partial = np.abs(precision) / np.sqrt(np.outer(precision.diagonal(), precision.diagonal()))
    closest = (-partial).argsort(axis=1).argsort(axis=1) <= _PARTNERS
    strong = np.triu((closest | closest.T) & (partial > _CHANCE / np.sqrt(rows)), 1)
    return np.argwhere(strong), partial[strong]


def _sites(
    count: int, pairs: np.ndarray, weights: np.ndarray, lattice: Lattice, rng: np.random.Generator
) -> np.ndarray:
    """Lay the bits out around a centre whose surroundings are compact."""
    reach = np.sort(lattice.distance)[:, :count].sum(axis=1)
    centre = rng.choice(np.flatnonzero(reach == reach.min()))
    # Half as many sites again, so that the layout can follow the shape of the links.
    ball = np.argsort(lattice.distance[centre], kind="stable")[: count * 3 // 2]
    cost = lattice.distance[np.ix_(ball, ball)].astype(float)
    return ball[embed(pairs, weights, cost, int(rng.integers(1 << 31)))[:count]]
