import numpy as np
import pandas as pd
import pytest
from qiskit.quantum_info import Statevector
from qiskit.result import QuasiDistribution
from scipy.stats import entropy

from qtabq import Numeric, QuantumSynthesizer
from tests.synthesis.noisy_tables import distance, noisy, weather, weather_model

TABLE = weather()


def test_probabilities_in_every_form_give_n_rows_of_that_distribution():
    model = weather_model()
    state, exact = Statevector(model.circuit(measure=False)), model.sample(60_000, random_state=0)
    for form in state.probabilities(), state.probabilities()[None], state.probabilities_dict():
        rows = model.decode(form, n=20_000, random_state=0)
        assert len(rows) == 20_000 and distance(rows, exact) < 0.015
    with pytest.raises(ValueError, match=r"add up to 0\.5"):
        model.decode(state.probabilities() / 2)
    with pytest.raises(ValueError, match="n= is for probabilities"):
        model.decode({"00001": 3}, n=5)


def test_a_noisy_distribution_reports_its_exact_valid_share():
    model, device = weather_model(), noisy(readout=0.1)
    rows = model.decode(device.probabilities(model.program(), model.angles_), n=500)
    assert (len(rows), rows.attrs["repaired_share"]) == (500, 0)
    assert rows.attrs["valid_share"] == pytest.approx(0.9**3 + 2 * 0.1**2 * 0.9)


def test_quasi_probabilities_become_the_nearest_distribution():
    model, three = weather_model(), TABLE.drop_duplicates()[:3]
    outcomes = (model.encode(three) @ 2 ** np.arange(5)).tolist()
    quasi = QuasiDistribution(dict(zip(outcomes, [0.9, 0.3, -0.2], strict=True)))
    shares = model.decode(quasi, n=20_000, random_state=0).value_counts(normalize=True)
    assert shares.index.tolist() == list(three.itertuples(index=False))[:2]
    np.testing.assert_allclose(shares, [0.8, 0.2], atol=0.01)


def test_the_two_kinds_of_bits_add_up_to_the_rows_entropy():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"die": rng.integers(32, size=8000), "coin": rng.random(8000) < 0.2})
    model = QuantumSynthesizer(columns={"die": Numeric(bits=2)}, random_state=0).fit(table)
    rows = model.sample(30_000, device="aer", random_state=0)
    shots = np.unique(model.encode(rows), axis=0, return_counts=True)[1]
    assert rows.attrs["circuit_bits"] == pytest.approx(entropy(shots, base=2), abs=0.1)
    assert rows.attrs["decoded_bits"] == pytest.approx(3, abs=0.1)
    both = rows.attrs["circuit_bits"] + rows.attrs["decoded_bits"]
    assert both == pytest.approx(entropy(rows.value_counts(), base=2), abs=0.15)


@pytest.mark.parametrize("ansatz", ["grown", "layered"])
def test_restoring_mends_each_column_by_the_fewest_moves_and_says_how_many(ansatz):
    model, device = weather_model(ansatz), noisy(readout=(0.0, 0.2))
    bits = device.run(model.program(), model.angles_, 40_000, random_state=0).bits[0]
    raw, mended = (model.decode(bits, invalid="drop", restore=on) for on in (False, True))
    errors = [[distance(rows[name], TABLE[name]) for name in TABLE] for rows in (raw, mended)]
    assert max(errors[0]) > 0.05 and max(errors[1]) < 0.008
    assert mended.attrs["restored_share"] == pytest.approx((raw != mended).to_numpy().mean())
    assert mended.attrs["restored_share"] == pytest.approx(np.mean(errors[0]), abs=0.005)


def test_restoring_adds_no_relation_and_leaves_a_few_clean_shots_alone():
    model = weather_model()
    rows = model.sample(20_000, device=noisy(readout=0.5), restore=True, random_state=0)
    assert abs(rows["wet"].corr(rows["coat"])) < 0.03 < TABLE["wet"].corr(TABLE["coat"])
    assert (
        model.sample(20, device="aer", restore=True, random_state=0).attrs["restored_share"] < 0.1
    )
