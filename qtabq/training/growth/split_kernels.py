"""The compiled loops of a split's fit. A set of rows is the bits of 64-bit words."""

import math

import numpy as np

from qtabq.engines.intrinsics import ONE, count_bits, lowest_bit
from qtabq.jit import compiled

# Taylor series within 1e-10 up to a quarter turn. They vectorise, and the library's calls do not.
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(8)))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in reversed(range(9)))
_LEAST_OWN_SHARE = 0.02  # of a condition's variance; less is within the error of the fit so far


@compiled(fastmath=True, error_model="numpy")
def likelihood_terms(
    angles: np.ndarray, yes: np.ndarray, rows: int, slopes: np.ndarray, curvatures: np.ndarray
) -> float:
    """Return the log-likelihood of the first `rows`, and fill in each one's two derivatives.

    A row's term, log sin^2(d/2), is continued as a parabola where it would dive to minus infinity.
    That makes the fit convex, and changes only probabilities below 1 / (4 rows).
    """
    reach, total = math.pi - 1 / math.sqrt(rows + 16), 0.0
    for start in range(0, rows, 32):
        product = 1.0
        for row in range(np.uint64(start), np.uint64(min(start + 32, rows))):
            miss = math.pi * yes[row] - angles[row]
            inside = min(max(miss, -reach), reach)
            square, sine, cosine = inside * inside / 4, 0.0, 0.0
            for coefficient in _SINE:
                sine = sine * square + coefficient
            for coefficient in _COSINE:
                cosine = cosine * square + coefficient
            slope, beyond = sine * inside / (2 * cosine), miss - inside
            curvature = (1 + slope * slope) / 2
            total -= beyond * (slope + curvature * beyond / 2)
            product *= cosine * cosine
            slopes[row], curvatures[row] = slope + curvature * beyond, curvature
        total += math.log(product)
    return total


@compiled(inline="always")
def _bit(word: np.uint32, lane: int) -> np.float32:
    return np.float32(np.uint32(word & np.uint32(1 << lane)) > 0)


@compiled(fastmath=True)
def spread(sets: np.ndarray, amounts: np.ndarray, out: np.ndarray) -> None:
    """Add each set's amount to its rows. `sets` is viewed as 32-bit words."""
    lanes = np.empty(
        32, np.float32
    )  # LLVM vectorises a product of arrays, and branches on a scalar
    for k in range(len(sets)):
        lanes[:] = amounts[k]
        for w in range(sets.shape[1]):
            word = sets[k, w]
            if word:
                for lane in range(32):
                    out[w, lane] += lanes[lane] * _bit(word, lane)


@compiled(fastmath=True)
def gather(sets: np.ndarray, by_row: np.ndarray, out: np.ndarray) -> None:
    """Sum `by_row` over each set. `sets` is viewed as 32-bit words."""
    lanes = np.empty(32, np.float32)
    for k in range(len(sets)):
        lanes[:] = 0
        for w in range(sets.shape[1]):
            word = sets[k, w]
            if word:
                for lane in range(32):
                    lanes[lane] += by_row[w, lane] * _bit(word, lane)
        out[k] = 0.0
        for lane in range(32):
            out[k] += lanes[lane]


@compiled
def overlaps(first: np.ndarray, second: np.ndarray, out: np.ndarray) -> None:
    """Count the rows that sets share, which is the Fisher information of their angles."""
    for i in range(len(first)):
        low, high = 0, first.shape[1]
        while low < high and not first[i, low]:
            low += 1
        while low < high and not first[i, high - 1]:
            high -= 1
        for j in range(len(second)):
            shared = 0
            for w in range(np.uint64(low), np.uint64(high)):
                shared += count_bits(first[i, w] & second[j, w])
            out[i, j] = shared


