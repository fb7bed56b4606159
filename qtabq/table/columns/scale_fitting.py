"""Find out whether a column spells numbers or times, and how, and fit its `Scale`."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import product
from numbers import Real
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from qtabq.storage.dtype_names import dtype_name
from qtabq.table.columns.codecs import POOLED_LABEL
from qtabq.table.columns.dtypes import numpy_dtype, plain
from qtabq.table.columns.scales import EXACT_INTEGERS, OFFSET, Grid, NumberStyle, Scale, TimeStyle
from qtabq.table.parsing import (
    FEW_LABELS,
    GROUPERS,
    MINUS,
    as_texts,
    day_comes_first,
    find_patterns,
    is_blank,
    is_code,
    is_number,
    matches,
    read_dates,
    without_units,
)
from qtabq.table.thresholds import MIN_SUBJECTS_FOR_A_NUMBER, Population

T = TypeVar("T")

_EXAMPLES = 2000  # distinct texts that are examined; it bounds the time
_SPELT_EXAMPLES = 40  # dates on which each way of writing them is tried
_STRAY_SHARE = 0.2  # of the distinct texts; with more words than this, numbers are labels too
_DIGIT = "[0-9\uff10-\uff19]"
_PARTS = re.compile(r"(\D*?)([.,]?\d(?:.*\d)?)(\D*)")
_SIGNS = f"()+{MINUS}"
_FLAGS = {"%d": "%-d", "%m": "%-m", "%H": "%-H", "%I": "%-I", "%f": "%3f", "%b": "%^b"}

MOST_SENTINELS = 4  # at either end; surveys use 996 to 999
_LEAST_VALUES = 10  # fewer distinct values have no range to be far from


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
    return replace(style, spelling=_date_spelling(style, own[:: -(-len(own) // _SPELT_EXAMPLES)]))


def _date_spelling(style: TimeStyle, examples: pa.Array) -> str:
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


def fit_scale(values: pd.Series, style: NumberStyle | TimeStyle, people: Population) -> Scale:
    scale = Scale(dtype_name(values.dtype), style, Grid())
    values = plain(values)
    numbers = scale.read(values)
    if np.isinf(numbers).any():
        row = np.isinf(numbers).argmax()
        raise ValueError(
            f"Column {values.name!r} holds {values.iloc[row]} in row {values.index[row]}. "
            "Replace infinities with a number or with NaN."
        )
    missing = np.isnan(numbers)
    distinct = np.unique(numbers[~missing])
    far = far_from_the_rest(distinct)
    scale = replace(scale, grid=_grid(scale, distinct, far))
    # As in a marginal, a number among many distinct ones must be shared more widely to be stored.
    widely = people.needed(MIN_SUBJECTS_FOR_A_NUMBER)
    needed = people.needed() if len(distinct) <= FEW_LABELS else widely
    if sentinels := [x for x in distinct[far] if people.count(numbers == x) >= widely]:
        on_grid = np.unique(scale.grid.nearest(np.array(sentinels)))
        scale = replace(scale, sentinels=tuple(on_grid.tolist()))
    if (rows := _may_change(scale, values, numbers)).any():
        spellings = _spellings(scale, values[rows], numbers[rows], people[rows], needed)
        scale = replace(scale, spellings=spellings)
    if values.count() > np.count_nonzero(~missing):
        scale = replace(scale, blanks=_blanks(values[missing], people[missing]))
    return scale


def far_from_the_rest(distinct: np.ndarray) -> np.ndarray:
    """Mark the outermost sorted values that lie past a jump wider than the inner ones' range."""
    far = np.zeros(len(distinct), bool)
    if len(distinct) >= _LEAST_VALUES:
        outer = min(MOST_SENTINELS, len(distinct) // 5)
        wide = np.diff(distinct / 2) > np.ptp(distinct[outer:-outer] / 2)  # halves cannot overflow
        far[:outer] = np.logical_or.accumulate(wide[:outer][::-1])[::-1]
        far[-outer:] = np.logical_or.accumulate(wide[-outer:])
    return far


def _grid(scale: Scale, distinct: np.ndarray, far: np.ndarray) -> Grid:
    if isinstance(scale.style, TimeStyle):
        return Grid.of_seconds(distinct[~far])  # 9999-12-31 23:59:59 stands among whole days
    held = numpy_dtype(scale.dtype)
    precision = held.type if held.kind == "f" else float
    grid = Grid.of_numbers(distinct, precision)
    if not far.any() or (grid.step and np.abs(distinct).max() < EXACT_INTEGERS):
        return grid
    # A huge number hides the others' decimals. It must stay as it is, as it may be a sum's term.
    usual = Grid.of_numbers(distinct[~far], precision)
    unchanged = usual.nearest(distinct[far]).astype(precision) == distinct[far]
    return usual if unchanged.all() else grid


def _may_change(scale: Scale, values: pd.Series, numbers: np.ndarray) -> np.ndarray:
    """Mark the rows whose cells may not survive the way through a float."""
    if isinstance(scale.style, NumberStyle) and values.dtype.kind in "iuf":
        return (np.abs(numbers) >= EXACT_INTEGERS) & (values.dtype.kind != "f")
    return ~np.isnan(numbers)


def _spellings(
    scale: Scale, values: pd.Series, numbers: np.ndarray, people: Population, needed: int
) -> tuple[tuple[float, Any, float], ...]:
    codes, distinct = pd.factorize(values)
    common = np.flatnonzero(people.holders(codes) >= needed)
    if not len(common):
        return ()
    own = np.empty(len(distinct))
    own[codes] = scale.grid.nearest(numbers)
    written = plain(scale.write(own[common], np.random.default_rng(0)))
    if written.dtype == distinct.dtype and written.dtype.kind in "mM":  # too many to box each
        differs = written.array != distinct.array[common]
        common, written = common[differs], written[differs]
    cells, written = distinct[common].astype(object), written.astype(object)
    # A cell's share of its number's rows; the style writes the rest.
    shares = pd.Series(people.shares(codes))
    shares = (shares / shares.groupby(own).transform("sum")).fillna(1).to_numpy()
    found = [
        (float(own[code]), cell, float(shares[code]))
        for code, cell, again in zip(common, cells, written, strict=True)
        if not _same(cell, again)
    ]
    return tuple(sorted(found, key=lambda spelling: spelling[0]))


def _same(cell: Any, again: Any) -> bool:
    if isinstance(cell, float):  # rounding to the grid may mend 5.422999999999999
        return isinstance(again, float)
    return cell == again and not isinstance(again, float)


def _blanks(unread: pd.Series, people: Population) -> tuple[tuple[Any, float], ...]:
    """Return the cells that hold no number, with their shares. Rare words are pooled."""
    codes, distinct = pd.factorize(unread)
    kept = (people.holders(codes + 1)[1:] >= people.needed()) | is_blank(as_texts(distinct))
    missing_share, *shares = people.shares(codes + 1).tolist()
    blanks = {None: missing_share}
    for cell, share, keep in zip(distinct.astype(object), shares, kept, strict=True):
        stored = cell if keep else _stand_in(cell)
        blanks[stored] = blanks.get(stored, 0.0) + share
    return tuple((cell, share) for cell, share in blanks.items() if share)


def _stand_in(rare: Any) -> Any:
    """Return what is stored for a rare cell. A date of 0, -1 or all nines gives nobody away."""
    if re.fullmatch(r"(0+|-1|9+)(\.0)?", str(rare)):
        return rare
    return 0 if isinstance(rare, Real) else POOLED_LABEL
