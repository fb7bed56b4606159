"""What any release has stored must open in this one. Never rewrite the files beside this test."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import qtabq
from qtabq.hardware.ibm.journal import Journal
from qtabq.storage import read_document
from tests.formats.tables import FEW, MIXED, accounts, gan, invoices, orders, readings, temperatures
from tests.sequences.panels import stored_cohort


@pytest.fixture(params=[1, 2])
def folder(request, tmp_path):
    return shutil.copytree(Path(__file__).parent / f"v{request.param}", tmp_path / "stored")


def expected(folder, name):
    return json.loads((folder / "expected.json").read_text())[name]


@pytest.mark.parametrize("name", ["grown", "qgan", "tuned", "times"])
def test_synthesizers_give_the_same_probabilities(folder, name):
    model, table = qtabq.load(folder / f"{name}.qtabq"), readings() if name == "times" else orders()
    np.testing.assert_allclose(model.score_samples(table)[:20], expected(folder, name), atol=1e-7)
    rows = model.sample(200, random_state=0)
    assert rows.dtypes.equals(table.dtypes[rows.columns])
    assert np.isfinite(model.score_samples(rows)).all()
    assert (model.correction_ is not None) == (name == "tuned")


def test_k_means_gives_the_same_labels(folder):
    labels = qtabq.load(folder / "kmeans.qtabq").predict(orders()[["net", "tax"]])
    assert labels[:20].tolist() == expected(folder, "kmeans")


def test_sums_dummies_and_sentinels_of_version_2_hold():
    folder, table = Path(__file__).parent / "v2", accounts()
    model = qtabq.load(folder / "sums.qtabq")
    np.testing.assert_allclose(model.score_samples(table)[:20], expected(folder, "sums"), atol=1e-7)
    rows = model.sample(random_state=0)
    assert len(rows) == len(table) and (rows["closed"] == "9999-12-31").any()
    assert (rows[["saved", "spent", "fees"]].sum(axis=1) == 100).all()
    assert (rows.filter(like="is ").sum(axis=1) == 1).all()


def test_transforms_of_version_2_hold():
    model = qtabq.load(Path(__file__).parent / "v2" / "transforms.qtabq")
    rows = model.sample(random_state=0)
    np.testing.assert_allclose(rows["F"], 32 + 1.8 * rows["C"])
    np.testing.assert_allclose(rows["log"], np.log(rows["C"]))
    assert np.isfinite(model.score_samples(temperatures())).all()


@pytest.mark.parametrize("name", ["grown", "sums", "transforms"])
def test_rules_of_version_2_give_the_rows_that_they_gave(name):
    folder = Path(__file__).parent
    numbers = qtabq.load(folder / "v2" / f"{name}.qtabq").sample(500, random_state=0)
    sums = json.loads((folder / "sums_of_rows.json").read_text())[name]
    assert numbers[list(sums)].sum().to_dict() == pytest.approx(sums, rel=1e-12)


def test_rules_of_version_3_hold():
    model = qtabq.load(Path(__file__).parent / "v3" / "rules.qtabq")
    rows = model.sample(random_state=0)
    assert np.isfinite(model.score_samples(invoices())).all() and len(model.rules) == 4
    assert rows.eval("due == price * count and abs(share - paid / due) < 0.00501").all()
    assert rows["rebate"][rows["shop"] != "a"].isna().all()
    assert (rows["month"] == rows["day"].dt.month).all()
    assert not rows.duplicated(["shop", "day"]).any()


def test_routes_of_version_2_give_the_planned_circuit():
    folder, chip = Path(__file__).parent / "v2", qtabq.Device("fake_fez")
    model = qtabq.load(folder / "routed.qtabq")
    scores = model.score_samples(accounts())[:20]
    np.testing.assert_allclose(scores, expected(folder, "routed"), atol=1e-7)
    assert model.ansatz_.routes and chip.layout(model) == model.correction_.layout
    assert 0 < chip.resources(model).transpiled.two_qubit_gates <= 12


@pytest.mark.parametrize(("name", "columns"), [("kernel", MIXED), ("feature_map", ["net", "tax"])])
def test_clusterings_of_version_2_give_the_same_labels(name, columns):
    folder = Path(__file__).parent / "v2"
    labels = qtabq.load(folder / f"{name}.qtabq").predict(orders()[columns])
    assert labels[:20].tolist() == expected(folder, name)


def test_a_qiskit_circuit_of_version_2_gives_the_same_probabilities():
    folder = Path(__file__).parent / "v2"
    model, scores = qtabq.load(folder / "circuit.qtabq"), np.load(folder / "circuit-scores.npy")
    np.testing.assert_allclose(model.score_samples(orders()[FEW])[:20], scores, atol=1e-7)
    assert model.ansatz.num_parameters == len(model.angles_) == 21


def test_a_checkpoint_resumes(folder):
    history = gan(folder / "checkpoint.qtabq", 8).fit(orders()[FEW]).history_
    assert len(history) == 8 and history[:5].equals(qtabq.load(folder / "qgan.qtabq").history_)


def test_a_journal_lists_its_job_and_holds_its_shots(folder):
    jobs = qtabq.list_jobs(home=folder / "home")
    assert jobs["status"].tolist() == ["DONE"] and jobs["usage"].sum() > 0
    journal = Journal("test", folder / "home")
    assert journal.load_bits(journal.read().entries[0]).shape[1] >= 50
    (chip,) = journal.folder.glob("chip-*")
    assert read_document(chip, "calibration")[1]["chip"].num_qubits >= 4


def test_study_results_open(folder):
    assert qtabq.stored_results("sweep", store=folder / "studies")["score"].gt(0.9).tolist() == [
        True
    ]


def test_a_private_model_of_version_2_keeps_its_report():
    folder = Path(__file__).parent / "v2"
    model = qtabq.load(folder / "private.qtabq")
    scores = model.score_samples(orders())[:20]
    np.testing.assert_allclose(scores, json.loads((folder / "private.json").read_text()), atol=1e-7)
    report = model.privacy_
    assert (report.epsilon, report.delta, report.subject) == (20, 1e-6, ("note",))
    assert report.to_frame()["rho"].sum() == pytest.approx(report.rho)
    assert len(model.sample()) == report.rows and report.max_subject_rows == 2


def test_a_model_of_version_2_remembers_its_training_on_a_chip():
    model = qtabq.load(Path(__file__).parent / "v2" / "qgan_on_chip.qtabq")
    assert (model.trained_under_, model.used_simulator_) == ("fake_fez", True)
    assert model.history_["qpu_seconds"].iloc[-1] == 18
    assert model.score(orders()[FEW]) == pytest.approx(-1.4741102)


def test_a_study_of_version_2_names_its_methods_of_mitigation():
    cells = qtabq.stored_results("noise", store=Path(__file__).parent / "v2" / "studies")
    overheads = cells.groupby("mitigation")["overhead_shots"].agg(list).to_dict()
    assert overheads == {"decoupling + readout": [8000, 8000], "drop": [0, 0]}
    assert len(cells) == 6 and cells["score"].gt(0.8).all()


def test_sequences_of_version_3_give_the_same_probabilities_and_obey_their_rules():
    model = qtabq.load(Path(__file__).parent / "v3" / "sequences.qtabq")
    assert model.score_samples(stored_cohort()).mean() == pytest.approx(-10.371437, abs=1e-5)
    rows = model.sample(random_state=0)
    assert (rows["visit"] == rows.groupby("patient").cumcount()).all()
    assert (rows["day"] < rows["end"]).all()
    assert rows.groupby("patient")["dose"].diff().min() == 0


def test_a_database_of_version_3_gives_valid_copies_that_obey_its_rules(tmp_path):
    copy = qtabq.load(Path(__file__).parent / "v3" / "database.qtabq").sample(random_state=0)
    qtabq.write_database(copy, tmp_path / "copy.db")
    assert len(copy["customers"]) == 60 and copy["categories"]["name"][0] == "tea"
    totals = copy["lines"].groupby("order")["amount"].sum()
    np.testing.assert_allclose(copy["orders"].set_index("id")["total"][totals.index], totals)
