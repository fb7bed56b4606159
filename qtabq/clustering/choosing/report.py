"""The chosen model, and the evidence for it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from qtabq.clustering.estimator import QuantumKMeans
from qtabq.display.figures import add_legend, panels
from qtabq.display.report import BaseReport, Block, Picture, Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_METHOD = ["algorithm", "encoding", "distance"]
_SHOWN = 8  # the leading candidates; the rest are folded away


@dataclass(frozen=True, eq=False, repr=False)
class ClusteringChoice(BaseReport):
    """The result of `choose_clustering`. Print it, show it in a notebook, or call `plot`.

    Attributes
    ----------
    model : QuantumKMeans
        The chosen candidate, fitted to the whole table.
    table : pandas.DataFrame
        Each candidate's settings; its `gain` in log-likelihood per row over a single cluster; its
        `score`, which is the gain less the price of its clusters and its method; whether it found
        `curved` parts that centres miss; and whether it was `chosen`.
    rows : int
        The number of rows that the candidates were fitted to.
    """

    model: QuantumKMeans
    table: pd.DataFrame
    rows: int

    def plot(self, *, ax: Any = None) -> "Figure":
        """Draw each method's score against the number of clusters, and ring the chosen one.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw.

        Returns
        -------
        matplotlib.figure.Figure
        """
        figure, (axes,) = panels(size=(7, 4), ax=ax)
        counts, entries = sorted(set(self.table["n_clusters"])), {}
        methods = self.table.groupby(_METHOD, sort=False)
        # With one number of clusters the methods stand side by side.
        x = self.table["n_clusters"] if len(counts) > 1 else methods.ngroup()
        for index, (method, own) in enumerate(methods):
            for scaling, line in own.groupby("scaling"):
                style = "o-" if scaling == "minmax" else "s--"
                (entries[", ".join([*method, str(scaling)])],) = axes.plot(
                    x[line.index], line["score"], style, color=f"C{index}", ms=4, lw=1
                )
        chosen = self.table["chosen"]
        (entries["chosen"],) = axes.plot(
            x[chosen], self.table["score"][chosen], "ko", ms=13, mfc="none"
        )
        axes.set_xticks(counts if len(counts) > 1 else [])
        axes.set_xlabel("clusters" if len(counts) > 1 else f"methods, with {counts[0]} clusters")
        axes.set_ylabel("score (nats per row above one cluster)")
        add_legend([axes], entries, inside=ax is not None)
        return figure

    def _headline(self) -> str:
        model = self.model
        settings = ", ".join(f"{name}={getattr(model, name)!r}" for name in ("scaling", *_METHOD))
        return f"Chose {model.n_clusters} clusters, with {settings}"

    def _blocks(self) -> Iterator[Block]:
        ranked = self.table.sort_values(["chosen", "score"], ascending=False)
        best, reason = ranked.iloc[0], "It has the highest score."
        if best["curved"]:
            reason = "It found curved parts, which centres cannot represent."
        elif best["score"] <= 0:
            reason += " A single cluster describes the table as well, so these clusters overlap."
        yield f"Compared {len(ranked)} candidates on {self.rows:,} rows. {reason}"
        ranked = ranked.drop(columns="chosen")
        yield Table(ranked.head(_SHOWN), "The leading candidates", index=False)
        yield Table(ranked.iloc[_SHOWN:], "The others", index=False, folded=True)
        yield Picture(self.plot, "Score of each candidate")
