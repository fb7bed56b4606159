from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import make_pipeline
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

from qtabq import QuantumSynthesizer, TabularQGAN

X, Y = make_classification(600, 4, n_redundant=0, weights=[0.93], class_sep=0.7, random_state=1)


def test_a_pipeline_finds_more_of_the_rare_class():
    balanced = make_pipeline(QuantumSynthesizer(random_state=0), LogisticRegression())
    recalls = [
        cross_val_score(model, X, Y, cv=2, scoring="recall", error_score="raise").mean()
        for model in (LogisticRegression(), balanced)
    ]
    assert recalls[1] > recalls[0] + 0.2


@pytest.mark.parametrize("strategy", ["auto", "minority", "not minority", {"Gentoo": 200}])
def test_classes_get_as_many_rows_as_from_imbalanced_learn(penguins, strategy):
    real = penguins.dropna().sample(frac=1, random_state=0)
    X, y = real[["island", "body_mass_g"]], real["species"].astype("category")
    rows, classes = QuantumSynthesizer(random_state=0).fit_resample(
        X, y, sampling_strategy=strategy
    )
    oracle = RandomOverSampler(sampling_strategy=strategy).fit_resample(X, y)[1]
    pd.testing.assert_series_equal(
        classes.value_counts(sort=False), oracle.value_counts(sort=False)
    )
    pd.testing.assert_frame_equal(rows[: len(X)], X.reset_index(drop=True))
    assert (rows["island"][classes == "Gentoo"] == "Biscoe").mean() > 0.97


@pytest.mark.parametrize(
    ("table", "column"),
    [(np.array, np.array), (list, list), (partial(pl.DataFrame, orient="row"), pl.Series)],
)
def test_the_given_types_come_back(table, column):
    given = table(X[:, :1].tolist()), column(Y.tolist())
    rows, classes = QuantumSynthesizer().fit_resample(*given, sampling_strategy=0.5)
    assert (type(rows), type(classes)) == tuple(map(type, given))
    assert len(rows) == len(classes) == int((Y == 0).sum() * 1.5)


def test_the_gan_resamples_and_keeps_its_settings():
    gan = TabularQGAN(depth=1, epochs=3, random_state=0)
    assert gan.fit_resample(X[:, :1] > 0, Y)[1].mean() == 0.5
    assert gan.columns is None and len(gan.history_) == 3


@pytest.mark.parametrize(
    ("y", "settings", "strategy", "message"),
    [
        (Y[1:], {}, "auto", "one class for each row"),
        (np.where(Y, np.nan, 0), {}, "auto", "no class at position"),
        (Y * 0, {}, "auto", "two or more"),
        (np.arange(600) < 2, {}, "auto", "class True has too few subjects"),
        (Y, {}, {0: 5}, "rows of the class 0"),
        (Y, {}, {7: 500}, "no class 7"),
        (Y, {}, 1.5, "up to 1"),
        (Y, {"epsilon": 1}, "auto", "real rows too"),
    ],
)
def test_bad_input_is_named(y, settings, strategy, message):
    with pytest.raises(ValueError, match=message):
        QuantumSynthesizer(**settings).fit_resample(X, y, sampling_strategy=strategy)
