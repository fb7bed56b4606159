"""Give columns of text their types, where that changes no value; and keep text from running."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from qtabq.table.text import BLANKS

# What programs write for a missing number. Among labels these are labels: NA is Namibia.
_NO_NUMBER = ("", "na", "n/a", "#n/a", "nan", "null", r"\n")
_FORMULA = re.compile(r"'*\s*[-+=@]")
_HARMLESS = re.compile(r"[-+=@/\s]*|\s*[-+][$€£¥]?[\d.,]+(?:[eE][-+]?\d+)?\s?[%€]?\s*")
_DAY_AND_MONTH = (
    r"^(?P<a>\d\d?)(?:/(?P<b>\d\d?)/\d\d(?:\d\d)?|[.-](?P<c>\d\d?)[.-]\d{4})"
    r"(?: \d\d?:\d\d(?::\d\d)?(?: ?[AaPp][Mm])?)?$"
)
_GROUPERS = {".": ",'\u2019\u00a0\u202f", ",": ". \u00a0\u202f"}


def _number_pattern(mark: str) -> str:
    """Leading zeros, a plus sign and a bare exponent (12E3) mark codes, so they do not match."""
    whole = rf"(?:0|[1-9]\d*|[1-9]\d{{0,2}}(?:[{_GROUPERS[mark]}]\d{{3}})+)"
    fraction = rf"[{mark}]\d+(?:[eE][-+]?\d+)?"
    return rf"^[-\x{{2212}}]?(?:{whole}(?:{fraction}|[eE][-+]\d+)?|{fraction}|[iI]nf)$"


class Cells(NamedTuple):
    """Text by column name, and the line of each row."""

    columns: dict[str, pa.ChunkedArray]
    lines: np.ndarray


@dataclass
class _Column:
    """A column's distinct texts, which is where all the work is done, and each row's among them."""

    name: str
    texts: pa.Array
    codes: np.ndarray
    lines: np.ndarray

    def __post_init__(self) -> None:
        self.blank = self.among(_NO_NUMBER)
        # Other dashes and marks among numbers are left to `interpret`, which keeps their
        # spelling, but it does not read decimal commas.
        self._blank_with = {".": self.blank, ",": self.blank | self.among(tuple(BLANKS))}
        self.numeric = {mark: self.matches(_number_pattern(mark)) for mark in ".,"}
        self.marks = {
            mark
            for mark, numeric in self.numeric.items()
            if numeric.any() and (numeric | self.blank).all()
        }
        only_commas = self.numeric[","] & ~self.numeric["."]
        if only_commas.any() and (self.numeric[","] | self._blank_with[","]).all():
            self.marks = {","}

    def among(self, words: tuple[str, ...]) -> np.ndarray:
        return np.asarray(pc.is_in(pc.ascii_lower(self.texts), pa.array(words, self.texts.type)))

    def matches(self, pattern: str) -> np.ndarray:
        return np.asarray(pc.match_substring_regex(self.texts, pattern))

    def example(self, where: np.ndarray) -> str:
        row = where[self.codes].argmax()
        text = self.texts[self.codes[row]].as_py()
        return f"line {self.lines[row]} has {text!r} in column {self.name!r}"

    def proves(self, mark: str) -> bool:
        return self.marks == {mark} and self.matches(f"[{mark}]").any()


def typed_table(
    cells: Cells, separator: str, decimal: str | None, dayfirst: bool | None
) -> pd.DataFrame:
    """Return numbers and Booleans as such, and everything else as the text that it is."""
    columns = []
    for name, texts in cells.columns.items():
        coded = texts.combine_chunks().dictionary_encode()
        columns.append(_Column(name, coded.dictionary, np.asarray(coded.indices), cells.lines))
    proven = {mark for mark in ".," if any(column.proves(mark) for column in columns)}
    if len(proven) == 2 and separator == ",":
        proven = {"."}  # then "1,2" is a list
    known = decimal or (proven.pop() if len(proven) == 1 else None)

    table = {}
    for column in columns:
        if decimal is None:
            _check_one_mark(column)
        mark = _decimal_mark(column, known, separator, chosen=decimal is not None)
        values = _numbers(column, mark) if mark else _booleans(column)
        values = _dates(column, dayfirst) if values is None else values
        values = _labels(column) if values is None else values
        table[column.name] = values.take(column.codes)
    return pd.DataFrame(table, copy=False)


def _check_one_mark(column: _Column) -> None:
    points, commas = column.numeric["."], column.numeric[","]
    if not column.marks and points.any() and (points | commas | column.blank).all():
        odd = commas & ~points & column.matches(",")
        if odd.any():
            raise ValueError(
                f"{column.example(odd)}, but {column.example(points & ~commas)}. Use one decimal "
                "mark, or pass decimal='.' to keep the column as text."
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
    """Return the distinct texts as numbers, or None if a digit would be lost."""
    missing = ~column.numeric[mark]
    texts = pc.replace_substring_regex(
        pc.if_else(missing, "0", column.texts), f"[{_GROUPERS[mark]}]", ""
    )
    texts = pc.replace_substring(pc.replace_substring(texts, mark, "."), "\u2212", "-")
    if not pc.any(pc.match_substring_regex(texts, "[.eEf]")).as_py():
        try:
            whole = np.asarray(texts.cast(pa.int64()))
        except pa.ArrowInvalid:
            return None
        return pd.arrays.IntegerArray(whole, missing) if missing.any() else whole
    numbers = np.where(missing, np.nan, texts.cast(pa.float64()))
    spelt_out = np.asarray(pc.match_substring_regex(texts, r"^-?\d{16}"))
    overflows = np.isinf(numbers) & column.matches(r"\d")
    return None if (spelt_out & (np.abs(numbers) >= 2**53) | overflows).any() else numbers


def _booleans(column: _Column) -> Any:
    true, false, blank = column.among(("true",)), column.among(("false",)), column.blank
    if blank.all() or not (true | false | blank).all():
        return None
    return pd.arrays.BooleanArray(true.copy(), blank.copy()) if blank.any() else true


def _dates(column: _Column, dayfirst: bool | None) -> Any:
    """Settle dates such as 01/02/2024. Those that need no settling stay text."""
    dated = column.matches(_DAY_AND_MONTH)
    if not dated.any() or not (dated | column.among((*_NO_NUMBER, *BLANKS))).all():
        return None
    texts = pd.Series(column.texts.to_numpy(zero_copy_only=False)).where(dated)
    found = texts.str.extract(_DAY_AND_MONTH).astype(float)
    first, second = found["a"], found["b"].fillna(found["c"])
    if dayfirst is None:
        differ = dated & (first != second).to_numpy()
        if max(first.max(), second.max()) <= 12 and differ.any():
            raise ValueError(
                f"{column.example(differ)}, and no date there shows whether the day or the month "
                "comes first. Pass dayfirst=True or dayfirst=False."
            )
        return None
    stamps = pd.to_datetime(texts, dayfirst=dayfirst, format="mixed", errors="coerce")
    wrong = dated & (stamps.dt.day != (first if dayfirst else second)).to_numpy()
    if wrong.any():
        raise ValueError(
            f"{column.example(wrong)}, which is no date with dayfirst={dayfirst}. Mend the date "
            "or the option."
        )
    return stamps.array


def _labels(column: _Column) -> np.ndarray:
    labels = np.array(column.texts.to_numpy(zero_copy_only=False), dtype=object)
    guarded = column.matches("^'")
    labels[guarded] = [unguard(text) for text in labels[guarded]]
    labels[labels == ""] = np.nan
    return labels.astype(float) if pd.isna(labels).all() else labels


def _would_run(text: Any) -> bool:
    return isinstance(text, str) and bool(_FORMULA.match(text)) and not _HARMLESS.fullmatch(text)


def unguard(text: str) -> str:
    """Take off the apostrophe that `guard_formulas` put on."""
    return text[1:] if text.startswith("'") and _would_run(text[1:]) else text


def guard_formulas(column: pd.Series) -> pd.Series:
    """Put an apostrophe before text that a spreadsheet would run.

    >>> list(guard_formulas(pd.Series(["=1+1", "-5", "<=50K", "-", "@home"])))
    ["'=1+1", '-5', '<=50K', '-', "'@home"]
    """
    if column.dtype.kind not in "OU":
        return column
    values = column.to_numpy(object)
    risky = [text for text in {v for v in values if isinstance(v, str)} if _would_run(text)]
    if not risky:
        return column
    guards = {text: f"'{text}" for text in risky}
    guarded = [guards.get(value, value) if isinstance(value, str) else value for value in values]
    return pd.Series(guarded, column.index, dtype=object)
