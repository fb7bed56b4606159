"""Decide what a column holds: numbers, times, labels or identifiers."""

from dataclasses import dataclass, replace
from numbers import Number

import numpy as np
import pandas as pd
from pandas.api import types

from qtabq.storage.zones import zone_name
from qtabq.table.columns.dtypes import plain
from qtabq.table.columns.identifiers import (
    has_code_name,
    is_identifying_number,
    is_identifying_text,
)
from qtabq.table.columns.scale_fitting import (
    MOST_SENTINELS,
    far_from_the_rest,
    fit_scale,
    nearly_all,
    text_style,
)
from qtabq.table.columns.scales import EXACT_INTEGERS, NumberStyle, Scale, TimeStyle
from qtabq.table.parsing import (
    FEW_LABELS,
    AmbiguousDatesError,
    as_texts,
    is_blank,
    matches,
    spelt_as_labels,
)
from qtabq.table.thresholds import MIN_SUBJECTS, Population

_OBJECT_STYLES: dict[str, NumberStyle | TimeStyle] = {
    "integer": NumberStyle("int"),
    "floating": NumberStyle("float"),
    "mixed-integer-float": NumberStyle("float"),
    "date": TimeStyle("date"),
    "time": TimeStyle("time"),
    "timedelta": TimeStyle("span"),
}
DIGITS = TimeStyle("digits", "%Y%m%d")
DIGIT_DATES = (18000101, 22001231)  # few amounts lie here, and almost all recorded dates
_ROWS_TO_TRUST_DIGITS = 10  # an amount is a valid date once in 27 times


@dataclass(frozen=True)
class ColumnType:
    """A column's `kind` (numeric, datetime, categorical or identifier), and its scale if any."""

    kind: str
    scale: Scale | None = None

    def numbers(self, values: pd.Series) -> np.ndarray:
        """Return any series of this column as floats: NaN for missing, seconds for times."""
        if self.scale is None:
            raise TypeError(f"Column {values.name!r} is {self.kind}; it has no numbers.")
        return self.scale.read(values)


def infer_type(
    values: pd.Series, subjects: np.ndarray | None = None, *, private: bool = True
) -> ColumnType:
    """Infer a column's kind from its dtype and its values.

    Parameters
    ----------
    values : pandas.Series
        The column.
    subjects : ndarray of int, optional
        The number of each row's subject. By default, each row is a subject of its own.
    private : bool, default True
        Whether the scale may store only cells that several subjects share.

    Returns
    -------
    ColumnType

    Examples
    --------
    >>> infer_type(pd.Series(["1.5", "?", "2.25"])).kind
    'numeric'
    >>> infer_type(pd.Series(["3.9", "3.10", "3.11"] * 3)).kind
    'categorical'
    """
    scale = None
    if not _is_category(values.dtype):
        try:
            scale = find_scale(values, subjects, private=private)
        except AmbiguousDatesError:
            if not _repeats_like_labels(count_labels(values)):
                raise
    if scale is None or _serves_better_as_labels(values, scale):
        counts = count_labels(values, subjects)
        ordered = getattr(values.dtype, "ordered", False)
        textual = counts.any() and not ordered and counts.index.inferred_type != "boolean"
        identifying = textual and is_identifying_text(values.name, counts)
        return ColumnType("identifier" if identifying else "categorical")
    if isinstance(scale.style, TimeStyle):
        return ColumnType("datetime", scale)
    if scale.grid.step >= 1 and scale.grid.decimals == 0:
        numbers = scale.read(values)
        if not scale.style.element and set(pd.unique(numbers[~np.isnan(numbers)])[:3]) == {0, 1}:
            return ColumnType("categorical")  # a flag
        if is_identifying_number(values.name, _exact(values, numbers, scale)):
            return ColumnType("identifier", scale)
        if has_code_name(values.name):
            return ColumnType("categorical")
    return ColumnType("numeric", scale)


def count_labels(values: pd.Series, subjects: np.ndarray | None = None) -> pd.Series:
    """Count the rows, or else the `subjects`, that hold each value, in order of appearance."""
    try:
        codes, distinct = pd.factorize(values)
    except (NotImplementedError, TypeError) as error:
        raise ValueError(
            f"Column {values.name!r} holds containers such as {values.dropna().iloc[0]!r}. "
            "Spread them over several columns, turn them into text, or drop the column."
        ) from error
    index = pd.Index(np.asarray(distinct, dtype=object), dtype=object, tupleize_cols=False)
    return pd.Series(Population(subjects=subjects).holders(codes + 1, len(index) + 1)[1:], index)


def find_scale(
    values: pd.Series, subjects: np.ndarray | None = None, *, private: bool = True
) -> Scale | None:
    """Return the scale of a column of numbers or times, and None for anything else."""
    try:
        style = _find_style(plain(values))
    except AmbiguousDatesError as error:
        raise AmbiguousDatesError(
            f"The dates in column {values.name!r} are ambiguous: {error}. "
            "Convert them first, with pandas.to_datetime(column, dayfirst=True or False)."
        ) from None
    return None if style is None else fit_scale(values, style, Population(private, subjects))


def _is_category(dtype: object) -> bool:
    return isinstance(dtype, pd.CategoricalDtype) or str(dtype).startswith("dictionary<")


