"""Static circuits on simulated IBM chips, with gate, readout and idle noise.

    python -m benchmarks.noisy_chip [adult] [credit_default] [magic] [wide] [narrow] [interference]

A whole table can be followed by one chip, as in adult:fake_fez. No shot is repaired or dropped.
Scores are against the table as it is, not a coarsened copy.
"""

import sys
from itertools import pairwise

import numpy as np
import pandas as pd
from qiskit_ibm_runtime.utils.validations import validate_isa_circuits
from sklearn.datasets import load_digits

import qtabq
from benchmarks.datasets import load, split
from benchmarks.timing import timed, verdict
from qtabq import Ansatz, Device, Noise, QuantumSynthesizer
from qtabq.ansatz import Rotation
from qtabq.evaluation import Scorer, shuffle_columns
from qtabq.hardware.chip import fake_backend
from qtabq.mitigation.fine_tune import calibrate
from qtabq.training.likelihood import fit_angles

CHIPS = ("fake_boston", "fake_fez")
SIX = ["relationship", "marital_status", "sex", "age", "income", "education"]
TEN = [*SIX, "workclass", "occupation", "race", "hours_per_week"]
ADULT_TARGETS = {"fake_boston": (0.978, 0.885), "fake_fez": (0.976, 0.86)}
SEEDS = range(3)
SHOTS = 20_000


def fitted(table: pd.DataFrame, device: Device | None, **settings) -> QuantumSynthesizer:
    settings = {"optimize_for": device, "progress": False, "random_state": 0} | settings
    return QuantumSynthesizer(**settings).fit(table)


def on_chip(table: pd.DataFrame, chip: str, **settings) -> tuple[dict, pd.DataFrame]:
    """Return the figures of a model for `table`, and one sample of its rows from the chip."""
    device, scorer, n = Device(chip), Scorer(table), max(len(table), SHOTS)
    model, seconds = timed(lambda: fitted(table, device, **settings))
    validate_isa_circuits([device.compile(model)], fake_backend(chip).target)
    samples = [model.sample(n, device=device, random_state=seed) for seed in SEEDS]
    assert all(rows.attrs["repaired_share"] == 0 for rows in samples)
    raw = model.sample(n, device=device, restore=False, random_state=0)
    figures = {
        "qubits": model.ansatz_.num_qubits,
        "CZ": device.resources(model).transpiled.two_qubit_gates,
        "valid": samples[0].attrs["valid_share"],
        "restored": samples[0].attrs["restored_share"],
        "score": np.mean([scorer.overall_score(rows) for rows in samples]),
        "unrestored": scorer.overall_score(raw),
        "noiseless": scorer.overall_score(model.sample(n, random_state=0)),
        "shuffled": scorer.overall_score(shuffle_columns(table, random_state=0)),
        "fit seconds": seconds,
    }
    return figures, samples[0]


def show(title: str, figures: dict) -> None:
    print(title, {name: round(float(value), 4) for name, value in figures.items()}, flush=True)


def whole_table(name: str, *chips: str) -> None:
    train, holdout = split(name)
    for chip in chips or CHIPS:
        figures, rows = on_chip(train, chip)
        report = qtabq.evaluate(train, rows, target=train.columns[-1], holdout=holdout)
        auc = report.summary.at["downstream_auc", "synthetic"]
        show(f"{name} on {chip}", figures | {"AUC": auc, "detection AUC": report.detection_auc})
        if name == "adult":
            verdict(f"Adult on {chip}, score", figures["score"], at_least=ADULT_TARGETS[chip][0])
            verdict(f"Adult on {chip}, income AUC", auc, at_least=ADULT_TARGETS[chip][1])
            verdict(f"Adult for {chip}, seconds", figures["fit seconds"], at_most=60)


def wide() -> None:
    """The 60 pixels of scikit-learn's handwritten digits that vary most."""
    pixels = load_digits(as_frame=True).data
    table = pixels[pixels.std().nlargest(60).index.sort_values()]
    figures, rows = on_chip(table, "fake_boston")
    exact, scorer = fitted(table, None).sample(SHOTS, random_state=0), Scorer(table)
    low, ours, high = (
        scorer.similarity.parts(scorer.coder.values(each, "synthetic")).pair_trends
        for each in (shuffle_columns(exact, random_state=0), rows, exact)
    )
    show("60 columns", figures | {"pairs, shuffled": low, "pairs": ours, "pairs, exact": high})
    verdict("60 columns, qubits", figures["qubits"], at_least=100)
    verdict("60 columns, share of the way in pairs", (ours - low) / (high - low), at_least=1 / 3)


def narrow() -> None:
    table, device = load("adult10"), Device("fake_fez")
    scorer, found = Scorer(table), []
    for seed in SEEDS:
        model = fitted(table, device, random_state=seed).fine_tune(table, device, random_state=seed)
        rows = model.sample(len(table), device=device, random_state=seed)
        found.append((scorer.overall_score(rows), scorer.joint_total_variation(rows)))
        print(f"Adult10, seed {seed}: {model.ansatz_}, {found[-1][0]:.4f}, {found[-1][1]:.4f}")
    scores, distances = zip(*found, strict=True)
    verdict("Adult10 on FakeFez, worst score", min(scores), at_least=0.975)
    verdict("Adult10 on FakeFez, worst joint total variation", max(distances), at_most=0.08)
    adult = split("adult")[0]
    show("six columns on fake_boston", on_chip(adult[SIX], "fake_boston", max_qubits=15)[0])
    show("ten columns on fake_kingston", on_chip(adult[TEN], "fake_kingston")[0])


def interference() -> None:
    """Add the paper's layer to a grown circuit, on a chip where that takes no routing."""
    table = split("adult")[0][SIX]
    grown, scorer = fitted(table, Device("fake_boston"), max_qubits=10).model_, Scorer(table)
    real, rng = grown.schema.encode(table), np.random.default_rng(0)
    order = list(dict.fromkeys(rotation.targets[0] for rotation in grown.ansatz.rotations))
    layer = [Rotation.yy(*pair) for pair in pairwise(order)]
    layer += [Rotation.ry(b, controls=[a]) for a, b in pairwise(order)]
    layer += [Rotation.ry(qubit) for qubit in order]
    for name, added in ("grown", []), ("with a layer", layer):
        ansatz = Ansatz(grown.ansatz.registers, [*grown.ansatz.rotations, *added])
        start = np.append(grown.angles, rng.normal(0, 0.05, len(added)))
        model = fit_angles(grown.schema, ansatz, real, [start], 200)
        figures = {"log-likelihood": model.history["log_likelihood"].max()}
        for error in 0.0, 0.0013, 0.0039:  # none, and the medians of Boston and Fez
            noise = Noise.uniform(one_qubit=error / 10, two_qubit=error, readout=4 * error)
            device = Device("all_to_all", noise=noise)
            values = calibrate(model, real, device, rounds=2, shots=50_000).values
            figures[f"score at {error}"] = scorer.overall_score(model.schema.decode(values, rng))
        gates = device.resources(model.program()).transpiled.two_qubit_gates
        show(name, {"CZ": gates} | figures)


if __name__ == "__main__":
    others = {"wide": wide, "narrow": narrow, "interference": interference}
    for task in sys.argv[1:] or ("adult", "credit_default", "magic", *others):
        others[task]() if task in others else whole_table(*task.split(":"))
