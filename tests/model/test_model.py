from qtabq.model import Model
from qtabq.storage import read_document, write_document
from qtabq.synthesis.fitting import TableSettings, fit_model
from qtabq.training.fitting import CircuitSettings


def test_a_model_is_stored_and_runs_on_a_device_without_an_estimator(penguins, tmp_path):
    table = penguins[["species", "island"]]
    model = fit_model(table, TableSettings(), CircuitSettings(), random_state=0)[0]
    write_document(tmp_path / "bare", "bare", {"model": model})
    back = read_document(tmp_path / "bare", "bare")[1]["model"]
    assert isinstance(back, Model) and back.history.equals(model.history)
    assert back.sample(random_state=0).equals(model.sample(len(table), random_state=0))
    rows = back.sample(200, device="aer", conditions={"species": "Gentoo"}, random_state=0)
    assert rows.attrs["shots"] > 200 and (rows["island"] == "Biscoe").mean() > 0.97
