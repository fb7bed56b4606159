"""Histories from shots: on simulators, and from the real client against the loopback stand-in."""

import pandas as pd
import pytest

import qtabq
from qtabq.circuits import two_qubit_count
from tests.hardware.standin import stand_in
from tests.sequences.panels import cohort, fitted, ragged


def persistence(rows):
    before = rows.groupby("id")["mood"].shift().dropna()
    return (before == rows["mood"][before.index]).mean()


@pytest.fixture(scope="module")
def model():
    rng, table, position = ragged(500, longest=3)
    changes = pd.Series(rng.random(len(table)) < 0.1) | (position == 0)
    moods = pd.Series(rng.choice(["glad", "sad", "calm"], len(table)))
    return fitted(table.assign(city=table["id"] % 2 == 0, mood=moods.where(changes).ffill()))


@pytest.fixture
def ibm(tmp_path):
    with stand_in(tmp_path) as server:
        yield server


@pytest.mark.parametrize("profile", ["heron", "heron_dynamic"])
def test_a_noisy_chip_keeps_histories_in_either_form(model, profile):
    device = qtabq.Device("fake_fez", profile=profile)
    rows = model.sample(40, conditions={"city": True}, device=device, random_state=0)
    assert rows["city"].all()
    assert rows["id"].nunique() == 40
    assert persistence(rows) > 0.8
    assert (rows.attrs["backend"], rows.attrs["repaired_share"]) == ("fake_fez", 0)


def test_bounds_hold_for_each_circuit():
    table = cohort(150)[["patient", "arm", "marker", "stage"]]
    fit = fitted(table, "patient", max_qubits=4, max_two_qubit_gates=6).model_
    for ansatz in fit.subjects.ansatz, fit.rows.first.model.folded, fit.rows.later.model.folded:
        assert ansatz.num_qubits <= 4
        assert two_qubit_count(ansatz) <= 6


def test_the_rows_come_from_the_shots(model):
    noisy = qtabq.Device("line", noise=qtabq.Noise.uniform(readout=0.35))
    rows = model.sample(150, device=noisy, shots=1, random_state=0)
    assert persistence(rows) < 0.65
    assert rows.attrs["repaired_share"] > 0.3


def test_each_step_is_one_job_and_a_replay_pays_nothing(model, ibm):
    price = model.estimate_seconds(20, ibm.device())
    rows = model.sample(20, device=ibm.device(max_qpu_seconds=price))
    assert rows.attrs["job_ids"] == list(ibm.jobs)
    assert len(ibm.jobs) == 1 + 3
    assert ibm.billed <= price
    pd.testing.assert_frame_equal(model.sample(20, device=ibm.device(max_qpu_seconds=price)), rows)
    assert len(ibm.jobs) == 4


def test_nothing_is_sent_unless_all_steps_fit_the_budget(model, ibm):
    price = model.estimate_seconds(20, ibm.device())
    with pytest.raises(qtabq.BudgetError):
        model.sample(20, device=ibm.device(max_qpu_seconds=price - 1))
    assert not ibm.jobs


def test_steps_that_noise_would_drown_are_not_sent(model, ibm):
    device = ibm.device(noise=qtabq.Noise.uniform(readout=0.35))
    with pytest.raises(qtabq.NoisyCircuitError, match=r"dealt at random.*Nothing was sent"):
        model.sample(10, device=device)
    assert not ibm.jobs
