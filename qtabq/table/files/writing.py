"""Write a table to a CSV, TSV, Parquet, Excel or Stata file."""

import csv
import json
from pathlib import Path

import pandas as pd
import pyarrow as pa

from qtabq.storage import StrPath, atomic_path, check_writable
from qtabq.table.files.formats import (
    PARQUET,
    SEPARATOR_OF,
    SEPARATORS,
    check_marks,
    distinct_texts,
    guard_formulas,
    suffix_of,
)
from qtabq.table.files.labelled import CODES, write_stata
from qtabq.table.files.workbooks import write_workbook
from qtabq.table.frames import TableLike, as_frame


def check_destination(path: StrPath) -> None:
    """Raise now if `write_table` would refuse `path`, before the work that makes the table."""
    file = Path(path).expanduser()
    suffix, zipped = suffix_of(file)
    if suffix not in SEPARATOR_OF and (zipped or suffix not in (*PARQUET, ".xlsx", ".dta")):
        raise ValueError(
            f"Cannot write {path}: end its name in .csv, .tsv, .csv.gz, .tsv.gz, .parquet, "
            ".xlsx or .dta."
        )
    check_writable(path)


def write_table(
    frame: TableLike, path: StrPath, *, separator: str | None = None, decimal: str = "."
) -> None:
    """Write a table without its index, atomically, in the format that the suffix names.

    Text files are UTF-8. Text that a spreadsheet would run as a formula gets an apostrophe in
    front, which `read_table` takes off again. In Stata's format, categories become labelled values.

    Parameters
    ----------
    frame : pandas.DataFrame, polars.DataFrame, pyarrow.Table or ndarray
        The table.
    path : str or path-like
        A name that ends in ``.csv``, ``.tsv``, either of these with ``.gz``, ``.parquet``,
        ``.xlsx`` or ``.dta``.
    separator : str, optional
        The character between cells; by default a comma for CSV and a tab for TSV.
    decimal : {".", ","}, default "."
        The decimal mark.

    Raises
    ------
    ValueError
        If the suffix is unknown, two columns have one name, or the format cannot hold the table.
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
    check_marks(separator, decimal)
    check_destination(path)
    frame = as_frame(frame)
    names = pd.Series([str(name) for name in frame.columns], dtype=object)
    if names.duplicated().any():
        repeated = names[names.duplicated()].iloc[0]
        raise ValueError(f"Cannot write {path}: two columns are named {repeated!r}. Rename one.")
    suffix, zipped = suffix_of(Path(path))
    frame = frame.set_axis(names, axis=1).reset_index(drop=True)
    codes, frame.attrs = json.loads(frame.attrs.get(CODES, "{}")), {}  # they name unused labels too
    with atomic_path(path) as scratch:
        if suffix not in SEPARATOR_OF:
            try:
                if suffix in PARQUET:
                    _with_one_type_a_column(frame).to_parquet(scratch, index=False)
                elif suffix == ".dta":
                    write_stata(frame, scratch, codes)
                else:
                    write_workbook(frame, scratch)
            except (pa.ArrowException, OverflowError, ValueError) as error:
                cause = "; ".join(map(str, error.args)).strip().rstrip(".")
                raise ValueError(
                    f"Cannot write {path}: {cause}. Mend that, or write CSV."
                ) from error
            return
        separator = separator or SEPARATOR_OF[suffix]
        pd.DataFrame({name: guard_formulas(column) for name, column in frame.items()}).to_csv(
            scratch,
            header=list(guard_formulas(names)),
            index=False,
            sep=separator,
            decimal=decimal,
            quoting=csv.QUOTE_ALL if _needs_quotes(frame, separator) else csv.QUOTE_MINIMAL,
            compression={"method": "gzip", "compresslevel": 6} if zipped else None,
        )


def _with_one_type_a_column(frame: pd.DataFrame) -> pd.DataFrame:
    """Spell out the numbers that stand among words, as a text file would hold them."""
    mixed = [
        name for name, cells in frame.items() if cells.dtype == object and distinct_texts(cells)
    ]
    return frame.assign(**{name: frame[name].map(str, na_action="ignore") for name in mixed})


def _needs_quotes(frame: pd.DataFrame, separator: str) -> bool:
    """Whether a reader could find another separator, or a line end that `csv` leaves unquoted."""
    marks = {*SEPARATORS, "\r"} - {separator}
    if frame.shape[1] == 1 or not marks.isdisjoint("".join(frame.columns)):
        return True
    return any("\r" in "".join(distinct_texts(column)) for _, column in frame.items())
