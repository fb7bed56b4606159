"""The questions that can be asked of a real row. Each row gives one answer, from its own cells.

A question holds only public values: settings, and what earlier noisy answers have shown. What one
cell reads as never depends on another, and no cell, however odd, raises an error here.
"""

import datetime as dt
import json
import re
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
from qtabq.table.frames import nullable
from qtabq.table.parsing import (
    MONTHS,
    as_texts,
    as_typed,
    is_among,
    is_blank,
    is_code,
    is_number,
    matches,
    read_dates,
    read_numbers,
    starts_like_a_date,
    to_seconds,
    without_units,
)

Style = NumberStyle | TimeStyle
Keyed = tuple[np.ndarray, list[str]]
"""Each row's place in a list of keys, or -1 for none, and that list. A key may be listed twice."""

BOOLEAN = NumberStyle("boolean")
"""Reads False as 0 and True as 1, also from text."""

_EPOCH = dt.datetime(1970, 1, 1)
_DAY = 86_400
_OVER_12 = r"(?:1[3-9]|[23]\d)"
_TWICE = "|".join(rf"0?{n}[-/.]0?{n}" for n in range(1, 13))
# These turn all dates that are written alike, and show the same about the order of day and month,
# into one example, such as 13/11/2000 11:11. Control characters hold the places of its numbers.
_TO_A_DATE = (
    (rf"^{_OVER_12}([-/.])", "\1\\1"),
    (rf"^(\d\d?[-/.]){_OVER_12}([-/.])", "\\1\1\\2"),
    (rf"^(?:{_TWICE})([-/.])", "\5\\1\5\\1"),
    (r"^(\d\d?[-/.])\d\d?([-/.])", "\\1\4\\2"),
    (r"\d{5,}", "\2"),
    (r"\d{4}", "\3"),
    (r"\d{3}", "\2"),
    (r"\d\d?|\x05", "11"),
    ("\1", "13"),
    ("\2", "111"),
    ("\3", "2000"),
    ("\4", "12"),
    (rf"(?i)(?:{MONTHS})[a-z]+", "November"),
    (rf"(?i)(?:{MONTHS})\b", "Nov"),
    (r"(?i)pm\b", "AM"),
)
_PADDED = r"^\d+\.\d+0$"
_WHOLE = re.compile(r"\A(-?\d+)\.0+\Z")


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


def readable(values: pd.Series) -> tuple[pd.Series, Any]:
    """Return a column in a form that `Cells` reads, and as much of its dtype as is public.

    Readers choose among int64, float64, bool and object, and whether a dtype is nullable, by
    looking at every cell. So all of those become object, and Int8 becomes int8.
    """
    dtype = None
    if isinstance(values.dtype, pd.ArrowDtype):
        values, dtype = _from_arrow(values.array.__arrow_array__())
    elif isinstance(values.dtype, pd.CategoricalDtype):
        # Only an order is public, and intervals, which are refused.
        categories = values.dtype.categories
        unordered = categories[:0] if isinstance(categories, pd.IntervalIndex) else None
        dtype = values.dtype if values.dtype.ordered else pd.CategoricalDtype(unordered)
    values = plain(values.reset_index(drop=True))
    own = values.dtype
    if own.kind == "M":  # near the ends of its range, pandas cannot move a time into its zone
        stamps = pd.DatetimeIndex(values)
        reach = (-9.2e9, 9.2e9) if stamps.unit == "ns" else (-6.2e10, 2.534023e11 + _DAY)
        seconds = to_seconds(stamps)
        values = values.where((reach[0] < seconds) & (seconds < reach[1]))
    if dtype is not None:
        return values, dtype
    if own.kind in "iuf" and own.itemsize < 8:
        return values, np.dtype(getattr(own, "numpy_dtype", own))
    is_string = isinstance(own, pd.StringDtype) and own.na_value is pd.NA
    chosen = own.kind in "mM" or isinstance(own, pd.PeriodDtype | pd.IntervalDtype) or is_string
    return values, own if chosen else np.dtype(object)


def _from_arrow(column: pa.ChunkedArray) -> tuple[pd.Series, Any]:
    """Convert by the column's type alone. A cell that Python cannot hold is missing."""
    kind, types = column.type, pa.types
    if types.is_integer(kind) or types.is_boolean(kind):
        return pd.Series(nullable(column)), None
    periods = getattr(kind, "extension_name", "") == "pandas.period"
    if types.is_floating(kind) or types.is_timestamp(kind) or types.is_duration(kind) or periods:
        return column.to_pandas(), None
    dtype = None
    if types.is_dictionary(kind):
        listed = (x for chunk in column.chunks for x in _objects(chunk.dictionary) if x is not None)
        order = list(dict.fromkeys(listed)) if kind.ordered else None
        dtype = pd.CategoricalDtype(order, kind.ordered)
    return pd.Series(_objects(column), dtype=object), dtype


