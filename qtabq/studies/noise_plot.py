"""Draw a noise study: a panel for each factor that it varied."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from qtabq.display.figures import COLOURS, GREY, add_legend, name_ticks, panels, plain_label
from qtabq.studies.report import title

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

References = Mapping[str, Callable[[pd.Series], pd.Series]]
"""For the noiseless model and then the baseline, the score at each number of shots."""

_REFERENCE_STYLES: tuple[dict[str, Any], ...] = (
    {"color": "k", "ls": "--", "lw": 1},
    {"color": GREY, "lw": 3, "zorder": 0},
)
_AXES = {
    "one_qubit": "one-qubit gate error",
    "two_qubit": "two-qubit gate error",
    "t1": "T1 (seconds)",
    "t2": "T2 (seconds)",
    "readout": "readout error",
    "over_rotation": "over-rotation (share of angle)",
    "zz": "ZZ interaction (Hz)",
    "detuning": "detuning (Hz)",
    "correlated_readout": "correlated readout error",
    "scale": "multiple of the device's noise",
    "without": "switched off",
    "only": "only source left on",
}
_METHODS = {
    "nothing": "no mitigation",
    "drop": "dropping",
    "readout": "readout mitigation",
    "fine_tune": "fine-tuning",
    "restore": "restored columns",
    "repair": "repair by exact model",
}


class Panel(NamedTuple):
    """One factor's `rows`, split into `lines`, and the settings that gave the `same` results."""

    factor: str
    rows: pd.DataFrame
    lines: list[tuple[dict[str, Any], pd.DataFrame]]
    same: list[str]


def draw_panels(factors: Sequence[Panel], metric: str, references: References, ax: Any) -> "Figure":
    figure, axes = panels(len(factors), columns=3, size=(3.5, 2.7), ax=ax)
    entries: dict[str, Any] = {}
    marks: dict[str, Any] = {}
    shared = None
    for axis, panel in zip(axes, factors, strict=True):
        rows = panel.rows
        # Named settings differ by little, which a shared axis would hide.
        if (numeric := bool(np.isfinite(rows["value"]).all())) and ax is None:
            axis.sharey(shared := shared or axis)
        places, names = pd.factorize(rows["setting"])
        x = rows["value"] if numeric else pd.Series(places, rows.index)
        _draw_lines(axis, panel, metric, x, entries, numeric=numeric)
        for label, chosen, style in (
            ("failed, or no score", rows[metric].isna(), "kx"),
            ("not told apart by the simulation", rows["setting"].isin(panel.same), "k_"),
        ):
            if len(at := x[chosen].unique()):
                low = [0.04] * len(at)
                (marks[label],) = axis.plot(at, low, style, transform=axis.get_xaxis_transform())
        marks |= _draw_references(axis, panel, references)
        if numeric:
            _scale_axis(axis, rows["value"].to_numpy())
        else:
            name_ticks(axis, names)
        axis.set_xlabel(_AXES.get(panel.factor, panel.factor))
    axes[0].set_ylabel(title(metric))
    add_legend(axes, entries | marks, inside=ax is not None)
    return figure


