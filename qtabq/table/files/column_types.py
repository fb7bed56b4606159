"""Give the columns of a file their types, where that changes no value."""

import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from qtabq.table.files.formats import unguard
from qtabq.table.files.layout import TextTable
from qtabq.table.parsing import (
    PROGRAM_BLANKS,
    AmbiguousDatesError,
    as_texts,
    day_comes_first,
    find_patterns,
    has_day_and_month,
    is_among,
    is_blank,
    is_code,
    is_number,
    matches,
    plain_digits,
    read_dates,
    spelt_as_labels,
)

_ODD_SHARE = 0.25  # beside more other cells than this, those with a comma are labels too
_DAY_AND_MONTH = r"^(\d\d?)[/.-](\d\d?)[/.-]"
_TO_ISO_DATES = (  # years of two digits start at 1969, as for %y
    (_DAY_AND_MONTH + r"(\d{4})\b", r"\3-MM-DD"),
    (_DAY_AND_MONTH + r"(69|[7-9]\d)\b", r"19\3-MM-DD"),
    (_DAY_AND_MONTH + r"(\d\d)\b", r"20\3-MM-DD"),
    (r"^(\d{4})-(\d-)", r"\1-0\2"),
    (r"^(\d{4}-\d\d)-(\d\b)", r"\1-0\2"),
)


@dataclass
class _Column:
    """A column's distinct texts, which is where all the work is done, and each row's among them.

    `marks` are the decimal marks under which every cell is a number or missing.
    """

    name: str
    texts: pa.Array
    codes: np.ndarray
    lines: np.ndarray

    def __post_init__(self) -> None:
        self.missing, self.blank = is_among(self.texts, PROGRAM_BLANKS), is_blank(self.texts)
        # A type would lose a plus sign, as it would a code's zeros.
        plain = ~is_code(self.texts) & ~np.asarray(pc.starts_with(self.texts, "+"))
        self.numeric = {mark: is_number(self.texts, mark) & plain for mark in ".,"}
        self.marks = {
            mark
            for mark, numeric in self.numeric.items()
            if numeric.any() and (numeric | self.missing).all()
        }
        # Among decimal commas, "?" and "-" are missing too: pandas could do nothing with the text.
        only_commas = self.numeric[","] & ~self.numeric["."]
        if only_commas.any() and (self.numeric[","] | self.blank).all():
            self.marks = {","}

    def matches(self, pattern: str) -> np.ndarray:
        return matches(self.texts, pattern)

    def example(self, where: np.ndarray) -> str:
        row = where[self.codes].argmax()
        text = self.texts[self.codes[row]].as_py()
        return f"line {self.lines[row]} has {text!r} in column {self.name!r}"

    def proves(self, mark: str) -> bool:
        return self.marks == {mark} and bool(self.matches(f"[{mark}]").any())


def typed_table(
    rows: TextTable, separator: str, decimal: str | None, dayfirst: bool | None
) -> pd.DataFrame:
    """Return numbers and Booleans as such, and everything else as the text that it is."""
    columns = []
    for name, texts in rows.columns.items():
        coded = texts.dictionary_encode()
        columns.append(_Column(name, coded.dictionary, np.asarray(coded.indices), rows.lines))
    proven = {mark for mark in ".," if any(column.proves(mark) for column in columns)}
    if len(proven) == 2 and separator == ",":
        proven = {"."}  # then "1,2" is a list
    known = decimal or (proven.pop() if len(proven) == 1 else None)

    table = {}
    for column in columns:
        if decimal != ".":
            _check_decimal_commas(column, lists=separator == ",")
        mark = _decimal_mark(column, known, separator, chosen=decimal is not None)
        values = _numbers(column, mark) if mark else _booleans(column)
        values = _dates(column, dayfirst) if values is None else values
        values = _labels(column.texts) if values is None else values
        if values.dtype == object and pd.isna(values).all():
            values = values.astype(float)
        table[column.name] = values.take(column.codes)
    return pd.DataFrame(table, copy=False)


def text_table(rows: TextTable) -> pd.DataFrame:
    """Return every cell as its text, which `write_table` turns into the same cell again."""
    cells = {name: list(map(unguard, texts.to_pylist())) for name, texts in rows.columns.items()}
    return pd.DataFrame(cells, dtype=object)


def untyped_table(rows: TextTable) -> pd.DataFrame:
    """Return every cell as text, and an empty one as missing."""
    coded = {name: texts.dictionary_encode() for name, texts in rows.columns.items()}
    cells = {name: _labels(c.dictionary)[np.asarray(c.indices)] for name, c in coded.items()}
    return pd.DataFrame(cells, dtype=object)


def respelt(cells: pd.Series, decimal: str | None, dayfirst: bool | None) -> pd.Series:
    """Write numbers with a decimal point and dates with the year first, each cell by itself."""
    if not pd.api.types.is_string_dtype(cells.dtype) or (decimal is None and dayfirst is None):
        return cells
    is_text = np.array([isinstance(cell, str) for cell in cells], bool)
    texts = as_texts(cells[is_text])
    if decimal:
        numbers = is_number(texts, decimal) & ~is_code(texts)
        texts = pc.replace_with_mask(texts, numbers, plain_digits(texts.filter(numbers), decimal))
    if dayfirst is not None:
        for pattern, replacement in _TO_ISO_DATES:
            order = replacement.replace("MM-DD", r"\2-\1" if dayfirst else r"\1-\2")
            texts = pc.replace_substring_regex(texts, pattern, order)
    cells = cells.copy()
    cells[is_text] = texts.to_numpy(zero_copy_only=False)
    return cells


