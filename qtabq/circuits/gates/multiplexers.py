"""One rotation whose angle depends on many controls, with few two-qubit gates.

A Z on the target reverses the rotation. So after CZ gates from a set of controls, a rotation by w
counts as w times the parity (+1 or -1) of that set. The wanted angle is written as a sum of such
parities, its Walsh expansion, and a walk visits each set in turn, one CZ per control that changes.
A set is a bit mask over *switches*: single controls, or groups that reverse the rotation only
when all their controls hold.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from itertools import pairwise
from math import pi

import numpy as np

from qtabq.ansatz import Control
from qtabq.ansatz.angle_sums import ONE, Angle, scaled
from qtabq.ansatz.steps import GateStep, inverse, rotate
from qtabq.circuits.gates.run import Member

Switch = tuple[Control, ...]
Factor = dict[int, float]  # a weighted sum of parities, by mask

_MIN_SPLIT = 5  # below this many controls, the full expansion is never dearer than two groups
_WINDOW = 512  # improving one stretch of a tour at a time keeps time and memory linear


class Multiplexer:
    """The walk for a run's members. `one_hot` maps one-hot control qubits to their register.

    `from_zero` says that the target starts as 0, where CZ does nothing. `any_phase` says that
    diagonal gates at the end may be left out.
    """

    def __init__(
        self,
        members: Sequence[Member],
        one_hot: Mapping[int, int],
        *,
        from_zero: bool = False,
        any_phase: bool = False,
    ) -> None:
        split = _worth_splitting(members)
        expanded = [member for member in members if member.controls not in split]
        self._switches = _order_switches(expanded, split)
        self._masks = {switch: 1 << bit for bit, switch in enumerate(self._switches)}
        self._groups = sum(mask for switch, mask in self._masks.items() if len(switch) > 1)
        self._one_hot = one_hot
        self._before = self._one_hot_prefixes()
        self._terms: dict[int, Angle] = {}
        for controls, slot, sign in members:
            factors = self._halves(controls) if controls in split else self._factors(controls)
            for mask, weight in _product(factors).items():
                term = self._terms.setdefault(mask, {})
                term[slot] = term.get(slot, 0.0) + sign * weight
        self._terms = {mask: term for mask, term in self._terms.items() if any(term.values())}
        self._from_zero, self._any_phase = from_zero, any_phase

    @property
    def fewest_flips(self) -> int:
        """A lower bound on `num_flips`, which needs no planning of the walk."""
        # A group is flipped on and off, but for the two that may be on at either end of the walk.
        groups = sorted(group_cost(len(switch)) for switch in self._switches if len(switch) > 1)
        return max(len(self._terms) - 1, 2 * (sum(groups) - sum(groups[-2:])))

    @cached_property
    def num_flips(self) -> int:
        """The two-qubit gates between the rotations."""
        return sum(self._distance(a, b) for a, b in pairwise(self._path))

    def steps(
        self, target: int, turn: Callable[[Angle], list[GateStep]] | None = None
    ) -> list[GateStep]:
        """Return the walk. `turn` builds the rotation, RY of the target unless given."""
        steps: list[GateStep] = []
        terms = dict(self._terms)
        for here, there in pairwise([self._path[0], *self._path]):
            for bit in _bits(here ^ there):
                steps += _flips(self._switches[bit], target)[there >> bit & 1]
            if angle := terms.pop(there, None):
                steps += turn(angle) if turn else [rotate("ry", target, angle)]
        return steps

    def half_turns(self, target: int) -> list[GateStep]:
        """Return the walk with each member's angle counted in half turns."""
        return self.steps(target, lambda angle: [rotate("ry", target, scaled(angle, pi))])

    def _one_hot_prefixes(self) -> dict[int, int]:
        """Map each one-hot control to the mask of the controls before it in its register."""
        seen: Counter[int] = Counter()
        before = {}
        for ((qubit, _), *others), mask in self._masks.items():
            if not others and qubit in self._one_hot:
                before[qubit] = seen[self._one_hot[qubit]]
                seen[self._one_hot[qubit]] |= mask
        return before

    def _factors(self, controls: Switch) -> list[Factor]:
        """Expand "the controls hold" as a product, with one factor per one-hot register."""
        factors = []
        registers: dict[int, list[Control]] = {}
        for qubit, value in controls:
            if qubit in self._one_hot:
                registers.setdefault(self._one_hot[qubit], []).append((qubit, value))
            else:
                factors.append({0: 0.5, self._masks[((qubit, 1),)]: 0.5 - value})
        for own in registers.values():
            ones = [qubit for qubit, value in own if value]
            if len(ones) > 1:
                return [{}]
            # With a single 1, a qubit is set exactly where it changes the running parity of its
            # register; these parities are one CZ apart, where those of single qubits are two.
            factor: Factor = {} if ones else {0: 1.0}
            for qubit in ones or [qubit for qubit, _ in own]:
                start, half = self._before[qubit], 0.5 if ones else -0.5
                for mask, weight in (start, half), (start | self._masks[((qubit, 1),)], -half):
                    factor[mask] = factor.get(mask, 0.0) + weight
            factors.append({mask: weight for mask, weight in factor.items() if weight})
        return factors

    def _halves(self, controls: Switch) -> list[Factor]:
        return [{0: 0.5, self._masks[half]: -0.5} for half in _halve(controls)]

    @cached_property
    def _path(self) -> list[int]:
        """The masks in walking order, from the true start to the true end."""
        everything = (1 << len(self._switches)) - 1
        free_end = everything if self._any_phase else 0
        # A group's flip leaves a phase even on 0, so it is free only where phases are.
        free_start = free_end | (everything & ~self._groups) if self._from_zero else 0
        prices = [1 if len(switch) == 1 else group_cost(len(switch)) for switch in self._switches]
        tour = short_tour(self._terms, prices, free_start=free_start, free_end=free_end) or [0]
        return [tour[0] & free_start, *tour, tour[-1] & free_end]

    def _distance(self, here: int, there: int) -> int:
        change = here ^ there
        groups = sum(group_cost(len(self._switches[b])) for b in _bits(change & self._groups))
        return (change & ~self._groups).bit_count() + groups


