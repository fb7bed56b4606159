"""At what noise a model stops being useful, and which error matters most."""

from collections.abc import Iterable, Mapping
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from qtabq.arguments import positive_number
from qtabq.hardware import TooLargeError
from qtabq.storage import StrPath
from qtabq.studies.devices import as_device
from qtabq.studies.judges import check_model
from qtabq.studies.noise_report import REFERENCES, NoiseReport
from qtabq.studies.noise_settings import settings_of, usual_factors
from qtabq.studies.noisy_clusters import ClusterStudy
from qtabq.studies.noisy_rows import RowStudy
from qtabq.studies.runner import (
    Cell,
    StudyError,
    check_cell_count,
    counts,
    listed,
    run_cells,
    seed_list,
)
from qtabq.studies.store import Store
from qtabq.synthesis import Synthesizer

MAX_SHOTS = 10_000_000
_COUNTS = ["rows", "gates", "two_qubit_gates", "circuit_depth", "circuit_qubits", "executions"]


def noise_study(
    model: Any,
    table: Any,
    vary: Mapping[str, Any] | None = None,
    *,
    device: Any = None,
    shots: int | Iterable[int] | None = None,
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

    Args:
        vary: Values by factor, varied one factor at a time. "one_qubit", "two_qubit", "t1", "t2",
            "readout" and "over_rotation" apply that error alone. "scale", "without" and "only"
            change the noise of `device`. "device" lists backends, "noise" your own models, and
            "shots" shot counts. A dict in place of a list names the values. By default the
            device's noise is scaled and switched off by source or, if it has none, each error
            is tried alone.
        device: The chip that circuits are compiled for. By default the model's own `device` or
            `optimize_for`, or else "aer".
        shots: One count or several, for every setting. By default 4,096, or k-means' own.
        invalid: One or several of "drop", "repair" and "auto" (synthesizers).
        fine_tune: Also score the model after `fine_tune` under each noise; a dict gives its
            `rounds` and `shots` (synthesizers).
        labels: Each row's true class, to score by ARI (k-means).
        max_seconds: Refuse, before it starts, a study that is estimated to take longer.
        seeds, store, n_jobs, progress: As for `sweep`.
    """
    check_model(model, labels)
    if device is None:
        device = getattr(model, "device", None) or getattr(model, "optimize_for", None) or "aer"
    seeds, policies, base = seed_list(seeds), listed("invalid", invalid), as_device(device)
    limit = max_seconds if max_seconds == np.inf else positive_number("max_seconds", max_seconds)
    study: Any
    if isinstance(model, Synthesizer):
        study = RowStudy(model, table, policies, fine_tune)
    elif fine_tune or policies != ["drop"]:
        raise ValueError("invalid= and fine_tune= are for synthesizers, not for QuantumKMeans.")
    else:
        study = ClusterStudy(model, table, labels)
    usual = [study.usual_shots] if shots is None else counts("shots", shots)
    vary = usual_factors(base, entangled=study.entangled) if vary is None else vary
    settings = settings_of(vary, base, study.place)
    by_setting = [[s.label] if s.factor == "shots" else usual for s in settings]
    shot_counts = list(dict.fromkeys(n for own in by_setting for n in own))
    if (most := max(n or 0 for n in shot_counts)) > MAX_SHOTS:
        raise ValueError(f"shots must be at most {MAX_SHOTS:,}; got {most:,}.")
    check_cell_count(sum(map(len, by_setting)) * len(seeds) * study.variants)
    cells, prices = [], {}
    for setting, own in zip(settings, by_setting, strict=True):
        for cell, price in study.cells(setting, own, seeds):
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
    if measured["error"].isna().all():  # the references' gaps had made floats of these
        measured = measured.astype(dict.fromkeys(measured.columns.intersection(_COUNTS), int))
    elif measured["error"].notna().all():
        raise StudyError(f"Every noisy cell failed. The first: {measured['error'][0]}")
    return NoiseReport(
        measured, computed, study.scores[:2], references.reset_index(drop=True), study.baseline
    )


def _check_cost(prices: dict[str, Any], limit: float, missing: list[Cell], workers: int) -> None:
    pieces: dict[Any, float] = {}
    longest = 0.0
    for cell in (cell for cell in missing if cell.key in prices):
        pieces |= (own := prices[cell.key]())
        # Stop at once: to price a wide circuit takes a while too.
        if (longest := max(longest, *own.values())) > limit:
            break
    if (seconds := max(sum(pieces.values()) / workers, longest)) > limit:
        raise TooLargeError(
            f"This study would take about {seconds:,.0f} s or more on {workers} worker(s), over "
            f"max_seconds={limit:g}; its longest simulation takes {longest:,.3g} s. Use fewer "
            "settings, seeds or shots, a smaller model (up to 12 qubits, one distribution serves "
            "all shots and seeds), more workers with n_jobs=, or a higher max_seconds."
        )
