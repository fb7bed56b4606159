"""Learn one column's codec from its values, leaving out what only a few subjects have."""

from collections.abc import Collection, Hashable
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from qtabq.storage.dtype_names import dtype_name
from qtabq.table.columns.codecs import (
    POOLED_LABEL,
    UNKNOWN,
    CategoricalColumn,
    Column,
    IdentifierColumn,
    NumericColumn,
)
from qtabq.table.columns.dtypes import numpy_dtype, plain
from qtabq.table.columns.identifiers import subjects_for_a_label
from qtabq.table.columns.intervals import are_computed, opened
from qtabq.table.columns.kinds import ColumnType, count_labels
from qtabq.table.columns.marginal_fitting import fit_marginal
from qtabq.table.columns.marginals import digit_rhythm, weekly_rhythm
from qtabq.table.columns.scales import Scale
from qtabq.table.parsing import FEW_LABELS
from qtabq.table.specs import Categorical, ColumnSpec
from qtabq.table.thresholds import MIN_SUBJECTS, Population

_SAMPLED_ROWS = 10**7  # a dtype with no room for so many placeholders is widened


def fit_column(
    values: pd.Series, spec: ColumnSpec | None, found: ColumnType, population: Population
) -> Column:
    """Fit a column of the type that was `found`, which already follows its `spec`."""
    if isinstance(spec, Categorical):
        return fit_categorical(values, population, None if spec.order is None else list(spec.order))
    if found.kind == "identifier" and (population.private or spec):
        return fit_identifier(values)
    scale = found.scale
    if spec is None and _has_nothing_to_keep(values, scale, population):
        return fit_identifier(values)
    if scale is None or (spec is None and values.nunique() < 2):
        return fit_categorical(values, population, guessed=True)
    raw = scale.grid.nearest(scale.read(values))
    if population.count(~np.isnan(raw)) < population.needed():
        return fit_categorical(values, population)
    return fit_numeric(values.name, scale, raw, population)


def _has_nothing_to_keep(values: pd.Series, scale: Scale | None, population: Population) -> bool:
    """Whether many labels are each too few subjects' own."""
    if scale is not None:
        return False
    holders = count_labels(values, population.subjects)
    return len(holders) >= MIN_SUBJECTS and holders.max() < population.needed()


def fit_numeric(
    name: Hashable, scale: Scale, raw: np.ndarray, population: Population
) -> NumericColumn:
    """Return the column with a single level for its numbers; the layout cuts it later."""
    missing = np.isnan(raw)
    present, population = raw[~missing], population[~missing]
    marginal = fit_marginal(present, scale.grid, population, scale.sentinels)
    usual = present[population.first_rows(present) & ~np.isin(present, scale.sentinels)]
    if len(usual) and scale.style.family not in ("span", "time"):
        find = digit_rhythm if scale.style.family == "number" else weekly_rhythm
        marginal = marginal.with_rhythm(find(usual, scale.grid.step), present)
    low, high = scale.grid.nearest(marginal.points[[0, -1]]).tolist()
    return NumericColumn(name, scale, marginal, np.array([low]), (low, high), bool(missing.any()))


def fit_categorical(
    values: pd.Series,
    population: Population,
    order: list[Hashable] | None = None,
    *,
    guessed: bool = False,
) -> CategoricalColumn:
    """Return the column with a level per label: in `order`, the dtype's order, or sorted.

    `guessed` says that nobody has declared these to be labels, so that they may be names.
    """
    holders = count_labels(values, population.subjects)
    codes = pd.factorize(values)[0]
    missing_share, *shares = population.shares(codes + 1, len(holders) + 1)
    share_of = dict(zip(holders.index, shares, strict=True))
    category = values.dtype if isinstance(values.dtype, pd.CategoricalDtype) else None
    ordered = bool(category and category.ordered)
    is_text = not ordered and all(isinstance(label, str) for label in share_of)
    least = subjects_for_a_label(holders.to_numpy()) if guessed and is_text else MIN_SUBJECTS
    is_rare = holders.to_numpy() < population.needed(least)
    rare = set(holders.index[is_rare])
    order = _label_order(values, share_of) if order is None else _checked(order, values, share_of)
    kept = {label: share_of[label] for label in order if label in share_of and label not in rare}
    pooled = sum(share_of[label] for label in rare)
    fallback: Hashable = POOLED_LABEL if POOLED_LABEL in kept else None  # as in a model's own rows
    # A pool needs enough subjects to be no giveaway itself.
    if (
        rare
        and (is_text or kept)
        and population.count(np.append(is_rare, False)[codes]) >= MIN_SUBJECTS
    ):
        fallback = POOLED_LABEL
    elif rare and kept:
        fallback = max(kept, key=kept.__getitem__)
    elif rare and not values.hasnans:
        raise ValueError(
            f"No value of column {values.name!r} is shared by {MIN_SUBJECTS} subjects, so none can "
            "be kept. Give more rows, declare it Numeric() or Identifier(), or pass private=False."
        )
    listed = None if category is None else _categories(category, kept, rare, population.private)
    if fallback is not None:
        kept[fallback] = kept.get(fallback, 0) + pooled
    if listed is not None and is_text and fallback == POOLED_LABEL and fallback not in listed:
        listed += (POOLED_LABEL,)
    if values.hasnans:
        kept[None] = missing_share + (pooled if fallback is None else 0)
    column = CategoricalColumn(
        values.name,
        dtype_name(values.dtype if category is None else category.categories.dtype),
        tuple(kept),
        np.array(list(kept.values())),
        np.arange(len(kept)),
        list(kept).index(fallback) if rare or fallback is not None else UNKNOWN,
        listed,
        ordered,
        spreads=fallback == POOLED_LABEL and not is_text,
    )
    given = share_of if category is None else category.categories
    return (
        _without_outer_edges(column)
        if guessed and population.private and are_computed(given)
        else column
    )


