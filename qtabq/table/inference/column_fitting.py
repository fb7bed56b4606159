"""Learn one column's codec from its values, leaving out what only a few rows have."""

from collections.abc import Hashable
from contextlib import suppress

import numpy as np
import pandas as pd

from qtabq.table.encoding.columns import UNKNOWN, CategoricalColumn, IdentifierColumn, NumericColumn
from qtabq.table.encoding.marginals import Marginal
from qtabq.table.encoding.rhythm import digit_rhythm, weekly_rhythm
from qtabq.table.encoding.scales import Scale, dtype_name
from qtabq.table.inference.kinds import count_labels
from qtabq.table.privacy import MIN_ROWS

POOLED_LABEL = "(other)"
_LONGEST_SCALE = 20


def fit_numeric(name: Hashable, scale: Scale, raw: np.ndarray, private: bool) -> NumericColumn:
    """Return the column with a single level for its numbers; the layout cuts it later."""
    missing = np.isnan(raw)
    marginal = Marginal.fit(raw[~missing], scale.grid, private=private)
    if scale.style.family not in ("span", "time"):
        find = digit_rhythm if scale.style.family == "number" else weekly_rhythm
        marginal = marginal.with_rhythm(find(raw[~missing], scale.grid.step), raw[~missing])
    low, high = scale.grid.nearest(marginal.points[[0, -1]]).tolist()
    return NumericColumn(name, scale, marginal, np.array([low]), (low, high), bool(missing.any()))


def fit_categorical(
    values: pd.Series, private: bool, order: list[Hashable] | None = None
) -> CategoricalColumn:
    """Return the column with a level per label: in `order`, the dtype's order, or sorted."""
    counts = dict(count_labels(values).items())
    category = values.dtype if isinstance(values.dtype, pd.CategoricalDtype) else None
    ordered = bool(category and category.ordered)
    if order is None:
        order = list(counts if category is None else category.categories)
        if category is None:
            with suppress(TypeError):  # labels of mixed types stay in order of appearance
                order = sorted(order)  # type: ignore[type-var]
    elif unlisted := set(counts) - set(order):
        raise ValueError(
            f"Column {values.name!r} holds {unlisted.pop()!r}, which its Categorical(order=...) "
            "does not list. Add it there."
        )
    rare = {label for label, count in counts.items() if private and count < MIN_ROWS}
    kept = {label: counts[label] for label in order if label in counts and label not in rare}
    pooled = sum(counts[label] for label in rare)
    fallback: Hashable = None
    # A pool needs a label of the column's type, and enough rows to be no giveaway itself.
    if pooled >= MIN_ROWS and not ordered and all(isinstance(label, str) for label in counts):
        fallback = POOLED_LABEL
    elif rare and kept:
        fallback = max(kept, key=kept.__getitem__)
    elif rare and not values.hasnans:
        raise ValueError(
            f"No value of column {values.name!r} is shared by {MIN_ROWS} rows, so none can be "
            "kept. Give more rows, declare it Numeric() or Identifier(), or pass private=False."
        )
    if fallback is not None:
        kept[fallback] = kept.get(fallback, 0) + pooled
    if values.hasnans:
        kept[None] = len(values) - sum(kept.values())
    categories = None
    if category is not None:
        # Unused categories are part of a short, declared scale; otherwise they are filtered rows.
        scale = not private or ordered or (not rare and len(category.categories) <= _LONGEST_SCALE)
        named = [x for x in category.categories if x in kept or (scale and x not in rare)]
        categories = tuple(dict.fromkeys([*named, *(x for x in kept if x is not None)]))
    return CategoricalColumn(
        values.name,
        dtype_name(values.dtype if category is None else category.categories.dtype),
        tuple(kept),
        np.array(list(kept.values())) / len(values),
        np.arange(len(kept)),
        list(kept).index(fallback) if rare else UNKNOWN,
        categories,
        ordered,
    )


def fit_identifier(values: pd.Series) -> IdentifierColumn:
    """Return placeholders that no real value can equal."""
    present = values.dropna()
    dtype, pattern, first = dtype_name(values.dtype), None, 1
    if pd.api.types.infer_dtype(present) in ("integer", "floating", "mixed-integer-float"):
        first = 10 ** len(str(int(max(present.abs(), default=0))))
        kind = getattr(values.dtype, "numpy_dtype", values.dtype)
        room = np.iinfo(kind).max if kind.kind in "iu" else 2**24 if kind == "float32" else 2**53
        if first + 10**7 > min(room, 2**53):
            dtype = "Int64" if values.hasnans or dtype[0].isupper() else "int64"
        if first > 2**52:
            first = 1 if present.min() > 10**10 else -1
    else:
        texts = present.astype(str)
        stem = "synthetic-"
        while texts.str.startswith(stem).any():
            stem += "x-"
        pattern = (
            stem + "{}" + "@example.com" * bool(texts.head(100).str.contains("@").mean() > 0.5)
        )
        dtype = dtype if dtype == "category" or dtype.startswith("str") else "object"
    labels = ("present", None) if values.hasnans else ("present",)
    levels = np.arange(len(labels))
    return IdentifierColumn(
        values.name, dtype, labels, np.ones(len(labels)), levels, pattern=pattern, first=first
    )
