"""Every report draws on the user's own Axes."""

import importlib
import pkgutil

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import qtabq
from qtabq.display.report import BaseReport
from qtabq.studies.scaling_families import layered_families
from qtabq.studies.zero_noise import zero_noise_extrapolation
from tests.synthesis.noisy_tables import noisy

QUIETLY = {"seeds": 1, "store": False, "progress": False}


def reports():
    rng = np.random.default_rng(0)
    x = rng.integers(4, size=300)
    table = pd.DataFrame({"x": x, "high": x + rng.normal(size=300) > 2})
    model = qtabq.QuantumSynthesizer(ansatz="layered", depth=1, restarts=1, steps=5, random_state=0)
    rows, device = model.fit(table).sample(random_state=0), noisy(two_qubit=0.01)
    keyed = (frame.assign(patient=frame.index // 3) for frame in (table, rows))
    yield qtabq.evaluate(*keyed, target="high", subject="patient", model=model)
    yield qtabq.audit(rows, table[:150], table[150:])
    database = qtabq.Database({"table": table})
    yield qtabq.evaluate(database, database)
    yield qtabq.cluster_report(qtabq.QuantumKMeans(2, random_state=0).fit(table), table)
    yield qtabq.choose_clustering(table[:40], [2], random_state=0)
    yield qtabq.gradient_study(table, qubits=[3], depths=1, starts="random", **QUIETLY)
    yield qtabq.sweep(model, table, {"depth": [1]}, **QUIETLY)
    yield qtabq.entanglement_report(model, n=200, random_state=0)
    yield qtabq.scaling_report(layered_families([5, 9, 13, 17]), profiles="all_to_all")
    yield qtabq.noise_study(model, table, {"readout": [0.1]}, **QUIETLY)
    yield qtabq.noise_study(model, table, device=device, mitigation="drop", shots=99, **QUIETLY)
    yield zero_noise_extrapolation(model, table, device, shots=600, readout_mitigation=False)
    yield qtabq.learn_noise(model, qtabq.Device("line", num_qubits=4), random_state=0)


def plots_of(kind):
    return [name for name in dir(kind) if name.startswith("plot")]


def final_kinds(kind):
    inner = [each for each in kind.__subclasses__() if each.__module__.startswith("qtabq")]
    return {leaf for each in inner for leaf in final_kinds(each)} or {kind}


def test_every_plot_of_every_report_takes_ax():
    for module in pkgutil.walk_packages(qtabq.__path__, "qtabq."):
        if "report" in module.name:
            importlib.import_module(module.name)
    unseen = set(filter(plots_of, final_kinds(BaseReport)))
    for report in reports():
        unseen.discard(type(report))
        for name in plots_of(type(report)):
            plot = getattr(report, name)
            count = sum(axis.get_label() != "<colorbar>" for axis in plot().axes)
            figure = Figure(figsize=(9, 4))
            *given, spare = figure.subplots(1, count + 1)
            assert plot(ax=given if count > 1 else given[0]) is figure, plot
            assert all(axis.has_data() for axis in given) and not spare.has_data(), plot
            assert figure.get_size_inches().tolist() == [9, 4] and not figure.legends, plot
            with pytest.raises(ValueError, match="one Axes for each panel"):
                plot(ax=[*given, spare])
    assert not unseen
