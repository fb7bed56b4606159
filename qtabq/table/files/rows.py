"""Find the table in a delimited text: its separator, its header and its rows of cells."""

import csv
import re
from array import array
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import dropwhile, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtabq.table.files.arrow import regular_columns
from qtabq.table.files.formulas import unguard
from qtabq.table.files.headers import (
    Record,
    check_header,
    filled_positions,
    find_titles,
    is_totals,
    is_units,
)

SEPARATORS = ",;\t|"
MAX_COLUMNS = 10_000

_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_SAMPLE_ROWS = 200
_BATCH_CELLS = 50_000


@dataclass(frozen=True)
class TextRows:
    """Trimmed text by column name, each row's line, and the lines that were passed over."""

    columns: dict[str, pa.ChunkedArray]
    lines: np.ndarray
    separator: str
    skipped: list[str]


def split_rows(text: str, separator: str | None, usual: str, header_line: int | None) -> TextRows:
    """Split `text` into columns. `usual` is the separator that the file's suffix suggests."""
    if header_line is not None and header_line < 0:
        raise ValueError(f"header_line counts from 1, and is 0 for no header; got {header_line}.")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(f"line {line} holds a zero byte. If it is text, try encoding='utf-16-le'.")
    first = header_line or 1
    separator = separator or _find_separator(text, usual, first)
    sample = list(islice(_filled(_records(text, separator, first)), _SAMPLE_ROWS))
    if not sample:
        raise ValueError("it is empty." if first == 1 else f"it ends before line {first}.")
    for line, row in sample:
        if len(row) > MAX_COLUMNS:
            raise ValueError(f"line {line} has {len(row):,} cells; the limit is {MAX_COLUMNS:,}.")
    titles = find_titles(sample) if header_line is None else []
    start, header = sample[len(titles)]
    header = [cell.strip() for cell in header]
    below = sample[len(titles) + 1 :]
    if header_line is None:
        check_header(start, header, below, titled=bool(titles))
    top = start  # the first line of data
    if header_line == 0:
        header = [f"column_{position + 1}" for position in range(len(header))]
    else:
        top = _line_after(text, separator, start)

    skipped = [_describe(title) for title in titles]
    if header_line is None and below and is_units(below[0][1], below[1:]):
        top = _line_after(text, separator, below[0][0])
        skipped.append(_describe(below[0]))
    rest = next(islice(_LINE.finditer(text), top - 1, None), None)
    if rest and (cells := regular_columns(text[rest.start() :], header, separator)):
        lines = top + np.arange(len(cells[0]))
    else:
        body = _body(_records(text, separator, top), header, separator, skipped)
        cells, lines = _gather(body, len(header))
    if not len(lines):
        raise ValueError(f"it has no rows under the header on line {start}.")
    last = int(lines[-1]), [column[-1].as_py() for column in cells]
    if header_line is None and len(lines) > 2 and is_totals(last, below):
        skipped.append(_describe(last))
        cells, lines = [column[:-1] for column in cells], lines[:-1]
    return TextRows(_named(header, start, cells), lines, separator, skipped)


def _line_after(text: str, separator: str, line: int) -> int:
    """The line after the row that starts on `line`; a quoted cell may hold line ends."""
    row = next(_records(text, separator, line))[1]
    return line + 1 + sum(len(re.findall(r"\r\n?|\n", cell)) for cell in row)


def _records(text: str, separator: str, first: int) -> Iterator[Record]:
    lines = (match[0].lstrip("\ufeff") for match in _LINE.finditer(text))
    reader = csv.reader(
        islice(lines, first - 1, None), delimiter=separator, skipinitialspace=True, strict=True
    )
    line = first
    try:
        for row in reader:
            yield line, row
            line = first + reader.line_num
    except csv.Error as error:
        raise ValueError(
            f"the row on line {line} has a stray quote or an overlong cell ({error}). Close the "
            "quote, and double any quotes inside it."
        ) from error


def _filled(records: Iterator[Record]) -> Iterator[Record]:
    return (record for record in records if "".join(record[1]).strip())


