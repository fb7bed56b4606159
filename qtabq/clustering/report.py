"""How good a clustering is: scores, a table of clusters, and a plot."""

import html
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.metrics import adjusted_rand_score, silhouette_score
from sklearn.utils.extmath import randomized_svd
from sklearn.utils.validation import check_is_fitted

from qtabq.clustering.estimator import QuantumKMeans
from qtabq.clustering.inputs import column_names, read_rows
from qtabq.display.figures import image_tag, panels
from qtabq.storage import fingerprint

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# The silhouette compares every row with every other.
SAMPLE_ROWS = 5_000
_MAX_LEGEND = 20


@dataclass(frozen=True, eq=False)
class Projection:
    """Sampled rows and the centres on a plane, with each row's cluster and true class."""

    points: np.ndarray
    centres: np.ndarray
    axes: tuple[str, str]
    labels: np.ndarray
    truth: np.ndarray | None


@dataclass(frozen=True, eq=False, repr=False)
class ClusterReport:
    """The result of `cluster_report`. Print it, show it in a notebook, or call `plot`.

    `sizes` has each cluster's number of rows, and `centres` its centre in the table's units.
    `ari` is None without true classes, and `silhouette` is NaN if there is only one cluster.
    """

    ari: float | None
    silhouette: float
    sizes: pd.Series
    centres: pd.DataFrame
    notes: tuple[str, ...]
    projection: Projection = field(repr=False)

    def _lines(self) -> list[str]:
        rows, shown = self.sizes.sum(), len(self.projection.points)
        sampled = f" (estimated from {shown:,} rows)" if shown < rows else ""
        return [
            f"{len(self.sizes)} clusters of {rows:,} rows",
            f"Silhouette: {self.silhouette:.3f}{sampled}",
            *([] if self.ari is None else [f"Adjusted Rand index: {self.ari:.3f}"]),
            *self.notes,
        ]

    def _table(self) -> pd.DataFrame:
        return pd.concat([self.sizes, self.centres], axis=1)

    def __repr__(self) -> str:
        table = self._table().to_string(float_format=_number, line_width=100)
        return "\n".join([*self._lines(), "", table])

    def _repr_html_(self) -> str:
        table = self._table().to_html(float_format=_number)
        return (
            f"<p>{'<br>'.join(map(html.escape, self._lines()))}</p>"
            f'<div class="tex2jax_ignore mathjax_ignore">{table}</div>'
            + image_tag(self.plot(), "Rows by cluster")
        )

    def plot(self) -> "Figure":
        """Draw the rows coloured by cluster, and beside that by true class if it is known."""
        view = self.projection
        figure, axes = panels(1 if view.truth is None else 2, size=(5.4, 3.7))
        names = [f"{cluster} ({size:,} rows)" for cluster, size in self.sizes.items()]
        _scatter(axes[0], view, view.labels, names, "o")
        axes[0].set_title(f"Clusters (silhouette {self.silhouette:.2f})")
        for cluster, (x, y) in enumerate(view.centres):
            circle = {"boxstyle": "circle,pad=0.2", "facecolor": "white", "alpha": 0.9}
            axes[0].text(x, y, str(cluster), ha="center", va="center", weight="bold", bbox=circle)
        if view.truth is not None:
            axes[1].sharex(axes[0])
            axes[1].sharey(axes[0])
            codes, classes = pd.factorize(view.truth, sort=True)
            _scatter(axes[1], view, codes, [str(name)[:30] for name in classes], "^")
            axes[1].set_title(f"True classes (adjusted Rand index {self.ari:.2f})")
        axes[0].set_ylabel(view.axes[1], parse_math=False)
        return figure


def _number(value: float) -> str:
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


def _scatter(
    axes: "Axes", view: Projection, codes: np.ndarray, names: list[str], marker: str
) -> None:
    from matplotlib import colormaps
    from matplotlib.lines import Line2D

    # Classes get other colours than clusters, so that none seem to be paired.
    shades = colormaps["tab20"](np.r_[0:20:2, 1:20:2])
    if marker != "o":
        shades = np.vstack([colormaps["Dark2"](np.r_[0, 3, 5, 2, 6, 4, 7, 1]), shades])
    size = np.clip(6000 / len(codes), 4, 24)
    axes.scatter(
        view.points[:, 0],
        view.points[:, 1],
        c=shades[codes % 20],
        s=size,
        marker=marker,
        alpha=0.75,
        linewidths=0,
    )
    axes.set_xlabel(view.axes[0], parse_math=False)
    if len(names) <= _MAX_LEGEND:
        keys = [Line2D([], [], color=shade, marker=marker, ls="") for shade in shades[: len(names)]]
        legend = axes.legend(
            keys,
            names,
            loc="upper left",
            bbox_to_anchor=(1, 1),
            frameon=False,
            fontsize="small",
            handletextpad=0.1,
        )
        for text in legend.get_texts():
            text.set_parse_math(False)


