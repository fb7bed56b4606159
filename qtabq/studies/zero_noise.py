"""Estimate a model's marginals and scores on a chip without noise, from shots with more of it."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, pairwise, product
from math import prod
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from qtabq.arguments import RandomState, boolean, one_of, random_generator, whole_number
from qtabq.display.figures import COLOURS, Panels, add_legend, panels, plain_label
from qtabq.display.provenance import describe_provenance
from qtabq.display.report import BaseReport, Block, Picture, Table
from qtabq.evaluation import Scorer
from qtabq.evaluation.tables import Coder, quoted
from qtabq.hardware import DeviceLike
from qtabq.mitigation.extrapolators import EXTRAPOLATORS, fitted
from qtabq.mitigation.forecast import Forecast
from qtabq.mitigation.invalid_shots import TooFewRowsError, drop_invalid
from qtabq.mitigation.readout import unfold
from qtabq.mitigation.requests import MitigatedRequest
from qtabq.model.model import Model
from qtabq.storage import fingerprint
from qtabq.studies.report import title
from qtabq.studies.runner.options import listed
from qtabq.studies.scoring import ROW_SCORES, score_rows
from qtabq.synthesis import Synthesizer
from qtabq.table.frames import TableLike, as_frame

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_QUANTILES = np.linspace(0, 1, 11)[1:-1]  # deciles, which a figure can still show
_MOST_CELLS = 10_000  # of one marginal; the shots of a request would leave few in each


_SHOWN_ROWS = 30  # about a screen
_DRAWN_CELLS = 12  # all deciles and the missing values; more colours cannot be told apart


_RESAMPLES = 32  # give a standard error to an eighth of itself
_LEAST_ROWS = 100  # with fewer, a share's error is over 0.05 before extrapolation enlarges it
_MOST_FACTOR = 100  # bounds a folded circuit's size; no chip's signal outlasts it


class _MarginalCells:
    """Each of `marginals` is a column or a list of columns. By default each column is one."""

    def __init__(self, coder: Coder, table: pd.DataFrame, marginals: Iterable[Any] | None) -> None:
        if isinstance(marginals, str) or not isinstance(marginals, Iterable | None):
            marginals = [marginals]
        self._coder = coder
        wanted = coder.names if marginals is None else marginals
        self._groups = list(dict.fromkeys(self._columns(each) for each in wanted))
        if not self._groups:
            raise ValueError("marginals needs at least one column; leave it out for all of them.")
        self._edges: dict[int, np.ndarray] = {}
        used = {index for group in self._groups for index in group}
        self._names = {i: self._name_levels(i, table[coder.names[i]]) for i in used}
        cells = []
        for group in self._groups:
            name = _marginal_name([coder.names[i] for i in group])
            if (size := prod(len(self._names[i]) for i in group)) > _MOST_CELLS:
                raise ValueError(
                    f"The marginal {name} has {size:,} cells, over the limit of {_MOST_CELLS:,}. "
                    "Give it fewer columns, or leave it out of marginals=."
                )
            cells += [(name, ", ".join(x)) for x in product(*(self._names[i] for i in group))]
        self.index = pd.MultiIndex.from_tuples(cells, names=["marginal", "cell"])

    def shares(self, values: np.ndarray) -> np.ndarray:
        """Return the share of the rows in each cell, from a `Coder`'s values."""
        levels, counts = {index: self._levels(index, values[index]) for index in self._names}, []
        for group in self._groups:
            shape = [len(self._names[index]) for index in group]
            keys = np.ravel_multi_index([levels[index] for index in group], shape)
            counts.append(np.bincount(keys, minlength=prod(shape)))
        return np.concatenate(counts) / values.shape[1]

    def _columns(self, marginal: Any) -> tuple[int, ...]:
        names = self._coder.names
        several = isinstance(marginal, list | tuple) and marginal not in names
        own = list(marginal) if several else [marginal]
        if not own or any(name not in names for name in own):
            raise ValueError(
                f"A marginal is one or more of the columns {quoted(names)}; got {marginal!r}."
            )
        return tuple(map(names.index, own))

    def _name_levels(self, index: int, column: pd.Series) -> list[str]:
        if index in self._coder.labels:
            return [*map(str, self._coder.labels[index]), "(other)", "(missing)"]
        numbers = self._coder.real[index]
        order = np.argsort(numbers)[: np.count_nonzero(~np.isnan(numbers))]
        rows = order[(_QUANTILES * len(order)).astype(int)] if len(order) else order
        self._edges[index], first = np.unique(numbers[rows], return_index=True)
        ends = ["-inf", *map(str, column.iloc[rows[first]]), "inf"]
        return [*(f"({low}, {high}]" for low, high in pairwise(ends)), "(missing)"]

    def _levels(self, index: int, numbers: np.ndarray) -> np.ndarray:
        missing = len(self._names[index]) - 1
        present = self._edges[index].searchsorted(numbers) if index in self._edges else numbers
        return np.where(np.isnan(numbers), missing, np.minimum(present, missing - 1)).astype(int)


