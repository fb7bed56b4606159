"""Split the rows of a regular file with Arrow, which is several times faster than `csv`."""

import csv
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv


def regular_columns(body: str, header: list[str], separator: str) -> list[pa.ChunkedArray] | None:
    """Return the trimmed cells, or None unless every line is one plain row of data.

    Arrow forgives stray quotes, and knows no titles, notes or repeated headers.
    """
    if not separator.isascii() or separator == " " or "\ufeff" in body:
        return None
    data, mark = body.rstrip("\r\n").encode(), rf"\x{ord(separator):02x}"
    plain = rf'^(?:(?:"(?:[^"\r\n]|"")*"|[^"{mark}\r\n]*)(?:[{mark}\r\n]|$))*$'
    if (
        b'"' in data
        and not pc.match_substring_regex(pa.scalar(data, "large_binary"), plain).as_py()
    ):
        return None
    names = list(map(str, range(len(header))))
    try:
        table = arrow_csv.read_csv(
            pa.py_buffer(data),
            arrow_csv.ReadOptions(column_names=names),
            arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid:
        return None
    columns = [pc.utf8_trim_whitespace(column) for column in table.columns]
    filled = reduce(pc.add, (pc.not_equal(column, "").cast("int32") for column in columns))
    repeats = reduce(pc.and_, map(pc.equal, columns, header))
    longest = max(pc.max(pc.binary_length(column)).as_py() for column in table.columns)
    regular = pc.min(filled).as_py() > 1 and not pc.any(repeats).as_py()
    return columns if regular and longest < csv.field_size_limit() else None
