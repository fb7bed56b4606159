"""Find the table among a file's rows of cells: its header, and which rows are data."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtabq.table.files.formats import unguard
from qtabq.table.parsing import is_blank, is_number, matches, starts_like_a_date, without_units

MAX_COLUMNS = 10_000
SAMPLE_ROWS = 200  # the layout is judged from the top of the file, which bounds its cost

_BATCH = 512  # rows that are held as Python's strings at a time
_TOTAL = re.compile(r"(?:grand )?totals?:?|sum:?", re.IGNORECASE)
_FEW_ROWS = 20  # one of so many may be odd by chance
_LONGEST_STEP = 10  # between numbers that name columns, as decades do

Record = tuple[int, list[str]]
"""The line that a row starts on, and its cells."""


@dataclass(frozen=True)
class TextTable:
    """Trimmed text by column name, with each column's position and each row's line in the file.

    `skipped` describes the lines that were passed over.
    """

    columns: dict[str, pa.Array]
    positions: dict[str, int]
    lines: np.ndarray
    skipped: list[str]


class _Rows:
    """Trimmed `cells`, row after row. Row i starts at cell `starts[i]`, on line `lines[i]`."""

    def __init__(self, records: Iterable[Record]) -> None:
        records, lines, widths = iter(records), list[int](), [0]
        chunks = [pa.array([], pa.large_string())]
        while batch := list(islice(records, _BATCH)):
            own_lines, rows = zip(*batch, strict=True)
            lines += own_lines
            widths += map(len, rows)
            chunks.append(pa.array(list(chain.from_iterable(rows)), pa.large_string()))
        self.cells = pc.utf8_trim_whitespace(pa.concat_arrays(chunks))
        self.starts, self.lines = np.cumsum(widths), np.array(lines, np.int64)

    @cached_property
    def widths(self) -> np.ndarray:
        return np.diff(self.starts)

    @cached_property
    def is_filled(self) -> np.ndarray:
        """For each cell, whether it has any text."""
        return np.asarray(pc.not_equal(self.cells, ""))

    @cached_property
    def filled(self) -> np.ndarray:
        """For each row, the number of its cells that have text."""
        counts = np.add.reduceat(np.append(self.is_filled, False), self.starts[:-1], dtype=np.int32)
        return np.where(self.widths, counts, 0)

    def record(self, row: int) -> Record:
        return int(self.lines[row]), self.cells[self.starts[row] : self.starts[row + 1]].to_pylist()

    def column(self, position: int, rows: np.ndarray) -> pa.Array:
        """Return the cells at one position of some rows; empty where a row is too short."""
        short = self.widths[rows] <= position
        if not short.any():
            return self.cells.take(self.starts[rows] + position)
        return self.cells.take(pa.array(self.starts[rows] + position, mask=short)).fill_null("")

    def overflow(self, rows: np.ndarray, width: int) -> np.ndarray:
        """Mark the rows that have text past their first `width` cells."""
        if (long := self.widths[rows] > width).any():
            before = np.append(0, self.is_filled.cumsum())
            long[long] = (
                before[self.starts[rows[long] + 1]] > before[self.starts[rows[long]] + width]
            )
        return long


def find_table(records: Iterable[Record], header_line: int | None, separator: str) -> TextTable:
    """Return the table without its titles, units and totals. A sheet has "" for a `separator`."""
    rows = _Rows(records)
    sampled = _filled_rows(rows, header_line)[:SAMPLE_ROWS]
    _check_limit(rows, int(rows.widths.argmax()))
    sample = [rows.record(row) for row in sampled]
    titles = _count_titles(sample) if header_line is None else 0
    (header_at, header), below = sample[titles], sample[titles + 1 :]
    skipped, top = sample[:titles], sampled[titles] + 1
    if header_line is None:
        _check_header(header_at, header, below, titled=bool(titles))
        if below and _is_units(below[0][1], below[1:]):
            skipped, top = [*skipped, below[0]], sampled[titles + 1] + 1
    elif header_line == 0:
        header, top = [_name("", position) for position in range(len(header))], top - 1
    body, passed_over = _body(rows, top, header, titled=bool(skipped))
    if separator:
        _check_widths(rows, body, header, separator)
    if not len(body):
        raise ValueError(f"it has no rows under the header on line {header_at}.")
    if header_line is None and len(body) > 2 and _is_totals(rows.record(body[-1]), below):
        body, passed_over = body[:-1], np.sort([*passed_over, body[-1]])
    header += [""] * (rows.widths[body].max() - len(header))
    found = {i: rows.column(i, body) for i in range(len(header))}
    used = [i for i in found if header[i] or pc.any(pc.not_equal(found[i], "")).as_py()]
    positions = _positions(header, header_at, used)
    notes = list(map(_describe, [*skipped, *map(rows.record, passed_over)]))
    return TextTable(
        {name: found[i] for name, i in positions.items()}, positions, rows.lines[body], notes
    )


def table_under_header(records: Iterable[Record], header_line: int | None) -> TextTable:
    """Return the table as its first row lays it out. No other row affects another, or is refused.

    A short row is filled with empty cells. One with text past the last column is left out.
    """
    rows = _Rows(records)
    first = _filled_rows(rows, header_line)[0]
    _check_limit(rows, first)
    header_at, header = rows.record(first)
    if header_line is None:
        if len(header) > 1 == len(_filled(header)) and header[0]:
            raise ValueError(f"line {header_at} looks like a title. Pass header_line=.")
        _check_header(header_at, header, [], titled=False)
    elif header_line == 0:
        header, first = [_name("", position) for position in range(len(header))], first - 1
    body = np.arange(first + 1, len(rows.lines))
    present = (rows.filled[body] > 0) | ((rows.widths[body] == 1) & (len(header) == 1))
    body = body[present & ~rows.overflow(body, len(header))]
    positions = _positions(header, header_at, range(len(header)))
    columns = {name: rows.column(i, body) for name, i in positions.items()}
    return TextTable(columns, positions, rows.lines[body], [])


def _filled_rows(rows: _Rows, header_line: int | None) -> np.ndarray:
    if not rows.is_filled.any():
        late = header_line and header_line > 1
        raise ValueError(f"it ends before line {header_line}." if late else "it is empty.")
    return np.flatnonzero(rows.filled)


def _check_limit(rows: _Rows, row: int) -> None:
    if (width := rows.widths[row]) > MAX_COLUMNS:
        raise ValueError(
            f"line {rows.lines[row]} has {width:,} cells; the limit is {MAX_COLUMNS:,}."
        )


def _repeats(rows: _Rows, index: np.ndarray, header: list[str]) -> np.ndarray:
    """Mark the rows that repeat a header of several names."""
    same = (rows.widths[index] == len(header)) & (len(header) > 1)
    for position, name in enumerate(header):
        if same.any():
            same[same] = pc.equal(rows.column(position, index[same]), name)
    return same


def _body(rows: _Rows, top: int, header: list[str], titled: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of data from row `top` on, and the other rows that deserve a mention.

    Rows with one cell filled are titles before a repeated header, and notes after an empty line at
    the end. Anywhere else they are data.
    """
    index, width = np.arange(top, len(rows.lines)), len(header)
    widths, filled = rows.widths[top:], rows.filled[top:]
    named = [position for position, name in enumerate(header) if name]
    if width == 1:  # here "" is a missing value, and only an empty line is no row
        return index[(filled > 0) | (widths == 1)], index[:0]
    leads = rows.column(named[0], index)
    repeated, empty = _repeats(rows, index, header), filled == 0
    lone = (filled == 1) & np.asarray(pc.not_equal(leads, "")) & (len(named) > 1) & ~repeated

    # Empty and lone rows come in runs, each ended by a full row, a repeated header or the end.
    ends = ~empty & ~lone
    run = ends.cumsum() - ends
    before_header, at_end = np.append(repeated[ends], False)[run], run == ends.sum()
    after_empty = np.append(empty, False)[np.append(0, np.flatnonzero(ends) + 1)][run]
    titles = lone & before_header & (titled | after_empty | (widths < width))
    notes = lone & at_end & after_empty
    bare_separators = empty & (widths > 1) & ~before_header & ~at_end
    return index[~(empty | repeated | titles | notes)], index[titles | notes | bare_separators]


