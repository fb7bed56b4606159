"""Group rotations into runs that act as one gate, and work out what each run may assume."""

from collections.abc import Iterable
from itertools import islice

from qtabq.ansatz import Ansatz, Rotation
from qtabq.ansatz.parts import excited_qubits
from qtabq.circuits.gates.run import Member, Run

# A fourth saves at most 6% more gates, and each doubles the state that a noisy simulation holds.
_MOST_SPARE = 3


def plan_runs(ansatz: Ansatz, rotations: Iterable[tuple[int, Rotation]]) -> list[Run]:
    """Return runs with the effect of the (slot, rotation) pairs on the ansatz's first state."""
    schedule = _Schedule()
    for slot, rotation in rotations:
        schedule.add(rotation, slot)
    runs = _mark_known(schedule.finish(), ansatz)
    _mark_mixed(runs)
    return runs


class _Schedule:
    """Holds each run open, for others to join, until a rotation that it does not commute with.

    Two runs commute if they use each shared qubit in the same role: as a control, as the target
    of a Y, or as one of the same Givens pair. Open runs all commute with one another.
    """

    def __init__(self) -> None:
        self._closed: list[Run] = []
        self._open: dict[object, Run] = {}
        self._role: dict[int, object] = {}
        self._users: dict[int, set[Run]] = {}
        self._latest: dict[int, Run] = {}

    def add(self, rotation: Rotation, slot: int) -> None:
        key: object = (rotation.kind, frozenset(rotation.targets))
        roles: dict[int, object] = {qubit: "control" for qubit, _ in rotation.controls}
        roles |= dict.fromkeys(rotation.targets, key if rotation.kind == "givens" else "y")
        if rotation.kind == "givens" and not rotation.controls:
            first, second = map(self._latest.get, rotation.targets)
            if first and first is second and set(first.targets) == set(rotation.targets):
                _join(first, rotation, slot)  # even if closed: nothing has touched the pair since
                return
        coupled = self._couple(rotation)
        if coupled:
            key = roles[rotation.qubits[0]] = coupled  # a role shared with no other run
        self._close(q for q, role in roles.items() if self._role.get(q, role) != role)
        run = self._open.setdefault(key, coupled or Run(rotation.kind, rotation.targets))
        _join(run, rotation, slot)
        for qubit, role in roles.items():
            self._role[qubit], self._latest[qubit] = role, run
            self._users.setdefault(qubit, set()).add(run)

    def finish(self) -> list[Run]:
        return [*self._closed, *self._open.values()]

    def _couple(self, rotation: Rotation) -> Run | None:
        """Start a coupled run, if this is a controlled RY and its qubits have an open IsingYY."""
        if rotation.kind != "ry" or len(rotation.controls) != 1:
            return None
        keys = ("yy", frozenset(rotation.qubits)), ("ry", frozenset(rotation.targets))
        ising, turns = map(self._open.get, keys)
        if ising is None or ising.controls:
            return None
        del self._open[keys[0]]
        members = self._open.pop(keys[1]).members if turns and not turns.controls else []
        return Run("ry", rotation.targets, members, rotation.qubits[0], ising.members)

    def _close(self, qubits: Iterable[int]) -> None:
        due = {run for qubit in qubits for run in self._users.pop(qubit, ())}
        if due:
            self._closed += [self._open.pop(k) for k, run in list(self._open.items()) if run in due]


def _join(run: Run, rotation: Rotation, slot: int) -> None:
    backwards = rotation.kind == "givens" and rotation.targets != run.targets
    run.members.append(Member(rotation.controls, slot, -1 if backwards else 1))


def _mark_known(runs: list[Run], ansatz: Ansatz) -> list[Run]:
    """Follow the qubits that are still in a basis state, and drop the runs that cannot act."""
    known = dict.fromkeys(range(ansatz.num_qubits), 0) | dict.fromkeys(
        excited_qubits(ansatz.registers), 1
    )
    kept = []
    for run in runs:
        if run.kind == "givens" and known.get(run.targets[0]) == 0:
            if known.get(run.targets[1]) == 0:
                continue
            run.targets = run.targets[::-1]
            run.members = [member._replace(sign=-member.sign) for member in run.members]
        qubits = (*run.controls, *run.targets)
        run.known = {q: known[q] for q in qubits if q in known and q != run.partner}
        if ansatz.borrows:
            spare = (qubit for qubit, value in known.items() if not value and qubit not in qubits)
            run.spare = tuple(islice(spare, _MOST_SPARE))
        if run.live_members():
            kept.append(run)
            for qubit in run.moved:
                known.pop(qubit, None)
    return kept


def _mark_mixed(runs: list[Run]) -> None:
    """Work back from the measurement: a phase shows only through later interference."""
    mixed: set[int] = set()
    for run in reversed(runs):
        run.mixed = mixed & {*run.controls, *run.targets}
        if run.coupling or not run.is_fresh or run.targets[-1] in mixed:
            mixed.update(run.moved)
