"""What a file's name says about its format, and the marks that a text file may use."""

from pathlib import Path

from qtabq.storage import StrPath

PARQUET = (".parquet", ".pq")
SEPARATOR_OF = {".csv": ",", ".tsv": "\t", ".tab": "\t"}


def suffix_of(file: Path) -> tuple[str, bool]:
    """Return the format's suffix in lower case, and whether .gz follows it."""
    name = file.name.lower()
    return Path(name.removesuffix(".gz")).suffix, name.endswith(".gz")


def is_parquet(path: StrPath) -> bool:
    return suffix_of(Path(path))[0] in PARQUET


def check_marks(separator: str | None, decimal: str | None) -> None:
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise ValueError(f"separator must be one character, such as ';', not {separator!r}.")
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}.")
