"""A folder with one file for each cell of a study."""

from pathlib import Path
from typing import Any

import pandas as pd

from qtabq.hardware.ibm.journal import runs_folder
from qtabq.storage import StorageError, StrPath, check_writable, read_document, write_document

Record = dict[str, Any]
"""A cell's `labels`, its `rows` of results, and its `error`, which is None if it succeeded."""

_KIND = "study cell"


class Store:
    """The cells of one kind of study. `where` is a folder, True for the usual one, or False."""

    def __init__(self, where: StrPath | bool, study: str) -> None:
        root = runs_folder(None).with_name("studies") if where is True else where
        self.folder = Path(root).expanduser().resolve() / study if root else None

    def prepare(self) -> None:
        """Make the folder, so that a bad one shows before any work is done."""
        if self.folder:
            self.folder.mkdir(parents=True, exist_ok=True)
            check_writable(self.folder / "first.cell")

    def finished(self, key: str) -> Record | None:
        """Return a cell's record, unless it is missing, failed or damaged."""
        if not self.folder:
            return None
        try:
            record = read_document(self.folder / f"{key}.cell", _KIND)[1]
        except (FileNotFoundError, StorageError):
            return None
        return None if record["error"] else record

    def write(self, key: str, record: Record, model: Any = None) -> None:
        if self.folder:
            if model is not None:  # first, so that a finished cell always has its model
                model.save(self.folder / f"{key}.qtabq")
            write_document(self.folder / f"{key}.cell", _KIND, record)

    def model_path(self, key: str) -> Path | None:
        path = self.folder and self.folder / f"{key}.qtabq"
        return path if path and path.exists() else None


def rows_of(key: str, record: Record) -> list[dict[str, Any]]:
    """Return a record as rows of a tidy table; a failed cell has one, without scores."""
    tail = {"error": record["error"], "cell": key}
    return [record["labels"] | row | tail for row in record["rows"] or [{}]]


def stored_results(study: str, *, store: StrPath | bool = True) -> pd.DataFrame:
    """Return every stored cell of one kind of study, from any run or release.

    Parameters
    ----------
    study : {"noise", "gradient", "sweep"}
        The kind of study.
    store : path or True, default True
        The folder that the study was given. True is the usual one.

    Returns
    -------
    DataFrame
        A row for each result, the oldest first.

    Raises
    ------
    FileNotFoundError
        If no such study is stored there.

    Examples
    --------
    >>> stored_results("sweep", store="results")  # doctest: +SKIP
    """
    folder = Store(store, study).folder
    if not folder or not folder.is_dir():
        raise FileNotFoundError(f"No {study!r} study is stored: there is no folder {folder}.")
    paths = sorted(folder.glob("[!.]*.cell"), key=lambda path: path.stat().st_mtime_ns)
    return pd.DataFrame([row for p in paths for row in rows_of(p.stem, read_document(p, _KIND)[1])])
