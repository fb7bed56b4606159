import subprocess
import sys

import pandas as pd
import pytest
from sklearn.datasets import load_iris

import qtabq
from qtabq.cli import main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, penguins):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("QTABQ_HOME", str(tmp_path / "home"))
    penguins.to_csv("in.csv", index=False)


def test_synthesize_is_the_api_and_a_saved_model_gives_more(capsys):
    assert main("synthesize in.csv -o out.csv --seed 3 --save m --target species".split()) == 0
    assert "Overall score" in capsys.readouterr().out
    model = qtabq.QuantumSynthesizer(target="species", random_state=3).fit(
        qtabq.read_table("in.csv")
    )
    pd.testing.assert_frame_equal(qtabq.read_table("out.csv"), model.sample(344, random_state=3))
    assert main("sample m -o more.parquet -n 7 --seed 1".split()) == 0
    pd.testing.assert_frame_equal(qtabq.read_table("more.parquet"), model.sample(7, random_state=1))


def test_the_user_is_told_of_replaced_columns(penguins, capsys):
    penguins.assign(tag=[f"bird {i}" for i in range(344)]).to_csv("in.tsv", sep="\t", index=False)
    assert main("synthesize in.tsv -o out.csv --model layered --columns tag sex".split()) == 0
    assert "['tag']. To keep one, declare it --categorical or --numeric." in capsys.readouterr().err


def test_a_note_names_the_option_that_keeps_a_rare_class(capsys):
    pd.DataFrame({"kind": ["a", "b"] * 30 + ["c"] * 2}).to_csv("in.csv", index=False)
    for option, is_kept in ([], False), (["--no-private"], True):
        assert main([*"synthesize in.csv -o out.csv -n 900 --seed 0".split(), *option]) == 0
        assert ("c" in set(pd.read_csv("out.csv")["kind"])) == is_kept
        assert ("or --no-private if" in capsys.readouterr().err) != is_kept


def test_cluster_writes_labels_a_report_and_a_plot(tmp_path, capsys):
    load_iris(as_frame=True).frame.to_csv("iris.csv", index=False)
    assert (
        main("cluster iris.csv -k 3 --truth target -o out.csv --plot p.png --seed 0".split()) == 0
    )
    assert "Adjusted Rand index: 0.7" in capsys.readouterr().out
    assert set(pd.read_csv("out.csv")["cluster"]) == {0, 1, 2}
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


def test_jobs_lists_nothing_before_any_run(capsys):
    assert main(["jobs"]) == 0
    assert capsys.readouterr().out == "No jobs.\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("synthesize in.csv -o in.csv", "would be overwritten"),
        ("synthesize in.csv -o out.csv --save in.csv", "would be overwritten"),
        ("synthesize in.csv -o nowhere/out.csv", "create the folder"),
        ("synthesize absent.csv -o out.csv", "absent.csv"),
        ("synthesize in.csv -o out.csv --columns beak", "no column 'beak'"),
        ("sample in.csv -o out.csv -n 1", "not a qtabq file"),
        ("cluster in.csv -k 3 --columns kind", "species"),
        ("jobs --cancel", "Name the run"),
    ],
)
def test_errors_are_one_line_and_lose_nothing(line, message, capsys, tmp_path):
    before = (tmp_path / "in.csv").read_bytes()
    assert main(line.split()) == 1
    assert message in capsys.readouterr().err
    assert (tmp_path / "in.csv").read_bytes() == before and not (tmp_path / "out.csv").exists()


def test_heavy_libraries_load_only_when_needed():
    script = """
import sys, qtabq, qtabq.cli
assert not {"numpy", "pandas"} & set(sys.modules)
table = qtabq.read_table("in.csv")
qtabq.QuantumSynthesizer().fit(table).sample(5)
print(*{"torch", "qiskit", "qiskit_aer", "sdmetrics", "matplotlib"} & set(sys.modules))
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.strip() == ""


@pytest.mark.parametrize("name", qtabq.__all__)
def test_every_public_name_exists(name):
    assert hasattr(qtabq, name)


def test_errors_name_the_commands_own_options(capsys, folder):
    pd.DataFrame({"day": ["01/02/2024", "03/04/2024"], "n": [1, 2]}).to_csv("d.csv", index=False)
    assert main("synthesize d.csv -o out.csv".split()) == 1
    assert "Pass --dayfirst or --no-dayfirst" in capsys.readouterr().err


def test_a_column_of_weights_sets_the_shares_and_is_not_written(penguins, capsys):
    penguins.assign(w=(penguins["species"] == "Chinstrap") * 3 + 1).to_csv("w.csv", index=False)
    assert main("synthesize w.csv -o out.csv -n 4000 --seed 0 --weights w".split()) == 0
    rows = pd.read_csv("out.csv")
    assert list(rows) == list(penguins)
    assert (rows["species"] == "Chinstrap").mean() == pytest.approx(4 * 68 / 548, abs=0.03)
    for options, cause in [
        ("wt", "'wt'"),
        ("sex", "must be numbers"),
        ("w --report", "unweighted"),
        ("w --model qgan", "--weights does not apply"),
    ]:
        assert main(f"synthesize w.csv -o bad.csv --weights {options}".split()) == 1
        assert cause in capsys.readouterr().err
