"""Growth with given columns, whose encoding may be another model's."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from qiskit.quantum_info import Statevector

from qtabq.circuits import two_qubit_count
from qtabq.model.given import ConditionalModel
from qtabq.table import infer
from qtabq.training.bounds import Bounds
from qtabq.training.growth.gate_budget import grow_within

CHANCES = {"rain": 0.9, "fog": 0.4, "sun": 0.05}


@pytest.fixture(scope="module")
def days():
    rng = np.random.default_rng(0)
    sky, warmth = rng.choice(list(CHANCES), 3000), rng.normal(size=3000).round(2)
    wet = rng.random(3000) < pd.Series(sky).map(CHANCES)
    walk = (warmth - wet + rng.normal(0, 0.7, 3000)).clip(-1, 2).round()
    return pd.DataFrame({"sky": sky, "warmth": warmth, "wet": wet, "walk": walk})


@pytest.fixture(scope="module")
def weather(days):
    return grow_within(infer(days[["sky", "warmth"]]), Bounds(), np.random.default_rng(0))


def grown_given(days, weather, **bounds):
    draft = infer(days[["wet", "walk"]])
    raw = draft.raw | weather.schema.read(dict(days.items()))
    draft = replace(draft, raw=raw, given=weather.schema)
    grown = grow_within(draft, Bounds(**bounds), np.random.default_rng(0))
    return ConditionalModel.of(grown, weather.schema)


def test_given_registers_get_no_rotation_and_keep_their_encoding(days, weather):
    model = grown_given(days, weather)
    assert model.ansatz.registers[:2] == weather.ansatz.registers
    assert min(min(r.targets) for r in model.ansatz.rotations) == weather.ansatz.num_qubits
    assert list(model.schema.by_name) == ["wet", "walk"]


def test_one_models_outcomes_are_the_others_given_values(days, weather):
    model, rng = grown_given(days, weather), np.random.default_rng(1)
    given = weather.engine.sample(weather.angles, 20_000, rng)
    rows = weather.schema.decode(given, rng).join(model.schema.decode(model.draw(given, rng), rng))
    assert rows.groupby("sky")["wet"].mean().to_dict() == pytest.approx(CHANCES, abs=0.04)
    assert np.abs(rows.corr(numeric_only=True) - days.corr(numeric_only=True)).max().max() < 0.04


def test_given_values_fold_into_the_angles_of_a_narrow_circuit(days, weather):
    model = grown_given(days, weather)
    given, narrow = weather.schema.encode(days[["sky", "warmth"]][:6]), model.folded
    outcomes = np.argwhere(np.ones(narrow.shape))
    places = narrow.to_bits(outcomes) @ (1 << np.arange(narrow.num_qubits))
    assert narrow.num_qubits == model.ansatz.num_qubits - weather.ansatz.num_qubits
    for row, angles in zip(given, model.folded_angles(given), strict=True):
        chances = Statevector(narrow.circuit(angles, measure=False)).probabilities()[places]
        logs = model.log_probabilities(np.tile(row, (len(outcomes), 1)), outcomes)
        np.testing.assert_allclose(np.exp(logs), chances, atol=1e-9)


def test_bounds_count_only_what_runs_on_qubits(days, weather):
    model = grown_given(days, weather, max_qubits=2, max_two_qubit_gates=0)
    assert (model.folded.num_qubits, two_qubit_count(model.folded)) == (2, 0)
    rng, given = np.random.default_rng(1), weather.schema.encode(days[["sky", "warmth"]])
    wet = model.schema.decode(model.draw(given, rng), rng)["wet"]
    assert wet.groupby(days["sky"]).mean().to_dict() == pytest.approx(CHANCES, abs=0.06)


def test_a_column_cannot_be_both_given_and_drawn(days, weather):
    draft = replace(infer(days), given=weather.schema)
    with pytest.raises(ValueError, match="'sky' is both given and drawn"):
        grow_within(draft, Bounds(), np.random.default_rng(0))
