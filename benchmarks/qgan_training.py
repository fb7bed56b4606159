"""TabularQGAN from a random start: within a budget of QPU seconds, and exactly."""

import argparse

import numpy as np
import pandas as pd

from benchmarks.datasets import load
from benchmarks.timing import verdict
from qtabq import Device, TabularQGAN
from qtabq.evaluation import Scorer, shuffle_columns

# Each case's table and settings. Its rows come from the device that it trained on, if any.
CASES = {
    "shift": ("adult10", {"device": "aer", "qpu_seconds": 600}),
    "shift-sgd": ("adult10", {"device": "aer", "qpu_seconds": 600, "optimizer": "sgd"}),
    "spsa": ("adult10", {"device": "aer", "qpu_seconds": 600, "gradient": "spsa"}),
    "jacobian": ("adult10", {"device": "fake_fez", "qpu_seconds": 120, "gradient": "exact"}),
    "exact10": ("adult10", {}),
    "exact15": ("adult15", {}),
    "mmd15": ("adult15", {"generator_loss": "mmd"}),
}
LEAST_SCORES = {"shift": 0.972, "jacobian": 0.975, "exact15": 0.980}
MOST_VARIATIONS = {"exact15": 0.11}


def measure(case: str, seeds: range) -> None:
    name, settings = CASES[case]
    table, found = load(name), []
    scorer, device = Scorer(table), Device(settings["device"]) if "device" in settings else None
    for seed in seeds:
        gan = TabularQGAN(**settings | {"device": device}, progress=False, random_state=seed)
        rows = gan.fit(table).sample(device=device, random_state=seed)
        shuffled = shuffle_columns(table, random_state=seed)
        found.append(
            {
                "score": scorer.overall_score(rows),
                "joint TV": scorer.joint_total_variation(rows),
                "shuffled score": scorer.overall_score(shuffled),
                "shuffled TV": scorer.joint_total_variation(shuffled),
                "epochs": len(gan.history_),
                "batch size": gan.batch_size_,
                "QPU seconds": np.max(gan.history_.get("qpu_seconds", 0)),
            }
        )
    results = pd.DataFrame(found, seeds).rename_axis("seed")
    results.loc["median"] = results.median()
    print(f"\n{case}: {name}, {settings}\n{results.round(4).to_string()}")
    if case in LEAST_SCORES:
        verdict("score", results.loc["median", "score"], at_least=LEAST_SCORES[case])
    if case in MOST_VARIATIONS:
        verdict("joint TV", results.loc["median", "joint TV"], at_most=MOST_VARIATIONS[case])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    for chosen in arguments.cases:
        measure(chosen, range(arguments.first_seed, arguments.first_seed + arguments.seeds))
