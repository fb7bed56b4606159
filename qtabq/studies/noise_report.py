"""A noise study's table, where the model falls to the baseline, and its plot."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from qtabq.evaluation.figures import COLOURS, panels, plain_label
from qtabq.studies.report import StudyReport, add_legend, direction, title

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

REFERENCES = ("noiseless", "baseline")

_MORE_IS_CLEANER = ("t1", "t2", "shots")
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
        extras = ["valid_share", "fidelity_error", "two_qubit_gates"]
        return self._averaged(["factor", "setting", *self._variants()], extras)

    def limits(self, metric: str | None = None) -> pd.DataFrame:
        """For each numeric factor, return the values between which the model meets the baseline.

        Going from clean to noisy, `better_until` is the last value before the mean is first no
        better than the baseline's, at `worse_from`. NaN means that no tried value was.
        """
        metric, found = self._metric(metric), []
        rows = self._succeeded().dropna(subset="value")
        lead = direction(metric) * (rows[metric] - self._level("baseline", metric, rows["shots"]))
        for factor, own in rows.groupby("factor", sort=False):
            for variant, line in self._lines(own):
                # A seed without one valid row has no score, and is of no use.
                leads = lead[line.index].fillna(-np.inf).groupby(line["value"]).mean()
                leads = leads.sort_index(key=np.abs, ascending=factor not in _MORE_IS_CLEANER)
                padded, better = [np.nan, *leads.index, np.nan], (leads > 0).cummin().sum()
                ends = {"better_until": padded[better], "worse_from": padded[better + 1]}
                found.append({"factor": factor} | variant | ends)
        return pd.DataFrame(found)

    def plot(self, metric: str | None = None) -> "Figure":
        """Draw a panel per factor: means with one standard deviation, and both references."""
        metric, rows = self._metric(metric), self._succeeded()
        figure, axes = panels(rows["factor"].nunique(), columns=3, size=(3.5, 2.7))
        entries: dict[str, Any] = {}
        references: dict[str, Any] = {}
        for ax, (factor, own) in zip(axes, rows.groupby("factor", sort=False), strict=True):
            if ax is not axes[0]:
                ax.sharey(axes[0])
            numeric = np.isfinite(own["value"]).all()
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
                    *spread.to_numpy().T,
                    fmt="osD^v"[rank % 5] + "-" * int(numeric),
                    color=COLOURS[rank % (len(COLOURS) - 1)],
                    ms=4,
                    capsize=2,
                )
            references |= self._draw_references(ax, metric, own)
            _scale_axis(ax, own["value"].to_numpy() if numeric else list(names))
            ax.set_xlabel(_AXES.get(factor, factor))
        figure.supylabel(title(metric), fontsize=10)
        add_legend(figure, entries | references)
        return figure

    def _draw_references(self, ax: "Axes", metric: str, rows: pd.DataFrame) -> dict[str, Any]:
        if metric not in self.references:
            return {}
        shots, drawn = rows["shots"].drop_duplicates().sort_values(), {}
        for name, label, style in zip(
            REFERENCES, ("noiseless model", self.baseline), ("--", ":"), strict=True
        ):
            levels = self._level(name, metric, shots)
            if rows["factor"].iloc[0] == "shots" and len(shots) > 1:
                (drawn[label],) = ax.plot(shots, levels, style, color="k", lw=1)
            else:
                label += f" at {shots.iloc[-1]:,.0f} shots" if len(shots) > 1 else ""
                drawn[label] = ax.axhline(levels.iloc[-1], ls=style, color="k", lw=1)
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
        metric, rows = self.metrics[0], self._succeeded()
        most = rows["shots"].sort_values().iloc[-1:]
        clean, plain = (self._level(name, metric, most).iloc[0] for name in REFERENCES)
        text = f"Mean {metric}: {clean:.3f} without noise, {plain:.3f} for {self.baseline}."
        off = rows[rows["factor"] == "without"].groupby("setting")[metric].mean().dropna()
        if "nothing" in off and (gains := off - off["nothing"]).max() > 0:
            text += f" Switching off {gains.idxmax()} gains most: {gains.max():+.3f}."
        return text

    def _overview(self) -> dict[str, pd.DataFrame]:
        caption = f"Where {self.metrics[0]} falls to that of {self.baseline}"
        return {caption: self.limits(), "Means over seeds": self.summary}


def _describe(name: str, value: Any) -> str:
    if name == "fine_tuned":
        return "fine-tuned" if value else "untuned"
    return f"{value:,.0f} shots" if name == "shots" else value


def _scale_axis(ax: "Axes", values: np.ndarray | list[str]) -> None:
    if isinstance(values, list):
        labels = [plain_label(name, width=20) for name in values]
        slant = {"rotation": 30, "ha": "right"} if sum(map(len, labels)) > 32 else {}
        ax.set_xticks(range(len(labels)), labels, **slant)
        ax.set_xlim(-0.5, len(labels) - 0.5)
    elif (values > 0).any() and values.min() >= 0 and values.max() > 20 * values[values > 0].min():
        if values.min():
            ax.set_xscale("log")
        else:
            least = 10 ** np.floor(np.log10(values[values > 0].min()))
            ax.set_xscale("symlog", linthresh=least, linscale=0.5)
            ax.set_xlim(-0.2 * least, 1.3 * values.max())
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter("")
