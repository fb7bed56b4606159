"""One rotation whose angle depends on many controls, with few two-qubit gates.

A Z on the target reverses the rotation. So after CZ gates from a set of controls, a rotation by w
counts as w times the parity (+1 or -1) of that set. The wanted angle is written as a sum of such
parities, its Walsh expansion, and a walk visits each set in turn, one CZ per control that changes.
A set is a bit mask over *switches*: single controls, or groups that reverse the rotation only
when all their controls hold.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, cached_property, lru_cache
from itertools import pairwise
from math import pi

from qtabq.ansatz.angle_sums import ONE, Angle, scaled
from qtabq.ansatz.steps import GateStep, inverse, rotate
from qtabq.gates.run import Control, Member
from qtabq.gates.tours import short_tour

Switch = tuple[Control, ...]
Factor = dict[int, float]  # a weighted sum of parities, by mask

_MIN_SPLIT = 5  # below this many controls, the full expansion is never dearer than two groups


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
