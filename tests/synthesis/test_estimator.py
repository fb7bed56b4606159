import warnings

import pandas as pd
import pytest
from qiskit.circuit.library import real_amplitudes
from sklearn.exceptions import NotFittedError

import qtabq
from qtabq import IgnoredSettingWarning, QuantumSynthesizer, TabularQGAN

TABLE = pd.DataFrame({"wet": [True, False] * 20, "sky": ["grey", "blue"] * 20})


def ignored(model, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(TABLE, **options)
    own = [each for each in caught if each.category is IgnoredSettingWarning]
    assert all(each.filename == __file__ for each in own)
    return [str(each.message).split("=")[0] for each in own]


@pytest.mark.parametrize(
    ("model", "names"),
    [
        (QuantumSynthesizer(depth=4, target="sky"), []),
        (QuantumSynthesizer(depth=2, restarts=1), ["depth", "restarts"]),
        (QuantumSynthesizer(ansatz="layered", depth=1, restarts=1, target="sky"), ["target"]),
        (QuantumSynthesizer(ansatz=real_amplitudes(2), restarts=1, wiring="chain"), ["wiring"]),
        (TabularQGAN(ansatz=real_amplitudes(2), depth=1, epochs=1), ["depth"]),
        (TabularQGAN(depth=1, epochs=1), []),
    ],
)
def test_a_changed_setting_that_the_circuit_ignores_warns(model, names):
    assert ignored(model) == names


def test_only_settings_that_differ_from_those_of_init_warn():
    first = QuantumSynthesizer(ansatz="layered", depth=1, restarts=1).fit(TABLE)
    assert ignored(first, init=first) == []
    assert ignored(TabularQGAN(depth=2, epochs=1), init=first) == ["depth"]


def test_a_failed_fit_leaves_no_older_model():
    model = QuantumSynthesizer().fit(TABLE)
    with pytest.raises(ValueError, match="epsilon"):
        model.set_params(epsilon=-1).fit(TABLE)
    with pytest.raises(NotFittedError):
        model.sample()


def test_a_file_has_the_settings_that_its_model_was_fitted_with(tmp_path):
    QuantumSynthesizer().fit(TABLE).set_params(epsilon=1).save(tmp_path / "model")
    assert qtabq.load(tmp_path / "model").epsilon is None


def test_a_wiring_that_optimize_for_overrules_warns():
    table = pd.DataFrame({"size": list("sml") * 20, "gift": [True, False, False] * 20})
    quick = {"ansatz": "layered", "depth": 1, "restarts": 1, "steps": 5, "wiring": "chain"}
    with pytest.warns(IgnoredSettingWarning, match="optimize_for chooses the wiring"):
        QuantumSynthesizer(optimize_for="line", **quick).fit(table)
