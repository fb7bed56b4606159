"""How a study scores rows, cluster labels and circuits, and the classical baselines."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from qtabq.circuits import Program
from qtabq.clustering import QuantumKMeans
from qtabq.clustering.features import scaled_rows
from qtabq.clustering.report import silhouette
from qtabq.evaluation import Scorer
from qtabq.evaluation.scores.similarity import shared_mass
from qtabq.hardware import Device
from qtabq.synthesis import Synthesizer

Scores = dict[str, float]

TITLES = {
    "score": "overall score",
    "joint_total_variation": "joint total variation\n(lower is better)",
    "distance_from_ideal": "distance from ideal shots\n(lower is better)",
    "ari": "ARI against the labels",
    "agreement": "ARI against the noiseless fit",
}
LOWER_IS_BETTER = ("joint_total_variation", "distance_from_ideal", "fidelity_error", "seconds")
ROW_SCORES: tuple[str, ...] = ("score", "joint_total_variation", "column_shapes", "pair_trends")
# Any other metric, such as a variance, is only known not to be negative.
RANGES = dict.fromkeys(ROW_SCORES, (0, 1)) | dict.fromkeys(
    ("ari", "agreement", "silhouette"), (-1, 1)
)

_SILHOUETTE_ROWS = 2000  # it compares every row with every other, in each cell of a study


def check_model(model: Any, labels: Any) -> None:
    if not isinstance(model, Synthesizer | QuantumKMeans):
        raise TypeError(
            f"model must be a TabularQGAN, QuantumSynthesizer or QuantumKMeans; got {model!r}."
        )
    if labels is not None and isinstance(model, Synthesizer):
        raise ValueError("labels= is for QuantumKMeans. A synthesizer is scored against its table.")


def score_rows(scorer: Scorer, rows: pd.DataFrame) -> Scores:
    """Score synthetic rows, reading them once. Without any rows every score is NaN."""
    if not len(rows):
        return dict.fromkeys(ROW_SCORES, np.nan)
    values = scorer.coder.values(rows, "synthetic")
    parts = scorer.similarity.parts(values)
    joint = 1 - shared_mass(scorer.real_cells, scorer.cells(values))
    found = parts.score, joint, parts.column_shapes, parts.pair_trends
    return dict(zip(ROW_SCORES, found, strict=True))


class ClusterJudge:
    """Scores labellings of one table, on the features that a default model sees."""

    def __init__(self, table: Any, labels: Any) -> None:
        self.rows = scaled_rows(table)
        self.truth = None
        if labels is not None:
            if np.shape(labels) != (len(self.rows),):
                raise ValueError(
                    f"labels needs one label for each of the {len(self.rows)} rows; got shape "
                    f"{np.shape(labels)}."
                )
            self.truth = pd.factorize(pd.Series(labels), use_na_sentinel=False)[0]

    @property
    def metrics(self) -> tuple[str, ...]:
        return ("silhouette",) if self.truth is None else ("ari", "silhouette")

    def scores(self, found: np.ndarray) -> Scores:
        some = np.random.default_rng(0).permutation(len(found))[:_SILHOUETTE_ROWS]
        ari = {} if self.truth is None else {"ari": adjusted_rand_score(self.truth, found)}
        return ari | {"silhouette": silhouette(self.rows[some], found[some])}

    def classical(self, n_clusters: int, seed: int) -> np.ndarray:
        """Return the labels from scikit-learn's k-means."""
        return KMeans(n_clusters, n_init=10, random_state=seed).fit_predict(self.rows)


def is_free(device: Device) -> bool:
    """Say whether qtabq simulates the device itself. A user's Sampler may lead anywhere."""
    return device.is_simulator and not device.uses_sampler


def circuit_facts(device: Device, program: Program) -> dict[str, Any]:
    """Return the size of the circuit that runs, and its estimated fidelity."""
    found = device.resources(program, ())
    return {
        "gates": found.transpiled.gates,
        "two_qubit_gates": found.transpiled.two_qubit_gates,
        "circuit_depth": found.transpiled.depth,
        "circuit_qubits": found.transpiled.qubits,
        "circuit_fidelity": found.fidelity,
    }
