"""A multiplexer that keeps the conditions which its members share in borrowed qubits.

Each further control can double a rotation's gates. But the members of a long run have most of their
controls in common, and a qubit that is still 0 can hold whether those are met. It then stands in
for them as a single control, and is put back to 0 afterwards. That leaves phases on the controls.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from qtabq.ansatz.angle_sums import ONE, Angle
from qtabq.ansatz.steps import GateStep
from qtabq.gates.multiplex import Multiplexer, Switch, group_cost
from qtabq.gates.run import Control, Member


class BorrowingMultiplexer:
    """Walks of the target, between walks that set and clear the `spare` qubits."""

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
