"""The compiled loops of `fit_split`. A term is the set of rows on which its controls hold."""

import math

import numpy as np
from numba import njit

from qtabq.exact.bitsets import ONE, count_bits, lowest_bit


@njit(cache=True, nogil=True)
def newton_terms(
    terms: np.ndarray,
    outcome: np.ndarray,
    angles: np.ndarray,
    row_terms: np.ndarray,
    gradient: np.ndarray,
    curvature: np.ndarray,
) -> float:
    """Return the log-likelihood; add its gradient and lower curvature, in sum and per row.

    A row's term, log sin^2(d/2), is continued as a parabola where it would dive to minus infinity.
    That makes the fit convex, and changes only probabilities below 1 / (4 rows).
    """
    edge = 1 / math.sqrt(len(outcome) + 16)
    active = np.empty((64, len(terms)), np.uint32)
    counts = np.zeros(64, np.uint32)
    total = 0.0
    for w in range(terms.shape[1]):
        for term in range(len(terms)):
            rows = terms[term, w]
            while rows:
                lane = lowest_bit(rows)
                active[lane, counts[lane]] = term
                counts[lane] += 1
                rows &= rows - ONE
        product = 1.0
        for at in range(min(64, len(outcome) - 64 * w)):
            row, count, angle = 64 * w + at, counts[at], 0.0
            counts[at] = 0
            for k in range(count):
                angle += angles[active[at, k]]
            distance = angle if outcome[row] else math.pi - angle
            inside = min(max(distance, edge), 2 * math.pi - edge)
            slope = math.tan((math.pi - inside) / 2)
            weight = (1 + slope * slope) / 2
            beyond = distance - inside
            total += beyond * (slope - weight * beyond / 2)
            product *= 2 * weight
            if product > 1e200:
                total, product = total - math.log(product), 1.0
            slope = (slope - weight * beyond) * (1 if outcome[row] else -1)
            row_terms[row, 0], row_terms[row, 1] = slope, weight
            for k in range(count):
                term = active[at, k]
                gradient[term] += slope
                for j in range(k + 1):
                    curvature[term, active[at, j]] += weight
        total -= math.log(product)
    return total


@njit(cache=True, nogil=True)
def rank_candidates(
    terms: np.ndarray,
    row_terms: np.ndarray,
    levels: np.ndarray,
    num_levels: int,
    atoms: np.ndarray,
    out: np.ndarray,
) -> None:
    """Score-test every term with every atom; `out[term, atom]` is (gain, slope, curvature).

    `levels` is (rows, parents), numbered through all parents. An atom is (low, high, outside).
    """
    size = num_levels + 1
    sums = np.empty((size, 2))
    for term in range(len(terms)):
        for level in range(size):
            sums[level, 0] = sums[level, 1] = 0.0
        all_slope = all_weight = 0.0
        for w in range(terms.shape[1]):
            rows = terms[term, w]
            while rows:
                at = np.uint64(64 * w) + lowest_bit(rows)
                slope, weight = row_terms[at, 0], row_terms[at, 1]
                all_slope, all_weight = all_slope + slope, all_weight + weight
                for parent in range(levels.shape[1]):
                    after = np.uint64(levels[at, parent]) + ONE
                    sums[after, 0] += slope
                    sums[after, 1] += weight
                rows &= rows - ONE
        for level in range(1, size):
            sums[level, 0] += sums[level - 1, 0]
            sums[level, 1] += sums[level - 1, 1]
        for atom in range(len(atoms)):
            slope = sums[atoms[atom, 1], 0] - sums[atoms[atom, 0], 0]
            weight = sums[atoms[atom, 1], 1] - sums[atoms[atom, 0], 1]
            if atoms[atom, 2]:
                slope, weight = all_slope - slope, all_weight - weight
            if 1 < weight < all_weight - 1:
                slope -= all_slope * weight / all_weight
                out[term, atom, 0] = slope**2 / 2 * (1 / weight + 1 / (all_weight - weight))
                out[term, atom, 1], out[term, atom, 2] = slope, weight


@njit(cache=True, nogil=True)
def overlaps(terms: np.ndarray, out: np.ndarray) -> None:
    """Count the rows that each two terms share, which is their Fisher information."""
    for i in range(len(terms)):
        for j in range(i + 1):
            shared = 0
            for w in range(terms.shape[1]):
                shared += count_bits(terms[i, w] & terms[j, w])
            out[i, j] = out[j, i] = shared
