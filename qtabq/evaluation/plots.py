"""The figures of a report: marginals, pairs, coefficients and training."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from qtabq.display.figures import COLOURS, GREY, Panels, add_legend, panels, plain_label
from qtabq.evaluation.scores.histories import Panel
from qtabq.evaluation.scores.regression import Regression
from qtabq.evaluation.tables import Coder, Comparison

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_BARS, _MOST_NAMED_COLUMNS = 6, 40  # as many as stay legible in a panel
_MOST_LINES = 25  # of subjects; more would hide each other
_LONG_TAIL = 50  # the largest value over the median; a linear axis then shows a single bar
_REAL: dict[str, Any] = {"color": GREY, "label": "real"}
_SYNTHETIC: dict[str, Any] = {"color": COLOURS[0], "label": "synthetic"}
_HISTORY_TITLES = {"kl": "KL divergence", "log_likelihood": "log-likelihood"}
_UNITS = {"days": 86_400, "hours": 3_600, "minutes": 60, "seconds": 1}
_YEAR_2, _YEAR_9998 = -6.21e10, 2.533e11  # in seconds; matplotlib draws no dates beyond them


def marginals(tables: Comparison, chosen: list[int], scores: np.ndarray, given: Panels) -> Figure:
    """Draw the share of real and synthetic rows at each value of the chosen columns."""
    from matplotlib.patches import Patch

    figure, axes = panels(len(chosen), size=(2.8, 2.4), ax=given)
    for ax, index in zip(axes, chosen, strict=True):
        columns = tables.real.values[index], tables.synthetic.values[index]
        if index in tables.labels:
            _bars(ax, columns, list(tables.labels[index]))
        elif tables.coder.spans[index]:
            longest = np.nanmax(np.abs(columns[0]), initial=0)
            unit = next((name for name, size in _UNITS.items() if longest > 3 * size), "seconds")
            _histogram(ax, tuple(column / _UNITS[unit] for column in columns), dates=False)
            ax.set_xlabel(f"{unit}\n{ax.get_xlabel()}".strip(), fontsize=8)
        else:
            _histogram(ax, columns, dates=tables.coder.kinds[index] == "datetime")
        shares = ax.xaxis if index in tables.labels else ax.yaxis
        shares.set_major_formatter(lambda share, _: f"{share * 100:g}%")
        score = "" if np.isnan(scores[index]) else f" (score {scores[index]:.3f})"
        ax.set_title(plain_label(tables.coder.names[index], width=20) + score, fontsize=9)
    entries = {"share of real rows": Patch(**_REAL), "share of synthetic rows": Patch(**_SYNTHETIC)}
    add_legend(axes, entries, inside=given is not None)
    return figure


def histories(coder: Coder, sides: tuple[Panel, Panel], chosen: list[int], given: Panels) -> Figure:
    """Draw a line for each of a few subjects, the real ones on the left."""
    figure, axes = panels(2 * len(chosen), columns=2, size=(4.0, 2.0), ax=given)
    for place, index in enumerate(chosen):
        pair = axes[2 * place : 2 * place + 2]
        pair[1].sharex(pair[0])
        pair[1].sharey(pair[0])
        for ax, panel, style in zip(pair, sides, (_REAL, _SYNTHETIC), strict=True):
            step = -(-len(panel.lengths) // _MOST_LINES)
            for subject in range(0, len(panel.lengths), step):
                rows = np.flatnonzero(panel.subjects == subject)
                times = rows - rows[0] if panel.time is None else panel.values[panel.time, rows]
                if (
                    panel.time is not None
                    and coder.kinds[panel.time] == "datetime"
                    and not coder.spans[panel.time]
                ):
                    times = np.where(
                        np.isnan(times),
                        np.datetime64("NaT"),
                        np.nan_to_num(times).clip(_YEAR_2, _YEAR_9998).astype("M8[s]"),
                    )
                ax.plot(times, panel.values[index, rows], ".-", color=style["color"], lw=0.8, ms=2)
            ax.set_title(f"{plain_label(coder.names[index])}, {style['label']}", fontsize=9)
            ax.set_xlabel(
                "row" if panel.time is None else plain_label(coder.names[panel.time]), fontsize=8
            )
    return figure


def _bars(ax: Axes, columns: tuple[np.ndarray, ...], labels: list[Any]) -> None:
    count = len(labels)
    codes = [np.nan_to_num(column, nan=count).astype(int) for column in columns]
    shares = np.array([np.bincount(c, minlength=count + 1) / len(c) for c in codes])
    ranked = np.argsort(-shares[:, :count].max(axis=0), kind="stable")
    shown, rest = np.split(ranked, [_MOST_BARS - (count > _MOST_BARS)])
    bars = [(plain_label(labels[i], width=32), shares[:, i]) for i in np.sort(shown)]
    if len(rest):
        bars.append((f"({len(rest)} others)", shares[:, rest].sum(axis=1)))
    if shares[:, count].any():
        bars.append(("(missing)", shares[:, count]))
    # Labels stand over their bars, where they have the panel's whole width.
    for row, (name, (real, synthetic)) in enumerate(bars):
        ax.text(0.015, row, name, transform=ax.get_yaxis_transform(), fontsize=8, clip_on=True)
        ax.barh(row + 0.18, real, 0.2, **_REAL)
        ax.barh(row + 0.38, synthetic, 0.2, **_SYNTHETIC)
    ax.set(yticks=[], ylim=(len(bars) - 0.4, -0.45))
    ax.locator_params(axis="x", nbins=4)


def _histogram(ax: Axes, columns: tuple[np.ndarray, ...], *, dates: bool) -> None:
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    missing = [np.isnan(column) for column in columns]
    if any(blank.any() for blank in missing):
        real, synthetic = (blank.mean() for blank in missing)
        ax.set_xlabel(f"missing: {real:.1%} real, {synthetic:.1%} synthetic", fontsize=8)
    present = [column[~blank] for column, blank in zip(columns, missing, strict=True)]
    points = np.unique(np.concatenate(present))
    if not len(points):
        return
    # The square-root rule, within what a small panel can show.
    bins = int(np.clip(np.sqrt(len(present[0])), 10, 40))
    small = None if dates else _start_of_long_tail(np.concatenate(present))
    edges = (
        _edges(points, bins) if small is None else np.r_[0, np.geomspace(small, points[-1], bins)]
    )
    shares = [np.histogram(p, edges)[0] / len(c) for p, c in zip(present, columns, strict=True)]
    if dates and edges[0] > _YEAR_2 and edges[-1] < _YEAR_9998:
        locator = AutoDateLocator(minticks=2, maxticks=6)
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator, show_offset=edges[0] > 86_400))
        edges = edges / 86_400  # matplotlib counts days
    elif small is not None:
        ax.set_xscale("symlog", linthresh=small)
        ax.locator_params(axis="x", numticks=5)
    else:
        ax.locator_params(axis="x", nbins=4, integer=not (points % 1).any())
        ax.ticklabel_format(axis="x", useOffset=False, useMathText=True)
    ax.xaxis.get_offset_text().set_fontsize(8)
    ax.stairs(shares[0], edges, fill=True, **_REAL)
    ax.stairs(shares[1], edges, linewidth=1.5, **_SYNTHETIC)
    ax.locator_params(axis="y", nbins=4)


def _start_of_long_tail(values: np.ndarray) -> float | None:
    """Return where a logarithmic axis should start, if a linear one would show a single bar."""
    positive = values[values > 0]
    if values.min() < 0 or not len(positive) or np.median(positive) > positive.max() / _LONG_TAIL:
        return None
    return 10 ** np.floor(np.log10(np.quantile(positive, 0.02)))


def _edges(points: np.ndarray, bins: int) -> np.ndarray:
    """Cut the range into bins that each hold equally many steps, so rounding draws no comb."""
    span = points[-1] - points[0]
    step = max(np.diff(points).min(), span * 1e-6) if span else max(1, abs(points[0]) * 1e-9)
    width = step * max(np.ceil(span / step / bins), 1)
    return points[0] - step / 2 + width * np.arange((span + step / 2) // width + 2)


def pairs(names: list[Hashable], table: pd.DataFrame, given: Panels) -> Figure:
    """Draw the pairs' scores as two heat maps on one scale: synthetic and shuffled."""
    count = len(names) - 1
    side = float(np.clip(2.6 + 0.18 * count, 3.4, 6.5))
    figure, axes = panels(2, size=(side + 0.3, side - 0.3), ax=given)
    lowest = np.nanmin(table[["score", "shuffled"]].to_numpy(), initial=0.9)
    labels = [plain_label(name, width=22) for name in names]
    first, second = np.triu_indices(len(names), 1)
    for ax, column, title in zip(
        axes, ("score", "shuffled"), ("synthetic", "shuffled"), strict=True
    ):
        grid = np.full((count, count), np.nan)
        grid[second - 1, first] = table[column]
        image = ax.imshow(grid, cmap="viridis", vmin=lowest, vmax=1, aspect="auto")
        ax.set_title(f"{title}: mean {table[column].mean():.3f}", fontsize=9)
        ticks = range(0, count, -(-count // _MOST_NAMED_COLUMNS))
        ax.set_xticks(ticks, [labels[t] for t in ticks], rotation=90)
        ax.set_yticks(ticks, [labels[t + 1] for t in ticks])
    axes[1].tick_params(labelleft=False)
    figure.colorbar(image, ax=axes, label="pair score (1 is best)").ax.tick_params(labelsize=8)
    return figure


def coefficients(regression: Regression, terms: pd.DataFrame, given: Panels) -> Figure:
    """Draw real and synthetic coefficients with their intervals, per standard deviation."""
    figure, (ax,) = panels(size=(6.5, 1.0 + 0.28 * len(terms)), ax=given)
    entries = {}
    for side, colour, nudge in ("real", "#555555", -0.15), ("synthetic", COLOURS[0], 0.15):
        value, high = (terms[name] * terms["term_sd"] for name in (side, f"{side}_high"))
        entries[f"{side}, with its 95% interval"] = ax.errorbar(
            value, np.arange(len(terms)) + nudge, xerr=high - value, fmt="o", ms=4, color=colour
        )
    ax.axvline(0, color=GREY, zorder=0)
    ax.set_yticks(range(len(terms)), [plain_label(name, width=36) for name in terms.index])
    ax.set_ylim(len(terms) - 0.5, -0.5)
    ax.set_xlabel("coefficient per standard deviation of the term", fontsize=9)
    title = f"{regression.model.capitalize()} regression of {plain_label(regression.outcome)}"
    if len(terms) < (count := len(regression.coefficients)):
        title += f"\nthe {len(terms)} most significant of {count} terms"
    ax.set_title(title, fontsize=9)
    add_legend([ax], entries, inside=given is not None)
    return figure


def training(history: pd.DataFrame, given: Panels) -> Figure:
    """Draw each measure in a history against its first column; losses share a panel."""
    step, *measures = history.select_dtypes("number").columns
    groups: dict[str, list[str]] = {}
    for name in measures:
        groups.setdefault("loss" if name.endswith("_loss") else name, []).append(name)
    figure, axes = panels(len(groups), columns=3, size=(4.0, 2.5), ax=given)
    for ax, (title, names) in zip(axes, groups.items(), strict=True):
        for name in names:
            known = history[[step, name]].dropna()
            label, marker = name.removesuffix("_loss"), "o" if len(known) < 20 else ""
            ax.plot(known[step], known[name], marker=marker, linewidth=1, label=label)
        if title == "kl" and history["kl"].max() > 10 * history["kl"].min() > 0:
            ax.set_yscale("log")
        if len(names) > 1:
            ax.legend(frameon=False, fontsize=8)
        ax.locator_params(axis="x", nbins=6, integer=True)
        ax.set_title(_HISTORY_TITLES.get(title, title.replace("_", " ")), fontsize=9)
        grown = list(history) == ["step", "log_likelihood"]
        ax.set_xlabel("columns joined to the circuit" if grown else step, fontsize=9)
    return figure
