from dataclasses import replace
from functools import reduce

import numpy as np
import pytest
from qiskit.primitives import StatevectorSampler
from qiskit.quantum_info import Statevector
from qiskit_aer.noise import NoiseModel, depolarizing_error
from scipy import stats

from qtabq import Device, Noise, QuantumKMeans, QuantumSynthesizer
from qtabq.evaluation import overall_score
from qtabq.hardware import TooLargeError
from qtabq.studies.noise import rows as noisy_rows
from qtabq.studies.noise.study import noise_study
from qtabq.synthesis import Synthesizer
from tests.hardware.standin import stand_in
from tests.studies.cells import blobs, weather

TABLE = weather()
LINE = Device("line", num_qubits=6)


@pytest.fixture(scope="module")
def model():
    return QuantumSynthesizer(ansatz="layered", depth=2, restarts=2, random_state=0).fit(TABLE)


def study(model, vary=None, table=TABLE, **options):
    return noise_study(model, table, vary, **{"store": False, "progress": False} | options)


def aer_model(gate, error=0.02):
    noise = NoiseModel(["rz", "sx", "cz"])
    noise.add_all_qubit_quantum_error(depolarizing_error(error, 2 + (gate == "ccx")), gate)
    return noise


def test_zero_noise_gives_the_exact_distribution(model):
    vary = {"scale": [0], "two_qubit": [0], "t1": [np.inf], "over_rotation": [0]}
    report = study(model, vary, device=LINE, shots=50_000, seeds=1)
    exact = report.references.set_index("reference")["score"]["noiseless"]
    np.testing.assert_allclose(report.table["distance_from_ideal"], 0, atol=1e-9)
    np.testing.assert_allclose(report.table["score"], exact, atol=0.005)
    assert (report.table["valid_share"] == 1).all()


@pytest.mark.parametrize("listed", [True, False])
def test_readout_noise_gives_the_known_convolution(model, listed, monkeypatch):
    monkeypatch.setattr(noisy_rows, "_MOST_LISTED_QUBITS", 12 if listed else 0)
    up, down = 0.05, 0.15
    ideal = Statevector(model.circuit(measure=False)).probabilities()
    noisy = reduce(np.kron, [[[1 - up, down], [up, 1 - down]]] * 6) @ ideal
    bits = np.arange(64)[:, None] >> np.arange(6) & 1 > 0
    valid = bits[:, 3:].sum(axis=1) == 1
    real = np.bincount(model.encode(TABLE) @ 2 ** np.arange(6), minlength=64) / len(TABLE)
    joint = np.abs(real - noisy * valid / noisy[valid].sum()).sum() / 2
    row = study(model, {"readout": [(up, down)]}, shots=100_000, seeds=1).table.iloc[0]
    assert row["valid_share"] == pytest.approx(noisy[valid].sum(), abs=0.005)
    assert row["joint_total_variation"] == pytest.approx(joint, abs=0.008)
    distance = np.abs(noisy - ideal).sum() / 2 if listed else np.nan
    assert row["distance_from_ideal"] == pytest.approx(distance, abs=1e-9, nan_ok=True)


def test_by_default_each_error_is_tried_alone_and_does_more_harm_as_it_grows(model):
    report = study(model, seeds=2)
    distances = report.table.groupby(["factor", "value"])["distance_from_ideal"].mean()
    for factor in "one_qubit", "two_qubit", "t1", "t2", "readout", "over_rotation":
        steps = np.diff(distances[factor]) * (-1 if factor in ("t1", "t2") else 1)
        assert len(steps) == 3 and (steps > 0).all()
    figure = report.plot()
    labels = [text.get_text() for text in figure.legends[0].get_texts()]
    assert (len(figure.axes), labels[1:]) == (6, ["noiseless model", "shuffled columns"])
    assert all(ax.containers[0].has_yerr for ax in figure.axes)


def test_the_report_finds_the_limit_and_the_source_that_matters(model):
    device = LINE.replace(noise=Noise.uniform(one_qubit=1e-4, two_qubit=1e-3, readout=0.05))
    report = study(model, device=device)
    assert report.sources()["source"].tolist()[0] == "readout"
    assert set(report.sources()["source"]) == {"one_qubit", "two_qubit", "readout"}
    limit = report.limits().iloc[0]
    scores = report.table.groupby("value")["score"].mean()
    baseline = report.references.groupby("reference")["score"].mean()["baseline"]
    assert scores[limit["better_until"]] > baseline >= scores[limit["no_better_from"]]
    assert "readout" in repr(report) and "<img" in report._repr_html_()
    assert "The circuit supplies" in repr(report) and not report.indistinguishable()


