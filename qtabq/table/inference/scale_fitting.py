"""Fit a column's `Scale`: its precision, and the cells that it stores as they were typed."""

import re
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from qtabq.table.encoding.columns import POOLED_LABEL
from qtabq.table.encoding.dtypes import dtype_name, numpy_dtype, plain
from qtabq.table.encoding.grid import EXACT_INTEGERS, Grid
from qtabq.table.encoding.scales import Scale
from qtabq.table.encoding.styles import NumberStyle, TimeStyle
from qtabq.table.parsing.numbers import FEW_LABELS
from qtabq.table.parsing.texts import as_texts, is_blank
from qtabq.table.privacy import MIN_SUBJECTS_FOR_A_NUMBER, Population

MOST_SENTINELS = 4  # at either end; surveys use 996 to 999
_LEAST_VALUES = 10  # fewer distinct values have no range to be far from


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
    cells = distinct[common].astype(object)
    written = plain(scale.write(own[common], np.random.default_rng(0))).astype(object)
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
