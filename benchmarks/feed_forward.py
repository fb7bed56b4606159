"""Whole tables by feed-forward on simulated IBM chips, and the simulator's speed beside Aer's.

    python -m benchmarks.feed_forward [adult] [credit_default] [magic] [speed]

Rows come from shots with gate, readout, reset and idle noise, and none is repaired or restored.
"""

import sys
from functools import partial

import numpy as np
import pandas as pd
from qiskit_ibm_runtime.utils.validations import validate_isa_circuits

import qtabq
from benchmarks.datasets import split
from benchmarks.feed_forward_aer import aer_readings, with_noise
from benchmarks.timing import timed, verdict
from qtabq import Device, QuantumSynthesizer
from qtabq.evaluation import Scorer, shuffle_columns
from qtabq.hardware import Profile
from qtabq.hardware.chip import fake_backend

CHIPS = ("fake_boston", "fake_fez")
UNCOMPENSATED = Profile(name="uncompensated", feed_forward={"enable": True, "compensate": False})
SEEDS = range(3)
SHOTS = 20_000
AER_SHOTS = 10, 310  # Aer's time is linear in the shots


def fitted(table: pd.DataFrame, device: Device) -> QuantumSynthesizer:
    return QuantumSynthesizer(optimize_for=device, progress=False, random_state=0).fit(table)


def quality(name: str, chip: str) -> dict[str, float]:
    (train, holdout), device = split(name), Device(chip, profile="heron_dynamic")
    model, seconds = timed(lambda: fitted(train, device))
    validate_isa_circuits([device.compile(model)], fake_backend(chip).target)
    scorer, sample = Scorer(train), partial(model.sample, len(train))
    samples = [sample(device=device, random_state=seed) for seed in SEEDS]
    assert all(rows.attrs["valid_share"] == 1 for rows in samples)
    report = qtabq.evaluate(train, samples[0], target=train.columns[-1], holdout=holdout)
    circuit = device.resources(model, [(1, len(train))])
    raw = sample(device=device.replace(profile=UNCOMPENSATED), random_state=0)
    return {
        "readings": circuit.measurements,
        "qubits": len(circuit.layout),
        "ifs": circuit.conditionals,
        "broadcasts": circuit.broadcast_share,
        "at worst": circuit.worst_broadcast_share,
        "score": np.mean([scorer.overall_score(rows) for rows in samples]),
        "uncompensated": scorer.overall_score(raw),
        "noiseless": scorer.overall_score(sample(random_state=0)),
        "shuffled": scorer.overall_score(shuffle_columns(train, random_state=0)),
        "target AUC": report.summary.at["downstream_auc", "synthetic"],
        "detection AUC": report.detection_auc,
        "QPU seconds": circuit.qpu_seconds,
        "fit seconds": seconds,
    }


def check_adult(boston: dict[str, float], fez: dict[str, float]) -> None:
    verdict("Adult on FakeBoston, score", boston["score"], at_least=0.989)
    verdict("Adult on FakeBoston, income AUC", boston["target AUC"], at_least=0.915)
    verdict("Adult on FakeBoston, detection AUC", boston["detection AUC"], at_most=0.56)
    verdict("Adult on FakeFez, score", fez["score"], at_least=0.986)
    verdict("Adult on FakeFez, income AUC", fez["target AUC"], at_least=0.91)
    # A call is split into jobs only above 5,000 seconds, so this is one job.
    verdict("32,561 rows, QPU seconds", max(boston["QPU seconds"], fez["QPU seconds"]), at_most=120)
    verdict("optimize_for, seconds", max(boston["fit seconds"], fez["fit seconds"]), at_most=60)


def speed() -> None:
    """Only a matrix product state holds the usual layout. On two qubits, a state vector does."""
    model = fitted(split("adult")[0], Device(CHIPS[0], profile="heron_dynamic"))
    short = Device(CHIPS[0], profile="heron_dynamic").layout(model)[:2]
    for layout, method in ((None, "matrix_product_state"), (short, "statevector")):
        device = Device(CHIPS[0], profile="heron_dynamic", layout=layout)
        # The first call includes placement and compensation, which Aer is spared.
        run = partial(device.run, model, shots=SHOTS, random_state=0)
        first, again = timed(run)[1], timed(run)[1]
        aer = aer_seconds(device, model, method)
        width = f"{len(device.layout(model))} qubits"
        print(f"{SHOTS:,} shots on {width}: {first:.2f} s, then {again:.2f} s; {method} {aer} s")
        verdict(f"Adult on {width}, times Aer's speed", aer / first, at_least=100)


def aer_seconds(device: Device, model: QuantumSynthesizer, method: str) -> int:
    """Extrapolate from two small runs, leaving out Aer's time to load the circuit."""
    run = partial(aer_readings, *with_noise(device.compile(model), device), device.noise)
    few, more = (timed(partial(run, shots, method))[1] for shots in AER_SHOTS)
    return round((more - few) / (AER_SHOTS[1] - AER_SHOTS[0]) * SHOTS)


if __name__ == "__main__":
    for task in sys.argv[1:] or ("adult", "credit_default", "magic", "speed"):
        if task == "speed":
            speed()
            continue
        results = {chip: quality(task, chip) for chip in CHIPS}
        print(task, pd.DataFrame(results).round(4).to_string(), sep="\n", flush=True)
        if task == "adult":
            check_adult(*results.values())
