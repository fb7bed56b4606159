import numpy as np
import pandas as pd
import pytest
from qiskit import transpile
from qiskit.quantum_info import Statevector
from qiskit_aer import AerSimulator
from scipy.stats import ks_2samp
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError

import qtabq
from qtabq import Ansatz, Numeric, QuantumSynthesizer, Rotation, TabularQGAN
from qtabq.circuits import two_qubit_count
from qtabq.evaluation import overall_score, shuffle_columns
from qtabq.model import Model


def fit(table, **settings):
    return QuantumSynthesizer(random_state=0, **settings).fit(table)


@pytest.fixture(scope="module")
def model(penguins):
    return fit(penguins)


@pytest.mark.parametrize("ansatz", ["grown", "layered"])
def test_samples_and_scores_are_the_circuits_born_distribution(penguins, ansatz):
    model = fit(penguins[["species", "sex", "flipper_length_mm"]], ansatz=ansatz, restarts=1)
    born = Statevector(model.circuit(measure=False)).probabilities()
    rows = model.sample(100_000, random_state=0)
    outcomes = model.encode(rows) @ 2 ** np.arange(model.ansatz_.num_qubits)
    assert np.abs(np.bincount(outcomes, minlength=len(born)) / len(rows) - born).sum() / 2 < 0.025
    np.testing.assert_allclose(np.exp(model.score_samples(rows)), born[outcomes], atol=1e-10)


def test_a_wide_circuit_gives_the_same_rows_as_a_matrix_product_state():
    rng = np.random.default_rng(0)
    steps = (rng.random((3000, 36)) < 0.25).cumsum(axis=1) % 3
    table = pd.DataFrame(np.array(["a", "b", "c"])[steps[:, 1:]])
    model = fit(table)
    # Weak links between far columns would entangle more than such a state holds.
    column = {q: name for name in table for q in model.schema_.qubits(name)}
    rotations = np.array(model.ansatz_.rotations)
    near = np.array([np.ptp([column[q] for q in r.qubits]) <= 1 for r in rotations])
    ansatz = qtabq.Ansatz(model.ansatz_.registers, rotations[near])
    model.model_ = Model(model.schema_, ansatz, model.angles_[near])
    assert model.ansatz_.num_qubits > 100
    circuit = transpile(model.circuit(), basis_gates=["u", "cx"], optimization_level=0)
    simulator = AerSimulator(method="matrix_product_state", mps_swap_direction="mps_swap_right")
    shots = model.decode(simulator.run(circuit, shots=1500, seed_simulator=0).result().get_counts())
    rows = model.sample(1500, random_state=0)
    assert shots.attrs["valid_share"] == 1
    assert ks_2samp(model.score_samples(shots), model.score_samples(rows)).pvalue > 1e-3
    assert overall_score(rows, shots) > 0.95


def test_it_beats_shuffled_columns_without_copying(penguins, model):
    rows = model.sample(3000, random_state=0)
    assert overall_score(penguins, rows) > overall_score(penguins, shuffle_columns(penguins)) + 0.04
    assert len(rows.dropna().merge(penguins)) < 15
    assert model.history_.log_likelihood.is_monotonic_increasing


@pytest.mark.parametrize("rows", [200, 10_000])
def test_strong_correlations_and_curves_survive(rows):
    rng = np.random.default_rng(rows)
    size = rng.normal(size=(rows, 1))
    table = pd.DataFrame(np.exp(size + 0.3 * rng.normal(size=(rows, 4))))
    table["bowl"] = (np.log(table[0]) ** 2 + 0.1 * rng.normal(size=rows)) * 100
    made = fit(table).sample(5000, random_state=0)
    lost = (table.corr("spearman") - made.corr("spearman")).iloc[:4, :4]
    assert np.abs(lost).to_numpy().max() < 0.07
    assert made.bowl.corr(np.log(made[0]).abs(), "spearman") > 0.6


def test_independent_columns_gain_no_more_than_their_chance_associations():
    table = pd.DataFrame(np.random.default_rng(0).choice(list("abc"), (5000, 8)))
    model, pairs = fit(table), 28 * 4
    gained = np.ptp(model.history_["log_likelihood"]) * len(table)
    assert gained < pairs / 2  # what fitting every pair's table whole would gain
    assert sum(bool(rotation.controls) for rotation in model.ansatz_.rotations) < pairs / 3


