"""What `evaluate` returns, and how it shows itself."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from qtabq.display.figures import Panels
from qtabq.display.report import BaseReport, Block, Picture, Table
from qtabq.evaluation import plots
from qtabq.evaluation.scores.downstream import Downstream
from qtabq.evaluation.scores.histories import HistoryScores
from qtabq.evaluation.scores.regression import Regression
from qtabq.evaluation.scores.similarity import Similarity, quality_report
from qtabq.evaluation.tables import Comparison, quoted

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# As many as fit on a screen.
_MOST_MARGINALS, _MOST_TERMS, _MOST_LISTED, _MOST_HISTORIES = 16, 20, 10, 3

# Row of the summary: (its title, its ideal value)
_ROWS = {
    "score": ("Overall score", "1"),
    "column_shapes": ("Column shapes", "1"),
    "pair_trends": ("Pair trends", "1"),
    "detection_auc": ("Detection AUC", "0.5"),
    "joint_tv": ("Joint total variation", "0"),
    "associations_lost": ("Associations lost", "0"),
    "downstream": ("Downstream {0.metric}", "{0.real:.3f} (real rows)"),
    "downstream_gap": ("Its gap to real rows", "0"),
    "downstream_auc": ("Downstream AUC", "{0.real_auc:.3f} (real rows)"),
    "overlap": ("Overlap with real rows", ""),
    "overlap_binned": ("Overlap after binning", ""),
    "nearer_to_training": ("Nearer to training rows", "0.5"),
    "lengths": ("Lengths of histories", "1"),
    "gaps": ("Gaps in time", "1"),
    "autocorrelation_error": ("Error in autocorrelation", "0"),
    "transition_error": ("Error in transitions", "0"),
    "between_error": ("Error in variance between subjects", "0"),
    "subject_detection_auc": ("Detection AUC of whole subjects", "0.5"),
}


@dataclass(frozen=True, eq=False, repr=False)
class Report(BaseReport):
    """The measures of one synthetic table. A measure that does not apply is None.

    Attributes
    ----------
    summary : DataFrame
        Every measure, in the columns ``synthetic`` and ``shuffled``.
    columns, pairs : DataFrame
        The score of each column, with its share of missing values, and of each pair of columns.
    associations : DataFrame
        Each clear association between two real columns: its ``strength`` and ``p_value``, the share
        of it that the synthetic rows ``kept``, and whether it is ``lost``.
    rules : DataFrame
        Each rule of the real table, with the share of ``real``, ``synthetic`` and ``shuffled`` rows
        that break it. It is ``broken`` if more synthetic rows than real ones do.
    downstream : Downstream or None
        The scores of predicting the target.
    regression : Regression or None
        The real and synthetic coefficients of the target on the other columns.
    identifiers : tuple
        The columns that were left out.
    notes : tuple of str
        What to keep in mind when reading the figures.
    history : DataFrame or None
        The training history of the model.
    histories : HistoryScores or None
        The measures of whole histories, if subjects have a key and several rows.
    """

    summary: pd.DataFrame
    columns: pd.DataFrame
    pairs: pd.DataFrame
    associations: pd.DataFrame
    rules: pd.DataFrame
    downstream: Downstream | None
    regression: Regression | None
    identifiers: tuple[Hashable, ...]
    notes: tuple[str, ...]
    history: pd.DataFrame | None
    histories: HistoryScores | None
    _tables: Comparison

    @property
    def score(self) -> float:
        """SDMetrics' quality score over all pairs: the mean of the next two."""
        return self._measure("score")

    @property
    def column_shapes(self) -> float:
        """The mean score of single columns."""
        return self._measure("column_shapes")

    @property
    def pair_trends(self) -> float:
        """The mean score of pairs of columns; NaN for a table of one column."""
        return self._measure("pair_trends")

    @cached_property
    def intervals(self) -> pd.DataFrame:
        """The three scores' `estimate`, with the `low` and `high` ends of its 95% interval.

        It holds the mean over fresh samples of this size, and is NaN under 40 rows.
        """
        scores = self.summary["synthetic"].reindex(["score", "column_shapes", "pair_trends"])
        margins = Similarity(self._tables.coder).margins(self._tables.synthetic.values)
        ends = {"estimate": scores, "low": scores - margins, "high": scores + margins}
        return pd.DataFrame(ends).clip(0, 1)

    @property
    def overlap(self) -> float:
        """The share of distinct synthetic rows that occur in the real table."""
        return self._measure("overlap")

    @property
    def overlap_binned(self) -> float:
        """`overlap`, with numbers replaced by their bins."""
        return self._measure("overlap_binned")

    @property
    def joint_tv(self) -> float | None:
        """The total variation between whole binned rows, if the table has few enough cells."""
        return self._measure("joint_tv")

    @property
    def detection_auc(self) -> float | None:
        """A classifier's AUC at telling synthetic rows from real ones; 0.5 is ideal."""
        return self._measure("detection_auc")

    @property
    def nearer_to_training(self) -> float | None:
        """The share of synthetic rows nearer to training than to held-out rows; 0.5 is ideal."""
        return self._measure("nearer_to_training")

    @property
    def lost_associations(self) -> pd.DataFrame:
        """The `associations` of which the synthetic rows kept under half, the strongest first."""
        lost = self.associations[self.associations["lost"]]
        return lost.drop(columns="lost").reset_index(drop=True)

    @property
    def broken_rules(self) -> pd.DataFrame:
        """The `rules` that the synthetic rows break more often than real ones, the worst first."""
        return self.rules[self.rules["broken"]].drop(columns="broken")

    def plot_marginals(self, columns: list[Hashable] | None = None, *, ax: Panels = None) -> Figure:
        """Draw real against synthetic values, in a panel for each column.

        Parameters
        ----------
        columns : list of column names, optional
            By default, the 16 with the lowest scores.
        ax : Axes or list of Axes, optional
            Where to draw, one for each column. By default, on a new figure.

        Returns
        -------
        Figure
        """
        names, scores = self._tables.coder.names, self.columns["score"].to_numpy()
        if columns is None:
            chosen = sorted(np.argsort(scores, kind="stable")[:_MOST_MARGINALS].tolist())
        else:
            chosen = self._places(columns)
        figure = plots.marginals(self._tables, chosen, scores, ax)
        if columns is None and ax is None and len(chosen) < len(names):
            figure.suptitle(f"The {len(chosen)} lowest-scoring of {len(names)} columns")
        return figure

    def plot_pairs(self, *, ax: Panels = None) -> Figure:
        """Draw each pair's score beside that of shuffled columns, on two `ax` if given."""
        if self.pairs.empty:
            raise ValueError("A table of one column has no pairs to plot.")
        return plots.pairs(self._tables.coder.names, self.pairs, ax)

    def plot_coefficients(self, *, ax: Panels = None) -> Figure:
        """Draw the 20 most significant real coefficients beside the synthetic, on `ax` if given."""
        if self.regression is None:
            raise ValueError(
                "There is no regression to plot. Pass target= to evaluate, with more rows than "
                "terms, and leave out columns that predict the target perfectly."
            )
        terms = self.regression.coefficients
        significance = (terms["real"] / (terms["real_high"] - terms["real"])).abs().to_numpy()
        shown = terms.iloc[np.argsort(-significance, kind="stable")[:_MOST_TERMS]]
        return plots.coefficients(self.regression, shown, ax)

    def plot_histories(self, columns: list[Hashable] | None = None, *, ax: Panels = None) -> Figure:
        """Draw some real subjects' histories beside some synthetic ones.

        Parameters
        ----------
        columns : list of column names, optional
            By default, the three columns of numbers that vary most smoothly within subjects.
        ax : list of Axes, optional
            Where to draw, two for each column. By default, on a new figure.

        Returns
        -------
        Figure
        """
        if not self.histories or not (columns or self._moving()):
            raise ValueError(
                "There are no histories to plot. Pass subject= to evaluate, for a table with "
                "numbers that vary within subjects."
            )
        chosen = self._places(self._moving()[:_MOST_HISTORIES] if columns is None else columns)
        return plots.histories(self._tables.coder, self.histories._panels, chosen, ax)

    def plot_training(self, *, ax: Panels = None) -> Figure:
        """Draw the model's training history, on one `ax` for each measure if given."""
        if self.history is None or self.history.empty:
            raise ValueError("There is no training to plot. Pass a trained model= to evaluate.")
        return plots.training(self.history, ax)

    def sdmetrics(self) -> Any:
        """Return SDMetrics' own `QualityReport`, over all pairs. It is far slower."""
        return quality_report(self._tables.coder, self._tables.synthetic.values)

    def _places(self, columns: list[Hashable]) -> list[int]:
        names = self._tables.coder.names
        if isinstance(columns, str) or not len(columns) or any(c not in names for c in columns):
            raise ValueError(f"columns must be a list from {quoted(names)}; got {columns!r}.")
        return [names.index(name) for name in columns]

    def _moving(self) -> list[Hashable]:
        """The numbers that vary within real subjects, the most autocorrelated first."""
        if not self.histories:
            return []
        real, kinds = self.histories.columns["real"], self.columns["kind"]
        ranked = real[real["between"] < 1 - 1e-9].sort_values("lag 1", ascending=False)
        return [name for name in ranked.index if kinds[name] == "numeric"]

    def _summary_table(self, summary: pd.DataFrame, caption: str = "") -> Table:
        rows = {}
        for name, synthetic, baseline in summary.dropna(subset="synthetic").itertuples():
            title, ideal = (text.format(self.downstream) for text in _ROWS[name])
            rows[title] = f"{synthetic:.3f}", f"{baseline:.3f}", ideal
        return Table(pd.DataFrame.from_dict(rows, "index", columns=[*summary, "ideal"]), caption)

    def _measure(self, name: str) -> Any:
        return float(self.summary.at[name, "synthetic"]) if name in self.summary.index else None

    def _headline(self) -> str:
        tables, count = self._tables, len(self.columns)
        return (
            f"{len(tables.synthetic.frame):,} synthetic rows against {len(tables.real.frame):,} "
            f"real ones, in {count} column{'s' * (count > 1)}"
        )

    def _blocks(self) -> Iterator[Block]:
        yield self._summary_table(self.summary)
        if self.histories:
            caption = "Whole histories (dealt: real rows assigned to subjects at random)"
            yield self._summary_table(self.histories.summary, caption)
            yield Table(self.histories.columns, "Each column within histories", folded=True)
        if len(self.rules):
            broken = self.broken_rules
            caption = f"Broken: {len(broken)} of {len(self.rules)} rules of the real rows"
            yield Table(broken.map(lambda share: f"{100 * share:.3g}%"), caption)
        lost = self.lost_associations
        caption = f"Lost: {len(lost)} of {len(self.associations)} clear real associations"
        caption += f"; the strongest {_MOST_LISTED}" * (len(lost) > _MOST_LISTED)
        listed = lost.head(_MOST_LISTED).round({"strength": 2, "kept": 2})
        listed["p_value"] = listed["p_value"].map("{:.1g}".format)
        yield Table(listed, caption, index=False)
        yield "\n".join([*self._remarks(), *self.notes])
        if self.regression:
            yield Picture(self.plot_coefficients, "Real and synthetic regression coefficients")
        yield Picture(self.plot_marginals, "Real and synthetic values of each column")
        if len(self.pairs):
            yield Picture(self.plot_pairs, "Score of each pair of columns")
        if self._moving():
            yield Picture(self.plot_histories, "Real and synthetic histories")
        if self.history is not None and len(self.history):
            yield Picture(self.plot_training, "Training history")

    def _remarks(self) -> Iterator[str]:
        _, low, high = self.intervals.loc["score"]
        if not np.isnan(low):
            yield f"The overall score's 95% interval, from sampling alone: {low:.3f} to {high:.3f}."
        yield "Shuffled: each real column shuffled on its own, which destroys every relation."
        if len(self.pairs.dropna(subset="score")):
            for name, score in self.columns["score"].dropna().nsmallest(1).items():
                yield f"Weakest column: {name!r} ({score:.3f})."
            first, second, _, score, *_ = self.pairs.loc[self.pairs["score"].idxmin()]
            yield f"Weakest pair: {first!r} and {second!r} ({score:.3f})."
        if self.regression:
            yield self.regression.describe()
        elif self.downstream:
            yield "No regression: the real rows are too few, or predict the target perfectly."
