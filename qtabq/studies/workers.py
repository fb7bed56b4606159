"""Compute cells through joblib, on one thread each, and outlive workers that die."""

import os
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from joblib import Parallel, delayed
from joblib.parallel import get_active_backend
from threadpoolctl import threadpool_limits


class Result(NamedTuple):
    """What a cell computes: rows of numbers, and perhaps a model to store beside them."""

    rows: list[dict[str, Any]]
    model: Any = None


class Outcome(NamedTuple):
    key: str
    result: Result = Result([])
    error: str | None = None
    interrupted: bool = False


Task = dict[str, Callable[[], Result]]
"""Cells by key. They go to one worker together, and so share what their arguments cache."""

# Thread limits and warning filters belong to a process, so its threads take turns.
_TURN = threading.RLock()


def outcomes(tasks: list[Task], n_jobs: int | None) -> Iterator[Outcome]:
    """Yield each cell's outcome as it arrives. With `n_jobs=1` nothing leaves this process."""
    waiting = dict(enumerate(tasks))
    if n_jobs == 1:
        yield from (attempt(key, call) for task in tasks for key, call in task.items())
        return
    alone = False
    while waiting:
        # After a crash the oldest task runs alone, which shows whether it is the cause.
        batch = dict([next(iter(waiting.items()))]) if alone else dict(waiting)
        try:
            for index, found in _parallel(n_jobs)(
                # Dask would scatter large arguments, and lose them with a worker. These are bound.
                delayed(partial(_attempt_all, index, task, os.getpid()))()
                for index, task in batch.items()
            ):
                del waiting[index]
                yield from found
            alone = False
        except BrokenExecutor:
            if alone:
                reason = "Its worker process died, perhaps for lack of memory."
                yield from (Outcome(key, error=reason) for key in waiting.pop(next(iter(batch))))
            alone = not alone


def attempt(key: str, call: Callable[[], Result]) -> Outcome:
    """Run one cell, and return what happened instead of raising it."""
    with _TURN, threadpool_limits(1), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", UserWarning)
        start = time.perf_counter()
        try:
            rows, model = call()
        except KeyboardInterrupt:
            return Outcome(key, interrupted=True)
        except Exception as error:
            return Outcome(key, error=f"{type(error).__name__}: {error}")
    notes = " ".join(dict.fromkeys(str(warning.message) for warning in caught))
    extra = {"seconds": time.perf_counter() - start, "warnings": notes}
    return Outcome(key, Result([row | extra for row in rows], model))


def _attempt_all(index: int, task: Task, driver: int) -> tuple[int, list[Outcome]]:
    found: list[Outcome] = []
    with _TURN, _one_numba_thread(os.getpid() != driver):
        for key, call in task.items():
            found.append(attempt(key, call))
            if found[-1].interrupted:
                break
    return index, found


@contextmanager
def _one_numba_thread(in_worker: bool) -> Iterator[None]:
    """k-means sizes its thread pool by this setting, which Dask does not limit."""
    from numba import config

    settings = vars(config)
    before = settings["NUMBA_NUM_THREADS"]
    settings["NUMBA_NUM_THREADS"] = 1 if in_worker else before
    try:
        yield
    finally:
        settings["NUMBA_NUM_THREADS"] = before


def _parallel(n_jobs: int | None) -> Parallel:
    backend = get_active_backend()[0]
    return Parallel(
        n_jobs,
        backend=_reporting_deaths(backend) if hasattr(backend, "client") else None,
        return_as="generator_unordered",
        batch_size=1,
        max_nbytes=None,  # or joblib would write the table to a temporary file
    )


def _reporting_deaths(dask_backend: Any) -> Any:
    """joblib's Dask backend waits for ever on a task that Dask has given up. This one raises."""
    from distributed import KilledWorker

    class Reporting(type(dask_backend)):  # type: ignore[misc]
        def submit(self, func: Any, callback: Any = None) -> Any:
            def report(done: Any) -> None:
                if error := done.exception():
                    callback(BrokenExecutor() if isinstance(error, KilledWorker) else error)

            future = super().submit(func, callback)
            future.add_done_callback(report)
            return future

    return Reporting(
        client=dask_backend.client,
        wait_for_workers_timeout=dask_backend.wait_for_workers_timeout,
        **dask_backend.submit_kwargs,
    )