def draw_methods(
    factors: Sequence[Panel], metric: str, references: References, ax: Any
) -> "Figure":
    """Give each method a row, and each named setting a colour."""
    height = 0.8 + 0.32 * factors[0].rows["mitigation"].nunique()
    figure, axes = panels(len(factors), columns=2, size=(5.6, height), ax=ax)
    entries: dict[str, Any] = {}
    marks: dict[str, Any] = {}
    for axis, panel in zip(axes, factors, strict=True):
        methods, shots = pd.Index(panel.rows["mitigation"].unique()), panel.rows["shots"]
        groups = panel.rows.groupby(["setting", "shots"], sort=False)
        for index, ((setting, count), rows) in enumerate(groups):
            label = f"{_AXES[panel.factor]}: " if panel.factor in _AXES else ""
            label += plain_label(setting) + f", {count:,} shots" * (shots.nunique() > 1)
            spread = rows.groupby("mitigation")[metric].agg(["mean", "std"]).reindex(methods)
            places = np.arange(len(methods)) + (index - (len(groups) - 1) / 2) * 0.5 / len(groups)
            style = _style([*entries, label].index(label), joined=False)
            entries[label] = axis.errorbar(spread["mean"], places, xerr=spread["std"], **style)
        for (label, score_at), style in zip(references.items(), _REFERENCE_STYLES, strict=False):
            level, (low, high) = score_at(shots.nlargest(1)).iloc[0], axis.dataLim.intervalx
            # A distant baseline would squeeze the methods into under half of the axis.
            if style is _REFERENCE_STYLES[0] or max(low - level, level - high) <= high - low:
                marks[label] = axis.axvline(level, **style)
            else:
                (marks[f"{label}: {level:.3f}, off the axis"],) = axis.plot([], **style)
        axis.set_yticks(range(len(methods)), [_describe("mitigation", name) for name in methods])
        axis.set_ylim(len(methods) - 0.5, -0.5)
        axis.locator_params(axis="x", nbins=4)  # close scores have long labels
        axis.grid(axis="y", color=GREY, lw=0.4, alpha=0.6)
        axis.set_xlabel(f"{title(metric)}, mean ± sd".replace("\n", " "))
    add_legend(axes, entries | marks, inside=ax is not None)
    return figure


def _draw_lines(
    ax: "Axes", panel: Panel, metric: str, x: pd.Series, entries: dict[str, Any], *, numeric: bool
) -> None:
    # A line through equal results would claim that the model withstands that noise.
    joined = numeric and len(panel.same) < panel.rows["setting"].nunique()
    for index, (variant, line) in enumerate(panel.lines):
        label = ", ".join(_describe(*pair) for pair in variant.items()) or "noisy model"
        label += " (mean ± sd)"
        rank = [*entries, label].index(label)
        nudge = 0 if numeric else (index - (len(panel.lines) - 1) / 2) * 0.4 / len(panel.lines)
        spread = line[metric].groupby(x[line.index] + nudge).agg(["mean", "std"])
        style = _style(rank, joined=joined)
        entries[label] = ax.errorbar(spread.index, spread["mean"], spread["std"], **style)


def _style(rank: int, *, joined: bool) -> dict[str, Any]:
    shape = "osD^v"[rank % 5] + ("-", ":", "-.")[rank // 6 % 3] * joined
    return {"fmt": shape, "color": COLOURS[rank % (len(COLOURS) - 1)], "ms": 4, "capsize": 2}


def _draw_references(ax: "Axes", panel: Panel, references: References) -> dict[str, Any]:
    shots, drawn = panel.rows["shots"].drop_duplicates().sort_values(), {}
    for (label, score_at), style in zip(references.items(), _REFERENCE_STYLES, strict=False):
        levels = score_at(shots)
        if panel.factor == "shots" and len(shots) > 1:
            (drawn[label],) = ax.plot(shots, levels, **style)
        else:
            label += f" at {shots.iloc[-1]:,.0f} shots" if len(shots) > 1 else ""
            drawn[label] = ax.axhline(levels.iloc[-1], **style)
    return drawn


def _describe(name: str, value: Any) -> str:
    if name == "fine_tuned":
        return "fine-tuned" if value else "untuned"
    if name == "mitigation":
        steps = value.split(" + ")
        implied = ["drop"] * {"nothing", "drop", "repair"}.isdisjoint(steps)
        return " + ".join(_METHODS.get(step, step) for step in implied + steps)
    if name == "corrected":
        return "corrected" if value else "uncorrected"
    return f"{value:,.0f} shots" if name == "shots" else value


def _scale_axis(ax: "Axes", values: np.ndarray) -> None:
    """Use logarithms where a plain axis would crowd the smallest values into its first 5%."""
    if (values > 0).any() and values.min() >= 0 and values.max() > 20 * values[values > 0].min():
        if values.min():
            ax.set_xscale("log")
        else:
            least = 10 ** np.floor(np.log10(values[values > 0].min()))
            ax.set_xscale("symlog", linthresh=least, linscale=0.5)
            ax.set_xlim(-0.2 * least, 1.3 * values.max())
        if len(ticks := np.unique(values)) <= 5:
            ax.set_xticks(ticks)
        ax.xaxis.set_major_formatter("{x:g}")
        ax.minorticks_off()
