import numpy as np
import pytest
from sklearn.base import clone

from qtabq import Device, Numeric, QuantumSynthesizer
from qtabq.circuits import two_qubit_count
from qtabq.evaluation import Scorer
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
        fitted(birds, "fake_fez")


def test_a_wide_table_is_corrected_from_the_estimate():
    table, device = pairs(15), noisy(two_qubit=0.01, readout=(0.0, 0.08))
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
