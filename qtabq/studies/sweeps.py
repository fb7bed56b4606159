"""Fit a model at every setting of a grid, over several seeds."""

from collections.abc import Iterable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from qtabq.arguments import whole_number
from qtabq.evaluation import Scorer, shuffle_columns
from qtabq.evaluation.coding import checked_table
from qtabq.hardware import Device, check_device
from qtabq.storage import StrPath
from qtabq.studies.devices import circuit_facts, is_free
from qtabq.studies.grids import Grid, GridValue, choices, expand
from qtabq.studies.identity import digest
from qtabq.studies.judges import ROW_SCORES, ClusterJudge, check_model, score_rows
from qtabq.studies.runner import Cell, finish, listed, run_cells, seed_list
from qtabq.studies.store import Store
from qtabq.studies.sweep_report import Recipe, SweepReport
from qtabq.studies.workers import Result
from qtabq.synthesis import Synthesizer


def sweep(
    model: Any,
    table: Any,
    grid: str | Grid | Sequence[Grid],
    *,
    seeds: int | Iterable[int] = 5,
    test: pd.DataFrame | None = None,
    labels: Any = None,
    score_on: Any = "exact",
    samples: int = 20_000,
    rank_by: str | None = None,
    store: StrPath | bool = True,
    n_jobs: int | None = None,
    progress: bool = True,
) -> SweepReport:
    """Fit a copy of `model` to `table` at each setting of `grid` and each seed, and score it.

    Parameters
    ----------
    model : QuantumSynthesizer, TabularQGAN or QuantumKMeans
        Supplies every setting that the grid does not vary. It is not changed.
    table : DataFrame
        The rows to fit.
    grid : dict, list of dict or "paper"
        The values of each setting, as in ``{"depth": [1, 2]}``. "paper" is `PAPER_GRID`.
    seeds : int or list of int, default 5
        How many seeds, or which.
    test : DataFrame, optional
        Rows to score a synthesizer against, in place of `table`.
    labels : array-like, optional
        Each row's true class, to score `QuantumKMeans` by ARI as well as by silhouette.
    score_on : "exact", device or list of them, default "exact"
        Where each fit is sampled, or predicts. Devices are simulated.
    samples : int, default 20000
        Synthetic rows for each score; on a device, shots.
    rank_by : str, optional
        The score that picks the best setting. By default "score", "ari" or "silhouette".
    store : path or bool, default True
        The folder for results. True is the usual one, and False keeps nothing.
    n_jobs : int, optional
        Worker processes, as in joblib. Fits on IBM's hardware stay in this process.
    progress : bool, default True
        Show a progress bar.

    Returns
    -------
    SweepReport
        Every fit's scores, the best settings and the best model.

    Raises
    ------
    StudyError
        If every fit fails.

    Examples
    --------
    >>> from qtabq import QuantumSynthesizer
    >>> table = pd.DataFrame({"a": list("xxyy") * 25, "b": list("uuvv") * 25})
    >>> model = QuantumSynthesizer(ansatz="layered", restarts=1, steps=20)
    >>> report = sweep(model, table, {"depth": [1, 2]}, seeds=1, store=False, progress=False)
    >>> report.table["depth"].tolist()
    [1, 2]
    """
    check_model(model, labels)
    seeds, samples = seed_list(seeds), whole_number("samples", samples)
    settings = expand(model, grid, len(seeds))
    places = choices("score_on", map(_free_place, listed("score_on", score_on)))
    metrics: tuple[str, ...] = ROW_SCORES
    if isinstance(model, Synthesizer):
        table = real = checked_table(table, "training")
        if test is not None:
            test = real = checked_table(test, "test")
        if set(real.columns) != set(table.columns):
            raise ValueError(f"test needs the columns {list(table)}; got {list(real)}.")
        judge = partial(_judge_synthesizer, real, samples)
    elif test is not None:
        raise ValueError("test= is for synthesizers. Clusters are scored on the rows they fit.")
    else:
        clusters = ClusterJudge(table, labels)
        judge, metrics = partial(_judge_clusters, table, clusters), clusters.metrics
        labels = clusters.truth
    if rank_by is not None and rank_by not in metrics:
        raise ValueError(f"rank_by must be one of {metrics}; got {rank_by!r}.")
    shared = digest(table, test, labels, samples, [(p.label, p.digest) for p in places])
    cells, fits = [], {}
    for setting in settings:
        draft = clone(model).set_params(**{name: c.value for name, c in setting.items()})
        values = {name: choice.value for name, choice in setting.items()}
        identity, local = digest(draft), _may_cost_money(draft)
        for seed in seeds:
            fit: Any = partial(fit_copy, draft, table, seed)
            if local:  # kept, since the best of them cannot be fitted again for free
                fit = cache(fit)
            named = {name: choice.label for name, choice in setting.items()} | {"seed": seed}
            call = partial(_fit_and_score, fit, judge, places, seed)
            cells.append(Cell(named, [shared, identity, seed], call, local=local))
            fits[cells[-1].key] = Recipe(fit, values, local)
    folder = Store(store, "sweep")
    results, computed = run_cells(cells, folder, n_jobs=n_jobs, progress=progress)
    ranked = tuple(dict.fromkeys([rank_by or metrics[0], *metrics[:2]]))
    return SweepReport(results, computed, ranked, (*settings[0], "scored_on"), folder, fits)


