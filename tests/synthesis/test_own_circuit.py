"""A plain Qiskit circuit as `ansatz=`, from the layout to everything after `fit`."""

import json
import warnings
import zipfile

import numpy as np
import pandas as pd
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from qiskit.circuit.library import (
    efficient_su2,
    excitation_preserving,
    real_amplitudes,
    zz_feature_map,
)
from qiskit_aer.primitives import SamplerV2

import qtabq
from qtabq import Ansatz, Device, Numeric, QuantumSynthesizer, TabularQGAN
from qtabq.storage import StorageError
from qtabq.training.likelihood import random_angles
from tests.hardware.standin import stand_in
from tests.own_circuits import CIRCUITS, born


def only_hidden_angles():
    circuit = QuantumCircuit(5, 4)
    circuit.h(range(4))
    circuit.cry(Parameter("t"), 0, 4)
    circuit.measure(range(4), range(4))
    return circuit


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    work = rng.choice(["a", "b", "c"], 600, p=[0.6, 0.3, 0.1])
    rich = rng.random(600) < np.where(work == "b", 0.9, 0.1)
    return pd.DataFrame({"work": work, "rich": rich, "age": rng.normal(40 + 9 * rich, 8).round()})


def fit(circuit, table, **settings):
    quick = {"restarts": 1, "steps": 150, "random_state": 0} | settings
    return QuantumSynthesizer(ansatz=circuit, **quick).fit(table)


@pytest.fixture(scope="module")
def model(table):
    return fit(efficient_su2(5, reps=3), table)


def link(rows):
    return rows["rich"][rows["work"] == "b"].mean() - rows["rich"][rows["work"] != "b"].mean()


def test_the_model_is_the_users_circuit_and_learns_the_table(model, table):
    assert model.schema_.layout == "n2,n1,n2"
    expected = born(efficient_su2(5, reps=3), model.angles_)
    np.testing.assert_allclose(born(model.circuit(bound=False), model.angles_), expected)
    np.testing.assert_allclose(born(model.circuit(), []), expected)
    places = model.encode(table) @ 2 ** np.arange(5)[::-1]
    rows = expected[:24].sum()  # the code 3 of `work` is no label
    np.testing.assert_allclose(model.score_samples(table), np.log(expected[places] / rows))
    assert rows > 0.9
    assert link(model.sample(4000, random_state=0)) == pytest.approx(link(table), abs=0.12)


def test_conditions_and_imputation_follow_the_model(model, table):
    free = model.sample(20_000, random_state=0)
    wanted = free["rich"][free["work"] == "b"].mean()
    given = model.sample(3000, conditions={"work": "b"}, random_state=0)
    assert set(given["work"]) == {"b"}
    assert given["rich"].mean() == pytest.approx(wanted, abs=0.03)
    filled = model.impute(pd.DataFrame({"work": ["b"] * 3000, "rich": None}), random_state=0)
    assert filled["rich"].astype(bool).mean() == pytest.approx(wanted, abs=0.03)


def test_a_device_samples_tunes_and_prices_it(model, table):
    device = Device("fake_fez")
    rows = model.sample(2000, device=device, random_state=0)
    assert len(rows) == 2000
    assert link(rows) > 0.4
    history = model.fine_tune(table, device, rounds=1, random_state=0).correction_.history
    assert history["distance"][1] < history["distance"][0]
    report = qtabq.resources(model, device, epochs=1)
    assert report.circuit.logical.two_qubit_gates == 12
    assert report.costs.loc["parameter shift", "circuits"] > 2 * 40
    with pytest.raises(ValueError, match="static profile"):
        model.sample(5, device=Device("fake_fez", profile="heron_dynamic"))


def test_a_run_on_ibm_is_replayed_from_a_circuit_that_is_built_anew(table, tmp_path):
    def notebook():
        qpu, options = ibm.device(max_qpu_seconds=60), {"allow_noisy": True, "random_state": 0}
        model = fit(CIRCUITS["expressions"](), table[["rich", "age"]], steps=10)
        tuned = model.fine_tune(table[["rich", "age"]], qpu, rounds=1, shots=500, **options)
        return tuned.sample(200, device=qpu, **options)

    with stand_in(tmp_path) as ibm, warnings.catch_warnings(action="ignore", category=UserWarning):
        rows, sent = notebook(), len(ibm.jobs)
        assert (len(rows), rows.attrs["backend"], sent) == (200, "ibm_loop", 3)
        assert notebook().equals(rows)
        assert len(ibm.jobs) == sent


