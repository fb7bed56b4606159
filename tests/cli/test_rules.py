import numpy as np
import pandas as pd
import pytest

from qtabq.cli import main


@pytest.fixture
def sales(tmp_path):
    rng, rows = np.random.default_rng(0), 60
    table = pd.DataFrame({"store": np.resize([1, 2, 3], rows), "week": np.arange(rows) // 3})
    table["town"] = table["store"].map({1: "Ayr", 2: "Ely", 3: "Ayr"})
    table["unit price"], table["n"] = rng.integers(5, 99, rows), rng.integers(1, 9, rows)
    table["due"], table["member"] = table["unit price"] * table["n"], rng.integers(0, 2, rows)
    table["rebate"] = np.where((table["member"] == 1) & (table["n"] >= 3), table["n"] / 2, np.nan)
    table["gift"] = np.where((table["store"] < 3) & (rng.random(rows) < 0.5), "yes", "no")
    table.to_csv(tmp_path / "in.csv", index=False)
    return ["synthesize", str(tmp_path / "in.csv"), "-o", str(tmp_path / "out.csv"), "--seed", "0"]


def test_every_kind_of_rule_can_be_declared(sales):
    rules = "--unique store week --fixed-by town store --only-if rebate member=1 n=3.."
    rules += " --only-if gift=yes store=1 store=2 -n 300"
    assert main([*sales, *rules.split(), "--formula", "due", "`unit price` * n"]) == 0
    rows = pd.read_csv(sales[3])
    assert not rows.duplicated(["store", "week"]).any() and len(rows) == 300
    assert rows.eval("due == `unit price` * n and (town == 'Ely') == (store == 2)").all()
    assert rows.dropna().eval("member == 1 and n >= 3").all() and rows["rebate"].notna().any()
    assert set(rows["store"][rows["gift"] == "yes"]) == {1, 2}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--only-if rebate member", "OTHER=VALUE"),
        ("--only-if rebate", "condition maps"),
        ("--formula due n*", "Cannot read the formula"),
        ("--formula due price*n", "not among"),
    ],
)
def test_a_wrong_rule_is_explained(sales, capsys, words, message):
    assert main([*sales, *words.split()]) == 1
    assert message in capsys.readouterr().err
