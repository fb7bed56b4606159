import signal

import pandas as pd
import pytest

from qtabq.cli import main
from qtabq.storage import atomic


def test_a_terminated_command_leaves_no_partial_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"size": list("sml") * 20, "gift": [True, False] * 30}).to_csv("in.csv")
    monkeypatch.setattr(atomic.os, "fsync", lambda _: signal.raise_signal(signal.SIGTERM))
    before = signal.getsignal(signal.SIGTERM)
    with pytest.raises(SystemExit, match="143"):
        main("synthesize in.csv -o out.csv".split())
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]
    assert signal.getsignal(signal.SIGTERM) is before
