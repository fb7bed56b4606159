"""A noise study's table, where the model falls to the baseline, and a panel for each factor."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from qtabq.display.figures import COLOURS, GREY, add_legend, name_ticks, panels, plain_label
from qtabq.display.provenance import describe_provenance
from qtabq.display.report import Block
from qtabq.studies.report import StudyReport, direction, title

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
    "drift": "spread of the unknown drift",
    "actual_noise": "noise that the device does not know",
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


REFERENCES = ("noiseless", "baseline")

_MORE_IS_CLEANER = ("t1", "t2", "shots")
_EXTRAS = [
    "valid_share",
    "repaired_share",
    "distance_from_ideal",
    "fidelity_error",
    "two_qubit_gates",
]
_COSTS = ["valid_share", "rows", "overhead_shots", "qpu_seconds"]
_EQUAL_SHOTS = (
    "Every method has the same shots, of which overhead_shots go to calibration or tuning. All "
    "drop invalid shots, but 'nothing' guesses a row for each, and 'repair' fills them from the "
    "exact model. Twirling and decoupling are off unless they are named."
)


class _Panel(NamedTuple):
    """One factor's `rows`, split into `lines`, and the settings that gave the `same` results."""

    factor: str
    rows: pd.DataFrame
    lines: list[tuple[dict[str, Any], pd.DataFrame]]
    same: list[str]


def _draw_panels(
    factors: Sequence[_Panel], metric: str, references: References, ax: Any
) -> "Figure":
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


