"""Readout mitigation against mthree, and zero-noise extrapolation against the exact model.

`readout` misreads a grown circuit's exact shots, with errors of 1% to 3% for a 0 and 2% to 6% for a
1, which both methods are given. The error is the mean total variation from the exact model over
columns, pairs and families. mthree is timed from counts to its nearest true distribution.

`zero-noise` extrapolates Adult10's marginals and score on FakeFez.
"""

import argparse

import mthree
import numpy as np
import pandas as pd

from benchmarks.datasets import load
from benchmarks.timing import best_time, timed
from qtabq import Device, QuantumSynthesizer
from qtabq.mitigation.correction import ContingencyTables
from qtabq.mitigation.extrapolators import EXTRAPOLATORS
from qtabq.mitigation.invalid_shots import drop_invalid
from qtabq.mitigation.readout import unfold
from qtabq.model.decoding import read_shots, to_strings
from qtabq.studies.zero_noise import zero_noise_extrapolation

SHOTS, EXACT_ROWS = 10_000, 200_000


def readout(table: pd.DataFrame) -> dict[str, float]:
    model = QuantumSynthesizer(random_state=0, progress=False).fit(table).model_
    rng, width = np.random.default_rng(0), model.ansatz.num_qubits
    exact = model.engine.sample(model.angles, EXACT_ROWS, rng)
    tables = ContingencyTables(model.schema, model.ansatz, exact)

    def error(bits: np.ndarray, weights: np.ndarray | None = None) -> float:
        values, valid = drop_invalid(model, bits)
        weights = np.ones(len(values)) if weights is None else weights[valid]
        return tables.distance(tables.cells(values) @ weights / weights.sum())

    misread = rng.uniform(0.01, 0.03, (width, 2)) * [1, 2]
    true = model.ansatz.to_bits(model.engine.sample(model.angles, SHOTS, rng))
    read = true ^ (rng.random(true.shape) < np.where(true, misread[:, 1], misread[:, 0]))
    counts, m3 = pd.Series(to_strings(read)).value_counts().to_dict(), mthree.M3Mitigation()
    m3.cals_from_matrices([np.float32([[1 - u, d], [u, 1 - d]]) for u, d in misread])
    m3.apply_correction({"0" * width: 1}, range(width), width)  # imports are in neither time
    theirs, seconds = timed(
        lambda: m3.apply_correction(counts, range(width)).nearest_probability_distribution()
    )
    return {
        "qubits": width,
        "no readout error": error(true),
        "unmitigated": error(read),
        "qtabq": error(unfold(read, misread, rng)),
        "mthree": error(read_shots(list(theirs), width, rng)[0], np.array(list(theirs.values()))),
        "qtabq, seconds": best_time(lambda: unfold(read, misread, rng), seconds=0.2),
        "mthree, seconds": seconds,
    }


def zero_noise(seeds: int) -> pd.DataFrame:
    table, device, found = load("adult10"), Device("fake_fez"), []
    model = QuantumSynthesizer(ansatz="layered", restarts=1, random_state=0).fit(table)
    print(device.resources(model))
    for name in EXTRAPOLATORS:
        for seed in range(seeds):
            options = {"extrapolator": name, "random_state": seed}
            report = zero_noise_extrapolation(model, table, device, **options)
            cells, score = report.marginals, report.scores.loc["score"]
            misses = cells[["at 1", "extrapolated"]].sub(cells["exact"], axis=0).abs()
            allowed = 2 * cells["standard_error"] + cells["fit_error"]
            found.append(
                {"extrapolator": name}
                | dict(misses.sum().add_prefix("marginals, ") / 2 / table.shape[1])
                | {"cells within their errors": (misses["extrapolated"] <= allowed).mean()}
                | dict(score[["at 1", "extrapolated", "standard_error", "fit_error", "exact"]])
            )
    return pd.DataFrame(found).groupby("extrapolator", sort=False).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["readout", "zero-noise"])
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    if args.part == "zero-noise":
        print(zero_noise(args.seeds).round(4).T.to_string())
        return
    tables = {
        "adult10": load("adult10"),
        "penguins": load("penguins"),
        "adult": load("adult")[:5000],
    }
    print(
        pd.DataFrame({name: readout(table) for name, table in tables.items()}).round(4).to_string()
    )


if __name__ == "__main__":
    main()
