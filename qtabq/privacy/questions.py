"""The questions that can be asked of a real row. Each row gives one answer, from its own cells.

A question holds only public values: settings, and what earlier noisy answers have shown. What one
cell reads as never depends on another, and no cell, however odd, raises an error here.
"""

import datetime as dt
import json
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from qtabq.storage.values import pack, unpack
from qtabq.table.columns.dtypes import plain
from qtabq.table.columns.kinds import DIGIT_DATES, DIGITS
from qtabq.table.columns.scales import Grid, NumberStyle, TimeStyle
from qtabq.table.parsing import (
    as_texts,
    is_among,
    is_blank,
    is_code,
    matches,
    read_dates,
    read_numbers,
    to_seconds,
)

Style = NumberStyle | TimeStyle
Keyed = tuple[np.ndarray, list[str]]
"""Each row's place in a list of keys, or -1 for none, and that list. A key may be listed twice."""

BOOLEAN = NumberStyle("boolean")
"""Reads False as 0 and True as 1, also from text."""

_EPOCH = dt.datetime(1970, 1, 1)
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_LIKE_A_DATE = rf"(?i)^(?:\d{{1,4}}[-/.:]\d\d?|\d\d?[- ](?:{_MONTHS})|(?:{_MONTHS})[a-z]* \d)"
# These turn all dates that are written alike into one example, such as 13/11/2000 11:11.
_TO_AN_EXAMPLE = (
    (r"^(?:1[3-9]|[23]\d)([-/.])", "\1\\1"),
    (r"\d{5,}", "\2"),
    (r"\d{4}", "\3"),
    (r"\d{3}", "\2"),
    (r"\d\d?", "11"),
    ("\1", "13"),
    ("\2", "111"),
    ("\3", "2000"),
    (rf"(?i)(?:{_MONTHS})[a-z]+", "November"),
    (rf"(?i)(?:{_MONTHS})\b", "Nov"),
    (r"(?i)pm\b", "AM"),
)


def label_key(cell: Any) -> str:
    """Return text that is the same for equal labels, such as 1 and 1.0, and "null" for missing."""
    with suppress(Exception):  # whatever an object's own methods raise
        if pd.api.types.is_scalar(cell) and pd.isna(cell):
            return "null"
        if isinstance(cell, float | np.floating) and float(cell).is_integer():
            cell = int(cell)
        with suppress(TypeError):
            hash(cell)
            return json.dumps(pack(cell, []))
        return json.dumps(str(cell))
    return "null"


def label_of(key: str) -> Any:
    """Invert `label_key`."""
    return unpack(json.loads(key), np.empty)


