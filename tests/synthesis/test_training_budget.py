"""`qpu_seconds` plans a run, and the plan is never passed."""

import numpy as np
import pytest

from qtabq import Ansatz, BudgetError, Device, TabularQGAN, resources
from qtabq.hardware import list_jobs
from qtabq.training.adversarial.planning import GanOptions, plan_training
from tests.hardware.standin import stand_in
from tests.synthesis.gans import SIZES, exact_kl, gan
from tests.synthesis.noisy_tables import weather

LINE = Device("line", num_qubits=8)
TABLE = weather()[["sky", "wet"]]


@pytest.fixture
def ibm(tmp_path):
    with stand_in(tmp_path) as server:
        yield server


def test_any_plan_fits_its_budget_and_uses_most_of_it():
    rng, ansatz = np.random.default_rng(0), Ansatz.layered("n3,c3", 2)
    for _ in range(60):
        given = {
            "device": LINE,
            "qpu_seconds": float(rng.uniform(8, 60) * rng.choice([1, 50])),
            "gradient": rng.choice(["parameter-shift", "spsa", "exact"]),
            "optimizer": rng.choice(["sgd", "natural"]),
            "epochs": rng.choice([None, None, 7]),
            "batch_size": rng.choice([None, None, 50]),
        }
        plan = plan_training(
            GanOptions(**dict.fromkeys(GanOptions.__annotations__) | given), ansatz, 9
        )
        seconds, price = given["qpu_seconds"], LINE.estimate_seconds(ansatz, plan.calls())
        assert price <= seconds and plan.epochs <= (given["epochs"] or np.inf)
        assert plan.settings.batch_size == (given["batch_size"] or plan.settings.batch_size)
        assert (
            price > 0.6 * seconds or (given["epochs"] and given["batch_size"]) or plan.epochs == 7
        )


@pytest.mark.parametrize("device", [Device("aer"), LINE], ids=repr)
def test_the_history_shows_the_price_of_the_calls_that_were_made(device, monkeypatch):
    calls, run = [], Device.run

    def recorded(self, program, angles, shots, **options):
        calls.append((len(angles), shots))
        return run(self, program, angles, shots, **options)

    monkeypatch.setattr(Device, "run", recorded)
    model = gan(depth=1, epochs=None, device=device, qpu_seconds=40).fit(SIZES)
    prices = [np.ceil(2 + circuits * shots * 0.35e-3) for circuits, shots in calls]  # IBM's rule
    if device is LINE:
        prices = [LINE.estimate_seconds(model, [call]) for call in calls]
        assert resources(model, LINE).costs.loc["parameter shift", "qpu_seconds"] == sum(prices)
    assert model.history_.qpu_seconds.tolist() == np.cumsum(prices).tolist()
    assert 35 < sum(prices) <= 40 and (model.epochs_, model.batch_size_) == (
        len(calls),
        calls[0][1],
    )
    assert model.best_epoch_ == len(calls) - 1 and exact_kl(model) < model.history_.kl[0] / 2


def test_a_budget_too_small_for_one_epoch_names_its_price():
    with pytest.raises(BudgetError, match=r"needs 3 QPU seconds; got qpu_seconds=2\.5"):
        gan(device="aer", qpu_seconds=2.5).fit(SIZES)


def test_on_ibm_the_history_has_what_was_billed_and_a_replay_is_free(ibm):
    def fit():
        qpu = ibm.device(max_qpu_seconds=30)
        return TabularQGAN(depth=1, epochs=2, device=qpu, qpu_seconds=24).fit(TABLE)

    first, again = fit(), fit()
    assert first.history_.qpu_seconds.tolist() == list_jobs("test")["usage"].cumsum().tolist()
    assert first.history_.qpu_seconds.iloc[-1] == ibm.billed < 24 and len(ibm.jobs) == 2
    assert again.history_.equals(first.history_) and np.array_equal(again.angles_, first.angles_)


def test_the_ledger_refuses_a_plan_that_it_cannot_pay_for(ibm):
    with pytest.raises(BudgetError, match="has 20 of its 20 left"):
        TabularQGAN(depth=1, device=ibm.device(max_qpu_seconds=20), qpu_seconds=30).fit(TABLE)
    with pytest.raises(ValueError, match="billed by the clock"):
        TabularQGAN(device=ibm.device(mode="session"), qpu_seconds=30).fit(TABLE)
    assert not ibm.jobs


@pytest.mark.parametrize("ledger", [12, 100])
def test_a_chip_that_is_slower_than_its_price_ends_the_run_within_both_budgets(ibm, ledger):
    ibm.slowdown, qpu = 1.6, ibm.device(max_qpu_seconds=ledger)
    with pytest.warns(UserWarning, match="stopped after 2 epochs"):
        model = TabularQGAN(depth=1, device=qpu, qpu_seconds=12).fit(TABLE)
    assert (model.stop_reason_, model.epochs_) == ("budget", 4)
    assert model.history_.qpu_seconds.iloc[-1] == ibm.billed <= 12