def _draw_methods(
    factors: Sequence[_Panel], metric: str, references: References, ax: Any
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
    ax: "Axes", panel: _Panel, metric: str, x: pd.Series, entries: dict[str, Any], *, numeric: bool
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


def _draw_references(ax: "Axes", panel: _Panel, references: References) -> dict[str, Any]:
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


@dataclass(eq=False, repr=False)
class NoiseReport(StudyReport):
    """The results of `noise_study`.

    Attributes
    ----------
    table : pandas.DataFrame
        A row for each setting and seed.
    references : pandas.DataFrame
        The scores of the noiseless model and of the baseline, by shots and seed.
    baseline : str
        The name of that classical baseline.
    notes : list of str
        What must be said beside these results, such as how much of a row decoding drew.
    provenance : list of dict
        For each simulated chip, the layout, the calibration's date and the versions.
    """

    references: pd.DataFrame
    baseline: str
    notes: list[str]
    provenance: list[dict[str, Any]]

    @property
    def summary(self) -> pd.DataFrame:
        """Means over seeds."""
        return self._averaged(["factor", "setting", *self._variants()], _EXTRAS)

    def limits(self, metric: str | None = None) -> pd.DataFrame:
        """For each numeric factor, return the values between which the model meets the baseline.

        Going from clean to noisy, `better_until` is the last value before the mean is first no
        better than the baseline's, at `no_better_from`. NaN means that no tried value was.
        The table is empty if even the noiseless model is no better.
        """
        metric, found = self._metric(metric), []
        if not self._leads(metric):
            return pd.DataFrame(columns=["factor", "better_until", "no_better_from"])
        rows = self._succeeded().dropna(subset="value")
        lead = direction(metric) * (rows[metric] - self._level("baseline", metric, rows["shots"]))
        for factor, own in rows.groupby("factor", sort=False):
            for variant, line in self._lines(own):
                # A seed without one valid row has no score, and is of no use.
                leads = lead[line.index].fillna(-np.inf).groupby(line["value"]).mean()
                leads = leads.sort_index(key=np.abs, ascending=factor not in _MORE_IS_CLEANER)
                padded, better = [np.nan, *leads.index, np.nan], (leads > 0).cummin().sum()
                ends = {"better_until": padded[better], "no_better_from": padded[better + 1]}
                found.append({"factor": factor} | variant | ends)
        return pd.DataFrame(found)

    def sources(self, metric: str | None = None) -> pd.DataFrame:
        """Return what switching off each source gains, largest first, with its standard error."""
        metric, rows, found = self._metric(metric), self._succeeded(), []
        if (rows := rows[rows["factor"] == "without"]).empty:
            return pd.DataFrame(columns=["source", "gain", "standard_error"])
        for variant, line in self._lines(rows):
            scores = line.pivot_table(metric, "seed", "setting", dropna=False) * direction(metric)
            gains = scores.sub(scores.pop("nothing") if "nothing" in scores else np.nan, axis=0)
            found += [
                {"source": name} | variant | {"gain": gain.mean(), "standard_error": gain.sem()}
                for name, gain in gains.items()
            ]
        table = pd.DataFrame(found or {"gain": []})
        return table.sort_values("gain", ascending=False, ignore_index=True)

    def methods(self, metric: str | None = None) -> pd.DataFrame:
        """Return the table of a study with `mitigation`: a row for each setting and method.

        Parameters
        ----------
        metric : str, optional
            A numeric column of `table`. By default the first of `metrics`.

        Returns
        -------
        pandas.DataFrame
            The metric's mean and `sd` over seeds, its `gain` over the first method with that
            gain's `standard_error`, and what the method costs. It is empty for other studies.
        """
        metric, rows = self._metric(metric), self._succeeded()
        if "mitigation" not in rows:
            return pd.DataFrame(columns=["setting", "mitigation", metric, "gain"])
        keys = ["factor", "setting", "shots"]
        first = rows[metric].where(rows["mitigation"] == self.table["mitigation"].iloc[0])
        first = first.groupby([rows[key] for key in (*keys, "seed")]).transform("first")
        rows = rows.assign(gain=direction(metric) * (rows[metric] - first))
        plan = {metric: (metric, "mean"), "sd": (metric, "std"), "gain": ("gain", "mean")}
        plan |= {"standard_error": ("gain", "sem")} | {name: (name, "mean") for name in _COSTS}
        return rows.groupby([*keys, "mitigation"], sort=False).agg(**plan).reset_index()

    def indistinguishable(self) -> list[tuple[str, list[str]]]:
        """Return the settings that the simulation could not tell apart, in groups by factor.

        Settings share their seeds. So where they differ only in something that is not simulated,
        or that cannot affect this circuit, all their results are equal.
        """
        rows, found = self._succeeded(), []
        if "fine_tuned" in rows:  # a refit would turn rounding errors into differences
            rows = rows[~rows["fine_tuned"].astype(bool)]
        results = rows.filter([*self.metrics, *_EXTRAS[:-1], "rows"]).astype(float).round(10)
        for factor, own in rows.groupby("factor", sort=False):
            groups: dict[str, list[str]] = {}
            for setting, cells in own.groupby("setting", sort=False):
                groups.setdefault(str(results.loc[cells.index].to_numpy().tolist()), []).append(
                    setting
                )
            found += [(factor, same) for same in groups.values() if len(same) > 1]
        return found

    def plot(self, metric: str | None = None, *, ax: Any = None) -> "Figure":
        """Draw a panel per factor: means with one standard deviation, and both references.

        Methods of mitigation get a line each or, under named settings, a row each.

        Parameters
        ----------
        metric : str, optional
            A numeric column of `table`. By default the first of `metrics`.
        ax : matplotlib Axes or list of them, optional
            Where to draw, one for each factor.

        Returns
        -------
        matplotlib.figure.Figure
        """
        metric, same = self._metric(metric), self.indistinguishable()
        names = dict(zip(REFERENCES, ("noiseless model", self.baseline), strict=True))
        references = {
            label: partial(self._level, name, metric)
            for name, label in names.items()
            if metric in self.references
        }
        factors = [
            _Panel(
                factor,
                own,
                self._lines(own),
                [x for f, group in same if f == factor for x in group],
            )
            for factor, own in self.table.groupby("factor", sort=False)
        ]
        # One value of a factor makes no line.
        points = self.table.groupby("factor")["value"].nunique().max()
        if "mitigation" in self.table and points <= 1:
            return _draw_methods(factors, metric, references, ax)
        return _draw_panels(factors, metric, references, ax)

    def _level(self, name: str, metric: str, shots: pd.Series) -> pd.Series:
        """Return a reference's mean at each number of shots."""
        if metric not in self.references:
            raise ValueError(f"The baseline has no {metric!r}. Choose from {self.metrics}.")
        own = self.references[self.references["reference"] == name]
        return shots.fillna(0).map(own[metric].groupby(own["shots"].fillna(0)).mean())

    def _variants(self) -> list[str]:
        rows = self.table.assign(shots=self.table["shots"].where(self.table["factor"] != "shots"))
        how = ["mitigation"] if "mitigation" in rows else ["invalid", "fine_tuned", "corrected"]
        return [name for name in ("shots", *how) if name in rows and rows[name].nunique() > 1]

    def _lines(self, rows: pd.DataFrame) -> list[tuple[dict[str, Any], pd.DataFrame]]:
        """Split one factor's rows by what else differs between them."""
        names = [name for name in self._variants() if name != rows["factor"].iloc[0]]
        groups = rows.groupby(names, sort=False) if names else [((), rows)]
        return [(dict(zip(names, key, strict=True)), line) for key, line in groups]

    def _headline(self) -> str:
        metric = self.metrics[0]
        clean, plain = self._references_at_most_shots(metric)
        headline = f"Mean {metric}: {clean:.3f} without noise, {plain:.3f} for {self.baseline}"
        return headline + "; so noise has no lead to take away" * (not self._leads(metric))

    def _blocks(self) -> Iterator[Block]:
        yield from (sameness_note(*group) for group in self.indistinguishable())
        yield from super()._blocks()
        yield _EQUAL_SHOTS * ("mitigation" in self.table)
        yield from self.notes
        yield from map(describe_provenance, self.provenance)

    def _references_at_most_shots(self, metric: str) -> list[float]:
        most = self._succeeded()["shots"].sort_values().iloc[-1:]
        return [self._level(name, metric, most).iloc[0] for name in REFERENCES]

    def _leads(self, metric: str) -> bool:
        clean, plain = self._references_at_most_shots(metric)
        return bool(direction(metric) * (clean - plain) > 0)

    def _overview(self) -> dict[str, pd.DataFrame]:
        limits = self.limits().map(lambda x: f"{x:g}" if isinstance(x, float) else x)
        blanks = {"better_until": "none tried", "no_better_from": "not reached"}
        limits = limits.replace({name: {"nan": text} for name, text in blanks.items()})
        tables = {
            f"Where {self.metrics[0]} falls to that of {self.baseline}": limits,
            f"Gain in {self.metrics[0]} from switching off one source": self.sources(),
        }
        if "mitigation" not in self.table:
            return tables | {"Means over seeds": self.summary}
        methods = self.methods().round(4)
        constant = [name for name in ("factor", "setting", "shots") if methods[name].nunique() == 1]
        caption = (
            f"Methods at {methods['shots'][0]:,}" if "shots" in constant else "Methods at equal"
        )
        return {f"{caption} shots": methods.drop(columns=constant)} | tables


def sameness_note(factor: str, settings: list[str]) -> str:
    return (
        f"The simulation cannot tell these settings of {factor!r} apart: {', '.join(settings)}. "
        "What differs between them is not simulated, or does not affect this circuit's shots."
    )
