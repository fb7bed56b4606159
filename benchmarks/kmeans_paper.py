"""The quantum k-means paper's Tables 1 to 8, beside 20 seeds of ours and of scikit-learn.

The paper gives one figure per cell and no seeds. Its settings, as we read them, are the weighted
distance, Eq. 5 for the angle encoding, and one start seeded by a circuit. Our defaults make ten
starts, so scikit-learn gets one start under "paper" and ten under "default".
"""

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, silhouette_score
from sklearn.preprocessing import minmax_scale

from benchmarks.datasets import load
from benchmarks.timing import verdict
from qtabq.clustering import QuantumKMeans

SEEDS = range(20)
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


def model(method: str, settings: str, clusters: int, seed: int):
    if method == "scikit-learn":
        return KMeans(clusters, n_init=1 if settings == "paper" else 10, random_state=seed)
    paper = {"distance": "weighted", "shift": method == "angle", "init": "circuit", "n_init": 1}
    options = paper if settings == "paper" else {}
    return QuantumKMeans(clusters, encoding=method, random_state=seed, **options)


def compare(name: str) -> list[dict]:
    rows, classes, clusters = task(name)
    lines = []
    for index, method in enumerate(METHODS):
        for settings in "paper", "default":
            found = [model(method, settings, clusters, seed).fit_predict(rows) for seed in SEEDS]
            line = {"table": name, "method": method, "settings": settings}
            for score, values, paper in (
                ("ARI", [adjusted_rand_score(classes, f) for f in found], PAPER[name][0][index]),
                ("sil", [silhouette_score(rows, f) for f in found], PAPER[name][1][index]),
            ):
                line |= {
                    f"{score} paper": paper,
                    f"{score} mean": np.mean(values),
                    f"{score} sd": np.std(values),
                    f"{score} best": max(values),
                    f"{score} gap": max(values) - paper,
                }
            lines.append(line)
    return lines


def main() -> None:
    table = pd.DataFrame([line for name in PAPER for line in compare(name)])
    table = table.set_index(["table", "method", "settings"])
    print("sil is the silhouette; gap is our best minus the paper's figure.")
    print(table.to_string(float_format="{:.3f}".format), end="\n\n")
    means = table.groupby(["method", "settings"], sort=False)[["ARI paper", "ARI mean", "ARI best"]]
    print("Over the eight tables:", means.mean().round(3), sep="\n", end="\n\n")
    for name, method, target in TARGETS:
        best = round(table.at[(name, method, "paper"), "ARI best"], 3)
        verdict(f"{name}, {method}: best ARI of 20 seeds, to three places", best, at_least=target)


if __name__ == "__main__":
    main()
