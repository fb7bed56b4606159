"""Make what never occurs in many rows almost never occur in samples.

Angles add up, so a term that turns a split to "no" on some label is undone by every other term that
acts there. Where that would let the unseen answer through, the other terms are taken off the label.
"""

import numpy as np

from qtabq.training.growth import split_kernels as kernels
from qtabq.training.growth.controls import IS_ONE, IS_ZERO
from qtabq.training.growth.split_model import SplitModel, overlaps

_EVIDENCE = 12.0  # nats: chance leaves one in 100,000 conditions so one-sided
# A leak is mended from half an expected row on, and from this share of the condition's rows.
_LEAST_LEAK, _LEAKING_SHARE = 0.5, 0.002
_MOST_EXCLUSIONS = 8  # each can double the rotations, and the worst leaks come first


def exclude_unseen(model: SplitModel, design_effect: float) -> None:
    """Fix the answer under each condition whose rows all agree, and where the model does not."""
    parents, rows = model.parents, len(model.rows)
    shares = np.repeat(model.by_branch(model.yes) / model.sizes, model.sizes)
    counts, yeses = _sums(model, model.ones, model.yes)
    against_no, against_yes = _sums(model, -np.log1p(-shares + 1e-9), -np.log(shares + 1e-9))
    says_yes = yeses == counts
    evidence = np.where(says_yes, against_yes, against_no * (yeses == 0))
    certain = np.flatnonzero((evidence > _EVIDENCE * design_effect) & ~parents.is_own)
    most_terms = 2 * len(model.angles) + _MOST_EXCLUSIONS
    for _ in range(_MOST_EXCLUSIONS if len(certain) else 0):
        leaks = _sums(model, np.abs(model.residuals), model.yes)[0][certain]
        excess = leaks - np.maximum(_LEAST_LEAK, _LEAKING_SHARE * counts[certain])
        if excess.max() <= 0 or len(model.angles) > most_terms:
            return
        worst = certain[excess.argmax()]
        floor = 1 / np.sqrt(rows + 16)  # as unlikely as the fit ever makes an answer
        _fix(model, parents.literals[worst], np.pi - floor if says_yes[worst] else floor)


def _fix(model: SplitModel, condition: np.ndarray, angle: float) -> None:
    fixed = condition | model.whole
    literals, angles = model.literals.copy(), model.angles
    acting = overlaps(model.sets_of(fixed), model.sets)[0] > 0
    if np.count_nonzero(condition) == 1:
        literals[acting] |= np.where(condition, condition ^ (IS_ZERO | IS_ONE), condition)
    else:  # the opposite of several controls is no conjunction, so each term gets its inverse
        literals = np.vstack([literals, literals[acting] | condition])
        angles = np.append(angles, -angles[acting])
    summed: dict[bytes, float] = {}
    for term, turn in zip([*literals, fixed[0]], [*angles, angle], strict=True):
        if (term != IS_ZERO | IS_ONE).all():
            summed[term.tobytes()] = summed.get(term.tobytes(), 0.0) + turn
    kept = {term: turn for term, turn in summed.items() if abs(turn) > 1e-12}
    literals = np.frombuffer(b"".join(kept), np.uint8).reshape(len(kept), -1).copy()
    model.replace_terms(literals, np.array(list(kept.values())))


def _sums(model: SplitModel, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Sum two numbers over the rows of each condition."""
    parents, sums = model.parents, np.empty((len(model.parents.ones), 2))
    whole = model.sets_of(model.whole)[0]
    numbers = model.padded(first), model.padded(second)
    kernels.slot_sums(whole, *numbers, model.slots, parents.merges, sums)
    return sums[parents.slots].T