class Cells:
    """One column of the real table."""

    def __init__(self, values: pd.Series) -> None:
        self._values = plain(values)
        self._numbers: dict[Style, np.ndarray] = {}

    @cached_property
    def labels(self) -> Keyed:
        """Each cell's `label_key`."""
        codes, tokens = self._tokens
        return codes, [json.dumps(t) if type(t) is str else t[0] for t in tokens]

    @cached_property
    def _tokens(self) -> tuple[np.ndarray, list[str | tuple[str]]]:
        """The same, but text stands for itself, as most of it needs no key."""
        if self._values.dtype.kind in "biufmM":
            codes, distinct = pd.factorize(self._values)
            return codes, [(label_key(cell),) for cell in distinct]
        found: dict[Any, int] = {("null",): -1}
        tokens = (c if type(c) is str else (label_key(c),) for c in self._values.tolist())
        codes = np.array([found.setdefault(token, len(found) - 1) for token in tokens], np.int64)
        return codes, list(found)[1:]

    def forms(self) -> Keyed:
        """What each cell is: a kind of `_form`, a way to write numbers, or an example of a date."""
        if self._values.dtype.kind in "iuf":
            codes, forms = np.where(np.isnan(self.numbers(NumberStyle())), -1, 0), ["number"]
        else:
            codes, forms = self._forms_of_objects()
        return np.where(np.isnan(self.numbers(DIGITS)), codes, len(forms)), [*forms, "digits"]

    def _forms_of_objects(self) -> Keyed:
        cells, texts, is_text = self._distinct
        forms = np.array([_form(cell) for cell in cells], object)
        of_texts, dated = forms[is_text], matches(texts, _LIKE_A_DATE)
        examples = texts.filter(dated)
        for pattern, replacement in _TO_AN_EXAMPLE:
            examples = pc.replace_substring_regex(examples, pattern, replacement)
        of_texts[dated] = [json.dumps(example) for example in examples.to_pylist()]
        for form, mark in (("comma number", ","), ("number", ".")):
            of_texts[~np.isnan(read_numbers(texts, mark)) & ~_is_code(texts)] = form
        of_texts[matches(texts, r"^[-+]?[1-9]\d?\d?,\d{3}$")] = "either number"
        of_texts[is_among(texts, ("true", "false"))] = "boolean"
        forms[is_text] = np.where(is_blank(texts), "", of_texts)
        places = np.append(np.where(forms == "", -1, np.arange(len(forms))), -1)
        return places[self._tokens[0]], forms.tolist()

    def numbers(self, style: Style) -> np.ndarray:
        """Return floats, with seconds on the wall clock for times, and NaN for what is neither."""
        if style not in self._numbers:
            self._numbers[style] = self._read(style)
        return self._numbers[style]

    def _read(self, style: Style) -> np.ndarray:
        values = self._values
        if style == DIGITS:
            numbers, seconds = self.numbers(NumberStyle()), np.full(len(values), np.nan)
            if (dated := (DIGIT_DATES[0] <= numbers) & (numbers <= DIGIT_DATES[1])).any():
                seconds[dated] = DIGITS.read(pd.Series(numbers[dated]))
            return seconds
        if values.dtype.kind == "M":
            return to_seconds(pd.DatetimeIndex(values).tz_localize(None))
        if values.dtype.kind == "m" or isinstance(values.dtype, pd.PeriodDtype):
            return style.read(values) if len(values) else np.empty(0)
        if values.dtype.kind in "iuf":
            numbers = values.to_numpy(float, na_value=np.nan)
            if values.dtype.itemsize < 8 and values.dtype.kind == "f":
                # As a double, the single 0.1 is 0.10000000149, which no decimal step divides.
                numbers = np.asarray(pa.array(numbers.astype("f")).cast("string").cast("double"))
            return numbers
        cells, texts, is_text = self._distinct
        wanted = style.element or "number"
        read = (_number(cell) if _form(cell) == wanted else np.nan for cell in cells)
        numbers = np.array([*read, np.nan])
        numbers[:-1][is_text] = _read_texts(texts, style)
        return numbers[self._tokens[0]]

    @cached_property
    def _distinct(self) -> tuple[list[Any], pa.Array, np.ndarray]:
        cells = [t if type(t) is str else label_of(t[0]) for t in self._tokens[1]]
        is_text = np.array([isinstance(cell, str) for cell in cells], bool)
        return cells, as_texts(cell for cell in cells if isinstance(cell, str)), is_text


_FORMS: tuple[tuple[Any, str], ...] = (  # subclasses come before their bases
    (bool, "boolean"),
    (int | float | Decimal, "number"),
    (dt.datetime, "timestamp"),
    (dt.date, "date"),
    (dt.time, "time"),
    (dt.timedelta, "span"),
)


def _form(cell: Any) -> str:
    if isinstance(cell, str):  # by far the commonest
        return "label"
    return next((form for base, form in _FORMS if isinstance(cell, base)), "label")


def _number(cell: Any) -> float:
    with suppress(OverflowError, ValueError):
        if isinstance(cell, dt.time):
            cell = dt.datetime.combine(_EPOCH, cell)
        if isinstance(cell, dt.date):
            cell = dt.datetime(*cell.timetuple()[:6], getattr(cell, "microsecond", 0)) - _EPOCH
        return cell.total_seconds() if isinstance(cell, dt.timedelta) else float(cell)
    return np.nan


def _is_code(texts: pa.Array) -> np.ndarray:
    """Mark numbers such as 007, but not 1e-05 or 2e5."""
    return is_code(texts) & ~matches(texts, "[eE]")


def _read_texts(texts: pa.Array, style: Style) -> np.ndarray:
    if style == BOOLEAN:
        return np.select([is_among(texts, ("true",)), is_among(texts, ("false",))], [1, 0], np.nan)
    if isinstance(style, NumberStyle):
        return read_numbers(texts, ".,"[style.comma])
    return read_dates(texts, [style.pattern, *style.others] if style.pattern else [])


