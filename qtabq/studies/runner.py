"""What all studies share: run the cells that are missing, and store each as it arrives."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import pandas as pd
from tqdm import tqdm

import qtabq
from qtabq.arguments import whole_number
from qtabq.hardware import BudgetError
from qtabq.storage import fingerprint
from qtabq.studies.store import Store, rows_of
from qtabq.studies.workers import Result, Task, attempts, worker_count

MAX_CELLS = 100_000  # a file each; at a second a cell, more than a day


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
        tqdm(total=len(distinct), initial=len(records), unit="cell", disable=not progress) as bar,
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
        [row for c in cells for row in rows_of(c.key, records[c.key] | {"labels": c.labels})]
    )
    if failed:
        first = table["error"].dropna().iloc[0]
        if failed == len(distinct):
            raise StudyError(f"Every cell failed. The first: {first}")
        warnings.warn(
            f"{failed} of {len(distinct)} cells failed; see .failures. Repeating the call tries "
            f"them again. The first: {first}",
            stacklevel=3,
        )
    last = ["seconds", "warnings", "error", "cell"]
    return table[[*table.columns.drop(last), *last]], len(missing)


def listed(name: str, values: Any) -> list[Any]:
    """Return one value, or several, as a list that is not empty."""
    several = isinstance(values, Iterable) and not isinstance(values, str)
    if not (found := list(values) if several else [values]):
        raise ValueError(f"{name} needs at least one value; got {values!r}.")
    return found


def counts(name: str, values: int | Iterable[int], least: int = 1) -> list[int]:
    """Return whole numbers, without repeats."""
    return list(dict.fromkeys(whole_number(name, value, least) for value in listed(name, values)))


def seed_list(seeds: int | Iterable[int]) -> Sequence[int]:
    """Read a number of seeds, which then start at 0, or the seeds themselves."""
    if isinstance(seeds, Integral):
        return range(whole_number("seeds", seeds))
    return counts("seeds", seeds, 0)


def check_cell_count(count: int) -> None:
    if count > MAX_CELLS:
        raise ValueError(
            f"This study has {count:,} cells, over the limit of {MAX_CELLS:,}. "
            "Use fewer settings or seeds."
        )


def finish(model: Any) -> Any:
    """Return a model whose fit ran its course. One that was cut short is no result."""
    if model.stop_reason_ == "interrupted":
        raise KeyboardInterrupt
    if model.stop_reason_ == "budget":
        raise BudgetError("The QPU budget ran out during this fit. Raise max_qpu_seconds.")
    return model
