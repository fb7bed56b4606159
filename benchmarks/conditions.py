"""Speed and error of `impute` and of a table of conditions, on tables of about 25 columns.

The error needs no enumeration. Rows are drawn from the model, some of their cells are hidden, and
those are drawn again. If that is exact, the new rows follow the model too, so their mean
log-probability is unchanged. scikit-learn's IterativeImputer fills the same cells for comparison.
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

from benchmarks.datasets import split
from benchmarks.timing import timed, verdict
from qtabq import QuantumSynthesizer


def factors(rows: int = 10_000, columns: int = 25) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Generated columns that all follow four hidden factors, with every fifth cut into labels."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(2 * rows, 4)) @ rng.normal(size=(4, columns))
    table = pd.DataFrame(values + rng.normal(size=values.shape)).round(2).add_prefix("x")
    for name in table.columns[::5]:
        table[name] = pd.qcut(table[name], 5, labels=list("abcde")).astype(str)
    return table[:rows], table[rows:]


def measure(name: str, train: pd.DataFrame, test: pd.DataFrame, rows: int) -> float:
    """Print each case's figures, and return the lowest rate."""
    model, rng = (
        QuantumSynthesizer(progress=False, random_state=0).fit(train),
        np.random.default_rng(0),
    )
    print(
        f"{name}: {train.shape[1]} columns, {model.ansatz_.num_qubits} qubits, "
        f"{model.ansatz_.num_angles} rotations"
    )
    own, real = model.sample(rows, random_state=1), test[:rows]
    order = sorted(train.columns, key=lambda column: model.schema_.qubits(column).start)
    holes, eight = rng.random(own.shape), list(rng.permutation(order)[:8])
    cases = {
        "impute a fifth of the cells": lambda: model.impute(own.mask(holes < 0.2), random_state=0),
        "impute half of the cells": lambda: model.impute(own.mask(holes < 0.5), random_state=0),
        "all columns but the first given": lambda: model.sample(
            conditions=own[order[1:]], random_state=0
        ),
        "eight columns given": lambda: model.sample(conditions=own[eight], random_state=0),
        "the last three given": lambda: model.sample(conditions=own[order[-3:]], random_state=0),
    }
    model.impute(own[:50].mask(holes[:50] < 0.5))  # compiles
    before = model.score_samples(own)

    def report(case: str, call) -> float:
        drawn, seconds = timed(call)
        change = pd.Series(model.score_samples(drawn) - before[: len(drawn)])
        print(
            f"  {case}: {len(drawn) / seconds:,.0f} rows/s, "
            f"{drawn.attrs['approximate_share']:.0%} approximate, "
            f"log-probability {change.mean():+.2f} ± {change.sem():.2f} from {before.mean():.1f}"
        )
        return len(drawn) / seconds

    rates = [report(*case) for case in cases.items()]
    finer = partial(model.sample, conditions=own[eight][:500], particles=2048, random_state=0)
    report("eight columns given, 2,048 particles", finer)
    numbers, hidden = list(train.select_dtypes("number")), real.mask(holes < 0.2)
    peer = IterativeImputer(sample_posterior=True, random_state=0).fit(train[numbers][:2000])
    fills = {
        "qtabq": lambda: model.impute(hidden, random_state=0)[numbers].to_numpy(float),
        "IterativeImputer": lambda: peer.transform(hidden[numbers]),
    }
    for method, call in fills.items():
        filled, seconds = timed(call)
        errors = (np.abs(real[numbers] - filled) / train[numbers].std()).where(
            hidden[numbers].isna()
        )
        print(
            f"  real rows, {method}: {rows / seconds:,.0f} rows/s, "
            f"a draw is off by {errors.mean().mean():.3f} sd"
        )
    return min(rates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=3000)
    rows = parser.parse_args().rows
    tables = {"credit default": split("credit_default"), "four factors": factors()}
    slowest = min(measure(name, *parts, rows) for name, parts in tables.items())
    verdict("rows a second, in the slowest case", slowest, at_least=1000)


if __name__ == "__main__":
    main()
