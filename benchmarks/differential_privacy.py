"""qtabq under differential privacy, beside MST and AIM on the same bins and the same budget.

Every generator gives as many rows as it was trained on. The measures are the mean total variation
over all 3-way marginals, and the AUC on held-out real rows of scikit-learn's gradient boosting
trained on those rows. Fit cost is CPU seconds on one thread. A peer's rows are kept in `--results`
and reused; qtabq is fitted anew each time.

"qtabq, undeclared" gets the raw table and buys its bounds and labels.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from benchmarks.datasets import TRAINING_ROWS, load
from qtabq import Categorical, Numeric, QuantumSynthesizer
from qtabq.studies.runner.workers import one_thread

DELTA = 1e-6
BITS = 4
OURS = ("qtabq", "qtabq, undeclared")
PEERS = ("MST", "AIM")


@dataclass(frozen=True)
class Task:
    """A table whose last column is its target.

    Numbers with over 16 values go into 16 equal bins. The bounds and labels are those of the whole
    published table, and count as public.
    """

    whole: pd.DataFrame
    rows: int

    @classmethod
    def of(cls, name: str) -> "Task":
        table = load(name).drop(columns="education_num", errors="ignore")  # it repeats `education`
        return cls(table, TRAINING_ROWS[name])

    def is_binned(self, name: str) -> bool:
        return self.whole[name].dtype.kind in "if" and self.whole[name].nunique() > 2**BITS

    def sizes(self) -> dict[str, int]:
        return {
            name: 2**BITS if self.is_binned(name) else values.nunique(dropna=False)
            for name, values in self.whole.items()
        }

    def levels(self, table: pd.DataFrame) -> pd.DataFrame:
        """Number the bins and labels. A label that the table lacks, such as a pool, comes last."""
        coded = {}
        for name, real in self.whole.items():
            if self.is_binned(name):
                share = (table[name] - real.min()) / (real.max() - real.min())
                coded[name] = np.floor(share * 2**BITS).clip(0, 2**BITS - 1).astype(int)
            else:
                labels = pd.Index(pd.factorize(real, sort=True, use_na_sentinel=False)[1])
                coded[name] = labels.get_indexer(table[name]) % (len(labels) + 1)
        return pd.DataFrame(coded, table.index)


def fit_ours(task: Task, epsilon: float, *, declared: bool) -> tuple[pd.DataFrame, float]:
    train, columns = task.whole[: task.rows], None
    if declared:
        train = task.levels(train)
        columns = {
            name: Numeric(BITS, bounds=(0, size - 1))
            if task.is_binned(name)
            else Categorical(range(size))
            for name, size in task.sizes().items()
        }
    model = QuantumSynthesizer(epsilon=epsilon, delta=DELTA, columns=columns, progress=False)
    with one_thread():
        start = time.process_time()
        model.fit(train)
        seconds = time.process_time() - start
    rows = model.sample(task.rows)
    return rows if declared else task.levels(rows), seconds


def fit_peer(peer: str, task: Task, epsilon: float, python: str) -> tuple[pd.DataFrame, float]:
    script = Path(__file__).with_name("private_peers.py")
    settings = json.dumps({"epsilon": epsilon, "delta": DELTA, "domain": task.sizes()})
    with tempfile.TemporaryDirectory() as folder:
        source, destination = Path(folder, "train.csv"), Path(folder, "rows.csv")
        task.levels(task.whole[: task.rows]).to_csv(source, index=False)
        printed = subprocess.check_output(
            [python, "-I", "-Wignore", script, peer, settings, source, destination],
            env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        )
        return pd.read_csv(destination), float(printed.split()[-1])


def three_way_distance(real: pd.DataFrame, rows: pd.DataFrame) -> float:
    """Return the mean total variation over all 3-way marginals of two tables of levels."""
    both = np.concatenate([real, rows[real.columns]]).T.astype(np.int64, order="C")
    signs = np.repeat([1 / len(real), -1 / len(rows)], [len(real), len(rows)])
    size = both.max() + 1
    cells = ((a * size + b) * size + c for a, b, c in combinations(both, 3))
    return float(np.mean([np.abs(np.bincount(own, signs)).sum() / 2 for own in cells]))


def figures(task: Task, rows: pd.DataFrame, seconds: float) -> dict[str, float]:
    real = task.levels(task.whole)
    *inputs, target = real.columns
    train, test = real[: task.rows], real[task.rows :]
    known = rows[rows[target] <= 1]
    classifier = HistGradientBoostingClassifier(random_state=0).fit(known[inputs], known[target])
    return {
        "3-way TV": three_way_distance(train, rows),
        "AUC": roc_auc_score(test[target], classifier.predict_proba(test[inputs])[:, 1]),
        "fit CPU seconds": seconds,
    }


def runs(
    table: str, task: Task, generator: str, epsilon: float, args: argparse.Namespace
) -> list[dict[str, float]]:
    """Return the figures of each run. Without `--peer-python`, a peer has only its kept runs."""
    found = []
    for run in range(1 if generator == "AIM" else args.runs):
        path = args.results / f"{table}-{generator}-{epsilon:g}-{run}.parquet"
        if generator in OURS:
            found.append(figures(task, *fit_ours(task, epsilon, declared=generator == "qtabq")))
            continue
        if not path.exists() and args.peer_python:
            rows, seconds = fit_peer(generator, task, epsilon, args.peer_python)
            rows.attrs["seconds"] = seconds
            rows.to_parquet(path)
        if path.exists():
            rows = pd.read_parquet(path)
            found.append(figures(task, rows, rows.attrs["seconds"]))
    if not found:
        print(f"{generator} is skipped: pass --peer-python.", file=sys.stderr)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    option, tables = parser.add_argument, ["adult", "credit_default"]
    option("--tables", nargs="+", choices=tables, default=tables)
    option("--epsilons", nargs="+", type=float, default=[0.1, 1, 10])
    option("--generators", nargs="+", choices=OURS + PEERS, default=OURS + PEERS)
    option("--runs", type=int, default=5, help="of each generator but AIM, which runs once")
    option("--peer-python", help="the interpreter for benchmarks/private_peers.py")
    option("--results", type=Path, default=Path(__file__).parent / "results" / "privacy")
    args = parser.parse_args()
    args.results.mkdir(parents=True, exist_ok=True)
    for table in args.tables:
        task = Task.of(table)
        fit_ours(Task(task.whole.iloc[:, -3:], 5000), 1, declared=True)  # compiling is not timed
        train = task.levels(task.whole[: task.rows])
        rng = np.random.default_rng(0)
        baselines = {
            "resampled rows": train.sample(frac=1, replace=True, random_state=rng),
            "shuffled columns": train.apply(rng.permutation),
        }
        found = {name: figures(task, rows, np.nan) for name, rows in baselines.items()}
        for epsilon in args.epsilons:
            for generator in args.generators:
                if each := runs(table, task, generator, epsilon, args):
                    means = pd.DataFrame(each).mean().to_dict()
                    found[f"epsilon {epsilon:g}, {generator}"] = means | {"runs": len(each)}
        print(f"{table}\n{pd.DataFrame(found).T.round(4).to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
