from pathlib import Path

import pandas as pd
import pytest

import qtabq
from qtabq.cli import main
from tests.evaluation.tables import related, visits


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["train", "holdout", "fresh"]):
        related(150, seed).to_csv(f"{name}.csv", index=False)


def test_evaluate_prints_the_report_and_writes_its_page(capsys):
    line = "evaluate train.csv fresh.csv --holdout holdout.csv --target y -o page.html"
    assert main(line.split()) == 0
    train, fresh, holdout = (qtabq.read_table(f"{n}.csv") for n in ("train", "fresh", "holdout"))
    report = qtabq.evaluate(train, fresh, holdout=holdout, target="y")
    assert capsys.readouterr().out == f"{report}\n"
    assert Path("page.html").read_text("utf-8").count("<img") == 3


def test_labels_match_though_one_file_holds_only_digits(capsys):
    pd.DataFrame({"cars": ["1", "2", "many", "many"] * 20}).to_csv("a.csv", index=False)
    pd.DataFrame({"cars": ["1", "2"] * 20}).to_csv("b.csv", index=False)
    assert main("evaluate a.csv b.csv".split()) == 0
    assert capsys.readouterr().out.split("Overall score")[1].split()[0] == "0.500"


def test_audit_says_by_its_exit_code_whether_rows_leak(capsys):
    assert main("audit fresh.csv train.csv holdout.csv".split()) == 0
    assert main("audit train.csv train.csv holdout.csv".split()) == 3
    assert "Privacy audit: leak" in capsys.readouterr().out


def test_split_synthesize_and_audit_a_saved_model(capsys):
    visits(120, 0).to_csv("in.csv", index=False)
    assert main("split in.csv a.csv b.parquet --subject patient".split()) == 0
    assert main("synthesize a.csv -o out.csv --save model --seed 0".split()) == 0
    assert main("audit model a.csv b.parquet -n 500".split()) == 0
    printed = capsys.readouterr().out
    assert "500 synthetic rows, against 90 training subjects (members) and 30" in printed
    assert "membership from scores" in printed


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("evaluate train.csv fresh.csv -o fresh.csv", "would be overwritten"),
        ("audit fresh.csv train.csv holdout.csv -o holdout.csv", "would be overwritten"),
        ("split fresh.csv a.csv a.csv", "would be overwritten"),
        ("evaluate train.csv fresh.csv --target z", "no column 'z'"),
        ("audit absent train.csv holdout.csv", "absent"),
    ],
)
def test_errors_lose_nothing(line, message, capsys):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert main(line.split()) == 1
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
