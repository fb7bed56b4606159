"""What `learn_noise` found: the noise, each rate beside its calibration, and how well they fit."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse, stats
from scipy.sparse.csgraph import shortest_path

from qtabq.arguments import one_of
from qtabq.display.figures import COLOURS, GREY, Panels, add_legend, panels
from qtabq.display.provenance import describe_provenance
from qtabq.display.report import BaseReport, Block, Picture, Table
from qtabq.noise.fitting import SIGNIFICANCE, NoiseFit
from qtabq.noise.model import Noise
from qtabq.notices import INCOHERENT_NOTE
from qtabq.storage import StrPath, write_document

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

OWN_CIRCUIT = "the model's circuit"
STEADY, UNCOUPLED, IDLE = "early and late shots", "uncoupled qubits", "idle qubits"
_SUSPECTS = {
    STEADY: "The noise changed while the shots were taken.",
    UNCOUPLED: "Qubits that share no coupler err together, as in bursts or on a readout line.",
    IDLE: "Qubits that should rest in |0> are excited, as by crosstalk from gates or by heating.",
    "readout": "A qubit's reading depends on the state of others, or changes between circuits.",
    "two-qubit gates": "Repeated two-qubit gates show a coherent error, or leakage.",
}

_FALSE_DISCOVERIES = 0.05  # the share of the listed changes that may be chance
_LISTED = 10  # rows of a table in the text
_DRAWN = 2  # kinds of rate in a plot, unless they are named
_UNITS = {"t1": "s", "t2": "s", "zz": "Hz", "detuning": "Hz"}
_CHECKS_CAPTION = "Standard errors between predicted and measured counts (chance gives about 1)"
_SHOWN = ["calibration", "estimate", "low", "high"]


@dataclass(frozen=True, eq=False, repr=False)
class LearnedNoise(BaseReport):
    """A chip's noise as its shots showed it. `learn_noise` makes it, with these attributes.

    Parameters
    ----------
    noise : Noise
        For ``device.replace(noise=...)``. A kind of rate keeps its calibration unless the shots
        differ from that by more than chance.
    rates : pandas.DataFrame
        A row for each `kind` of rate and its `qubits`: the `calibration`, the `estimate`, and the
        `low` and `high` ends of its 95% interval. `in_use` marks the model's qubits and couplers,
        and `adopted` the estimates that are in `noise`. `shift` is the distance from the
        calibration, as a logarithm for all but "zz" and "over_rotation"; `position` and `error`
        are on the same scale. "readout_0" is P(read 1 | 0), and "readout_1" is P(read 0 | 1).
    checks : pandas.DataFrame
        For each kind of probe and for the model's circuit: the `shots` of a qubit, how many
        standard errors the counts typically lie from what the `calibration` and the `learned`
        rates predict, and the latter's `p_value`. Chance alone gives up to about 1. Three more
        rows need no rates: they compare early with late shots, and look for uncoupled qubits that
        err together and for idle qubits that are excited.
    shares : pandas.DataFrame
        How often each bit of the model's circuit is 1: as predicted from the `calibration`, from
        the `learned` noise and if `noiseless`, and as `measured`.
    scores : pandas.Series
        For a synthesizer, the scores of those four against the model's exact rows, unrestored.
        It is empty if the circuit got under 2,000 shots.
    changes : pandas.DataFrame or None
        With `earlier`, the rates that have moved by more than chance, the largest first.
    provenance : dict
        As `Device.provenance` gives it, with the price in `qpu_seconds`, and the earlier jobs of
        the model whose shots were used too in `reused_job_ids`.

    Examples
    --------
    >>> from qtabq import Ansatz, Device, learn_noise
    >>> chip = Device("line", num_qubits=2)
    >>> found = learn_noise(Ansatz.layered("n1"), chip, angles=[1.0], random_state=0)
    >>> found.explained, found.noise == chip.noise
    (True, True)
    """

    noise: Noise
    rates: pd.DataFrame
    checks: pd.DataFrame
    shares: pd.DataFrame
    scores: pd.Series
    changes: pd.DataFrame | None
    provenance: dict[str, Any]

    @classmethod
    def of(
        cls,
        fit: NoiseFit,
        in_use: set[frozenset[int]],
        checks: pd.DataFrame,
        shares: pd.DataFrame,
        scores: pd.Series,
        provenance: dict[str, Any],
        earlier: "LearnedNoise | None",
    ) -> "LearnedNoise":
        parameters, used = fit.parameters, frozenset().union(*in_use)
        low, high = fit.interval
        rates = pd.DataFrame(parameters.rates).assign(
            calibration=parameters.in_units(parameters.vector()),
            estimate=parameters.in_units(fit.vector),
            low=low,
            high=high,
            in_use=[
                frozenset(qubits) in in_use if kind == "two_qubit" else used >= {*qubits}
                for kind, qubits in parameters.rates
            ],
            adopted=np.isin(parameters.kinds, fit.changed_kinds),
            shift=fit.shift,
            position=fit.position,
            error=fit.error,
        )
        changes = None if earlier is None else _changes(earlier.rates, rates)
        checks = checks.astype({"shots": int})
        return cls(fit.noise, rates, checks, shares, scores, changes, provenance)

    @property
    def explained(self) -> bool:
        """Whether the learned noise accounts for the shots of every check."""
        return not self._failed

    def save(self, path: StrPath) -> None:
        """Write the report to a file that `qtabq.load` reads."""
        labelled = {"scores": self.scores.to_dict(), "checks": self.checks.to_dict()}
        write_document(path, "LearnedNoise", vars(self) | labelled)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "LearnedNoise":
        """Rebuild a report from what `save` wrote. To open a file, call `qtabq.load`."""
        scores, checks = pd.Series(state["scores"], dtype=float), pd.DataFrame(state["checks"])
        return cls(**state | {"scores": scores, "checks": checks})

    def plot(self, *kinds: str, ax: Panels = None) -> "Figure":
        """Draw rates on the chip's map, and those in use with their intervals.

        Parameters
        ----------
        *kinds : str
            The kinds of rate, such as "t1". By default, the two that are furthest from the
            calibration.
        ax : list of matplotlib Axes, optional
            Two for each kind.
        """
        local = self.rates[self.rates["qubits"].map(len) > 0]
        moved = local["shift"].pow(2).groupby(local["kind"], sort=False).mean()
        for kind in kinds:
            one_of("A kind", kind, list(moved.index))
        kinds = kinds or tuple(moved.nlargest(_DRAWN).index)
        figure, axes = panels(2 * len(kinds), columns=2, size=(4.4, 3.0), ax=ax)
        places, couplers = (
            _places(local["qubits"]),
            [q for q in set(local["qubits"]) if len(q) == 2],
        )
        for kind, on_map, beside in zip(kinds, axes[::2], axes[1::2], strict=True):
            own = local[local["kind"] == kind]
            for pair in couplers:
                on_map.plot(*places[list(pair)].T, color=GREY, linewidth=0.8, zorder=0)
            _draw_map(on_map, own, places, _label(kind))
            entries = _draw_intervals(beside, own[own["in_use"]], kind)
        add_legend(axes[1:], entries, inside=ax is not None)
        return figure

    def plot_shares(self, *, ax: Panels = None) -> "Figure":
        """Draw what noise did to each bit of the model's circuit: predicted against measured."""
        if self.shares.empty:
            raise ValueError("The model's circuit is too large to simulate, so it was not run.")
        figure, (panel,) = panels(size=(4.4, 3.2), ax=ax)
        effect = self.shares.sub(self.shares["noiseless"], axis=0)
        entries = {
            name: panel.scatter(effect[name], effect["measured"], s=14, color=colour)
            for name, colour in (("calibration", COLOURS[1]), ("learned", COLOURS[0]))
        }
        panel.locator_params(nbins=5)
        panel.axline((0, 0), slope=1, color=GREY, zorder=0)
        panel.set(xlabel="predicted change in a bit's share of 1s", ylabel="measured change")
        add_legend([panel], entries, inside=ax is not None)
        return figure

    @property
    def _failed(self) -> list[str]:
        return list(self.checks.index[self.checks["p_value"] < SIGNIFICANCE])

    def _headline(self) -> str:
        backend, changed = self.provenance["backend"], self.rates["kind"][self.rates["adopted"]]
        if self._failed:
            return f"{backend} has noise of a kind that qtabq does not model"
        if changed.empty:
            return f"{backend} is as calibrated, as far as these shots can tell"
        return f"{backend} differs from its calibration in {', '.join(changed.unique())}"

    def _blocks(self) -> Iterator[Block]:
        rates = self.rates[self.rates["in_use"]].assign(kind=lambda own: own["kind"].map(_label))
        if self._failed:
            suspects = "".join(f"{_SUSPECTS[name]} " for name in self._failed if name in _SUSPECTS)
            yield (
                f"These checks fail: {', '.join(self._failed)}. {suspects}So the intervals and "
                "forecasts may be wrong. fine_tune corrects a steady bias whatever its cause."
            )
        else:
            yield "The learned noise explains the shots of every check."
        if self.shares.empty:
            yield "The model's circuit is too large to simulate, so it is not among the checks."
        elif OWN_CIRCUIT not in self.checks.index:
            yield f"The model's circuit is not among the checks. {INCOHERENT_NOTE}"
        summary = rates.groupby("kind", sort=False).agg(
            sites=("kind", "size"),
            calibration=("calibration", "median"),
            estimate=("estimate", "median"),
            adopted=("adopted", "all"),
        )
        yield Table(summary.rename_axis(None), "Medians over the qubits and couplers in use")
        furthest = rates["shift"][rates["adopted"]].abs().nlargest(_LISTED).index
        columns = ["kind", "qubits", *_SHOWN]
        yield Table(rates.loc[furthest, columns], "Furthest from the calibration", index=False)
        yield Picture(self.plot, "Rates on the chip's map, and their 95% intervals")
        yield Table(rates[columns], "Every rate in use", index=False, folded=True)
        yield Table(self.checks, _CHECKS_CAPTION)
        if not self.shares.empty:
            yield Picture(self.plot_shares, "Each bit's predicted and measured change")
        if not self.scores.empty:
            scores = self.scores.to_frame().T
            yield Table(scores, "Scores of the model's shots against its exact rows", index=False)
        if self.changes is not None:
            yield f"{len(self.changes)} rates have changed since the earlier report."
            first = self.changes.head(_LISTED)
            yield Table(first.assign(kind=first["kind"].map(_label)), index=False)
        yield describe_provenance(self.provenance)
        text = f"The shots were priced at {self.provenance['qpu_seconds']:g} QPU seconds."
        if reused := self.provenance["reused_job_ids"]:
            text += f" Those of the earlier jobs {', '.join(reused)} were used too."
        yield text