def _repeats_like_labels(counts: pd.Series) -> bool:
    return bool(counts[counts >= MIN_SUBJECTS].sum() > counts.sum() / 2)


def _serves_better_as_labels(values: pd.Series, scale: Scale) -> bool:
    """Whether numbers would put cells that differ into one level, as 3.1 and 3.10, or two words."""
    if scale.dtype != "object" and scale.style.element != "text":
        return False
    odd = [*(cell for _, cell, _ in scale.spellings), *(cell for cell, _ in scale.blanks)]
    if is_blank(as_texts(odd)).all():
        return False
    counts = count_labels(values)
    if len(counts) <= FEW_LABELS:
        return _repeats_like_labels(counts)
    style, texts = scale.style, as_texts(counts.index)
    bare = matches(texts, r"^[\d.,]+$")
    return isinstance(style, NumberStyle) and spelt_as_labels(
        texts.filter(bare), counts.to_numpy()[bare], ".,"[style.comma]
    )


def _exact(cells: pd.Series, numbers: np.ndarray, scale: Scale) -> np.ndarray:
    """Return the present whole numbers with every digit, and without the sentinels."""
    usual = ~np.isnan(numbers) & ~np.isin(numbers, scale.sentinels)
    if np.abs(numbers[usual]).max(initial=0) < EXACT_INTEGERS:
        return numbers[usual]
    cells = plain(cells[usual]).infer_objects()
    if cells.dtype.kind not in "iu":
        return numbers[usual]
    return cells.to_numpy(np.uint64 if cells.dtype.kind == "u" else np.int64)


def _find_style(values: pd.Series) -> NumberStyle | TimeStyle | None:
    if types.is_complex_dtype(values):
        raise ValueError(
            f"Column {values.name!r} holds complex numbers such as {values.iloc[0]}. "
            "Split it into real and imaginary parts."
        )
    if isinstance(values.dtype, pd.PeriodDtype):
        return TimeStyle("period", values.array.freqstr)
    if values.dtype.kind in "iuf":
        return DIGITS if _are_digit_dates(NumberStyle().read(values)) else NumberStyle()
    if values.dtype.kind in "mM":
        return TimeStyle("span") if values.dtype.kind == "m" else _timestamp_style(values.dropna())
    if values.dtype.kind == "b":
        return None
    counts = count_labels(values)
    cells, rows = pd.Series(counts.index, dtype=object), counts.to_numpy()
    style = _object_style(cells, rows) or text_style(counts)
    eight_digits = isinstance(style, NumberStyle) and any(
        len(str(c)) == 8 for c in cells[: MOST_SENTINELS + 1]
    )
    if style and eight_digits and _are_digit_dates(np.repeat(style.read(cells), rows)):
        return replace(DIGITS, element="text") if style.element == "text" else DIGITS
    return style


def _object_style(cells: pd.Series, rows: np.ndarray) -> NumberStyle | TimeStyle | None:
    """Return the style of Python's own numbers or times, which may have a few strays among them."""
    if types.infer_dtype(cells, skipna=False) in ("string", "empty"):
        return None
    is_text = np.array([isinstance(cell, str) for cell in cells], bool)
    is_number = np.array([isinstance(cell, Number) for cell in cells])
    typed = max(is_number, ~is_number & ~is_text, key=np.count_nonzero)
    filled = ~is_text
    filled[is_text] = ~is_blank(as_texts(cells[is_text]))
    if not nearly_all(typed[filled], rows[filled]):
        return None
    cells = cells[typed]
    match types.infer_dtype(cells):
        case "period":
            return TimeStyle("period", cells.iloc[0].freqstr)
        case "datetime":
            return _timestamp_style(cells)
        case "decimal":
            decimals = min(
                (-cell.as_tuple().exponent for cell in cells if cell.is_finite()), default=0
            )
            return NumberStyle("decimal", padded=True, least_decimals=max(decimals, 0))
        case inferred:
            return _OBJECT_STYLES.get(inferred)


def _are_digit_dates(numbers: np.ndarray) -> bool:
    """Whether numbers are dates written like 20240131, but for a few such as 0 and 99991231."""
    usual = (DIGIT_DATES[0] <= numbers) & (numbers <= DIGIT_DATES[1])
    if usual.sum() < _ROWS_TO_TRUST_DIGITS:
        return False
    dates, others = np.unique(numbers[usual]), np.unique(numbers[~usual & ~np.isnan(numbers)])
    if len(dates) < 2 or len(others) > MOST_SENTINELS:
        return False
    return bool(np.isfinite(DIGITS.read(pd.Series(dates))).all())


def _timestamp_style(present: pd.Series) -> TimeStyle:
    zone = present.iloc[0].tzinfo if present.dtype == object else getattr(present.dtype, "tz", None)
    if zone is None:
        return TimeStyle()
    instants = TimeStyle().read(present)
    distinct = np.unique(instants)
    usual = present[np.isin(instants, distinct[~far_from_the_rest(distinct)])]
    by_wall_clock = TimeStyle(zone=zone_name(zone), wall=True)
    return replace(by_wall_clock, wall=not (by_wall_clock.read(usual) % 86_400).any())
