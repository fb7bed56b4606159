"""Rotations on the same targets, which are decomposed together."""

from dataclasses import dataclass, field
from typing import NamedTuple

from qtabq.ansatz import Control


class Member(NamedTuple):
    """A rotation by `sign` times the angle in `slot`, where its controls hold."""

    controls: tuple[Control, ...]
    slot: int
    sign: int = 1


@dataclass(eq=False)
class Run:
    """Rotations of one kind on the same targets. They commute, so their angles add.

    A *coupled* run is the IsingYY gates of `coupling` on (partner, target), followed by RY
    rotations of the target that have no control other than the partner.
    """

    kind: str
    targets: tuple[int, ...]
    members: list[Member] = field(default_factory=list)
    partner: int | None = None
    coupling: list[Member] = field(default_factory=list)
    known: dict[int, int] = field(default_factory=dict)
    """Its qubits that are in a basis state before it, with their values."""
    mixed: set[int] = field(default_factory=set)
    """Its qubits on which a phase, added after it, could change the measured distribution."""
    spare: tuple[int, ...] = ()
    """Other qubits that are 0 before it, which it may borrow."""

    @property
    def controls(self) -> set[int]:
        return {qubit for member in self.members for qubit, _ in member.controls}

    @property
    def moved(self) -> tuple[int, ...]:
        """The qubits whose value it can change."""
        return self.targets if self.partner is None else (self.partner, *self.targets)

    @property
    def is_fresh(self) -> bool:
        """Whether it rotates into a qubit that is still 0, so that nothing interferes."""
        return self.kind != "yy" and self.known.get(self.targets[-1]) == 0

    def live_members(self) -> list[Member]:
        """Return the members that can act, without the controls that are known to hold."""
        return [
            member._replace(controls=tuple(c for c in member.controls if c[0] not in self.known))
            for member in self.members
            if all(self.known.get(qubit, value) == value for qubit, value in member.controls)
        ]