def test_one_distribution_serves_all_shots_policies_and_seeds(model, monkeypatch):
    calls, real = [], Device.probabilities
    monkeypatch.setattr(Device, "probabilities", lambda *a, **k: calls.append(1) or real(*a, **k))
    monkeypatch.delattr(Device, "run")
    vary = {"scale": [1, 8], "shots": [50]}
    rows = study(model, vary, device=LINE, shots=[100, 1000], invalid=["drop", "repair"]).table
    assert (len(calls), len(rows)) == (3, 30)
    kept = np.where(rows["invalid"] == "drop", rows["valid_share"], 1)
    np.testing.assert_allclose(rows["rows"], rows["shots"] * kept)
    np.testing.assert_allclose(rows["repaired_share"], kept - rows["valid_share"], atol=1e-12)
    assert rows.query("value == 8 and shots == 1000")["score"].nunique() == 6


def test_fine_tuning_undoes_a_coherent_error_and_a_tuned_model_is_studied_both_ways(
    model,
):
    device = LINE.replace(noise=Noise.uniform(over_rotation=0.05))
    rows = study(model, {"scale": [1]}, device=device, fine_tune=True, seeds=1).table
    untuned, tuned = rows["joint_total_variation"]
    assert rows["fine_tuned"].tolist() == [False, True] and tuned < 0.8 * untuned
    given = study(model.fine_tune(TABLE, device, random_state=0), {"scale": [1]}, device=device)
    both = given.table.query("seed == 0").set_index("corrected")["joint_total_variation"]
    assert both[False] == pytest.approx(untuned) and both[True] < 0.8 * untuned


def test_interrupted_fine_tuning_is_not_stored(model, tmp_path, monkeypatch):
    def interrupted(*args, real=Synthesizer.fine_tune, **options):
        tuned = real(*args, **options)
        correction = replace(tuned.correction_, stop_reason="interrupted")
        tuned.model_ = replace(tuned.model_, correction=correction)
        return tuned

    monkeypatch.setattr(Synthesizer, "fine_tune", interrupted)
    with pytest.raises(KeyboardInterrupt):
        study(model, {"readout": [0.1]}, fine_tune={"rounds": 1}, seeds=1, store=tmp_path)
    assert len(list(tmp_path.rglob("*.cell"))) == 1  # the untuned one


def test_a_resumed_study_has_the_same_numbers_and_changes_reuse_nothing(model, tmp_path):
    def again(model=model, error=0.02, **options):
        return study(model, {"noise": {"mine": aer_model("cz", error)}}, store=tmp_path, **options)

    again(seeds=[2])
    resumed, fresh = again(), study(model, {"noise": {"mine": aer_model("cz")}})
    assert (resumed.computed, fresh.computed) == (6, 9)
    assert resumed.table.drop(columns="seconds").equals(fresh.table.drop(columns="seconds"))
    assert again(error=0.03).computed == 3
    assert again(model.with_angles(model.angles_ + 1e-9)).computed == 9
    assert again(table=TABLE[1:]).computed == 9


def test_hardware_is_simulated_from_its_calibration_and_never_run(model, tmp_path):
    small = QuantumSynthesizer(ansatz="layered", depth=1, random_state=0).fit(TABLE[["wet", "sky"]])
    with stand_in(tmp_path) as ibm:
        qpu = ibm.device()
        vary = {"scale": [1], "device": [qpu, LINE]}
        rows = study(small, vary, TABLE[["wet", "sky"]], device=qpu, fine_tune=True, seeds=1).table
        predicted = qpu.probabilities(small.program(), small.angles_)[0]
        assert not ibm.jobs and not ibm.sessions
    ideal = Statevector(small.circuit(measure=False)).probabilities()
    found = rows[~rows["fine_tuned"]].set_index("setting")["distance_from_ideal"]
    assert found["ibm_loop"] == found["1"] == pytest.approx(np.abs(predicted - ideal).sum() / 2)


def test_settings_that_the_simulation_cannot_tell_apart_are_named_and_not_joined(tmp_path):
    table = TABLE[["wet"]]
    coin = QuantumSynthesizer(random_state=0).fit(table)
    (tmp_path / "twirled.toml").write_text("[twirling]\ngates = true\n")
    twirled = LINE.replace(profile=tmp_path / "twirled.toml")
    vary = {"readout": [0.01, 0.1], "device": {"a": LINE, "b": twirled}, "t2": [1e3, 2e3]}
    with pytest.warns(UserWarning, match="cannot tell these settings") as caught:
        report = study(coin, vary, table, seeds=2)
    assert report.indistinguishable() == [("device", ["a", "b"]), ("t2", ["1000", "2000"])]
    assert len(caught) == 2 and "settings of 'device' apart: a, b" in repr(report)
    figure = report.plot()
    styles = [ax.containers[0].lines[0].get_linestyle() for ax in figure.axes]
    assert styles == ["-", "None", "None"]
    assert "not told apart by the simulation" in [t.get_text() for t in figure.legends[0].texts]


