"""Make a split say yes as often as its rows do, in each of its branches.

A logistic model gets that from maximum likelihood. Under sin^2 it does not, and a rare answer gains
from every error in an angle, whatever its sign.
"""

import numpy as np

from qtabq.training.growth.split_model import SplitModel, gather

_MOST_STEPS = 6  # most splits need one
_CLOSE_ENOUGH = 0.01  # squared standard errors: a tenth of a sample's own error


def match_shares(model: SplitModel) -> None:
    """Shift each branch's log-odds, as nearly as the terms can, until its share is the real one."""
    yeses = model.by_branch(model.yes)
    variances = yeses * (1 - yeses / model.sizes) + 0.25  # a one-sided branch may be half a row off

    def misfit() -> tuple[np.ndarray, float]:
        lacking = model.by_branch(model.residuals)
        return lacking, float(np.mean(lacking**2 / variances))

    lacking, distance = misfit()
    for _ in range(_MOST_STEPS):
        if distance < _CLOSE_ENOUGH:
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
