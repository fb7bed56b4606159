"""The objective of a routed design: the dependence between columns that survives its noise.

Two measures are added. The gain in log-likelihood sees interactions, but only between a bit and
its own controls. The gain in covariances is linear, but follows every chain of links, so it
knows that cutting one link parts all the columns on its two sides.
"""

import math
from typing import NamedTuple

import numpy as np

from qtabq.jit import compiled, subroutine
from qtabq.training.lattice.bits import Bits, count_cells, fit_terms, invert, merge_cells
from qtabq.training.lattice.routing import (
    HERE,
    LINKS,
    MOST_LINKS,
    MOVES,
    NONE,
    ORDER,
    PARTNER,
    SITE,
    THERE,
    WALKER,
    Walks,
    terms_of,
)
from qtabq.training.lattice.sites import Lattice

_REMEMBERED_FITS = 1 << 16  # 4 MiB, which a processor's cache can hold
_SEARCH_STEPS = np.int64(2)  # of Fisher scoring; more take longer, and give no better circuit
# Nats in all rows. A term that chance alone supports gains 0.5 on average, and keeping it would
# teach the circuit the quirks of single subjects.
_TERM_PRICE = 1.5
_NAT = 2.0  # a nat's worth in total variation, so that the two gains weigh about the same
# These two drop the qubits and gates that gain nothing. Without them a circuit has 40% more gates
# for the same score.
_QUBIT_PRICE, _FLIP_PRICE = 0.001, 0.6
_LEAST_VARIANCE = 0.01  # so that a nearly constant bit is not taken to lose everything
_EXACT_FIT = 3e-4  # nats a row that the fit's floor on probabilities leaves in a column
MOST_MISFIT = 0.008  # nats a row in one column's own distribution: at most 6% of total variation
_WALL = 100.0  # the price of a nat past half of that, which no gain from other columns pays
_GAIN, _OWN, _SLOPES = range(3)


class Workspace(NamedTuple):
    """Recent fits, by the hash of their terms, and what `objective` found for the latest design.

    `kept` is the share of each bit's information that survives. `misfit` is the divergence of
    each column's own distribution. `implied` is the circuit's covariance of the bits `made`.
    """

    keys: np.ndarray
    fits: np.ndarray
    controls: np.ndarray
    kept: np.ndarray
    misfit: np.ndarray
    implied: np.ndarray
    made: np.ndarray
    fading: np.ndarray
    clock: np.ndarray

    @classmethod
    def empty(cls, bits: int, sites: int) -> "Workspace":
        return cls(
            keys=np.zeros(_REMEMBERED_FITS, np.uint64),
            fits=np.zeros((_REMEMBERED_FITS, _SLOPES + MOST_LINKS), np.float32),
            controls=np.zeros((_REMEMBERED_FITS, MOST_LINKS), np.int32),
            kept=np.zeros(bits),
            misfit=np.zeros(bits),
            implied=np.zeros((bits, bits), np.float32),
            made=np.zeros(bits, np.int64),
            fading=np.zeros(bits, np.float32),
            clock=np.zeros(sites),
        )


@compiled(allocates=False, forceinline=True)
def objective(
    design: np.ndarray,
    walks: Walks,
    count: int,
    bits: Bits,
    lattice: Lattice,
    work: Workspace,
    caution: float,
) -> float:
    """Value a design that was routed in `count` steps, with its flips multiplied by `caution`."""
    kept, misfit, fits = work.kept, work.misfit, work.fits
    _count_flips(walks, count, bits.share, lattice, kept, work.clock)
    total, turn = 0.0, np.int64(0)
    for bit in range(len(design)):
        flips, misfit[bit] = caution * kept[bit], 0.0
        if design[bit, SITE] != NONE:
            total -= _QUBIT_PRICE + _FLIP_PRICE * flips
            # Flips with chance f leave about 1 - f / variance of a bit's squared correlations.
            kept[bit] = math.exp(-flips / (bits.covariance[bit, bit] + _LEAST_VARIANCE))
    for bit in design[:, ORDER]:
        if design[bit, SITE] == NONE:
            continue
        key = _key(bit, design, walks.joint)
        slot = np.int64(key % np.uint64(_REMEMBERED_FITS))
        if work.keys[slot] != key:
            work.keys[slot] = key
            _fit(bit, design, walks, bits, fits[slot], work.controls[slot])
        total += fits[slot, _GAIN] * kept[bit] ** 2  # its controls fare about as it does
        total += _covariance_gain(bit, turn, slot, bits, work)
        misfit[bits.column[bit]] -= fits[slot, _OWN] + bits.entropy[bit]
        turn += 1
    for divergence in misfit:
        if divergence > _EXACT_FIT:  # the root bounds the total variation (Pinsker)
            total -= divergence + math.sqrt((divergence - _EXACT_FIT) / 2)
        total -= _WALL * max(divergence - MOST_MISFIT / 2, 0.0)
    return total


