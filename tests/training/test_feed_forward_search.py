"""Synthesizers on a device that feeds forward."""

import numpy as np
import pandas as pd
import pytest

import qtabq.evaluation
from qtabq import Device, Noise, QuantumSynthesizer, TooLargeError
from qtabq.hardware.compiling import feed_forward


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    kind, x = rng.integers(4, size=3000), rng.normal(size=3000)
    y = x + kind + rng.normal(size=3000) / 2
    return pd.DataFrame({"kind": np.array(list("abcd"))[kind], "x": x, "y": y})


def fit(table, device, **settings):
    return QuantumSynthesizer(optimize_for=device, random_state=0, **settings).fit(table)


def test_a_table_wider_than_the_chip_is_sampled_tuned_and_reported(table):
    device = Device("line", num_qubits=3, profile="heron_dynamic")
    model = fit(table, device)
    report = qtabq.resources(model, device)
    assert report.circuit.resets > 0 and "Nothing is entangled" in str(report)
    for each in (model, model.fine_tune(table, device, rounds=1, shots=2000, random_state=0)):
        rows = each.sample(3000, device=device, random_state=0)
        assert (rows.attrs["valid_share"], rows.attrs["note"]) == (1, device.note)
        assert abs(rows.x.corr(rows.y) - table.x.corr(table.y)) < 0.1


def test_the_search_keeps_within_the_limit_on_broadcasts(table, monkeypatch):
    monkeypatch.setattr(feed_forward, "_BROADCAST_MEMORY", 80)
    device, default = Device("heron_dynamic"), QuantumSynthesizer(random_state=0).fit(table)
    with pytest.raises(TooLargeError, match="optimize_for"):
        default.sample(10, device=device)
    with pytest.raises(TooLargeError, match="broadcasts"):
        QuantumSynthesizer(optimize_for=device).fit(table, init=default)
    model = fit(table, device)
    assert 0 < device.resources(model).worst_broadcast_share <= 1
    assert model.sample(1000, device=device, random_state=0)[["x", "y"]].corr().min().min() > 0.3


def test_short_coherence_gets_fewer_conditions(table):
    calm, noisy = (
        Device("line", profile="heron_dynamic", noise=Noise.uniform(t1=t1)) for t1 in (1, 10e-6)
    )
    rich, lean = (each.resources(fit(table, each)).conditionals for each in (calm, noisy))
    assert lean < rich / 2


def test_the_search_judges_against_the_weighted_rows(table, monkeypatch):
    references, scorer = [], qtabq.evaluation.Scorer

    def recording(real, **options):
        references.append(real)
        return scorer(real, **options)

    monkeypatch.setattr("qtabq.evaluation.Scorer", recording)
    weights = np.where(table.kind == "a", 9, 1)
    model = QuantumSynthesizer(optimize_for=Device("line", profile="heron_dynamic"), random_state=0)
    model.fit(table, sample_weight=weights)
    (reference,) = references
    assert (reference.kind == "a").mean() == pytest.approx(
        np.average(table.kind == "a", weights=weights), abs=0.03
    )
