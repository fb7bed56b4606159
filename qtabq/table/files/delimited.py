"""Find the table in a delimited text: its separator, its header and its rows of data."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtabq.jit import compiled
from qtabq.table.files.formats import unguard
from qtabq.table.parsing import is_blank, is_number

_QUOTE, _SPACE, _CR, _LF = b'" \r\n'
_BYTE_ORDER_MARK = np.frombuffer("\ufeff".encode(), np.uint8)

Record = tuple[int, list[str]]
"""The line that a row starts on, and its cells."""


@dataclass(frozen=True)
class SplitText:
    """Trimmed `cells`, row after row. Row i starts at cell `starts[i]`, on line `lines[i]`.

    `broken_line` is where a row with a stray quote ended the splitting, or else 0.
    """

    cells: pa.Array
    starts: np.ndarray
    lines: np.ndarray
    broken_line: int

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


def split(data: bytes, separator: str, first_line: int = 1) -> SplitText:
    """Split UTF-8 text from `first_line` on. An empty line is a row of no cells.

    >>> split(b'a, "b,c"\\n1,2', ",").record(0)
    (1, ['a', 'b,c'])
    """
    source, mark = np.frombuffer(data, np.uint8), np.frombuffer(separator.encode(), np.uint8)
    most_rows = np.count_nonzero(source == _LF) + np.count_nonzero(source == _CR) + 1
    text = np.empty(len(data), np.uint8)
    ends = np.zeros(np.count_nonzero(source == mark[0]) + most_rows + 1, np.int64)
    starts, lines = np.zeros((2, most_rows + 1), np.int64)
    rows, broken_line = _scan(source, mark, first_line, text, ends, starts, lines)
    cells = pa.LargeStringArray.from_buffers(starts[rows], pa.py_buffer(ends), pa.py_buffer(text))
    return SplitText(pc.utf8_trim_whitespace(cells), starts[: rows + 1], lines[:rows], broken_line)


@compiled
def _scan(
    data: np.ndarray,
    mark: np.ndarray,
    first_line: int,
    text: np.ndarray,
    ends: np.ndarray,
    starts: np.ndarray,
    lines: np.ndarray,
) -> tuple[int, int]:
    """Copy the cells without their quotes into `text`, and note where cells and rows end.

    Returns the number of whole rows, and the line of the first row with a stray quote, or 0.
    """
    size, at, line, written, cells, rows = len(data), 0, 1, 0, 0, 0
    while line < first_line and at < size:
        line += _ends_line(data, at)
        at += 1
    while at < size:
        lines[rows] = line
        if _has(data, at, _BYTE_ORDER_MARK):  # on any line, as files get joined
            at += len(_BYTE_ORDER_MARK)
        more = at < size and data[at] not in (_CR, _LF)
        while more:
            while at < size and data[at] == _SPACE:
                at += 1
            quoted = at < size and data[at] == _QUOTE
            if quoted:
                at += 1
                while at < size:
                    if data[at] == _QUOTE:
                        if at + 1 == size or data[at + 1] != _QUOTE:
                            break
                        at += 1
                    line += _ends_line(data, at)
                    text[written] = data[at]
                    written, at = written + 1, at + 1
                if at == size:
                    return rows, lines[rows]
                at += 1
            while at < size:
                byte = data[at]
                if byte in (_CR, _LF) or (
                    byte == mark[0] and (len(mark) == 1 or _has(data, at, mark))
                ):
                    break
                if quoted and byte != _SPACE:
                    return rows, lines[rows]
                text[written] = byte
                written, at = written + 1, at + 1
            cells += 1
            ends[cells] = written
            more = at < size and data[at] not in (_CR, _LF)
            at += len(mark) * more
        at += 1 if at == size or _ends_line(data, at) else 2
        line, rows = line + 1, rows + 1
        starts[rows] = cells
    return rows, 0


@compiled(inline="always")
def _ends_line(data: np.ndarray, at: int) -> bool:
    return data[at] == _LF or (data[at] == _CR and (at + 1 == len(data) or data[at + 1] != _LF))


@compiled(inline="always")
def _has(data: np.ndarray, at: int, wanted: np.ndarray) -> bool:
    same = 0
    while same < len(wanted) and at + same < len(data) and data[at + same] == wanted[same]:
        same += 1
    return same == len(wanted)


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


SEPARATORS = ",;\t|"
MAX_COLUMNS = 10_000

# The separator and the header are judged from the top of the file, which bounds their cost.
_SAMPLE_ROWS = 200
_SAMPLE_BYTES = 1 << 18


@dataclass(frozen=True)
class TextTable:
    """Trimmed text by column name, each row's line, and the lines that were passed over."""

    columns: dict[str, pa.Array]
    lines: np.ndarray
    separator: str
    skipped: list[str]


