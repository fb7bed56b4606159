"""Small tables, and cells that misbehave on request. Worker processes import this."""

import os
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from qtabq.studies.runner.cells import Cell, Store, run_cells
from qtabq.studies.runner.workers import Result


def weather(rows=600, seed=0):
    """Three related columns, which the layered ansatz puts on n3,c3."""
    rng = np.random.default_rng(seed)
    sky = rng.choice(3, rows, p=[0.55, 0.3, 0.15])
    return pd.DataFrame(
        {
            "wind": (sky + (rng.random(rows) < 0.2)).astype(int),
            "wet": rng.random(rows) < np.take([0.05, 0.5, 0.95], sky),
            "sky": np.take(["blue", "grey", "black"], sky),
        }
    )


def blobs():
    truth = np.repeat([0, 1, 2], 12)
    centres = np.array([[0, 0], [4, 1], [1, 5]])
    return centres[truth] + np.random.default_rng(0).normal(0, 0.3, (36, 2)), truth


def square(number):
    return Result([{"square": number**2}])


def threads():
    import numba
    from threadpoolctl import threadpool_info

    most = max(pool["num_threads"] for pool in threadpool_info())
    return Result([{"threads": max(most, numba.config.NUMBA_NUM_THREADS), "pid": os.getpid()}])


def die(marker=None, ballast=None):
    """End this worker's process: always, or only if `marker` is not there yet."""
    if marker is None or not Path(marker).exists():
        if marker:
            Path(marker).touch()
        os._exit(1)
    return Result([{"square": int(ballast.sum())}])


def squares(count, **special):
    """Cells 0 to count - 1. `cell3=call` replaces the work of cell 3."""
    calls = [special.get(f"cell{n}", partial(square, n)) for n in range(count)]
    return [Cell({"number": n}, n, call) for n, call in enumerate(calls)]


def run(cells, folder, n_jobs=None):
    return run_cells(cells, Store(folder, "squares"), n_jobs=n_jobs, progress=False)


if __name__ == "__main__":  # a driver that hangs in its fourth cell, to be killed
    run(squares(6, cell3=partial(time.sleep, 120)), os.environ["STORE"])