@subroutine(forceinline=True)
def _count_flips(
    walks: Walks,
    count: int,
    share: np.ndarray,
    lattice: Lattice,
    flips: np.ndarray,
    clock: np.ndarray,
) -> None:
    """Add up each bit's chances to flip. Gates run as late as they can, so count backwards."""
    steps = walks.steps
    for site in range(len(clock)):
        clock[site] = 0.0
    for bit in range(len(flips)):
        flips[bit] = lattice.misread[walks.site_of[bit]]
    for index in range(count - 1, -1, -1):
        walker, partner = steps[index, WALKER], steps[index, PARTNER]
        here, there, gates = steps[index, HERE], steps[index, THERE], 1 + steps[index, MOVES]
        if steps[index, MOVES]:
            here, there = there, here
        end, in_gates = max(clock[here], clock[there]), gates * lattice.flips[here, there]
        if index + 1 < count and steps[index + 1, WALKER] == walker:
            rate = lattice.dephasing[here] * 2 * share[walker] * (1 - share[walker])
        else:
            rate = lattice.decay[here] * share[walker]
        flips[walker] += in_gates + rate * (end - clock[here])
        if partner != NONE:
            flips[partner] += in_gates + lattice.decay[there] * share[partner] * (
                end - clock[there]
            )
        clock[here] = clock[there] = end + gates


@subroutine(fastmath=True, forceinline=True)
def _covariance_gain(bit: int, turn: int, slot: int, bits: Bits, work: Workspace) -> float:
    """Return how much of a bit's covariances with all earlier bits its controls pass on to it."""
    implied, fading = work.implied, work.fading
    row, real, importance = implied[bit], bits.covariance[bit], bits.importance[bit]
    # Correlations fade by the root of `kept`: half before others read the bit, and half after.
    own = fading[bit] = np.float32(math.sqrt(math.sqrt(work.kept[bit])))
    for other in range(len(row)):
        row[other] = 0
    for index in range(MOST_LINKS):
        slope = own * work.fits[slot, _SLOPES + index]
        if slope:
            passed = implied[work.controls[slot, index]]
            for other in range(len(row)):
                row[other] += slope * passed[other]
    gain, blur = np.float32(0), np.float32(bits.blur)
    for other in range(len(row)):
        error = real[other] - own * fading[other] * row[other]
        gain += importance[other] * (max(abs(real[other]), blur) - max(abs(error), blur))
    for other in work.made[:turn]:
        implied[other, bit] = row[other]
    row[bit], work.made[turn] = real[bit], bit
    return gain  # type: ignore[return-value]  # numba keeps single precision


@subroutine(forceinline=True)
def _key(bit: int, design: np.ndarray, joint: np.ndarray) -> np.uint64:
    """Hash a bit with its terms, in whatever order its links list them."""
    key = _mix(np.uint64(bit + 1) << np.uint64(32))
    for link in range(MOST_LINKS):
        if design[bit, LINKS + link] != NONE:
            own = _mix(np.uint64(design[bit, LINKS + link] | 1))
            key += own
            if joint[bit, link] != NONE:
                key += own * _mix(np.uint64(design[bit, LINKS + joint[bit, link]] | 1))
    return key


@subroutine
def circuit_key(design: np.ndarray, walks: Walks, count: int) -> np.uint64:
    """Hash all that `objective` reads of a routed design: its links, its steps and their ends."""
    key, steps = np.uint64(0), walks.steps
    for bit in range(len(design)):
        key += _mix(np.uint64(~(bit << 32 | walks.site_of[bit] + 1)))
        for link in range(LINKS, LINKS + MOST_LINKS):
            key += _mix(np.uint64(bit << 32 | design[bit, link] + 1))
    for i in range(count):
        step = i << 45 | steps[i, WALKER] << 31 | steps[i, HERE] << 16 | steps[i, THERE] << 1
        key += _mix(np.uint64(1 << 62 | step | steps[i, MOVES]))
    return key


@subroutine
def _mix(value: np.uint64) -> np.uint64:
    value *= np.uint64(0x9E3779B97F4A7C15)  # the multipliers of SplitMix64
    value = (value ^ value >> np.uint64(32)) * np.uint64(0xBF58476D1CE4E5B9)
    return value ^ value >> np.uint64(29)


@subroutine(allocates=True)
def _fit(
    bit: int, design: np.ndarray, walks: Walks, bits: Bits, fit: np.ndarray, listed: np.ndarray
) -> None:
    """Record what other columns add to a bit's log-likelihood, and its slope on each control."""
    controls, found = terms_of(bit, design, walks)
    own = np.int64(0)
    for index in range(len(controls)):
        listed[index] = controls[index]
        own |= (bits.column[controls[index]] == bits.column[bit]) << index
    terms, inner, outer = np.empty(len(found), np.int64), 0, len(found)
    for term in found:  # the constant and the terms within the column come first
        if term & ~own:
            outer -= 1
            terms[outer] = term
        else:
            terms[inner] = term
            inner += 1
    counts = count_cells(bits.values, bits.rows, bit, controls)
    alone = fit_terms(merge_cells(counts, own), terms[:inner], _SEARCH_STEPS)[0]
    linked = fit_terms(counts, terms, _SEARCH_STEPS)[0]
    fit[:] = 0.0
    fit[_OWN] = alone / bits.num_rows
    price = _TERM_PRICE * bits.repeats[bit] * (len(terms) - inner)
    fit[_GAIN] = _NAT * (linked - alone - price) / bits.num_rows
    inverse = np.empty((len(controls), len(controls)))
    for i in range(len(controls)):
        for j in range(len(controls)):
            inverse[i, j] = bits.covariance[controls[i], controls[j]]
        inverse[i, i] += 1 / bits.num_rows  # two controls may agree on every row
    invert(inverse)
    for i in range(len(controls)):
        for j in range(len(controls)):
            fit[_SLOPES + i] += inverse[i, j] * bits.covariance[controls[j], bit]
