import json

import numpy as np
import pandas as pd
import pytest

from qtabq import BudgetError, Device, Numeric, QuantumSynthesizer, RareConditionError, TabularQGAN
from qtabq.hardware import list_jobs
from qtabq.synthesis import NoisyCircuitError, NoisyCircuitWarning, TooFewRowsError, valid_values
from tests.hardware.standin import stand_in
from tests.synthesis.noisy_tables import distance, noisy, weather, weather_model

TABLE = weather()


@pytest.fixture
def ibm(tmp_path):
    with stand_in(tmp_path) as server:
        yield server


@pytest.mark.parametrize("ansatz", ["grown", "layered"])
def test_a_noiseless_device_gives_the_exact_distribution(ansatz):
    model = weather_model(ansatz)
    rows = model.sample(20_000, device=Device("aer"), random_state=0)
    assert distance(rows, model.sample(100_000, random_state=1)) < 0.015
    assert rows.dtypes.equals(TABLE.dtypes)
    stamp = {"backend": "aer", "job_ids": [], "shots": 20_000}
    unhelped = {"valid_share": 1.0, "repaired_share": 0.0, "restored_share": 0.0}
    assert rows.attrs.items() >= (stamp | unhelped).items()


@pytest.mark.parametrize("invalid", ["auto", "drop", "repair"])
@pytest.mark.parametrize("n", [1, 5000])
def test_exactly_n_rows_with_the_true_valid_share(invalid, n):
    model, device = weather_model(), noisy(readout=0.1)
    rows = model.sample(n, device=device, invalid=invalid, random_state=0)
    assert rows.index.equals(pd.RangeIndex(n))
    assert rows.equals(model.sample(n, device=device, invalid=invalid, random_state=0))
    if n > 1:
        valid = 0.9**3 + 2 * 0.1**2 * 0.9
        assert rows.attrs["valid_share"] == pytest.approx(valid, abs=0.02)
        repaired = (1 - valid) * (invalid == "repair")
        assert rows.attrs["repaired_share"] == pytest.approx(repaired, abs=0.02)


def test_auto_repairs_where_dropping_would_leave_too_few():
    model, device = weather_model(), noisy(readout=(0.0, 0.9))
    rows = model.sample(2000, device=device, invalid="auto", random_state=0)
    assert (len(rows), rows.attrs["shots"]) == (2000, 2000)
    assert rows.attrs["repaired_share"] == pytest.approx(0.9, abs=0.03)
    with pytest.raises(TooFewRowsError, match="invalid='repair'") as caught:
        model.sample(2000, device=device, shots=5000, random_state=0)
    assert len(caught.value.rows) == pytest.approx(500, abs=80)
    assert caught.value.rows.attrs["shots"] == 5000


def test_coin_flips_give_rows_that_know_nothing_of_the_table():
    rows = weather_model().sample(6000, device=noisy(readout=0.5), random_state=0)
    assert rows.attrs["repaired_share"] == rows.attrs["restored_share"] == 0
    np.testing.assert_allclose(rows.value_counts(normalize=True), 1 / 12, atol=0.015)


def test_kept_shots_are_the_rows_own_and_survive_pandas():
    model = weather_model()
    rows = model.sample(300, device=noisy(readout=0.1), keep_shots=True, random_state=0)
    raw, own = rows.attrs["raw_shots"], rows.attrs["row_shots"]
    assert len(raw) == rows.attrs["shots"] > 300
    assert model.decode([raw[i] for i in own]).equals(rows)
    assert pd.concat([rows, rows]).attrs == json.loads(json.dumps(rows.attrs))


def test_repair_draws_a_lost_register_from_the_model_given_the_rest():
    model = weather_model()
    exact = model.sample(30_000, random_state=0)
    bits = model.encode(exact)
    bits[:, model.schema_.qubits("sky")] = False
    with pytest.raises(TooFewRowsError, match="invalid='repair'"):
        model.decode(bits)
    with pytest.warns(UserWarning, match="were repaired"):
        rows = model.decode(bits, invalid="auto", random_state=0)
    assert rows[["wet", "coat"]].equals(exact[["wet", "coat"]])
    assert distance(rows, exact) < 0.025
    assert model.decode(bits, invalid="drop").empty


