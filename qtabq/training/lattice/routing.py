"""Turn a design into gates: each new bit walks to its controls, past whatever lies between.

A *design* has a row for each bit that a table offers. Its columns are the bit made at that turn
(`ORDER`), where the bit starts (`SITE`, or `NONE` if it is left out), its `ENDING` (stay, pass
its last control, or return to where it started), and its links. A link is twice a control's
number, plus 1 to ask for a rotation on that control and the one before it together.

A CZ reverses the rotations that follow it where its control is 1. So a walk can rotate by the
parity of the controls that it *holds*: those it has met an odd number of times.
"""

from typing import Any, NamedTuple

import numpy as np

from qtabq.engines.intrinsics import lowest_bit
from qtabq.jit import compiled, subroutine
from qtabq.training.lattice.sites import Lattice

ORDER, SITE, ENDING, LINKS = range(4)
STAY, PASS, RETURN = range(3)
NONE = -1
MOST_LINKS = 7  # a fit takes time in proportion to 2 to this power
WALKER, PARTNER, HERE, THERE, MOVES = range(5)
_LONGEST_WALK = 48  # steps; no bit survives more


class Walks(NamedTuple):
    """A design's steps in order, and where each bit ends.

    A step is a CZ, or if `MOVES` a CZ and a SWAP, which together take two CZ. `joint[bit, link]`
    is the other link with whose control that link's was held, or `NONE`.
    """

    steps: np.ndarray
    joint: np.ndarray
    birthplace: np.ndarray
    site_of: np.ndarray
    bit_at: np.ndarray
    finished: np.ndarray

    @classmethod
    def empty(cls, bits: int, sites: int) -> "Walks":
        shapes = (bits * _LONGEST_WALK, 5), (bits, MOST_LINKS), bits, bits, sites, bits
        return cls(*(np.zeros(shape, np.int64) for shape in shapes))


@compiled(allocates=False, forceinline=True)
def route(design: np.ndarray, lattice: Lattice, walks: Walks) -> int:
    """Fill `walks`, and return the number of steps, or `NONE` if a walk is too long."""
    for site in range(len(walks.bit_at)):
        walks.bit_at[site] = NONE
    for bit in range(len(design)):
        walks.site_of[bit], walks.finished[bit] = design[bit, SITE], False
        if design[bit, SITE] != NONE:
            walks.bit_at[design[bit, SITE]] = bit
    count = 0
    for bit in design[:, ORDER]:
        if design[bit, SITE] != NONE:
            count = _walk(bit, design, lattice, walks, count)
            if count == NONE:
                break
            walks.finished[bit] = True
    return count


@subroutine(forceinline=True)
def _walk(bit: int, design: np.ndarray, lattice: Lattice, walks: Walks, count: int) -> int:
    """Append the steps of one bit, which always heads for its nearest control."""
    steps, site_of, bit_at = walks.steps, walks.site_of, walks.bit_at
    home, ending, waiting = site_of[bit], design[bit, ENDING], 0
    for link in range(MOST_LINKS):
        waiting |= (design[bit, LINKS + link] != NONE) << link
    walks.birthplace[bit], first, arrival = home, count, count
    held = former = latest = NONE  # `latest` is the link last visited
    returned = False  # to holding nothing
    while True:
        here, link, distance, left = site_of[bit], NONE, len(bit_at), waiting
        while left:
            each: Any = np.int64(lowest_bit(np.uint64(left)))
            away = lattice.distance[here, site_of[design[bit, LINKS + each] >> 1]]
            if away < distance:
                link, distance = each, away
            left &= left - 1
        # Before the first rotation and after the last, it does not matter what is held.
        rotating = former != NONE or (link != NONE and (latest != NONE or distance == 1))
        if former != NONE:
            there, moves = site_of[former], False
        elif link != NONE:
            wanted = design[bit, LINKS + link]
            there, moves = lattice.toward[here, site_of[wanted >> 1]], distance > 1
            joins = not moves and wanted & 1 and latest != NONE
            joins = joins and held == design[bit, LINKS + latest] >> 1
            if held != NONE and there != site_of[held] and not joins:
                there, moves = site_of[held], False
            elif not moves:
                arrival = count if latest == NONE else arrival
                walks.joint[bit, link] = latest if joins else NONE
                waiting, latest = waiting ^ 1 << link, link
        elif ending == PASS and held != NONE:
            there, moves, ending = site_of[held], True, STAY
        elif ending == RETURN and here != home:
            there, moves = lattice.toward[here, home], True
        else:
            break
        partner = bit_at[there]
        is_bit = partner != NONE and walks.finished[partner]
        if moves:
            site_of[bit], bit_at[there], bit_at[here] = there, bit, partner
            if partner != NONE:
                site_of[partner] = here
            if count == first and not is_bit:  # two qubits that are both 0 only change names
                walks.birthplace[bit] = there
                continue
            if is_bit and held == partner and steps[count - 1, THERE] == there:
                count, held = count - 1, NONE  # the SWAP joins the CZ that took hold of it
        if count - first == _LONGEST_WALK:
            return NONE
        steps[count, WALKER], steps[count, PARTNER], steps[count, MOVES] = bit, partner, moves
        steps[count, HERE], steps[count, THERE] = here, there
        count += 1
        if not rotating or not is_bit:
            continue
        if partner == former:
            former = NONE
        elif partner == held:
            held, returned = NONE, True
        else:
            former, held = held, partner
    return _shorten(steps, arrival, count) if returned else count


@compiled
def terms_of(bit: int, design: np.ndarray, walks: Walks) -> tuple[np.ndarray, np.ndarray]:
    """Return a routed bit's controls, and masks over them: the constant, singles and pairs."""
    controls, terms = np.zeros(MOST_LINKS, np.int64), np.zeros(2 * MOST_LINKS, np.int64)
    masks, count = np.zeros(MOST_LINKS, np.int64), 0
    for link in range(MOST_LINKS):
        if design[bit, LINKS + link] != NONE:
            controls[count] = design[bit, LINKS + link] >> 1
            masks[link] = terms[count + 1] = 1 << count
            count += 1
    size = count + 1
    for link in range(MOST_LINKS):
        if masks[link] and walks.joint[bit, link] != NONE:
            terms[size] = masks[link] | masks[walks.joint[bit, link]]
            size += 1
    return controls[:count], terms[:size]


@subroutine
def _shorten(steps: np.ndarray, first: int, count: int) -> int:
    """Drop the first CZ: on a qubit that is still 0 it does nothing, so that hold is free."""
    spare = first + steps[first, MOVES]
    if steps[spare, MOVES] or steps[spare, PARTNER] != steps[first, PARTNER]:
        return count
    for index in range(spare, count - 1):
        for field in range(steps.shape[1]):
            steps[index, field] = steps[index + 1, field]
    return count - 1
