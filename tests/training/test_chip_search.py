from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import qtabq
from qtabq import Device, Numeric, QuantumSynthesizer
from qtabq.circuits import two_qubit_count
from qtabq.evaluation import Scorer
from qtabq.training.chip_search import ChipSearch
from tests.synthesis.noisy_tables import distance, noisy, pairs, weather, weather_model

TABLE = weather()


def fitted(table, device=None, **settings):
    model = QuantumSynthesizer(optimize_for=device, progress=False, random_state=0, **settings)
    return model.fit(table)


@pytest.fixture
def birds(penguins):
    return penguins[["species", "sex", "body_mass_g"]]


@pytest.mark.parametrize("ansatz", ["grown", "layered"])
def test_the_choice_beats_the_default_on_the_chip_and_takes_no_shot(ansatz, monkeypatch):
    device = noisy(two_qubit=0.02, readout=(0.01, 0.06))
    with monkeypatch.context() as patch:
        patch.delattr(Device, "run")
        patch.delattr(Device, "submit")
        chosen = fitted(TABLE, device, ansatz=ansatz)
    models = chosen, fitted(TABLE, ansatz=ansatz, restarts=2)
    ours, usual = (distance(m.sample(40_000, device=device, random_state=0), TABLE) for m in models)
    assert ours < 0.7 * usual
    assert chosen.correction_.stop_reason == "calibration"


def test_more_noise_buys_fewer_gates(birds):
    quiet, loud = (fitted(birds, noisy(two_qubit=error), max_qubits=7) for error in (1e-5, 0.05))
    assert two_qubit_count(loud.ansatz_) < two_qubit_count(quiet.ansatz_)


def test_bounds_and_the_chips_size_hold(birds):
    model = fitted(birds, Device("line", num_qubits=4), max_two_qubit_gates=3)
    assert model.ansatz_.num_qubits <= 4
    assert 0 < two_qubit_count(model.ansatz_) <= 3
    assert np.array_equal(clone(model).fit(birds).correction_.angles, model.correction_.angles)
    layered = fitted(birds, noisy(two_qubit=0.01), ansatz="layered", max_qubits=8, depth=2)
    assert layered.ansatz_.num_qubits <= 8
    with pytest.raises(ValueError, match="at least 3 qubits"):
        fitted(birds, Device("line", num_qubits=2))
    with pytest.raises(TypeError, match="optimize_for must be a Device"):
        fitted(birds, 3)
    with pytest.raises(ValueError, match="without layout="):
        fitted(birds, Device("line", layout=[0, 1, 2]))


def test_a_wide_table_is_corrected_for_its_readout():
    table, device = pairs(8), noisy(two_qubit=0.01, readout=(0.0, 0.08))
    model = fitted(table, device)
    both = model, model.with_angles(model.angles_)
    ours, plain = (
        Scorer(table).overall_score(m.sample(20_000, device=device, random_state=0)) for m in both
    )
    assert 1 - ours < (1 - plain) / 2


def test_identifiers_rare_labels_and_gaps_pass_through(birds):
    table = birds.assign(tag=[f"bird-{i:04}" for i in range(len(birds))], kind="penguin")
    table.loc[0, "species"] = "Emperor"
    device = noisy(two_qubit=0.02)
    with pytest.warns(UserWarning, match="identifiers"):
        model = fitted(table, device, max_qubits=5)
    rows = model.fine_tune(table, device, shots=2000).sample(500, device=device)
    assert rows.dtypes.equals(table.dtypes)
    assert "Emperor" not in set(rows["species"])


def test_a_grown_circuit_compiles_as_planned_after_loading_and_beats_shuffling(penguins, tmp_path):
    table, device = penguins[["species", "island", "sex", "body_mass_g"]], Device("fake_fez")
    fitted(table, device).save(tmp_path / "model.qtabq")
    model = qtabq.load(tmp_path / "model.qtabq")
    routes = model.ansatz_.routes
    assert routes.layout == model.correction_.layout
    louder = device.replace(noise=device.noise.scaled(2))
    for found in (chip.resources(model.program()) for chip in (device, louder)):
        assert found.layout == routes.layout
        assert 0 < found.transpiled.two_qubit_gates <= two_qubit_count(model.ansatz_)
    elsewhere = Device("line", num_qubits=20).run(model.program(), model.angles_, 10)
    assert elsewhere.bits.shape == (1, 10, model.ansatz_.num_qubits)
    rows, scorer = model.sample(5000, device=device, random_state=0), Scorer(table)
    assert (rows.attrs["valid_share"], rows.attrs["repaired_share"]) == (1, 0)
    shuffled = table.apply(lambda c: c.sample(frac=1, random_state=len(c.name)).to_numpy())
    assert 1 - scorer.overall_score(rows) < (1 - scorer.overall_score(shuffled)) / 2
    exact = model.sample(50_000, random_state=0)
    for name in ("species", "island", "sex"):
        assert distance(exact[name], table[name]) < 0.02


def test_stated_bits_keep_the_columns_own_distribution():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.choice(16, 3000, p=rng.dirichlet(np.full(16, 0.5)))})
    table["large"] = (table["x"] > 7) ^ (rng.random(3000) < 0.1)
    columns = {"x": Numeric(bits=4, binning="uniform", bounds=(0, 15))}
    model = fitted(table, Device("line", num_qubits=6), columns=columns)
    assert len(model.schema_.qubits("x")) == 4
    assert distance(model.sample(50_000, random_state=0)["x"], table["x"]) < 0.03


def test_one_column_and_weights_are_served():
    weights = np.where(TABLE["wet"], 4.0, 1.0)
    device = Device("line", num_qubits=1)
    model = QuantumSynthesizer(optimize_for=device, random_state=0)
    rows = model.fit(TABLE[["wet"]], sample_weight=weights).sample(20_000, device=device)
    assert rows["wet"].mean() == pytest.approx(np.average(TABLE["wet"], weights=weights), abs=0.02)


def test_dropped_shots_count_against_a_circuit(monkeypatch):
    search = partial(ChipSearch, TABLE, None, noisy(readout=0.1))
    priced = search(np.random.default_rng(0)).loss(weather_model().model_)
    monkeypatch.setattr("qtabq.training.chip_search._PRICE_OF_TWICE_THE_SHOTS", 0)
    free = search(np.random.default_rng(0)).loss(weather_model().model_)
    valid = 0.9**3 + 2 * 0.9 * 0.1**2  # a one-hot register of three, read with one 1
    assert priced - free == pytest.approx(-0.002 * np.log2(valid), rel=0.05)


def test_a_noiseless_device_changes_nothing():
    model = fitted(TABLE, Device("aer"))
    assert (model.ansatz_, model.correction_) == (weather_model().ansatz_, None)


def test_a_gate_budget_is_kept_and_put_to_use(penguins):
    models = [fitted(penguins, max_two_qubit_gates=gates) for gates in (0, 10, 80)]
    counts = [two_qubit_count(model.ansatz_) for model in models]
    assert counts[0] == 0 < 5 <= counts[1] <= 10 < 40 <= counts[2] <= 80
    scores = [Scorer(penguins).overall_score(m.sample(5000, random_state=0)) for m in models]
    assert scores == sorted(scores)
    assert fitted(TABLE, max_two_qubit_gates=10**6).ansatz_ == weather_model().ansatz_
    with pytest.raises(ValueError, match="state fewer bits"):
        fitted(penguins, columns={"body_mass_g": Numeric(bits=5)}, max_two_qubit_gates=2)
