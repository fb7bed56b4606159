"""Split delimited text into rows of cells. Quotes work as in RFC 4180."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtabq.jit import compiled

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
