"""A noise study's table, where the model falls to the baseline, and its plot."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from qtabq.display.figures import COLOURS, GREY, panels
from qtabq.studies.report import StudyReport, add_legend, direction, name_ticks, title

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

REFERENCES = ("noiseless", "baseline")

_MORE_IS_CLEANER = ("t1", "t2", "shots")
_LINES: dict[str, dict[str, Any]] = {
    "noiseless": {"color": "k", "ls": "--", "lw": 1},
    "baseline": {"color": GREY, "lw": 3, "zorder": 0},
}
_AXES = {
    "one_qubit": "one-qubit gate error",
    "two_qubit": "two-qubit gate error",
    "t1": "T1 (seconds)",
    "t2": "T2 (seconds)",
    "readout": "readout error",
    "over_rotation": "over-rotation (share of angle)",
    "scale": "multiple of the device's noise",
    "without": "switched off",
    "only": "only source left on",
}


@dataclass(eq=False, repr=False)
class NoiseReport(StudyReport):
    """`references` has the scores of the noiseless model and the `baseline`, by shots and seed."""

    references: pd.DataFrame
    baseline: str

    @property
    def summary(self) -> pd.DataFrame:
        """Means over seeds."""
        extras = ["valid_share", "distance_from_ideal", "fidelity_error", "two_qubit_gates"]
        return self._averaged(["factor", "setting", *self._variants()], extras)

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

    def plot(self, metric: str | None = None) -> "Figure":
        """Draw a panel per factor: means with one standard deviation, and both references."""
        metric, rows, shared = self._metric(metric), self.table, None
        figure, axes = panels(rows["factor"].nunique(), columns=3, size=(3.5, 2.7))
        entries: dict[str, Any] = {}
        references: dict[str, Any] = {}
        for ax, (factor, own) in zip(axes, rows.groupby("factor", sort=False), strict=True):
            # Named settings differ by little, which a shared axis would hide.
            if numeric := np.isfinite(own["value"]).all():
                ax.sharey(shared := shared or ax)
            places, names = pd.factorize(own["setting"])
            x = own["value"] if numeric else pd.Series(places, own.index)
            lines = self._lines(own)
            for index, (variant, line) in enumerate(lines):
                label = ", ".join(_describe(*pair) for pair in variant.items()) or "noisy model"
                label += " (mean ± sd)"
                rank = [*entries, label].index(label)
                nudge = 0 if numeric else (index - (len(lines) - 1) / 2) * 0.4 / len(lines)
                spread = line[metric].groupby(x[line.index] + nudge).agg(["mean", "std"])
                entries[label] = ax.errorbar(
                    spread.index,
                    spread["mean"],
                    spread["std"],
                    fmt="osD^v"[rank % 5] + ("-", ":", "-.")[rank // 6 % 3] * int(numeric),
                    color=COLOURS[rank % (len(COLOURS) - 1)],
                    ms=4,
                    capsize=2,
                )
            if len(lost := x[own[metric].isna()]):
                (references["failed, or no score"],) = ax.plot(
                    lost, [0.04] * len(lost), "kx", transform=ax.get_xaxis_transform()
                )
            references |= self._draw_references(ax, metric, own)
            if numeric:
                _scale_axis(ax, own["value"].to_numpy())
            else:
                name_ticks(ax, names)
            ax.set_xlabel(_AXES.get(factor, factor))
        axes[0].set_ylabel(title(metric))
        add_legend(figure, entries | references)
        return figure

    def _draw_references(self, ax: "Axes", metric: str, rows: pd.DataFrame) -> dict[str, Any]:
        if metric not in self.references:
            return {}
        shots, drawn = rows["shots"].drop_duplicates().sort_values(), {}
        for name, label in zip(REFERENCES, ("noiseless model", self.baseline), strict=True):
            levels = self._level(name, metric, shots)
            if rows["factor"].iloc[0] == "shots" and len(shots) > 1:
                (drawn[label],) = ax.plot(shots, levels, **_LINES[name])
            else:
                label += f" at {shots.iloc[-1]:,.0f} shots" if len(shots) > 1 else ""
                drawn[label] = ax.axhline(levels.iloc[-1], **_LINES[name])
        return drawn

    def _level(self, name: str, metric: str, shots: pd.Series) -> pd.Series:
        """Return a reference's mean at each number of shots."""
        if metric not in self.references:
            raise ValueError(f"The baseline has no {metric!r}. Choose from {self.metrics}.")
        own = self.references[self.references["reference"] == name]
        return shots.fillna(0).map(own[metric].groupby(own["shots"].fillna(0)).mean())

    def _variants(self) -> list[str]:
        rows = self.table.assign(shots=self.table["shots"].where(self.table["factor"] != "shots"))
        names = [name for name in ("shots", "invalid", "fine_tuned") if name in rows]
        return [name for name in names if rows[name].nunique() > 1]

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
        return {
            f"Where {self.metrics[0]} falls to that of {self.baseline}": limits,
            f"Gain in {self.metrics[0]} from switching off one source": self.sources(),
            "Means over seeds": self.summary,
        }


def _describe(name: str, value: Any) -> str:
    if name == "fine_tuned":
        return "fine-tuned" if value else "untuned"
    return f"{value:,.0f} shots" if name == "shots" else value


def _scale_axis(ax: "Axes", values: np.ndarray) -> None:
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
