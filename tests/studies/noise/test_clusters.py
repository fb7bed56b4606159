import pytest

from qtabq import QuantumKMeans, noise_study
from tests.studies.cells import blobs


def test_k_means_is_fitted_under_each_noise_with_and_without_its_correction():
    (rows, truth), quiet = blobs(), {"store": False, "progress": False}
    with pytest.warns(UserWarning, match="too noisy"):
        vary = {"readout": [0, 0.2, 0.5]}
        report = noise_study(
            QuantumKMeans(3), rows, vary, labels=truth, shots=256, seeds=1, **quiet
        )
    table = report.table.astype({"corrected": bool}).set_index(["value", "corrected"])
    assert table.loc[0.0, ["ari", "agreement"]].eq(1).all(axis=None)
    errors = table["fidelity_error"]
    assert errors[0.0, True] < errors[0.2, True] < errors[0.2, False] / 2
    assert report.failures["value"].tolist() == [0.5] and table.at[(0.5, False), "ari"] < 0.3
    assert report.references["ari"].tolist() == [1, 1]
    labels = {text.get_text().split(" (")[0] for text in report.plot().legends[0].get_texts()}
    assert {"corrected", "uncorrected", "scikit-learn's KMeans"} < labels
