import numpy as np
import pandas as pd
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.circuit.library import efficient_su2
from qiskit.quantum_info import Statevector

from qtabq import Ansatz, TabularQGAN
from qtabq.circuits import shift_rule
from qtabq.engines.dense.engine import DenseEngine
from qtabq.studies.gradients import GradientReport, gradient_study, shot_variance
from tests.studies.cells import weather

TABLE = weather().assign(wind=lambda t: t["wind"] + np.random.default_rng(0).normal(size=len(t)))


def study(table=TABLE, **options):
    return gradient_study(table, **{"store": False, "progress": False, "seeds": 1} | options)


def test_one_qubit_matches_the_closed_form():
    """With p = sin^2(t/2) and a loss of f0 or f1, the gradient is (f1 - f0) sin(t) / 2."""
    coin = pd.DataFrame({"heads": [False] * 70 + [True] * 30})
    row = study(coin, depths=1, starts="random", points=4000).table.iloc[0]
    t = np.linspace(0, 2 * np.pi, 10_000)
    p = np.sin(t / 2) ** 2
    gap = p / (p + 0.3) - (1 - p) / (1 - p + 0.7)
    gradient, noise = gap * np.sin(t) / 2, gap**2 * np.cos(t) ** 2 / 8
    assert row["variance"] == pytest.approx(gradient.var(), rel=0.05)
    assert row["shots"] == pytest.approx(noise.mean() / np.mean(gradient**2), rel=0.08)
    assert row["shots_per_step"] == 2 * row["shots"]


def test_shot_variance_is_that_of_sampled_parameter_shift_estimates():
    ansatz, rng = Ansatz.layered("n2,c2", 2), np.random.default_rng(0)
    engine, rule = DenseEngine(ansatz), shift_rule(ansatz)
    angles, loss = rng.normal(size=ansatz.num_angles), rng.random(engine.num_states)
    outcomes = ansatz.to_bits(engine.values(np.arange(engine.num_states))) @ 2 ** np.arange(4)
    states = (Statevector(ansatz.circuit(angles + s, measure=False)) for s in rule.shifts)
    shots = [rng.choice(loss, 20_000, p=state.probabilities()[outcomes]) for state in states]

    def variance(angles):
        chances = engine.probabilities(angles)
        return chances @ (loss - chances @ loss) ** 2

    predicted = [shot_variance(variance, rule, angles, i) for i in range(len(angles))]
    np.testing.assert_allclose((rule.weights @ np.array(shots)).var(axis=1), predicted, rtol=0.06)


def test_gradients_fade_with_width_from_random_angles(tmp_path):
    options = {"qubits": [5, 8, 11], "depths": [1, 4], "points": 8, "store": tmp_path}
    report = study(**options)
    rows = report.table.set_index(["start", "depth", "qubits"]).sort_index()
    assert rows["layout"]["fitted", 4].tolist() == ["n2,c3", "n5,c3", "n8,c3"]
    assert rows["variance"]["random", 4].is_monotonic_decreasing
    assert rows["shots"]["random", 4].is_monotonic_increasing
    assert [ax.get_title() for ax in report.plot("shots").axes] == [
        "random angles",
        "fitted angles",
    ]
    assert "<img" in report._repr_html_()
    assert (report.computed, study(**options).computed) == (12, 0)
    assert study(**options | {"qubits": 5, "spread": 0.2}).computed == 4


def test_the_fitted_start_comes_from_the_given_model():
    options = {"qubits": 6, "depths": 1, "starts": ["initial", "fitted"], "points": 4}
    short, longer = (study(model=TabularQGAN(epochs=n), **options).table for n in (1, 30))
    assert (short["variance"] == longer["variance"]).tolist() == [True, False]


def test_decay_is_the_factor_per_qubit():
    qubits = np.array([4, 6, 10])
    columns = {"qubits": qubits, "variance": 3 * 0.5**qubits, "shots": 1.5**qubits}
    table = pd.DataFrame(columns).assign(start="random", depth=1, seed=0, error=None)
    decay = GradientReport(table, 3, ("variance", "shots")).decay.iloc[0, 2:]
    np.testing.assert_allclose(decay.astype(float), [0.5, 0.5, 0.5, 1.5], rtol=1e-6)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"qubits": 3}, "needs at least 5"),
        ({"qubits": 10**9}, "fewer qubits"),
        ({"table": TABLE[["sky"]], "qubits": 5}, "only numeric columns"),
        ({"table": TABLE[["wet"]].assign(wet=True)}, "No column varies"),
        ({"starts": "zero"}, "starts must be among"),
        ({"points": 1}, "points must be"),
        ({"depths": [0]}, "depths must be"),
    ],
)
def test_bad_input_is_refused(given, message):
    with pytest.raises(ValueError, match=message):
        study(**given)


def test_a_family_of_qiskit_circuits_is_studied_at_each_width_and_depth():
    def family(qubits, depth):
        return efficient_su2(qubits, reps=depth)

    rows = study(circuits=family, depths=[1, 2], starts="random", points=2).table
    assert rows["qubits"].unique().tolist() == [4, 6, 8, 10, 12]
    assert (rows["angles"] == 2 * rows["qubits"] * (rows["depth"] + 1)).all()
    with pytest.raises(TypeError, match="To study one circuit"):
        study(circuits=efficient_su2(4))


def test_a_models_own_circuit_is_studied_with_the_noise_of_each_shifted_gate():
    """Two RY(t/2) have one RY(t)'s gradient. Four circuits of weight 1/4 have half its noise."""
    coin, t = pd.DataFrame({"heads": [False] * 70 + [True] * 30}), Parameter("t")
    halves = QuantumCircuit(1)
    halves.ry(t / 2, 0)
    halves.ry(t / 2, 0)
    options = {"depths": 1, "starts": "random", "points": 20}
    whole = study(coin, **options).table.iloc[0]
    shared = study(coin, model=TabularQGAN(ansatz=halves), **options).table.iloc[0]
    assert shared["variance"] == pytest.approx(whole["variance"])
    assert shared["shots"] == pytest.approx(whole["shots"] / 2)


def test_on_one_qubit_the_local_loss_is_the_global_one():
    coin = pd.DataFrame({"heads": [False] * 70 + [True] * 30})
    options = {"depths": 1, "starts": "initial", "spread": 0.3}
    first, second = (study(coin, loss=own, **options).table.iloc[0] for own in ("global", "local"))
    assert second["variance"] == pytest.approx(first["variance"])
    assert second["shots"] == pytest.approx(first["shots"], rel=0.15)


def test_at_150_qubits_only_the_local_loss_keeps_its_gradient():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 15)))
    options = {"qubits": [30, 150], "depths": 1, "starts": "random", "points": 4}
    rows = {own: study(table, loss=own, **options).table["variance"] for own in ("global", "local")}
    assert 0 < rows["global"][1] < 1e-30 * rows["global"][0]
    assert 5**-3 < rows["local"][1] / rows["local"][0] < 5**-1  # as a power of the qubits