def _check_widths(rows: _Rows, body: np.ndarray, header: list[str], separator: str) -> None:
    """Refuse a row that stops before the last named column, or has text past the header's end."""
    width = len(header)
    last_named = max(position for position, name in enumerate(header) if name)
    if (wrong := (rows.widths[body] <= last_named) | rows.overflow(body, width)).any():
        line, row = rows.record(body[wrong.argmax()])
        raise ValueError(
            f"line {line} has {len(row)} cell{'s' * (len(row) > 1)} where the header has "
            f"{width}: {separator.join(row)[:120]!r}. Mend or remove the line, and put quotes "
            f"around cells that hold {separator!r}; or pass separator= or header_line= if either "
            "was misread."
        )


def _describe(record: Record) -> str:
    line, row = record
    text = " ".join(" ".join(row).split())[:60]
    return f"line {line} ({text!r})" if text else f"line {line}"


def _name(cell: str, position: int) -> str:
    return unguard(cell) or f"column_{position + 1}"


def _positions(header: list[str], line: int, used: Iterable[int]) -> dict[str, int]:
    positions: dict[str, int] = {}
    for position in used:
        name = _name(header[position], position)
        if positions.setdefault(name, position) != position:
            raise ValueError(f"line {line} names two columns {name!r}. Rename one.")
    return positions