def _marginal_name(columns: Iterable[Hashable]) -> str:
    return " by ".join(map(str, columns))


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
        The keys of `Device.provenance`, the shots, estimated qpu_seconds, the valid_shares as
        measured at each factor, and the readout_errors that were undone.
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
        name = _marginal_name(marginal) if isinstance(marginal, list | tuple) else str(marginal)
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
        yield describe_provenance(self.attrs)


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


def zero_noise_extrapolation(
    model: Synthesizer,
    table: TableLike,
    device: DeviceLike,
    *,
    marginals: Iterable[Any] | None = None,
    noise_factors: Sequence[float] = (1, 3, 5),
    extrapolator: str = "linear",
    readout_mitigation: bool = True,
    shots: int = 52_000,
    allow_noisy: bool = False,
    random_state: RandomState = None,
) -> ExtrapolationReport:
    """Run a model with its gates folded, and extrapolate marginals and scores to zero noise.

    On IBM's hardware all the circuits are one priced request, which the same call collects again
    in a new process. They have the ideal angles, and invalid shots are dropped.

    Parameters
    ----------
    model : QuantumSynthesizer or TabularQGAN
        A fitted model.
    table : DataFrame or array
        The real rows to score against.
    device : Device or str
        Where the circuits run.
    marginals : list, optional
        Each is a column, or a list of columns for their joint shares. By default, every column.
    noise_factors : sequence of float, default (1, 3, 5)
        The multiples of the gates' noise to measure, from 1 to 100.
    extrapolator : {"linear", "quadratic", "exponential"}, default "linear"
        The curve through the results. The last two need three noise factors.
    readout_mitigation : bool, default True
        Measure the readout errors and undo them. Folding does not amplify those.
    shots : int, default 52000
        The shots in all. By default each factor gets 16,000, and calibration 4,000.
    allow_noisy : bool, default False
        Spend QPU time even if the unfolded circuit is predicted to be worse than shuffled columns.
    random_state : int or numpy.random.Generator, optional
        Seeds simulated shots and resampling. On IBM's hardware it also names the request.

    Returns
    -------
    ExtrapolationReport

    Raises
    ------
    BudgetError
        If the request would pass the device's budget. Nothing is sent.
    TooFewRowsError
        If a noise factor leaves under 100 valid shots.

    Examples
    --------
    >>> import pandas as pd
    >>> from qtabq import Device, Noise, QuantumSynthesizer
    >>> table = pd.DataFrame({"wet": [True, False] * 20, "coat": [True, False] * 18 + [False] * 4})
    >>> model = QuantumSynthesizer(random_state=0).fit(table)
    >>> device = Device("aer", noise=Noise.uniform(two_qubit=0.03))
    >>> scores = zero_noise_extrapolation(model, table, device, shots=5200, random_state=0).scores
    >>> bool(scores.loc["score", "extrapolated"] > scores.loc["score", "at 1"])
    True
    """
    if not isinstance(model, Synthesizer):
        raise TypeError(f"model must be a fitted TabularQGAN or QuantumSynthesizer; got {model!r}.")
    model.model_.check_ideal("zero-noise extrapolation")
    device, ideal, table = model.placed_on(device), model.model_, as_frame(table)
    one_of("extrapolator", extrapolator, tuple(EXTRAPOLATORS))
    calibrate = boolean("readout_mitigation", readout_mitigation)
    factors, allow_noisy = _checked(noise_factors), boolean("allow_noisy", allow_noisy)
    shots = whole_number("shots", shots, least=2 * _LEAST_ROWS * len(factors))
    scorer = Scorer(table, schema=ideal.schema)
    score_rows(scorer, model.sample(2, random_state=0))  # other columns are refused now
    cells = _MarginalCells(scorer.coder, table, marginals)
    request = MitigatedRequest.of(
        device, ideal.program(), ideal.angles, factors=factors, calibrate=calibrate
    )
    _check_reached(request.factors, factors, extrapolator)
    if not device.is_simulator:
        Forecast.of(ideal, device, ideal.angles).check(allow_noisy=allow_noisy)
    seeded = random_state is not None or device.is_simulator
    seed, own = random_generator(random_state).integers(1 << 62, size=2) if seeded else (None, None)
    bundle, rows, each = request.call(shots)
    taken = device.run(bundle, rows, each, random_state=seed)
    rng = np.random.default_rng(own or int(fingerprint(taken.job_ids)[:16], 16))

    analysis = _Analysis(ideal, request, scorer, cells, rng)
    found = analysis.valid_values(taken.bits)
    fewest = min(map(len, found))
    if fewest < _LEAST_ROWS:
        raise TooFewRowsError(
            f"The noise factors {factors} left {list(map(len, found))} valid shots on "
            f"{device.name}, and each needs {_LEAST_ROWS}. Use lower noise_factors, more shots, or "
            "a circuit that was fitted with QuantumSynthesizer(optimize_for=device).",
            ideal.schema.decode(found[0], rng),
        )
    again = (analysis.valid_values(_resampled(taken.bits, rng)) for _ in range(_RESAMPLES))
    scores, shares = zip(*map(analysis.measure, [found, *again]), strict=True)
    exact_scores = score_rows(scorer, ideal.rows(fewest, rng))
    exact = cells.shares(scorer.coder.values(ideal.rows(shots, rng), "synthetic"))
    curve = extrapolator, request.factors
    by_cell = extrapolated(*curve, np.array(shares), together=True).set_axis(cells.index)
    by_score = extrapolated(*curve, np.array(scores), together=False).set_axis(list(ROW_SCORES))
    by_cell = by_cell.assign(exact=exact, real=cells.shares(scorer.coder.real))
    parts, calibration = request.split(taken.bits)
    attrs = device.provenance(ideal.program(), [taken]) | {"shots": len(rows) * each}
    attrs["qpu_seconds"] = device.estimate_seconds(bundle, [(len(rows), each)])
    attrs["valid_shares"] = [float(drop_invalid(ideal, bits)[1].mean()) for bits in parts]
    if calibrate:
        attrs["readout_errors"] = request.readout_errors(calibration).tolist()
    return ExtrapolationReport(
        by_score.assign(exact=exact_scores),
        by_cell[by_cell.any(axis=1)],
        *curve,
        attrs,
    )


