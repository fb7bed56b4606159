"""Bring back the columns whose means have drifted in a grown circuit's own samples.

Each split is fitted given real values of the earlier columns. Samples have synthetic ones, in
combinations that no real row has, so a column of a wide table can end up several standard errors
off. A step along the natural gradient of its mean undoes that with the least change to its rows.
"""

from dataclasses import replace

import numpy as np

from qtabq.engines.chain.engine import ChainEngine
from qtabq.model import Model
from qtabq.table import Draft
from qtabq.table.columns.codecs import Column, NumericColumn

_SHOTS = 1 << 14
_SURE = 3 / _SHOTS**0.5  # deviations: three standard errors of the shots' mean
_STEPS = 3  # each closes most of what is left
_QUANTILES = 4096  # give the mean of each of 256 bins
_LEAST_ACTIVE = 0.005  # of the shots; the gradient of a rarer rotation is mostly their noise
_LONGEST_TURN = 0.5  # radians; beyond it a step is no longer linear


def without_drift(model: Model, draft: Draft) -> Model:
    """Return the model with each column's mean within half a standard error of its marginal's."""
    if draft.given is not None or not isinstance(engine := model.engine, ChainEngine):
        return model
    rng, angles, schema = np.random.default_rng(0), model.angles, model.schema
    values = engine.sample(angles, _SHOTS, rng)

    def redrawn(register: int, own: np.ndarray) -> np.ndarray:
        start = values.copy()
        start[:, register] = 0
        return engine.extend(own, start, [register], rng)

    for field in sorted(schema.fields, key=lambda field: field.register):
        column, register = schema.by_name[field.name], field.register
        if angles is not model.angles:  # a change in an earlier column reaches this one
            values = redrawn(register, angles)
        if column.kind == "identifier" or draft.derivation(field.name):
            continue
        levels = field.level_of(values[:, register])
        scores, is_present = _scores(column, levels)
        # The worst of many labels is further off by chance than any one of them.
        choices = 1 if isinstance(column, NumericColumn) else column.num_levels
        sure = (_SURE**2 + 2 * np.log(choices) / _SHOTS) ** 0.5
        close = is_present[levels].mean() ** 0.5 * max(sure, draft.rows**-0.5 / 2)
        own, part = scores[levels], 1.0
        for _ in range(_STEPS):
            if abs(drift := own.mean()) <= close:
                break
            slopes = engine.log_likelihood(angles, values, (own - drift) / _SHOTS, [register])[1]
            turns = slopes / _activity(model, values, slopes)
            turns *= -part * drift / (turns @ slopes + 1e-12)
            tried = angles + turns / max(np.abs(turns).max() / _LONGEST_TURN, 1)
            drawn = redrawn(register, tried)
            levels = field.level_of(drawn[:, register])
            # Scored anew, since a step that mends one label can carry another further off.
            if abs((new := _scores(column, levels)[0][levels]).mean()) < abs(drift):
                angles, values, own = tried, drawn, new
            else:
                part /= 2
    return replace(model, angles=angles)


def _scores(column: Column, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a score for each level whose real mean is 0 and deviation 1, and which ones count.

    It is a bin's mean, or else marks the label that is furthest off among the drawn `levels`.
    """
    if isinstance(column, NumericColumn):
        numbers = column.marginal.quantile((np.arange(_QUANTILES) + 0.5) / _QUANTILES)
        own, size = column.levels(column.scale.grid.nearest(numbers)), column.num_levels
        numbers = numbers / (np.abs(numbers).max() or 1)  # so that no square overflows
        numbers = (numbers - numbers.mean()) / (numbers.std() or 1)
        counts = np.bincount(own, minlength=size)
        return np.bincount(own, numbers, size) / np.maximum(counts, 1), counts > 0
    shares = np.bincount(column.label_levels, column.shares) / column.shares.sum()
    deviations = np.sqrt(shares * (1 - shares)).clip(_SURE)
    worst = np.abs(
        (np.bincount(levels, minlength=len(shares)) / len(levels) - shares) / deviations
    ).argmax()
    marks = np.arange(len(shares)) == worst
    return (marks - shares[worst]) / deviations[worst], np.ones(len(shares), bool)


def _activity(model: Model, values: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Return the share of shots that each rotation with a slope acts on: its Fisher information."""
    bits, shares = (
        np.ascontiguousarray(model.ansatz.to_bits(values[: _SHOTS // 8]).T),
        np.ones(len(slopes)),
    )
    for index in np.flatnonzero(slopes):
        controls = model.ansatz.rotations[index].controls
        shares[index] = np.all([bits[qubit] == value for qubit, value in controls], axis=0).mean()
    return shares.clip(_LEAST_ACTIVE)
