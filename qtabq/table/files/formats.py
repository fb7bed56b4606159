"""Read and write tables as CSV, TSV (plain or gzipped) and Parquet."""

import csv
import gzip
import warnings
import zlib
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from qtabq.arguments import boolean, whole_number
from qtabq.storage import StrPath, atomic_path, check_writable
from qtabq.table.checks import TableLike, as_frame
from qtabq.table.files.cells import text_table, typed_table
from qtabq.table.files.formulas import distinct_texts, guard_formulas
from qtabq.table.files.rows import SEPARATORS, TextTable, find_table

MAX_BYTES = 1 << 30
MAX_CELLS = 200_000_000

_PARQUET = (".parquet", ".pq")
_SEPARATOR_OF = {".csv": ",", ".tsv": "\t", ".tab": "\t"}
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


def _read(
    path: StrPath,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    dayfirst: bool | None = None,
    header_line: int | None = None,
) -> tuple[pd.DataFrame, TextTable | None]:
    _check_marks(separator, decimal)
    if header_line is not None:
        whole_number("header_line", header_line, least=0)
    if dayfirst is not None:
        boolean("dayfirst", dayfirst)
    file = Path(path).expanduser()
    suffix, zipped = _suffix(file)
    try:
        if suffix in _PARQUET:
            return _read_parquet(file), None
        if suffix in _UNREADABLE:
            raise ValueError(f"{suffix} files are not read. Save the table as CSV or Parquet.")
        data = _read_utf8(file, zipped, encoding)
        counts = (data.count(mark.encode()) for mark in (separator or SEPARATORS) + "\r\n")
        if len(data) > MAX_CELLS and max(counts) > MAX_CELLS:
            raise _too_large(f"{MAX_CELLS:,} cells")
        rows = find_table(data, separator, _SEPARATOR_OF.get(suffix, ","), header_line)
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


def check_destination(path: StrPath) -> None:
    """Raise now if `write_table` would refuse `path`, before the work that makes the table."""
    file = Path(path).expanduser()
    suffix, zipped = _suffix(file)
    if suffix not in _SEPARATOR_OF and (zipped or suffix not in _PARQUET):
        raise ValueError(
            f"Cannot write {path}: end its name in .csv, .tsv, .csv.gz, .tsv.gz or .parquet."
        )
    check_writable(path)


def write_table(
    frame: TableLike, path: StrPath, *, separator: str | None = None, decimal: str = "."
) -> None:
    """Write a table without its index, atomically, in the format that the suffix names.

    Text files are UTF-8. Text that a spreadsheet would run as a formula gets an apostrophe in
    front, which `read_table` takes off again.

    Parameters
    ----------
    frame : pandas.DataFrame, polars.DataFrame, pyarrow.Table or ndarray
        The table.
    path : str or path-like
        A name that ends in ``.csv``, ``.tsv``, either of these with ``.gz``, or ``.parquet``.
    separator : str, optional
        The character between cells; by default a comma for CSV and a tab for TSV.
    decimal : {".", ","}, default "."
        The decimal mark.

    Raises
    ------
    ValueError
        If the suffix is unknown, two columns have one name, or Parquet cannot hold a column.
    OSError
        If the folder is missing or read-only, or `path` is no ordinary file.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "sales.csv")
    ...     write_table(pd.DataFrame({"note": ["=1+1"], "amount": [7.25]}), path)
    ...     path.read_text().splitlines()
    ['note,amount', "'=1+1,7.25"]
    """
    _check_marks(separator, decimal)
    check_destination(path)
    frame = as_frame(frame)
    names = pd.Series([str(name) for name in frame.columns], dtype=object)
    if names.duplicated().any():
        repeated = names[names.duplicated()].iloc[0]
        raise ValueError(f"Cannot write {path}: two columns are named {repeated!r}. Rename one.")
    suffix, zipped = _suffix(Path(path))
    frame = frame.set_axis(names, axis=1).reset_index(drop=True)
    with atomic_path(path) as scratch:
        if suffix in _PARQUET:
            try:
                frame.to_parquet(scratch, index=False)
            except (pa.ArrowException, OverflowError) as error:
                raise ValueError(
                    f"Cannot write {path}: {'; '.join(map(str, error.args))}. Give the column "
                    "one type, or write CSV."
                ) from error
            return
        separator = separator or _SEPARATOR_OF[suffix]
        pd.DataFrame({name: guard_formulas(column) for name, column in frame.items()}).to_csv(
            scratch,
            header=list(guard_formulas(names)),
            index=False,
            sep=separator,
            decimal=decimal,
            quoting=csv.QUOTE_ALL if _needs_quotes(frame, separator) else csv.QUOTE_MINIMAL,
            compression={"method": "gzip", "compresslevel": 6} if zipped else None,
        )


def is_parquet(path: StrPath) -> bool:
    return _suffix(Path(path))[0] in _PARQUET


def _needs_quotes(frame: pd.DataFrame, separator: str) -> bool:
    """Whether a reader could find another separator, or a line end that `csv` leaves unquoted."""
    marks = {*SEPARATORS, "\r"} - {separator}
    if frame.shape[1] == 1 or not marks.isdisjoint("".join(frame.columns)):
        return True
    return any("\r" in "".join(distinct_texts(column)) for _, column in frame.items())


def _suffix(file: Path) -> tuple[str, bool]:
    """Return the format's suffix in lower case, and whether .gz follows it."""
    name = file.name.lower()
    return Path(name.removesuffix(".gz")).suffix, name.endswith(".gz")


def _check_marks(separator: str | None, decimal: str | None) -> None:
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise ValueError(f"separator must be one character, such as ';', not {separator!r}.")
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}.")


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
