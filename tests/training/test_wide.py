import numpy as np
import pandas as pd
import pytest
from qiskit import ClassicalRegister, QuantumCircuit
from qiskit.circuit.library import real_amplitudes

import qtabq
from benchmarks.wide_circuits import staircases
from qtabq import Ansatz, QuantumSynthesizer, TabularQGAN
from qtabq.engines import engine_for, has_engine
from qtabq.engines.draws import tally
from qtabq.engines.tensor.engine import TensorEngine
from qtabq.errors import TooLargeError
from qtabq.mitigation.forecast import Forecast, NoisyCircuitError
from qtabq.studies.entanglement import entanglement_report
from qtabq.table import infer
from qtabq.table.layouts.line import line_layout
from qtabq.training.wide import column_angles, column_loss
from tests.own_circuits import iqp

QUIET = {"progress": False, "random_state": 0, "subject": False}


def linked_table(rows=1500, numbers=8, seed=0):
    """Each number follows the one before and one label another, in a shuffled order."""
    rng = np.random.default_rng(seed)
    steps = rng.normal(size=(numbers, rows))
    for k in range(1, numbers):
        steps[k] = 0.85 * steps[k - 1] + 0.53 * steps[k]
    first = rng.choice(4, rows, p=[0.4, 0.3, 0.2, 0.1])
    second = np.where(rng.random(rows) < 0.8, first, rng.integers(4, size=rows))
    columns = {f"x{k}": own.round(2) for k, own in enumerate(steps)}
    columns |= {"a": np.array(list("pqrs"))[first], "b": np.array(list("tuvw"))[second]}
    return pd.DataFrame(columns).iloc[:, np.random.default_rng(1).permutation(len(columns))]


TABLE = linked_table(numbers=11)


@pytest.fixture(scope="module")
def layered():
    return QuantumSynthesizer(ansatz="layered", depth=2, steps=60, **QUIET).fit(TABLE)


def test_related_columns_become_neighbours():
    schema = line_layout(infer(TABLE), "boolean", None)
    names = [field.name for field in sorted(schema.fields, key=lambda field: field.register)]
    chain = [f"x{k}" for k in range(11)]
    assert names[:11] in (chain, chain[::-1])
    assert schema.layout == "n2," * 11 + "c4,c4"


@pytest.mark.parametrize("qubits", [13, 30, 120])
def test_the_line_fills_any_width_and_keeps_each_cell_in_its_bin(qubits):
    schema = line_layout(infer(TABLE), "row-index", qubits)
    assert sum(register.size for register in schema.registers) == qubits
    values = schema.encode(TABLE)
    again = schema.encode(schema.decode(values, np.random.default_rng(0)))
    np.testing.assert_array_equal(again, values)


@pytest.mark.parametrize(
    "build",
    [
        lambda registers: Ansatz.layered(registers, 3),
        lambda registers: Ansatz.layered(registers, 3, wiring="chain"),
        lambda registers: Ansatz.from_circuit(real_amplitudes(3), registers[:3]),
        lambda registers: Ansatz.from_circuit(iqp(3, [(0, 1), (1, 2)]), registers[:3]),
    ],
)
def test_the_start_has_each_columns_distribution_without_simulating_the_circuit(build):
    rng, registers = np.random.default_rng(0), Ansatz("n1,n1,n1,c12", []).registers
    ansatz = build(registers)
    shares = (rng.dirichlet(np.ones(size)) for size in ansatz.shape)
    rows = tally(np.transpose([rng.choice(len(own), 2000, p=own) for own in shares]))
    angles = column_angles(ansatz, *rows, rng, exact=False)
    assert column_loss(engine_for(ansatz), *rows)(angles)[0] < 0.02


def test_the_papers_circuit_learns_a_wide_table(layered, tmp_path):
    assert isinstance(layered.model_.engine, TensorEngine)
    rows = layered.sample(8000, random_state=0)
    assert np.mean([rows[f"x{k}"].corr(rows[f"x{k + 1}"]) for k in range(10)]) > 0.25
    assert (rows["a"].map(dict(zip("pqrs", "tuvw", strict=True))) == rows["b"]).mean() > 0.5
    shares = [own["a"].value_counts(normalize=True) for own in (rows, TABLE)]
    assert (shares[0] - shares[1]).abs().max() < 0.02
    given = layered.sample(500, conditions={"a": "q", "x3": slice(1, None)}, random_state=0)
    assert (given["a"] == "q").all()
    assert given["x3"].min() >= 1
    assert given[["x2", "x4"]].mean().max() > 0.3
    filled = layered.impute(TABLE[:50].assign(b=None), random_state=0)
    assert filled["b"].isin(list("tuvw")).all()
    layered.save(tmp_path / "wide.qtabq")
    loaded = qtabq.load(tmp_path / "wide.qtabq")
    np.testing.assert_array_equal(loaded.score_samples(TABLE), layered.score_samples(TABLE))


