"""`learn_noise` on simulated chips whose noise is hidden, and on the stand-in for IBM."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit.library import RZGate, real_amplitudes
from qiskit_aer.noise import NoiseModel, coherent_unitary_error

import qtabq
from benchmarks.learned_noise import UNMODELLED
from qtabq import Ansatz, BudgetError, Device, QuantumKMeans, QuantumSynthesizer, learn_noise
from qtabq.evaluation import overall_score
from qtabq.hardware.compiling.regions import regions
from qtabq.mitigation.own_circuit import OwnCircuit, StaticShares
from qtabq.noise.experiments import EXPERIMENTS, ExperimentCounts
from qtabq.noise.fitting import fit_noise
from qtabq.noise.parameters import NoiseParameters
from tests.hardware.standin import stand_in
from tests.hardware.test_feed_forward import factorised
from tests.synthesis.noisy_tables import weather

TABLE = weather()
MISREAD = 0.01, 0.12


def hidden(profile=None, **rates):
    device = Device("line", num_qubits=8, profile=profile)
    return device.replace(actual_noise=device.noise.replace(**rates))


@pytest.fixture(scope="module")
def model():
    return QuantumSynthesizer(random_state=0).fit(TABLE)


@pytest.fixture(scope="module")
def found(model):
    return learn_noise(model, hidden(readout=MISREAD), random_state=0)


def test_the_report_finds_what_differs_and_predicts_the_models_shots(found):
    assert "differs from its calibration in readout_1\n" in str(found) and found.explained
    assert [found.noise.misread(q)[1] for q in range(8)] == pytest.approx(
        [MISREAD[1]] * 8, abs=0.015
    )
    assert 29 <= found.provenance["qpu_seconds"] <= 30
    own = found.checks.loc["the model's circuit"]
    assert own["learned"] < 1.5 and own["calibration"] > 5
    assert abs(found.scores["learned"] - found.scores["measured"]) < 0.01
    assert found.scores["calibration"] - found.scores["measured"] > 0.01
    assert 0 < found.rates["in_use"].mean() < 1


def test_the_report_is_drawn_saved_and_compared_with_a_later_one(found, model, tmp_path):
    assert found._repr_html_().count("<img") == 2
    assert len(found.plot("t1", "zz", "readout_1").axes) == 9
    with pytest.raises(ValueError, match="kind must be one of"):
        found.plot("readout")
    found.save(tmp_path / "noise.qtabq")
    earlier = qtabq.load(tmp_path / "noise.qtabq")
    assert str(earlier) == str(found) and earlier.noise == found.noise
    device = hidden(readout=MISREAD)
    worse = device.actual_noise.replace(coherence=device.noise.coherence | {3: (4e-5, 4e-5)})
    later = learn_noise(model, device.replace(actual_noise=worse), earlier=earlier, random_state=0)
    assert set(zip(later.changes.kind[:2], later.changes.qubits[:2], strict=True)) == {
        ("t1", (3,)),
        ("t2", (3,)),
    }
    assert len(later.changes) < 4 and "since the earlier report" in str(later)


def test_feed_forward_gets_its_rows_back(model):
    device = hidden("heron_dynamic", readout=MISREAD)
    learned = device.replace(noise=learn_noise(model, device, random_state=0).noise)
    known = device.replace(noise=device.actual_noise)
    before, after, best = (
        overall_score(TABLE, model.sample(30_000, device=each, random_state=0))
        for each in (device, learned, known)
    )
    assert after > best - 0.005 and after > before + 0.02


def test_a_feed_forward_circuits_own_shots_have_the_simulators_likelihood():
    device, (ansatz, angles) = hidden("heron_dynamic", readout=MISREAD), factorised("c3,n2,c2", 1)
    device = device.replace(profile=device.profile.changed({"feed_forward": {"compensate": False}}))
    bits = device.run(ansatz, angles, 30_000, random_state=0).bits[0]
    parameters = NoiseParameters.on(device.noise, device.layout(ansatz), kinds=["readout_1"])
    likelihood, true = (
        device.likelihood(ansatz, angles, bits, parameters),
        parameters.vector(device.actual_noise),
    )
    chances = device.replace(noise=device.actual_noise).probabilities(ansatz, angles)[0]
    assert likelihood.log_likelihood(true) == pytest.approx(
        np.log(chances[bits @ (1 << np.arange(7))]).sum()
    )
    step = 1e-5 * np.eye(len(true))[0]
    slope = (likelihood.log_likelihood(true + step) - likelihood.log_likelihood(true - step)) / 2e-5
    assert likelihood.scoring_terms(true)[0][0] == pytest.approx(slope, rel=1e-3)
    fit = fit_noise(parameters, [], [likelihood])
    assert fit.vector[fit.error.argmin()] == pytest.approx(MISREAD[1], abs=0.01)


def test_a_chip_that_is_as_calibrated_keeps_its_calibration(model):
    found = learn_noise(model, device := Device("line", num_qubits=8), random_state=0)
    assert found.noise == device.noise and "is as calibrated" in str(found)


@pytest.mark.parametrize("gate", ["sx", "cz"])
def test_noise_of_another_kind_is_reported(model, gate):
    turn, noise = RZGate(0.15).to_matrix(), NoiseModel(["rz", "sx", "x", "cz"])
    noise.add_all_qubit_quantum_error(
        coherent_unitary_error(turn if gate == "sx" else np.kron(turn, np.eye(2))), gate
    )
    found = learn_noise(model, Device("line", num_qubits=6, actual_noise=noise), random_state=0)
    assert not found.explained and "does not model" in str(found)


@pytest.mark.parametrize(
    ("kind", "check"),
    [
        ("heating", "idle qubits"),
        ("bursts", "uncoupled qubits"),
        ("warming", "early and late shots"),
        ("crosstalk", "readout"),
    ],
)
def test_noise_that_is_not_steady_or_not_local_fails_its_check(model, kind, check):
    found = learn_noise(model, UNMODELLED[kind](Device("line", num_qubits=8)), random_state=0)
    assert found.checks["p_value"][check] < 1e-3 and "does not model" in str(found)


def test_the_fewest_shots_find_no_alias_of_zz():
    pairs, rng = [(q, q + 1) for q in range(0, 1000, 2)], np.random.default_rng(0)
    parameters, counts = NoiseParameters.on(qtabq.Noise.uniform(), [], pairs, kinds=["zz"]), []
    for probe in (each for each in EXPERIMENTS if each.kind == "zz"):
        counts.append(each := ExperimentCounts(probe, pairs, np.empty(0), parameters))
        chances = each.chances(parameters.vector())
        each.counts = rng.multinomial(100, chances / chances.sum(axis=1, keepdims=True))
    assert abs(fit_noise(parameters, counts).vector).max() < 1e4


def test_zz_that_was_learned_on_other_qubits_is_no_slip():
    noise = qtabq.Noise.uniform(readout=0.1).replace(zz={None: 0.0, (5, 6): 1e4})
    assert Device("line", layout=[0], noise=noise).run(Ansatz.layered("n1"), [1], 5).bits.size == 5


@pytest.mark.parametrize("twirling", [None, "measure"])
def test_a_static_circuits_own_shots_give_its_readout_errors(twirling):
    device = Device(
        "line", num_qubits=3, twirling=twirling, noise=qtabq.Noise.uniform(readout=0.03)
    )
    circuit = QuantumCircuit(3)
    circuit.x([0, 2])
    own, true = OwnCircuit.of(circuit, device, None), device.noise.replace(readout=0.08)
    parameters = NoiseParameters.on(device.noise, range(3), kinds=["readout_0", "readout_1"])
    shots = [own.predict(noise, []).bits for noise in (true, device.noise, qtabq.Noise())]
    fit = fit_noise(parameters, [], [StaticShares(own, parameters, parameters.vector(), *shots)])
    found, layout = parameters.noise(fit.vector), device.layout(circuit)
    errors = np.array([found.misread(qubit) for qubit in layout])
    seen = errors.mean(axis=1) if twirling else errors[range(3), [1, 0, 1]]
    assert seen == pytest.approx([0.08] * 3, abs=0.006)


def test_layered_own_and_k_means_circuits_are_learned_for():
    points = np.random.default_rng(0).random((20, 4))
    calls = [
        (layered := Ansatz.layered("n2,c2"), np.ones(layered.num_angles)),
        (real_amplitudes(3, reps=1), np.ones(6)),
        (QuantumKMeans(2, encoding="amplitude", random_state=0).fit(points), None),
    ]
    for (subject, angles), device in zip(
        calls, [Device("aer"), *[Device("line", num_qubits=4)] * 2], strict=True
    ):
        device = device.replace(actual_noise=qtabq.Noise.uniform(readout=0.05, two_qubit=0.01))
        found = learn_noise(subject, device, angles=angles, qpu_seconds=20, random_state=0)
        used = found.rates[found.rates["in_use"]].groupby("kind")["estimate"].mean()
        assert used[["readout_0", "two_qubit"]].tolist() == pytest.approx([0.05, 0.01], rel=0.2)
        assert found.explained and not found.shares.empty and found.scores.empty


def test_bad_input_is_named(model, found):
    device = hidden()
    for options, message in [
        ({"qpu_seconds": 3}, r"needs qpu_seconds=\d+ or more"),
        ({"qpu_seconds": 1e9}, "at most 600"),
        ({"qpu_seconds": "30"}, "number above 0"),
        ({"angles": [1]}, "has its own"),
        ({"earlier": found.noise}, "result of learn_noise"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            learn_noise(model, device, **options)
    with pytest.raises(ValueError, match="report on line"):
        learn_noise(model, "aer", earlier=found)
    with pytest.raises(ValueError, match="3 parameters"):
        learn_noise(real_amplitudes(3, reps=0), device)
    with pytest.raises(ValueError, match="not fitted"):
        learn_noise(QuantumSynthesizer(), device)


@pytest.mark.parametrize("profile", [None, "heron_dynamic"])
def test_on_ibm_it_is_priced_whole_reuses_paid_shots_and_is_never_paid_twice(tmp_path, profile):
    table = pd.DataFrame({"wet": [True, False] * 20, "sky": ["grey", "blue"] * 20})
    model = QuantumSynthesizer(random_state=0).fit(table)

    def script(ibm):
        device = ibm.device(profile=profile)
        rows = model.sample(500, device=device)
        found = learn_noise(model, device, qpu_seconds=8)
        model.sample(600, device=device)
        return (
            rows,
            found,
            model.sample(500, device=device.replace(noise=found.noise), random_state=0),
        )

    with stand_in(tmp_path) as ibm:
        with pytest.raises(BudgetError):
            learn_noise(
                model, ibm.device(profile=profile, run="poor", max_qpu_seconds=7), qpu_seconds=8
            )
        assert not ibm.jobs
        rows, found, last = script(ibm)
        assert found.provenance["reused_job_ids"] == rows.attrs["job_ids"] and len(ibm.jobs) == 5
        # The stand-in has no noise at all.
        qubit = found.provenance["layout"][0]
        assert found.noise.misread(qubit)[1] < ibm.device().noise.misread(qubit)[1] / 2
        _, again, same = script(ibm)
        assert again.noise == found.noise and same.equals(last) and len(ibm.jobs) == 5


def test_feed_forward_under_learned_noise_is_another_request(tmp_path):
    ansatz, angles = factorised("n2")
    with stand_in(tmp_path) as ibm:
        device = ibm.device(profile="heron_dynamic")
        for each in (device, device.replace(noise=device.noise.replace(readout=0.1))) * 2:
            each.run(ansatz, angles, 10, random_state=0)
        assert len(ibm.jobs) == 2


def test_a_budget_of_just_its_price_is_enough(tmp_path):
    with stand_in(tmp_path) as ibm:
        found = learn_noise(
            Ansatz.layered("n1"), ibm.device(max_qpu_seconds=8), angles=[1], qpu_seconds=8
        )
        assert len(found.provenance["job_ids"]) == 2 and found.provenance["billed_seconds"] <= 8


def test_a_stored_report_opens():
    found = qtabq.load(Path(__file__).parents[1] / "formats" / "v3" / "learned_noise.qtabq")
    assert found.noise.misread(0)[1] == pytest.approx(0.1, abs=0.01) and found.explained
    assert "differs from its calibration in readout_1" in str(found)


def test_a_chip_that_drifts_behind_ibms_client_is_followed(tmp_path):
    options = {"angles": [1], "qpu_seconds": 8}
    with stand_in(tmp_path) as ibm:
        device, reports = ibm.device(profile="heron_dynamic"), [None]
        for error in (0.05, 0.15):
            noise = device.noise.replace(readout=(0.01, error))
            ibm.actual_noise = lambda now, noise=noise: noise
            reports.append(
                learn_noise(Ansatz.layered("n1"), device, earlier=reports[-1], **options)
            )
    found = reports[-1]
    qubit = found.provenance["layout"][0]
    assert found.noise.misread(qubit)[1] == pytest.approx(0.15, abs=0.03)
    assert found.changes["kind"][0] == "readout_1" and not found.provenance["reused_job_ids"]


def test_coherent_errors_that_take_too_long_count_as_random_ones_and_the_forecast_says_so(
    model, monkeypatch
):
    device, quote = Device("line", noise=qtabq.Noise.uniform(zz=1e4)), Device.simulation_seconds
    assert not qtabq.resources(model, device).outlook.approximate

    def slow_if_coherent(self, *call, noise=None):
        slow = (noise or self.noise).coherent and (noise or self.noise).idle_phases
        return 1e3 if slow else quote(self, *call, noise=noise)

    monkeypatch.setattr(Device, "simulation_seconds", slow_if_coherent)
    forecast = qtabq.resources(model, device).outlook
    assert forecast.simulated and forecast.approximate and "count as random" in str(forecast)
    device = Device("line", num_qubits=8, actual_noise=device.noise)
    found = learn_noise(model, device, random_state=0)
    assert found.explained and "not among the checks" in str(found) and not found.shares.empty


def test_shots_under_noise_that_is_not_coherent_say_so(model):
    device = Device("line", noise=qtabq.Noise.uniform(over_rotation=0.02).replace(coherent=False))
    assert "coherent=False" in repr(device) and qtabq.resources(model, device).outlook.approximate
    assert "count as random" in model.sample(10, device=device).attrs["note"]


def test_errors_that_rose_on_every_usable_qubit_move_no_circuit():
    device, (ansatz, _) = Device("fake_fez", profile="heron_dynamic"), factorised("c3,n2,c2")
    probed = next(regions(device.chip, device.profile)).good
    readout = device.noise.readout | dict.fromkeys(probed, (0.01, 0.08))
    learned = device.replace(noise=device.noise.replace(readout=readout))
    assert len(probed) < device.num_qubits / 2 and learned.layout(ansatz) == device.layout(ansatz)
