"""Rows from a chip that differs from its calibration, after 30 QPU seconds of `learn_noise`.

    python -m benchmarks.learned_noise FOLDER [--tables adult] [--forms static] [--seeds 0 1] ...

Each cell of the grid is saved in FOLDER as it ends, and the same command goes on from there. The
summary covers every cell in the folder. Only the oracle's fit knows the true noise. Each seed tries
another kind of unmodelled noise, and seed 0 also tries `fine_tune` in place of learning.
Without a FOLDER, it compares learning with readout calibration and `fine_tune` on a small circuit.
"""

import argparse
import json
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from qiskit.circuit.library import RZGate
from qiskit_aer.noise import (
    NoiseModel,
    ReadoutError,
    coherent_unitary_error,
    depolarizing_error,
)

import qtabq
from benchmarks.datasets import split
from benchmarks.timing import verdict
from qtabq import Device, Noise, QuantumSynthesizer
from qtabq.evaluation import Scorer, shuffle_columns
from qtabq.hardware.forms.bundle import Bundle
from qtabq.noise.fitting import SIGNIFICANCE
from qtabq.noise.parameters import NoiseParameters, Rate
from qtabq.storage import atomic_path
from qtabq.training.growth.grow import grow

GRID = {
    "seeds": [0, 1, 2, 3, 4],
    "tables": ["adult", "magic"],
    "chips": ["fake_boston", "fake_fez"],
    "forms": ["feed-forward", "static"],
    "noises": ["readout", "gates", "drift", "calibrated", "unmodelled"],
}
QPU_SECONDS = 30
ROWS = 40_000  # as many as a forecast has


@cache
def table_of(name: str) -> pd.DataFrame:
    return split(name)[0]


_GROWN = {}


def fitted(name: str, device: Device, seed: int) -> QuantumSynthesizer:
    """Feed-forward chooses among circuits that know nothing of the chip, so each is grown once."""

    def grown_once(schema, draft, rng, prices):
        if (key := (name, seed, schema.layout, prices.angle)) not in _GROWN:
            _GROWN[key] = grow(schema, draft, rng, prices)
        return _GROWN[key]

    model = QuantumSynthesizer(optimize_for=device, progress=False, random_state=seed)
    with patch("qtabq.training.chip_search.grow", grown_once):
        return model.fit(table_of(name))


@cache
def first_fit(
    name: str, chip: str, form: str, twirled: bool, seed: int
) -> tuple[Device, QuantumSynthesizer]:
    profile = "heron_dynamic" if form == "feed-forward" else None
    device = Device(chip, profile=profile, twirling="gates" if twirled else None)
    return device, fitted(name, device, seed)


def true_noise(kind: str, device: Device, model: QuantumSynthesizer, seed: int) -> Noise:
    noise = device.noise
    if kind == "gates":
        return noise.scaled(3, "one_qubit", "two_qubit")
    if kind == "readout":
        return noise.replace(readout=(0.01, 0.08))
    if kind == "drift":
        phases = {} if device.feed_forward else {"zz": 4e3, "detuning": 1e4}
        noise = noise.replace(over_rotation=0.01, **phases)
        return noise.drifted(0.5, bad_qubits=3, qubits=device.layout(model), random_state=seed)
    return noise


def with_phase(device: Device, angle: float = 0.05) -> Device:
    """Hide usual gate and readout errors, and a turn about Z after each sx gate."""
    other = NoiseModel(["rz", "sx", "x", "cz"])
    other.add_all_qubit_quantum_error(coherent_unitary_error(RZGate(angle).to_matrix()), "sx")
    other.add_all_qubit_quantum_error(depolarizing_error(0.002, 2), "cz")
    other.add_all_qubit_readout_error(ReadoutError([[0.99, 0.01], [0.01, 0.99]]))
    return device.replace(actual_noise=other)


