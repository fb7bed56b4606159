"""Find the table in a delimited text: its separator, its header and its rows of data."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtabq.table.files.formulas import unguard
from qtabq.table.files.headers import check_header, count_titles, is_totals, is_units
from qtabq.table.files.splitter import Record, SplitText, split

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
