"""What reading and writing agree on: suffixes, separators, and the guard against formulas."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from qtabq.storage import StrPath

MAX_BYTES = 1 << 30
MAX_CELLS = 200_000_000

PARQUET = (".parquet", ".pq")
WORKBOOKS = (".xlsx", ".xlsm", ".xls")
LABELLED = {".dta": "dta", ".sav": "sav", ".zsav": "sav", ".sas7bdat": "sas7bdat", ".xpt": "xport"}
"""The suffixes of Stata, SPSS and SAS, each with pyreadstat's name for the format."""

SEPARATORS = ",;\t|"
SEPARATOR_OF = {".csv": ",", ".tsv": "\t", ".tab": "\t"}

_FORMULA = re.compile(r"'*\s*[-+=@]")
_HARMLESS = re.compile(r"[-+=@/\s]*|\s*[-+][$€£¥]?[\d.,]+(?:[eE][-+]?\d+)?\s?[%€]?\s*")


def suffix_of(file: Path) -> tuple[str, bool]:
    """Return the format's suffix in lower case, and whether .gz follows it."""
    name = file.name.lower()
    return Path(name.removesuffix(".gz")).suffix, name.endswith(".gz")


def is_text(path: StrPath) -> bool:
    """Whether a file holds delimited text. The other formats give their cells types."""
    return suffix_of(Path(path))[0] not in (*PARQUET, *WORKBOOKS, *LABELLED)


def check_size(*, cells: int = 0, unpacked: int = 0, parquet: bool = False) -> None:
    most_bytes = 2 * MAX_BYTES if parquet else MAX_BYTES
    if cells > MAX_CELLS or unpacked > most_bytes:
        limit = f"{MAX_CELLS:,} cells" if cells > MAX_CELLS else f"{most_bytes:,} bytes"
        raise ValueError(f"it holds over {limit}, which is the limit. Save a sample of its rows.")


@contextmanager
def damaged(program: str) -> Iterator[None]:
    """Turn whatever a library raises on a file that it cannot parse into one error."""
    try:
        yield
    except (ImportError, MemoryError, PermissionError):
        raise
    except Exception as error:
        if isinstance(error, UnicodeError) or "encoding" in str(error):
            raise ValueError(
                f"its text cannot be decoded ({error}). Pass its encoding, such as "
                "encoding='cp1252'."
            ) from error
        raise ValueError(
            f"it is not a whole {program} file ({error}). Save it again without a password, or "
            "give it the suffix of its format."
        ) from error


def check_marks(separator: str | None, decimal: str | None) -> None:
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise ValueError(f"separator must be one character, such as ';', not {separator!r}.")
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}.")


def _would_run(text: str) -> bool:
    return bool(_FORMULA.match(text)) and not _HARMLESS.fullmatch(text)


def unguard(text: str) -> str:
    """Take off the apostrophe that `guard_formulas` put on."""
    return text[1:] if text.startswith("'") and _would_run(text[1:]) else text


def guard_formulas(column: pd.Series) -> pd.Series:
    """Put an apostrophe before text that a spreadsheet would run.

    >>> list(guard_formulas(pd.Series(["=1+1", "-5", "<=50K", "-", "@home"])))
    ["'=1+1", '-5', '<=50K', '-', "'@home"]
    """
    guards = {text: f"'{text}" for text in distinct_texts(column) if _would_run(text)}
    if not guards:
        return column
    guarded = [guards.get(value, value) if isinstance(value, str) else value for value in column]
    return pd.Series(guarded, column.index, dtype=object)


def distinct_texts(column: pd.Series) -> set[str]:
    """Return the strings in a column of any type."""
    values = column.to_numpy(object) if column.dtype.kind in "OU" else ()
    return {value for value in values if isinstance(value, str)}