def _label(kind: str) -> str:
    return f"{kind} ({_UNITS[kind]})" if kind in _UNITS else kind


def _changes(earlier: pd.DataFrame, now: pd.DataFrame) -> pd.DataFrame:
    both = now.merge(earlier, on=["kind", "qubits"], suffixes=("", "_earlier"))
    both["z"] = (both["position"] - both["position_earlier"]) / np.hypot(
        both["error"], both["error_earlier"]
    )
    found = stats.false_discovery_control(2 * stats.norm.sf(both["z"].abs())) < _FALSE_DISCOVERIES
    both = both[found].rename(columns={"estimate_earlier": "earlier"})
    columns = ["kind", "qubits", "in_use", "earlier", "estimate", "low", "high"]
    return both.sort_values("z", key=abs, ascending=False)[columns].reset_index(drop=True)


def _places(sites: pd.Series) -> np.ndarray:
    """Place the qubits so that distances follow the couplers, by stress majorisation."""
    qubits = sorted({qubit for site in sites for qubit in site})
    pairs = np.searchsorted(qubits, [s for s in set(sites) if len(s) == 2]).reshape(-1, 2)
    graph = sparse.csr_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(qubits),) * 2)
    distance = shortest_path(graph, directed=False)
    distance[np.isinf(distance)] = distance[np.isfinite(distance)].max() + 2  # parts stand apart
    centring = np.eye(len(qubits)) - 1 / len(qubits)
    axes = np.linalg.eigh(centring @ distance**2 @ centring)[1][:, [0, 1 % len(qubits)]]
    points = axes * distance.max() + np.random.default_rng(0).normal(0, 0.01, axes.shape)
    weights = np.divide(1, distance**2, out=np.zeros_like(distance), where=distance > 0)
    solver = np.linalg.pinv(np.diag(weights.sum(axis=1)) - weights)
    for _ in range(100):
        pull = weights * distance / (np.linalg.norm(points[:, None] - points, axis=2) + 1e-9)
        points = solver @ (np.diag(pull.sum(axis=1)) - pull) @ points
    places = np.zeros((max(qubits) + 1, 2))
    places[qubits] = points
    return places


