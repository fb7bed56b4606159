"""What a report gives a methods section: intervals, and where the rows came from."""

import numpy as np
import pandas as pd
import pytest
import qiskit

from qtabq import Device, QuantumSynthesizer, evaluate
from qtabq.evaluation import Scorer


def draw(rows, rng, slope):
    x = rng.normal(size=rows).clip(-2, 2)
    return pd.DataFrame({"x": x, "g": np.where(slope * x > rng.normal(size=rows), "a", "b")})


@pytest.mark.parametrize("slope", [1, 0.5], ids=["a faithful generator", "a weak one"])
def test_the_interval_holds_the_mean_score_of_fresh_samples(slope):
    rng = np.random.default_rng(0)
    scorer = Scorer(draw(1000, rng, 1))
    samples = [scorer.coder.values(draw(1000, rng, slope), "synthetic") for _ in range(60)]
    scores = np.array([scorer.similarity.parts(values).score for values in samples])
    margins = np.array([scorer.similarity.margins(values)[0] for values in samples])
    assert np.mean(abs(scores - scores.mean()) <= margins) >= 0.85
    assert margins.mean() < 3.5 * scores.std()


def test_a_report_states_its_interval_and_the_origin_of_its_rows():
    real, chip = draw(300, np.random.default_rng(0), 1), Device("fake_fez")
    model = QuantumSynthesizer(random_state=0).fit(real := real.assign(x=real["x"] > 0))
    report = evaluate(real, rows := model.sample(device=chip, random_state=0), random_state=0)
    estimate, low, high = report.intervals.loc["score"]
    assert low < estimate == report.score < high and f"{low:.3f} to {high:.3f}" in str(report)
    assert rows.attrs["layout"] == list(chip.layout(model))
    assert "Calibrated: 2025-02-26" in report.notes[1]
    assert f"qiskit {qiskit.__version__}" in report.notes[1]
