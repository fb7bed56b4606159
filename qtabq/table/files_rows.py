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

from qtabq.table.files_cells import unguard

SEPARATORS = ",;\t|"

_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?")
_SAMPLE_ROWS = 200
_BATCH_CELLS = 50_000

Record = tuple[int, list[str]]  # the line that a row starts on, and its cells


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
    titles = _titles(sample) if header_line is None else []
    start, header = sample[len(titles)]
    header = [cell.strip() for cell in header]
    if header_line is None:
        _check_header(start, header, sample[len(titles) + 1 :], titled=bool(titles))
    records = _records(text, separator, start)
    if header_line == 0:
        header = [f"column_{position + 1}" for position in range(len(header))]
    else:
        next(records)

    skipped = [_describe(title) for title in titles]
    lines, batches = array("q"), []
    body = _body(records, header, separator, skipped)
    while batch := list(islice(body, 1 + _BATCH_CELLS // len(header))):
        lines.extend([line for line, _ in batch])
        cells = pa.array([row for _, row in batch], pa.list_(pa.large_string())).flatten()
        batches.append(pc.utf8_trim_whitespace(cells))
    if not lines:
        raise ValueError(f"it has no rows under the header on line {start}.")
    return TextRows(_columns(header, start, batches), np.array(lines), separator, skipped)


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


def _positions(row: list[str]) -> list[int]:
    return [position for position, cell in enumerate(row) if cell.strip()]


def _titles(sample: list[Record]) -> list[Record]:
    """Return the leading rows that fill only the table's first column, or under half of them."""
    filled = [_positions(row) for _, row in sample]
    widest = max(filled, key=len)
    if len(widest) == 1:
        return []
    full = (2 * len(row) >= len(widest) and row != widest[:1] for row in filled)
    return sample[: next(index for index, is_full in enumerate(full) if is_full)]


def _check_header(line: int, header: list[str], rows: list[Record], *, titled: bool) -> None:
    """Refuse a first row that looks like data, which would be lost as column names."""
    numbers, numeric_columns, recurs = [], 0, False
    for position, name in enumerate(header):
        below = [c for _, row in rows if position < len(row) and (c := row[position].strip())]
        if name and 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in below) > len(below):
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


def _body(
    records: Iterator[Record], header: list[str], separator: str, skipped: list[str]
) -> Iterator[Record]:
    """Yield the rows of data at the header's width, and add what is passed over to `skipped`."""
    width, named = len(header), _positions(header)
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
        elif lead and len(named) > 1 and not "".join(row[:key] + row[key + 1 :]).strip():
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


def _columns(header: list[str], line: int, batches: list[pa.Array]) -> dict[str, pa.ChunkedArray]:
    """Cut row-major cells into columns, without those that have neither name nor content."""
    grids = [pa.FixedSizeListArray.from_arrays(cells, len(header)) for cells in batches]
    columns: dict[str, pa.ChunkedArray] = {}
    for position, name in enumerate(header):
        cells = pc.list_element(pa.chunked_array(grids), position)
        if name or pc.any(pc.not_equal(cells, "")).as_py():
            name = unguard(name) or f"column_{position + 1}"
            if name in columns:
                raise ValueError(f"line {line} names two columns {name!r}. Rename one.")
            columns[name] = cells
    return columns
