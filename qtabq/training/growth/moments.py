"""Give a column its real covariance with each parent, which picked terms alone would understate.

The search drops every effect that is too weak to pay for a rotation, and an analyst's regression
adds those losses up. So the model is tilted until its covariances match the table's, each shrunk by
how well the rows determine it. The tilt has one number for a parent, for all of a column's splits.
"""

from collections.abc import Callable, Sequence

import numpy as np

from qtabq.training.growth.split_kernels import centre_and_scale
from qtabq.training.growth.split_model import SplitModel, gather
from qtabq.training.growth.term_search import TermSearch

_ROUNDS, _EXTENDING_ROUNDS = 4, 2  # a round closes about half of what is left
# Terms that carry out a tilt are not fitted to the rows, so they pay just enough to keep the
# circuit small; where a feature is not to be shrunk, less still.
_SHARE_OF_PRICE, _UNSHRUNK_SHARE = 0.01, 0.003
_LONGEST_STEP = 3.0  # times the tilt; terms that carry out under a third of it are the wrong ones
_CLOSE_ENOUGH = 0.1  # squared standard errors, over all the features
_CLEAR_NATS = 2.0  # odds of seven to one, and what a split's likelihood varies by chance
_LEAST_RATE = 0.05  # a branch whose rows are nearly certain cannot make up for a shift


def match_covariances(
    searches: Sequence[TermSearch],
    levers: Sequence[np.ndarray],
    features: Callable[[np.ndarray], np.ndarray],
    shrinkage: np.ndarray,
) -> None:
    """Tilt the splits of one score, whose yes raises it by `levers` in each branch.

    `features(rows)` is (rows, features), and each has its `shrinkage`. An effect of z standard
    errors keeps the share z^2 / (z^2 + shrinkage) of its size.
    """
    models = [search.model for search in searches]
    designs = []
    for model, lever in zip(models, levers, strict=True):
        design, weights = features(model.rows), np.square(model.rates) + np.float32(1e-9)
        centre_and_scale(design, model.starts, weights, lever.astype(np.float32))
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
        if tilt @ wanted < _CLOSE_ENOUGH * design_effect:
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
