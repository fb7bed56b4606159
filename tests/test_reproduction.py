import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import minmax_scale

from benchmarks import ansatz_comparison, datasets, reproduce_kmeans, reproduce_qgan
from benchmarks.reproduce_tables import DESIGNS, paper_table
from qtabq.ansatz import as_ansatz
from qtabq.circuits import AnsatzProgram

KINDS = ["EMERGENCY"] * 119 + ["ELECTIVE"] * 8 + ["URGENT"] * 2


@pytest.fixture(autouse=True)
def _no_data_and_no_extras(monkeypatch, tmp_path):
    monkeypatch.setenv("QTABQ_DATA", str(tmp_path / "data"))  # empty, and so nothing is downloaded
    for package in "sdv", "xgboost":
        monkeypatch.setitem(sys.modules, package, None)


def write_mimic(folder, kinds=KINDS, headers=str.lower):
    """Write 100 made-up patients and their stays. The first is over 89, as MIMIC stores that."""
    rng, rows = np.random.default_rng(0), len(kinds)
    born = [f"{year}-01-01 00:00:00" for year in [1850, *rng.integers(2070, 2130, 99)]]
    times = [f"2150-06-01 {m // 60:02}:{m % 60:02}:00" for m in rng.integers(1440, size=rows)]
    files = {
        "PATIENTS": {"subject_id": range(100), "gender": ["F", "M"] * 50, "dob": born},
        "ADMISSIONS": {
            "subject_id": np.arange(rows) % 100,
            "admittime": times,
            "admission_type": kinds,
        },
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, columns in files.items():
        table = pd.DataFrame(columns).rename_axis("row_id").reset_index()
        table.rename(columns=headers).to_csv(folder / f"{name}.csv", index=False)
    return folder


def quick(command, folder, *arguments):
    return command.main(["--quick", "--store", str(folder / "store"), *map(str, arguments)])


def stored(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*.cell")}


def test_table_3_has_the_papers_circuits_and_ablations(tmp_path, capsys):
    results = quick(reproduce_qgan, tmp_path)
    printed = capsys.readouterr().out
    assert "Quick mode" in printed
    assert printed.count("generated stand-in") == 4
    assert "in the paper" not in printed

    circuits = results.dropna(subset="layout")
    sizes = circuits.groupby(["table", "variant"])[["layout", "parameters"]].agg(set)
    for key, (layout, angles) in {
        ("adult10", "Table 3"): ("n6,c4", 80),
        ("adult15", "Table 3"): ("n5,c6,c4", 92),
        ("mimic10", "Table 3"): ("n7,c3", 88),
        ("mimic15", "Table 3"): ("n12,c3", 37),
        ("adult10", "non-Boolean"): ("n5,c4,c2", 76),
        ("adult10", "Unique-Row-Index"): ("n8", 88),
        ("adult15", "depth 1"): ("n5,c6,c4", 23),
    }.items():
        assert sizes.loc[key].tolist() == [{layout}, {angles}]
    table_3 = results[results["variant"] == "Table 3"].set_index(["table", "model"])
    assert table_3[["score", "overlap", "downstream", "budget"]].notna().all(axis=None)
    for score in "joint_total_variation", "downstream":
        found = table_3.loc["adult15", score]
        assert found["circuit by likelihood"] < found["shuffled columns"] - 0.1


def test_table_3_resumes_and_never_reuses_other_rows(tmp_path, capsys):
    arguments = "--tables", "mimic10", "--mimic", write_mimic(tmp_path / "files")
    first = quick(reproduce_qgan, tmp_path, *arguments)
    assert set(first["layout"].dropna()) == {"n7,c3"}  # though only two stays are urgent
    files = stored(tmp_path)
    pd.testing.assert_frame_equal(quick(reproduce_qgan, tmp_path, *arguments), first)
    assert stored(tmp_path) == files

    min(files).unlink()
    resumed = quick(reproduce_qgan, tmp_path, *arguments)
    assert "Computed 1 of 5" in capsys.readouterr().out
    pd.testing.assert_frame_equal(resumed.drop(columns="seconds"), first.drop(columns="seconds"))

    write_mimic(tmp_path / "files", KINDS[::-1])
    quick(reproduce_qgan, tmp_path, *arguments)
    assert "Computed 5 of 5" in capsys.readouterr().out


def test_mimic_is_read_from_the_demo_or_the_full_release(tmp_path):
    write_mimic(tmp_path / "data" / "mimic3_demo")
    demo, source = paper_table("mimic15", mimic=None, quick=False)
    assert "open MIMIC-III demo" in source
    pd.testing.assert_frame_equal(demo, datasets.load("mimic15"))
    assert demo["age"][0] == 63
    assert demo["age"].nunique() > 30  # an age of 300 has not squeezed the others together

    full = write_mimic(tmp_path / "full", [*KINDS, "NEWBORN"], str.upper)
    table, source = paper_table("mimic15", mimic=full, quick=False)
    assert source == f"the files in {full}"
    pd.testing.assert_frame_equal(table, demo)


def test_privacy_would_change_the_demos_layout_but_not_its_angle_count(tmp_path):
    table, _ = paper_table("mimic10", mimic=write_mimic(tmp_path), quick=True)
    model = reproduce_qgan.circuits(DESIGNS["mimic10"], quick=True)["circuit by likelihood"]
    ansatz = model.set_params(private=True, progress=False, random_state=0).fit(table).ansatz_
    assert (ansatz.layout, ansatz.num_angles) == ("n8", 88)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--mimic", "nowhere"], "ADMISSIONS.csv"),
        (["--mimic", "two_kinds"], "3 labels in 'admission_type'"),
        (["--mimic", "renamed"], "['dob']"),
        (["--peers", "CTGAN"], "sdv is missing"),
        (["--peer-epochs", "0"], "at least 1"),
    ],
)
def test_bad_input_is_refused_before_any_work(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    write_mimic(tmp_path / "two_kinds", KINDS[:-2])
    write_mimic(tmp_path / "renamed", headers=lambda name: name.replace("dob", "born"))
    with pytest.raises(SystemExit):
        quick(reproduce_qgan, tmp_path, *arguments)
    assert message in capsys.readouterr().err
    assert not stored(tmp_path)


def test_kmeans_tables_match_the_paper_and_resume(tmp_path, capsys):
    results = quick(reproduce_kmeans, tmp_path)
    printed = capsys.readouterr().out
    assert "Quick mode: 3 seeds on iris, wine, penguins" in printed
    assert "Table 5, penguins" in printed
    iris = results.query("table == 'iris' and settings == 'paper'").set_index("method")
    assert iris.loc["hybrid", "ari"].max() == pytest.approx(0.8857, abs=1e-4)
    assert iris.loc["hybrid", "silhouette"].max() == pytest.approx(0.4821, abs=1e-4)
    rows, classes = load_iris(return_X_y=True)
    found = [KMeans(3, n_init=1, random_state=s).fit_predict(minmax_scale(rows)) for s in range(3)]
    expected = [adjusted_rand_score(classes, labels) for labels in found]
    assert iris.loc["scikit-learn", "ari"].tolist() == pytest.approx(expected)

    files = stored(tmp_path)
    quick(reproduce_kmeans, tmp_path)
    assert stored(tmp_path) == files
    quick(reproduce_kmeans, tmp_path, "--seeds", 4)
    assert "Computed 24 of 96" in capsys.readouterr().out


def test_a_failed_fit_stops_the_report(tmp_path, monkeypatch):
    def broken(*_):
        raise RuntimeError("out of memory")

    monkeypatch.setattr(KMeans, "fit_predict", broken)
    with pytest.warns(UserWarning), pytest.raises(SystemExit, match=r"6 cells failed.*memory"):
        quick(reproduce_kmeans, tmp_path, "--tables", "iris")


def test_the_ansatz_comparison_gives_every_circuit_the_same_two_qubit_gates():
    rivals = ansatz_comparison.rivals("n6,c4", 4).values()
    circuits = [AnsatzProgram(as_ansatz(each)).template().circuit for each in rivals]
    assert [circuit.num_qubits for circuit in circuits] == [10, 8, 8, 10]
    assert {circuit.num_nonlocal_gates() for circuit in circuits} == {75}