def _worth_splitting(members: Sequence[Member]) -> set[Switch]:
    """Pick the long control lists whose 2**k parities too few other members share."""
    long = {
        m.controls: {q for q, _ in m.controls} for m in members if len(m.controls) >= _MIN_SPLIT
    }
    split = set(long)
    for qubits in set().union(*long.values()), *sorted(long.values(), key=len, reverse=True):
        sharing = {controls for controls in split if long[controls] <= qubits}
        if 1 << len(qubits) <= sum(group_cost(len(controls)) for controls in sharing):
            split -= sharing
    return split


def _order_switches(expanded: Sequence[Member], split: set[Switch]) -> list[Switch]:
    """Put the cheap and much used switches first: the walk changes those most often."""
    uses: Counter[int] = Counter()
    for member in expanded:
        uses.update({qubit: 1 << len(member.controls) for qubit, _ in member.controls})
    groups = {half for controls in split for half in _halve(controls)}
    return [*(((qubit, 1),) for qubit, _ in uses.most_common()), *sorted(groups)]


def _halve(controls: Switch) -> tuple[Switch, Switch]:
    return controls[: len(controls) // 2], controls[len(controls) // 2 :]


@cache
def group_cost(size: int) -> int:
    """Return the two-qubit gates in a rotation with this many controls."""
    if size < _MIN_SPLIT:
        return 1 << size
    return 2 * (group_cost(size // 2) + group_cost(size - size // 2))


@lru_cache(maxsize=1024)
def _flips(switch: Switch, target: int) -> tuple[list[GateStep], list[GateStep]]:
    """Return the steps that switch off, and on."""
    return inverse(flip := _flip(switch, target)), flip


def _flip(switch: Switch, target: int) -> list[GateStep]:
    """Reverse the target's rotations where the switch holds: CZ, or a controlled RZ(pi)."""
    if len(switch) == 1:
        return [GateStep("cz", (switch[0][0], target))]
    half_turn = Multiplexer([Member(switch, ONE)], {}).half_turns(target)
    return [GateStep("sxdg", (target,)), *half_turn, GateStep("sx", (target,))]


def _product(factors: Sequence[Factor]) -> Factor:
    product = {0: 1.0}
    for factor in factors:
        product = {a | b: v * w for a, v in product.items() for b, w in factor.items()}
    return product


def _bits(mask: int) -> Iterator[int]:
    while mask:
        bit = mask.bit_length() - 1
        yield bit
        mask ^= 1 << bit


class BorrowingMultiplexer:
    """Walks of the target, between walks that set and clear the `spare` qubits.

    Each further control can double a rotation's gates. But the members of a long run have most of
    their controls in common, and a qubit that is still 0 can hold whether those are met. It stands
    in for them as a single control, and is put back to 0 afterwards, which leaves phases on them.
    """

    def __init__(
        self, members: Sequence[Member], one_hot: Mapping[int, int], spare: tuple[int, ...]
    ) -> None:
        self._one_hot = {qubit: home for qubit, home in one_hot.items() if qubit not in spare}
        self._walks = list(self._plan(_Branch.of(members), (), spare))

    @property
    def num_flips(self) -> int:
        """The two-qubit gates between the rotations."""
        return sum(walk.num_flips for _, walk in self._walks)

    def steps(
        self, target: int, turn: Callable[[Angle], list[GateStep]] | None = None
    ) -> list[GateStep]:
        """Return all the walks. `turn` builds the rotation, RY of the target unless given."""
        steps: list[GateStep] = []
        for holder, walk in self._walks:
            steps += walk.steps(target, turn) if holder is None else walk.half_turns(holder)
        return steps

    def _plan(
        self, root: "_Branch", condition: Switch, spare: tuple[int, ...]
    ) -> Iterator[tuple[int | None, Multiplexer]]:
        """Yield the walks for a branch, each with the spare qubit that it turns, if any."""
        direct: list[Member] = []
        held: list[tuple[Switch, _Branch]] = []
        waiting = [(condition, root)]
        while waiting:
            controls, branch = waiting.pop()
            if branch.cheapest(len(controls), len(spare))[1]:
                held.append((controls, branch))
                continue
            direct += [member._replace(controls=controls) for member in branch.members]
            waiting += [((*controls, c), child) for c, child in reversed(branch.children.items())]
        if direct:
            yield None, Multiplexer(direct, self._one_hot)
        # One walk clears a condition and sets the next, so what they have in common cancels.
        clear: list[Member] = []
        for controls, branch in held:
            yield spare[0], self._update([*clear, Member(controls, ONE)])
            yield from self._plan(branch, ((spare[0], 1),), spare[1:])
            clear = [Member(controls, ONE, -1)]
        if clear:
            yield spare[0], self._update(clear)

    def _update(self, members: list[Member]) -> Multiplexer:
        # A spare qubit is 0 or 1 at both ends of its walk, so a CZ there only adds a phase.
        return Multiplexer(members, self._one_hot, from_zero=True, any_phase=True)


@dataclass(eq=False)
class _Branch:
    """The members that have just the controls on the way here, and the ways on to the others."""

    members: list[Member]
    children: dict[Control, "_Branch"] = field(default_factory=dict)
    _estimates: dict[tuple[int, int], tuple[float, bool]] = field(default_factory=dict)

    @classmethod
    def of(cls, members: Sequence[Member]) -> "_Branch":
        """Branch on the qubit that controls the most members, until none is left."""
        branch = cls([member for member in members if not member.controls])
        left = [member for member in members if member.controls]
        while left:
            uses = Counter(qubit for member in left for qubit, _ in member.controls)
            qubit = max(uses, key=uses.__getitem__)
            for control in (qubit, 0), (qubit, 1):
                if own := [_without(m, control) for m in left if control in m.controls]:
                    branch.children[control] = cls.of(own)
                    left = [member for member in left if control not in member.controls]
        return branch

    def cheapest(self, size: int, spare: int) -> tuple[float, bool]:
        """Estimate the gates from here on, and say whether to hold the `size` controls so far."""
        if (size, spare) not in self._estimates:
            choices = [(self._onward(size, spare), False)]
            if size > 1 and spare:
                # Clearing is half shared with the next condition; the target takes a CZ each way.
                choices.append((group_cost(size) / 2 + 2 + self._onward(1, spare - 1), True))
            self._estimates[size, spare] = min(choices)
        return self._estimates[size, spare]

    def _onward(self, size: int, spare: int) -> float:
        """Each further qubit doubles the parities so far, and takes a CZ to leave."""
        qubits = {qubit for qubit, _ in self.children}
        further = sum(child.cheapest(size + 1, spare)[0] for child in self.children.values())
        return len(qubits) * (group_cost(size) + 1) + further


def _without(member: Member, control: Control) -> Member:
    return Member(tuple(c for c in member.controls if c != control), member.slot, member.sign)


def short_tour(
    masks: Iterable[int], prices: Sequence[int], *, free_start: int = 0, free_end: int = 0
) -> list[int]:
    """Order the masks for a walk from 0 to 0. The free masks hold bits not paid for at each end."""
    return list(_tour(tuple(sorted(masks)), tuple(prices), free_start, free_end))


@lru_cache(maxsize=4096)  # a large circuit takes the same few short walks thousands of times
def _tour(
    masks: tuple[int, ...], prices: tuple[int, ...], free_start: int, free_end: int
) -> list[int]:
    path = [0, *_gray_order(list(masks)), 0]
    weights = np.array(prices, dtype=float)
    for start in range(0, len(path) - 3, _WINDOW // 2):
        window = path[start : start + _WINDOW]
        is_last = start + _WINDOW >= len(path)
        bits = _unpack([*window, free_start, free_end], len(prices))
        bits, unpaid = bits[:-2], bits[-2:]
        distances = (bits * weights) @ (1 - bits).T
        distances += distances.T
        if start == 0:
            distances[0] = bits @ (weights * (1 - unpaid[0]))
        if is_last:
            distances[:, -1] = bits @ (weights * (1 - unpaid[1]))
        path[start : start + _WINDOW] = [window[index] for index in _improve(distances)]
        if is_last:
            break
    return path[1:-1]


def _gray_order(masks: list[int]) -> list[int]:
    """Order sorted masks like a Gray code, so that high bits change least often."""
    order = [0]
    waiting = [masks] if masks else []
    while waiting:
        part = waiting.pop()
        if len(part) == 1:
            order += part
            continue
        bit = (part[0] ^ part[-1]).bit_length() - 1
        cut = bisect_left(part, part[-1] >> bit << bit)
        waiting += [part[:cut], part[cut:]] if order[-1] >> bit & 1 else [part[cut:], part[:cut]]
    return order[1:]


def _improve(distances: np.ndarray) -> np.ndarray:
    """Reverse stretches of the path (2-opt) while that shortens it. Both ends stay in place."""
    order = np.arange(len(distances))
    improved = True
    while improved:
        improved = False
        for cut in range(1, len(order) - 2):
            before, first = order[cut - 1 : cut + 1]
            lasts, afters = order[cut:-1], order[cut + 1 :]
            gains = distances[lasts, afters] - distances[before, lasts] - distances[first, afters]
            if gains[best := gains.argmax()] + distances[before, first] > 0:
                order[cut : cut + best + 1] = lasts[best::-1].copy()
                improved = True
    return order


def _unpack(masks: Sequence[int], width: int) -> np.ndarray:
    packed = b"".join(mask.to_bytes(width // 8 + 1, "little") for mask in masks)
    rows = np.frombuffer(packed, np.uint8).reshape(len(masks), -1)
    return np.unpackbits(rows, axis=1, count=width, bitorder="little").astype(float)
