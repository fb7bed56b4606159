"""Read and write Excel workbooks. A sheet is laid out as freely as a text file, but has types."""

import datetime as dt
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from decimal import Decimal
from itertools import islice
from math import isfinite
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from qtabq.table.files.column_types import typed_table, typed_values, untyped_table
from qtabq.table.files.formats import check_size, damaged
from qtabq.table.files.layout import SAMPLE_ROWS, Record, TextTable
from qtabq.table.parsing import PROGRAM_BLANKS, is_among

Sheet = list[list[Any]]
"""Rows of cells, with None for an empty one."""

_MOST_ROWS, _MOST_COLUMNS, _LONGEST_TEXT, _DIGITS = 1_048_575, 16_384, 32_767, 15  # Excel's limits
_FIRST_DAY = dt.date(1900, 3, 1)  # Excel has no earlier years, and takes 1900 for a leap year
_PADDED = re.compile("00+")


def read_sheet(file: Path, name: str | None, *, infer: bool) -> Sheet:
    """Return the sheet of that name, or else the only visible one that has more than notes."""
    # The libraries remark on styles and extensions that they leave out.
    with file.open("rb") as stream, warnings.catch_warnings(action="ignore"):
        if zipfile.is_zipfile(stream):
            with damaged("Excel"), zipfile.ZipFile(stream) as archive:
                unpacked = sum(member.file_size for member in archive.infolist())
            check_size(unpacked=unpacked)
        with damaged("Excel"):
            book = pd.ExcelFile(stream)
        with closing(book):
            with damaged("Excel"):
                sheets = _sheets(book)
                tops = {
                    n: _top(rows()) for n, (shown, rows) in sheets.items() if shown and not name
                }
            filled = [n for n, top in tops.items() if top]
            tables = [n for n in filled if max(tops[n]) > 1]
            if infer and len(tables) == 1 and len(tops[tables[0]]) == max(map(len, tops.values())):
                filled = tables  # the others are no longer, and have one cell a row
            if name is None and len(filled) > 1:
                raise ValueError(
                    f"it has the sheets {filled}. Pass one, as in sheet={filled[0]!r}."
                )
            if name is not None and name not in sheets:
                raise ValueError(f"it has no sheet {name!r}; it has {list(sheets)}.")
            sheet, cells = [], 0
            with damaged("Excel"):
                for row in sheets[name or filled[0]][1]() if name or filled else ():
                    sheet.append(row)
                    cells += len(row)
    check_size(cells=cells)
    return sheet


def _top(rows: Iterator[list[Any]]) -> list[int]:
    """Count the cells in each of the first rows that have any."""
    return [len(row) - row.count(None) for row in islice(filter(None, rows), SAMPLE_ROWS)]


def _sheets(book: pd.ExcelFile) -> dict[str, tuple[bool, Any]]:
    """Return whether each sheet is visible, and a function that yields its rows.

    pandas opens the file, but would pad every row out to the farthest cell, and take TRUE for 1.
    """
    if book.engine == "xlrd":
        return {s.name: (not s.visibility, lambda s=s: _old_rows(s)) for s in book.book.sheets()}
    return {
        s.title: (s.sheet_state == "visible", lambda s=s: _rows(s)) for s in book.book.worksheets
    }


def _rows(sheet: Any) -> Iterator[list[Any]]:
    sheet.reset_dimensions()  # other programs state them wrongly
    for row in sheet.iter_rows():
        cells = [None if cell.data_type == "e" else cell.value for cell in row]
        for position, value in enumerate(cells):
            if type(value) is int and _PADDED.fullmatch(shown := row[position].number_format):
                cells[position] = f"{value:0{len(shown)}}"  # a code, such as the postcode 02134
        yield _trimmed(cells)


def _old_rows(sheet: Any) -> Iterator[list[Any]]:
    import xlrd

    def value(cell: Any) -> Any:
        if cell.ctype == xlrd.XL_CELL_DATE:
            stamp = xlrd.xldate_as_datetime(cell.value, sheet.book.datemode)
            return stamp.time() if cell.value < 1 else stamp
        if cell.ctype == xlrd.XL_CELL_NUMBER:
            return int(cell.value) if cell.value.is_integer() else cell.value
        kinds = {xlrd.XL_CELL_TEXT: str, xlrd.XL_CELL_BOOLEAN: bool}
        return kinds[cell.ctype](cell.value) if cell.ctype in kinds else None

    return (_trimmed(list(map(value, row))) for row in sheet.get_rows())