def _find_separator(text: str, usual: str, first: int) -> str:
    """Choose the separator that gives the most rows one width."""
    fits, examples = {}, {}
    for separator in SEPARATORS:
        sample: list[Record] = []
        with suppress(ValueError):  # quotes look stray under the wrong separator
            sample.extend(islice(_filled(_records(text, separator, first)), _SAMPLE_ROWS))
        widths = Counter(len(row) for _, row in sample)
        count, width = max(((count, width) for width, count in widths.items()), default=(0, 0))
        if width > 1:
            # Only titles, which come first, may lack the separator.
            table = list(dropwhile(lambda record: len(record[1]) == 1, sample))
            fits[separator] = count, sum(len(row) > 1 for _, row in table) == len(table)
            examples[separator] = table[0][0]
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
    records: Iterator[Record], header: list[str], separator: str, skipped: list[str]
) -> Iterator[Record]:
    """Yield the rows of data at the header's width, and add what is passed over to `skipped`."""
    width, named = len(header), filled_positions(header)
    key, titled = named[0], bool(skipped)

    def fitted(line: int, row: list[str]) -> Record:
        if len(row) <= named[-1] or "".join(row[width:]).strip():
            raise ValueError(
                f"line {line} has {len(row)} cell{'s' * (len(row) > 1)} where the header has "
                f"{width}: {separator.join(row)[:120].strip()!r}. Mend or remove the line, and "
                f"put quotes around cells that hold {separator!r}; or pass separator= or "
                "header_line= if either was misread."
            )
        return line, (row + [""] * width)[:width]

    # Rows with one cell filled wait here: before a repeated header they are titles, and after a
    # gap at the end they are notes. Anywhere else they are data.
    lone: list[Record] = []
    empty: list[str] = []
    gap = False
    for line, row in records:
        size, lead = len(row), row[key].strip() if len(row) > key else ""
        if not lead and not "".join(row).strip() and (width > 1 or row != [""]):
            gap = gap or not lone
            empty += [f"line {line}"] * (size > 1)
        elif lead == header[key] and width > 1 and [cell.strip() for cell in row] == header:
            for record in lone:
                if titled or gap or len(record[1]) < width:
                    skipped.append(_describe(record))
                else:
                    yield record
            lone, empty, gap = [], [], False
        elif lead and len(named) > 1 and "".join(row).strip() == lead:
            lone.append((line, row))
        else:
            if lone or gap or empty:
                yield from (fitted(*record) for record in lone)
                skipped += empty
                lone, empty, gap = [], [], False
            yield (line, row) if size == width else fitted(line, row)
    if gap:
        skipped += map(_describe, lone)
    else:
        yield from (fitted(*record) for record in lone)


def _describe(record: Record) -> str:
    line, row = record
    return f"line {line} ({' '.join(' '.join(row).split())[:60]!r})"


def _gather(rows: Iterator[Record], width: int) -> tuple[list[pa.ChunkedArray], np.ndarray]:
    """Return the trimmed cells by column, and each row's line."""
    lines, grids = array("q"), []
    while batch := list(islice(rows, 1 + _BATCH_CELLS // width)):
        lines.extend([line for line, _ in batch])
        cells = pa.array([row for _, row in batch], pa.list_(pa.large_string())).flatten()
        grids.append(pa.FixedSizeListArray.from_arrays(pc.utf8_trim_whitespace(cells), width))
    whole = pa.chunked_array(grids, pa.list_(pa.large_string(), width))
    return [pc.list_element(whole, position) for position in range(width)], np.array(lines)


def _named(
    header: list[str], line: int, found: list[pa.ChunkedArray]
) -> dict[str, pa.ChunkedArray]:
    """Name the columns, without those that have neither name nor content."""
    columns: dict[str, pa.ChunkedArray] = {}
    for position, (name, cells) in enumerate(zip(header, found, strict=True)):
        if name or pc.any(pc.not_equal(cells, "")).as_py():
            name = unguard(name) or f"column_{position + 1}"
            if name in columns:
                raise ValueError(f"line {line} names two columns {name!r}. Rename one.")
            columns[name] = cells
    return columns
