"""The results of a zero-noise extrapolation, with their two kinds of error."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from qtabq.display.figures import COLOURS, Panels, add_legend, panels, plain_label
from qtabq.display.report import BaseReport, Block, Picture, Table
from qtabq.mitigation.extrapolators import EXTRAPOLATORS, fitted
from qtabq.studies.marginal_cells import marginal_name
from qtabq.studies.report import title

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHOWN_ROWS = 30  # about a screen
_DRAWN_CELLS = 12  # all deciles and the missing values; more colours cannot be told apart


@dataclass(eq=False, repr=False)
class ExtrapolationReport(BaseReport):
    """The results of `zero_noise_extrapolation`.

    Both tables have the measured value and its standard error at each factor, as "at 3" and
    "error at 3". "extrapolated" is the estimate without noise, and "standard_error" its error from
    the shots. "fit_error" is how far from it the other extrapolators end, at most. "exact" comes
    from the exact model's rows, for comparison: no estimate uses it.

    Attributes
    ----------
    scores : pandas.DataFrame
        A row for each score.
    marginals : pandas.DataFrame
        A row for each cell of each marginal, with its share of the "real" table too.
    extrapolator : str
        The curve that was fitted.
    noise_factors : tuple of float
        The factors that folding whole gates reached.
    attrs : dict
        The backend, job_ids, shots, estimated qpu_seconds, the valid_shares as measured at each
        factor, and the readout_errors that were undone.
    """

    scores: pd.DataFrame
    marginals: pd.DataFrame
    extrapolator: str
    noise_factors: tuple[float, ...]
    attrs: dict[str, Any]

    def plot(self, metric: str = "score", *, marginal: Any = None, ax: Panels = None) -> "Figure":
        """Draw the measured values, their curve and its end, each with its standard error.

        Parameters
        ----------
        metric : str, default "score"
            A row of `scores`.
        marginal : column or list of columns, optional
            Draw this marginal's cells instead, except empty ones. Of more than 12, the largest
            are drawn, and the title says so.
        ax : matplotlib Axes, optional
            Where to draw.

        Returns
        -------
        matplotlib.figure.Figure
        """
        name = marginal_name(marginal) if isinstance(marginal, list | tuple) else str(marginal)
        table, key = (self.scores, metric) if marginal is None else (self.marginals, name)
        if key not in (known := table.index.unique(0).tolist()):
            raise ValueError(f"This report has no results for {key!r}. Choose from {known}.")
        factors, grid = np.array(self.noise_factors), np.linspace(0, max(self.noise_factors))
        at = [f"at {x:.3g}" for x in factors]
        together = table.loc[[key]] if marginal is None else table  # as they were fitted
        curves = fitted(self.extrapolator, factors, together[at].to_numpy().T, grid).clip(0, 1)
        own = together.assign(curve=list(curves.T)).loc[[key]]
        if marginal is not None:
            own = own[own[[*at, "exact"]].any(axis=1)]
        drawn = own[
            own[at[0]].rank(method="first", ascending=False, na_option="bottom") <= _DRAWN_CELLS
        ]
        figure, (axis,) = panels(size=(4.2, 2.9), ax=ax)
        entries: dict[str, Any] = {}
        for colour, shape, (label, row) in zip(
            _colours(len(drawn)), cycle("os^"), drawn.iterrows()
        ):
            style: dict[str, Any] = {"color": colour, "ms": 4, "capsize": 2}
            label = "measured" if marginal is None else plain_label(label[1])
            errors = row[[f"error {x}" for x in at]]
            entries[label] = axis.errorbar(factors, row[at], errors, fmt=shape, **style)
            axis.plot(grid, row["curve"], color=colour, lw=1, ls=":")
            axis.errorbar(0, row["extrapolated"], row["standard_error"], fmt="D", **style)
            axis.plot(0, row["exact"], "_", color=colour, ms=16)
        (end,), (exact,) = axis.plot([], "kD", ms=4), axis.plot([], "k_", ms=16)  # no cell is black
        if len(drawn) < len(own):
            axis.set_title(f"the {len(drawn)} largest of {len(own)} cells", fontsize=8)
        entries |= {f"{self.extrapolator} extrapolation": end, "exact model": exact}
        axis.set_xlabel("noise factor")
        axis.set_ylabel(title(metric) if marginal is None else f"share, {plain_label(name)}")
        add_legend([axis], entries, inside=ax is not None)
        return figure

    def _headline(self) -> str:
        score = self.scores.loc["score"]
        return (
            f"Score on {self.attrs['backend']}: {score.iloc[0]:.4f} at noise factor "
            f"{self.noise_factors[0]:.3g}, and {score['extrapolated']:.4f} ± "
            f"{score['standard_error']:.4f} by {self.extrapolator} extrapolation to zero"
        )

    def _blocks(self) -> Iterator[Block]:
        yield Picture(self.plot, "overall score by noise factor")
        for caption, frame in ("Scores", self.scores), ("Marginals", self.marginals):
            yield Table(frame.filter(regex="^(?!error at)").round(4), caption, max_rows=_SHOWN_ROWS)
        readout = "undone" if "readout_errors" in self.attrs else "left in, and not extrapolated"
        yield (
            f"From {self.attrs['shots']:,} shots. Readout errors were {readout}. standard_error is "
            "the error from the shots, and fit_error how far the other extrapolators end from this "
            "one. The exact model is shown for comparison, and no estimate uses it."
        )


def _colours(count: int) -> Sequence[Any]:
    """Return the usual colours without black or, for more cells, a scale that keeps their order."""
    from matplotlib import colormaps

    if count < len(COLOURS):
        return COLOURS[:count]
    return list(colormaps["plasma"](np.linspace(0.05, 0.9, count)))


def extrapolated(
    extrapolator: str, noise_factors: Sequence[float], values: np.ndarray, *, together: bool
) -> pd.DataFrame:
    """Tabulate `values` (samples, factors, quantities): the measured ones, then their resamples.

    Quantities that are fitted `together` share an exponential's rate.
    """
    factors = np.array(noise_factors)

    def at_zero(name: str, sample: np.ndarray) -> np.ndarray:
        groups = [sample] if together else sample.T[..., None]
        return np.concatenate([fitted(name, factors, group, np.zeros(1))[0] for group in groups])

    ends = np.array([at_zero(extrapolator, sample) for sample in values])
    others = [
        x for x, least in EXTRAPOLATORS.items() if x != extrapolator and least <= len(factors)
    ]
    spread = [np.abs(at_zero(name, values[0]) - ends[0]) for name in others]
    table = {f"at {x:.3g}": own for x, own in zip(factors, values[0], strict=True)}
    table |= {
        "extrapolated": ends[0].clip(0, 1),
        "standard_error": ends[1:].std(axis=0, ddof=1),
        "fit_error": np.max(spread, axis=0) if spread else np.nan,
    }
    errors = values[1:].std(axis=0, ddof=1)
    table |= {f"error at {x:.3g}": own for x, own in zip(factors, errors, strict=True)}
    return pd.DataFrame(table)