def _draw_map(panel: "Axes", rates: pd.DataFrame, places: np.ndarray, label: str) -> None:
    x, y = np.transpose([places[list(qubits)].mean(axis=0) for qubits in rates["qubits"]])
    edges = np.where(rates["in_use"], "black", "none").tolist()
    dots = panel.scatter(x, y, c=rates["estimate"], s=26, edgecolors=edges, cmap="plasma")
    panel.figure.colorbar(dots, ax=panel, shrink=0.8).ax.tick_params(labelsize=8)
    panel.set_title(f"{label} (those in use are ringed)", fontsize=9)
    panel.set_axis_off()


def _draw_intervals(panel: "Axes", rates: pd.DataFrame, kind: str) -> dict[str, Any]:
    x, estimate = np.arange(len(rates)), rates["estimate"].to_numpy()
    panel.vlines(x, rates["low"], rates["high"], color=COLOURS[0], linewidth=1)
    (learned,) = panel.plot(x, estimate, ".", color=COLOURS[0])
    (calibration,) = panel.plot(x, rates["calibration"], "_", color=COLOURS[1])
    named = slice(None, None, 1 + len(rates) // 30)  # as many as can be read
    labels = ["-".join(map(str, qubits)) for qubits in rates["qubits"]]
    panel.set_xticks(x[named], labels[named], rotation=90, fontsize=6)
    panel.set_ylabel(_label(kind), fontsize=9)
    return {"learned, with its 95% interval": learned, "calibration": calibration}
