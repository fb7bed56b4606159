"""Decide what a column holds: numbers, times, labels or identifiers."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pandas.api import types

from qtabq.table.encoding.scales import Grid, NumberStyle, Scale, TimeStyle, dtype_name
from qtabq.table.inference.identifiers import is_identifying_number, is_identifying_text
from qtabq.table.parsing import BLANKS, AmbiguousDatesError, text_style
from qtabq.table.privacy import MIN_ROWS

_OBJECT_STYLES: dict[str, NumberStyle | TimeStyle] = {
    "integer": NumberStyle("int"),
    "floating": NumberStyle("float"),
    "mixed-integer-float": NumberStyle("float"),
    "decimal": NumberStyle("decimal", padded=True),
    "date": TimeStyle("date"),
    "time": TimeStyle("time"),
    "timedelta": TimeStyle("span"),
}
_DIGITS = TimeStyle("digits", "%Y%m%d")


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

    >>> infer_type(pd.Series(["1.5", "?", "2.25"])).kind
    'numeric'
    """
    if isinstance(values.dtype, pd.CategoricalDtype):
        scale = None
    else:
        try:
            scale = find_scale(values, subjects, private=private)
        except AmbiguousDatesError:
            if is_identifying_text(values.name, count_labels(values)):
                raise
            scale = None  # a few repeated dates are served as well by labels
    if scale is None:
        counts = count_labels(values, subjects)
        ordered = getattr(values.dtype, "ordered", False)
        textual = len(counts) and not ordered and counts.index.inferred_type != "boolean"
        identifying = textual and is_identifying_text(values.name, counts)
        return ColumnType("identifier" if identifying else "categorical")
    if isinstance(scale.style, TimeStyle):
        return ColumnType("datetime", scale)
    if not scale.style.element and (values.dropna().isin([0, 1]).all() and values.nunique() == 2):
        return ColumnType("categorical")  # a flag
    if scale.grid.step >= 1 and scale.grid.decimals == 0:
        numbers = scale.read(values)
        if is_identifying_number(values.name, numbers[~np.isnan(numbers)]):
            return ColumnType("identifier", scale)
    return ColumnType("numeric", scale)


def count_labels(values: pd.Series, subjects: np.ndarray | None = None) -> pd.Series:
    """Count the rows, or else the `subjects`, that hold each value, in order of appearance."""
    try:
        codes, distinct = pd.factorize(values)
    except TypeError as error:
        raise ValueError(
            f"Column {values.name!r} holds containers such as {values.dropna().iloc[0]!r}. "
            "Spread them over several columns, turn them into text, or drop the column."
        ) from error
    index = pd.Index(np.asarray(distinct, dtype=object), dtype=object, tupleize_cols=False)
    if subjects is not None:
        codes = codes[~pd.Series(codes * (subjects.max(initial=0) + 1) + subjects).duplicated()]
    return pd.Series(np.bincount(codes[codes >= 0], minlength=len(index)), index=index)


def find_scale(
    values: pd.Series, subjects: np.ndarray | None = None, *, private: bool = True
) -> Scale | None:
    """Return the scale of a column of numbers or times, and None for anything else."""
    style = _find_style(values)
    if style is None:
        return None
    scale = Scale(dtype_name(values.dtype), style, Grid())
    numbers = scale.read(values)
    if np.isinf(numbers).any():
        row = np.isinf(numbers).argmax()
        raise ValueError(
            f"Column {values.name!r} holds {values.iloc[row]} in row {values.index[row]}. "
            "Replace infinities with a number or with NaN."
        )
    missing = np.isnan(numbers)
    if isinstance(style, TimeStyle):
        grid = Grid.of_seconds(numbers[~missing])
    else:
        single = scale.dtype.lower() in ("float32", "float16")
        grid = Grid.of_numbers(numbers[~missing], scale.dtype.lower() if single else float)
    blanks: tuple[tuple[str | None, float], ...] = ()
    if style.element == "text" and missing.any():
        blanks = _blanks(values[missing], None if subjects is None else subjects[missing], private)
    return replace(scale, grid=grid, blanks=blanks)


def _find_style(values: pd.Series) -> NumberStyle | TimeStyle | None:
    if types.is_complex_dtype(values):
        raise ValueError(
            f"Column {values.name!r} holds complex numbers such as {values.iloc[0]}. "
            "Split it into real and imaginary parts."
        )
    if isinstance(values.dtype, pd.PeriodDtype):
        return TimeStyle("period", values.array.freqstr)
    if types.is_bool_dtype(values.dtype):
        return None
    inferred = types.infer_dtype(values)
    if types.is_numeric_dtype(values) and inferred != "decimal":
        return _DIGITS if _are_dates(values.dropna()) else NumberStyle()
    if values.dtype.kind == "m":
        return TimeStyle("span")
    if inferred != "date" and (values.dtype.kind == "M" or inferred == "datetime"):
        return _timestamp_style(values.dropna())
    if inferred in _OBJECT_STYLES:
        return _OBJECT_STYLES[inferred] if values.notna().any() else None
    try:
        return text_style(count_labels(values))
    except AmbiguousDatesError as error:
        raise AmbiguousDatesError(
            f"The dates in column {values.name!r} are ambiguous: {error}. "
            "Convert them first, with pandas.to_datetime(column, dayfirst=True or False)."
        ) from None


def _are_dates(present: pd.Series) -> bool:
    """Whether numbers are all dates written like 20240131, and too many to be so by chance."""
    if len(present) < 10 or not 18000101 <= present.min() < present.max() <= 22001231:
        return False
    return bool((present.astype(float) % 1 == 0).all() and np.isfinite(_DIGITS.read(present)).all())


def _timestamp_style(present: pd.Series) -> TimeStyle:
    zone = present.iloc[0].tzinfo if len(present) else getattr(present.dtype, "tz", None)
    if zone is None:
        return TimeStyle()
    by_wall_clock = TimeStyle(zone=str(zone), wall=True)
    local = by_wall_clock.read(pd.to_datetime(present, utc=True))
    return replace(by_wall_clock, wall=not (local % 86_400).any())


def _blanks(
    unread: pd.Series, subjects: np.ndarray | None, private: bool
) -> tuple[tuple[str | None, float], ...]:
    counts = count_labels(unread)
    known = counts.index.astype(str).str.strip().str.lower().isin(BLANKS)
    kept = counts[known | (count_labels(unread, subjects) >= (MIN_ROWS if private else 1))] / len(
        unread
    )
    return (*((str(text), share) for text, share in kept.items()), (None, max(1 - kept.sum(), 0)))


Reading, interpret = ColumnType, infer_type