def _count_titles(sample: list[Record]) -> int:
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


def _check_header(line: int, header: list[str], rows: list[Record], *, titled: bool) -> None:
    """Refuse a first row that is like the rows under it, as names are published and no row is.

    Some name must stand out from its column, unless there are too few rows to tell. Beyond that,
    each column has a say. A whole number, or a label that recurs below, is weak evidence of data,
    as years and words such as "smoker" name columns too. With no `rows`, the first is judged alone.
    """
    strong, numbers, labels = list[str](), list[str](), list[str]()
    names = unseen = 0
    alike = False
    for position, (cell, form) in enumerate(zip(header, _forms(header), strict=True)):
        below = _column(rows, position)
        forms = Counter(filter(None, _forms(below)))
        usual = max(forms, key=forms.__getitem__, default=form)
        if form != usual:
            names += bool(form) and usual != "word"
        elif form == "word" and cell in below:
            labels.append(cell)
        elif form == "word":
            unseen += len(below) > _FEW_ROWS and min(Counter(below).values()) > 1
        elif cell.isdecimal():
            numbers.append(cell)
            alike = len(cell) in map(len, below)
        elif form:
            strong.append(cell)
    # Years and pandas' default names rise in even steps. One alone must differ from its column.
    steps = set(np.diff([float(n) for n in numbers]))
    counting = len(steps) == 1 and 0 < min(steps) <= _LONGEST_STEP if steps else not alike
    if rows and counting and not labels and not (titled and len(numbers) == len(header)):
        numbers = []
    counts_up = counting and sum(map(str.isdecimal, header)) > 2
    odd = (_stands_out(cell, _column(rows, position)) for position, cell in enumerate(header))
    if len(rows) > _FEW_ROWS and not (names or counts_up or any(odd)):
        strong += filter(None, header)
    if not numbers and (unseen or 2 * len(labels) < len(header)):
        labels = []
    if (signs := strong + numbers + labels) and len(strong) >= names:
        raise ValueError(
            f"line {line} looks like data, not column names: it holds {signs[0]!r}. Pass "
            f"header_line={line} if these are the names, or header_line=0 if the file has none."
            + (" If it has one column with decimal commas, pass separator=';'." if numbers else "")
        )


def _stands_out(cell: str, below: list[str]) -> bool:
    """Whether a cell has a text, a shape or a length that a further row would hardly have.

    The share of rows whose kind occurs once is the chance of a new kind (Good and Turing).
    """
    for kind in str, _shape, lambda text: len(text).bit_length():
        counts = Counter(map(kind, below))
        lone = list(counts.values()).count(1)
        if cell and kind(cell) not in counts and _FEW_ROWS * lone <= len(below):
            return True
    return False


def _shape(text: str) -> str:
    """Keep one mark for each run of capitals, of other letters and of digits."""
    marks = ("A" if c.isupper() else "a" if c.isalpha() else c for c in re.sub(r"\d", "9", text))
    return "".join(mark for mark, _ in groupby(marks))


def _forms(cells: list[str]) -> list[str]:
    """Say what each cell is, with "" for a blank. `digits` are dates, telephones and the like."""
    texts = pa.array(cells, pa.string())
    bare = without_units(texts)
    forms = {
        "": is_blank(texts),
        "number": _numbers(cells),
        "amount": (is_number(bare, ".") | is_number(bare, ",")),
        "digits": matches(texts, r"^[\W\d]*\d[\W\d]*$") | starts_like_a_date(texts),
        "address": matches(texts, r"\w@\w|://"),
    }
    return np.select(list(forms.values()), list(forms), "word").tolist()


def _is_units(row: list[str], rows: list[Record]) -> bool:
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


def _is_totals(last: Record, rows: list[Record]) -> bool:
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
