"""Compute cells through joblib, on one thread each, and outlive workers that die."""

import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import joblib
from joblib.parallel import get_active_backend
from threadpoolctl import threadpool_limits


class Result(NamedTuple):
    """What a cell computes: rows of numbers, and perhaps a model to store beside them."""

    rows: list[dict[str, Any]]
    model: Any = None


class Attempt(NamedTuple):
    """What happened when a cell ran: its result, or else its error, or an interrupt."""

    key: str
    result: Result = Result([])
    error: str | None = None
    interrupted: bool = False


Task = dict[str, Callable[[], Result]]
"""Cells by key. They go to one worker together, and so share what their arguments cache."""

# Thread limits and warning filters belong to a process, so its threads take turns.
_TURN = threading.RLock()


def worker_count(n_jobs: int | None) -> int:
    """Return how many workers joblib will use; 1 means this process."""
    return 1 if n_jobs == 1 else (_cluster() or joblib).effective_n_jobs(n_jobs)


def attempts(here: Task, tasks: list[Task], n_jobs: int | None) -> Generator[Attempt, None, None]:
    """Yield each cell's attempt as it ends. The cells in `here` stay in this process."""
    waiting = dict(enumerate(tasks)) if worker_count(n_jobs) > 1 else {}
    for task in [here] if waiting else [here, *tasks]:
        yield from (attempt(key, call) for key, call in task.items())
    alone = False
    while waiting:
        # After a crash the oldest task runs alone, which shows whether it is the cause.
        batch = dict([next(iter(waiting.items()))]) if alone else dict(waiting)
        try:
            for index, found in _parallel(n_jobs)(
                # Dask would scatter large arguments, and lose them with a worker. These are bound.
                joblib.delayed(partial(_attempt_all, index, task))()
                for index, task in batch.items()
            ):
                del waiting[index]
                yield from found
            alone = False
        except BrokenExecutor:
            if alone:
                reason = "Its worker process died, perhaps for lack of memory."
                yield from (Attempt(key, error=reason) for key in waiting.pop(next(iter(batch))))
            alone = not alone


def attempt(key: str, call: Callable[[], Result]) -> Attempt:
    """Run one cell, and return what happened instead of raising it."""
    with one_thread(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", UserWarning)
        start = time.perf_counter()
        try:
            rows, model = call()
        except KeyboardInterrupt:
            return Attempt(key, interrupted=True)
        except Exception as error:
            return Attempt(key, error=f"{type(error).__name__}: {error}")
    notes = " ".join(dict.fromkeys(str(warning.message) for warning in caught))
    extra = {"seconds": time.perf_counter() - start, "warnings": notes}
    return Attempt(key, Result([row | extra for row in rows], model))


@contextmanager
def one_thread() -> Iterator[None]:
    """Workers must not crowd the cores, and sums must come out the same in this process."""
    from numba import config

    settings = vars(config)  # qtabq sizes its own thread pools by numba's setting
    with _TURN, threadpool_limits(1):
        before, settings["NUMBA_NUM_THREADS"] = settings["NUMBA_NUM_THREADS"], 1
        try:
            yield
        finally:
            settings["NUMBA_NUM_THREADS"] = before


def _attempt_all(index: int, task: Task) -> tuple[int, list[Attempt]]:
    found: list[Attempt] = []
    for key, call in task.items():
        found.append(attempt(key, call))
        if found[-1].interrupted:
            break
    return index, found


def _parallel(n_jobs: int | None) -> joblib.Parallel:
    return joblib.Parallel(
        n_jobs,
        backend=_cluster(),
        return_as="generator_unordered",
        batch_size=1,
        max_nbytes=None,  # or joblib would write the table to a temporary file
    )


def _cluster() -> Any:
    """Return the active Dask backend, if there is one, mended to cope with dying workers."""
    active = get_active_backend()[0]
    if not hasattr(active, "client"):
        return None
    from distributed import KilledWorker

    class Mended(type(active)):  # type: ignore[misc]
        def effective_n_jobs(self, n_jobs: int | None) -> int:
            # With one worker left, joblib would move the work, and what killed the rest, here.
            return max(2, super().effective_n_jobs(n_jobs))

        def submit(self, func: Any, callback: Any = None) -> Any:
            # joblib would wait for ever on a task that Dask has given up.
            def report(done: Any) -> None:
                if error := done.exception():
                    callback(BrokenExecutor() if isinstance(error, KilledWorker) else error)

            future = super().submit(func, callback)
            future.add_done_callback(report)
            return future

    patience = active.wait_for_workers_timeout
    return Mended(client=active.client, wait_for_workers_timeout=patience, **active.submit_kwargs)
