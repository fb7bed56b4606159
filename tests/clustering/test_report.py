import io

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris, make_blobs
from sklearn.metrics import adjusted_rand_score, silhouette_score
from sklearn.preprocessing import minmax_scale

from qtabq.clustering import QuantumKMeans, cluster_report, report

IRIS, SPECIES = load_iris(return_X_y=True, as_frame=True)


def test_scores_are_scikit_learns_over_the_rows_of_known_class():
    model = QuantumKMeans(3, random_state=0).fit(IRIS)
    result = cluster_report(model, IRIS, SPECIES.mask(SPECIES.index < 10))
    assert result.ari == pytest.approx(adjusted_rand_score(SPECIES[10:], model.labels_[10:]))
    assert result.silhouette == pytest.approx(silhouette_score(minmax_scale(IRIS), model.labels_))
    assert f"Adjusted Rand index: {result.ari:.3f}" in str(result)
    assert list(result.sizes) == list(np.bincount(model.labels_))
    with pytest.raises(ValueError, match="truth must have one value per row"):
        cluster_report(model, IRIS, SPECIES[:5])


def test_a_long_table_is_sampled_and_says_so(monkeypatch):
    monkeypatch.setattr(report, "SAMPLE_ROWS", 500)
    rows, _ = make_blobs(2000, random_state=0, shuffle=False)
    model = QuantumKMeans(3, random_state=0).fit(rows)
    result = cluster_report(model, rows)
    assert "estimated from 500 rows" in str(result)
    assert result.silhouette == pytest.approx(
        silhouette_score(minmax_scale(rows), model.labels_), abs=0.03
    )


@pytest.mark.parametrize("width", [1, 2, 4])
def test_the_plot_shows_every_row_and_one_cluster_has_no_silhouette(width):
    table = IRIS.iloc[:, :width]
    result = cluster_report(QuantumKMeans(1).fit(table), table)
    assert np.isnan(result.silhouette) and result.ari is None
    assert len(result.plot().axes[0].collections[0].get_offsets()) == 150


def test_names_stay_text():
    names = ["<b>size</b>", r"$\nosuch$"]
    table = pd.DataFrame(IRIS.to_numpy()[:, :2], columns=names)
    result = cluster_report(QuantumKMeans(2, random_state=0).fit(table), table, names * 75)
    assert "&lt;b&gt;size" in result._repr_html_() and "<b>" not in result._repr_html_()
    figure = result.plot()
    figure.savefig(io.BytesIO())
    shown = [text.get_text() for text in figure.axes[1].get_legend().get_texts()]
    assert shown == [r"\$\nosuch\$", "<b>size</b>"]


def test_the_report_says_what_sets_each_cluster_apart():
    rng, rich = np.random.default_rng(0), np.arange(200) % 2 == 1
    table = pd.DataFrame(
        {
            "customer_id": np.arange(200),
            "income": rng.normal(30 + 60 * rich, 3),
            "noise": rng.normal(size=200),
            "plan": np.where(rich, "gold", rng.choice(["basic", "basic", "trial"], 200)),
            "since": pd.Timestamp("2020-01-01") + pd.to_timedelta(np.where(rich, 0, 400), "D"),
        }
    )
    model = QuantumKMeans(2, random_state=0).fit(table)
    result, cluster = cluster_report(model, table), model.labels_[1]
    traits = result.traits[result.traits["cluster"] == cluster].set_index("column")
    assert set(traits.index) == {"income", "plan", "since"}
    assert traits.at["income", "in_cluster"] == pytest.approx(table["income"][rich].mean())
    text = " ".join(str(result).split())
    assert "plan is gold (100% against 50%)" in text and "income is high" in text
    assert "since is early (2020-01-01" in text and "['customer_id']" in text
    assert result.centres.at[cluster, "plan"] == "gold" and "<img" in result._repr_html_()
    gappy = table.assign(income=table["income"].mask(table.index < 20))
    assert "estimates" in str(cluster_report(model, gappy)) and "estimates" not in text


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_after_a_fit_on_a_device_the_measured_labels_are_scored():
    from qtabq import Device

    model = QuantumKMeans(3, device=Device("aer"), shots=2, random_state=0).fit(IRIS)
    assert (model.labels_ != model.predict(IRIS)).any()
    result = cluster_report(model, IRIS, SPECIES)
    assert result.ari == pytest.approx(adjusted_rand_score(SPECIES, model.labels_)) and result.notes
    other = cluster_report(model, IRIS[::-1], SPECIES[::-1])
    assert other.ari == pytest.approx(adjusted_rand_score(SPECIES, model.predict(IRIS)))
    assert not other.notes


def test_shots_without_a_device_are_pointed_out():
    with pytest.warns(match="This fit was exact"):
        QuantumKMeans(3, shots=1).fit(IRIS)
