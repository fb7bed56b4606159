from functools import partial

import numpy as np
import pytest

from qtabq import Device, QuantumKMeans, QuantumSynthesizer, noise_study, stored_results
from qtabq.hardware import TooLargeError
from qtabq.mitigation.invalid_shots import guess_invalid
from tests.synthesis.noisy_tables import noisy, weather, weather_model

TABLE = weather()
METRIC = "joint_total_variation"


def study(device, mitigation=True, model=None, table=TABLE, **options):
    usual = {"device": device, "mitigation": mitigation, "store": False, "progress": False}
    return noise_study(model or weather_model(), table, **usual | {"seeds": 2} | options)


def errors(report):
    return report.methods(METRIC).set_index("mitigation")[METRIC]


def test_six_methods_take_equal_shots_and_each_mends_its_own_error(monkeypatch, tmp_path):
    spent, real = [], Device.run

    def counted(*args, **options):
        taken = real(*args, **options)
        spent.append(taken.bits[..., 0].size)
        return taken

    monkeypatch.setattr(Device, "run", counted)
    monkeypatch.setattr("qtabq.studies.noise.rows._MOST_LISTED_QUBITS", 0)  # so all shots are run
    report = study(noisy(readout=(0.02, 0.15)), shots=30_000, store=tmp_path)
    table, found = report.methods(METRIC).set_index("mitigation"), errors(report)
    assert sum(spent) == 2 * (4 * 30_000 + 6000)  # the first three methods share their shots
    overheads = {"readout": 6000, "fine_tune": 15_000}
    usual = "nothing", "drop", "readout", "twirling", "decoupling", "fine_tune"
    assert table["overhead_shots"].to_dict() == {name: overheads.get(name, 0) for name in usual}
    assert table.loc["nothing", "rows"] == 30_000 > table.loc["drop", "rows"] + 3000
    assert 24_000 >= table.loc["readout", "rows"] > 23_000 > 15_000 > table.loc["fine_tune", "rows"]
    assert table.loc["nothing", "valid_share"] == table.loc["drop", "valid_share"]
    assert max(found["readout"], found["fine_tune"]) < found["drop"] / 2 < found["nothing"] / 2
    assert found["decoupling"] == found["drop"]
    np.testing.assert_allclose(table["gain"], found["nothing"] - found, atol=1e-12)
    assert len(stored_results("noise", store=tmp_path).dropna(subset="mitigation")) == 12
    assert "Methods at 30,000 shots" in repr(report) and "<img" in report._repr_html_()
    (axis,) = report.plot().axes
    assert axis.get_yticklabels()[2].get_text() == "dropping + readout mitigation"
    assert axis.containers[0].lines[0].get_xdata().tolist() == report.methods()["score"].tolist()


@pytest.mark.parametrize(
    ("rates", "cure"), [({"over_rotation": 0.04}, "twirling"), ({"detuning": 3e5}, "decoupling")]
)
def test_twirling_and_decoupling_are_switched_whatever_the_device_says(rates, cure):
    device = noisy(**rates).replace(twirling=True, dynamical_decoupling=True)
    found = errors(study(device, ["drop", cure], weather_model("layered"), shots=2000, seeds=1))
    assert found[cure] < 0.8 * found["drop"]


def test_a_calibration_is_also_tried_with_the_errors_that_it_leaves_out():
    table = TABLE[["wet", "coat"]]
    model = QuantumSynthesizer(random_state=0).fit(table)
    report = study(Device("line", num_qubits=2), ["drop", "restore+twirling"], model, table)
    assert report.methods()[["setting", "mitigation"]].to_numpy().tolist() == [
        [setting, method]
        for setting in ("as calibrated", "with assumed errors")
        for method in ("drop", "restore + twirling")
    ]
    assert "not measured on this chip" in " ".join(report.notes)
    assert (report.methods()["qpu_seconds"] > 14).all()


@pytest.mark.parametrize("seconds", [400, 10**5, None])
def test_assumed_errors_that_are_slow_or_too_large_are_left_out_with_a_warning(
    monkeypatch, seconds
):
    def estimate(device, *_, **__):
        if device.noise.zz and seconds is None:
            raise TooLargeError("No method holds it.")
        return seconds if device.noise.zz else 0.1

    monkeypatch.setattr(Device, "simulation_seconds", estimate)
    table = TABLE[["wet"]]
    model = QuantumSynthesizer(random_state=0).fit(table)
    call = partial(study, Device("line", num_qubits=2), ["drop"], model, table, shots=100)
    with pytest.warns(match="'with assumed errors' is left out.*To include it") as caught:
        report = call()
    assert set(report.methods()["setting"]) == {"as calibrated"}
    assert report.notes[1:] == [str(caught[0].message)]
    if seconds:
        assert call(max_seconds=float("inf")).methods()["setting"].nunique() == 2


def test_a_guess_keeps_what_was_measured_and_knows_no_shares():
    model = weather_model()
    bits, sky = model.encode(TABLE), model.schema_.qubits("sky")
    bits[:2000, sky], bits[2000:, sky] = False, [True, False, True]
    guessed, valid = guess_invalid(model.model_, bits, np.random.default_rng(0))
    assert not valid.any() and np.array_equal(*(np.delete(x, sky, axis=1) for x in (bits, guessed)))
    shares = guessed[:, sky].reshape(2, -1, 3).mean(axis=1)
    np.testing.assert_allclose(shares, [[1 / 3] * 3, [0.5, 0, 0.5]], atol=0.04)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mitigation": ["zne"]}, "list of methods"),
        ({"mitigation": "readout+fine_tune"}, "both make up for readout"),
        ({"invalid": "repair"}, "each method says"),
        ({"fine_tune": {"shots": 20_000}}, "leaves none"),
        ({"device": "aer"}, "no noise to mitigate"),
        ({"model": QuantumKMeans(2)}, "for synthesizers"),
    ],
)
def test_bad_input_is_refused_before_any_work(options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        study(**{"device": noisy(readout=0.1), "store": tmp_path} | options)
    assert not list(tmp_path.iterdir())
