import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal
from sklearn.datasets import make_blobs, make_circles
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import PowerTransformer, scale

from qtabq.clustering import choose_clustering
from qtabq.clustering.choosing import choose
from qtabq.clustering.choosing.likelihood import Yardstick

QUICK = {"n_init": 2, "random_state": 0}


def test_the_gain_is_a_ratio_of_classification_likelihoods():
    rng, labels = np.random.default_rng(0), (np.arange(6000) % 3 > 0).astype(int)
    numbers = rng.normal(size=(6000, 2)) @ [[1, 0.5], [0, 1]] + np.outer(labels, [2, -1])
    points = PowerTransformer().fit_transform(scale(numbers))

    def log_density(rows):
        return multivariate_normal(rows.mean(0), np.cov(rows.T)).logpdf(rows).sum()

    parts = sum(log_density(points[labels == c]) for c in (0, 1))
    entropy = -(np.log(1 / 3) + 2 * np.log(2 / 3)) / 3
    expected = (parts - log_density(points)) / 6000 - entropy
    assert Yardstick(numbers, []).gain(labels) == pytest.approx(expected, abs=0.02)
    # A category that names the cluster repays exactly what naming the cluster costs.
    assert Yardstick(numbers[:, :0], [labels]).gain(labels) == pytest.approx(0)


def test_gathering_the_rows_of_one_rating_gains_nothing():
    rng = np.random.default_rng(0)
    numbers = np.c_[rng.integers(3, size=2000), rng.normal(size=2000)]
    # Three uniform ratings fit three Gaussians no better than they fit one.
    assert Yardstick(numbers, []).gain(numbers[:, 0]) == pytest.approx(0, abs=0.1)


def test_the_number_of_clusters_is_found_on_a_sample_and_shown(monkeypatch):
    monkeypatch.setattr(choose, "_SAMPLE_ROWS", 200)
    rows, truth = make_blobs(600, n_features=4, centers=4, random_state=3)
    table = pd.DataFrame(rows).assign(kind=np.array(["a", "b"])[truth % 2])
    choice = choose_clustering(table, range(2, 7), scaling="minmax", **QUICK)
    assert choice.model.n_clusters == 4 and adjusted_rand_score(truth, choice.model.labels_) > 0.97
    assert choice.table["score"].idxmax() == choice.table["chosen"].idxmax()
    assert set(choice.table["scaling"]) == {"minmax"}
    assert "Chose 4 clusters" in str(choice) and "on 200 rows" in str(choice)
    assert "<img" in choice._repr_html_()


@pytest.mark.parametrize("setting", ["scaling", "encoding", "algorithm"])
def test_each_setting_is_chosen_where_it_matters(setting):
    rng, truth = np.random.default_rng(0), np.arange(240) % 2
    if setting == "scaling":  # long tails
        rows, expected = np.exp(rng.normal(4 * truth, 1, (3, 240)).T), "rank"
    elif setting == "encoding":  # clusters of one shape at every size
        shapes = np.array([[1, 0.6, 1], [0.6, 1, 0.6]])[truth] + rng.normal(0, 0.02, (240, 3))
        rows, expected = shapes * rng.uniform(0.1, 1, (240, 1)), "amplitude"
    else:
        (rows, truth), expected = (
            make_circles(240, noise=0.04, factor=0.4, random_state=0),
            "kernel",
        )
    choice = choose_clustering(
        rows, 2, **QUICK | ({"algorithm": "lloyd"} if setting == "encoding" else {})
    )
    assert getattr(choice.model, setting) == expected
    assert adjusted_rand_score(truth, choice.model.labels_) > 0.85
    assert len(choice.plot().axes[0].lines) == len(choice.table) + 1


def test_a_table_without_clusters_is_said_to_have_none():
    choice = choose_clustering(np.random.default_rng(0).normal(size=(200, 1)), [2, 3], **QUICK)
    assert set(choice.table["encoding"]) == {"angle"} and "single cluster" in str(choice)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "fake_fez"}, "takes no device"),
        ({"n_clusters": [0, 2]}, "n_clusters must be"),
        ({"n_clusters": 50}, "from 1 to 10"),
        ({"scaling": "log"}, "scaling must be one of"),
        ({"encoding": "hybrid"}, "needs two columns"),
    ],
)
def test_what_cannot_be_chosen_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        choose_clustering(np.linspace(0, 1, 10)[:, None], **options)