def typed_values(cells: pd.Series) -> pd.Series | None:
    """Give Python's numbers, Booleans or times their usual dtype, if one fits them all."""
    present = cells.dropna()
    match pd.api.types.infer_dtype(present):
        case "integer" | "floating" | "mixed-integer-float":
            if not len(present) or not (present.abs() < 2**53).all() or (present % 1).any():
                return cells.astype(float)
            return cells.astype(float).astype("Int64" if cells.hasnans else np.int64)
        case "decimal":
            return cells.astype(float)
        case "timedelta":
            return pd.to_timedelta(cells)
        case "boolean":
            return cells.astype("boolean" if cells.hasnans else bool)
        case "date" | "datetime":
            stamps = np.array(cells.astype(object).where(cells.notna(), None), "M8[us]")
            return pd.Series(_stamps(stamps), cells.index)
    return None


def _check_decimal_commas(column: _Column, lists: bool) -> None:
    """Refuse numbers with decimal commas that one odd cell would leave as labels."""
    points, commas = column.numeric["."], column.numeric[","]
    if column.marks or not (commas & ~points).any():
        return
    proof, odd = commas & ~points & column.matches(","), ~(commas | column.blank)
    mostly = not lists and odd[column.codes].sum() <= _ODD_SHARE * proof[column.codes].sum()
    if proof.any() and odd.any() and (mostly or points[odd].all()):
        raise ValueError(
            f"{column.example(odd)}, among numbers with decimal commas. Mend the cell, or pass "
            "decimal='.' to keep the column as text."
        )


def _decimal_mark(column: _Column, known: str | None, separator: str, chosen: bool) -> str | None:
    """Return the mark to read a column's numbers with, or None if it does not hold numbers."""
    if known in column.marks:
        return known
    if chosen or not column.marks:
        return None
    if column.marks == {","}:
        return "," if known is None and column.proves(",") else None
    if column.marks == {".", ","}:
        doubtful = column.matches("[.,]" if separator == ";" else ",")
        if doubtful.any():
            raise ValueError(
                f"{column.example(doubtful)}, where the mark may start decimals or group "
                "thousands. Pass decimal='.' or decimal=','."
            )
    return "."


def _numbers(column: _Column, mark: str) -> Any:
    """Return the distinct texts as numbers, or None if a digit or a label would be lost."""
    numeric = column.numeric[mark]
    if spelt_as_labels(column.texts.filter(numeric), np.bincount(column.codes)[numeric], mark):
        return None
    missing = ~numeric
    texts = plain_digits(pc.if_else(missing, "0", column.texts), mark)
    if not matches(texts, "[.eEf]").any():
        try:
            whole = np.asarray(texts.cast(pa.int64()))
        except pa.ArrowInvalid:
            return None
        return pd.arrays.IntegerArray(whole, missing) if missing.any() else whole
    numbers = np.where(missing, np.nan, texts.cast(pa.float64()))
    spelt_out = matches(texts, r"^-?\d{16}")
    overflows = np.isinf(numbers) & column.matches(r"\d")
    return None if (spelt_out & (np.abs(numbers) >= 2**53) | overflows).any() else numbers


def _booleans(column: _Column) -> Any:
    true, false = is_among(column.texts, ("true",)), is_among(column.texts, ("false",))
    missing = column.missing
    if missing.all() or not (true | false | missing).all():
        return None
    return pd.arrays.BooleanArray(true.copy(), missing.copy()) if missing.any() else true


def _dates(column: _Column, dayfirst: bool | None) -> Any:
    """Settle dates such as 01/02/2024. Those that need no settling stay text."""
    dated = has_day_and_month(column.texts)
    if not dated.any() or not (dated | column.blank).all():
        return None
    if dayfirst is None:
        try:
            day_comes_first(column.texts)
        except AmbiguousDatesError as error:
            if error.where is not None:
                raise ValueError(
                    f"{column.example(error.where)}, and no date there shows whether the day or "
                    "the month comes first. Pass dayfirst=True or dayfirst=False."
                ) from None
        return None
    seconds = read_dates(column.texts, find_patterns(column.texts, dayfirst))
    if (wrong := dated & np.isnan(seconds)).any():
        raise ValueError(
            f"{column.example(wrong)}, which is no date with dayfirst={dayfirst}. Mend the date "
            "or the option."
        )
    return _stamps(np.rint(seconds * 1e6).astype("M8[us]"))


def _stamps(microseconds: np.ndarray) -> Any:
    stamps = pd.array(microseconds)
    with suppress(pd.errors.OutOfBoundsDatetime):  # nanoseconds do not reach the year 9999
        stamps = stamps.as_unit("ns")
    return stamps


def _labels(texts: pa.Array) -> np.ndarray:
    labels = np.array(texts.to_numpy(zero_copy_only=False), dtype=object)
    guarded = matches(texts, "^'")
    labels[guarded] = [unguard(text) for text in labels[guarded]]
    labels[labels == ""] = np.nan
    # An accent typed as one character or as two is the same label.
    accented = ~np.asarray(pc.string_is_ascii(texts))
    labels[accented] = [unicodedata.normalize("NFC", text) for text in labels[accented]]
    return labels