def test_studies_take_circuits_and_know_them_again(model, table, tmp_path):
    def sweep():
        grid = {"ansatz": [real_amplitudes(4, reps=1), efficient_su2(4, reps=1), "layered"]}
        draft = QuantumSynthesizer(restarts=1, steps=3, depth=1)
        return qtabq.sweep(draft, table, grid, seeds=1, samples=200, store=tmp_path, progress=False)

    report = sweep()
    angles = report.table.set_index("ansatz")["angles"]
    assert angles[["RealAmplitudes", "EfficientSU2"]].tolist() == [8, 16]
    assert (report.computed, sweep().computed) == (3, 0)
    family = [real_amplitudes(width, reps=1) for width in (3, 5, 7, 9)]
    counts = qtabq.scaling_report({"mine": family}, profiles="line", progress=False).table
    assert counts["unrouted_two_qubit_gates"].tolist() == [2, 4, 6, 8]
    options = {"shots": 500, "seeds": 1, "store": False, "progress": False}
    noisy = qtabq.noise_study(model, table, {"scale": [0, 5]}, device="fake_fez", **options).table
    near, far = noisy["distance_from_ideal"].dropna()
    assert near < 1e-6 < 0.05 < far


def test_optimize_for_keeps_the_circuit_and_corrects_it(table):
    model = fit(real_amplitudes(4, reps=1), table, optimize_for="fake_fez")
    assert model.correction_.angles.shape == (8,)
    assert len(model.correction_.layout) == 4


@pytest.mark.parametrize("kind", ["simulator", "fractional", "sampler"])
def test_a_devices_shots_follow_shared_parameters_and_expressions(kind):
    circuit = CIRCUITS["expressions"]()
    angles = np.array([0.4, -2.2, 2.9])
    profile = {"profile": "heron_fractional"} if kind == "fractional" else {}
    device = Device(SamplerV2(seed=0) if kind == "sampler" else "aer", **profile)
    bits = device.run(Ansatz.from_circuit(circuit), angles, 20_000, random_state=0).bits[0]
    shares = np.bincount(bits @ [4, 2, 1], minlength=8) / 20_000
    np.testing.assert_allclose(shares, born(circuit, angles), atol=0.012)


@pytest.mark.parametrize("device", [None, "aer"])
def test_a_qgan_trains_a_shared_parameter_and_resumes(device, tmp_path):
    def gan(epochs, checkpoint):
        circuit, t = QuantumCircuit(2), Parameter("t")  # built anew, as in another process
        circuit.ry(2 * t.sin(), 0)
        circuit.ry(t, 1)
        settings = {"epochs": epochs, "device": device, "checkpoint": checkpoint}
        return TabularQGAN(ansatz=circuit, random_state=0, **settings).fit(flags)

    flags = pd.DataFrame(np.random.default_rng(0).random((500, 2)) < [0.25, 0.07], columns=[*"ab"])
    gan(5, tmp_path / "run")
    model = gan(60, tmp_path / "run")
    assert len(model.history_) == 60
    assert model.sample(5000, random_state=0)["a"].mean() == pytest.approx(0.25, abs=0.1)


def test_a_saved_model_is_plain_data_and_gives_back_its_circuit(table, tmp_path):
    circuit = CIRCUITS["nested"]()
    model = fit(circuit, table, steps=3)
    model.save(tmp_path / "m.qtabq")
    loaded = qtabq.load(tmp_path / "m.qtabq")
    assert loaded.ansatz_ == model.ansatz_
    assert [p.name for p in loaded.ansatz.parameters] == [p.name for p in circuit.parameters]
    np.testing.assert_allclose(born(loaded.ansatz, model.angles_), born(circuit, model.angles_))
    pd.testing.assert_frame_equal(*(m.sample(50, random_state=0) for m in (loaded, model)))


@pytest.mark.parametrize("change", [('"ry"', '"draw"'), ('"x0"', '"__class__"'), ('"x0"', '"x99"')])
def test_a_file_can_name_only_standard_gates_and_formulas(change, model, tmp_path):
    model.save(tmp_path / "m.qtabq")
    with zipfile.ZipFile(tmp_path / "m.qtabq") as good, zipfile.ZipFile(tmp_path / "x", "w") as bad:
        header = json.dumps(json.loads(good.read("header.json"))).replace(*change)
        for name in good.namelist():
            bad.writestr(name, header if name == "header.json" else good.read(name))
    with pytest.raises(StorageError, match="damaged"):
        qtabq.load(tmp_path / "x")


def test_the_papers_circuit_keeps_its_one_hot_layout_when_passed_as_a_plain_circuit(table):
    layered = fit("layered", table, depth=2, steps=1)
    model = fit(layered.circuit(bound=False), table, steps=1).with_angles(layered.angles_)
    assert model.schema_.layout == layered.schema_.layout
    np.testing.assert_allclose(model.score_samples(table), layered.score_samples(table))