Columns = Mapping[Hashable, Cells]


@dataclass(frozen=True)
class Reading:
    """A column as numbers on a grid, clamped to `bounds`.

    With `lower` columns it is then the offset from the greatest of them, and at least 0. Each comes
    with a number that stands in where it is missing.
    """

    name: Hashable
    style: Style
    grid: Grid = field(default_factory=Grid)
    bounds: tuple[float, float] = (-1e30, 1e30)  # infinities are clamped too
    lower: tuple[tuple["Reading", float], ...] = ()

    def of(self, columns: Columns) -> np.ndarray:
        numbers = columns[self.name].numbers(self.style).clip(*self.bounds)
        if self.lower:
            floors = [np.nan_to_num(other.of(columns), nan=usual) for other, usual in self.lower]
            numbers = np.maximum(numbers - np.max(floors, axis=0), 0)
        return self.grid.nearest(numbers) + 0.0  # -0.0 becomes 0.0


@dataclass(frozen=True, eq=False)
class WhichBin:
    """The last of `starts` that the number reaches, or the first. Missing comes after them."""

    reading: Reading
    starts: np.ndarray

    @property
    def size(self) -> int:
        return len(self.starts) + 1

    def answers(self, columns: Columns) -> np.ndarray:
        numbers = self.reading.of(columns)
        bins = np.maximum(self.starts.searchsorted(numbers, "right") - 1, 0)
        return np.where(np.isnan(numbers), len(self.starts), bins)


@dataclass(frozen=True, eq=False)
class WhichStep:
    """The first of `steps` that divides the number. After them come none, and zero or missing."""

    reading: Reading
    steps: Sequence[float]

    @property
    def size(self) -> int:
        return len(self.steps) + 2

    def answers(self, columns: Columns) -> np.ndarray:
        numbers = self.reading.of(columns)
        answers = np.full(len(numbers), len(self.steps))
        for index, step in reversed(list(enumerate(self.steps))):
            error = np.abs(numbers - np.rint(numbers / step) * step)
            answers[error <= 1e-13 * np.abs(numbers)] = index  # arithmetic leaves 5.42299999999
        return np.where(np.abs(numbers) > 0, answers, len(self.steps) + 1)


@dataclass(frozen=True, eq=False)
class WhichLabel:
    """The label's place among `keys`. After them come any other label, and missing."""

    name: Hashable
    keys: Sequence[str]

    @property
    def size(self) -> int:
        return len(self.keys) + 2

    def answers(self, columns: Columns) -> np.ndarray:
        codes, own = columns[self.name].labels
        places = {key: place for place, key in enumerate(self.keys)}
        return np.array([*(places.get(key, len(self.keys)) for key in own), self.size - 1])[codes]


@dataclass(frozen=True, eq=False)
class WhichGroup:
    """The group of another question's answer."""

    question: "Question"
    groups: np.ndarray

    @property
    def size(self) -> int:
        return int(self.groups.max()) + 1

    def answers(self, columns: Columns) -> np.ndarray:
        return self.groups[self.question.answers(columns)]


Question = WhichBin | WhichStep | WhichLabel | WhichGroup
"""Its answers are 0 to `size` - 1."""


@dataclass(frozen=True)
class WhatForm:
    """Whether the cell is a number, a date or something else: see `Cells.forms`."""

    name: Hashable

    def answers(self, columns: Columns) -> Keyed:
        return columns[self.name].forms()


@dataclass(frozen=True)
class WhatLabel:
    name: Hashable

    def answers(self, columns: Columns) -> Keyed:
        return columns[self.name].labels


@dataclass(frozen=True)
class WhatNumber:
    reading: Reading

    def answers(self, columns: Columns) -> Keyed:
        numbers = self.reading.of(columns)
        distinct, codes = np.unique(numbers, return_inverse=True)
        return np.where(np.isnan(numbers), -1, codes), list(map(repr, distinct.tolist()))


OpenQuestion = WhatForm | WhatLabel | WhatNumber
"""Its possible answers are not known beforehand. A missing cell gives none."""