def _without_outer_edges(column: CategoricalColumn) -> CategoricalColumn:
    """Open the outermost intervals, and drop the unused ones, whose edges may tell of them too."""
    intervals = [label for label in column.labels if label not in (None, POOLED_LABEL)]
    wider = opened(intervals) if intervals else {}
    labels = tuple(wider.get(label, label) for label in column.labels)
    listed = [wider.get(x, x) for x in column.categories or () if x in column.labels]
    return replace(
        column,
        dtype=column.dtype.replace("interval[int64", "interval[float64"),
        labels=labels,
        categories=column.categories and tuple(listed),
    )


def _label_order(values: pd.Series, labels: Collection[Hashable]) -> list[Hashable]:
    if isinstance(values.dtype, pd.CategoricalDtype):
        return list(values.dtype.categories)
    with suppress(TypeError):  # labels of mixed types stay in order of appearance
        return sorted(labels)  # type: ignore[type-var]
    return list(labels)


def _checked(
    order: list[Hashable], values: pd.Series, labels: Collection[Hashable]
) -> list[Hashable]:
    if unlisted := set(labels) - set(order):
        raise ValueError(
            f"Column {values.name!r} holds {unlisted.pop()!r}, which its Categorical(order=...) "
            "does not list. Add it there."
        )
    return order


def _categories(
    dtype: pd.CategoricalDtype, kept: Collection[Hashable], rare: set[Hashable], private: bool
) -> tuple[Hashable, ...]:
    """An unused category is a step of a scale, or else the trace of a row that was filtered out."""
    intervals = isinstance(dtype.categories, pd.IntervalIndex)
    scale = not private or intervals or (dtype.ordered and len(dtype.categories) <= FEW_LABELS)
    named = [x for x in dtype.categories if x in kept or (scale and x not in rare)]
    return tuple(named)


def fit_identifier(values: pd.Series) -> IdentifierColumn:
    """Return placeholders that no real value can equal."""
    present = plain(values).dropna()
    dtype, pattern, first = dtype_name(values.dtype), None, 1
    numbers = pd.api.types.infer_dtype(present) in ("integer", "floating", "mixed-integer-float")
    if numbers and dtype != "category":
        first = 10 ** len(str(int(max(present.abs(), default=0))))
        kind = numpy_dtype(dtype)
        room = np.iinfo(kind).max if kind.kind in "iu" else 2**24 if kind == "float32" else 2**53
        if dtype != "object" and first + _SAMPLED_ROWS > min(room, 2**53):
            dtype = "Int64" if values.hasnans or dtype[0].isupper() else "int64"
        if first > 2**52:  # placeholders pass through doubles, so they start below the real keys
            first = 1 if present.min() > 10**10 else -1
    else:
        texts = present.astype(object).map(str).astype(object)  # astype(str) would decode bytes
        stem = "synthetic-"
        while any(text.startswith(stem) for text in texts.tolist()):
            stem += "x-"
        pattern = (
            stem + "{}" + "@example.com" * bool(texts.head(100).str.contains("@").mean() > 0.5)
        )
        is_text = pd.api.types.infer_dtype(present) == "string"
        dtype = dtype if is_text or dtype == "category" else "object"
    labels = ("present", None) if values.hasnans else ("present",)
    levels = np.arange(len(labels))
    return IdentifierColumn(
        values.name, dtype, labels, np.ones(len(labels)), levels, pattern=pattern, first=first
    )
