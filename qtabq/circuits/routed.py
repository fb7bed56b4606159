"""The gates of an ansatz that carries its own routes, which need no SWAP from a transpiler."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import combinations, groupby
from math import prod

from qtabq.ansatz import Ansatz, Rotation
from qtabq.gates.angles import Angle
from qtabq.gates.steps import GateStep, rotate

Parity = frozenset[int]


def routed_steps(ansatz: Ansatz) -> tuple[list[GateStep], list[int]]:
    """Return the gates on wires that stay in place, and the wire where each qubit ends."""
    assert ansatz.routes is not None
    wire = list(range(len(ansatz.routes.layout)))
    finished: set[int] = set()
    steps: list[GateStep] = []
    for (target, *_), run in groupby(enumerate(ansatz.rotations), lambda pair: pair[1].targets):
        walk = ansatz.routes.walks[target]
        turns = _turns(target, _parities(run), [{q} & finished for q, _ in walk])
        steps += [rotate("ry", wire[target], angle) for angle in turns[:1] if angle]
        for index, (partner, moves) in enumerate(walk, 1):
            pair = wire[partner], wire[target]
            steps += _cz_and_swap(*pair) if moves else [GateStep("cz", pair)]
            if moves:
                wire[target], wire[partner] = pair
            if turn := turns[index]:
                steps.append(rotate("ry", wire[target], turn))
            # Gates run as late as they can. Without a barrier, a qubit would wait for its last
            # rotation or Hadamard in superposition, where it dephases.
            if index == len(walk) or (moves and walk[index][0] != partner):
                steps.append(GateStep("barrier", pair))
        finished.add(target)
    return steps, wire[: ansatz.num_qubits]


def _parities(run: Iterable[tuple[int, Rotation]]) -> dict[Parity, Angle]:
    """Write the sum of a run's rotations as an angle for each parity of its controls."""
    terms: dict[Parity, Angle] = defaultdict(dict)
    for slot, rotation in run:
        for size in range(len(rotation.controls) + 1):
            for controls in combinations(rotation.controls, size):
                sign = prod(1 - 2 * value for _, value in controls)
                parity = frozenset(qubit for qubit, _ in controls)
                terms[parity][slot] = sign / 2 ** len(rotation.controls)
    return terms


def _turns(target: int, terms: dict[Parity, Angle], met: Sequence[set[int]]) -> list[Angle | None]:
    """Return the rotation before each step and after the last, given the control met in each.

    Reversing all rotations changes no probability, so any point of the walk can be its origin.
    """
    held: list[Parity] = [frozenset()]
    for control in met:
        held.append(held[-1] ^ control)
    for origin in held:
        left = dict(terms)
        turns = [left.pop(parity ^ origin, None) for parity in held]
        if not left:
            return turns
    raise ValueError(f"The walk of qubit {target} does not reach the controls of its rotations.")


def _cz_and_swap(first: int, second: int) -> list[GateStep]:
    both = [GateStep("h", (first,)), GateStep("h", (second,))]
    cz = GateStep("cz", (first, second))
    return [*both, cz, *both, cz, *both]
