"""Rows and centres on a plane, and their picture."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from sklearn.utils.extmath import randomized_svd

from qtabq.clustering.features import FeatureSpace
from qtabq.display.figures import plain_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LEGEND = 20  # the colours repeat after that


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
            both = space.scaling.restore(both)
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
