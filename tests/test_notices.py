import ast
import io
import re
import sys
from pathlib import Path

import pytest

import qtabq
from qtabq.notices import progress_bar

SOURCES = {
    path: path.read_text("utf-8")
    for path in Path(qtabq.__file__).parent.rglob("*.py")
    if path.name != "notices.py"
}


def test_warnings_and_bars_come_only_from_notices():
    direct = re.compile(r"warnings\.warn\(|from warnings import|\btqdm\b")
    assert [path.name for path, text in SOURCES.items() if direct.search(text)] == []


def test_every_warning_is_importable_from_the_package():
    raised = {
        ast.unparse(category)
        for text in SOURCES.values()
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "warn"
        for category in [*node.args[1:], *(keyword.value for keyword in node.keywords)]
    }
    assert "ReplacedColumnsWarning" in raised
    for name in raised:
        assert issubclass(getattr(qtabq, name), qtabq.QtabqWarning)
    assert raised <= set(qtabq.__all__)


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.mark.parametrize(
    ("stream", "asked", "shown"),
    [
        (io.StringIO, True, False),
        (Terminal, True, True),
        (Notebook, True, True),
        (Terminal, False, False),
    ],
)
def test_a_bar_shows_only_where_someone_watches(monkeypatch, stream, asked, shown):
    monkeypatch.setattr(sys, "stderr", stream())
    with progress_bar(2, "step", asked) as bar:
        bar.refresh()
    assert bool(sys.stderr.getvalue()) == shown
