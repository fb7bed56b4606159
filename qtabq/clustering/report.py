"""How good a clustering is, what sets its clusters apart, and their picture."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.metrics import adjusted_rand_score, silhouette_score
from sklearn.utils.extmath import randomized_svd
from sklearn.utils.validation import check_is_fitted

from qtabq.arguments import RandomState, random_generator
from qtabq.clustering.estimator import QuantumKMeans
from qtabq.clustering.features import FeatureSpace, FrameOrArray, read_table_like
from qtabq.display.figures import panels, plain_label
from qtabq.display.provenance import describe_provenance
from qtabq.display.report import BaseReport, Block, Picture, Table, short_number

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_LEGEND = 20  # the colours repeat after that


SAMPLE_ROWS = 5_000  # the silhouette compares every row with every other

_TRAITS_PER_CLUSTER = 3  # as many as a reader takes in at a glance
_LEAST_EFFECT = 0.2  # standard deviations; by convention, the least effect that counts as small
_COLUMNS = ["cluster", "column", "label", "in_cluster", "overall", "effect"]


@dataclass(frozen=True, eq=False)
class Projection:
    """Sampled rows and the centres on a plane, with the names of its axes."""

    points: np.ndarray
    centres: np.ndarray
    axes: tuple[str, str]

    @classmethod
    def of(cls, space: FeatureSpace, rows: np.ndarray, centres: np.ndarray) -> "Projection":
        """Use the columns themselves if they are one or two numbers, and else two components."""
        both, names = np.vstack([rows, centres]), [str(name) for name in space.feature_names]
        if len(names) <= 2 and not space.categories and not any(n.is_time for n in space.numbers):
            both = space.numbers_at(both)
        elif len(names) <= 2:
            names = [f"{name} (scaled)" for name in names]
        if len(names) == 1:
            jitter = np.r_[np.linspace(-1, 1, len(rows)), np.zeros(len(centres))]
            both, names = np.c_[both, jitter], [names[0], "rows, spread at random"]
        elif len(names) > 2:
            both -= rows.mean(axis=0)
            # A row of zeros changes nothing, but gives even a single row two components.
            spread = np.pad(both[: len(rows)], [(0, 1), (0, 0)])
            _, lengths, directions = randomized_svd(spread, 2, random_state=0)
            shares, both = lengths**2 / (np.square(spread).sum() or 1), both @ directions.T
            names = [f"principal component {i + 1} ({shares[i]:.0%} of variance)" for i in (0, 1)]
        return cls(both[: len(rows)], both[len(rows) :], (names[0], names[1]))

    def draw(self, ax: "Axes", codes: np.ndarray, names: list[str], *, classes: bool) -> None:
        """Draw the rows coloured by `codes`: as true `classes`, or as clusters with centres."""
        from matplotlib import colormaps
        from matplotlib.lines import Line2D

        # Classes get other colours than clusters, so that none seem to be paired.
        shades, marker = colormaps["tab20"](np.r_[0:20:2, 1:20:2]), "^" if classes else "o"
        if classes:
            shades = np.vstack([colormaps["Dark2"](np.r_[0, 3, 5, 2, 6, 4, 7, 1]), shades])
        size, colours = np.clip(6000 / len(codes), 4, 24), shades[codes % _MAX_LEGEND]
        x, y = self.points.T
        ax.scatter(x, y, c=colours, s=size, marker=marker, alpha=0.75, linewidths=0)
        ax.set_xlabel(plain_label(self.axes[0], width=50))
        if not classes:
            ax.set_ylabel(plain_label(self.axes[1], width=50))
            circle = {"boxstyle": "circle,pad=0.2", "facecolor": "white", "alpha": 0.9}
            for cluster, (x, y) in enumerate(self.centres):
                ax.text(x, y, str(cluster), ha="center", va="center", weight="bold", bbox=circle)
        if len(names) <= _MAX_LEGEND:
            keys = [Line2D([], [], color=c, marker=marker, ls="") for c in shades[: len(names)]]
            ax.legend(
                keys,
                map(plain_label, names),
                loc="upper left",
                bbox_to_anchor=(1, 1),
                frameon=False,
                fontsize="small",
                handletextpad=0.1,
            )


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
        The columns that were left out, whether numbers were estimated, and what a device measured.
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
    if np.isnan(space.read(table)[0]).any():
        notes.append("Centres count estimates of the missing numbers, and other means do not.")
    if model.device_usage_ and np.array_equal(found, model.labels_):
        notes.append(str(model.device_usage_))
        notes += filter(None, [describe_provenance(model.device_usage_.provenance or {})])

    sample = random_generator(random_state).permutation(len(table))[:SAMPLE_ROWS]
    rows = space.rows(table.take(sample, axis=0))
    centres = space.as_frame(model.scaled_centers_).rename_axis("cluster")
    shown = None if classes is None else classes[sample]
    return ClusterReport(
        None if classes is None else _adjusted_rand_index(classes, found),
        silhouette(rows, found[sample]),
        pd.Series(np.bincount(found, minlength=count), centres.index, name="rows"),
        centres,
        _find_traits(space, table, found, count),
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


def _find_traits(
    space: FeatureSpace, table: FrameOrArray, labels: np.ndarray, count: int
) -> pd.DataFrame:
    """Return the columns in which each cluster differs most from the whole table.

    A number is compared by its mean, and a category by the share of its most telling label.
    `effect` is the difference in standard deviations of the scaled column.
    """
    values, codes = space.read(table)
    lines: list[tuple] = []
    for number, column, scaled in zip(
        space.numbers, values.T, space.scaling.scale(values).T, strict=True
    ):
        if np.isnan(column).all() or not (spread := np.nanstd(scaled)):
            continue
        means = pd.DataFrame({"value": column, "scaled": scaled}).groupby(labels).mean().dropna()
        *cells, overall = number.write(np.append(means["value"], np.nanmean(column)))
        effects = (means["scaled"] - np.nanmean(scaled)) / spread
        lines += [
            (cluster, number.name, None, cell, overall, effect)
            for (cluster, effect), cell in zip(effects.items(), cells, strict=True)
        ]
    sizes = np.bincount(labels, minlength=count)
    for category, positions in zip(space.categories, codes, strict=True):
        counts = np.zeros((count, len(category.labels) + 1))  # the last is for rare labels
        np.add.at(counts, (labels, positions), 1)
        shares, overall = counts[:, :-1] / np.maximum(sizes, 1)[:, None], counts.sum(0)[:-1]
        overall /= len(labels)
        effects = (shares - overall) / np.sqrt(np.maximum(overall * (1 - overall), 1e-12))
        for cluster in np.flatnonzero(sizes):
            best = effects[cluster].argmax()
            label = "missing" if category.labels[best] is None else category.labels[best]
            found = shares[cluster, best], overall[best], effects[cluster, best]
            lines.append((cluster, category.name, label, *found))
    lines = [line for line in lines if abs(line[-1]) >= _LEAST_EFFECT]
    lines.sort(key=lambda line: (line[0], -abs(line[-1])))
    traits = pd.DataFrame(lines, columns=_COLUMNS, dtype=object)
    traits = traits.astype({"cluster": int, "effect": float})
    return traits.groupby("cluster").head(_TRAITS_PER_CLUSTER).reset_index(drop=True)
