"""Fit TabularARGN or ARF to a Parquet file, write as many rows, and print the fit's CPU seconds.

Their packages do not resolve beside qtabq's, so this script imports nothing of qtabq and runs in
an environment of its own:

    python -m venv peers
    peers/bin/pip install torch transformers accelerate datasets peft opacus json-repair psutil
    peers/bin/pip install scikit-learn "numpy<2.4" "pandas<3" arfpy
    peers/bin/pip install --no-deps mostlyai-engine xgrammar
"""

import os
import sys
import time
from collections.abc import Callable

import numpy as np
import pandas as pd

Sampler = Callable[[int], pd.DataFrame]

# ARF must be told which numbers are codes. This takes in every code, day and hour in the tables.
_MOST_CODES = 32


def tabular_argn() -> Callable[[pd.DataFrame], Sampler]:
    from mostlyai.engine import TabularARGN

    def fit(table: pd.DataFrame) -> Sampler:
        model = TabularARGN(random_state=0, verbose=0).fit(table)
        return lambda n: model.sample(n_samples=n)

    return fit


def adversarial_forest() -> Callable[[pd.DataFrame], Sampler]:
    from arfpy.arf import arf

    def fit(table: pd.DataFrame) -> Sampler:
        np.random.seed(0)  # noqa: NPY002
        text = [name for name, column in table.items() if column.dtype == object]
        codes = [name for name, column in table.items() if column.nunique() <= _MOST_CODES]
        labelled = table.fillna(dict.fromkeys(text, "(missing)"))
        model = arf(labelled.astype(dict.fromkeys(text + codes, "category")), verbose=False)
        model.forde()

        def sample(n: int) -> pd.DataFrame:
            # ARF draws unbounded floats, which would give its rows away at once.
            rows = model.forge(n).astype(object).replace("(missing)", None)
            for name, column in table.drop(columns=text).items():
                decimals = next((d for d in range(9) if column.round(d).equals(column)), 9)
                rows[name] = rows[name].astype(float).clip(column.min(), column.max())
                rows[name] = rows[name].round(decimals)
            return rows

        return sample

    return fit


def cpu_seconds() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


if __name__ == "__main__":
    name, source, destination = sys.argv[1:]
    fit = {"TabularARGN": tabular_argn, "ARF": adversarial_forest}[name]()  # imports are not timed
    table = pd.read_parquet(source)
    start = cpu_seconds()
    sample = fit(table)
    seconds = cpu_seconds() - start
    sample(len(table)).to_parquet(destination)
    print(seconds)