def test_bounds_on_qubits_and_gates_hold_and_keep_each_column(penguins):
    assert fit(penguins, max_qubits=14).ansatz_.num_qubits <= 14
    for gates in (0, 40):
        model = fit(penguins, max_two_qubit_gates=gates)
        assert two_qubit_count(model.ansatz_) <= gates
        assert qtabq.evaluate(penguins, model.sample(5000, random_state=0)).column_shapes > 0.97
    with pytest.raises(ValueError, match="at least 8 qubits"):
        fit(penguins, max_qubits=7)
    with pytest.raises(ValueError, match="needs max_qubits=6"):
        fit(penguins[["species", "island"]], ansatz="layered", max_qubits=5)


def test_row_index_probabilities_sum_to_one(penguins):
    model = fit(penguins[["species", "island"]], ansatz="layered", encoding="row-index", steps=2)
    rows = pd.merge(
        *(penguins[[name]].drop_duplicates() for name in ("species", "island")), "cross"
    )
    assert np.exp(model.score_samples(rows)).sum() == pytest.approx(1)
    assert len(model.sample(500)) == 500
    assert model.score_samples(rows.assign(island="Atlantis"))[0] == -np.inf


def test_restarts_keep_the_best_run():
    table = load_iris(as_frame=True).frame.iloc[:, 2:]
    model = fit(table, ansatz="layered", depth=2, restarts=3, steps=50)
    assert model.history_.restart.unique().tolist() == [0, 1, 2]
    assert model.score(table) == pytest.approx(model.history_.log_likelihood.max(), abs=1e-6)


# The paper's loss can settle on two of these three rows, as so small a circuit has no way round.
@pytest.mark.parametrize("estimator", [QuantumSynthesizer, TabularQGAN])
def test_a_users_own_ansatz_trains(estimator):
    table = pd.DataFrame({"on": [0, 1, 1, 1] * 50, "side": ["a", "b", "b", "c"] * 50})
    ladder = [Rotation.givens(1, 2), Rotation.givens(1, 2, controls=[0]), Rotation.givens(2, 3)]
    own = Ansatz("n1,c3", [Rotation.ry(0), *ladder])
    model = estimator(ansatz=own, random_state=0).fit(table)
    np.testing.assert_allclose(
        np.exp(model.score_samples(table[:4])), [0.25, 0.5, 0.5, 0.25], atol=0.02
    )
    with pytest.raises(ValueError, match="registers n2,c2, but this table is encoded as n1,c3"):
        estimator(ansatz=Ansatz.layered("n2,c2")).fit(table)


def test_decode_reads_qiskits_forms_and_drops_broken_shots(penguins):
    from qiskit.primitives import BitArray

    table = penguins[["species", "island"]]
    model = fit(table)
    strings = ["".join(map(str, row[::-1])) for row in model.encode(table).astype(int)]
    for shots in (model.encode(table), strings, BitArray.from_samples(strings, 6)):
        pd.testing.assert_frame_equal(model.decode(shots), table)
    with pytest.warns(UserWarning, match="1 of 4 shots"):
        rows = model.decode({strings[0]: 3, "000000": 1})
    assert (len(rows), rows.attrs["valid_share"]) == (3, 0.75)
    with pytest.raises(ValueError, match="6 bits; got '0101'"):
        model.decode({"0101": 1})


def test_it_is_a_scikit_learn_estimator(penguins, model):
    before = penguins.copy()
    with pytest.raises(NotFittedError):
        clone(model).sample(1)
    np.testing.assert_array_equal(clone(model).fit(penguins).angles_, model.angles_)
    pd.testing.assert_frame_equal(penguins, before)
    pd.testing.assert_series_equal(model.sample(0).dtypes, penguins.dtypes)


def test_a_table_of_constants_needs_no_qubits():
    rows = fit(pd.DataFrame({"a": [1] * 5, "b": "x"})).sample(3)
    assert rows.to_dict("list") == {"a": [1] * 3, "b": ["x"] * 3}


@pytest.mark.parametrize("estimator", [QuantumSynthesizer(ansatz="layered"), TabularQGAN()])
@pytest.mark.parametrize(
    ("table", "columns", "message"),
    [
        (pd.DataFrame({"a": []}), None, "empty: 0 rows"),
        (pd.DataFrame([[1, 2]] * 5, columns=["a", "a"]), None, "named 'a'. Rename"),
        (pd.DataFrame({"a": range(5)}), {"b": Numeric()}, "no column 'b'"),
        (pd.DataFrame({"a": [1, 2, np.inf]}), None, "'a' holds inf in row 2"),
        (pd.DataFrame({"a": list("xyz") * 3}), {"a": Numeric()}, "'a' is declared Numeric"),
        (pd.DataFrame({"a": [[1], [2], [3]]}), None, "'a' holds containers"),
    ],
)
def test_bad_tables_are_explained(estimator, table, columns, message):
    with pytest.raises(ValueError, match=message):
        clone(estimator).set_params(columns=columns).fit(table)
