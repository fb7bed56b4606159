"""A gradient study's table, its rate of decay, and its plot."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import stats

from qtabq.display.figures import Panels, add_legend, panels
from qtabq.studies.report import StudyReport, title

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TITLES = {"variance": "variance of the gradient", "shots": "shots per circuit to resolve it"}


@dataclass(eq=False, repr=False)
class GradientReport(StudyReport):
    """The result of `gradient_study`. Its `table` has a row per start, width, depth and seed."""

    @property
    def summary(self) -> pd.DataFrame:
        """Means over seeds."""
        return self._averaged(["start", "depth", "qubits"], ["angles", "shots_per_step"])

    @property
    def decay(self) -> pd.DataFrame:
        """What each added qubit multiplies the variance and the shots by, from 3 widths or more.

        `low` and `high` bound the variance's factor at 95%, from a line through the widths' means.
        """
        found = []
        for (start, depth), rows in self.summary.groupby(["start", "depth"], sort=False):
            if len(rows := rows[rows["variance"] > 0]) > 2:
                line, shots = (
                    stats.linregress(rows["qubits"], np.log(rows[name])) for name in _TITLES
                )
                reach = stats.t.ppf(0.975, len(rows) - 2) * line.stderr
                logs = line.slope, line.slope - reach, line.slope + reach, shots.slope
                found.append((start, depth, *np.exp(logs)))
        names = ["start", "depth", "variance_per_qubit", "low", "high", "shots_per_qubit"]
        return pd.DataFrame(found, columns=names)

    def plot(self, metric: str | None = None, *, ax: Panels = None) -> "Figure":
        """Draw a column against qubits: a panel per start, a line per depth, bars over seeds.

        Parameters
        ----------
        metric : str, default "variance"
            A numeric column of `table`.
        ax : Axes or list of Axes, optional
            Where to draw, one for each start. By default, on a new figure.

        Returns
        -------
        Figure
        """
        metric, rows = self._metric(metric), self._succeeded()
        figure, axes = panels(rows["start"].nunique(), size=(3.4, 2.8), ax=ax)
        entries = {}
        for panel, (start, own) in zip(axes, rows.groupby("start", sort=False), strict=True):
            panel.sharey(axes[0])
            for depth in rows["depth"].unique():
                by_width = own[own["depth"] == depth].groupby("qubits")[metric]
                mean = by_width.mean()
                reach = np.abs([mean - by_width.min(), by_width.max() - mean])
                entries[f"depth {depth} (range of seeds)"] = panel.errorbar(
                    mean.index, mean, reach, fmt="o-", ms=4, capsize=2
                )
            panel.set(title=f"{start} angles", xlabel="qubits", xticks=rows["qubits"].unique())
            panel.set_yscale("log")
        axes[0].set_ylabel(_TITLES.get(metric, title(metric)))
        add_legend(axes, entries, inside=ax is not None)
        return figure

    def _headline(self) -> str:
        worst = self.summary.nlargest(1, "shots").to_dict("records")[0]
        return (
            f"The faintest gradient takes {worst['shots']:,.0f} shots per circuit to resolve: "
            f"{worst['start']} angles, {worst['qubits']} qubits, depth {worst['depth']}"
        )

    def _overview(self) -> dict[str, pd.DataFrame]:
        caption = "Factor per added qubit, over these widths (a barren plateau halves the variance)"
        return {caption: self.decay, "Means over seeds": self.summary}
