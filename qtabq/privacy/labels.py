"""Learn a column of labels: those that were declared, or else those that many subjects share."""

import json
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import isfinite
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from qtabq.privacy.budget import PrivacyBudget
from qtabq.privacy.histograms import SURE, Histogram, Levels, merge_neighbours, without_excess
from qtabq.privacy.questions import (
    BOOLEAN,
    Question,
    Reading,
    WhatLabel,
    WhatPair,
    WhichBin,
    WhichGroup,
    WhichLabel,
    label_key,
    label_of,
)
from qtabq.table.columns.codecs import POOLED_LABEL

_SEARCH_PART, _COUNT_PART = 0.6, 0.25
_MOST_LEVELS = 32  # a marginal of two such columns already has a thousand noisy cells
_OWN_LEVEL = 3  # standard deviations; a rarer label's relations would be all noise
_TRACE = 0.01  # rows, so that a label whose count the noise has cancelled stays possible


@dataclass(frozen=True, eq=False)
class LabelColumn:
    """`cells` has the value of each answer in the histogram of `levels`.

    `lost` counts the cells whose label is not known, and is `lost_share` of those present.
    """

    levels: Levels
    cells: pd.Series
    lost_share: float
    lost: float

    def write(self, levels: np.ndarray, rng: np.random.Generator) -> pd.Series:
        """Draw a cell for each level. Every label occurs, so that a circuit has a place for it."""
        answers = self.levels.answers(levels, rng)
        lacking = np.setdiff1d(np.flatnonzero(self.levels.histogram.weights), answers)[
            : len(levels)
        ]
        answers[: len(lacking)] = lacking
        return self.cells.take(answers).reset_index(drop=True)


def learn_booleans(budget: PrivacyBudget, name: Hashable) -> LabelColumn:
    question = WhichBin(Reading(name, BOOLEAN), np.array([0.0, 1.0]))
    return _counted(budget, name, question, [False, True], np.dtype(object), pooled=False)


def common_labels(budget: PrivacyBudget, name: Hashable) -> dict[str, int]:
    """Return the keys of the labels that many subjects share, with their counts."""
    return budget.curator.common(WhatLabel(name), budget.rho(_SEARCH_PART), ("labels", (name,)))


def common_pairs(budget: PrivacyBudget, source: Hashable, name: Hashable) -> dict[str, str]:
    """Return the key of the label that most often goes with each common key of `source`."""
    topic = "labels", (source, name)
    found = budget.curator.common(WhatPair(source, name), budget.rho(_SEARCH_PART), topic)
    return dict(json.loads(pair) for pair in sorted(found, key=found.__getitem__))


def learn_labels(
    budget: PrivacyBudget,
    name: Hashable,
    dtype: Any,
    declared: Sequence[Hashable] | None,
    common: Sequence[str],
) -> LabelColumn | None:
    """Count the `declared` labels, or else the `common` keys. Return None if there are none."""
    if declared is None:
        labels = _in_order(list(common), dtype)
    else:
        labels = list({key: x for x in declared if (key := label_key(x)) != "null"}.values())
    if not labels:
        return None
    pooled = declared is None and not getattr(dtype, "ordered", False)
    pooled = pooled and any(isinstance(label, str) for label in labels)
    if pooled and POOLED_LABEL in labels:
        labels.remove(POOLED_LABEL)
    keys = [label_key(label) for label in labels]
    question: Question = WhichLabel(name, keys)
    if declared is not None:
        # A reader turns a whole column into text for one cell's sake, so 1 and "1" count alike.
        twins = {twin: i for i, x in enumerate(labels) for twin in _twins(x) if twin not in keys}
        groups = np.array([*range(len(keys)), *twins.values(), len(keys), len(keys) + 1])
        question = WhichGroup(WhichLabel(name, [*keys, *twins]), groups)
    return _counted(budget, name, question, labels, dtype, pooled=pooled)