def cluster_report(
    model: QuantumKMeans,
    X: Any,
    truth: ArrayLike | None = None,
    *,
    labels: ArrayLike | None = None,
    random_state: int | np.random.Generator | None = 0,
) -> ClusterReport:
    """Score a fitted model's clusters of `X`, against the classes in `truth` if they are known.

    `labels` defaults to what a device measured if the model was fitted on one to these rows, and
    else to ``model.predict(X)``. As in the paper, the silhouette is Euclidean on the scaled rows.
    Past `SAMPLE_ROWS` rows it, and the plot, use a random sample.
    """
    if not isinstance(model, QuantumKMeans):
        raise TypeError(
            f"Expected a QuantumKMeans; got {type(model).__name__}. For a pipeline, pass "
            "pipeline[-1] and pipeline[:-1].transform(X)."
        )
    check_is_fitted(model)
    rows = read_rows(model, X, reset=False)
    if labels is None:
        same_rows = model.device_usage_ and model.rows_hash_ == fingerprint(rows)
        labels = model.labels_ if same_rows else model.predict(X)
    found = np.asarray(labels)
    measured = model.device_usage_ and np.array_equal(found, model.labels_)
    classes = None if truth is None else np.asarray(truth)
    for name, values in ("labels", found), ("truth", classes):
        if values is not None and values.shape != (len(rows),):
            raise ValueError(
                f"{name} must have one value per row, {len(rows)}; got {values.shape}."
            )
    ari = None
    if classes is not None:
        # Rows of unknown class say nothing about agreement.
        codes = pd.factorize(classes)[0]
        if not (codes >= 0).any():
            raise ValueError("Every value of truth is missing. Leave it out.")
        ari = float(adjusted_rand_score(codes[codes >= 0], found[codes >= 0]))

    sample = np.random.default_rng(random_state).permutation(len(rows))[:SAMPLE_ROWS]
    scaled, sampled = model.scale_.shrink(rows[sample]), found[sample]
    defined = 1 < len(np.unique(sampled)) < len(sampled)
    centres = pd.DataFrame(model.cluster_centers_, columns=column_names(X, rows)).rename_axis(
        "cluster"
    )
    shown = (
        None
        if classes is None
        else np.where(pd.isna(classes[sample]), "unknown", classes[sample].astype(str))
    )
    return ClusterReport(
        ari,
        float(silhouette_score(scaled, sampled)) if defined else np.nan,
        pd.Series(np.bincount(found, minlength=len(centres)), centres.index, name="rows"),
        centres,
        (str(model.device_usage_),) if measured else (),
        Projection(*_project(model, rows[sample], list(centres.columns)), sampled, shown),
    )


def _project(
    model: QuantumKMeans, rows: np.ndarray, names: list[Any]
) -> tuple[np.ndarray, np.ndarray, tuple[str, str]]:
    """Return rows, centres and axis names: the columns themselves if few, else two components."""
    both = np.vstack([rows, model.cluster_centers_])
    if len(names) == 1:
        jitter = np.r_[np.linspace(-1, 1, len(rows)), np.zeros(len(both) - len(rows))]
        plane, axes = np.c_[both, jitter], (str(names[0]), "rows, spread at random")
    elif len(names) == 2:
        plane, axes = both, (str(names[0]), str(names[1]))
    else:
        centred = model.scale_.shrink(both)
        centred -= centred[: len(rows)].mean(axis=0)
        # A row of zeros changes nothing, but gives even a single row two components.
        spread = np.pad(centred[: len(rows)], [(0, 1), (0, 0)])
        _, lengths, directions = randomized_svd(spread, 2, random_state=0)
        shares, plane = lengths**2 / (np.square(spread).sum() or 1), centred @ directions.T
        first, second = (
            f"principal component {i + 1} ({shares[i]:.0%} of variance)" for i in (0, 1)
        )
        axes = first, second
    return plane[: len(rows)], plane[len(rows) :], axes
