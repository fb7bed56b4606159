"""The quantum k-means paper's Tables 1 to 8, beside 20 seeds of ours and of scikit-learn.

The paper gives one figure per cell and no seeds. Its settings, as we read them, are the weighted
distance, Eq. 5 for the angle encoding, and one start seeded by a circuit. Our defaults make ten
starts, so scikit-learn gets one start under "paper" and ten under "default".
Every fit is stored as it ends, so repeating the command computes only what is missing.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.preprocessing import minmax_scale

from benchmarks.datasets import load
from benchmarks.reproduce_common import parser_for, run, show
from benchmarks.timing import verdict
from qtabq import Numeric
from qtabq.clustering import QuantumKMeans
from qtabq.studies.runner.cells import Cell
from qtabq.studies.runner.identity import digest
from qtabq.studies.runner.workers import Result
from qtabq.studies.scoring import ClusterJudge

SEEDS = 20
BUNDLED = ("iris", "wine", "penguins")
SCORES = ("ari", "silhouette")
METHODS = ("scikit-learn", "angle", "amplitude", "hybrid")
# ARI, then silhouette, in the order of METHODS.
PAPER = {
    "iris": ((0.7009, 0.7430, 0.7028, 0.8857), (0.4829, 0.4806, 0.5022, 0.4821)),
    "wine": ((0.8537, 0.8685, 0.8000, 0.8040), (0.3009, 0.3013, 0.2949, 0.2986)),
    "seeds": ((0.6934, 0.7628, 0.8109, 0.7049), (0.4221, 0.4183, 0.4141, 0.4221)),
    "glass": ((0.1617, 0.1603, 0.1667, 0.1685), (0.3796, 0.3673, 0.3687, 0.3635)),
    "penguins": ((0.3697, 0.3771, 0.3774, 0.3797), (0.4329, 0.4222, 0.4284, 0.3871)),
    "algerian": ((0.1693, 0.2617, 0.2123, 0.2014), (0.2103, 0.2191, 0.2066, 0.2048)),
    "wholesale": ((-0.0364, 0.3061, 0.4627, 0.1504), (0.2871, 0.5385, 0.3257, 0.1119)),
    "ecoli": ((0.4536, 0.4745, 0.5487, 0.4501), (0.2937, 0.2540, 0.2988, 0.2478)),
}
# The class column, the number of clusters, and the other columns that are not features.
TASKS = {
    "iris": ("target", 3, []),
    "wine": ("target", 3, []),
    "seeds": ("variety", 3, []),
    "glass": ("Type", 6, ["Id"]),
    "penguins": ("island", 3, ["species", "sex", "year"]),
    "algerian": ("Classes", 6, ["day", "month", "year", "region"]),
    "wholesale": ("Channel", 2, ["Region"]),
    "ecoli": ("class", 6, ["sequence_name"]),
}
TARGETS = [("iris", "angle", 0.743), ("iris", "hybrid", 0.886), ("wholesale", "angle", 0.306)]


def task(name: str) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the scaled rows, their classes and the number of clusters."""
    target, clusters, unused = TASKS[name]
    table = load(name)
    if name == "algerian":
        table = table[table["region"] == "Bejaia"]
    if name == "ecoli":
        table = table[~table["class"].isin(["imS", "imL"])]
    table = table.drop(columns=unused).dropna()
    return minmax_scale(table.drop(columns=target)), table[target].to_numpy(), clusters


def model(method: str, settings: str, clusters: int, seed: int, width: int):
    if method == "scikit-learn":
        return KMeans(clusters, n_init=1 if settings == "paper" else 10, random_state=seed)
    paper = {"distance": "weighted", "shift": method == "angle", "init": "circuit", "n_init": 1}
    options = paper if settings == "paper" else {}
    numbers = dict.fromkeys(range(width), Numeric())  # the paper knows no flags
    return QuantumKMeans(clusters, encoding=method, columns=numbers, random_state=seed, **options)


def cluster(judge: ClusterJudge, estimator) -> Result:
    return Result([judge.scores(estimator.fit_predict(judge.rows))])


def cells_for(name: str, seeds: int) -> Iterator[Cell]:
    rows, classes, clusters = task(name)
    judge = ClusterJudge(rows, classes)
    judge.rows = rows  # with flags at their full range
    table = digest(judge.rows, judge.truth)
    for method, settings, seed in product(METHODS, ("paper", "default"), range(seeds)):
        estimator = model(method, settings, clusters, seed, rows.shape[1])
        labels = {"table": name, "method": method, "settings": settings, "seed": seed}
        yield Cell(labels, digest(table, estimator, seed), partial(cluster, judge, estimator))


def summary(results: pd.DataFrame) -> pd.DataFrame:
    """Return each score's spread over seeds beside the paper's one figure."""
    groups, parts = results.groupby(["table", "method", "settings"], sort=False), {}
    for index, score in enumerate(SCORES):
        part = groups[score].agg(mean="mean", lowest="min", highest="max")
        paper = [PAPER[name][index][METHODS.index(method)] for name, method, _ in part.index]
        part.insert(0, "paper", paper)
        parts[score] = part
    return pd.concat(parts, axis=1)


def main(arguments: Sequence[str] | None = None) -> pd.DataFrame:
    options = parser_for(__doc__, list(PAPER), SEEDS).parse_args(arguments)
    names = list(dict.fromkeys(options.tables or (BUNDLED if options.quick else PAPER)))
    seeds = options.seeds or (3 if options.quick else SEEDS)
    if options.quick:
        print(f"Quick mode: {seeds} seeds on {', '.join(names)} only.")
    cells = [cell for name in names for cell in cells_for(name, seeds)]
    results = run(cells, "kmeans-paper", options)
    table = summary(results)
    for name in names:
        show(f"Table {list(PAPER).index(name) + 1}, {name}: {seeds} seeds", table.loc[name])
    means = table.groupby(["method", "settings"], sort=False).mean()
    show(f"Means over {len(names)} tables", means)
    for name, method, target in TARGETS:
        if name in names and seeds >= SEEDS:
            best = round(table["ari"].at[(name, method, "paper"), "highest"], 3)
            verdict(f"{name}, {method}: best ARI of {seeds} seeds", best, at_least=target)
    return results


if __name__ == "__main__":
    main()
