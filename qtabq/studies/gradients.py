"""How the gradient shrinks with qubits and depth, and the shots that it takes to see it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from qiskit import QuantumCircuit
from scipy import stats
from sklearn.base import clone

from qtabq.ansatz import Ansatz, Register, as_ansatz, is_own_ansatz
from qtabq.arguments import one_of, positive_number, whole_number
from qtabq.circuits import ShiftRule, shift_rule
from qtabq.display.figures import Panels, add_legend, panels
from qtabq.engines import Engine, engine_for
from qtabq.engines.draws import tally
from qtabq.storage import StrPath
from qtabq.studies.report import StudyReport, title
from qtabq.studies.runner.cells import Cell, Store, fit_copy, run_cells
from qtabq.studies.runner.identity import digest
from qtabq.studies.runner.options import check_cell_count, counts, listed, seed_list
from qtabq.studies.runner.workers import Result
from qtabq.synthesis import QuantumSynthesizer, Synthesizer
from qtabq.synthesis.fitting import TableSettings, read_columns
from qtabq.table import Draft, Schema
from qtabq.table.frames import TableLike, as_frame
from qtabq.table.layouts.line import layered_layout
from qtabq.training.fixed_circuits import circuit_widths, lay_on_circuit
from qtabq.training.starts import random_angles
from qtabq.training.wide import column_angles, is_wide

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TITLES = {"variance": "variance of the gradient", "shots": "shots per circuit to resolve it"}


STARTS = ("random", "initial", "fitted")
_EXTRA_QUBITS = range(0, 10, 2)  # the default widths, beyond the least that the table needs
_PROBED_ANGLES = 8  # at each point, for the shot noise; all would cost a whole shift rule
_MOST_ROWS = 4096  # stand in for a longer table on a wide circuit, which pays for each row
_LOCAL_SHOTS = 256  # give the variance of a local loss to about a tenth


@dataclass(eq=False, repr=False)
class GradientReport(StudyReport):
    """The result of `gradient_study`. Its `table` has a row per start, width, depth and seed."""

    @property
    def summary(self) -> pd.DataFrame:
        """Means over seeds."""
        return self._averaged(["start", "depth", "qubits"], ["angles", "shots_per_step"])

    @property
    def decay(self) -> pd.DataFrame:
        """What each added qubit multiplies the variance and the shots by, from 3 widths or more.

        `low` and `high` bound the variance's factor at 95%, from a line through the widths' means.
        """
        found = []
        for (start, depth), rows in self.summary.groupby(["start", "depth"], sort=False):
            if len(rows := rows[rows["variance"] > 0]) > 2:
                line, shots = (
                    stats.linregress(rows["qubits"], np.log(rows[name])) for name in _TITLES
                )
                reach = stats.t.ppf(0.975, len(rows) - 2) * line.stderr
                logs = line.slope, line.slope - reach, line.slope + reach, shots.slope
                found.append((start, depth, *np.exp(logs)))
        names = ["start", "depth", "variance_per_qubit", "low", "high", "shots_per_qubit"]
        return pd.DataFrame(found, columns=names)

    def plot(self, metric: str | None = None, *, ax: Panels = None) -> "Figure":
        """Draw a column against qubits: a panel per start, a line per depth, bars over seeds.

        Parameters
        ----------
        metric : str, default "variance"
            A numeric column of `table`.
        ax : Axes or list of Axes, optional
            Where to draw, one for each start. By default, on a new figure.

        Returns
        -------
        Figure
        """
        metric, rows = self._metric(metric), self._succeeded()
        figure, axes = panels(rows["start"].nunique(), size=(3.4, 2.8), ax=ax)
        entries = {}
        for panel, (start, own) in zip(axes, rows.groupby("start", sort=False), strict=True):
            panel.sharey(axes[0])
            for depth in rows["depth"].unique():
                by_width = own[own["depth"] == depth].groupby("qubits")[metric]
                mean = by_width.mean()
                reach = np.abs([mean - by_width.min(), by_width.max() - mean])
                entries[f"depth {depth} (range of seeds)"] = panel.errorbar(
                    mean.index, mean, reach, fmt="o-", ms=4, capsize=2
                )
            panel.set(title=f"{start} angles", xlabel="qubits", xticks=rows["qubits"].unique())
            panel.set_yscale("log")
        axes[0].set_ylabel(_TITLES.get(metric, title(metric)))
        add_legend(axes, entries, inside=ax is not None)
        return figure

    def _headline(self) -> str:
        worst = self.summary.nlargest(1, "shots").to_dict("records")[0]
        return (
            f"The faintest gradient takes {worst['shots']:,.0f} shots per circuit to resolve: "
            f"{worst['start']} angles, {worst['qubits']} qubits, depth {worst['depth']}"
        )

    def _overview(self) -> dict[str, pd.DataFrame]:
        caption = "Factor per added qubit, over these widths (a barren plateau halves the variance)"
        return {caption: self.decay, "Means over seeds": self.summary}


def gradient_study(
    table: TableLike,
    *,
    qubits: int | Iterable[int] | None = None,
    depths: int | Iterable[int] = (1, 2, 4, 8),
    starts: str | Iterable[str] = ("random", "fitted"),
    loss: str = "global",
    model: Synthesizer | None = None,
    circuits: Callable[[int, int], QuantumCircuit] | None = None,
    points: int = 32,
    spread: float = 0.1,
    seeds: int | Iterable[int] = 3,
    store: StrPath | bool = True,
    n_jobs: int | None = None,
    progress: bool = True,
) -> GradientReport:
    """Measure the generator's exact gradient on `table`, for circuits of many sizes.

    The loss is the mean over shots x of p(x) / (p(x) + q(x)), held fixed while differentiating:
    the chance that the best discriminator between the circuit p and the table q calls x fake.

    Parameters
    ----------
    table : DataFrame
        The rows whose distribution the circuits are to learn.
    qubits : int or list of int, optional
        Circuit widths, reached by giving numeric columns more bits, as far as an engine holds them.
        By default, five widths.
    depths : int or list of int, default (1, 2, 4, 8)
        Numbers of layers.
    starts : str or list of str, default ("random", "fitted")
        Where to measure: at uniformly "random" angles, at training's own "initial" ones, or
        around "fitted" ones.
    loss : {"global", "local"}, default "global"
        Whether that discriminator sees whole rows, or is the mean of one for each binary qubit and
        each one-hot register.
    model : QuantumSynthesizer or TabularQGAN, optional
        Gives the columns, wiring and encoding, and trains the fitted start, exactly. By default,
        a short fit by likelihood. If its `ansatz` is a Qiskit circuit, that one circuit is
        studied, and is listed with depth 1.
    circuits : callable, optional
        Takes the qubits and the depth, and returns your circuit of that size, as
        ``lambda n, depth: efficient_su2(n, reps=depth)`` does. By default, the layered circuit.
    points : int, default 32
        Angle vectors for each cell.
    spread : float, default 0.1
        The standard deviation of the angles around an initial or fitted start.
    seeds, store, n_jobs, progress
        As for `sweep`, with 3 seeds by default.

    Returns
    -------
    GradientReport
        The gradient's variance and the shots that resolve it, by start, width, depth and seed.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"x": np.linspace(0, 1, 200), "g": list("ab") * 100})
    >>> quietly = {"seeds": 1, "store": False, "progress": False}
    >>> gradient_study(table, qubits=[3, 4], depths=1, starts="random", **quietly).summary.shape[0]
    2
    """
    table = as_frame(table)
    if model is None:
        model = QuantumSynthesizer(ansatz="layered", restarts=1, steps=200)
    if not isinstance(model, Synthesizer):
        raise TypeError(f"model must be a TabularQGAN or QuantumSynthesizer; got {model!r}.")
    starts, seeds = list(dict.fromkeys(listed("starts", starts))), seed_list(seeds)
    if unknown := [start for start in starts if start not in STARTS]:
        raise ValueError(f"starts must be among {STARTS}; got {unknown[0]!r}.")
    points, spread = whole_number("points", points, 2), positive_number("spread", spread)
    one_of("loss", loss, tuple(_LOSSES))
    own, depths = model.get_params(deep=False), counts("depths", depths)
    reading = {name: own[name] for name in ("columns", "rules", "private", "subject")}
    draft = read_columns(table, TableSettings(**reading, detect_rules=False))
    if circuits is not None and (is_own_ansatz(circuits) or not callable(circuits)):
        raise TypeError(
            "circuits must be a function of the qubits and the depth. To study one circuit, pass "
            f"model=QuantumSynthesizer(ansatz=circuit). Got {circuits!r}."
        )
    given = own["ansatz"]
    if circuits is None and getattr(as_ansatz(given), "gates", None):
        if qubits is not None:
            raise ValueError("The model's circuit has one width. To vary it, pass circuits=.")
        sized = [(1, *lay_on_circuit(draft, given, own["encoding"]))]
    else:
        widths = None if qubits is None else counts("qubits", qubits)
        check_cell_count(len(widths or _EXTRA_QUBITS) * len(depths) * len(starts) * len(seeds))
        sized = list(_sized_circuits(draft, own, circuits, widths, depths))
    exact = {name: None for name in ("device", "optimize_for", "qpu_seconds") if name in own}
    data, cells = digest(table), []
    for depth, schema, ansatz in sized:
        outcomes = tally(schema.encode_raw(draft.raw)[0])
        trainer = clone(model).set_params(ansatz=ansatz, **exact)
        if is_wide(ansatz) and "detect_rules" in own:  # or its layout could differ from this one
            trainer.set_params(detect_rules=False)
        identity = [data, digest(trainer), points, spread, *[loss] * (loss != "global")]
        for start, seed in product(starts, seeds):
            fit = partial(fit_copy, trainer, table, seed) if start == "fitted" else None
            call = partial(_measure, ansatz, outcomes, loss, start, fit, points, spread, seed)
            labels = {"start": start, "qubits": ansatz.num_qubits, "depth": depth, "seed": seed}
            cells.append(Cell(labels, [*identity, start, seed], call))
    results, computed = run_cells(cells, Store(store, "gradient"), n_jobs=n_jobs, progress=progress)
    return GradientReport(results, computed, ("variance", "shots"))


def _sized_circuits(
    draft: Draft,
    settings: dict[str, Any],
    circuits: Callable[[int, int], QuantumCircuit] | None,
    qubits: list[int] | None,
    depths: list[int],
) -> Iterator[tuple[int, Schema, Ansatz]]:
    """Yield the depth, the table's encoding and the ansatz at each width and depth."""
    encoding, wiring = settings["encoding"], settings["wiring"]
    if circuits is None:
        for schema, depth in product(_schemas(draft, encoding, wiring, qubits), depths):
            yield depth, schema, Ansatz.layered(schema.registers, depth, wiring=wiring)
        return
    for width, depth in product(qubits or circuit_widths(draft, encoding, _EXTRA_QUBITS), depths):
        yield depth, *lay_on_circuit(draft, circuits(width, depth), encoding)