def test_k_means_refuses_an_error_that_its_circuit_cannot_suffer_and_too_long_a_study():
    with pytest.raises(ValueError, match="touches none"):
        study(QuantumKMeans(3), {"two_qubit": [0.1]}, blobs()[0])
    with pytest.raises(TooLargeError, match="max_seconds"):
        study(QuantumKMeans(3), {"readout": [0.1]}, blobs()[0], shots=10**6, max_seconds=10)


@pytest.mark.parametrize(
    ("vary", "options", "message"),
    [
        ({"noise": [aer_model("ccx")]}, {}, "touches none"),
        ({"noise": [Noise({"ecr": {None: (0.1, 0.0)}})]}, {}, "touches none"),
        ({"readout": [0.1]}, {"shots": 10**7, "max_seconds": 1}, "fewer settings, seeds or shots"),
        ({"readout": [0.1]}, {"shots": 10**9}, "shots must be at most"),
        ({"readout": [0.1]}, {"invalid": "keep"}, "invalid must be one of"),
        ({"readout": [0.1]}, {"fine_tune": {"round": 1}}, "fine_tune must be"),
        ({"readout": [0.1]}, {"table": TABLE[["wet"]]}, "'wind'"),
        ({"readout": [2]}, {}, "from 0 to 1"),
        ({"crosstalk": [0.1]}, {}, "cannot vary 'crosstalk'"),
        ({"scale": [2]}, {}, "device='fake_fez'"),
        ({"only": ["t1"]}, {"device": LINE}, "Unknown noise source 't1'"),
        ({"device": [StatevectorSampler()]}, {}, "cannot tell what the Sampler"),
    ],
)
def test_bad_input_is_refused_before_any_work(model, tmp_path, vary, options, message):
    with pytest.raises(ValueError, match=message):
        study(model, vary, store=tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_k_means_is_studied_on_its_own_device_and_no_lead_means_no_limit():
    model = QuantumKMeans(2, device=LINE, n_init=1)
    rows = np.r_[np.zeros((8, 2)), np.ones((8, 2))] + np.arange(32).reshape(16, 2) / 500
    report = study(model, {"scale": [1]}, table=rows, shots=64, seeds=1)
    assert report.table["circuit_fidelity"][0] < 1
    assert report.limits().empty and "no lead" in str(report)


@pytest.fixture(scope="module")
def for_chip():
    chip = LINE.replace(noise=LINE.noise.replace(readout=(0.01, 0.1)))
    return QuantumSynthesizer(optimize_for=chip, random_state=0).fit(TABLE), chip


def sampled(model, device):
    return overall_score(TABLE, model.sample(20_000, device=device, random_state=1))


def test_the_corrected_line_is_what_sample_gives_also_under_unknown_noise(for_chip):
    model, chip = for_chip
    worse = chip.replace(actual_noise=chip.noise.scaled(2))
    report = study(model, {"scale": [1], "actual_noise": [worse.actual_noise]}, shots=20_000)
    corrected, ideal = (own["score"] for _, own in report.summary.groupby("corrected", sort=False))
    assert corrected.tolist() == pytest.approx(
        [sampled(model, x) for x in (chip, worse)], abs=0.006
    )
    assert corrected.iloc[0] > ideal.iloc[0] + 0.01 and "what sample gives" in str(report)
    assert report.provenance[0]["layout"] == list(chip.layout(model))


def test_feed_forward_makes_up_only_for_noise_that_it_knows(tmp_path):
    model = QuantumSynthesizer(random_state=0).fit(TABLE)
    options = {"device": LINE.replace(profile="heron_dynamic"), "seeds": 1, "store": tmp_path}
    told, untold = (
        study(model, {"readout": [(0, 0.04), (0, 0.1)]}, known=known, **options).summary[
            "distance_from_ideal"
        ]
        for known in (True, False)
    )
    assert (untold > 1.5 * told).all() and untold[1] > 1.5 * untold[0]


def test_an_interval_over_two_seeds_stays_within_the_range_of_the_score(model):
    report = study(model, {"readout": [0.01]}, seeds=2)
    report.table["score"] = [0.97, 0.99]
    low = stats.t.interval(0.95, 1, 0.98, 0.01)[0]
    assert report.summary.loc[0, ["low", "high"]].tolist() == pytest.approx([low, 1])


def test_each_seed_draws_its_own_drift_on_the_qubits_in_use(model):
    vary = {"drift": {0: 0, 0.8: 0.8, "one bad": {"spread": 0, "bad_qubits": 1}}, "scale": [1]}
    report = study(model, vary, device="fake_fez", seeds=3)
    still, spread, bad, plain = report.table["distance_from_ideal"].to_numpy().reshape(4, 3)
    assert still == pytest.approx(plain) and len(set(spread)) == 3 and (bad > 1.2 * plain).all()
    scores = report.table["score"][3:6]
    interval = stats.t.interval(0.95, 2, scores.mean(), stats.sem(scores))
    assert report.summary.loc[1, ["low", "high"]].tolist() == pytest.approx(interval)
