"""Find out whether text spells numbers or times, and how."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import product
from typing import TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from qtabq.table.encoding.grid import Grid
from qtabq.table.encoding.styles import OFFSET, NumberStyle, TimeStyle
from qtabq.table.parsing.dates import day_comes_first, find_patterns, read_dates
from qtabq.table.parsing.numbers import GROUPERS, MINUS, is_code, is_number, without_units
from qtabq.table.parsing.texts import as_texts, is_blank, matches

T = TypeVar("T")

_EXAMPLES = 2000  # distinct texts that are examined; it bounds the time
_SPELT_EXAMPLES = 40  # dates on which each way of writing them is tried
_STRAY_SHARE = 0.2  # of the distinct texts; with more words than this, numbers are labels too
_DIGIT = "[0-9\uff10-\uff19]"
_PARTS = re.compile(r"(\D*?)([.,]?\d(?:.*\d)?)(\D*)")
_SIGNS = f"()+{MINUS}"
_FLAGS = {"%d": "%-d", "%m": "%-m", "%H": "%-H", "%I": "%-I", "%f": "%3f", "%b": "%^b"}


def text_style(counts: pd.Series) -> NumberStyle | TimeStyle | None:
    """Return how the texts in the index of `counts` are read, or None if they are just labels.

    A few stray words ("unknown", "<5") do not stop a column from being numbers or times.
    """
    counts = counts.iloc[:: max(1, len(counts) // _EXAMPLES)]
    texts = as_texts(counts.index)
    filled = ~is_blank(texts)
    texts, rows = texts.filter(filled), counts.to_numpy()[filled]
    if not nearly_all(matches(texts, _DIGIT), rows):
        return None
    return _number_style(texts, rows) or _time_style(texts, rows)


def nearly_all(fits: np.ndarray, rows: np.ndarray) -> bool:
    """Whether the distinct cells that fit, in `rows` rows each, leave only a few strays.

    Strays share one level, so all but the commonest must also have fewer rows than the rest.
    """
    stray = rows[~fits]
    few = len(stray) <= _STRAY_SHARE * len(rows)
    return bool(fits.any() and few and stray.sum() - stray.max(initial=0) < rows[fits].sum())


def _number_style(texts: pa.Array, rows: np.ndarray) -> NumberStyle | None:
    bare = without_units(texts)
    numeric = {mark: is_number(bare, mark) for mark in ".,"}
    # Digits in groups of three are a telephone number, unless a comma or a unit says otherwise.
    amounts = matches(bare, ",").any() or bare != texts
    mark = "," if amounts and numeric[","].sum() > numeric["."].sum() else "."
    fits = numeric[mark] & matches(bare, _DIGIT)  # "inf" is a word here
    if not nearly_all(fits, rows) or _are_codes(bare.filter(fits), strays=int((~fits).sum())):
        return None
    found = map(_PARTS.fullmatch, texts.filter(fits).to_pylist())
    parts = [(part[1], part[2], part[3]) for part in found if part]
    if len({unit for a, _, b in parts if (unit := (a + b).strip(_SIGNS + " \u00a0"))}) > 1:
        return None  # mixed units cannot be compared
    negatives = [(a, b) for a, _, b in parts if re.search(f"[{MINUS}(]", a + b)]
    positives = [(a, b) for a, _, b in parts if not re.search(f"[{MINUS}(]", a + b)]
    prefix, suffix = _commonest(
        positives or [(a.strip(_SIGNS), b.strip(_SIGNS)) for a, b in negatives], ("", "")
    )
    wholes, _, fractions = zip(*(digits.partition(mark) for _, digits, _ in parts), strict=True)
    groupers = [w[-4] if w[-4] in GROUPERS[mark] else "" for w in wholes if len(w) > 3]
    # A number shows its least decimals where it ends in a zero, or has none.
    unshortened = [len(f) for f in fractions if not f or (f.endswith("0") and f.isdecimal())]
    return NumberStyle(
        "text",
        prefix,
        suffix,
        grouped=bool(grouper := _commonest(groupers, "")),
        comma=mark == ",",
        grouper=grouper,
        negative=_commonest(negatives, None),
        least_decimals=_commonest(unshortened, 0),
    )


def _are_codes(numbers: pa.Array, strays: int) -> bool:
    """Whether these are codes, which may not be rounded or interpolated."""
    # A plus starts a telephone number, unless there are signs or decimals beside it.
    dialled = matches(numbers, r"^\+").any() and matches(numbers, r"^\+?\d+$").all()
    too_long = matches(numbers, r"^\D?\d{16}").mean() > _STRAY_SHARE  # a few may be sentinels
    # Notes among measurements are a handful of words, plus a slip in a hundred.
    many_words = strays > 5 + len(numbers) // 100
    return bool(is_code(numbers).any() or dialled or too_long or many_words)


def _time_style(texts: pa.Array, rows: np.ndarray) -> TimeStyle | None:
    patterns = find_patterns(texts, day_comes_first(texts))
    if not patterns or not nearly_all(np.isfinite(read_dates(texts, patterns)), rows):
        return None
    style = TimeStyle("text", patterns[0], others=tuple(patterns[1:]))
    own = texts.filter(np.isfinite(read_dates(texts, patterns[:1])))
    return replace(style, spelling=_spelling(style, own[:: -(-len(own) // _SPELT_EXAMPLES)]))


def _spelling(style: TimeStyle, examples: pa.Array) -> str:
    """Return the way to write the style's pattern that gives the most examples back."""
    typed, seconds = examples.to_pylist(), read_dates(examples, [style.pattern])
    offset = _commonest((found[0] for found in map(OFFSET.search, typed) if found), "+00:00")
    pieces = re.split("(%.)", style.pattern.replace("%z", offset))
    choices = [(piece, _FLAGS[piece]) if piece in _FLAGS else (piece,) for piece in pieces]
    seconds = seconds.clip(-6e10, 2.5e11)  # an offset must not lead out of the years 1 to 9999
    grid = Grid(1e-6, 6)

    def matching(spelling: str) -> int:
        return int((replace(style, spelling=spelling).write(seconds, grid) == typed).sum())

    best = max(map("".join, product(*choices)), key=matching)
    return "" if best == style.pattern else best


def _commonest(items: Iterable[T], default: T) -> T:
    return next((item for item, _ in Counter(items).most_common(1)), default)
