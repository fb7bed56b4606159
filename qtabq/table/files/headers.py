"""Tell a file's header, titles, units and totals from its rows of data."""

import re

import numpy as np

from qtabq.table.parsing import BLANKS

Record = tuple[int, list[str]]  # the line that a row starts on, and its cells

_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?")
_TOTAL = re.compile(r"(?:grand )?totals?:?|sum:?", re.IGNORECASE)


def filled_positions(row: list[str]) -> list[int]:
    return [position for position, cell in enumerate(row) if cell.strip()]


def find_titles(sample: list[Record]) -> list[Record]:
    """Return the leading rows that fill only the table's first column, or under half of them."""
    filled = [filled_positions(row) for _, row in sample]
    widest = max(filled, key=len)
    if len(widest) == 1:
        return []
    full = (2 * len(row) >= len(widest) and row != widest[:1] for row in filled)
    first = next(index for index, is_full in enumerate(full) if is_full)
    return sample[: first + _groups_columns(*sample[first:])]


def _groups_columns(top: Record, *rows: Record) -> bool:
    """Whether `top` spans groups of columns, over a full row that names the numeric ones."""
    if len(rows) < 3 or len(names := rows[0][1]) - len(filled_positions(top[1])) < 2:
        return False
    words = all(
        name.strip().lower() not in BLANKS and not _NUMBER.fullmatch(name.strip()) for name in names
    )
    return words and any(_is_numeric(_column(list(rows[1:]), i)) for i in range(len(names)))


def check_header(line: int, header: list[str], rows: list[Record], *, titled: bool) -> None:
    """Refuse a first row that looks like data, which would be lost as column names."""
    numbers, numeric_columns, recurs = [], 0, False
    for position, name in enumerate(header):
        below = _column(rows, position)
        if name and _is_numeric(below):
            numeric_columns += 1
            numbers += [name] if _NUMBER.fullmatch(name) else []
        else:
            recurs |= name in below
    if not numbers or len(numbers) < numeric_columns:
        return
    # Years and pandas' default names rise in even steps.
    steps = set(np.diff([float(n) for n in numbers])) if all(map(str.isdecimal, numbers)) else {0}
    counting = len(steps) <= 1 and all(0 < step <= 10 for step in steps)
    if not counting or recurs or (titled and len(numbers) == len(header)):
        raise ValueError(
            f"line {line} looks like data, not column names: it holds {numbers[0]!r}. Pass "
            f"header_line={line} if these are the names, or header_line=0 if the file has none. "
            "If it has one column with decimal commas, pass separator=';'."
        )


def is_units(row: list[str], rows: list[Record]) -> bool:
    """Whether a row has words over columns of numbers, and nothing over any other column."""
    cells = {position: row[position].strip() for position in filled_positions(row)}
    for position, cell in cells.items():
        below = [text for text in _column(rows, position) if text.lower() not in BLANKS]
        if re.match(r"\W*\d|#|-?inf", cell) or len(below) < 2:
            return False
        if not all(map(_NUMBER.fullmatch, below)):
            return False
    words = [cell for cell in cells.values() if cell.lower() not in BLANKS]
    return bool(words) and (len(cells) > 1 or words[0][0] in "([")


def is_totals(last: Record, rows: list[Record]) -> bool:
    """Whether the last row starts with "Total", as no other does, and goes on with numbers."""
    line, row = last
    first, *others = filled_positions(row) or [0]
    label, above = row[first].strip(), [record for record in rows if record[0] != line]
    return (
        bool(_TOTAL.fullmatch(label) and others)
        and label not in _column(above, first)
        and all(_NUMBER.search(row[position]) for position in others)
    )


def _column(rows: list[Record], position: int) -> list[str]:
    return [cell for _, row in rows if position < len(row) and (cell := row[position].strip())]


def _is_numeric(cells: list[str]) -> bool:
    return 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) > len(cells)
