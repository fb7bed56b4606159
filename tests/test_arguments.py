import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numba.core import caching

import qtabq
from qtabq.arguments import random_generator
from qtabq.jit import compiled
from qtabq.table.frames import as_frame


@pytest.mark.parametrize("seed", [-1, 1.5, "a"])
def test_a_bad_seed_is_named(seed):
    with pytest.raises(ValueError, match=f"random_state must be.*got {seed!r}"):
        random_generator(seed)


def test_loops_compile_where_no_cache_can_be_written(monkeypatch):
    def refuse(self):
        raise PermissionError("read-only")

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    assert compiled(lambda x: x + 1)(1) == 2


def test_a_read_only_folder_is_named(tmp_path, monkeypatch):
    def refuse(**_):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(
        tempfile, "TemporaryFile", refuse
    )  # permissions do not stop an administrator
    with pytest.raises(PermissionError, match=r"t\.csv: the folder .* is read-only"):
        qtabq.write_table(pd.DataFrame({"a": [1]}), tmp_path / "t.csv")


@pytest.mark.parametrize("library", ["pyarrow", "polars"])
def test_other_libraries_tables_keep_every_digit(library):
    cells = {"key": [2**62 + 1, None], "ok": [None, True], "name": ["a", "b"]}
    table = (
        pa.table(cells) if library == "pyarrow" else pytest.importorskip(library).DataFrame(cells)
    )
    frame = as_frame(table)
    assert frame["key"].tolist() == [2**62 + 1, pd.NA] and frame["ok"].dtype == "boolean"


def test_arrays_are_tables():
    assert as_frame(np.ones((3, 2))).columns.tolist() == [0, 1]
    assert as_frame(np.zeros(3, [("age", "i4"), ("town", "U5")]))["age"].dtype == "int32"
    with pytest.raises(ValueError, match=r"shape \(3,\).*reshape"):
        as_frame(np.ones(3))
    with pytest.raises(TypeError, match=r"got str.*read_table"):
        as_frame("sales.csv")


def test_no_module_asks_numba_for_a_cache_itself():
    sources = Path(qtabq.__file__).parent.rglob("*.py")
    assert [s.name for s in sources if "cache=True" in s.read_text("utf-8")] == ["jit.py"]
