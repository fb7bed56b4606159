import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import qtabq
from qtabq import Device, QuantumSynthesizer
from qtabq.mitigation import fine_tune
from tests.hardware.standin import stand_in
from tests.synthesis.noisy_tables import distance, noisy, pairs, weather, weather_model

TABLE = weather()
LOPSIDED = {"readout": (0.01, 0.12), "two_qubit": 0.002}


@pytest.mark.parametrize("ansatz", ["grown", "layered"])
def test_tuning_undoes_readout_bias_and_leaves_the_ideal_model(ansatz):
    model, device = weather_model(ansatz), noisy(**LOPSIDED)
    *others, tuned = (model.fine_tune(TABLE, device, random_state=seed) for seed in range(4))
    samples = (m.sample(50_000, device=device, random_state=1) for m in (model, tuned, *others))
    before, *after = (distance(rows, TABLE) for rows in samples)
    assert np.mean(after) < 0.6 * before  # one tuning's ratio varies by 0.1 with its shots
    assert model.correction_ is None
    assert tuned.sample(100, random_state=0).equals(model.sample(100, random_state=0))
    assert tuned.with_angles(tuned.angles_).correction_ is None


def test_tuning_works_on_forty_qubits():
    table, device = pairs(20), noisy(readout=(0.0, 0.08))
    model = QuantumSynthesizer(max_two_qubit_gates=20, random_state=0).fit(table)
    tuned = model.fine_tune(table, device, random_state=0)
    before, after = (m.sample(20_000, device=device, random_state=1) for m in (model, tuned))
    assert model.ansatz_.num_qubits == 40
    assert (before.mean() - table.mean()).abs().mean() > 0.04
    assert (after.mean() - table.mean()).abs().mean() < 0.012


def test_a_round_that_measures_worse_is_not_kept(monkeypatch):
    monkeypatch.setattr(fine_tune, "corrected", lambda _, angles, *a, **k: angles + 0.5)
    model = weather_model()
    correction = model.fine_tune(TABLE, noisy(**LOPSIDED), random_state=0).correction_
    assert correction.history["kept"].tolist() == [True, False, False]
    assert np.array_equal(correction.angles, model.angles_)


def test_each_round_is_one_circuit_with_fresh_shots(monkeypatch):
    calls, run = [], Device.run

    def recorded(self, program, angles, shots, **options):
        calls.append(run(self, program, angles, shots, **options))
        return calls[-1]

    monkeypatch.setattr(Device, "run", recorded)
    monkeypatch.setattr(fine_tune, "corrected", lambda _, angles, *a, **k: angles)
    weather_model().fine_tune(TABLE, noisy(**LOPSIDED), rounds=3, shots=500, random_state=0)
    assert [call.bits.shape for call in calls] == [(1, 500, 5)] * 4
    assert len({call.bits.tobytes() for call in calls}) == 4


def test_a_correction_belongs_to_one_backend_and_layout(tmp_path):
    fez, layout = Device("fake_fez"), (4, 5, 6, 7, 8)
    tuned = weather_model().fine_tune(TABLE, fez.replace(layout=layout), random_state=0)
    tuned.save(tmp_path / "tuned.qtabq")
    loaded = qtabq.load(tmp_path / "tuned.qtabq")
    assert loaded.correction_.history.equals(tuned.correction_.history)
    placed = loaded.placed_on(fez)
    assert np.array_equal(loaded.angles_for(placed), tuned.correction_.angles)
    assert not np.allclose(loaded.angles_for(placed), loaded.angles_)
    assert qtabq.synthesis.resources(loaded, fez).circuit.layout == layout
    assert tuple(placed.compile(loaded).layout.initial_index_layout(True)) == layout
    pinned = tuned.sample(500, device=fez.replace(layout=layout), random_state=0)
    assert loaded.sample(500, device=fez, random_state=0).equals(pinned)
    others = (
        Device("fake_boston"),
        fez.replace(layout=layout[::-1]),
        fez.replace(noise=fez.noise.scaled(3)),
    )
    for other in others:
        with pytest.warns(UserWarning, match="gets the ideal angles"):
            assert loaded.angles_for(loaded.placed_on(other)) is loaded.angles_


def test_the_table_must_be_the_models():
    with pytest.raises(ValueError, match="coat"):
        weather_model().fine_tune(TABLE[["sky", "wet"]], Device())


