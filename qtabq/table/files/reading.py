"""Read a table from a file of any format."""

import gzip
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from qtabq.arguments import boolean, whole_number
from qtabq.notices import warn
from qtabq.storage import StrPath
from qtabq.table.files import formats, workbooks
from qtabq.table.files.column_types import respelt, text_table, typed_table, untyped_table
from qtabq.table.files.delimited import cells_up_to, find_separator, records
from qtabq.table.files.formats import check_marks, check_size, damaged, suffix_of
from qtabq.table.files.labelled import read_labelled
from qtabq.table.files.layout import TextTable, find_table, table_under_header
from qtabq.table.frames import UNCHECKED_HEADER, as_frame

_UNREADABLE = (".xlsb", ".ods", ".numbers", ".zip", ".json", ".jsonl", ".rds", ".rda", ".rdata")


def read_table(
    path: StrPath,
    *,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    dayfirst: bool | None = None,
    header_line: int | None = None,
    sheet: str | None = None,
    infer: bool = True,
) -> pd.DataFrame:
    """Read a table as people save it, or say which line is in doubt and how to settle it.

    Options that are left at None are worked out from the file.

    Parameters
    ----------
    path : str or path-like
        A CSV or TSV file, plain or with ``.gz``; a Parquet file; or a file of Excel, Stata, SPSS
        or SAS.
    separator : str, optional
        The character between cells.
    decimal : {".", ","}, optional
        The decimal mark.
    encoding : str, default "utf-8"
        The text's encoding, such as "cp1252" or "utf-16". It is never guessed.
    dayfirst : bool, optional
        Whether 01/02/2024 is in February. If it is given, such dates become timestamps.
    header_line : int, optional
        The line that names the columns, counted from 1; 0 if there is none.
    sheet : str, optional
        The name of a workbook's sheet.
    infer : bool, default True
        If false, no row decides how another is read, as a fit with `epsilon` needs. The header
        alone gives the layout, and columns get no dtype from their cells.

    Returns
    -------
    pandas.DataFrame
        Numbers and Booleans have their dtypes. A column that a dtype would change stays text.
        A value that has a label is read as that label.

    Raises
    ------
    ValueError
        If the file is damaged, ambiguous, empty or too large.

    Warns
    -----
    UserWarning
        If titles, units, totals or empty rows were skipped.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "sales.csv")
    ...     _ = path.write_text("zip;amount\\n01234;1.234,50\\n")
    ...     read_table(path).to_dict("list")
    {'zip': ['01234'], 'amount': [1234.5]}
    """
    return _read(path, _Options(separator, decimal, encoding, dayfirst, header_line, sheet, infer))[
        0
    ]


def read_table_and_cells(path: StrPath, **options: Any) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return `read_table`'s result, and the same rows with every cell as a text file spells it."""
    table, rows = _read(path, _Options(**options))
    return table, text_table(rows) if rows and formats.is_text(path) else table


@dataclass(frozen=True)
class _Options:
    separator: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    dayfirst: bool | None = None
    header_line: int | None = None
    sheet: str | None = None
    infer: bool = True

    def __post_init__(self) -> None:
        check_marks(self.separator, self.decimal)
        boolean("infer", self.infer)
        if self.header_line is not None:
            whole_number("header_line", self.header_line, least=0)
        if self.dayfirst is not None:
            boolean("dayfirst", self.dayfirst)


def _read(path: StrPath, options: _Options) -> tuple[pd.DataFrame, TextTable | None]:
    file, rows = Path(path).expanduser(), None
    suffix, zipped = suffix_of(file)
    try:
        if suffix in _UNREADABLE:
            raise ValueError(f"{suffix} files are not read. Save the table as CSV or Parquet.")
        if formats.is_text(file):
            table, rows = _read_text(file, options)
        elif zipped:
            raise ValueError("only text is read from a .gz file. Unpack it first.")
        elif suffix in formats.WORKBOOKS:
            table, rows = _read_workbook(file, options)
        elif suffix in formats.LABELLED:
            encoding = (
                None if options.encoding == "utf-8" else options.encoding
            )  # it states its own
            table = read_labelled(file, suffix, encoding, infer=options.infer)
        else:
            table = _read_parquet(file, infer=options.infer)
        if options.infer and table.empty:
            raise ValueError("it has no rows.")
    except ValueError as error:
        raise ValueError(f"Cannot read {path}: {error}") from error
    if not options.infer:
        for name, cells in table.items():
            table[name] = respelt(cells, options.decimal, options.dayfirst)
        if rows and options.header_line is None:
            table.attrs[UNCHECKED_HEADER] = True
    if rows and rows.skipped:
        more = f" and {len(rows.skipped) - 5} more" if len(rows.skipped) > 5 else ""
        skipped = ", ".join(rows.skipped[:5]) + more
        warn(f"{path}: skipped as titles, units, totals or empty rows: {skipped}.")
    return table, rows