def _objects(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    with suppress(Exception):
        return np.fromiter(column.to_pylist(), object, len(column))
    cells = np.full(len(column), None)
    for row, cell in enumerate(column):
        with suppress(Exception):
            cells[row] = cell.as_py()
    return cells


class Cells:
    """One column, as `readable` returns it."""

    def __init__(self, values: pd.Series) -> None:
        self._values = values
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

    def as_keys(self) -> np.ndarray:
        """Each cell as a key, or "" for none. One file's 7 is another's "7" or "7.0"."""
        codes, tokens = self._tokens
        texts = (_WHOLE.sub(r"\1", t.strip()) if type(t) is str else t[0] for t in tokens)
        return np.array([*texts, ""], object)[codes]

    def forms(self) -> Keyed:
        """What each cell is: a kind of `_form`, "digits", or in quotes an example of its spelling.

        Numbers have the same examples whether or not they are text: "1" and "1.5".
        """
        numbers = self.numbers(NumberStyle())
        if self._values.dtype.kind in "iuf":
            codes, forms = np.where(np.isnan(numbers), -1, 0), ["number"]
        else:
            codes, forms = self._forms_of_objects()
        is_plain = np.array([*(form == "number" for form in forms), False])[codes]
        codes = np.where(
            is_plain, len(forms) + (np.nan_to_num(numbers, posinf=0, neginf=0) % 1 > 0), codes
        )
        codes = np.where(np.isnan(self.numbers(DIGITS)), codes, len(forms) + 2)
        return codes, [*forms, '"1"', '"1.5"', "digits"]

    def _forms_of_objects(self) -> Keyed:
        cells, texts, is_text = self._distinct
        forms = np.array([_form(cell) for cell in cells], object)
        forms[is_text] = _forms_of_texts(texts)
        places = np.append(np.where(forms == "", -1, np.arange(len(forms))), -1)
        return places[self._tokens[0]], forms.tolist()

    def are(self, pattern: str) -> np.ndarray:
        """Mark the cells that are text, and match a regular expression."""
        if self._values.dtype.kind in "biufmM":
            return np.zeros(len(self._values), bool)
        _, texts, is_text = self._distinct
        found = np.zeros(len(is_text) + 1, bool)
        found[:-1][is_text] = matches(texts, pattern)
        return found[self._tokens[0]]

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
            single = values.dtype.kind == "f" and values.dtype.itemsize < 8
            return as_typed(values.to_numpy("f" if single else float, na_value=np.nan))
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


def _forms_of_texts(texts: pa.Array) -> np.ndarray:
    """Return "" for a blank, "boolean", "label", "number" for a plain one, or else an example."""
    forms = np.full(len(texts), "label", object)
    examples = texts.filter(dated := starts_like_a_date(texts))
    for pattern, replacement in _TO_A_DATE:
        examples = pc.replace_substring_regex(examples, pattern, replacement)
    forms[dated] = [json.dumps(example) for example in examples.to_pylist()]

    bare = without_units(texts)
    points, commas = is_number(bare, "."), is_number(bare, ",")
    spellings = {
        "01": is_code(bare) & ~matches(bare, "[eE]"),  # 007, but not 1e-05 or 2e5
        "+1": matches(bare, r"^\+\d{7}"),  # a telephone
        "1,234": points & commas & matches(bare, ","),
        "1,5": ~points,
        "1.5": matches(bare, r"\."),
    }
    digits = np.select(list(spellings.values()), list(spellings), "1").astype(object)
    numeric, has_unit = points | commas, np.asarray(pc.not_equal(bare, texts))
    units = pc.replace_substring_regex(texts.filter(numeric & has_unit), r"[^\pL\p{Sc}%]", "")
    is_plain = ~has_unit & ((digits == "1") | (digits == "1.5"))
    digits[numeric & has_unit] += " " + units.to_numpy(zero_copy_only=False)
    spelt = numeric & ~is_plain
    forms[numeric], forms[spelt] = "number", [json.dumps(text.strip()) for text in digits[spelt]]
    forms[is_among(texts, ("true", "false"))] = "boolean"
    return np.where(is_blank(texts), "", forms)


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
    """The last of `starts` that the number reaches, or the first.

    After them come missing, and then the `words`: the keys of labels that stand among the numbers.
    """

    reading: Reading
    starts: np.ndarray
    words: Sequence[str] = ()

    @property
    def size(self) -> int:
        return len(self.starts) + 1 + len(self.words)

    def answers(self, columns: Columns) -> np.ndarray:
        numbers, others = self.reading.of(columns), np.array(len(self.starts))
        if self.words:
            word = WhichLabel(self.reading.name, self.words).answers(columns)
            others = others + np.where(word < len(self.words), word + 1, 0)
        bins = np.maximum(self.starts.searchsorted(numbers, "right") - 1, 0)
        return np.where(np.isnan(numbers), others, bins)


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
class WhatPair:
    """The keys of two columns' labels, as a list in JSON."""

    first: Hashable
    second: Hashable

    def answers(self, columns: Columns) -> Keyed:
        (left, firsts), (right, seconds) = columns[self.first].labels, columns[self.second].labels
        pairs, codes = np.unique(np.column_stack([left, right]), axis=0, return_inverse=True)
        firsts, seconds = [*firsts, "null"], [*seconds, "null"]
        return codes.ravel(), [json.dumps([firsts[a], seconds[b]]) for a, b in pairs.tolist()]


@dataclass(frozen=True)
class WhatNumber:
    """The number. If `as_spelt`, text such as 3.10, whose last zero may matter, gives its label."""

    reading: Reading
    as_spelt: bool = False

    def answers(self, columns: Columns) -> Keyed:
        numbers = self.reading.of(columns)
        distinct, codes = np.unique(numbers, return_inverse=True)
        keys = list(map(repr, distinct.tolist()))
        if self.as_spelt and (padded := columns[self.reading.name].are(_PADDED)).any():
            own, labels = columns[self.reading.name].labels
            codes, keys = np.where(padded, len(keys) + own, codes), keys + labels
        return np.where(np.isnan(numbers), -1, codes), keys


OpenQuestion = WhatForm | WhatLabel | WhatPair | WhatNumber
"""Its possible answers are not known beforehand. A missing cell gives none."""
