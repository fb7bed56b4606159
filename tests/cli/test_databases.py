import numpy as np
import pandas as pd
import pytest

import qtabq
from qtabq.cli import main
from tests.database.conftest import new_postgres  # noqa: F401
from tests.relational.shop import people_and_visits, shop


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    qtabq.write_database(shop(60), "shop.sqlite")


def test_a_database_is_split_copied_evaluated_and_audited(capsys):
    for command in [
        "split shop.sqlite train.db holdout --share 0.5",
        "synthesize train.db -o copy.sqlite --reference categories --save m --seed 0 --fake",
        "sample m -o more --scale 2",
        "evaluate train.db copy.sqlite -o report.html",
        "audit m train.db holdout",
    ]:
        assert main(command.split()) == 0, capsys.readouterr().err
    out = capsys.readouterr().out
    assert (
        "lines.price = products.price" in out and "Children per parent" in out and "no leak" in out
    )
    assert len(qtabq.read_database("more")["customers"]) == 60
    assert qtabq.read_database("copy.sqlite")["categories"]["name"].tolist()[0] == "tea"


def test_a_server_takes_the_copy(new_postgres, capsys):  # noqa: F811
    url = new_postgres()
    command = ["synthesize", "shop.sqlite", "--tables", "customers", "-o", f"{url}&password=hush"]
    assert [main(command), main(command), main([*command, "--replace"])] == [0, 1, 0]
    assert "hush" not in "".join(capsys.readouterr())
    assert len(qtabq.read_database(url)["customers"]) == 60


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("synthesize shop.sqlite -o sqlite:///shop.sqlite --replace", "named twice"),
        ("synthesize shop.sqlite -o a.db --save shop.sqlite", "named twice"),
        ("synthesize shop.sqlite -o a.csv", "one table"),
        ("synthesize shop.sqlite -o a.db -n 5", "--rows is for one table"),
        ("synthesize shop.sqlite -o a.db --numeric price", "TABLE.COLUMN"),
        ("synthesize shop.sqlite -o a.db --bounds lines.price 0 9", "--bounds needs --epsilon"),
        ("synthesize shop.sqlite -o a.db --link orders customers", "TABLE COLUMN PARENT"),
        ("synthesize in.csv -o a.csv --scale 2", "--scale is for a database"),
        ("synthesize in.csv -o sqlite://me:hush@/a.db", "A URL names a database"),
    ],
)
def test_a_wrong_command_is_refused_before_any_work(command, cause, capsys, tmp_path):
    assert main(command.split()) == 1
    error = capsys.readouterr().err
    assert cause in error and "hush" not in error
    assert [path.name for path in tmp_path.iterdir()] == ["shop.sqlite"]


@pytest.mark.parametrize("place", ["clinic.db", "clinic"])
def test_epsilon_reads_cells_as_they_are_stored(place, capsys):
    qtabq.write_database(people_and_visits(3000), place)
    assert set(
        qtabq.read_database(place, infer=False)["patients"].dtypes.map(lambda x: x.kind)
    ) <= set("OU")
    assert main(f"synthesize {place} -o copy.db --epsilon 5 --reference wards".split()) == 0, (
        capsys.readouterr().err
    )
    copy = qtabq.read_database("copy.db")
    assert copy.violations().empty and len(copy["visits"]) == pytest.approx(5100, rel=0.2)
    assert set(copy["visits"]["ward"].dropna()) >= {"A", "B"}


def test_public_bounds_and_labels_reach_their_tables(capsys):
    row = np.arange(600)
    people = pd.DataFrame({"id": row, "age": 20 + row % 60, "stage": 1 + row % 3})
    qtabq.write_database(qtabq.Database({"people": people}, keys={"people": "id"}), "clinic.db")
    public = "--bounds people.age 40 50 --labels people.stage 1 2"
    assert main(f"synthesize clinic.db -o copy.db --epsilon 20 {public}".split()) == 0
    copy = qtabq.read_database("copy.db")["people"]
    assert copy["age"].between(40, 50).mean() > 0.9 and set(copy["stage"].dropna()) == {1, 2}
    assert copy["stage"].notna().mean() > 0.5 and "in 1 table to" in capsys.readouterr().out