def _read_text(file: Path, options: _Options) -> tuple[pd.DataFrame, TextTable]:
    suffix, zipped = suffix_of(file)
    data = _as_utf8(_read_bytes(file, zipped), options)
    marks = (options.separator or formats.SEPARATORS) + "\r\n"
    check_size(cells=max(data.count(mark.encode()) for mark in marks))
    usual, first = formats.SEPARATOR_OF.get(suffix, ","), options.header_line or 1
    with cells_up_to(len(data)):
        lines = data.splitlines(keepends=True)
        del data
        if options.infer:
            separator = options.separator or find_separator(lines, usual, first)
            rows = find_table(records(lines, separator, first), options.header_line, separator)
            return typed_table(rows, separator, options.decimal, options.dayfirst), rows
        judged = 0 if options.header_line == 0 else 1  # the header, if there is one
        separator = options.separator or find_separator(lines, usual, first, judged)
        split = records(lines, separator, first, forgiving=True)
        rows = table_under_header(split, options.header_line)
    return untyped_table(rows), rows


def _read_bytes(file: Path, zipped: bool) -> bytearray:
    data = bytearray()
    try:
        with gzip.open(file) if zipped else file.open("rb") as stream:
            check_size(unpacked=file.stat().st_size)
            while block := stream.read(1 << 20):
                data += block
                check_size(unpacked=len(data))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"it is not a whole gzip file ({error}).") from error
    return data


def _as_utf8(data: bytearray, options: _Options) -> bytes:
    try:
        text = data.decode(options.encoding, "strict" if options.infer else "replace")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"line {line} holds the byte {data[error.start]:#x}, which is not {options.encoding}. "
            "Save the file as UTF-8, or pass its encoding, such as encoding='cp1252' or 'utf-16'."
        ) from error
    except LookupError as error:
        raise ValueError(f"there is no text encoding named {options.encoding!r}.") from error
    # UTF-16 has a zero among its first two characters, which are in nobody's cell but the header's.
    if (zero := text.find("\0", 0, None if options.infer else 4)) >= 0:
        line = text.count("\n", 0, zero) + 1
        raise ValueError(f"line {line} holds a zero byte. If it is text, try encoding='utf-16-le'.")
    return text.encode()


def _read_workbook(file: Path, options: _Options) -> tuple[pd.DataFrame, TextTable]:
    sheet = workbooks.read_sheet(file, options.sheet, infer=options.infer)
    spelt = workbooks.sheet_records(sheet, options.header_line or 1, options.decimal)
    if options.infer:
        rows = find_table(spelt, options.header_line, "")
        return workbooks.typed_sheet(sheet, rows, options.decimal, options.dayfirst), rows
    rows = table_under_header(spelt, options.header_line)
    return workbooks.untyped_sheet(sheet, rows), rows


def _read_parquet(file: Path, *, infer: bool) -> pd.DataFrame:
    import pyarrow.parquet as pq

    with file.open("rb") as stream:
        with damaged("Parquet"):
            source = pq.ParquetFile(stream)
        about = source.metadata
        unpacked = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
        check_size(cells=about.num_rows * about.num_columns, unpacked=unpacked, parquet=True)
        with damaged("Parquet"):
            table = source.read()
    names = pd.Index(table.column_names)
    if names.has_duplicates:
        raise ValueError(f"two columns are named {names[names.duplicated()][0]!r}. Rename one.")
    frame = as_frame(table, infer=infer)
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(named).reset_index(drop=True)
