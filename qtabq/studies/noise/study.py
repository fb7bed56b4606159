"""At what noise a model stops being useful, and which error matters most."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from qtabq.arguments import boolean, positive_number
from qtabq.hardware import TooLargeError, check_device
from qtabq.model.decoding import row_bits
from qtabq.notices import warn
from qtabq.storage import StrPath
from qtabq.studies.noise.clusters import ClusterStudy
from qtabq.studies.noise.report import REFERENCES, NoiseReport, sameness_note
from qtabq.studies.noise.rows import RowStudy
from qtabq.studies.noise.settings import (
    ASSUMED,
    compared_factors,
    methods_of,
    settings_of,
    usual_factors,
)
from qtabq.studies.runner.cells import Cell, Store, StudyError, run_cells
from qtabq.studies.runner.options import check_cell_count, counts, listed, seed_list
from qtabq.studies.scoring import check_model
from qtabq.synthesis import Synthesizer
from qtabq.table.frames import as_frame

MAX_SHOTS = 10_000_000  # a cell holds all its shots and rows at once
_ASSUMED_SHARE = 0.1  # of max_seconds, so by default a few minutes for a setting nobody asked for
_AS_SAMPLED = (
    "The corrected rows are what sample gives on each setting's device: with the model's "
    "correction and restored columns, where those apply. The others have the ideal angles."
)
_IDEAL = "These rows have the ideal angles. sample would add the model's correction and restoring."
_COUNTS = ["rows", "overhead_shots", "executions"]
_COUNTS += ["gates", "two_qubit_gates", "circuit_depth", "circuit_qubits"]

_Price = Callable[[], dict[Any, float]]


def noise_study(
    model: Any,
    table: Any,
    vary: Mapping[str, Any] | None = None,
    *,
    device: Any = None,
    known: bool = True,
    shots: int | Iterable[int] | None = None,
    mitigation: bool | str | Iterable[str] = False,
    invalid: str | Iterable[str] = "drop",
    fine_tune: bool | Mapping[str, int] = False,
    labels: Any = None,
    seeds: int | Iterable[int] = 3,
    max_seconds: float = 3600,
    store: StrPath | bool = True,
    n_jobs: int | None = None,
    progress: bool = True,
) -> NoiseReport:
    """Score a fitted synthesizer, or fits of a `QuantumKMeans`, under simulated noise.

    No QPU time is spent: IBM's hardware is simulated from its calibration.

    Parameters
    ----------
    model : QuantumSynthesizer, TabularQGAN or QuantumKMeans
        A fitted synthesizer, or a k-means model, which is fitted anew under each noise.
    table : DataFrame or array
        The real rows to score against, or to cluster.
    vary : dict, optional
        Values by factor, varied one factor at a time. "one_qubit", "two_qubit", "t1", "t2",
        "readout", "over_rotation", "zz", "detuning" and "correlated_readout" apply that error
        alone. "scale", "without" and "only" change the noise of `device`. "device" lists backends,
        "noise" your own models, and "shots" shot counts. "actual_noise" lists models that only the
        shots suffer. So does "drift", which each seed draws anew: a value is a `spread` for
        `Noise.drifted`, or a dict of its arguments. A dict in place of a list names the
        values. By default the device's noise is scaled and switched off by source or, if it has
        none, the first six errors are tried alone. With `mitigation`, it is the device's noise:
        a calibration both as it is, and with typical ZZ, detuning, over-rotation and correlated
        readout. The latter is left out if it would take over a tenth of `max_seconds`.
    device : Device or str, optional
        The chip that circuits are compiled for. By default the model's own `device` or
        `optimize_for`, or else "aer".
    known : bool, default True
        Whether the device knows the noise that is varied. If not, the shots suffer it while
        corrections and compensation go by the noise of `device`.
    shots : int or list of int, optional
        The shots of every setting. By default 4,096, or 40,000 with `mitigation`, or the k-means
        model's own.
    mitigation : bool or list of str, default False
        Compare methods at equal shots, those of calibration and tuning included. True compares
        "nothing", "drop", "readout", "twirling", "decoupling" and "fine_tune". A list can also
        have "restore" and "repair", and join methods, as in "decoupling + readout".
    invalid : {"drop", "repair", "auto"} or a list of them, default "drop"
        What becomes of a synthesizer's invalid shots.
    fine_tune : bool or dict, default False
        Also score a synthesizer after `fine_tune` under each noise. A dict gives its `rounds`
        and `shots`, also for the method of that name in `mitigation`.
    labels : array-like, optional
        Each row's true class, to score k-means by ARI.
    seeds : int or list of int, default 3
        How many times each setting is repeated, or the seeds themselves.
    max_seconds : float, default 3600
        Refuse, before it starts, a study that is estimated to take longer.
    store : path or bool, default True
        The folder where results are kept, so that repeating the call does only what is missing.
    n_jobs : int, optional
        The number of workers, as in joblib.
    progress : bool, default True
        Show a progress bar.

    Returns
    -------
    NoiseReport

    Warns
    -----
    UserWarning
        If the simulation cannot tell some of the settings apart, or if one is left out.

    Examples
    --------
    >>> import pandas as pd
    >>> from qtabq import QuantumSynthesizer
    >>> table = pd.DataFrame({"wet": [True, False] * 20, "sky": ["grey", "blue"] * 20})
    >>> model = QuantumSynthesizer(random_state=0).fit(table)
    >>> report = noise_study(model, table, {"readout": [0, 0.1]}, store=False, progress=False)
    >>> report.summary["distance_from_ideal"].round(2).tolist()
    [0.0, 0.18]
    """
    check_model(model, labels)
    if device is None:
        device = getattr(model, "device", None) or getattr(model, "optimize_for", None) or "aer"
    seeds, policies, base = seed_list(seeds), listed("invalid", invalid), check_device(device)
    limit = max_seconds if max_seconds == np.inf else positive_number("max_seconds", max_seconds)
    study: Any
    notes: list[str] = []
    if isinstance(model, Synthesizer):
        check_is_fitted(model)
        corrected = model.correction_ is not None and model.correction_.backend == base.name
        methods = methods_of(mitigation, policies, fine_tune, base, has_correction=corrected)
        study = RowStudy(model, as_frame(table), methods)
        if corrected:
            notes.append(_AS_SAMPLED if study.has_corrected else _IDEAL)
        notes.append(str(row_bits(model.model_)))
    elif mitigation is not False or fine_tune or policies != ["drop"]:
        raise ValueError(
            "mitigation=, invalid= and fine_tune= are for synthesizers, not for QuantumKMeans."
        )
    else:
        study = ClusterStudy(model, table, labels)
    usual = [study.usual_shots] if shots is None else counts("shots", shots)
    assumed: list[str] = []
    if vary is None and mitigation is not False:
        vary, assumed = compared_factors(base)
    vary = usual_factors(base, entangled=study.entangled) if vary is None else vary
    check_cell_count(len(seeds))
    settings = settings_of(vary, base, study, seeds, known=boolean("known", known))
    seeds_of = [seeds if s.seed is None else [s.seed] for s in settings]
    by_setting = [[s.label] if s.factor == "shots" else usual for s in settings]
    shot_counts = list(dict.fromkeys(n for own in by_setting for n in own))
    if (most := max(n or 0 for n in shot_counts)) > MAX_SHOTS:
        raise ValueError(f"shots must be at most {MAX_SHOTS:,}; got {most:,}.")
    plan = list(zip(settings, by_setting, seeds_of, strict=True))
    check_cell_count(study.variants * sum(len(own) * len(repeats) for _, own, repeats in plan))
    cells, prices = [], {}
    for setting, own, repeats in plan:
        priced = study.cells(setting, own, repeats)
        if assumed and setting.label == ASSUMED:
            priced, excuse = _if_quick(priced, limit)
            if excuse:
                warn(excuse)
            notes += [excuse] if excuse else assumed
        for cell, price in priced:
            cells.append(cell)
            prices[cell.key] = price
    for name, count, seed in product(REFERENCES, shot_counts, seeds):
        named = {"factor": name, "setting": name, "value": np.nan}
        named |= {"shots": count or np.nan, "seed": seed}
        cells.append(Cell(named, [study.identity, named], study.reference(name, count, seed)))
    results, computed = run_cells(
        cells,
        Store(store, "noise"),
        n_jobs=n_jobs,
        progress=progress,
        check=partial(_check_cost, prices, limit),
    )
    is_reference = results["factor"].isin(REFERENCES)
    references = results[is_reference].rename(columns={"factor": "reference"})
    references = references.filter(["reference", "shots", "seed", *study.scores, "error"])
    measured = results[~is_reference].infer_objects()
    if measured["error"].isna().all():  # the references' missing values had made floats of these
        measured = measured.astype(dict.fromkeys(measured.columns.intersection(_COUNTS), int))
    elif measured["error"].notna().all():
        raise StudyError(f"Every noisy cell failed. The first: {measured['error'][0]}")
    notes += filter(None, dict.fromkeys(setting.device.note for setting in settings))
    chips = {setting.device.name: setting.device for setting in reversed(settings)}
    provenance = [study.provenance(chip) for chip in reversed(chips.values())]
    references = references.reset_index(drop=True)
    report = NoiseReport(
        measured, computed, study.scores[:2], references, study.baseline, notes, provenance
    )
    for factor, same in report.indistinguishable():
        warn(sameness_note(factor, same))
    return report


def _estimate(prices: Iterable[_Price], limit: float) -> tuple[float, float]:
    """Return the seconds of all the work and of its longest piece, up to one over `limit`."""
    pieces: dict[Any, float] = {}
    longest = 0.0
    for price in prices:
        pieces |= (own := price())
        # Stop at once: to price a wide circuit takes a while too.
        if (longest := max(longest, *own.values())) > limit:
            break
    return sum(pieces.values()), longest


def _if_quick(priced: Iterable[tuple[Cell, _Price]], limit: float) -> tuple[list, str]:
    """Return the cells with assumed errors, or none and the reason.

    Workers and stored results do not count, so that a call has the same settings everywhere.
    """
    left_out = (
        f"The setting {ASSUMED!r} is left out, so twirling and decoupling have nothing to remove "
        "and can only cost. Its ZZ and detuning"
    )
    narrower = "study a narrower circuit (max_qubits=)"
    try:
        priced = list(priced)
        seconds, _ = _estimate((price for _, price in priced), limit)
    except TooLargeError:
        return [], f"{left_out} make this circuit too large to simulate. To include it, {narrower}."
    if seconds <= _ASSUMED_SHARE * limit:
        return priced, ""
    return [], (
        f"{left_out} would take about {seconds:,.0f} s or more to simulate, and it may take "
        f"{_ASSUMED_SHARE:.0%} of max_seconds={limit:g}. To include it, pass "
        f"max_seconds=float('inf'), use fewer shots or seeds, or {narrower}."
    )


def _check_cost(prices: dict[str, _Price], limit: float, missing: list[Cell], workers: int) -> None:
    total, longest = _estimate((prices[c.key] for c in missing if c.key in prices), limit)
    if (seconds := max(total / workers, longest)) > limit:
        raise TooLargeError(
            f"This study would take about {seconds:,.0f} s or more on {workers} worker(s), over "
            f"max_seconds={limit:g}; its longest simulation takes {longest:,.3g} s. Use fewer "
            "settings, seeds or shots, a smaller model (up to 12 qubits, one distribution serves "
            "all shots and seeds), more workers with n_jobs=, or a higher max_seconds. ZZ and "
            "detuning are slow to simulate."
        )