def fit_copy(model: Any, table: Any, seed: int) -> Any:
    """Fit a quiet, seeded copy. Cells must not share the model's checkpoint file."""
    own = {"random_state": seed, "progress": False, "checkpoint": None}
    known = model.get_params(deep=False)
    return finish(clone(model).set_params(**{k: own[k] for k in own if k in known}).fit(table))


def _free_place(place: Any) -> Any:
    return place if place == "exact" else check_device(place, "score_on").simulated()


def _may_cost_money(model: Any) -> bool:
    own = model.get_params(deep=False)
    devices = [value for value in own.values() if isinstance(value, Device)]
    return own.get("kernel") is not None or not all(map(is_free, devices))


def _fit_and_score(fit: Any, judge: Any, places: list[GridValue], seed: int) -> Result:
    model = fit()
    rows = [
        {"scored_on": place.label}
        | judge(model, None if place.value == "exact" else place.value, seed)
        | {"stop_reason": model.stop_reason_}
        for place in places
    ]
    # A k-means model is never stored: its first centres are training rows.
    return Result(rows, model if isinstance(model, Synthesizer) else None)


def _judge_synthesizer(
    real: pd.DataFrame, samples: int, model: Synthesizer, device: Device | None, seed: int
) -> dict[str, Any]:
    scorer, rng = Scorer(real, schema=model.schema_), np.random.default_rng([seed, 1])
    facts: dict[str, Any] = {"qubits": model.ansatz_.num_qubits, "angles": model.ansatz_.num_angles}
    if device is None:
        rows = model.sample(samples, random_state=rng)
    else:
        device, program = model.placed_on(device), model.program()
        bits = device.run(program, model.angles_for(device), samples, random_state=rng).bits[0]
        rows = model.decode(bits, invalid="drop", random_state=rng)
        facts |= {"valid_share": rows.attrs["valid_share"]} | circuit_facts(device, program)
    baseline = score_rows(scorer, shuffle_columns(real, samples, random_state=seed))
    return score_rows(scorer, rows) | _as_baseline(baseline) | facts


def _judge_clusters(
    table: Any, judge: ClusterJudge, model: Any, device: Device | None, seed: int
) -> dict[str, Any]:
    found = model.labels_ if device is None else model.predict(table, device=device)
    baseline = judge.scores(judge.classical(model.n_clusters, seed))
    return judge.scores(found) | _as_baseline(baseline) | {"iterations": model.n_iter_}


def _as_baseline(scores: dict[str, float]) -> dict[str, float]:
    return {f"baseline_{name}": value for name, value in scores.items()}