def test_an_own_circuit_with_hidden_qubits_learns():
    circuit = staircases(26, 1)
    circuit.add_register(ClassicalRegister(24))
    circuit.measure(range(1, 25), range(24))
    model = QuantumSynthesizer(ansatz=circuit, steps=20, **QUIET).fit(TABLE[:300])
    rows = model.sample(3000, random_state=0)
    assert np.mean([rows[f"x{k}"].corr(rows[f"x{k + 1}"]) for k in range(10)]) > 0.1


def test_held_out_rows_stop_a_fit_to_a_short_table(monkeypatch):
    noise = pd.DataFrame(np.random.default_rng(0).random((1150, 26)) < 0.5).add_prefix("x")
    model = QuantumSynthesizer(ansatz=staircases(26, 3), steps=120, **QUIET)
    stopped = model.fit(noise[:150]).score(noise[150:])
    monkeypatch.setattr("qtabq.training.wide._STANDARD_ERRORS", 1e9)
    assert stopped > model.fit(noise[:150]).score(noise[150:]) + 0.05


def test_an_expression_with_a_narrow_range_stays_defined():
    circuit = staircases(26, 1)
    angles = circuit.parameters
    circuit.assign_parameters({t: (4 * t).arcsin() for t in angles[::5]}, inplace=True)
    model = QuantumSynthesizer(ansatz=circuit, steps=90, **QUIET).fit(TABLE[:300])
    assert model.history_["log_likelihood"].iloc[-1] > model.history_["log_likelihood"].iloc[0]


def test_stated_bits_are_kept_on_a_line():
    draft = infer(TABLE[:60], {"x0": qtabq.Numeric(bits=8)})
    schema = line_layout(draft, "boolean", None)
    assert [schema.registers[f.register].size for f in schema.fields if f.name == "x0"] == [8]


def test_a_wide_gan_trains_exactly():
    gan = TabularQGAN(ansatz=staircases(26, 1), epochs=4, batch_size=1000, **QUIET).fit(TABLE)
    assert gan.history_["kl"].min() < gan.history_["kl"][0] - 0.1


def test_a_circuit_that_no_engine_holds_trains_and_samples_from_shots():
    circuit = QuantumCircuit(25)
    circuit.h(range(25))
    for _ in range(9):  # these count as a bond of 512, though they leave Aer's state as it is
        circuit.cx(range(24), range(1, 25))
    circuit.h(range(25))
    circuit.compose(real_amplitudes(25, reps=0), inplace=True)
    with pytest.raises(TooLargeError, match="bond dimension"):
        QuantumSynthesizer(ansatz=circuit, **QUIET).fit(TABLE)
    options = {"gradient": "spsa", "epochs": 1, "batch_size": 16, "device": "aer"}
    gan = TabularQGAN(ansatz=circuit, **options, **QUIET).fit(TABLE)
    assert not has_engine(gan.ansatz_)
    assert gan.used_simulator_ is False
    rows = gan.sample(500, device="aer", random_state=0)
    assert rows["x0"].mean() == pytest.approx(TABLE["x0"].mean(), abs=0.3)
    with pytest.raises(NoisyCircuitError, match="cannot be foreseen"):
        Forecast.of(gan.model_, qtabq.Device("aer"), gan.angles_).check(allow_noisy=False)


def test_the_report_sets_the_circuit_beside_classical_models(layered):
    holdout = linked_table(numbers=11, seed=2)
    report = entanglement_report(layered, TABLE, holdout, n=3000, random_state=0)
    assert report.cuts["bond"].max() == 4
    assert (report.cuts["entropy"] <= np.log2(report.cuts["bond"]) + 1e-9).all()
    found = report.comparison
    assert found.at["circuit", "log_likelihood"] == pytest.approx(layered.score(holdout), abs=0.02)
    assert found.at["classical tree", "parameters"] <= layered.ansatz_.num_angles
    likelihoods = found["log_likelihood"]
    assert likelihoods["shuffled columns"] < likelihoods[["circuit", "classical tree"]].min()
    assert "<img" in report._repr_html_()


def test_a_wide_circuit_is_tuned_and_studied_under_noise():
    line = QuantumSynthesizer(ansatz=staircases(26, 1), steps=20, **QUIET).fit(TABLE)
    options = {"seeds": 1, "shots": 2000, "store": False, "progress": False}
    study = qtabq.noise_study(line, TABLE, {"readout": [0.01, 0.3]}, **options).table
    assert study["error"].isna().all()
    by_level = study.sort_values("value")["score"]
    assert by_level.iloc[-1] < by_level.iloc[0] - 0.01
    device = qtabq.Device("fake_boston")
    history = line.fine_tune(
        TABLE, device, rounds=1, shots=2000, random_state=0
    ).correction_.history
    assert len(history) == 2
    assert history["distance"].max() < 0.3
