"""Give columns of text their types, where that changes no value."""

import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from qtabq.table.files.formulas import unguard
from qtabq.table.files.rows import TextRows
from qtabq.table.parsing import BLANKS

# What programs write for a missing number. Among labels these are labels: NA is Namibia.
_NO_NUMBER = ("", "na", "n/a", "#n/a", "nan", "null", r"\n", "#div/0!", "#value!", "#num!")
_DAY_AND_MONTH = (
    r"^(?P<a>\d\d?)(?:/(?P<b>\d\d?)/\d\d(?:\d\d)?|[.-](?P<c>\d\d?)[.-]\d{4})"
    r"(?: \d\d?:\d\d(?::\d\d)?(?: ?[AaPp][Mm])?)?$"
)
_GROUPERS = {".": ",'\u2019\u00a0\u202f", ",": ". \u00a0\u202f"}


def _number_pattern(mark: str) -> str:
    """Leading zeros, a plus sign and a bare exponent (12E3) mark codes, so they do not match."""
    whole = rf"(?:0|[1-9]\d*|[1-9]\d{{0,2}}(?:[{_GROUPERS[mark]}]\d{{3}})+)"
    fraction = rf"[{mark}]\d+(?:[eE][-+]?\d+)?"
    number = rf"(?:{whole}(?:{fraction}|[eE][-+]\d+)?|{fraction}|[iI]nf)"
    accounting = rf"\({number}\)|{whole}{fraction}-"  # a bare 5- may be a grade
    return rf"^(?:[-\x{{2212}}]?{number}|{accounting})$"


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
        self.dash_or_blank = self.blank | self.among(tuple(BLANKS))
        self.numeric = {mark: self.matches(_number_pattern(mark)) for mark in ".,"}
        self.marks = {
            mark
            for mark, numeric in self.numeric.items()
            if numeric.any() and (numeric | self.blank).all()
        }
        only_commas = self.numeric[","] & ~self.numeric["."]
        if only_commas.any() and (self.numeric[","] | self.dash_or_blank).all():
            self.marks = {","}
        if (self.matches(r"^\(") | self.dash_or_blank).all():
            self.marks = set()  # (1), (2) and (3) on their own are labels

    def among(self, words: tuple[str, ...]) -> np.ndarray:
        return np.asarray(pc.is_in(pc.ascii_lower(self.texts), pa.array(words, self.texts.type)))

    def matches(self, pattern: str) -> np.ndarray:
        return np.asarray(pc.match_substring_regex(self.texts, pattern))

    def example(self, where: np.ndarray) -> str:
        row = where[self.codes].argmax()
        text = self.texts[self.codes[row]].as_py()
        return f"line {self.lines[row]} has {text!r} in column {self.name!r}"

    def proves(self, mark: str) -> bool:
        return self.marks == {mark} and bool(self.matches(f"[{mark}]").any())


def typed_table(rows: TextRows, decimal: str | None, dayfirst: bool | None) -> pd.DataFrame:
    """Return numbers and Booleans as such, and everything else as the text that it is."""
    columns, separator = [], rows.separator
    for name, texts in rows.columns.items():
        coded = texts.combine_chunks().dictionary_encode()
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
        values = _labels(column) if values is None else values
        table[column.name] = values.take(column.codes)
    return pd.DataFrame(table, copy=False)


def text_table(rows: TextRows) -> pd.DataFrame:
    """Return every cell as its text, which `write_table` turns into the same cell again."""
    cells = {name: list(map(unguard, texts.to_pylist())) for name, texts in rows.columns.items()}
    return pd.DataFrame(cells, dtype=object)


def _check_decimal_commas(column: _Column, lists: bool) -> None:
    """Refuse numbers with decimal commas that one odd cell would leave as labels."""
    points, commas = column.numeric["."], column.numeric[","]
    if column.marks or not (commas & ~points).any():
        return
    proof, odd = commas & ~points & column.matches(","), ~(commas | column.dash_or_blank)
    mostly = not lists and odd[column.codes].sum() <= 0.25 * proof[column.codes].sum()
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
    """Return the distinct texts as numbers, or None if a digit would be lost."""
    missing = ~column.numeric[mark]
    texts = pc.replace_substring_regex(
        pc.if_else(missing, "0", column.texts), f"[{_GROUPERS[mark]}]", ""
    )
    texts = pc.replace_substring(texts, mark, ".")
    texts = pc.replace_substring_regex(texts, r"^(?:\((.*)\)|(.*)-|\x{2212}(.*))$", r"-\1\2\3")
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
    if not dated.any() or not (dated | column.dash_or_blank).all():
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
    # An accent typed as one character or as two is the same label.
    accented = ~np.asarray(pc.string_is_ascii(column.texts))
    labels[accented] = [unicodedata.normalize("NFC", text) for text in labels[accented]]
    return labels.astype(float) if pd.isna(labels).all() else labels
