"""Hand decompositions of a run into one-qubit gates, CZ and CX."""

from collections.abc import Mapping
from functools import partial
from math import pi

from qtabq.ansatz.angle_sums import ONE, Angle, scaled
from qtabq.ansatz.steps import GateStep, count_two_qubit, inverse, rotate
from qtabq.circuits.gates.multiplexers import BorrowingMultiplexer, Multiplexer
from qtabq.circuits.gates.run import Run


def decompose(
    run: Run, one_hot: Mapping[int, int], *, flipped: int | None = None
) -> list[GateStep]:
    """Return steps for a run that is not coupled.

    `flipped` is the one qubit of a Givens pair that the controls touch.
    """
    first, last = run.targets[0], run.targets[-1]
    any_phase = not run.mixed
    if run.kind == "ry":
        return _walk(run, one_hot, from_zero=run.is_fresh, any_phase=any_phase).steps(last)
    if run.kind == "yy":
        # A controlled Y turns Y on its control into YY.
        frame = [GateStep("sx", (last,)), GateStep("cz", (first, last))]
        return [*frame, *_walk(run, one_hot).steps(first), *inverse(frame)]
    if not run.is_fresh:
        walk = _walk(run, one_hot, any_phase=any_phase)
        return walk.steps(last if flipped is None else flipped, partial(_givens, first, last))
    # Rotate the empty destination where the source is 1, then clear the source where it moved.
    clear = GateStep("cx", (last, first))
    if run.known.get(first) == 1:
        walk = _walk(run, one_hot, from_zero=True, any_phase=any_phase)
        if flipped == first:  # the mirror image, so that the controls keep to one qubit
            invert = GateStep("x", (first,))
            return [invert, *walk.steps(first), GateStep("cx", (first, last)), invert]
        return [*walk.steps(last), clear]
    choices = [_there_and_back(run, one_hot), *([_parked(run, one_hot)] if any_phase else [])]
    return [*min(choices, key=count_two_qubit), clear]


def _there_and_back(run: Run, one_hot: Mapping[int, int]) -> list[GateStep]:
    """Rotate halfway and back, with a CZ from the source between that makes the halves add."""
    half = _walk(run, one_hot, from_zero=not run.mixed, any_phase=True).steps(
        run.targets[1], lambda angle: [rotate("ry", run.targets[1], scaled(angle, -0.5))]
    )
    return [*half, GateStep("cz", run.targets), *inverse(half)]


def _parked(run: Run, one_hot: Mapping[int, int]) -> list[GateStep]:
    """Where the source is 0, park the destination on the Y axis, where RY only adds a phase."""
    tilt = rotate("rx", run.targets[1], {ONE: -pi / 4})
    park = [tilt, GateStep("cz", run.targets), tilt]
    return [*park, *_walk(run, one_hot).steps(run.targets[1]), *inverse(park)]


def _walk(
    run: Run, one_hot: Mapping[int, int], **freedoms: bool
) -> Multiplexer | BorrowingMultiplexer:
    # The walk is a heuristic, so fewer controls do not always make it shorter.
    choices = [run.live_members(), run.members] if run.controls & set(run.known) else [run.members]
    walks: list[Multiplexer | BorrowingMultiplexer] = []
    plain = [Multiplexer(members, one_hot, **freedoms) for members in choices]
    if run.spare and not run.mixed:
        walks.append(BorrowingMultiplexer(run.live_members(), one_hot, run.spare))
        plain = [walk for walk in plain if walk.fewest_flips <= walks[0].num_flips]
    return min([*plain, *walks], key=lambda walk: walk.num_flips)


def _givens(source: int, destination: int, angle: Angle) -> list[GateStep]:
    frame = [
        GateStep("h", (source,)),
        GateStep("h", (destination,)),
        GateStep("cz", (source, destination)),
    ]
    turns = rotate("ry", source, scaled(angle, 0.5)), rotate("ry", destination, scaled(angle, -0.5))
    return [*frame, *turns, *inverse(frame)]
