import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from qiskit.quantum_info import Operator
from qiskit_mitigation.zne import GateFoldingPass
from qiskit_mitigation.zne.extrapolation import _fit_extrapolation_models

from qtabq import BudgetError, Device, Noise, QuantumSynthesizer
from qtabq.hardware.compiling.derived import Transpiled
from qtabq.mitigation.extrapolators import fitted
from qtabq.studies import zero_noise
from qtabq.studies.zero_noise import ExtrapolationReport, extrapolated, zero_noise_extrapolation
from qtabq.synthesis import TooFewRowsError
from tests.hardware.standin import stand_in
from tests.synthesis.noisy_tables import noisy, weather, weather_model

TABLE = weather()
TWINS = pd.DataFrame({"a": [True, False] * 50, "b": [True, False] * 45 + [False, True] * 5})


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(zero_noise, "_RESAMPLES", 3)


def transpiled(device, model):
    program = model.program()
    template = program.template(fractional=device.profile.optimization.fractional_gates)
    return Transpiled(template, device.compile(program), device.layout(program))


def unitary(circuit):
    return Operator(circuit.remove_final_measurements(inplace=False))


@pytest.mark.parametrize("target", ["line", "fake_fractional", "fake_manila", "aer"])
@pytest.mark.parametrize("factor", [1.5, 4])
def test_folding_keeps_the_unitary_and_folds_as_many_gates_as_qiskit_mitigation(target, factor):
    model, device = weather_model(), Device(target, num_qubits=5 if target == "line" else None)
    program, reached = transpiled(device, model).folded(factor)
    plain, folded = device.compile(model), device.compile(program, model.angles_)
    assert unitary(folded).equiv(unitary(plain))
    assert reached == pytest.approx(folded.num_nonlocal_gates() / plain.num_nonlocal_gates())
    assert reached == pytest.approx(factor, abs=2 / plain.num_nonlocal_gates())
    if target in ("line", "fake_manila"):  # it folds no gate with an angle
        theirs = GateFoldingPass(factor, seed=0)(plain).num_nonlocal_gates()
        assert abs(folded.num_nonlocal_gates() - theirs) <= 2


@pytest.mark.parametrize("rates", [{"one_qubit": 1e-5}, {"two_qubit": 1e-5}, {"t1": 1e-2}])
def test_folding_multiplies_each_weak_error_by_the_factor(rates):
    model, device = weather_model(), noisy(**rates)
    ideal = Device("aer").probabilities(model)
    programs = model.program(), transpiled(device, model).folded(5)[0]
    once, folded = (np.abs(device.probabilities(x, model.angles_) - ideal).sum() for x in programs)
    assert folded / once == pytest.approx(5, rel=0.1)


def test_the_curves_are_qiskit_mitigations():
    factors, at = np.array([1, 2, 3.5, 5]), np.array([0.0, 1.5])
    values = 0.8 * np.exp(-0.3 * factors)
    names = ["linear", "polynomial_degree_2", "exponential"]
    theirs = _fit_extrapolation_models(values, np.ones(4), factors, names, at)[0]
    ours = [
        fitted(x, factors, values[:, None], at)[:, 0] for x in ("linear", "quadratic", names[2])
    ]
    np.testing.assert_allclose(ours[:2], theirs[:2], atol=1e-6)
    np.testing.assert_allclose(ours[2], theirs[2], atol=0.005)


def test_a_decay_with_a_closed_form_is_extrapolated_to_its_start(quick):
    model, device = (
        QuantumSynthesizer(random_state=0).fit(TWINS),
        noisy(two_qubit=0.1, readout=0.04),
    )
    options = {"marginals": [["a", "b"]], "extrapolator": "exponential", "shots": 130_000}
    report = zero_noise_extrapolation(model, TWINS, device, **options, random_state=0)
    unequal = report.marginals.loc["a by b"].loc[["True, False", "False, True"]].sum()
    kept = (1 - 0.1 * 4 / 3) ** device.resources(model).transpiled.two_qubit_gates
    start = Device("aer").probabilities(model)[0, 1:3].sum()
    for factor in 1, 3, 5:
        assert unequal[f"at {factor}"] == pytest.approx(
            0.5 - (0.5 - start) * kept**factor, abs=0.012
        )
    assert unequal["extrapolated"] == pytest.approx(start, abs=0.02)
    score = report.scores.loc["score"]
    assert score["at 1"] + 0.02 < score["extrapolated"] == pytest.approx(score["exact"], abs=0.012)
    assert report.attrs["shots"] == 130_000 and "Readout errors were undone" in repr(report)


