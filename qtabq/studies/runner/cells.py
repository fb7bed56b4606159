"""Run the cells of a study that are missing, and keep each in a file as it arrives."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from sklearn.base import clone

import qtabq
from qtabq.hardware import BudgetError
from qtabq.hardware.ibm.journal import runs_folder
from qtabq.notices import progress_bar, warn
from qtabq.storage import (
    StorageError,
    StrPath,
    check_writable,
    fingerprint,
    read_document,
    write_document,
)
from qtabq.studies.runner.workers import Result, Task, attempts, worker_count

if TYPE_CHECKING:
    pass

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


def _rows_of(key: str, record: Record) -> list[dict[str, Any]]:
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
    return pd.DataFrame(
        [row for p in paths for row in _rows_of(p.stem, read_document(p, _KIND)[1])]
    )


class StudyError(RuntimeError):
    """Every cell of a study failed."""


@dataclass(frozen=True, eq=False)
class Cell:
    """One setting at one seed.

    `labels` begin its rows in the table. `identity` holds, as plain values and digests, all that
    shapes the result of `call`. Cells of one `group` run in one worker; `local` ones in this
    process, which has the connection and the journal of their device.
    """

    labels: dict[str, Any]
    identity: Any
    call: Callable[[], Result]
    group: Hashable = None
    local: bool = False

    @cached_property
    def key(self) -> str:
        return fingerprint([qtabq.__version__, self.identity])[:32]


def run_cells(
    cells: Sequence[Cell],
    store: Store,
    *,
    n_jobs: int | None,
    progress: bool,
    check: Callable[[list[Cell], int], None] | None = None,
) -> tuple[pd.DataFrame, int]:
    """Return the table, in the order of `cells`, and how many of them had to be computed.

    `check(missing, workers)` may refuse the work before any of it starts.
    """
    distinct = {cell.key: cell for cell in cells}
    records = {key: record for key in distinct if (record := store.finished(key))}
    missing = [cell for key, cell in distinct.items() if key not in records]
    if missing:
        if check:
            check(missing, worker_count(n_jobs))
        store.prepare()
    here = {cell.key: cell.call for cell in missing if cell.local}
    tasks: dict[Hashable, Task] = defaultdict(dict)
    for cell in missing:
        if not cell.local:
            tasks[cell.group or cell.key][cell.key] = cell.call
    failed = 0
    with (
        progress_bar(len(distinct), "cell", progress, initial=len(records)) as bar,
        closing(attempts(here, list(tasks.values()), n_jobs)) as arriving,
    ):
        for key, result, error, interrupted in arriving:
            if interrupted:
                kept = "are stored; repeat the call to go on" if store.folder else "were not stored"
                raise KeyboardInterrupt(f"{len(records) - failed} finished cells {kept}.")
            records[key] = {"labels": distinct[key].labels, "rows": result.rows, "error": error}
            store.write(key, records[key], result.model)
            if error:
                bar.set_postfix(failed=(failed := failed + 1), refresh=False)
            bar.update()
    table = pd.DataFrame(
        [row for c in cells for row in _rows_of(c.key, records[c.key] | {"labels": c.labels})]
    )
    if failed:
        first = table["error"].dropna().iloc[0]
        if failed == len(distinct):
            raise StudyError(f"Every cell failed. The first: {first}")
        warn(
            f"{failed} of {len(distinct)} cells failed; see .failures. Repeating the call tries "
            f"them again. The first: {first}"
        )
    last = ["seconds", "warnings", "error", "cell"]
    return table[[*table.columns.drop(last), *last]], len(missing)


def _finished(model: Any) -> Any:
    """Return a model whose fit ran its course. One that was cut short is no result."""
    if model.stop_reason_ == "interrupted":
        raise KeyboardInterrupt
    if model.stop_reason_ == "budget":
        raise BudgetError("The QPU budget ran out during this fit. Raise max_qpu_seconds.")
    return model


def fit_copy(model: Any, table: Any, seed: int) -> Any:
    """Fit a quiet, seeded copy. Cells must not share the model's checkpoint file."""
    own = {"random_state": seed, "progress": False, "checkpoint": None}
    known = model.get_params(deep=False)
    return _finished(clone(model).set_params(**{k: own[k] for k in own if k in known}).fit(table))
