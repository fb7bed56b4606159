import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

from qtabq import Ansatz, Device, QuantumKMeans, QuantumSynthesizer, TabularQGAN
from qtabq.evaluation import overall_score
from qtabq.studies.sweeps import expand, sweep
from qtabq.training.adversarial.trainer import GanTrainer
from tests.hardware.standin import stand_in
from tests.studies.cells import blobs, weather

TABLE = weather()
QUICK = QuantumSynthesizer(ansatz="layered", restarts=1, steps=40, depth=1)


def quick(model=QUICK, table=TABLE, grid=None, **options):
    usual = {"seeds": 2, "samples": 4000, "store": False, "progress": False}
    return sweep(model, table, grid or {"depth": [1, 3]}, **usual | options)


def test_the_paper_grid_is_table_2():
    settings = pd.DataFrame(
        {name: choice.value for name, choice in setting.items()}
        for setting in expand(TabularQGAN(), "paper", 5)
    )
    assert len(settings.drop_duplicates()) == 72
    assert {name: set(column) for name, column in settings.items()} == {
        "depth": {1, 2, 3, 4},
        "batch_size": {0.1, 0.2},
        "generator_rate": {0.05, 0.1, 0.2},
        "discriminator_rate": {0.05, 0.1, 0.2},
        "generator_loss": {"paper"},
        "epochs": {3000},
        "patience": {None},
    }


@pytest.mark.parametrize("stored", [True, False])
def test_the_best_model_is_the_best_seed_of_the_best_mean(tmp_path, stored):
    report = quick(store=stored and tmp_path, rank_by="joint_total_variation")
    rows = report.table
    depth = rows.groupby("depth")["joint_total_variation"].mean().idxmin()
    best = rows[rows["depth"] == depth].nsmallest(1, "joint_total_variation").iloc[0]
    direct = clone(QUICK).set_params(depth=depth, random_state=best["seed"]).fit(TABLE)
    assert report.best_settings == {"depth": depth}
    np.testing.assert_array_equal(report.best_model.angles_, direct.angles_)
    sample = direct.sample(4000, random_state=5)
    assert best["score"] == pytest.approx(overall_score(TABLE, sample), abs=0.02)
    assert best["score"] > best["baseline_score"]


def test_only_changed_cells_are_computed(tmp_path):
    changed = TABLE.assign(wet=np.r_[~TABLE["wet"][:1], TABLE["wet"][1:]])
    calls = [
        ({}, 4),
        ({}, 0),
        ({"seeds": [1, 7]}, 2),
        ({"grid": [{"depth": [3]}, {"depth": 2}]}, 2),
        ({"model": clone(QUICK).set_params(steps=5)}, 4),
        ({"table": changed}, 4),
        ({"test": changed}, 4),
        ({"samples": 100}, 4),
    ]
    assert [quick(store=tmp_path, **given).computed for given, _ in calls] == [n for _, n in calls]


def test_a_bad_setting_fails_alone_and_is_shown():
    with pytest.warns(UserWarning, match="2 of 4 cells failed"):
        report = quick(grid={"wiring": ["star", "<b>$ring$"]})
    assert report.failures["wiring"].tolist() == ["<b>$ring$"] * 2
    assert "wiring must be one of" in repr(report)
    assert "&lt;b&gt;$ring$" in (html := report._repr_html_()) and "<b>" not in html
    assert report.best_settings == {"wiring": "star"}


def test_an_interrupted_fit_stops_the_sweep_and_is_not_stored(tmp_path, monkeypatch):
    model = TabularQGAN(epochs=5, checkpoint=tmp_path / "shared")
    run_epoch, epochs = GanTrainer.run_epoch, iter(range(100))

    def interrupted(self, state):
        if next(epochs) == 7:
            raise KeyboardInterrupt
        return run_epoch(self, state)

    monkeypatch.setattr(GanTrainer, "run_epoch", interrupted)
    with pytest.raises(KeyboardInterrupt):
        quick(model, store=tmp_path)
    assert sorted(path.suffix for path in tmp_path.rglob("*.*")) == [".cell", ".qtabq"]
    report = quick(model, store=tmp_path)
    assert (report.computed, set(report.table["stop_reason"])) == (3, {"epochs"})
    assert not model.checkpoint.exists()


