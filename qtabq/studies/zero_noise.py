"""Estimate a model's marginals and scores on a chip without noise, from shots with more of it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from qtabq.arguments import RandomState, boolean, one_of, random_generator, whole_number
from qtabq.evaluation import Scorer
from qtabq.hardware import DeviceLike
from qtabq.mitigation.extrapolators import EXTRAPOLATORS
from qtabq.mitigation.invalid_shots import TooFewRowsError, drop_invalid
from qtabq.mitigation.outlook import Outlook
from qtabq.mitigation.requests import MitigatedRequest
from qtabq.mitigation.unfolding import unfold
from qtabq.model import Model
from qtabq.storage import fingerprint
from qtabq.studies.judges import ROW_SCORES, score_rows
from qtabq.studies.marginal_cells import MarginalCells
from qtabq.studies.runner import listed
from qtabq.studies.zero_noise_report import ExtrapolationReport, extrapolated
from qtabq.synthesis import Synthesizer
from qtabq.synthesis.on_device import check_ideal
from qtabq.table.checks import TableLike, as_frame

_RESAMPLES = 32  # give a standard error to an eighth of itself
_LEAST_ROWS = 100  # with fewer, a share's error is over 0.05 before extrapolation enlarges it
_MOST_FACTOR = 100  # bounds a folded circuit's size; no chip's signal outlasts it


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
    check_ideal(model, "zero-noise extrapolation")
    device, ideal, table = model.placed_on(device), model.model_, as_frame(table)
    one_of("extrapolator", extrapolator, tuple(EXTRAPOLATORS))
    calibrate = boolean("readout_mitigation", readout_mitigation)
    factors, allow_noisy = _checked(noise_factors), boolean("allow_noisy", allow_noisy)
    shots = whole_number("shots", shots, least=2 * _LEAST_ROWS * len(factors))
    scorer = Scorer(table, schema=ideal.schema)
    score_rows(scorer, model.sample(2, random_state=0))  # other columns are refused now
    cells = MarginalCells(scorer.coder, table, marginals)
    request = MitigatedRequest.of(
        device, ideal.program(), ideal.angles, factors=factors, calibrate=calibrate
    )
    _check_reached(request.factors, factors, extrapolator)
    if not device.is_simulator:
        Outlook.of(ideal, device, ideal.angles).check(allow_noisy=allow_noisy)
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
    attrs = {"backend": taken.backend, "job_ids": list(taken.job_ids), "shots": len(rows) * each}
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
    cells: MarginalCells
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
