"""Hand decompositions of a run into one-qubit gates, CZ and CX."""

from collections.abc import Mapping
from functools import partial

from qtabq.circuits.angles import Angle, scaled
from qtabq.circuits.multiplex import Multiplexer
from qtabq.circuits.runs import Run
from qtabq.circuits.steps import Step, inverse, rotate


def decompose(run: Run, one_hot: Mapping[int, int], *, flipped: int | None = None) -> list[Step]:
    """Return steps for a run that is not coupled.

    `flipped` is the one qubit of a Givens pair that the controls touch.
    """
    first, last = run.targets[0], run.targets[-1]
    any_phase = not run.mixed
    if run.kind == "ry":
        return _walk(run, one_hot, from_zero=run.is_fresh, any_phase=any_phase).steps(last)
    if run.kind == "yy":
        # A controlled Y turns Y on its control into YY.
        frame = [Step("sx", (last,)), Step("cz", (first, last))]
        return [*frame, *_walk(run, one_hot).steps(first), *inverse(frame)]
    if not run.is_fresh:
        walk = _walk(run, one_hot, any_phase=any_phase)
        return walk.steps(last if flipped is None else flipped, partial(_givens, first, last))
    # Rotate the empty destination where the source is 1, then clear the source where it moved.
    clear = Step("cx", (last, first))
    if run.known.get(first) == 1:
        return [*_walk(run, one_hot, from_zero=True, any_phase=any_phase).steps(last), clear]
    half = _walk(run, one_hot, from_zero=any_phase, any_phase=True).steps(
        last, lambda angle: [rotate("ry", last, scaled(angle, -0.5))]
    )
    return [*half, Step("cz", (first, last)), *inverse(half), clear]


def _walk(run: Run, one_hot: Mapping[int, int], **freedoms: bool) -> Multiplexer:
    # The walk is a heuristic, so fewer controls do not always make it shorter.
    choices = [run.live_members(), run.members] if run.controls & set(run.known) else [run.members]
    walks = (Multiplexer(members, one_hot, **freedoms) for members in choices)
    return min(walks, key=lambda walk: walk.num_flips)


def _givens(source: int, destination: int, angle: Angle) -> list[Step]:
    frame = [Step("h", (source,)), Step("h", (destination,)), Step("cz", (source, destination))]
    turns = rotate("ry", source, scaled(angle, 0.5)), rotate("ry", destination, scaled(angle, -0.5))
    return [*frame, *turns, *inverse(frame)]
