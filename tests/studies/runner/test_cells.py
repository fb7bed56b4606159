import io
import os
import re
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from tqdm import tqdm

import qtabq
from qtabq import Device, QuantumSynthesizer
from qtabq.studies.noise.study import noise_study
from qtabq.studies.runner.cells import Cell, Store, StudyError, run_cells, stored_results
from qtabq.studies.sweeps import sweep
from tests.studies.cells import die, run, squares, threads, weather


def raising(error):
    def call():
        raise error

    return call


def test_a_finished_run_computes_and_writes_nothing(tmp_path):
    first, computed = run(squares(4), tmp_path)
    files = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.cell")}
    again, recomputed = run(squares(4), tmp_path)
    assert (computed, recomputed, len(files)) == (4, 0, 4)
    assert files == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.cell")}
    pd.testing.assert_frame_equal(first, again)
    assert run(squares(6), tmp_path)[1] == 2


def test_another_release_computes_afresh_and_still_reads_the_old_results(tmp_path, monkeypatch):
    run(squares(2), tmp_path)
    monkeypatch.setattr(qtabq, "__version__", "99")
    assert run(squares(2), tmp_path)[1] == 2
    assert sorted(stored_results("squares", store=tmp_path)["square"]) == [0, 0, 1, 1]


def test_a_damaged_file_is_computed_again(tmp_path):
    run(squares(3), tmp_path)
    next(tmp_path.rglob("*.cell")).write_bytes(b"PK")
    table, computed = run(squares(3), tmp_path)
    assert (computed, table["square"].tolist()) == (1, [0, 1, 4])


def test_a_failed_cell_is_recorded_and_tried_again(tmp_path):
    with pytest.warns(UserWarning, match="1 of 3 cells failed.*no luck"):
        table, _ = run(squares(3, cell1=raising(ValueError("no luck"))), tmp_path)
    assert table["error"].tolist() == [None, "ValueError: no luck", None]
    assert stored_results("squares", store=tmp_path)["error"].count() == 1
    table, computed = run(squares(3), tmp_path)
    assert (computed, table["square"].tolist()) == (1, [0, 1, 4])


def test_a_study_without_one_result_raises():
    with pytest.raises(StudyError, match="no luck"):
        run(squares(1, cell0=raising(ValueError("no luck"))), False)


def test_an_interrupt_stops_the_study_and_keeps_what_was_finished(tmp_path):
    with pytest.raises(KeyboardInterrupt, match="2 finished cells are stored"):
        run(squares(5, cell2=raising(KeyboardInterrupt())), tmp_path)
    assert run(squares(5), tmp_path)[1] == 3


def test_the_usual_store_is_under_qtabq_home_and_false_keeps_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("QTABQ_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    run(squares(2), False)
    assert not list(tmp_path.iterdir())
    run(squares(2), True)
    assert len(list(tmp_path.glob("studies/squares/*.cell"))) == 2


def test_progress_starts_from_what_is_stored(tmp_path, monkeypatch):
    def visible(total, unit, show, initial):
        return tqdm(total=total, initial=initial, file=file, disable=not show)

    file = io.StringIO()
    monkeypatch.setattr("qtabq.studies.runner.cells.progress_bar", visible)
    run(squares(2), tmp_path)
    run_cells(squares(3), Store(tmp_path, "squares"), n_jobs=1, progress=True)
    assert re.findall(r"(\d)/3", file.getvalue())[0] == "2" and "3/3" in file.getvalue()


def test_a_killed_driver_goes_on_where_it_was(tmp_path):
    command, root = [sys.executable, "-m", "tests.studies.cells"], Path(__file__).parents[3]
    with subprocess.Popen(command, cwd=root, env=os.environ | {"STORE": str(tmp_path)}) as driver:
        deadline = time.monotonic() + 100
        while len(list(tmp_path.rglob("[!.]*.cell"))) < 3 and time.monotonic() < deadline:
            assert driver.poll() is None
            time.sleep(0.05)
        driver.kill()
    table, computed = run(squares(6), tmp_path)
    assert (computed, table["square"].tolist()) == (3, [0, 1, 4, 9, 16, 25])


@pytest.fixture(scope="module", params=["loky", "dask"])
def workers(request, tmp_path_factory):
    """Two worker processes, as a joblib configuration to enter."""
    if request.param == "loky":
        yield partial(joblib.parallel_config, "loky", n_jobs=2, inner_max_num_threads=2)
        joblib.externals.loky.get_reusable_executor().shutdown()
        return
    import dask
    from distributed import Client, LocalCluster

    scratch = str(tmp_path_factory.mktemp("dask"))
    # Dask then gives up on a task at its second death, not its fourth.
    settings = {"temporary-directory": scratch, "distributed.scheduler.allowed-failures": 1}
    private = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    with (
        dask.config.set(settings),
        LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **private) as cluster,
        Client(cluster),
    ):
        yield partial(joblib.parallel_config, "dask")


def test_workers_give_the_same_numbers_as_one_process(workers, tmp_path):
    table, model = weather(), QuantumSynthesizer(ansatz="layered", restarts=1, steps=20)

    def studies(store):
        options = {"seeds": 2, "store": store, "progress": False}
        swept = sweep(model, table, {"depth": [1, 2]}, samples=500, **options)
        device = Device("line", num_qubits=6)
        noisy = noise_study(swept.best_model, table, {"scale": [1, 5]}, device=device, **options)
        return swept.table, noisy.table, noisy.references

    with workers():
        shared = studies(tmp_path)
    for there, here in zip(shared, studies(False), strict=True):
        there, here = (t.drop(columns="seconds", errors="ignore") for t in (there, here))
        pd.testing.assert_frame_equal(there, here, check_exact=True)


def test_each_worker_uses_one_thread_and_local_cells_stay_here(workers):
    cells = [Cell({"local": n == 0}, n, threads, local=n == 0) for n in range(5)]
    with workers():
        table, _ = run(cells, False)
    assert ((table["pid"] == os.getpid()) == table["local"]).all()
    assert (table["threads"] == 1).all()


def test_a_worker_killed_mid_run_loses_nothing(workers, tmp_path):
    once = partial(die, tmp_path / "died", np.ones(10_000))  # large enough for Dask to scatter
    with workers():
        table, _ = run(squares(6, cell2=once), tmp_path)
    assert (tmp_path / "died").exists()
    assert table["square"].tolist() == [0, 1, 10_000, 9, 16, 25]


def test_a_cell_that_kills_every_worker_is_recorded_and_the_rest_go_on(workers, tmp_path):
    with workers(), pytest.warns(UserWarning, match="1 of 4 cells failed.*process died"):
        table, _ = run(squares(4, cell0=die), tmp_path)
    assert table["square"].tolist()[1:] == [1, 4, 9]