def _trimmed(cells: list[Any]) -> list[Any]:
    while cells and cells[-1] in (None, ""):
        cells.pop()
    return cells


def sheet_records(sheet: Sheet, first_line: int, decimal: str | None) -> Iterator[Record]:
    """Spell a sheet's cells, so that its layout can be found as a text file's is."""

    def spelt(cell: Any) -> str:
        if isinstance(cell, float):
            return repr(cell).replace(".", decimal or ".")
        if isinstance(cell, dt.datetime):
            return str(cell).removesuffix(" 00:00:00")
        return "" if cell is None else str(cell)

    for line, row in enumerate(sheet[first_line - 1 :], first_line):
        yield line, list(map(spelt, row))


def typed_sheet(
    sheet: Sheet, rows: TextTable, decimal: str | None, dayfirst: bool | None
) -> pd.DataFrame:
    """Keep the type that a column's cells have. A column with text in it is read as text is."""
    typed = {}
    for name, texts in rows.columns.items():
        cells = _cells(sheet, rows, name).mask(is_among(texts, PROGRAM_BLANKS))
        if (values := typed_values(cells)) is not None:
            typed[name] = values
    others = {name: texts for name, texts in rows.columns.items() if name not in typed}
    typed |= dict(typed_table(replace(rows, columns=others), "", decimal, dayfirst).items())
    return pd.DataFrame({name: typed[name] for name in rows.columns})


def untyped_sheet(sheet: Sheet, rows: TextTable) -> pd.DataFrame:
    """Return every cell as the object that it is."""
    table = untyped_table(rows)
    for name in table:
        cells = _cells(sheet, rows, name).to_numpy()
        is_text = [cell is None or isinstance(cell, str) for cell in cells]
        table[name] = pd.Series(np.where(is_text, table[name], cells), dtype=object)
    return table


def _cells(sheet: Sheet, rows: TextTable, name: str) -> pd.Series:
    position, own = rows.positions[name], (sheet[line - 1] for line in rows.lines.tolist())
    return pd.Series([row[position] if position < len(row) else None for row in own], dtype=object)


def write_workbook(frame: pd.DataFrame, file: Path) -> None:
    """Write one sheet. Text is never a formula, and what Excel would change is written as text."""
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    if len(frame) > _MOST_ROWS or frame.shape[1] > _MOST_COLUMNS:
        raise ValueError(f"a sheet holds {_MOST_ROWS:,} rows by {_MOST_COLUMNS:,} columns at most")
    columns = [[name, *map(_for_excel, values.astype(object))] for name, values in frame.items()]
    for cells in columns:
        for text in {cell for cell in cells if isinstance(cell, str)}:
            if len(text) > _LONGEST_TEXT or ILLEGAL_CHARACTERS_RE.search(text):
                raise ValueError(
                    f"column {cells[0]!r} holds {text[:40]!r}, and a cell takes no control "
                    f"characters and at most {_LONGEST_TEXT:,} others"
                )
    book = Workbook(write_only=True)
    sheet = book.create_sheet("Sheet1")

    def as_text(text: str) -> Any:
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "s"
        return cell

    for row in zip(*columns, strict=True):
        sheet.append([as_text(cell) if isinstance(cell, str) else cell for cell in row])
    book.save(file)


def _for_excel(cell: Any) -> Any:
    if pd.api.types.is_scalar(cell) and pd.isna(cell):
        return None
    if isinstance(cell, np.number | np.bool_):
        cell = cell.item()
    if isinstance(cell, int):
        fits = abs(cell) < 10**_DIGITS
    elif isinstance(cell, float | Decimal):
        fits = isfinite(cell)
    elif isinstance(cell, dt.date):
        fits = cell.toordinal() >= _FIRST_DAY.toordinal() and not getattr(cell, "tzinfo", None)
    else:
        fits = isinstance(cell, dt.time | dt.timedelta) and not getattr(cell, "tzinfo", None)
    return cell if fits else str(cell)