def test_fits_are_scored_on_each_chip_and_plotted_by_depth_and_encoding():
    noisy = Device("line", num_qubits=8)
    noisy = noisy.replace(noise=noisy.noise.scaled(10))
    grid = {"depth": [1, 2], "encoding": ["boolean", "one-hot"]}
    report = quick(grid=grid, score_on=["exact", noisy], seeds=1)
    scores = report.table.pivot(index=list(grid), columns="scored_on", values="score")
    assert (scores["line"] < scores["exact"]).all() and report.computed == 4
    by_depth, by_encoding = report.plot(by=["depth", "encoding"]).axes
    assert [label.get_text() for label in by_encoding.get_xticklabels()] == grid["encoding"]
    drawn = by_depth.containers[0].lines[0].get_ydata()
    np.testing.assert_allclose(drawn.astype(float), scores["exact"].groupby("depth").mean())


def test_values_that_print_alike_are_told_apart():
    circuits = [Ansatz.layered("n3,c3", wiring=wiring) for wiring in ("star", "chain")]
    assert len(quick(grid={"ansatz": circuits}, seeds=1).summary) == 2
    named = quick(grid={"ansatz": dict(zip("ab", circuits, strict=True))}, seeds=1)
    assert named.table["ansatz"].tolist() == ["a", "b"]
    assert named.best_settings["ansatz"] in circuits


def test_k_means_is_ranked_by_its_labels_and_stores_no_row(tmp_path):
    rows, truth = blobs()
    grid = {"n_clusters": np.arange(2, 5)}
    report = quick(QuantumKMeans(), rows, grid, labels=truth, store=tmp_path)
    assert report.best_settings == {"n_clusters": 3}
    assert adjusted_rand_score(truth, report.best_model.labels_) == report.summary["ari"][0] == 1
    assert quick(QuantumKMeans(), rows, grid).best_settings == {"n_clusters": 3}
    members = {name for f in tmp_path.rglob("*.*") for name in zipfile.ZipFile(f).namelist()}
    assert members == {"header.json"}


def test_fits_on_hardware_share_one_budget_in_this_process(tmp_path):
    with stand_in(tmp_path) as ibm:
        device = ibm.device(max_qpu_seconds=12)  # on one column, no chip beats shuffling
        model = TabularQGAN(depth=1, epochs=1, batch_size=16, device=device, allow_noisy=True)
        with pytest.warns(UserWarning, match="cells failed.*BudgetError"):
            report = quick(model, TABLE[["wet"]], {"depth": [1]}, seeds=8, n_jobs=2, store=True)
        assert 0 < len(ibm.jobs) == 8 - len(report.failures) < 8
        assert ibm.billed <= 12
        assert report.best_model.stop_reason_ == "epochs"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"grid": {"deep": [1]}}, "cannot vary 'deep'"),
        ({"grid": {"random_state": [1]}}, "seeds="),
        ({"grid": {"depth": []}}, "depth needs at least one value"),
        ({"grid": "table 2"}, "grid must be 'paper'"),
        ({"grid": {"depth": range(1, 999), "steps": range(1, 999)}}, "over the limit"),
        ({"seeds": 0}, "seeds must be"),
        ({"rank_by": "ari"}, "rank_by must be"),
        ({"labels": [1]}, "labels= is for QuantumKMeans"),
        ({"test": TABLE[["wet"]]}, "test needs the columns"),
        ({"model": QuantumKMeans(2), "table": blobs()[0], "grid": {"tol": 0}, "labels": [1]}, "36"),
    ],
)
def test_bad_input_is_refused_before_any_work(tmp_path, given, message):
    with pytest.raises(ValueError, match=message):
        quick(store=tmp_path, **given)
    assert not list(tmp_path.iterdir())


def test_the_best_setting_is_the_best_on_the_chip():
    from qtabq import Noise

    chip = Device("line", num_qubits=6, noise=Noise.uniform(two_qubit=0.03, one_qubit=0.003))
    report = quick(grid={"depth": [2, 12]}, seeds=1, score_on=["exact", chip])
    assert report.summary["scored_on"][0] == "exact"
    assert report.best_settings == {"depth": 2} and str(report).count("Best of 2 settings") == 2
    assert "all tie" in str(quick(QuantumSynthesizer(), seeds=1))
