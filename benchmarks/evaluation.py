"""Speed of the evaluation and the audit, against SDMetrics on the same tables, and at size."""

import warnings

import numpy as np
import pandas as pd

from benchmarks.datasets import ADULT_TRAINING_ROWS, load
from benchmarks.timing import best_time, timed, verdict
from qtabq.evaluation import Scorer, audit, evaluate, overall_score
from qtabq.table import infer_type


def sdmetrics_score(real: pd.DataFrame, synthetic: pd.DataFrame, types: dict) -> float:
    from sdmetrics.reports import QualityReport

    report = QualityReport()
    report.real_correlation_threshold = report.real_association_threshold = 0
    with warnings.catch_warnings(action="ignore"):
        metadata = {"tables": {"t": {"columns": types}}}
        report.generate({"t": real}, {"t": synthetic}, metadata, verbose=False)
    return report.get_score()


def resampled(table: pd.DataFrame, rows: int, seed: int = 0) -> pd.DataFrame:
    return table.sample(rows, replace=True, random_state=seed, ignore_index=True)


def against_sdmetrics(name: str) -> None:
    real = load(name).head(ADULT_TRAINING_ROWS)
    sample, scorer = resampled(real, len(real)), Scorer(real)
    types = {
        name: {"sdtype": "numerical" if infer_type(column).kind == "numeric" else "categorical"}
        for name, column in real.items()
    }
    theirs = best_time(lambda: sdmetrics_score(real, sample, types), seconds=0.3, at_least=2)
    once = best_time(lambda: overall_score(real, sample), seconds=0.3)
    again = best_time(lambda: scorer.overall_score(sample), seconds=0.3)
    print(f"{name}: SDMetrics {theirs:.3g} s, overall_score {once:.3g} s, Scorer {again:.3g} s")
    difference = abs(overall_score(real, sample) - sdmetrics_score(real, sample, types))
    verdict(f"{name}: difference from SDMetrics", difference, at_most=1e-6)
    verdict(f"{name}: overall_score, times faster", theirs / once, at_least=2)
    verdict(f"{name}: a kept Scorer, times faster", theirs / again, at_least=2)


def wide(rows: int, seed: int) -> pd.DataFrame:
    """Fifty columns of numbers and fifty of labels, all driven by one factor."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 100)) + rng.normal(size=(rows, 1)))
    for name in range(50):
        table[name] = np.take(
            np.array(list("abcdef"), object), np.digitize(table[name], range(-2, 3))
        )
    return table


def at_size(what: str, real: pd.DataFrame, sample: pd.DataFrame, **options: object) -> None:
    print(f"{what}: overall score {timed(lambda: overall_score(real, sample))[1]:.3g} s")
    seconds = timed(lambda: evaluate(real, sample, **options))[1]
    verdict(f"{what}: seconds for a whole report", seconds, at_most=60)
    seconds = timed(lambda: audit(sample, real, options["holdout"], subject=False))[1]
    print(f"{what}: audit {seconds:.3g} s")


def main() -> None:
    for name in ("penguins", "adult10", "adult", "breast_cancer"):
        against_sdmetrics(name)

    penguins = load("penguins")
    sample = resampled(penguins, len(penguins))
    seconds = best_time(lambda: evaluate(penguins, sample, target="species"))
    verdict("penguins: seconds for a whole report", seconds, at_most=1)

    tables = wide(50_000, 0), wide(50_000, 1)
    at_size("100 columns by 50,000 rows", *tables, target=99, holdout=wide(15_000, 2))
    adult = load("adult")
    training, holdout = adult[:ADULT_TRAINING_ROWS], adult[ADULT_TRAINING_ROWS:]
    tables = resampled(training, 10**6, 0), resampled(training, 10**6, 1)
    at_size("15 columns by 1,000,000 rows", *tables, target="income", holdout=holdout)


if __name__ == "__main__":
    main()
