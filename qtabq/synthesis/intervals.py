"""Intervals for a statistic of the real table, from a fitted model alone.

This is a parametric bootstrap. The model stands in for the truth: tables are drawn from it and
fitted as the real one was, and the statistic moves about as far as it did on the way from the real
population to this model. No real row is read, so no privacy budget is spent.
"""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from qtabq.arguments import whole_number
from qtabq.model import Model
from qtabq.notices import QtabqWarning, progress_bar, warn
from qtabq.table import Identifier

Statistic = Callable[[pd.DataFrame], Any]

REFITS = 16  # their spread is uncertain too, which at this number widens an interval by a twelfth
_FEWEST_REFITS = 3
# A statistic is averaged over so many samples. What is left of their error widens the interval.
_SAMPLES, _SAMPLES_OF_A_REFIT = 16, 2


def bootstrap(
    model: Model,
    estimator: Any,
    statistic: Statistic,
    level: float,
    refits: int,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Return `Synthesizer.intervals` for a model that the unfitted `estimator` would give."""
    if not callable(statistic):
        raise TypeError(f"statistic must be a function of a DataFrame; got {statistic!r:.80}.")
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95; got {level!r}.")
    refits = whole_number("refits", refits, least=_FEWEST_REFITS)
    estimate = _mean(statistic, (model.sample(random_state=rng) for _ in range(_SAMPLES)))
    # Drawn rows are nobody's and independent, so fewer of them stand for subjects and weights.
    length, refitted = model.effective_rows or model.n_rows, []
    failures: list[Exception] = []
    settings = estimator.get_params(deep=False)
    keys = [name for name, column in model.schema.visible.items() if column.kind == "identifier"]
    changes = {
        "columns": {**(settings["columns"] or {}), **dict.fromkeys(keys, Identifier())},
        "subject": False,
        "max_subject_rows": None,
        "qpu_seconds": None,
        "progress": False,
    }
    again = estimator.set_params(**{k: v for k, v in changes.items() if k in settings})
    with progress_bar(refits, "refit", settings["progress"]) as bar:
        for _ in range(refits):
            with warnings.catch_warnings(action="ignore", category=QtabqWarning):
                again.set_params(random_state=rng).fit(model.sample(length, random_state=rng))
            tables = (
                again.sample(model.n_rows, random_state=rng) for _ in range(_SAMPLES_OF_A_REFIT)
            )
            try:
                refitted.append(_mean(statistic, tables))
            except (ArithmeticError, KeyError, ValueError) as error:  # a rare label was lost, say
                failures.append(error)
                if refits - len(failures) < max(_FEWEST_REFITS, refits / 2):
                    raise
            bar.update()
    if failures:
        warn(
            f"statistic failed on {len(failures)} of {refits} refits ({failures[0]!r:.80}). They "
            "are left out, so the intervals may be too narrow."
        )
    return _frame(estimate, refitted, level)


def _mean(statistic: Statistic, tables: Iterable[pd.DataFrame]) -> pd.Series:
    """Return a statistic's mean over tables, without the values that some table does not give."""
    found = []
    for table in tables:
        value = statistic(table)
        try:
            found.append(pd.Series(value, dtype=float))
        except (TypeError, ValueError):
            raise TypeError(
                f"statistic must return a number, or a Series, dict or list of numbers; got "
                f"{value!r:.80}."
            ) from None
    return _side_by_side(found).mean(axis=1)


def _frame(estimate: pd.Series, refitted: list[pd.Series], level: float) -> pd.DataFrame:
    """Return each value's estimate, and the interval that its `refitted` values imply.

    A fit weakens relations, so the truth lies further out, against the refits' bias. That bias is
    itself only known roughly, since the model is smoother than the truth: it counts as spread too.
    """
    moves = _side_by_side([estimate, *refitted]).iloc[: len(estimate), 1:].sub(estimate, axis=0)
    count, bias = moves.count(axis=1), moves.mean(axis=1)
    reach = stats.t.ppf((1 + level) / 2, count) * np.sqrt(np.square(moves).mean(axis=1))
    return pd.DataFrame(
        {
            "estimate": estimate,
            "low": estimate - bias.clip(lower=0) - reach,
            "high": estimate - bias.clip(upper=0) + reach,
        }
    )


def _side_by_side(values: list[pd.Series]) -> pd.DataFrame:
    frame = pd.concat(values, axis=1, ignore_index=True, sort=False)
    return frame.where(np.isfinite(frame))
