"""Read a table from a CSV, TSV or Parquet file."""

import gzip
import warnings
import zlib
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from qtabq.arguments import boolean, whole_number
from qtabq.storage import StrPath
from qtabq.table.files.column_types import text_table, typed_table
from qtabq.table.files.delimited import SEPARATORS, TextTable, find_table
from qtabq.table.files.formats import PARQUET, SEPARATOR_OF, check_marks, suffix_of
from qtabq.table.frames import as_frame

MAX_BYTES = 1 << 30
MAX_CELLS = 200_000_000

_UNREADABLE = (".xls", ".xlsx", ".xlsm", ".ods", ".numbers", ".zip", ".json", ".jsonl")


def read_table(
    path: StrPath,
    *,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    dayfirst: bool | None = None,
    header_line: int | None = None,
) -> pd.DataFrame:
    """Read a table as people save it, or say which line is in doubt and how to settle it.

    The options apply to text files. Those left at None are worked out from the file.

    Parameters
    ----------
    path : str or path-like
        A CSV or TSV file, plain or with ``.gz``, or a Parquet file.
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

    Returns
    -------
    pandas.DataFrame
        Numbers and Booleans have their dtypes. A column that a dtype would change stays text.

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
    return _read(path, separator, decimal, encoding, dayfirst, header_line)[0]


def read_table_and_cells(path: StrPath, **options: Any) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return `read_table`'s result, and the same rows with every cell as the file spells it."""
    table, rows = _read(path, **options)
    return table, table if rows is None else text_table(rows)


def read_cells(
    path: StrPath, separator: str | None, encoding: str, header_line: int
) -> pd.DataFrame:
    """Return a file's cells untyped, so that no row decides how another is read."""
    return _read(path, separator, None, encoding, None, header_line, typed=False)[0]


def _read(
    path: StrPath,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    dayfirst: bool | None = None,
    header_line: int | None = None,
    typed: bool = True,
) -> tuple[pd.DataFrame, TextTable | None]:
    check_marks(separator, decimal)
    if header_line is not None:
        whole_number("header_line", header_line, least=0)
    if dayfirst is not None:
        boolean("dayfirst", dayfirst)
    file = Path(path).expanduser()
    suffix, zipped = suffix_of(file)
    try:
        if suffix in PARQUET:
            return _read_parquet(file), None
        if suffix in _UNREADABLE:
            raise ValueError(f"{suffix} files are not read. Save the table as CSV or Parquet.")
        data = _read_utf8(file, zipped, encoding)
        counts = (data.count(mark.encode()) for mark in (separator or SEPARATORS) + "\r\n")
        if len(data) > MAX_CELLS and max(counts) > MAX_CELLS:
            raise _too_large(f"{MAX_CELLS:,} cells")
        rows = find_table(data, separator, SEPARATOR_OF.get(suffix, ","), header_line)
        if not typed:
            return text_table(rows), rows
        table = typed_table(rows, decimal, dayfirst)
    except ValueError as error:
        raise ValueError(f"Cannot read {path}: {error}") from error
    if rows.skipped:
        more = f" and {len(rows.skipped) - 5} more" if len(rows.skipped) > 5 else ""
        skipped = ", ".join(rows.skipped[:5]) + more
        warnings.warn(
            f"{path}: skipped as titles, units, totals or empty rows: {skipped}.", stacklevel=3
        )
    return table, rows


def _too_large(limit: str) -> ValueError:
    return ValueError(f"it holds over {limit}, which is the limit. Save a sample of its rows.")


def _read_utf8(file: Path, zipped: bool, encoding: str) -> bytes:
    data = bytearray()
    try:
        with gzip.open(file) if zipped else file.open("rb") as stream:
            size = file.stat().st_size
            while max(size, len(data)) <= MAX_BYTES and (block := stream.read(1 << 20)):
                data += block
        if max(size, len(data)) > MAX_BYTES:
            raise _too_large(f"{MAX_BYTES:,} bytes")
        return data.decode(encoding).encode()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"it is not a whole gzip file ({error}).") from error
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"line {line} holds the byte {data[error.start]:#x}, which is not {encoding}. Save "
            "the file as UTF-8, or pass its encoding, such as encoding='cp1252' or 'utf-16'."
        ) from error
    except LookupError as error:
        raise ValueError(f"there is no text encoding named {encoding!r}.") from error


def _read_parquet(file: Path) -> pd.DataFrame:
    import pyarrow.parquet as pq

    with file.open("rb") as stream:
        try:
            source = pq.ParquetFile(stream)
            about = source.metadata
            if about.num_rows * about.num_columns > MAX_CELLS:
                raise _too_large(f"{MAX_CELLS:,} cells")
            groups = map(about.row_group, range(about.num_row_groups))
            if sum(group.total_byte_size for group in groups) > 2 * MAX_BYTES:
                raise _too_large(f"{2 * MAX_BYTES:,} bytes")
            table = source.read()
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"it is not a whole Parquet file ({error}).") from error
    names = pd.Index(table.column_names)
    if names.has_duplicates:
        raise ValueError(f"two columns are named {names[names.duplicated()][0]!r}. Rename one.")
    if not table.num_rows:
        raise ValueError("it has no rows.")
    frame = as_frame(table)
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(named).reset_index(drop=True)
