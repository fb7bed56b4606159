"""A sweep's table, its best model, and its scores by setting."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

import qtabq
from qtabq.display.figures import COLOURS, GREY, Panels, add_legend, name_ticks, panels, plain_label
from qtabq.studies.report import StudyReport, direction, title
from qtabq.studies.runner import listed
from qtabq.studies.store import Store
from qtabq.studies.workers import one_thread

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Recipe(NamedTuple):
    """How a cell's model is made. If that `may_cost` money, `fit` is a cached function."""

    fit: Any
    settings: dict[str, Any]
    may_cost: bool


@dataclass(eq=False, repr=False)
class SweepReport(StudyReport):
    """The result of `sweep`.

    Attributes
    ----------
    table : DataFrame
        A row for each setting, seed and device scored on.
    settings : tuple of str
        The columns of `table` that tell settings apart.
    """

    settings: tuple[str, ...]
    _store: Store
    _fits: dict[str, Recipe]

    @property
    def summary(self) -> pd.DataFrame:
        """Means over seeds, the best setting first."""
        metric = self.metrics[0]
        extras = [f"baseline_{metric}", "valid_share", "two_qubit_gates", "seconds"]
        means = self._averaged(self.settings, extras)
        # A setting that failed at some seeds must not win on its lucky ones.
        order = [-direction(metric) * means[metric].to_numpy(), -means["seeds"].to_numpy()]
        return means.iloc[np.lexsort(order)].reset_index(drop=True)

    @property
    def best_settings(self) -> dict[str, Any]:
        """The grid's values with the best mean over seeds, ready for `set_params`.

        They are judged on the first chip in `score_on`, or exactly if it names none.
        """
        return dict(self._fits[self._best_cell].settings)

    @cached_property
    def best_model(self) -> Any:
        """The best seed's model at `best_settings`: from the store, or else fitted again."""
        if path := self._store.model_path(self._best_cell):
            return qtabq.load(path)
        recipe = self._fits[self._best_cell]
        if recipe.may_cost and not recipe.fit.cache_info().currsize:
            seed = self.table["seed"][self.table["cell"] == self._best_cell].iloc[0]
            raise RuntimeError(
                "The best model is not stored, and to fit it again may spend QPU time. To do so, "
                f"call model.set_params(**report.best_settings, random_state={seed}).fit(table)."
            )
        with one_thread():
            return recipe.fit()

    def plot(
        self, metric: str | None = None, *, by: str | Sequence[str] | None = None, ax: Panels = None
    ) -> "Figure":
        """Draw every fit's score against its settings, in a panel for each.

        Parameters
        ----------
        metric : str, optional
            A numeric column of `table`. By default, the score that ranks the settings.
        by : str or list of str, optional
            The settings to draw. By default, all that vary.
        ax : Axes or list of Axes, optional
            Where to draw, one for each setting. By default, on a new figure.

        Returns
        -------
        Figure
        """
        metric, rows = self._metric(metric), self._succeeded()
        names = (self._varied() or self.settings[:1]) if by is None else listed("by", by)
        if unknown := [name for name in names if name not in self.settings]:
            raise ValueError(f"The sweep has no setting {unknown[0]!r}; it has {self.settings}.")
        figure, axes = panels(len(names), columns=3, size=(3.4, 2.7), ax=ax)
        chips = rows["scored_on"].unique()
        entries: dict[str, Any] = {}
        for panel, name in zip(axes, names, strict=True):
            panel.sharey(axes[0])
            places, values = pd.factorize(rows[name])
            for index, chip in enumerate(chips):
                own, colour = (rows["scored_on"] == chip).to_numpy(), COLOURS[index % len(COLOURS)]
                apart, middle = 0.6 / len(chips), (len(chips) - 1) / 2
                x = places[own] + (0 if name == "scored_on" else (index - middle) * apart)
                jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(x)) * apart
                panel.plot(x + jitter, rows[metric][own], ".", color=colour, alpha=0.35, ms=4)
                spread = rows[metric][own].groupby(x).agg(["mean", "std"])
                label = "" if list(chips) == ["exact"] else f"{plain_label(chip)}: "
                entries[f"{label}mean ± sd of fits (dots)"] = panel.errorbar(
                    spread.index,
                    spread["mean"],
                    spread["std"],
                    fmt="o",
                    color=colour,
                    capsize=3,
                    ms=5,
                )
            if (baseline := f"baseline_{metric}") in rows:
                level = rows[baseline].groupby(places).mean()
                label = "scikit-learn's KMeans" if "silhouette" in rows else "shuffled columns"
                entries[label] = panel.hlines(
                    level, level.index - 0.5, level.index + 0.5, GREY, lw=3, zorder=0
                )
            name_ticks(panel, values)
            panel.set_xlabel(name.replace("_", " "))
        axes[0].set_ylabel(title(metric))
        add_legend(axes, entries, inside=ax is not None)
        return figure

    @cached_property
    def _best_cell(self) -> str:
        best = self._winners().head(1)
        rows = self._succeeded().merge(best[list(self.settings)])
        scores = direction(self.metrics[0]) * rows[self.metrics[0]]
        return rows["cell"][scores.fillna(-np.inf).idxmax()]

    def _winners(self) -> pd.DataFrame:
        """The best row of `summary` for each place scored on: chips as listed, then "exact"."""
        places = sorted(self.table["scored_on"].unique(), key=lambda place: place == "exact")
        best = self.summary.drop_duplicates("scored_on")
        return best.sort_values("scored_on", key=lambda column: column.map(places.index))

    def _varied(self) -> list[str]:
        return [name for name in self.settings if self.table[name].nunique() > 1]

    def _headline(self) -> str:
        metric, summary, lines = self.metrics[0], self.summary, []
        names = [name for name in self._varied() or self.settings if name != "scored_on"]
        for best in self._winners().to_dict("records"):
            rivals = summary[metric][summary["scored_on"] == best["scored_on"]]
            where = "" if self.table["scored_on"].nunique() == 1 else f" on {best['scored_on']}"
            setting = ", ".join(f"{name}={best[name]}" for name in names)
            lines.append(
                f"Best of {len(rivals)} settings{where}: "
                f"{'all tie' if len(rivals) > rivals.nunique() == 1 else setting}, with a mean "
                f"{metric} of {best[metric]:.3f} (classical baseline "
                f"{best[f'baseline_{metric}']:.3f})"
            )
        return ".\n".join(lines)

    def _overview(self) -> dict[str, pd.DataFrame]:
        constant = [name for name in self.settings if name not in self._varied()]
        return {"Means over seeds, best first": self.summary.drop(columns=constant).head(10)}