def find_table(
    data: bytes, separator: str | None, usual: str, header_line: int | None
) -> TextTable:
    """Split UTF-8 text into columns. `usual` is the separator that the file's suffix suggests."""
    if b"\0" in data:
        line = data.count(b"\n", 0, data.index(b"\0")) + 1
        raise ValueError(f"line {line} holds a zero byte. If it is text, try encoding='utf-16-le'.")
    first = header_line or 1
    separator = separator or _find_separator(data, usual, first)
    rows = _checked(split(data, separator, first), first)
    sampled = np.flatnonzero(rows.filled)[:_SAMPLE_ROWS]
    sample = [rows.record(row) for row in sampled]
    titles = count_titles(sample) if header_line is None else 0
    (header_at, header), below = sample[titles], sample[titles + 1 :]
    skipped, top = sample[:titles], sampled[titles] + 1
    if header_line is None:
        check_header(header_at, header, below, titled=bool(titles))
        if below and is_units(below[0][1], below[1:]):
            skipped, top = [*skipped, below[0]], sampled[titles + 1] + 1
    elif header_line == 0:
        header, top = [f"column_{position + 1}" for position in range(len(header))], top - 1
    body, passed_over = _body(rows, top, header, titled=bool(skipped))
    _check_widths(rows, body, header, separator)
    if not len(body):
        raise ValueError(f"it has no rows under the header on line {header_at}.")
    if header_line is None and len(body) > 2 and is_totals(rows.record(body[-1]), below):
        body, passed_over = body[:-1], np.sort([*passed_over, body[-1]])
    columns = _named(header, header_at, [rows.column(i, body) for i in range(len(header))])
    notes = list(map(_describe, [*skipped, *map(rows.record, passed_over)]))
    return TextTable(columns, rows.lines[body], separator, notes)


def _checked(rows: SplitText, first: int) -> SplitText:
    if rows.broken_line:
        raise ValueError(
            f"the row on line {rows.broken_line} has a stray quote. Close the quote, and double "
            "any quotes inside it."
        )
    if not rows.is_filled.any():
        raise ValueError("it is empty." if first == 1 else f"it ends before line {first}.")
    if (width := rows.widths.max()) > MAX_COLUMNS:
        line = rows.lines[rows.widths.argmax()]
        raise ValueError(f"line {line} has {width:,} cells; the limit is {MAX_COLUMNS:,}.")
    return rows


def _find_separator(data: bytes, usual: str, first: int) -> str:
    """Choose the separator that gives the most rows one width."""
    # Only a header far down the file needs more than its top.
    line_end = data.find(b"\n", _SAMPLE_BYTES) if first <= _SAMPLE_ROWS else -1
    top = data[:line_end] if line_end >= 0 else data
    fits, examples = {}, {}
    for separator in SEPARATORS:
        rows = split(top, separator, first)  # under the wrong one, quotes look stray and end it
        sample = np.flatnonzero(rows.filled)[:_SAMPLE_ROWS]
        widths = rows.widths[sample]
        count, width = max(((n, width) for width, n in Counter(widths).items()), default=(0, 0))
        if width > 1:
            titles = (widths > 1).argmax()  # only they may lack the separator
            fits[separator] = count, bool((widths[titles:] > 1).all())
            examples[separator] = rows.lines[sample[titles]]
    best = [separator for separator in fits if fits[separator] == max(fits.values())]
    if "\t" in best:  # people do not type tabs into every row's cells
        return "\t"
    if len(best) > 1:
        raise ValueError(
            f"line {examples[best[0]]} and the rows under it split evenly on {best[0]!r} and on "
            f"{best[1]!r}. Pass separator={best[0]!r} or separator={best[1]!r}."
        )
    return best[0] if best else usual


def _body(
    rows: SplitText, top: int, header: list[str], titled: bool
) -> tuple[np.ndarray, np.ndarray]:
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
    repeated = np.asarray(pc.equal(leads, header[named[0]])) & (widths == width)
    for position in range(width) if repeated.any() else ():
        repeated[repeated] = pc.equal(rows.column(position, index[repeated]), header[position])
    empty = filled == 0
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


def _check_widths(rows: SplitText, body: np.ndarray, header: list[str], separator: str) -> None:
    """Refuse a row that stops before the last named column, or has text past the header's end."""
    width = len(header)
    last_named = max(position for position, name in enumerate(header) if name)
    wrong = rows.widths[body] <= last_named
    if (long := rows.widths[body] > width).any():
        before = np.append(0, rows.is_filled.cumsum())
        wrong[long] = before[rows.starts[body[long] + 1]] > before[rows.starts[body[long]] + width]
    if wrong.any():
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


def _named(header: list[str], line: int, found: list[pa.Array]) -> dict[str, pa.Array]:
    """Name the columns, without those that have neither name nor content."""
    columns: dict[str, pa.Array] = {}
    for position, (name, cells) in enumerate(zip(header, found, strict=True)):
        if name or pc.any(pc.not_equal(cells, "")).as_py():
            name = unguard(name) or f"column_{position + 1}"
            if name in columns:
                raise ValueError(f"line {line} names two columns {name!r}. Rename one.")
            columns[name] = cells
    return columns
