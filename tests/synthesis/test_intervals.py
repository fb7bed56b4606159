import numpy as np
import pandas as pd
import pytest

import qtabq
from tests.privacy.test_private_fit import seeded_noise


def table(n, seed=0):
    rng = np.random.default_rng(seed)
    ill = rng.random(n) < 0.3
    return pd.DataFrame({"ill": ill, "ward": np.where(rng.random(n) < 0.3 + 0.3 * ill, "a", "b")})


def share(rows):
    return rows["ill"].mean()


def in_standard_errors(found, n):
    """Half the width, over the binomial's standard error."""
    return ((found["high"] - found["low"]) / 2 / np.sqrt(0.21 / n)).item()


def test_a_plain_model_gives_about_the_sampling_error_and_repeats_it():
    real = table(2000)
    model = qtabq.QuantumSynthesizer(random_state=0).fit(real)
    found = model.intervals(share, random_state=0)
    assert list(found) == ["estimate", "low", "high"]
    assert found["low"].item() < share(real) < found["high"].item()
    assert 1.7 < in_standard_errors(found, 2000) < 4
    assert found.equals(model.intervals(share, random_state=0))


@pytest.mark.parametrize("unequal", ["subjects", "weights"])
def test_rows_that_are_not_independent_draws_widen_an_interval(unequal):
    people = table(200)
    rows = people.loc[people.index.repeat(25)].rename_axis("who").reset_index()
    model = qtabq.QuantumSynthesizer(random_state=0)
    if unequal == "subjects":
        model.set_params(subject="who").fit(rows)
    else:
        model.fit(table(5000), sample_weight=np.where(np.arange(5000) < 200, 1, 1e-6))
    assert 1.3 < in_standard_errors(model.intervals(share, refits=8, random_state=0), 200) < 4


@pytest.mark.filterwarnings("ignore::qtabq.SmallBudgetWarning")
@seeded_noise()
def test_a_private_model_includes_its_noise_and_spends_nothing(tmp_path):
    columns = {"ill": qtabq.Categorical([False, True]), "ward": qtabq.Categorical(["a", "b"])}
    model = qtabq.QuantumSynthesizer(epsilon=0.01, columns=columns, random_state=0).fit(
        table(20_000)
    )
    assert "standard errors" in str(model.privacy_)
    model.save(tmp_path / "model")
    loaded = qtabq.load(tmp_path / "model")
    # The noise on this share is some ten standard errors, and sampling alone would give under 4.
    assert in_standard_errors(loaded.intervals(share, refits=12, random_state=0), 20_000) > 5
    assert loaded.privacy_ == model.privacy_


def test_a_statistic_keeps_its_names_and_its_scale():
    model = qtabq.QuantumSynthesizer(random_state=0).fit(table(500))
    found = model.intervals(lambda rows: rows["ward"].value_counts(), refits=3, random_state=0)
    assert set(found.index) == {"a", "b"} and found["estimate"].sum() == pytest.approx(500)
    with pytest.raises(TypeError, match="must return a number"):
        model.intervals(lambda rows: rows)
    with pytest.raises(ValueError, match="level"):
        model.intervals(share, level=95)


def test_a_refit_on_which_the_statistic_fails_is_left_out():
    table = pd.DataFrame({"x": np.random.default_rng(0).normal(size=200)})
    model, calls = qtabq.QuantumSynthesizer(random_state=0).fit(table), []

    def mean(rows, failing):
        calls.append(rows)
        if len(calls) in failing:
            raise np.linalg.LinAlgError("Singular matrix")
        return rows["x"].mean()

    with pytest.warns(qtabq.QtabqWarning, match="failed on 1 of 4 refits"):
        found = model.intervals(lambda rows: mean(rows, [17]), refits=4, random_state=0)
    assert found["low"][0] < table["x"].mean() < found["high"][0]
    calls.clear()
    with pytest.raises(np.linalg.LinAlgError):
        model.intervals(lambda rows: mean(rows, range(17, 99)), refits=4)
