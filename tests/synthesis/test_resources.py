import pytest

from qtabq import Ansatz, Device, TabularQGAN
from qtabq.circuits import shift_rule, two_qubit_count
from qtabq.evaluation import Scorer
from qtabq.mitigation import forecast
from qtabq.mitigation.forecast import Forecast
from qtabq.synthesis import resources
from tests.synthesis.noisy_tables import noisy, weather, weather_model


def test_counts_are_those_of_the_circuit_that_runs():
    model, device = weather_model("layered"), Device("fake_fez")
    report, isa = resources(model, device), device.compile(model)
    counts = report.gates.loc["two_qubit_gates"]
    assert counts.tolist() == [two_qubit_count(model.ansatz_), isa.count_ops()["cz"]]
    assert 0 < report.circuit.fidelity < report.outlook.valid_share < 1
    for shown in (repr(report), report._repr_html_()):
        assert all(word in shown for word in ("fake_fez", "parameter shift", "Decoding draws"))


def test_costs_are_those_of_the_calls(monkeypatch):
    table, device, calls, run = weather()[["sky", "wet"]], Device("fake_fez"), [], Device.run

    def recorded(self, *request, **options):
        shots = run(self, *request, **options)
        calls.append(shots.bits.shape[:2])
        return shots

    monkeypatch.setattr(Device, "run", recorded)
    gan = TabularQGAN(depth=1, epochs=3, batch_size=100, device=device, random_state=0).fit(table)
    gan.fine_tune(table, device, rounds=1, shots=700)
    costs = resources(gan, device, n=1000, rounds=1, shots=700).costs
    for name, made in (("parameter shift", calls[:3]), ("fine-tuning", calls[3:])):
        assert costs.loc[name, "shots"] == sum(rows * shots for rows, shots in made)
        assert costs.loc[name, "qpu_seconds"] == device.estimate_seconds(gan.program(), made)
    assert costs.loc["parameter shift", "circuits"] > 3 * len(shift_rule(gan.ansatz_).shifts)
    assert 1000 < costs.loc["sampling", "shots"] < 1300
    assert resources(gan, device, n=1000, invalid="repair").costs.loc["sampling", "shots"] == 1000


@pytest.mark.parametrize(("error", "hopeless"), [(0.001, False), (0.2, True)])
def test_the_outlook_agrees_with_shots(error, hopeless):
    model, device = weather_model(), noisy(two_qubit=error)
    report, rows = resources(model, device), model.sample(40_000, device=device, random_state=0)
    assert report.outlook.score == pytest.approx(Scorer(weather()).overall_score(rows), abs=0.015)
    assert ("worse than shuffled" in repr(report)) == hopeless


def test_over_rotation_is_in_the_forecast():
    model, device = weather_model("layered"), noisy(over_rotation=0.1)
    rows = model.sample(40_000, device=device, random_state=0)
    score = Scorer(model.sample(40_000, random_state=1)).overall_score(rows)
    assert resources(model, device).outlook.score == pytest.approx(score, abs=0.02) and score < 0.95


def test_a_circuit_too_large_to_simulate_gets_a_rough_estimate_that_says_so(monkeypatch):
    model, device = weather_model("layered"), noisy(two_qubit=0.01, readout=0.02)
    simulated = resources(model, device)
    monkeypatch.setattr(forecast, "_MOST_SECONDS", 0)
    estimated = resources(model, device)
    assert "rough" in repr(estimated) and "rough" not in repr(simulated)
    for name in "score", "valid_share":
        rough, true = getattr(estimated.outlook, name), getattr(simulated.outlook, name)
        assert rough == pytest.approx(true, abs=0.02) and true < 0.98


def test_restored_coin_flips_are_not_worth_sending():
    model = weather_model().model_
    for error, worthless in (0.05, False), (0.5, True):
        outlook = Forecast.of(model, noisy(readout=error), model.angles, restore=True)
        assert outlook.worse_than_shuffled == worthless
    assert outlook.score == pytest.approx(outlook.shuffled_score, abs=0.01)


def test_aer_is_free_and_an_ansatz_is_pointed_elsewhere():
    assert not resources(weather_model(), Device("aer")).costs["qpu_seconds"].any()
    with pytest.raises(TypeError, match="AnsatzProgram"):
        resources(Ansatz.layered("n2"), Device("aer"))
