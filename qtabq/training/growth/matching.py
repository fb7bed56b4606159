"""Match what the search for terms leaves off: covariances, answers that never occur, and shares."""

from collections.abc import Callable, Sequence

import numpy as np

from qtabq.training.growth import split_kernels as kernels
from qtabq.training.growth.split_model import SplitModel, gather, overlaps
from qtabq.training.growth.term_search import TermSearch
from qtabq.training.growth.variables import IS_ONE, IS_ZERO

_ROUNDS, _EXTENDING_ROUNDS = 4, 2  # a round closes about half of what is left
# Terms that carry out a tilt are not fitted to the rows, so they pay just enough to keep the
# circuit small; where a feature is not to be shrunk, less still.
_SHARE_OF_PRICE, _UNSHRUNK_SHARE = 0.01, 0.003
_LONGEST_STEP = 3.0  # times the tilt; terms that carry out under a third of it are the wrong ones
_CLOSE_COVARIANCES = 0.1  # squared standard errors, over all the features
_CLEAR_NATS = 2.0  # odds of seven to one, and what a split's likelihood varies by chance
_LEAST_RATE = 0.05  # a branch whose rows are nearly certain cannot make up for a shift
_EVIDENCE = 12.0  # nats: chance leaves one in 100,000 conditions so one-sided
# A leak is mended from half an expected row on, and from this share of the condition's rows.
_LEAST_LEAK, _LEAKING_SHARE = 0.5, 0.002
_MOST_EXCLUSIONS = 8  # each can double the rotations, and the worst leaks come first
_MOST_STEPS = 6  # most splits need one
_CLOSE_SHARES = 0.01  # squared standard errors: a tenth of a sample's own error


def match_covariances(
    searches: Sequence[TermSearch],
    levers: Sequence[np.ndarray],
    features: Callable[[np.ndarray], np.ndarray],
    shrinkage: np.ndarray,
) -> None:
    """Tilt the splits of one score, whose yes raises it by `levers` in each branch.

    The search drops every effect that is too weak to pay for a rotation, and an analyst's
    regression adds those losses up. The tilt has one number for each feature of a parent.

    `features(rows)` is (rows, features), and each has its `shrinkage`. An effect of z standard
    errors keeps the share z^2 / (z^2 + shrinkage) of its size.
    """
    models = [search.model for search in searches]
    designs = []
    for model, lever in zip(models, levers, strict=True):
        design, weights = features(model.rows), np.square(model.rates) + np.float32(1e-9)
        kernels.centre_and_scale(design, model.starts, weights, lever.astype(np.float32))
        designs.append(design)
    information = np.eye(designs[0].shape[1])  # a prior of unit effects
    for model, design in zip(models, designs, strict=True):
        information += (scaled := design * model.rates[:, None]).T @ scaled

    def residual() -> np.ndarray:
        pairs = zip(models, designs, strict=True)
        return np.sum([m.residuals @ design for m, design in pairs], axis=0)

    inverse, lacking = np.linalg.inv(information), residual()
    design_effect = searches[0].design_effect
    effects = np.square(inverse @ lacking)
    if _is_only_noise(lacking, inverse, design_effect):
        if shrinkage.all():
            return
        effects[:] = 0  # which leaves only the features that are not to be shrunk
    penalties = shrinkage * design_effect / (effects + 1e-12)
    left_out = lacking - information @ np.linalg.solve(information + np.diag(penalties), lacking)
    for turn in range(_ROUNDS):
        tilt = inverse @ (wanted := lacking - left_out)
        if tilt @ wanted < _CLOSE_COVARIANCES * design_effect:
            return
        steps, reached = [], np.zeros(len(tilt))
        for search, model, design in zip(searches, models, designs, strict=True):
            rates = model.rates
            turns = model.padded(rates * (design @ tilt.astype(np.float32)))
            if turn < _EXTENDING_ROUNDS:
                search.extend_towards(
                    turns, _SHARE_OF_PRICE if shrinkage.all() else _UNSHRUNK_SHARE
                )
            step = _keeping_shares(model, model.solve(gather(model.sets, turns)), rates)
            steps.append(step)
            reached += (rates * model.spread(step)[: len(rates)]) @ design
        size = np.clip(reached @ tilt / (reached @ inverse @ reached + 1e-12), 0, _LONGEST_STEP)
        for model, step in zip(models, steps, strict=True):
            _advance(model, size * step)
        lacking = residual()


def _is_only_noise(lacking: np.ndarray, inverse: np.ndarray, design_effect: float) -> bool:
    """Whether no effect at all explains the covariances clearly better than weak ones do."""
    freedom, squares = len(inverse) - inverse.trace(), lacking @ inverse @ lacking / design_effect
    return bool(freedom * np.log(2) / 2 - squares / 4 > _CLEAR_NATS)


def _advance(model: SplitModel, step: np.ndarray) -> None:
    """Take the step, or the part of it that loses little likelihood.

    A right tilt gains likelihood. One that loses much has left the range where it is linear.
    """
    start, least = model.angles, model.log_likelihood - _CLEAR_NATS
    for part in (1, 0.5, 0.2, 0):
        model.move_to(start + part * step)
        if model.log_likelihood >= least:
            return


def _keeping_shares(model: SplitModel, step: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Change the branches' own angles so that as many of their rows say yes as before."""
    moved = model.by_branch(rates * model.spread(step)[: len(rates)])
    step[: len(moved)] -= moved / (np.abs(model.by_branch(rates)) + _LEAST_RATE * model.sizes)
    return step


def exclude_unseen(model: SplitModel, design_effect: float) -> None:
    """Fix the answer under each condition whose rows all agree, and where the model does not.

    Angles add up, so a term that turns a split to "no" on some label is undone by every other term
    that acts there. Those terms are taken off the label.
    """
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


def match_shares(model: SplitModel) -> None:
    """Shift each branch's log-odds, as nearly as the terms can, until its share is the real one.

    A logistic model gets that from maximum likelihood. Under sin^2 it does not, and a rare answer
    gains from every error in an angle, whatever its sign.
    """
    yeses = model.by_branch(model.yes)
    variances = yeses * (1 - yeses / model.sizes) + 0.25  # a one-sided branch may be half a row off

    def misfit() -> tuple[np.ndarray, float]:
        lacking = model.by_branch(model.residuals)
        return lacking, float(np.mean(lacking**2 / variances))

    lacking, distance = misfit()
    for _ in range(_MOST_STEPS):
        if distance < _CLOSE_SHARES:
            return
        rates, start = model.rates, model.angles
        shifts = lacking / (model.by_branch(rates**2) + 1e-9)
        step = model.solve(gather(model.sets, model.padded(rates * shifts.repeat(model.sizes))))
        reached = model.by_branch(rates * model.spread(step)[: len(rates)])
        size = (reached / variances) @ lacking / ((reached / variances) @ reached + 1e-12)
        for part in (1, 0.3, 0):  # the last undoes a step that only harms
            model.move_to(start + part * size * step)
            lacking, new = misfit()
            if new < distance:
                break
        else:
            return
        distance = new