def with_flips(chance: Callable[..., np.ndarray], device: Device) -> Device:
    """Also flip each bit that is read (rows, shots, bits), with `chance(bits, program)`."""
    rng = np.random.default_rng(0)

    class Disturbed(Device):
        def run(self, program, *call, **options):
            bits = (shots := super().run(program, *call, **options)).bits
            return replace(shots, bits=bits ^ (rng.random(bits.shape) < chance(bits, program)))

    return Disturbed(**device.settings)


def heating(bits: np.ndarray, program: object) -> np.ndarray:
    """The gates of a probe excite all qubits: the longest probe's, with a chance of 2%."""
    if not isinstance(program, Bundle):
        return np.zeros(1)
    gates = np.array([each.program.template().circuit.size() for each in program.members])
    return 0.02 * ~bits * (gates / gates.max())[program.angles][..., None]


def bursts(bits: np.ndarray, _: object) -> np.ndarray:
    """In 1% of the shots, every 1 decays with a chance of 30%."""
    return 0.3 * bits * (np.random.default_rng(1).random((*bits.shape[:2], 1)) < 0.01)


def warming(bits: np.ndarray, _: object) -> np.ndarray:
    """Readout errors grow by 2% from a job's first shot to its last."""
    return np.linspace(0, 0.02, bits.shape[1])[:, None]


def crosstalk(bits: np.ndarray, _: object) -> np.ndarray:
    """A bit is misread 3% more often where the next one is 1."""
    return 0.03 * np.roll(bits, -1, axis=2)


UNMODELLED = {"phase": with_phase} | {
    each.__name__: partial(with_flips, each) for each in (heating, bursts, warming, crosstalk)
}


def tuning_shots(model: QuantumSynthesizer, device: Device) -> int:
    """Return the shots a round at which `fine_tune` costs as much as learning."""
    prices = {n: device.estimate_seconds(model, [(1, n)] * 3) for n in range(100, 30_000, 100)}
    return max(n for n, seconds in prices.items() if seconds <= QPU_SECONDS)


def run_cell(seed: int, name: str, chip: str, form: str, kind: str) -> dict[str, object]:
    # Untwirled ZZ on 30 qubits takes seconds a shot, so no true chip could be simulated with it.
    device, model = first_fit(name, chip, form, form == "static" and kind == "drift", seed)
    truth, other = true_noise(kind, device, model, seed), list(UNMODELLED)[seed]
    hidden = (
        UNMODELLED[other](device) if kind == "unmodelled" else device.replace(actual_noise=truth)
    )
    found = qtabq.learn_noise(model, hidden, qpu_seconds=QPU_SECONDS, random_state=seed)
    failed = ", ".join(found.checks.index[found.checks["p_value"] < SIGNIFICANCE])
    cell = {"failed": failed, "qpu_seconds": found.provenance["qpu_seconds"]}
    if kind == "unmodelled":
        return cell | {"kind": other}
    table = table_of(name)
    scorer, learned = Scorer(table), hidden.replace(noise=found.noise)

    def rows(model: QuantumSynthesizer, device: Device) -> pd.DataFrame:
        return model.sample(ROWS, device=device, random_state=seed)

    def score(model: QuantumSynthesizer, device: Device) -> float:
        return scorer.overall_score(rows(model, device))

    refitted = model if found.noise == device.noise else fitted(name, learned, seed)
    measured, known = rows(refitted, learned), device.replace(noise=truth)
    oracle = model if kind == "calibrated" else fitted(name, known, seed)
    exact = (refitted.sample(ROWS, random_state=other) for other in (100 + seed, 200 + seed))
    against_exact = [Scorer(each).overall_score(measured) for each in exact]
    if seed == 0:
        tuned = model.fine_tune(table, hidden, shots=tuning_shots(model, hidden), random_state=seed)
        cell |= {"fine_tune": score(tuned, hidden), "same model": score(model, learned)}
    rates = found.rates[found.rates["in_use"]]
    parameters = NoiseParameters(truth, tuple(map(Rate, rates["kind"], rates["qubits"])))
    true = parameters.in_units(vector := parameters.vector())
    inside = ((rates["low"] <= true) & (true <= rates["high"]))[vector != 0]
    return cell | {
        "shuffled": scorer.overall_score(shuffle_columns(table, random_state=seed)),
        "no learning": score(model, hidden),
        "refitted": scorer.overall_score(measured),
        "oracle": score(oracle, known),
        "forecast error": qtabq.resources(refitted, learned).outlook.score - np.mean(against_exact),
        "rates": len(inside),
        "inside": int(inside.sum()),
    }


