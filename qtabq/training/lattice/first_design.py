"""A design for annealing to start from: related bits close together, on good qubits."""

import numpy as np
from scipy.sparse.csgraph import depth_first_order, minimum_spanning_tree

from qtabq.hardware.compiling.embedding import embed
from qtabq.hardware.lattice import Lattice
from qtabq.training.lattice.bits import Bits
from qtabq.training.lattice.routing import ENDING, LINKS, MOST_LINKS, NONE, ORDER, RETURN, SITE

_PARTNERS = 3  # as many as a qubit of a heavy-hex lattice has neighbours
_NEARBY = 3  # couplers; only a bit's strongest link starts out longer
_RIDGE = 0.05  # keeps the correlations invertible where two bits nearly agree
_CHANCE = 3.0  # standard errors of a correlation
_GATES, _WAITS = 10, 30  # about what a bit goes through, which weighs the sources of its flips
_CENTRES = 3  # searches start from different ones among the best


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
    """Lay the bits out around a centre whose surroundings are compact and quiet."""
    gates = np.take_along_axis(lattice.flips, lattice.neighbours, axis=1).mean(axis=1)
    harm = lattice.misread + _GATES * gates + _WAITS * lattice.decay
    harm = harm / np.median(harm) if np.median(harm) else np.ones(len(harm))
    around = np.argsort(lattice.distance, axis=1, kind="stable")
    reach = 1 + np.take_along_axis(lattice.distance, around[:, :count], axis=1)
    costs = (harm[around[:, :count]] / reach).mean(axis=1) * reach.mean(axis=1) ** 2
    centre = rng.choice(np.argsort(costs, kind="stable")[:_CENTRES])
    ball = around[centre, : count * 3 // 2]  # with room to avoid the worst qubits
    distance = lattice.distance[np.ix_(ball, ball)]
    cost = distance + (distance > 0) * np.add.outer(harm[ball], harm[ball]) / 2
    return ball[embed(pairs, weights, cost, int(rng.integers(1 << 31)))[:count]]
