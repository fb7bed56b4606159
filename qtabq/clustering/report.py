"""How good a clustering is, and what its clusters are."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.metrics import adjusted_rand_score, silhouette_score
from sklearn.utils.validation import check_is_fitted

from qtabq.arguments import RandomState, random_generator
from qtabq.clustering.estimator import QuantumKMeans
from qtabq.clustering.features import read_table_like
from qtabq.clustering.projection import Projection
from qtabq.clustering.traits import find_traits
from qtabq.display.figures import panels
from qtabq.display.report import BaseReport, Block, Picture, Table, short_number

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SAMPLE_ROWS = 5_000  # the silhouette compares every row with every other


@dataclass(frozen=True, eq=False, repr=False)
class ClusterReport(BaseReport):
    """The result of `cluster_report`. Print it, show it in a notebook, or call `plot`.

    Attributes
    ----------
    ari : float or None
        The adjusted Rand index against the true classes, if they were given.
    silhouette : float
        Euclidean, on the scaled features. It is NaN if there is only one cluster.
    sizes : pandas.Series
        Each cluster's number of rows.
    centres : pandas.DataFrame
        Each cluster's centre, as a row of the table.
    traits : pandas.DataFrame
        Up to three columns that set each cluster apart. `in_cluster` and `overall` are means of
        the values that are present, or the shares of `label`; `effect` is their difference in
        standard deviations.
    notes : tuple of str
        The columns that were left out, and what a device measured.
    """

    ari: float | None
    silhouette: float
    sizes: pd.Series
    centres: pd.DataFrame
    traits: pd.DataFrame
    notes: tuple[str, ...]
    projection: Projection
    shown_labels: np.ndarray
    shown_classes: np.ndarray | None

    def plot(self, *, ax: Any = None) -> "Figure":
        """Draw the rows coloured by cluster, and beside that by true class if it is known.

        Parameters
        ----------
        ax : matplotlib Axes or list of Axes, optional
            Where to draw: one for each panel.

        Returns
        -------
        matplotlib.figure.Figure
        """
        figure, axes = panels(1 if self.shown_classes is None else 2, size=(5.4, 3.7), ax=ax)
        names = [f"{cluster} ({size:,} rows)" for cluster, size in self.sizes.items()]
        self.projection.draw(axes[0], self.shown_labels, names, classes=False)
        axes[0].set_title(f"Clusters (silhouette {self.silhouette:.2f})")
        if self.shown_classes is not None:
            codes, classes = pd.factorize(self.shown_classes, sort=True)
            self.projection.draw(axes[1], codes, list(classes), classes=True)
            axes[1].set_title(f"True classes (adjusted Rand index {self.ari:.2f})")
        return figure

    def _headline(self) -> str:
        return f"{len(self.sizes)} clusters of {self.sizes.sum():,} rows"

    def _blocks(self) -> Iterator[Block]:
        shown = len(self.shown_labels)
        sampled = f" (estimated from {shown:,} rows)" if shown < self.sizes.sum() else ""
        ari = [] if self.ari is None else [f"Adjusted Rand index: {self.ari:.3f}"]
        yield "\n".join([f"Silhouette: {self.silhouette:.3f}{sampled}", *ari, *self.notes])
        yield Table(pd.concat([self.sizes, self.centres], axis=1), "Centres")
        if len(self.traits):
            lines = [
                f"{cluster}: {'; '.join(map(_describe, own.itertuples()))}"
                for cluster, own in self.traits.groupby("cluster")
            ]
            yield "\n".join(["What sets each cluster apart from the whole table:", *lines])
        yield Picture(self.plot, "Rows by cluster")


def _describe(trait: Any) -> str:
    both: tuple[Any, ...] = trait.in_cluster, trait.overall
    if trait.label is not None:
        return f"{trait.column} is {trait.label} ({both[0]:.0%} against {both[1]:.0%})"
    if isinstance(trait.overall, float):
        side, both = "high" if trait.effect > 0 else "low", tuple(map(short_number, both))
    else:
        side = "late" if trait.effect > 0 else "early"
    return f"{trait.column} is {side} ({both[0]} against {both[1]})"


def cluster_report(
    model: QuantumKMeans,
    X: Any,
    truth: ArrayLike | None = None,
    *,
    labels: ArrayLike | None = None,
    random_state: RandomState = 0,
) -> ClusterReport:
    """Score a fitted model's clusters of a table, and say what sets each apart.

    Parameters
    ----------
    model : QuantumKMeans
        A fitted model.
    X : DataFrame or array-like
        The table.
    truth : array-like, optional
        Each row's true class. Rows where it is missing do not count.
    labels : array-like, optional
        The clusters to score. By default they are what a device measured, if the model was fitted
        on one to these rows, and else ``model.predict(X)``.
    random_state : int or numpy.random.Generator, default 0
        Seeds the sample of 5,000 rows that the silhouette and the plot use in a longer table.

    Returns
    -------
    ClusterReport

    Examples
    --------
    >>> table = pd.DataFrame({"km": [1, 2, 3, 40, 41, 42], "by": ["foot"] * 3 + ["car"] * 3})
    >>> report = cluster_report(QuantumKMeans(2, random_state=0).fit(table), table)
    >>> sorted(report.centres.round().to_numpy().tolist())
    [[2.0, 'foot'], [41.0, 'car']]
    """
    if not isinstance(model, QuantumKMeans):
        raise TypeError(
            f"Expected a QuantumKMeans; got {type(model).__name__}. For a pipeline, pass "
            "pipeline[-1] and pipeline[:-1].transform(X)."
        )
    check_is_fitted(model)
    space, table, count = model.features_, read_table_like(X), len(model.scaled_centers_)
    if labels is None:
        same_rows = model.device_usage_ and model.rows_hash_ == space.fingerprint(table)
        labels = model.labels_ if same_rows else model.predict(table)
    found, classes = np.asarray(labels), None if truth is None else np.asarray(truth)
    for name, values in ("labels", found), ("truth", classes):
        if values is not None and values.shape != (len(table),):
            raise ValueError(
                f"{name} must have one value per row, {len(table)}; got {values.shape}."
            )
    if found.dtype.kind not in "iu" or not 0 <= found.min() <= found.max() < count:
        raise ValueError(f"labels must be cluster numbers from 0 to {count - 1}.")
    notes = [f"Left out, as identifiers or empty: {model.left_out_}"] * bool(model.left_out_)
    if model.device_usage_ and np.array_equal(found, model.labels_):
        notes.append(str(model.device_usage_))

    sample = random_generator(random_state).permutation(len(table))[:SAMPLE_ROWS]
    rows = space.rows(table.take(sample, axis=0))
    centres = space.as_frame(model.scaled_centers_).rename_axis("cluster")
    shown = None if classes is None else classes[sample]
    return ClusterReport(
        None if classes is None else _adjusted_rand_index(classes, found),
        silhouette(rows, found[sample]),
        pd.Series(np.bincount(found, minlength=count), centres.index, name="rows"),
        centres,
        find_traits(space, table, found, count),
        tuple(notes),
        Projection.of(space, rows, model.scaled_centers_),
        found[sample],
        None if shown is None else np.where(pd.isna(shown), "unknown", shown.astype(str)),
    )


def silhouette(rows: np.ndarray, labels: np.ndarray) -> float:
    """Return the Euclidean silhouette, or NaN where it is not defined."""
    defined = 1 < len(np.unique(labels)) < len(labels)
    return float(silhouette_score(rows, labels)) if defined else np.nan


def _adjusted_rand_index(classes: np.ndarray, found: np.ndarray) -> float:
    codes = pd.factorize(classes)[0]
    if not (codes >= 0).any():
        raise ValueError("Every value of truth is missing. Leave it out.")
    return float(adjusted_rand_score(codes[codes >= 0], found[codes >= 0]))
