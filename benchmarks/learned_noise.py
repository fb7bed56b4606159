"""Rows from a chip that differs from its calibration, after 30 QPU seconds of `learn_noise`.

    python -m benchmarks.learned_noise FOLDER [--tables adult] [--forms static] [--seeds 0 1] ...

Each cell of the grid is saved in FOLDER as it ends, and the same command goes on from there. The
summary covers every cell in the folder. Only the oracle's fit knows the true noise.
"""

import argparse
import json
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from qiskit.circuit.library import RZGate
from qiskit_aer.noise import NoiseModel, ReadoutError, coherent_unitary_error, depolarizing_error

import qtabq
from benchmarks.datasets import split
from benchmarks.timing import verdict
from qtabq import Device, Noise, QuantumSynthesizer
from qtabq.evaluation import Scorer, shuffle_columns
from qtabq.noise.parameters import NoiseParameters, Rate
from qtabq.storage import atomic_path

GRID = {
    "seeds": [0, 1, 2, 3, 4],
    "tables": ["adult", "magic"],
    "chips": ["fake_boston", "fake_fez"],
    "forms": ["feed-forward", "static"],
    "noises": ["readout", "gates", "drift", "calibrated", "unmodelled"],
}
QPU_SECONDS = 30
ROWS = 30_000  # chance then moves a score by about 0.0005
FORECAST_ROWS = 20_000  # as many as a forecast has


@cache
def table_of(name: str) -> pd.DataFrame:
    return split(name)[0]


def fitted(name: str, device: Device, seed: int) -> QuantumSynthesizer:
    model = QuantumSynthesizer(optimize_for=device, progress=False, random_state=seed)
    return model.fit(table_of(name))


@cache
def first_fit(
    name: str, chip: str, form: str, twirled: bool, seed: int
) -> tuple[Device, QuantumSynthesizer]:
    profile = "heron_dynamic" if form == "feed-forward" else None
    device = Device(chip, profile=profile, twirling="gates" if twirled else None)
    return device, fitted(name, device, seed)


def true_noise(
    kind: str, device: Device, model: QuantumSynthesizer, seed: int
) -> Noise | NoiseModel:
    noise = device.noise
    if kind == "gates":
        return noise.scaled(3, "one_qubit", "two_qubit")
    if kind == "readout":
        return noise.replace(readout=(0.01, 0.08))
    if kind == "drift":
        phases = {} if device.feed_forward else {"zz": 4e3, "detuning": 1e4}
        noise = noise.replace(over_rotation=0.01, **phases)
        return noise.drifted(0.5, bad_qubits=3, qubits=device.layout(model), random_state=seed)
    if kind == "unmodelled":  # every sx gate also turns about Z
        other = NoiseModel(["rz", "sx", "x", "cz"])
        other.add_all_qubit_quantum_error(coherent_unitary_error(RZGate(0.05).to_matrix()), "sx")
        other.add_all_qubit_quantum_error(depolarizing_error(0.002, 2), "cz")
        other.add_all_qubit_readout_error(ReadoutError([[0.99, 0.01], [0.01, 0.99]]))
        return other
    return noise


def run_cell(seed: int, name: str, chip: str, form: str, kind: str) -> dict[str, float]:
    # Untwirled ZZ on 30 qubits takes seconds a shot, so no true chip could be simulated with it.
    device, model = first_fit(name, chip, form, form == "static" and kind == "drift", seed)
    truth = true_noise(kind, device, model, seed)
    hidden = device.replace(actual_noise=truth)
    found = qtabq.learn_noise(model, hidden, qpu_seconds=QPU_SECONDS, random_state=seed)
    cell = {"explained": found.explained, "qpu_seconds": found.provenance["qpu_seconds"]}
    if kind == "unmodelled":
        return cell
    table = table_of(name)
    scorer, learned, known = (
        Scorer(table),
        hidden.replace(noise=found.noise),
        device.replace(noise=truth),
    )

    def score(model: QuantumSynthesizer, device: Device) -> float:
        return scorer.overall_score(model.sample(ROWS, device=device, random_state=seed))

    refitted = fitted(name, learned, seed)
    shots = max(
        n
        for n in range(100, 30_000, 100)
        if hidden.estimate_seconds(model, [(1, n)] * 3) <= QPU_SECONDS
    )
    against_exact = Scorer(refitted.sample(FORECAST_ROWS, random_state=seed + 100))
    measured = refitted.sample(FORECAST_ROWS, device=learned, random_state=seed + 200)
    rates = found.rates[found.rates["in_use"]]
    parameters = NoiseParameters(truth, tuple(map(Rate, rates["kind"], rates["qubits"])))
    true = parameters.in_units(vector := parameters.vector())
    inside = ((rates["low"] <= true) & (true <= rates["high"]))[vector != 0]
    return cell | {
        "shuffled": scorer.overall_score(shuffle_columns(table, random_state=seed)),
        "no learning": score(model, hidden),
        "fine_tune": score(model.fine_tune(table, hidden, shots=shots, random_state=seed), hidden),
        "same model": score(model, learned),
        "refitted": score(refitted, learned),
        "oracle": score(model, hidden)
        if kind == "calibrated"
        else score(fitted(name, known, seed), known),
        "forecast error": qtabq.resources(refitted, learned).outlook.score
        - against_exact.overall_score(measured),
        "rates": len(inside),
        "inside": int(inside.sum()),
    }


def summarise(cells: pd.DataFrame) -> None:
    modelled = cells[cells["noises"] != "unmodelled"].astype({"explained": float})
    modelled = modelled.assign(lost=modelled["oracle"] - modelled["refitted"])
    groups = modelled.groupby(["tables", "chips", "forms", "noises"])
    means = groups.mean().drop(columns=["seeds", "rates", "inside"]).assign(seeds=groups.size())
    print(means.round(4).to_string())
    lost, as_calibrated = means["lost"], means.index.get_level_values("noises") == "calibrated"
    verdict("Score lost, worst mean over seeds", lost[~as_calibrated].max(), at_most=0.002)
    verdict(
        "Forecast against measured, worst cell",
        modelled["forecast error"].abs().max(),
        at_most=0.003,
    )
    verdict(
        "True rates inside their intervals",
        modelled["inside"].sum() / modelled["rates"].sum(),
        at_least=0.9,
    )
    verdict("Score lost on a chip as calibrated, worst mean", lost[as_calibrated].max(), at_most=0)
    verdict("QPU seconds", cells["qpu_seconds"].max(), at_most=QPU_SECONDS)
    flagged = ~cells.loc[cells["noises"] == "unmodelled", "explained"].astype(bool)
    verdict(f"Share of {len(flagged)} unmodelled noises reported", np.mean(flagged), at_least=1)
    print(f"False alarms: {int((1 - modelled['explained']).sum())} of {len(modelled)} cells")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    for axis, values in GRID.items():
        parser.add_argument(
            f"--{axis}", nargs="*", type=type(values[0]), choices=values, default=values
        )
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for key in product(*(getattr(options, axis) for axis in GRID)):
        if not (path := options.folder / f"{'-'.join(map(str, key))}.json").exists():
            text = json.dumps(dict(zip(GRID, key, strict=True)) | run_cell(*key))
            with atomic_path(path) as scratch:
                scratch.write_text(text)
            print(text, flush=True)
    summarise(pd.DataFrame(json.loads(path.read_text()) for path in options.folder.glob("*.json")))
