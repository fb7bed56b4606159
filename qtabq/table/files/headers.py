"""Tell a file's header, titles, units and totals from its rows of data."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from qtabq.table.files.splitter import Record
from qtabq.table.parsing.numbers import is_number
from qtabq.table.parsing.texts import is_blank

_TOTAL = re.compile(r"(?:grand )?totals?:?|sum:?", re.IGNORECASE)
_LONGEST_STEP = 10  # between numbers that name columns, as decades do


def count_titles(sample: list[Record]) -> int:
    """Count the leading rows that fill only the table's first column, or under half of them."""
    filled = [_filled(row) for _, row in sample]
    widest = max(filled, key=len)
    if len(widest) == 1:
        return 0
    full = (2 * len(row) >= len(widest) and row != widest[:1] for row in filled)
    first = next(index for index, is_full in enumerate(full) if is_full)
    return first + _groups_columns(*sample[first:])


def _groups_columns(top: Record, *rows: Record) -> bool:
    """Whether `top` spans groups of columns, over a full row that names the numeric ones."""
    if len(rows) < 3 or len(names := rows[0][1]) - len(_filled(top[1])) < 2:
        return False
    words = not (_blanks(names) | _numbers(names)).any()
    return words and any(_is_numeric(_column(rows[1:], i)) for i in range(len(names)))


def check_header(line: int, header: list[str], rows: list[Record], *, titled: bool) -> None:
    """Refuse a first row that looks like data, which would be lost as column names."""
    is_number, numbers, recurs = _numbers(header), [], False
    for position, name in enumerate(header) if is_number.any() else ():
        below = _column(rows, position)
        if not name or not _is_numeric(below):
            recurs |= name in below
        elif is_number[position]:
            numbers.append(name)
        else:
            return  # a word names a column of numbers
    if not numbers:
        return
    # Years and pandas' default names rise in even steps.
    steps = set(np.diff([float(n) for n in numbers])) if all(map(str.isdecimal, numbers)) else {0}
    counting = len(steps) <= 1 and all(0 < step <= _LONGEST_STEP for step in steps)
    if not counting or recurs or (titled and len(numbers) == len(header)):
        raise ValueError(
            f"line {line} looks like data, not column names: it holds {numbers[0]!r}. Pass "
            f"header_line={line} if these are the names, or header_line=0 if the file has none. "
            "If it has one column with decimal commas, pass separator=';'."
        )


def is_units(row: list[str], rows: list[Record]) -> bool:
    """Whether a row has words over columns of numbers, and nothing over any other column."""
    cells = [cell for cell in row if cell]
    if _numbers(cells).any() or any(re.match(r"\W*\d|#", cell) for cell in cells):
        return False
    for position in _filled(row):
        below = _column(rows, position)
        numbers = _numbers(below)
        if numbers.sum() < 2 or not (numbers | _blanks(below)).all():
            return False
    words = [cell for cell, blank in zip(cells, _blanks(cells), strict=True) if not blank]
    return bool(words) and (len(cells) > 1 or words[0][0] in "([")


def is_totals(last: Record, rows: list[Record]) -> bool:
    """Whether the last row starts with "Total", as no other does, and goes on with numbers."""
    line, row = last
    first, *others = _filled(row) or [0]
    above = [record for record in rows if record[0] != line]
    return (
        bool(_TOTAL.fullmatch(row[first]) and others)
        and row[first] not in _column(above, first)
        and all(re.search(r"\d", row[position]) for position in others)
    )


def _filled(row: list[str]) -> list[int]:
    return [position for position, cell in enumerate(row) if cell]


def _column(rows: Sequence[Record], position: int) -> list[str]:
    return [row[position] for _, row in rows if position < len(row) and row[position]]


def _numbers(cells: list[str]) -> np.ndarray:
    texts = pa.array(cells, pa.string())
    return is_number(texts, ".") | is_number(texts, ",")


def _blanks(cells: list[str]) -> np.ndarray:
    return is_blank(pa.array(cells, pa.string()))


def _is_numeric(cells: list[str]) -> bool:
    return bool(2 * _numbers(cells).sum() > len(cells))