@pytest.mark.parametrize(
    ("circuit", "settings", "layout"),
    [
        (real_amplitudes(6), {}, "n2,n1,n3"),
        (real_amplitudes(6), {"columns": {"age": Numeric(bits=2)}}, "n3,c3"),
        (real_amplitudes(6), {"encoding": "one-hot"}, "n1,c3,c2"),
        (real_amplitudes(6), {"encoding": "row-index"}, "n6"),
        (Ansatz.from_circuit(real_amplitudes(6), "n3,c3"), {}, "n3,c3"),
    ],
)
def test_the_table_fills_the_circuit_and_invalid_shots_give_no_rows(
    circuit, settings, layout, table
):
    model = fit(circuit, table, steps=2, **settings)
    assert model.schema_.layout == layout
    chances = born(real_amplitudes(6), model.angles_)
    bits = np.arange(64)[:, None] >> np.arange(6)[::-1] & 1 > 0
    valid = chances[model.schema_.is_row(model.ansatz_.to_values(bits))].sum()
    rows = model.sample(3000, device="aer", random_state=0)
    assert rows.attrs["valid_share"] == pytest.approx(valid, abs=0.03)
    assert len(rows) == len(model.sample(3000).dropna()) == 3000


def test_a_real_circuit_starts_evenly_spread():
    ansatz = Ansatz.from_circuit(real_amplitudes(6, reps=6))
    chances = born(real_amplitudes(6, reps=6), random_angles(ansatz, np.random.default_rng(0)))
    assert np.abs(chances - 1 / 64).sum() / 2 < 0.15


def test_a_transpiled_circuit_counts_only_its_own_qubits():
    circuit = efficient_su2(3, "ry", "full", reps=1)
    compiled = Device("fake_fez").compile(circuit)
    angles, ansatz = np.arange(6.0), Ansatz.from_circuit(compiled)
    found = qtabq.engines.listing_engine(ansatz).probabilities(angles)
    np.testing.assert_allclose(found, born(circuit, angles), atol=1e-10)


def test_training_stays_where_the_expressions_are_defined():
    circuit, p = QuantumCircuit(2), ParameterVector("p", 2)
    for qubit in 0, 1:
        circuit.ry(2 * (p[qubit] ** 0.5).arcsin(), qubit)
    flags = pd.DataFrame({"a": np.arange(500) < 10, "b": np.arange(500) % 10 > 0})
    np.testing.assert_allclose(fit(circuit, flags, restarts=3).angles_, [0.02, 0.9], atol=1e-3)


def changed(change):
    circuit = QuantumCircuit(4, 4).compose(real_amplitudes(4, reps=1))
    change(circuit)
    return circuit


def conditioned(circuit):
    circuit.measure(0, 0)
    with circuit.if_test((0, 1)):
        circuit.x(1)


@pytest.mark.parametrize(
    ("circuit", "message"),
    [
        (real_amplitudes(3), r"3 qubits.*at least 4 \(n2,n1,n1\), or with one-hot .* at least 5"),
        (real_amplitudes(25, reps=9), r"2\^25 valid states.*bond dimension 512"),
        (real_amplitudes(40), r"40 qubits for the table, which takes 3 to 30"),
        (QuantumCircuit(4), "no parameters"),
        (changed(lambda c: (c.measure(1, 0), c.x(1))), "measures qubit 1 and then applies x"),
        (changed(lambda c: c.reset(2)), "resets qubit 2"),
        (changed(conditioned), "got 'if_else'"),
        (changed(lambda c: c.delay(16, 0)), "got 'delay'"),
        (changed(lambda c: c.rx(1j * Parameter("t"), 0)), "real formula"),
        (excitation_preserving(4), "at most one of the table's distinct rows"),
        (zz_feature_map(4, reps=1), "same distribution at any angles"),
        (only_hidden_angles(), "same distribution at any angles"),
    ],
)
def test_a_circuit_that_cannot_serve_is_refused_with_its_cure(circuit, message, table):
    with pytest.raises(ValueError, match=message):
        fit(circuit, table)


def test_a_table_of_labels_has_only_two_widths(table):
    with pytest.raises(ValueError, match=r"exactly 3 \(n2,n1\), or with one-hot labels exactly 4"):
        fit(real_amplitudes(5), table[["work", "rich"]])


def test_rows_that_a_symmetry_rules_out_are_reported(table):
    with pytest.warns(UserWarning, match="rows have no probability in this circuit"):
        fit(CIRCUITS["conserving"](), table, steps=1)


def test_angles_can_be_given_by_parameter_vector_or_name(table):
    circuit = zz_feature_map(4, reps=2)  # its second layer turns the phases into probabilities
    model, values = fit(circuit, table), [0.1, 0.2, 0.3, 0.4]
    pairs = list(zip(circuit.parameters, values, strict=True))[::-1]
    named, expected = {p.name: x for p, x in pairs}, Device().probabilities(circuit, values)
    for given in dict(pairs), named, {circuit.parameters[0].vector: values}:
        assert model.with_angles(given).angles_.tolist() == values
        for program in circuit, model, model.ansatz_:
            np.testing.assert_allclose(Device().probabilities(program, given), expected)
    for given, message in (
        (dict(pairs[1:]), r"no value for 'x\[3\]'"),
        (named | {"y": 1}, "no parameter 'y'"),
        (named | dict(pairs), "twice"),
    ):
        with pytest.raises(ValueError, match=message):
            model.with_angles(given)