def test_a_correction_is_for_one_noise_model_and_one_profile(tmp_path):
    from qiskit_aer.noise import NoiseModel, ReadoutError

    def misreading(chance, **settings):
        noise = NoiseModel()
        noise.add_all_qubit_readout_error(ReadoutError([[1 - chance, chance], [0, 1]]))
        return Device("aer", noise=noise, **settings)

    tuned = weather_model("grown").fine_tune(TABLE, misreading(0.2), rounds=1, random_state=0)
    assert tuned.angles_for(misreading(0.2)) is tuned.correction_.angles
    (tmp_path / "aer.toml").write_text("[optimization]\nlevel = 1\n")
    for other in misreading(0.01), misreading(0.2, profile=tmp_path / "aer.toml"):
        with pytest.warns(match="gets the ideal angles"):
            assert tuned.angles_for(other) is tuned.angles_


@pytest.mark.filterwarnings("error")
def test_the_warning_about_ideal_angles_names_its_cause_and_a_cure_that_works():
    line = Device("line", num_qubits=6)
    tuned = weather_model().fine_tune(TABLE, line, rounds=1, shots=500, random_state=0)
    layout, twirled = tuned.correction_.layout, line.replace(twirling=True)
    moved = line.replace(layout=layout[::-1])
    for device, message in (
        (twirled, "other settings of twirling.*Use fine_tune on this device, or drop"),
        (Device("all_to_all"), "made for line"),
        (moved, re.escape(f"Use device.replace(layout={layout})")),
    ):
        with pytest.warns(match=message):
            tuned.sample(5, device=device)
    tuned.sample(5, device=moved.replace(layout=layout))
    tuned.with_angles(tuned.angles_).sample(5, device=twirled)
    tuned.fine_tune(TABLE, twirled, rounds=1, shots=500, random_state=0).sample(5, device=twirled)


def with_readout(zero, one):
    values = {"prob_meas1_prep0": zero, "prob_meas0_prep1": one, "readout_error": (zero + one) / 2}

    def edit(properties):
        for entry in (entry for qubit in properties["qubits"] for entry in qubit):
            entry["value"] = values.get(entry["name"], entry["value"])

    return edit


def test_another_days_calibration_gets_a_correction_of_its_own(tmp_path):
    table = pd.DataFrame({"wet": [True, False, False, False] * 50, "sky": ["grey", "blue"] * 100})
    with stand_in(tmp_path) as ibm:
        ibm.edit_properties = with_readout(0.005, 0.14)
        monday = ibm.device(run="monday")
        model = QuantumSynthesizer(optimize_for=monday, random_state=0).fit(table)
        tuned = QuantumSynthesizer(random_state=0).fit(table).fine_tune(table, monday, shots=500)
        ibm.edit_properties = with_readout(0.001, 0.001)
        tuesday = ibm.device(run="tuesday")
        rows = model.sample(4000, device=tuesday, restore=False, random_state=0)
        assert (rows.sky == "grey").mean() == pytest.approx(0.5, abs=0.03)
        assert model.restores_on(tuesday) and model.angles_for(monday) is model.correction_.angles
        with pytest.warns(UserWarning, match="ideal angles.*another calibration"):
            assert tuned.angles_for(tuesday) is tuned.angles_
        tuned.model_ = replace(
            tuned.model_, correction=replace(tuned.correction_, calibration=None)
        )
        with pytest.warns(UserWarning, match="does not say for which day"):
            assert tuned.angles_for(tuesday) is tuned.correction_.angles


def test_a_model_for_a_chip_stays_corrected_and_restored_under_other_noise():
    table, chip = weather(), Device("line", num_qubits=8)
    model = QuantumSynthesizer(optimize_for=chip, random_state=0).fit(table)
    other = chip.replace(noise=chip.noise.replace(readout=(0.01, 0.12)))
    ideal, redone = (
        distance(each.sample(20_000, device=other, restore=False, random_state=0), table)
        for each in (model.with_angles(model.angles_), model)
    )
    assert redone < 0.8 * ideal
    tuned = model.fine_tune(table, other, rounds=1, shots=2000, random_state=0)
    assert model.restores_on(other) and tuned.restores_on(other)
    with pytest.warns(UserWarning, match="known noise alone"):
        tuned.angles_for(chip)