def _twins(label: Any) -> list[str]:
    """Return the keys of a number or Boolean as text, or of text as a number or Boolean."""
    if isinstance(label, str):
        with suppress(ValueError):
            if isinstance(value := json.loads(label.lower()), int | float) and isfinite(value):
                return [label_key(value)]
        return []
    if isinstance(label, bool | np.bool_):
        return [label_key(case(str(label))) for case in (str.lower, str.upper, str.title)]
    if isinstance(label, Real):
        return [label_key(text) for text in (label_key(label), str(float(label)))]
    return []


def _in_order(keys: list[str], dtype: Any) -> list[Any]:
    """Sort labels. Only an ordered dtype is asked, as another may list them as they first occur."""
    if getattr(dtype, "ordered", False):
        return [label_of(key) for key in map(label_key, dtype.categories) if key in keys]
    labels = [label_of(key) for key in keys]
    with suppress(TypeError):
        return sorted(labels)
    return labels


def _counted(
    budget: PrivacyBudget,
    name: Hashable,
    question: Question,
    labels: list[Any],
    dtype: Any,
    *,
    pooled: bool,
) -> LabelColumn:
    """Count the labels. Other labels are `pooled` or missing, and stay only if they show."""
    rho, known = budget.rho(_COUNT_PART), len(labels)
    counts, noise = budget.curator.counts((question,), rho, ("histograms", (name,)))
    unlisted = counts[known:-1].sum()
    lost = unlisted / max(counts[:-1].sum(), unlisted) if unlisted > SURE * noise else 0.0
    extras = [POOLED_LABEL, None] if pooled else [None]
    spread = noise
    if not pooled:
        answers = np.arange(question.size).clip(max=known)
        question, counts = WhichGroup(question, answers), np.bincount(answers, counts)
        spread *= np.sqrt(np.count_nonzero(answers == known))  # the last count is now a sum
    kept = (np.arange(len(counts)) < known) | (counts > SURE * spread)
    if pooled:
        kept[known] = counts[known] > _OWN_LEVEL * noise or not known
    weights = np.zeros(len(counts))
    weights[kept] = without_excess(counts[kept], budget.total + noise) + _TRACE
    ordered = bool(getattr(dtype, "ordered", False))
    if ordered:
        groups = merge_neighbours(weights[:known], _MOST_LEVELS, _OWN_LEVEL * noise)
        groups = np.append(groups, groups[-1] + 1 + np.arange(len(extras)))
    else:
        ranks = np.argsort(-weights, kind="stable").argsort()
        groups = ranks.clip(max=np.clip((weights > _OWN_LEVEL * noise).sum(), 1, _MOST_LEVELS - 1))
    groups = np.unique(np.where(kept, groups, groups[weights.argmax()]), return_inverse=True)[1]
    histogram = Histogram(question, counts, noise, weights)
    levels = Levels(name, histogram, groups, groups[known - 1] + 1 if ordered else 0)
    every = [*labels, *extras]
    values = [
        label if keep else every[kept.argmax()] for label, keep in zip(every, kept, strict=True)
    ]
    return LabelColumn(levels, _typed(values, dtype), float(lost), float(unlisted))


def _typed(values: list[Any], dtype: Any) -> pd.Series:
    """Give labels the dtype that pandas infers from them, or the column's own if it was chosen."""
    cells = pd.Series([np.nan if value is None else value for value in values], dtype=object)
    if isinstance(dtype, pd.CategoricalDtype):
        return cells.astype(pd.CategoricalDtype(list(cells.dropna().unique()), dtype.ordered))
    cells = cells.infer_objects()
    if dtype == "string" and pd.api.types.infer_dtype(cells) == "string":
        return cells.astype(dtype)
    if dtype.kind in "iuf" and cells.dtype.kind in "if":
        with np.errstate(all="ignore"):
            narrowed = pd.Series(cells.to_numpy().astype(dtype))
        return narrowed if narrowed.eq(cells).all() else cells
    return cells
