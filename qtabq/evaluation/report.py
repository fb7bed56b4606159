"""What `evaluate` returns, and how it shows itself."""

from __future__ import annotations

import textwrap
from collections.abc import Hashable
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from qtabq.display.figures import image_tag
from qtabq.evaluation import plots
from qtabq.evaluation.coding import Labels, listed
from qtabq.evaluation.downstream import Downstream

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_MARGINALS = 16

# Row of the summary: (its title, its ideal value)
_ROWS = {
    "score": ("Overall score", "1"),
    "column_shapes": ("  column shapes", "1"),
    "pair_trends": ("  pair trends", "1"),
    "detection_auc": ("Detection AUC", "0.5"),
    "joint_tv": ("Joint total variation", "0"),
    "downstream": ("Downstream {0.metric}", "{0.real:.3f} (real rows)"),
    "downstream_gap": ("  gap to real rows", "0"),
    "downstream_auc": ("  AUC", "{0.real_auc:.3f} (real rows)"),
    "overlap": ("Overlap with real rows", ""),
    "overlap_binned": ("  on bins", ""),
    "nearer_to_training": ("Nearer to training rows", "0.5"),
}


class Compared(NamedTuple):
    """The two tables as values (see `coding`), kept for the plots."""

    names: list[Hashable]
    kinds: list[str]
    spans: list[bool]
    labels: Labels
    real: np.ndarray
    synthetic: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """The measures of one synthetic table. A measure that does not apply is None.

    Attributes:
        summary: Every measure, in the columns "synthetic" and "shuffled".
        columns: The score and the share of missing values of each column.
        pairs: The score of each pair of columns.
        downstream: The scores of predicting `target`.
        identifiers: The columns that were left out.
        notes: What to keep in mind when reading the figures.
        history: The training history of `model`.
    """

    summary: pd.DataFrame
    columns: pd.DataFrame
    pairs: pd.DataFrame
    downstream: Downstream | None
    identifiers: tuple[Hashable, ...]
    notes: tuple[str, ...]
    history: pd.DataFrame | None
    compared: Compared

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

    def plot_marginals(self, columns: list[Hashable] | None = None) -> Figure:
        """Draw real against synthetic values of `columns`; by default, of the 16 lowest-scoring."""
        names, scores = self.compared.names, self.columns["score"].to_numpy()
        if columns is None:
            chosen = sorted(np.argsort(scores, kind="stable")[:MOST_MARGINALS].tolist())
        elif isinstance(columns, str) or not len(columns) or any(c not in names for c in columns):
            raise ValueError(f"columns must be a list from {listed(names)}; got {columns!r}.")
        else:
            chosen = [names.index(name) for name in columns]
        figure = plots.marginals(self.compared, chosen, scores)
        if columns is None and len(chosen) < len(names):
            figure.suptitle(f"The {len(chosen)} lowest-scoring of {len(names)} columns")
        return figure

    def plot_pairs(self) -> Figure:
        """Draw each pair's score, beside that of shuffled columns."""
        if self.pairs.empty:
            raise ValueError("A table of one column has no pairs to plot.")
        return plots.pairs(self.compared.names, self.pairs)

    def plot_training(self) -> Figure:
        """Draw the model's training history."""
        if self.history is None or self.history.empty:
            raise ValueError("There is no training to plot. Pass a trained model= to evaluate.")
        return plots.training(self.history)

    def sdmetrics(self) -> Any:
        """Return SDMetrics' own `QualityReport`, over all pairs. It is far slower."""
        from sdmetrics.reports import QualityReport

        names, kinds, _, _, *tables = self.compared
        titles = list(
            map(str, names if len(set(map(str, names))) == len(names) else enumerate(names))
        )
        real, synthetic = (pd.DataFrame(values.T, columns=titles) for values in tables)
        columns = {}
        for title, kind in zip(titles, kinds, strict=True):
            columns[title] = {"sdtype": "numerical" if kind == "numeric" else kind}
            if kind == "datetime":
                for table in (real, synthetic):
                    table[title] = pd.to_datetime(table[title], unit="s")
        report = QualityReport()
        report.real_correlation_threshold = report.real_association_threshold = 0
        report.num_rows_subsample = None
        metadata = {"tables": {"table": {"columns": columns}}}
        report.generate({"table": real}, {"table": synthetic}, metadata, verbose=False)
        return report

    def __repr__(self) -> str:
        lines = [self._heading(), ""]
        lines += [f"{a:<24}{b:>10}{c:>10}   {d}".rstrip() for a, b, c, d in self._rows()]
        lines += [
            "",
            *(textwrap.fill(note, 88, subsequent_indent="  ") for note in self._remarks()),
        ]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        def row(cells: tuple[str, ...], tag: str) -> str:
            sides = "left", "right", "right", "left"
            return "".join(
                f'<{tag} style="text-align:{side};white-space:pre;padding:2px 10px">'
                f"{escape(cell)}</{tag}>"
                for cell, side in zip(cells, sides, strict=True)
            )

        head, *body = self._rows()
        rows = [row(head, "th"), *(row(cells, "td") for cells in body)]
        images = [image_tag(self.plot_marginals(), "Real and synthetic values of each column")]
        if len(self.pairs):
            images.append(image_tag(self.plot_pairs(), "Score of each pair of columns"))
        if self.history is not None and len(self.history):
            images.append(image_tag(self.plot_training(), "Training history"))
        # The classes keep a notebook from typesetting the text between two dollar signs.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(self._heading())}</b></p>'
            f"<table>{''.join(f'<tr>{cells}</tr>' for cells in rows)}</table>"
            f"<ul>{''.join(f'<li>{escape(note)}</li>' for note in self._remarks())}</ul>"
            f"{''.join(f'<p>{image}</p>' for image in images)}</div>"
        )

    def _measure(self, name: str) -> Any:
        return float(self.summary.at[name, "synthetic"]) if name in self.summary.index else None

    def _heading(self) -> str:
        names, *_, real, synthetic = self.compared
        return (
            f"{synthetic.shape[1]:,} synthetic rows against {real.shape[1]:,} real ones, "
            f"in {len(names)} column{'s' * (len(names) > 1)}"
        )

    def _rows(self) -> list[tuple[str, str, str, str]]:
        rows = [("", "synthetic", "shuffled", "ideal")]
        for name, synthetic, shuffled in self.summary.dropna(subset="synthetic").itertuples():
            title, ideal = (text.format(self.downstream) for text in _ROWS[name])
            rows.append((title, f"{synthetic:.3f}", f"{shuffled:.3f}", ideal))
        return rows

    def _remarks(self) -> list[str]:
        remarks = []
        if len(self.pairs.dropna(subset="score")):
            column = self.columns["score"].dropna().nsmallest(1)
            pair = self.pairs.loc[self.pairs["score"].idxmin()]
            remarks += [
                f"Weakest column: {name!r} ({score:.3f})." for name, score in column.items()
            ]
            names = f"{pair['column_1']!r} and {pair['column_2']!r}"
            remarks.append(f"Weakest pair: {names} ({pair['score']:.3f}).")
        shuffled = "Shuffled: each real column shuffled on its own, which destroys every relation."
        return [shuffled, *remarks, *self.notes]