@compiled
def fill_planes(slots: np.ndarray, ones: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    """Set `out[q]` to the rows on which qubit q is 1."""
    for row in range(len(slots)):
        lane = ONE << np.uint64(row & 63)
        for parent in range(slots.shape[1]):
            qubits = ones[slots[row, parent]]
            while qubits:
                out[np.uint64(offsets[parent]) + lowest_bit(qubits), row >> 6] |= lane
                qubits &= qubits - ONE


@compiled
def narrow(literals: np.ndarray, planes: np.ndarray, sets: np.ndarray) -> None:
    """Keep in each set the rows on which its literals hold."""
    for k in range(len(literals)):
        for qubit in range(literals.shape[1]):
            for value in range(2):
                if literals[k, qubit] >> value & 1:
                    flip = np.uint64(value - 1)
                    for w in range(sets.shape[1]):
                        sets[k, w] &= planes[qubit, w] ^ flip


@compiled
def slot_sums(
    rows: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    slots: np.ndarray,
    merges: np.ndarray,
    out: np.ndarray,
) -> tuple[float, float]:
    """Sum two numbers over the set `rows` in every slot, and return their totals."""
    for slot in range(len(out)):
        out[slot, 0] = out[slot, 1] = 0.0
    all_first = all_second = 0.0
    for w in range(len(rows)):
        word = rows[w]
        while word:
            row = np.uint64(64 * w) + lowest_bit(word)
            a, b = np.float64(first[row]), np.float64(second[row])
            all_first, all_second = all_first + a, all_second + b
            for parent in range(slots.shape[1]):
                at = slots[row, parent]
                out[at, 0] += a
                out[at, 1] += b
            word &= word - ONE
    for k in range(len(merges)):
        at, left, right = merges[k, 0], merges[k, 1], merges[k, 2]
        out[at, 0], out[at, 1] = out[left, 0] + out[right, 0], out[left, 1] + out[right, 1]
    return all_first, all_second


@compiled
def best_refinements(
    seeds: np.ndarray,
    slopes: np.ndarray,
    curvatures: np.ndarray,
    slots: np.ndarray,
    merges: np.ndarray,
    sums: np.ndarray,
    conditions: np.ndarray,
    boosts: np.ndarray,
    gains: np.ndarray,
    picks: np.ndarray,
) -> None:
    """Score-test each of `conditions` (slot, class) within each seed; keep each class's best.

    The gains within the first seed are multiplied by `boosts`.
    """
    for seed in range(len(seeds)):
        all_slope, whole = slot_sums(seeds[seed], slopes, curvatures, slots, merges, sums)
        mean = all_slope / max(whole, 1.0)
        for k in range(len(conditions)):
            slot, group = conditions[k, 0], conditions[k, 1]
            part = sums[slot, 1]
            if 1 < part < whole - 1:
                twice = (sums[slot, 0] - mean * part) ** 2 * whole * (1.0 if seed else boosts[k])
                scale = 2 * part * (whole - part)
                if twice > scale * gains[seed, group]:
                    gains[seed, group], picks[seed, group] = twice / scale, k


@compiled
def branch_boosts(
    branches: np.ndarray,
    ones: np.ndarray,
    slots: np.ndarray,
    merges: np.ndarray,
    sums: np.ndarray,
    conditions: np.ndarray,
    out: np.ndarray,
) -> None:
    """How much a score test understates each condition, as it ignores the branches' own angles."""
    within, inside, rows = np.zeros(len(out)), np.zeros(len(out)), 0.0
    for branch in range(len(branches)):
        size = slot_sums(branches[branch], ones, ones, slots, merges, sums)[0]
        rows += size
        for k in range(len(out)):
            part = sums[conditions[k, 0], 0]
            inside[k] += part
            within[k] += part - part * part * (1 / max(size, 1.0))
    for k in range(len(out)):
        overall = inside[k] - inside[k] ** 2 / rows
        out[k] = overall / max(within[k], _LEAST_OWN_SHARE * overall) if within[k] > 1 else 0.0


@compiled
def centre_and_scale(
    design: np.ndarray, starts: np.ndarray, weights: np.ndarray, factors: np.ndarray
) -> None:
    """Subtract each branch's weighted means from its rows, and multiply them by its factor."""
    for branch in range(len(factors)):
        first, stop = np.uint64(starts[branch]), np.uint64(starts[branch + 1])
        sums, total = np.zeros(design.shape[1]), 0.0
        for row in range(first, stop):
            weight = np.float64(weights[row])
            total += weight
            for feature in range(design.shape[1]):
                sums[feature] += weight * design[row, feature]
        factor, share = factors[branch], 1 / total
        for row in range(first, stop):
            for feature in range(design.shape[1]):
                centred = np.float32(design[row, feature] - share * sums[feature])
                design[row, feature] = centred * factor


@compiled
def count_subjects(sets: np.ndarray, subjects: np.ndarray, most: int, out: np.ndarray) -> None:
    """Count the distinct subjects in each set, up to `most`."""
    seen = np.empty(most, np.int64)
    for k in range(len(sets)):
        count = 0
        for w in range(sets.shape[1]):
            word = sets[k, w]
            while word and count < most:
                subject, new = subjects[np.uint64(64 * w) + lowest_bit(word)], 1
                for earlier in range(count):
                    new &= seen[earlier] != subject
                seen[count] = subject
                count += new
                word &= word - ONE
        out[k] = count
