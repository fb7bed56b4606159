import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from qtabq.evaluation import evaluate
from tests.evaluation.tables import related

REAL, SYNTHETIC, HOLDOUT = related(300, 0), related(200, 1), related(250, 2)


def test_a_pipeline_scores_as_it_does_in_scikit_learn():
    model = make_pipeline(make_column_transformer(("passthrough", ["y"])), LogisticRegression())
    scores = evaluate(REAL, SYNTHETIC, target="flag", holdout=HOLDOUT, estimator=model).downstream
    assert not hasattr(model[-1], "coef_")
    for table, accuracy, auc in [
        (REAL, scores.real, scores.real_auc),
        (SYNTHETIC, scores.synthetic, scores.synthetic_auc),
    ]:
        model.fit(table, table["flag"])
        assert accuracy == pytest.approx(model.score(HOLDOUT, HOLDOUT["flag"]))
        assert auc == pytest.approx(
            roc_auc_score(HOLDOUT["flag"], model.decision_function(HOLDOUT))
        )
    assert scores.gap == abs(scores.real - scores.synthetic)
    assert (scores.held_out, scores.test_rows) == (True, 250)


@pytest.mark.parametrize(
    ("target", "estimator", "metric", "has_auc"),
    [
        ("flag", None, "accuracy", True),
        ("flag", LinearSVC(), "accuracy", True),
        ("size", None, "accuracy", False),
        ("size", RandomForestClassifier(10), "accuracy", False),
        ("y", None, "R²", False),
        ("y", LinearRegression(), "R²", False),
    ],
)
def test_good_rows_beat_shuffled_ones_despite_missing_values(target, estimator, metric, has_auc):
    real = REAL.mask(np.random.default_rng(0).random(REAL.shape) < 0.05)
    report = evaluate(real, SYNTHETIC, target=target, estimator=estimator)
    scores = report.downstream
    assert (scores.metric, scores.synthetic_auc is not None) == (metric, has_auc)
    assert scores.gap < 0.15
    assert scores.synthetic > scores.shuffled + 0.15
    assert not scores.held_out
    assert "real rows that the generator has seen" in " ".join(report.notes)


def test_the_real_score_is_not_tested_on_its_training_rows():
    noise = REAL.assign(flag=np.random.default_rng(0).random(300) < 0.5)
    scores = evaluate(noise, noise, target="flag", estimator=RandomForestClassifier(30)).downstream
    assert scores.real < 0.7 < scores.synthetic


def test_a_sample_of_one_class_predicts_that_class():
    scores = evaluate(REAL, SYNTHETIC.assign(flag=True), target="flag", holdout=HOLDOUT).downstream
    assert (scores.synthetic, scores.synthetic_auc) == (HOLDOUT["flag"].mean(), 0.5)


def test_a_few_whole_numbers_are_classes():
    real = REAL.assign(grade=np.digitize(REAL["x"], [-1, 1]) * 5)
    scores = evaluate(real, real.assign(grade=real["grade"] + 0.1), target="grade").downstream
    assert scores.metric == "accuracy"
    assert scores.synthetic > 0.95
