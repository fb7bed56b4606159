"""Small and numeric tables, beside SDV's GaussianCopula and shuffled columns.

The score and the correlations come from a model of the whole table. Detection and nearness come
from a model of a random two thirds, as for Adult, against the rest. Each is a mean over splits and
samples.
"""

import argparse
from collections.abc import Callable

import numpy as np
import pandas as pd

from benchmarks import peers
from benchmarks.datasets import load
from benchmarks.timing import verdict
from qtabq.evaluation import Scorer, detection_auc, nearer_to_training

TABLES = ["penguins", "wine", "breast_cancer", "wholesale", "mimic_admissions", "mimic_patients"]
STRONG = 0.7
SAMPLES = 4


def measure(
    table: pd.DataFrame, fit: Callable[..., peers.Sampler], seeds: int, share: float
) -> pd.Series:
    scorer, real = Scorer(table), _spearman(table)
    strong = np.abs(real) > STRONG
    rows = []
    for seed in range(seeds):
        mixed = table.sample(frac=1, random_state=seed)
        seen, other = mixed[: round(share * len(table))], mixed[round(share * len(table)) :]
        from_all, from_part = fit(table, seed), fit(seen, seed)
        for _ in range(SAMPLES):
            whole, part = from_all(len(table)), from_part(len(seen))
            lost = (real - _spearman(whole)) * np.sign(real)
            rows.append(
                {
                    "score": scorer.overall_score(whole),
                    "detection": detection_auc(seen, part, holdout=other),
                    "nearer": nearer_to_training(seen, part, other),
                    "spearman_lost": lost[strong].mean() if strong.any() else np.nan,
                }
            )
    return pd.DataFrame(rows).mean()


def numbers_and_labels(name: str) -> pd.DataFrame:
    """MIMIC's diagnoses are free text, nearly all too rare for a private model to keep."""
    return peers.comparable(load(name).drop(columns="diagnosis", errors="ignore"))


def _spearman(table: pd.DataFrame) -> np.ndarray:
    numbers = table.select_dtypes(["number", "datetime"]).rank()
    return numbers.corr("spearman").to_numpy()[np.triu_indices(numbers.shape[1], 1)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=TABLES)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--share", type=float, default=2 / 3, help="of rows to train on")
    args = parser.parse_args()
    models = {
        "qtabq": peers.ours,
        "GaussianCopula": peers.from_sdv("GaussianCopula"),
        "shuffled": peers.shuffled,
    }
    for name in args.tables:
        table = numbers_and_labels(name)
        results = pd.DataFrame(
            {k: measure(table, fit, args.seeds, args.share) for k, fit in models.items()}
        ).T
        print(f"\n{name}\n{results.round(3)}")
        ours, copula = results.loc["qtabq"], results.loc["GaussianCopula"]
        verdict("score", ours["score"], at_least=round(copula["score"], 4))
        verdict("detection AUC", ours["detection"], at_most=round(copula["detection"], 4))
        verdict("nearer to training", ours["nearer"], at_most=0.56)
        if not np.isnan(ours["spearman_lost"]):
            verdict("strong Spearman lost", abs(ours["spearman_lost"]), at_most=0.05)


if __name__ == "__main__":
    main()
