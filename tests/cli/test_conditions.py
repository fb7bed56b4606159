import numpy as np
import pandas as pd
import pytest

import qtabq
from qtabq.cli import main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, n = np.random.default_rng(0), 400
    low, extra = rng.integers(0, 50, (2, n))
    columns = {
        "who": np.arange(n) // 4,
        "version": rng.choice(["3.1", "3.10", "beta"], n),
        "paid": rng.random(n) < 0.8,
        "low": low,
        "extra": extra,
        "high": low + extra,
    }
    pd.DataFrame(columns).to_csv("in.csv", index=False)


def written():
    return pd.read_csv("out.csv", dtype={"version": str})


def test_rules_subjects_and_conditions_reach_the_model():
    rules = "--sum high low extra --ordering low high --subject who"
    conditions = "--where version 3.10 beta --between low 10 20 --shares paid true=0.25 False=0.75"
    assert main(f"synthesize in.csv -o out.csv --save m {rules} {conditions}".split()) == 0
    rows, model = written(), qtabq.load("m")
    assert model.rules == [qtabq.Ordering("low", "high"), qtabq.Sum("high", ["low", "extra"])]
    assert model.subject == ["who"] and (rows.high == rows.low + rows.extra).all()
    assert set(rows.version) == {"3.10", "beta"} and rows.low.between(10, 20).all()
    assert (len(rows), rows.paid.sum()) == (400, 100)

    assert (
        main(
            ["sample", "m", "-o", "out.csv", "--between", "low", "40", "", "--where", "extra", "7"]
        )
        == 0
    )
    assert len(written().query("low >= 40 and extra == 7")) == 400
    given = pd.DataFrame({"version": ["3.10", "3.1"], "high": [12, 80]})
    given.to_csv("given.csv", index=False)
    assert main("sample m -o out.csv --conditions given.csv".split()) == 0
    assert written()[list(given)].equals(given)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--where payed true", "no column 'payed'"),
        ("--where paid", "one condition"),
        ("--where low 1 --between low 1 2", "one condition"),
        ("--shares paid 0.5", "VALUE=SHARE"),
        ("--conditions in.csv -n 3", "takes no -n"),
        ("--conditions out.csv", "named twice"),
    ],
)
def test_bad_conditions_are_refused_before_the_fit(options, message, capsys, monkeypatch):
    monkeypatch.delattr(qtabq.QuantumSynthesizer, "fit")
    assert main(f"synthesize in.csv -o out.csv {options}".split()) == 1
    assert message in capsys.readouterr().err
