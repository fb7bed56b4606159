"""The measures of histories against pandas, and the attack on whole histories."""

import numpy as np
import pandas as pd
import pytest

import qtabq
from tests.sequences.panels import cohort, fitted


@pytest.fixture(scope="module")
def real():
    return cohort(300)


def judged(real, synthetic):
    return qtabq.evaluate(real, synthetic, subject="patient", time="day")


def test_fresh_subjects_pass_and_dealt_rows_fail(real):
    report = judged(real, cohort(300, seed=1).sample(frac=1, random_state=0))
    fresh, dealt = (column for _, column in report.histories.summary.items())
    assert min(fresh["lengths"], fresh["gaps"]) > 0.9 > dealt["gaps"]
    assert fresh.filter(like="error").max() < 0.08 < dealt.filter(like="error").min()
    assert fresh["subject_detection_auc"] < 0.6
    assert dealt["subject_detection_auc"] > 0.95
    assert "Detection AUC of whole subjects" in repr(report)
    assert [ax.get_title() for ax in report.plot_histories(["marker"]).axes] == [
        "marker, real",
        "marker, synthetic",
    ]


def test_autocorrelation_and_variance_match_pandas(real):
    figures, ranks = (
        judged(real, real).histories.columns.loc["marker", "real"],
        real["marker"].rank(),
    )
    patients = ranks.groupby(real["patient"])
    assert figures["lag 4"] == pytest.approx(ranks.corr(patients.shift(4)))
    within = np.average(patients.var().fillna(0), weights=patients.size() - 1)
    assert figures["between"] == pytest.approx(1 - within / ranks.var())


def test_rows_of_strangers_are_seen(real):
    summary = judged(real, real.assign(patient=10_000 + real.index)).histories.summary["synthetic"]
    assert summary["lengths"] < 0.1
    assert summary["subject_detection_auc"] > 0.9
    assert qtabq.evaluate(real, real, subject=False).histories is None


@pytest.mark.parametrize("keys", ["new", "shuffled", "dropped", "kept"])
def test_the_notes_name_independent_rows_without_being_told_the_subject(real, keys):
    real = real.rename(columns={"patient": "patient_id"})
    rows = {
        "new": real.assign(patient_id=10_000 + real.index),
        "shuffled": real.assign(patient_id=real["patient_id"].sample(frac=1, random_state=0).array),
        "dropped": real.iloc[:, 1:].apply(np.random.default_rng(0).permutation),
        "kept": real,
    }[keys]
    said = " ".join(qtabq.evaluate(real, rows).notes)
    assert ("SequenceSynthesizer" in said) == (keys != "kept")


def test_the_audit_finds_copied_histories_whose_rows_are_all_common():
    rng = np.random.default_rng(0)
    train, holdout, fresh = (
        pd.DataFrame(rng.integers(3, size=(3000, 3))).assign(id=start + np.arange(3000) // 20)
        for start in (0, 1000, 2000)
    )
    copied = qtabq.audit(train.assign(id=fresh["id"]), train, holdout, subject="id")
    assert copied.leaks["attack"].tolist() == ["membership_from_histories"]
    assert "nearest synthetic history" in repr(copied)
    assert qtabq.audit(fresh, train, holdout, subject="id").verdict == "no leak found"


def test_a_sequence_model_lends_its_subject_and_time_and_passes(real):
    model, holdout = (
        fitted(real, "patient", "day"),
        cohort(300, seed=1).eval("patient = patient + 300"),
    )
    report = qtabq.audit(model, real, holdout)
    assert {"membership_from_scores", "membership_from_histories"} <= set(report.attacks.index)
    assert report.passed
    assert (
        "gaps"
        in qtabq.evaluate(real, model.sample(random_state=0), model=model).histories.summary.index
    )
