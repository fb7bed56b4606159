"""Split delimited text into rows of cells, and find its separator. Quotes are as in RFC 4180."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

from qtabq.table.files.formats import SEPARATORS
from qtabq.table.files.layout import SAMPLE_ROWS, Record


def records(
    lines: list[bytes], separator: str, first_line: int = 1, *, forgiving: bool = False
) -> Iterator[Record]:
    """Split lines of UTF-8 from `first_line` on. An empty line is a row of no cells.

    A stray quote is an error. If `forgiving`, its line is a row, and the next is read afresh.

    >>> list(records([b'a, "b,c"\\n', b"1,2"], ","))
    [(1, ['a', 'b,c']), (2, ['1', '2'])]
    """

    def reader(texts: Iterable[str], strict: bool = True) -> Any:
        return csv.reader(texts, delimiter=separator, skipinitialspace=True, strict=strict)

    def texts_from(start: int) -> Iterator[str]:
        # A byte-order mark may start any line, as files get joined.
        return (lines[i].decode().removeprefix("\ufeff") for i in range(start, len(lines)))

    spaces_after_a_quote = re.compile(f'(?<=") +(?=[{re.escape(separator)}\r\n]|$)')
    at = first_line - 1
    while at < len(lines):
        start, rows = at, reader(texts_from(at))
        with suppress(csv.Error):
            for row in rows:
                yield at + 1, row
                at = start + rows.line_num
            return
        rows = reader(spaces_after_a_quote.sub("", text) for text in texts_from(at))
        try:
            row = next(rows)
        except csv.Error:
            if not forgiving:
                raise ValueError(
                    f"the row on line {at + 1} has a stray quote. Close the quote, and double any "
                    "quotes inside it."
                ) from None
            row = next(rows := reader(islice(texts_from(at), 1), strict=False))
        yield at + 1, row
        at += rows.line_num


@contextmanager
def cells_up_to(length: int) -> Iterator[None]:
    """Lift the `csv` module's limit on a cell, which holds for the whole process, for a while."""
    before = csv.field_size_limit(max(length, csv.field_size_limit()))
    try:
        yield
    finally:
        csv.field_size_limit(before)


def find_separator(lines: list[bytes], usual: str, first_line: int, rows: int = SAMPLE_ROWS) -> str:
    """Choose the separator that gives the most of the top `rows` one width, or else `usual`."""
    fits, examples = {}, {}
    for separator in SEPARATORS:
        filled = (r for r in records(lines, separator, first_line) if "".join(r[1]).strip())
        sample: list[Record] = []
        with suppress(ValueError):  # under the wrong separator, quotes look stray
            sample.extend(islice(filled, rows))
        widths = [len(row) for _, row in sample]
        count, width = max(((n, width) for width, n in Counter(widths).items()), default=(0, 0))
        if width > 1:
            titles = next(i for i, own in enumerate(widths) if own > 1)  # only they may lack it
            fits[separator] = count, min(widths[titles:]) > 1, width if rows == 1 else 0
            examples[separator] = sample[titles][0]
    best = [separator for separator in fits if fits[separator] == max(fits.values())]
    if "\t" in best:  # people do not type tabs into every row's cells
        return "\t"
    if len(best) > 1:
        raise ValueError(
            f"line {examples[best[0]]} and the rows under it split evenly on {best[0]!r} and on "
            f"{best[1]!r}. Pass separator={best[0]!r} or separator={best[1]!r}."
        )
    return best[0] if best else usual
