"""The package's layers, and what its public names show to editors and to `help`."""

import ast
import inspect
import pkgutil
import re
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
from numpydoc.docscrape import NumpyDocString

import qtabq

ROOT = Path(__file__).parents[1]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "qtabq").rglob("*.py")
}


def imports(path):
    """Yield the modules that a file imports, also inside functions and for type checkers."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module in MODULES:
            for name in node.names:
                inner = f"{node.module}.{name.name}"
                yield inner if inner in MODULES else node.module


GRAPH = {name: set(imports(path)) for name, path in MODULES.items()}


def test_no_imports_form_a_circle():
    assert set(TopologicalSorter(GRAPH).static_order()) == set(MODULES)


def test_no_two_classes_share_a_name():
    source = "".join(path.read_text("utf-8") for path in MODULES.values())
    names = Counter(re.findall(r"^class ([A-Z]\w*)", source, re.MULTILINE))
    assert [name for name, count in names.items() if count > 1] == []


def test_a_package_imports_only_those_listed_before_it():
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    cells = re.findall(r"^\| (`[a-z_`, ]+) \|", page, re.MULTILINE)
    rank = {name: k for k, name in enumerate(re.findall(r"\w+", " ".join(cells)))}
    for module, used in GRAPH.items():
        if module not in ("qtabq", "qtabq.__main__"):
            above = [
                x for x in used - {"qtabq"} if rank[x.split(".")[1]] > rank[module.split(".")[1]]
            ]
            assert not above, module


def test_importing_the_package_loads_no_library():
    code = "import sys, qtabq; sys.exit(bool({'numpy', 'pandas', 'qiskit'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0
    with pytest.raises(AttributeError, match="Nonsense"):
        _ = qtabq.Nonsense


RELEASED_IMPORTS = {
    "ansatz": "Ansatz Register Rotation",
    "circuits": "AnsatzProgram Program run_two_qubit_count shift_rule two_qubit_count",
    "clustering": "encoding_resources plot_encoding_resources",
    "evaluation": "Scorer detection_auc joint_total_variation nearer_to_training overall_score "
    "shuffle_columns",
    "hardware": "Device",
    "storage": "added",
    "studies.scaling": "scaling_report",
    "studies.scaling_families": "layered_families",
    "synthesis": "Synthesizer valid_values",
    "table": "infer",
}


@pytest.mark.parametrize("package", RELEASED_IMPORTS)
def test_what_a_released_manual_imports_stays_where_it_was(package):
    for name in RELEASED_IMPORTS[package].split():
        assert callable(pkgutil.resolve_name(f"qtabq.{package}:{name}"))


def is_documented_call(thing):
    return callable(thing) and not (inspect.isclass(thing) and issubclass(thing, Exception))


@pytest.mark.parametrize(
    "name", [n for n in qtabq.__all__ if is_documented_call(getattr(qtabq, n))]
)
def test_a_public_name_documents_each_parameter_and_has_an_example(name):
    thing = getattr(qtabq, name)
    doc = NumpyDocString(inspect.getdoc(thing))
    assert all(entry.type for entry in doc["Parameters"] if entry.name.isidentifier())
    described = {n.strip(" *") for entry in doc["Parameters"] for n in entry.name.split(",")}
    assert described == set(inspect.signature(thing).parameters)
    assert doc["Examples"]