def test_standard_errors_are_those_of_the_shots(penguins, monkeypatch):
    monkeypatch.setattr(zero_noise, "_RESAMPLES", 50)
    table = penguins[["island", "year", "body_mass_g"]].assign(day=pd.Timestamp("2020-01-01"))
    model = QuantumSynthesizer(random_state=0).fit(table)
    options = {"readout_mitigation": False, "noise_factors": [1, 3], "shots": 1600}
    cells = zero_noise_extrapolation(model, table, "aer", **options, random_state=0).marginals
    np.testing.assert_allclose(cells.groupby("marginal")["real"].sum(), 1)
    assert cells.loc[("body_mass_g", "(missing)"), "real"] == table["body_mass_g"].isna().mean()
    assert cells["fit_error"].isna().all()
    common = cells[cells["exact"].between(0.05, 0.95)]
    binomial = np.sqrt(common["exact"] * (1 - common["exact"]) / 800)
    assert (common["error at 1"] / binomial).mean() == pytest.approx(1, abs=0.15)
    ratio = common["standard_error"] / binomial
    assert ratio.mean() == pytest.approx(np.hypot(1.5, 0.5), rel=0.15)


def test_on_ibm_all_circuits_are_one_priced_request_that_resumes(tmp_path, quick):
    table = TABLE[["wet", "coat"]]
    model = QuantumSynthesizer(random_state=0).fit(table)

    def call(**settings):
        device = ibm.device(profile="heron_fractional", **settings)
        return zero_noise_extrapolation(model, table, device, shots=5200)

    with stand_in(tmp_path) as ibm:
        with pytest.raises(BudgetError, match="needs about 4 "):
            call(run="poor", max_qpu_seconds=3)
        assert not ibm.jobs
        first, again = call(), call()
        assert list(ibm.jobs) == again.attrs["job_ids"] == ["job0"]
    assert first.marginals.equals(again.marginals) and first.attrs["qpu_seconds"] == 4
    np.testing.assert_allclose(first.marginals["at 5"], first.marginals["real"], atol=0.04)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"noise_factors": [0.5, 1]}, "numbers from 1 to 100"),
        ({"noise_factors": [1]}, "needs 2 or more"),
        ({"noise_factors": [1, 1.001, 3]}, "all different"),
        ({"noise_factors": [1, 3], "extrapolator": "quadratic"}, "needs 3 or more"),
        ({"extrapolator": "cubic"}, "extrapolator must be one of"),
        ({"marginals": [["sky", "wind"]]}, "'wind'"),
        ({"shots": 100}, "600 or more"),
    ],
)
def test_bad_input_is_refused_before_any_shot(options, message, monkeypatch):
    monkeypatch.delattr(Device, "run")
    with pytest.raises(ValueError, match=message):
        zero_noise_extrapolation(weather_model(), TABLE, "aer", **options)


def test_too_few_valid_shots_are_named_and_kept():
    device = Device("aer", noise=Noise.uniform(two_qubit=0.1))
    with pytest.raises(TooFewRowsError, match="lower noise_factors") as caught:
        zero_noise_extrapolation(weather_model(), TABLE, device, shots=600, random_state=0)
    assert len(caught.value.rows) > 30


@pytest.mark.parametrize("cells", [3, 10, 20])
def test_a_plot_draws_cells_in_order_in_their_own_colours_and_says_if_it_omits_any(cells):
    shares = np.append(np.random.default_rng(0).permutation(cells) + 1, 0) / 400
    names = [*map(str, range(cells)), "(missing)"]
    table = extrapolated("linear", (1, 3), np.tile(shares, (3, 2, 1)), together=True)
    table = table.assign(exact=shares).set_index(pd.MultiIndex.from_product([["age"], names]))
    figure = ExtrapolationReport(table, table, "linear", (1, 3), {}).plot(marginal="age")
    largest = sorted(np.argsort(-shares)[: min(cells, 12)])
    assert [x.get_text() for x in figure.legends[0].get_texts()[:-2]] == [names[i] for i in largest]
    assert figure.axes[0].get_title() == "the 12 largest of 20 cells" * (cells == 20)
    colours = {to_hex(each[0].get_color()) for each in figure.axes[0].containers}
    assert len(colours - {"#000000"}) == len(largest)


@pytest.mark.parametrize("twirling", ["measure", "gates", True])
@pytest.mark.parametrize("source", ["one_qubit", "two_qubit"])
def test_folding_amplifies_the_errors_of_twirled_circuits(source, twirling):
    model, noise = weather_model(), Noise.uniform(**{source: 1e-5})
    device = Device("line", num_qubits=5, noise=noise, twirling=twirling)
    ideal, plain = Device().probabilities(model), transpiled(device, model)
    one, three, five = (
        np.abs(device.probabilities(plain.folded(factor)[0], model.angles_) - ideal).sum()
        for factor in (1, 3, 5)
    )
    assert three > 2 * one and five - three == pytest.approx(three - one, rel=0.1)