def alternatives() -> None:
    """Compare learning with readout calibration and with `fine_tune`, on three columns."""
    table = table_of("adult")[["age", "education", "income"]]
    device, scorer, scores = Device("fake_boston"), Scorer(table), []
    model = QuantumSynthesizer(optimize_for=device, progress=False, random_state=0).fit(table)
    plain = model.with_angles(model.angles_)
    chips = {"readout": device.replace(actual_noise=true_noise("readout", device, model, 0))}
    chips["unmodelled"] = with_phase(device, 0.2)
    for (name, hidden), seed in product(chips.items(), GRID["seeds"]):
        found = qtabq.learn_noise(model, hidden, qpu_seconds=QPU_SECONDS, random_state=seed)
        learned, call = hidden.replace(noise=found.noise), {"n": ROWS, "random_state": seed}
        shots = tuning_shots(model, hidden)
        tuned = model.fine_tune(table, hidden, shots=shots, random_state=seed)
        errors = learned.replace(layout=hidden.layout(plain)).readout_errors(plain)
        rows = {
            "neither": model.sample(device=hidden, **call),
            "fine_tune": tuned.sample(device=hidden, **call),
            "learned noise": model.sample(device=learned, **call),
            "ideal angles": plain.sample(device=hidden, **call),
            "calibrated readout": plain.sample(device=hidden, readout_mitigation=True, **call),
            "learned readout": plain.sample(device=hidden, readout_mitigation=errors, **call),
        }
        scores += [(name, way, scorer.overall_score(own)) for way, own in rows.items()]
    frame = pd.DataFrame(scores, columns=["noise", "way", "score"])
    print(frame.groupby(["noise", "way"], sort=False)["score"].agg(["mean", "sem"]).round(4))


def summarise(cells: pd.DataFrame) -> None:
    modelled = cells[cells["noises"] != "unmodelled"]
    modelled = modelled.assign(lost=modelled["oracle"] - modelled["refitted"])
    groups = modelled.groupby(["tables", "chips", "forms", "noises"])
    means = (
        groups.mean(numeric_only=True)
        .drop(columns=["seeds", "rates", "inside"])
        .assign(seeds=groups.size())
    )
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
    others = cells[cells["noises"] == "unmodelled"]
    print(others.value_counts(["kind", "failed"], sort=False).to_string() if len(others) else "")
    flagged = others["failed"] != ""
    verdict(f"Share of {len(flagged)} unmodelled noises reported", np.mean(flagged), at_least=1)
    print(f"False alarms: {(modelled['failed'] != '').sum()} of {len(modelled)} cells")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    for axis, values in GRID.items():
        parser.add_argument(
            f"--{axis}", nargs="*", type=type(values[0]), choices=values, default=values
        )
    options = parser.parse_args()
    if options.folder is None:
        raise SystemExit(alternatives())
    options.folder.mkdir(parents=True, exist_ok=True)
    for key in product(*(getattr(options, axis) for axis in GRID)):
        if not (path := options.folder / f"{'-'.join(map(str, key))}.json").exists():
            text = json.dumps(dict(zip(GRID, key, strict=True)) | run_cell(*key))
            with atomic_path(path) as scratch:
                scratch.write_text(text)
            print(text, flush=True)
    summarise(pd.DataFrame(json.loads(path.read_text()) for path in options.folder.glob("*.json")))