def test_repair_blames_the_qubit_that_misreads():
    model = weather_model()
    bits, sky = model.encode(model.sample(2000, random_state=0)), model.schema_.qubits("sky")
    intact = bits[:, sky[1]].copy()
    bits[:, sky[0]] |= intact
    misread = np.zeros((bits.shape[1], 2))
    circuit, register = (model.schema_, model.ansatz_, model.angles_), model.ansatz_.register_of
    kept = []
    for misread[sky[0], 0] in (0.0, 0.45):
        values, valid = valid_values(
            *circuit, bits, invalid="repair", misread=misread, random_state=0
        )
        assert (valid == ~intact).all()
        kept.append((values[intact, register[sky[0]]] == 1).mean())
    assert kept[1] > kept[0] + 0.2


def test_an_unused_row_index_is_repaired_by_one_flip():
    settings = {"ansatz": "layered", "encoding": "row-index", "restarts": 1, "depth": 1}
    model = QuantumSynthesizer(**settings, random_state=0).fit(TABLE)
    every = model.ansatz_.to_bits(np.arange(16)[:, None])
    rows = model.decode(every, invalid="repair", random_state=0)
    assert (model.encode(rows) != every).sum(axis=1).tolist() == [0] * 12 + [1] * 4


def test_conditions_are_met_by_rejection():
    model, wanted = weather_model(), {"sky": "black"}
    rows = model.sample(3000, device=Device("aer"), conditions=wanted, random_state=0)
    assert (len(rows), set(rows["sky"])) == (3000, {"black"})
    assert distance(rows, model.sample(30_000, conditions=wanted, random_state=0)) < 0.03
    with pytest.raises(RareConditionError, match="nothing was sent"):
        model.sample(3000, device=Device("aer"), conditions=wanted, max_tries=5000)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": 5}, "must be a Device"),
        ({"device": Device(), "invalid": "keep"}, "invalid must be"),
        ({"device": Device(), "shots": 5}, "10 or more"),
        ({"shots": 50}, "needs a device"),
        ({"keep_shots": True}, "needs a device"),
        ({"allow_noisy": "no"}, "True or False"),
        ({"random_state": -1}, "random_state must be"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        weather_model().sample(10, **options)


def test_parameter_shift_trains_on_a_simulated_chip():
    table = TABLE[["sky", "wet"]]
    gan = TabularQGAN(depth=1, epochs=25, device=Device("fake_fez"), random_state=0).fit(table)
    assert gan.history_["kl"].tail(5).mean() < gan.history_["kl"][0] / 2


def test_a_run_on_ibm_is_collected_and_replayed_without_paying_twice(ibm):
    table = TABLE[["sky", "wet"]]

    def notebook():
        qpu = ibm.device(max_qpu_seconds=45)
        model = QuantumSynthesizer(optimize_for=qpu, progress=False).fit(table)
        spent = ibm.billed
        tuned = model.fine_tune(table, qpu, rounds=1, shots=2000)
        gan = TabularQGAN(depth=1, epochs=2, batch_size=64, device=qpu).fit(table)
        return spent, tuned, gan, tuned.submit(500, device=qpu)

    spent, tuned, gan, job = notebook()
    assert spent == 0
    assert tuned.correction_.history["job_ids"].tolist() == [("job0",), ("job1",)]
    billed = ibm.billed
    _, tuned_again, gan_again, job_again = notebook()
    rows = job_again.result()
    assert (len(ibm.jobs), ibm.billed) == (5, billed)
    assert billed == list_jobs("test", refresh=True)["usage"].sum() <= 45
    assert np.array_equal(tuned.correction_.angles, tuned_again.correction_.angles)
    assert np.array_equal(gan.angles_, gan_again.angles_)
    assert rows.equals(job.result())
    assert (len(rows), rows.attrs["backend"], rows.attrs["job_ids"]) == (500, "ibm_loop", ["job4"])
    assert distance(rows, table) < 0.12

    qpu = ibm.device(max_qpu_seconds=45)
    for too_dear in (
        lambda: tuned.fine_tune(table, qpu, rounds=9),
        lambda: tuned.sample(200_000, device=qpu),
    ):
        with pytest.raises(BudgetError, match="needs about"):
            too_dear()
    assert len(ibm.jobs) == 5


def test_a_new_process_collects_the_same_rows(ibm, tmp_path):
    model, path = weather_model(), str(tmp_path / "model.qtabq")
    model.save(path)
    qpu = ibm.device("ibm_fez")
    rows = model.submit(200, device=qpu).result()
    code = (
        f"import qtabq; qpu = qtabq.Device(**{dict(qpu.settings)!r})\n"
        f"qtabq.load({path!r}).submit(200, device=qpu).result().to_csv({path!r} + '.csv')"
    )
    assert ibm.child(code).wait(120) == 0
    assert (tmp_path / "model.qtabq.csv").read_text() == rows.to_csv()
    assert len(ibm.jobs) == 1
    assert model.sample(200, device=qpu).attrs["job_ids"] == ["job1"]


def test_paid_shots_are_one_request_and_a_shortfall_loses_nothing(ibm):
    model, qpu, wanted = weather_model(), ibm.device("ibm_fez"), {"sky": "black"}
    assert len(model.sample(100, device=qpu, conditions=wanted, random_state=0)) == 100
    with pytest.raises(TooFewRowsError, match="more shots=") as caught:
        model.sample(100, device=qpu, conditions=wanted, shots=300, random_state=0)
    assert set(caught.value.rows["sky"]) == {"black"}
    assert len(ibm.jobs) == 2


def test_running_out_of_budget_keeps_the_best_round(ibm):
    ibm.slowdown, table = 1.9, TABLE[["sky", "wet"]]
    model = QuantumSynthesizer(random_state=0).fit(table)
    with pytest.warns(UserWarning, match=r"stopped \(budget\)"):
        tuned = model.fine_tune(table, ibm.device(max_qpu_seconds=12), rounds=3, shots=2000)
    history = tuned.correction_.history
    assert (tuned.correction_.stop_reason, len(history)) == ("budget", len(ibm.jobs))
    assert history["kept"].idxmax() == history["distance"].idxmin()
    assert ibm.billed <= 12


def test_a_hopeless_circuit_is_refused_unless_it_is_allowed(ibm):
    deep = QuantumSynthesizer(ansatz="layered", depth=60, restarts=1, steps=30, random_state=0)
    deep, qpu = deep.fit(TABLE), ibm.device("ibm_fez")
    for call in (
        lambda: deep.sample(100, device=qpu, invalid="repair"),
        lambda: deep.fine_tune(TABLE, qpu, rounds=1, shots=100),
        lambda: TabularQGAN(epochs=1, device=qpu).fit(TABLE, init=deep),
    ):
        with pytest.raises(NoisyCircuitError, match=r"worse than shuffled.*allow_noisy=True"):
            call()
    assert not ibm.jobs
    with pytest.warns(NoisyCircuitWarning, match="worse than shuffled"):
        assert deep.submit(100, device=qpu, allow_noisy=True).job_ids == ("job0",)
    assert weather_model().submit(100, device=qpu).job_ids == ("job1",)


def test_one_seed_for_shots_and_decoding_leaves_the_rows_unbiased():
    table = pd.DataFrame({"x": np.random.default_rng(0).random(2000)})
    model = QuantumSynthesizer(columns={"x": Numeric(bits=1)}).fit(table)
    bits = Device("aer").run(model, shots=20_000, random_state=0).bits[0]
    quarters = np.histogram(model.decode(bits, random_state=0)["x"], 4, (0, 1))[0] / 20_000
    np.testing.assert_allclose(quarters, 0.25, atol=0.04)