@dataclass(frozen=True)
class _Analysis:
    """All that happens to the shots, so that each resample goes through the whole of it."""

    model: Model
    request: MitigatedRequest
    scorer: Scorer
    cells: _MarginalCells
    rng: np.random.Generator

    def valid_values(self, bits: np.ndarray) -> list[np.ndarray]:
        parts, calibration = self.request.split(bits)
        if len(calibration):
            misread = self.request.readout_errors(calibration)
            parts = [unfold(part, misread, self.rng) for part in parts]
        return [drop_invalid(self.model, part)[0] for part in parts]

    def measure(self, found: list[np.ndarray]) -> tuple[list[list[float]], list[np.ndarray]]:
        """Return the scores and the shares at each noise factor."""
        tables = [self.model.schema.decode(values, self.rng) for values in found]
        # Fewer rows score lower, which must not pass for an effect of the noise.
        equal = [rows[: min(map(len, found))] for rows in tables]
        return (
            [list(score_rows(self.scorer, rows).values()) for rows in equal],
            [self.cells.shares(self.scorer.coder.values(rows, "synthetic")) for rows in tables],
        )


def _resampled(bits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw each row's shots anew, with replacement."""
    return np.array([row[rng.integers(len(row), size=len(row))] for row in bits])


def _checked(noise_factors: Sequence[float]) -> list[float]:
    factors = listed("noise_factors", noise_factors)
    if not all(isinstance(x, Real) and 1 <= float(x) <= _MOST_FACTOR for x in factors):
        raise ValueError(f"noise_factors must be numbers from 1 to {_MOST_FACTOR}; got {factors}.")
    return sorted(map(float, factors))


def _check_reached(reached: Sequence[float], wanted: list[float], extrapolator: str) -> None:
    if len(set(reached)) < max(len(reached), EXTRAPOLATORS[extrapolator]):
        raise ValueError(
            f"The {extrapolator} extrapolator needs {EXTRAPOLATORS[extrapolator]} or more noise "
            f"factors, all different. For {wanted}, folding this circuit's gates gives "
            f"{[round(x, 3) for x in reached]}. Use odd numbers, such as (1, 3, 5)."
        )
