"""qtabq beside TabularARGN, ARF and sequential CART, on four large public tables.

The measure is 2(1 - AUC) of default XGBoost at telling the training rows from as many synthetic
ones, over three folds; 1 is best. Fit cost is CPU seconds on one thread. A peer's rows and figures
are kept in `--results` and reused; qtabq is fitted anew each time.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from sklearn.metrics import r2_score
from sklearn.model_selection import StratifiedKFold, cross_val_score
from xgboost import XGBClassifier, XGBRegressor

from benchmarks import peers
from benchmarks.cart import fit_cart
from benchmarks.datasets import TRAINING_ROWS, split
from qtabq.evaluation import nearer_to_training
from qtabq.studies.runner.workers import one_thread

HERE = {"qtabq": peers.ours, "CART": fit_cart, "shuffled": peers.shuffled}
EXTERNAL = ("TabularARGN", "ARF")
REGRESSION_TARGETS = {"beijing": "pm2.5"}
_THREAD_LIMITS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "LOKY_MAX_CPU_COUNT",
)


def fit_here(generator: str, train: pd.DataFrame, seed: int) -> tuple[pd.DataFrame, float]:
    with one_thread():
        HERE[generator](train.head(500), seed)  # imports and compilation are not timed
        start = time.process_time()
        sample = HERE[generator](train, seed)
        seconds = time.process_time() - start
    return sample(len(train)), seconds


def fit_external(generator: str, train: pd.DataFrame, python: str) -> tuple[pd.DataFrame, float]:
    script = Path(__file__).with_name("external_peers.py")
    with tempfile.TemporaryDirectory() as folder:
        source, destination = Path(folder, "train.parquet"), Path(folder, "rows.parquet")
        train.to_parquet(source)
        printed = subprocess.check_output(
            [python, "-I", "-Wignore", script, generator, source, destination],
            env=os.environ | dict.fromkeys(_THREAD_LIMITS, "1"),
        )
        return pd.read_parquet(destination), float(printed.split()[-1])


def stacked(*tables: pd.DataFrame) -> pd.DataFrame:
    """Join tables in the first one's column order, with text as categories for XGBoost."""
    both = pd.concat([table[tables[0].columns] for table in tables], ignore_index=True)
    kinds = {
        name: "category" if dtype.kind == "O" else float for name, dtype in tables[0].dtypes.items()
    }
    return both.astype(kinds)


def indistinguishability(train: pd.DataFrame, rows: pd.DataFrame) -> float:
    is_synthetic = [0] * len(train) + [1] * len(rows)
    aucs = cross_val_score(
        XGBClassifier(enable_categorical=True),
        stacked(train, rows),
        is_synthetic,
        scoring="roc_auc",
        cv=StratifiedKFold(3, shuffle=True, random_state=0),
    )
    return 2 * (1 - aucs.mean())


def r_squared(rows: pd.DataFrame, test: pd.DataFrame, target: str) -> float:
    """Train default XGBoost on `rows` and score it on `test`."""
    inputs = stacked(test, rows.dropna(subset=target))
    truth, count = inputs.pop(target), len(test)
    model = XGBRegressor(enable_categorical=True).fit(inputs[count:], truth[count:])
    return r2_score(truth[:count], model.predict(inputs[:count]))


def figures(table: str, generator: str, args: argparse.Namespace) -> dict[str, float] | None:
    """Return one generator's figures on one table; None if it cannot be run here."""
    path = args.results / f"{table}-{generator}.json"
    if path.exists() and generator != "qtabq":
        return json.loads(path.read_text())
    if generator in EXTERNAL and not args.peer_python:
        print(f"{generator} on {table} is skipped: pass --peer-python.", file=sys.stderr)
        return None
    train, test = split(table)
    if generator in EXTERNAL:
        rows, seconds = fit_external(generator, train, args.peer_python)
    else:
        rows, seconds = fit_here(generator, train, args.seed)
    rows.to_parquet(path.with_suffix(".parquet"))
    found = {
        "2(1 - AUC)": indistinguishability(train, rows),
        "nearer to training": nearer_to_training(train, rows, test),
        "fit CPU seconds": seconds,
    }
    if target := REGRESSION_TARGETS.get(table):
        found["test R²"] = r_squared(rows, test, target)
        found["real rows' R²"] = r_squared(train, test, target)
    path.write_text(json.dumps(found))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    option, generators = parser.add_argument, [*HERE, *EXTERNAL]
    option("--tables", nargs="+", choices=TRAINING_ROWS, default=list(TRAINING_ROWS))
    option("--generators", nargs="+", choices=generators, default=generators)
    option("--peer-python", help="the interpreter for benchmarks/external_peers.py")
    option("--results", type=Path, default=Path(__file__).parent / "results" / "generators")
    option("--seed", type=int, default=0, help="of qtabq, and of a first fit of CART or shuffled")
    args = parser.parse_args()
    args.results.mkdir(parents=True, exist_ok=True)
    for table in args.tables:
        found = {name: row for name in args.generators if (row := figures(table, name, args))}
        print(f"{table}\n{pd.DataFrame(found).T.round(3).to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
