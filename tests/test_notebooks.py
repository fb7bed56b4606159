"""Every notebook runs from top to bottom in an empty folder, and draws a picture."""

import re
from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def execute(notebook, folder):
    # With no folders to search, the only kernel is this interpreter's own ipykernel.
    manager = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    client = NotebookClient(notebook, km=manager, timeout=300, record_timing=False)
    client.execute(cwd=folder, cleanup_kc=True)


def check_outputs(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = [output.get("data", {}) for output in outputs]
    assert any("image/png" in data or "<img" in data.get("text/html", "") for data in shown)
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []


def test_all_nine_are_found():
    assert [path.name[0] for path in NOTEBOOKS] == list("123456789")


@each_notebook
def test_runs_and_draws_without_warnings(path, tmp_path, monkeypatch):
    for variable in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR", "QTABQ_HOME"):
        monkeypatch.setenv(variable, str(tmp_path / variable))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, as_version=4)
    execute(notebook, tmp_path)
    check_outputs(notebook)


@each_notebook
def test_stored_outputs_are_small_and_name_no_machine(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    check_outputs(notebook)
    assert path.stat().st_size < 400_000
    assert not re.search(r"site-packages|\s/(home|Users|tmp)/|iopub\.", path.read_text("utf-8"))
