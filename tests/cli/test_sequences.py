import pandas as pd
import pytest

import qtabq
from qtabq.cli import main
from tests.sequences.panels import cohort, fitted


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cohort(150).to_csv("in.csv", index=False)


def test_histories_are_written_saved_and_judged(capsys):
    fit = "synthesize in.csv -o out.csv --subject patient --time day --seed 0 --save m --report"
    assert main(fit.split()) == 0
    assert "of 150 subjects" in (printed := capsys.readouterr().out)
    assert "Gaps in time" in printed
    assert main("sample m -o more.parquet -n 7 --seed 1 --where arm drug".split()) == 0
    model = fitted(qtabq.read_table("in.csv"), "patient", "day")
    expected = model.sample(7, conditions={"arm": "drug"}, random_state=1)
    pd.testing.assert_frame_equal(qtabq.read_table("more.parquet"), expected)
    assert main("evaluate in.csv out.csv --subject patient --time day".split()) == 0
    assert "Gaps in time" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [("--time day", "need --subject"), ("--time day --model qgan", "--time does not apply")],
)
def test_options_that_do_not_fit_are_named(capsys, options, message):
    assert main(f"synthesize in.csv -o out.csv {options}".split()) == 1
    assert message in capsys.readouterr().err