def _schemas(draft: Draft, encoding: str, wiring: str, qubits: list[int] | None) -> list[Schema]:
    """Return the table's encoding at each width."""
    smallest = layered_layout(draft, encoding, wiring, 0).registers
    least = sum(register.size for register in smallest)
    one_hot, schemas = sum(register.size for register in smallest if register.one_hot), {}
    for width in qubits or [least + extra for extra in _EXTRA_QUBITS]:
        schema = layered_layout(draft, encoding, wiring, width - one_hot)
        found = sum(register.size for register in schema.registers)
        if qubits is not None and found != width:
            raise ValueError(
                f"This table cannot be put on {width} qubits; the nearest is {found} "
                f"({schema.layout}). It needs at least {least}, and only numeric columns without "
                "stated bits can take more, up to ten bits each. Ask for fewer qubits or more."
            )
        schemas[found] = schema
    if not least:
        raise ValueError("No column varies, so there is no circuit to study. Add one that does.")
    return list(schemas.values())


class _GlobalLoss:
    """Less one, it is zero off the table's rows. So sums over those are exact at any width."""

    def __init__(
        self, engine: Engine, angles: np.ndarray, values: np.ndarray, shares: np.ndarray
    ) -> None:
        chances = np.exp(engine.log_probabilities(angles, values))
        self.values, self.losses = values, -shares / (chances + shares)
        self.gradient = engine.log_likelihood(angles, values, chances * self.losses)[1]

    def variance(self, engine: Engine, angles: np.ndarray, rng: np.random.Generator) -> float:
        """Return the variance of one shot's loss, for a circuit on the same registers."""
        chances = np.exp(engine.log_probabilities(angles, self.values))
        return float(chances @ self.losses**2 - (chances @ self.losses) ** 2)


