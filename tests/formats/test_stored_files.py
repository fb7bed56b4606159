"""What any release has stored must open in this one. Never rewrite a released version."""

import json
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import qtabq
from qtabq.hardware.ibm.journal import Journal
from qtabq.storage import read_document
from tests.formats.tables import FEW, MIXED, accounts, gan, invoices, orders, readings, temperatures
from tests.formats.write import FOLDER, MODELS, answers


@pytest.fixture(params=[1, 2, 3])
def folder(request, tmp_path):
    return shutil.copytree(Path(__file__).parent / f"v{request.param}", tmp_path / "stored")


before_version_3 = pytest.mark.parametrize("folder", [1, 2], indirect=True)


def expected(folder, name):
    return json.loads((folder / "expected.json").read_text())[name]


@before_version_3
@pytest.mark.parametrize("name", ["grown", "qgan", "tuned", "times"])
def test_synthesizers_give_the_same_probabilities(folder, name):
    model, table = qtabq.load(folder / f"{name}.qtabq"), readings() if name == "times" else orders()
    np.testing.assert_allclose(model.score_samples(table)[:20], expected(folder, name), atol=1e-7)
    rows = model.sample(200, random_state=0)
    as_fitted = {"note": object, "size": object, "weight": object}  # by pandas 2
    times = table.select_dtypes(["datetime", "datetimetz"])
    as_fitted |= {name: column.dt.as_unit("ns").dtype for name, column in times.items()}
    assert rows.dtypes.to_dict() == {name: as_fitted.get(name, table[name].dtype) for name in rows}
    assert np.isfinite(model.score_samples(rows)).all()
    assert (model.correction_ is not None) == (name == "tuned")


@before_version_3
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


@pytest.mark.parametrize("name", MODELS)
def test_models_of_version_3_give_the_same_answers(name):
    model, table = qtabq.load(FOLDER / f"{name}.qtabq"), MODELS[name][0]()
    stored = json.loads((FOLDER / f"{name}.json").read_text())
    assert np.isfinite(stored).sum() >= 15 and len(set(stored)) > 2
    np.testing.assert_allclose(answers(model, table), stored, atol=1e-6)
    if name != "kmeans":
        assert list(model.sample(20, random_state=0)) == list(table)


def test_models_of_version_3_keep_their_width_correction_and_guarantee():
    names = "wide", "wide_layered", "on_chip", "private"
    own, layered, on_chip, private = (qtabq.load(FOLDER / f"{name}.qtabq") for name in names)
    assert own.ansatz_.num_qubits == own.ansatz.num_qubits == 26 < layered.ansatz_.num_qubits
    assert len(on_chip.correction_.layout) == on_chip.ansatz_.num_qubits
    rows = private.sample(random_state=0)
    assert private.privacy_.epsilon == 20 and rows.groupby("sick")["ward"].nunique().eq(1).all()


def test_a_journal_and_a_study_of_version_3_keep_their_units_and_drift(tmp_path):
    folder = shutil.copytree(FOLDER, tmp_path / "stored")
    (job,) = qtabq.list_jobs(home=folder / "home").itertuples()
    assert 0 < job.resource_units < job.unit_budget == 3
    assert Journal("test", folder / "home").read().dry_runs
    cells = qtabq.stored_results("noise", store=folder / "studies")
    assert set(cells.loc[cells["factor"] == "drift", "corrected"]) == {False, True}


def test_every_storable_class_is_in_a_stored_file():
    """Otherwise a change to its fields could lock users' files, and no test would see it."""
    source = "".join(path.read_text("utf-8") for path in Path(qtabq.__file__).parent.rglob("*.py"))
    names = set(re.findall(r"^@storable\n(?:@.*\n)*class (\w+)", source, re.MULTILINE))
    files = filter(zipfile.is_zipfile, Path(__file__).parent.glob("v*/**/*.*"))
    stored = "".join(zipfile.Path(path, "header.json").read_text("utf-8") for path in files)
    missing = {name for name in names if f'{{"{name}": {{' not in stored}
    assert len(names) > 80 and missing == {"GanSettings"}  # of which only a hash is stored


def test_a_balance_of_version_3_adds_up():
    rows = qtabq.load(FOLDER / "balances.qtabq").sample(random_state=0)
    steps = rows.groupby("account")["balance"].diff().dropna()
    signed = rows["amount"].where(rows["kind"] == "in", -rows["amount"])
    np.testing.assert_allclose(steps, signed[steps.index])


def test_sequences_of_version_3_obey_their_rules():
    model = qtabq.load(FOLDER / "sequences.qtabq")
    rows = model.sample(random_state=0)
    assert (rows["visit"] == rows.groupby("patient").cumcount()).all()
    assert (rows["day"] < rows["end"]).all()
    assert rows.groupby("patient")["dose"].diff().min() == 0


def test_a_database_of_version_3_gives_valid_copies_that_obey_its_rules(tmp_path):
    copy = qtabq.load(Path(__file__).parent / "v3" / "database.qtabq").sample(random_state=0)
    qtabq.write_database(copy, tmp_path / "copy.db")
    assert len(copy["customers"]) == 60 and copy["categories"]["name"][0] == "tea"
    assert copy["customers"]["email"].str.endswith(".test").all()
    totals = copy["lines"].groupby("order")["amount"].sum()
    np.testing.assert_allclose(copy["orders"].set_index("id")["total"][totals.index], totals)