class _LocalLoss:
    """The mean of the same loss on each register alone."""

    def __init__(
        self, engine: Engine, angles: np.ndarray, values: np.ndarray, shares: np.ndarray
    ) -> None:
        marginals, pullback = engine.marginals(angles, [[r] for r in range(values.shape[1])])
        self.losses = [
            -real / (own + real + np.finfo(float).tiny) / len(marginals)
            for own, column in zip(marginals, values.T, strict=True)
            for real in [np.bincount(column, shares, len(own))]
        ]
        self.gradient = pullback(self.losses)

    def variance(self, engine: Engine, angles: np.ndarray, rng: np.random.Generator) -> float:
        shots = zip(self.losses, engine.sample(angles, _LOCAL_SHOTS, rng).T, strict=True)
        return float(np.sum([np.append(own, 0)[drawn] for own, drawn in shots], axis=0).var(ddof=1))


_LOSSES: dict[str, type[_GlobalLoss | _LocalLoss]] = {"global": _GlobalLoss, "local": _LocalLoss}


def _measure(
    ansatz: Ansatz,
    outcomes: tuple[np.ndarray, np.ndarray],
    kind: str,
    start: str,
    fit: Any,
    points: int,
    spread: float,
    seed: int,
) -> Result:
    (values, shares), rng, wide = outcomes, np.random.default_rng([seed, 1]), is_wide(ansatz)
    shape = points, ansatz.num_angles
    if start == "random":  # a controlled rotation repeats only after 4 pi
        tried = rng.uniform(0, 4 * np.pi, shape)
    elif start == "fitted":
        tried = fit().angles_ + rng.normal(0, spread, shape)
    elif wide:
        tried = column_angles(ansatz, *outcomes, rng, exact=True) + rng.normal(0, spread, shape)
    else:
        tried = np.array([random_angles(ansatz, rng, spread) for _ in range(points)])
    if wide and len(values) > _MOST_ROWS:
        values, shares = tally(rng.choice(values, _MOST_ROWS, p=shares))
    studied = ansatz
    if kind == "local":
        parts = ([r] if r.one_hot else [Register(1)] * r.size for r in ansatz.registers)
        studied = replace(ansatz, registers=tuple(r for own in parts for r in own))
        values = studied.to_values(ansatz.to_bits(values))
    engine, rule = engine_for(studied), shift_rule(studied)
    gradients, noise = np.empty(shape), []
    for angles, gradient in zip(tried, gradients, strict=True):
        loss = _LOSSES[kind](engine, angles, values, shares)
        gradient[:] = loss.gradient
        variance = partial(loss.variance, engine_for(rule.ansatz), rng=rng)
        probed = rng.permutation(ansatz.num_angles)[: 1 if wide else _PROBED_ANGLES]
        noise += [shot_variance(variance, rule, angles, index) for index in probed]
    mean_square = np.mean(gradients**2)
    shots = np.mean(noise) / mean_square if mean_square else np.inf
    row = {
        "layout": ansatz.layout,
        "angles": ansatz.num_angles,
        "variance": gradients.var(axis=0, ddof=1).mean(),
        "mean_square": mean_square,
        "shots": shots,
        "shots_per_step": shots * len(rule.shifts),
    }
    return Result([row])


def shot_variance(
    variance: Callable[[np.ndarray], float], rule: ShiftRule, angles: np.ndarray, index: int
) -> float:
    """Return the variance of one angle's parameter-shift estimate, at one shot per circuit.

    `variance` gives that of one shot's loss, at any angles of `rule.ansatz`.
    """
    weights, centre = rule.coefficients(angles)[[index]], rule.gate_angles(angles)
    return float(weights.data**2 @ [variance(centre + rule.shifts[k]) for k in weights.indices])
