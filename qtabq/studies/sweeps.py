"""Fit a model at every setting of a grid, over several seeds, and find the best."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import product
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

import qtabq
from qtabq.arguments import whole_number
from qtabq.display.figures import COLOURS, GREY, Panels, add_legend, name_ticks, panels, plain_label
from qtabq.evaluation import Scorer, shuffle_columns
from qtabq.evaluation.tables import checked_table
from qtabq.hardware import Device, check_device
from qtabq.storage import StrPath
from qtabq.studies.report import StudyReport, direction, title
from qtabq.studies.runner.cells import Cell, Store, fit_copy, run_cells
from qtabq.studies.runner.identity import OWN_SETTINGS, digest
from qtabq.studies.runner.options import (
    GridValue,
    check_cell_count,
    choices,
    listed,
    seed_list,
)
from qtabq.studies.runner.workers import Result, one_thread
from qtabq.studies.scoring import (
    ROW_SCORES,
    ClusterJudge,
    check_model,
    circuit_facts,
    is_free,
    score_rows,
)
from qtabq.synthesis import Synthesizer

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Grid = Mapping[str, Any]

PAPER_GRID: Grid = MappingProxyType(
    {
        "depth": (1, 2, 3, 4),
        "batch_size": (0.1, 0.2),
        "generator_rate": (0.05, 0.1, 0.2),
        "discriminator_rate": (0.05, 0.1, 0.2),
        "generator_loss": ("paper",),
        "epochs": (3000,),
        "patience": (None,),
    }
)
"""Table 2 of the TabularQGAN paper: 72 settings, which it ran at 5 seeds each."""


def expand(model: Any, grid: str | Grid | Sequence[Grid], seeds: int) -> list[dict[str, GridValue]]:
    """Return every setting. Each names all that any of the grids varies."""
    grids = [PAPER_GRID] if grid == "paper" else [grid] if isinstance(grid, Mapping) else grid
    if isinstance(grids, str) or not grids or not all(isinstance(g, Mapping) and g for g in grids):
        raise ValueError(
            "grid must be 'paper', a dict such as {'depth': [1, 2]}, or a list of such dicts; "
            f"got {grid!r}."
        )
    own = model.get_params(deep=False)
    names = list(dict.fromkeys(name for one in grids for name in one))
    allowed = [name for name in own if name not in OWN_SETTINGS]
    for name in names:
        if name not in allowed:
            raise ValueError(
                f"A sweep of {type(model).__name__} cannot vary {name!r}. Choose from {allowed}, "
                "and set the seeds with seeds=."
            )
    axes = [[_axis(name, one.get(name, [own[name]])) for name in names] for one in grids]
    check_cell_count(seeds * sum(math.prod(map(len, one)) for one in axes))
    settings: dict[tuple[str, ...], dict[str, GridValue]] = {}
    labels: dict[tuple[Any, ...], tuple[str, ...]] = {}
    for row in (row for one in axes for row in product(*one)):
        key, label = tuple(c.digest for c in row), tuple(c.label for c in row)
        if labels.setdefault(label, key) != key:
            raise ValueError(
                f"Two different settings are both labelled {label}. Name their values, as in "
                "{'ansatz': {'small': ..., 'large': ...}}."
            )
        settings.setdefault(key, dict(zip(names, row, strict=True)))
    return list(settings.values())


def _axis(name: str, values: Any) -> list[GridValue]:
    if name in ("device", "optimize_for"):
        if isinstance(values, Mapping):
            values = {label: v and check_device(v, name) for label, v in values.items()}
        else:
            values = [v and check_device(v, name) for v in listed(name, values)]
    return choices(name, values)


class _Recipe(NamedTuple):
    """How a cell's model is made. If that `may_cost` money, `fit` is a cached function."""

    fit: Any
    settings: dict[str, Any]
    may_cost: bool


@dataclass(eq=False, repr=False)
class SweepReport(StudyReport):
    """The result of `sweep`.

    Attributes
    ----------
    table : DataFrame
        A row for each setting, seed and device scored on.
    settings : tuple of str
        The columns of `table` that tell settings apart.
    """

    settings: tuple[str, ...]
    _store: Store
    _fits: dict[str, _Recipe]

    @property
    def summary(self) -> pd.DataFrame:
        """Means over seeds, the best setting first."""
        metric = self.metrics[0]
        extras = [f"baseline_{metric}", "valid_share", "two_qubit_gates", "seconds"]
        means = self._averaged(self.settings, extras)
        # A setting that failed at some seeds must not win on its lucky ones.
        order = [-direction(metric) * means[metric].to_numpy(), -means["seeds"].to_numpy()]
        return means.iloc[np.lexsort(order)].reset_index(drop=True)

    @property
    def best_settings(self) -> dict[str, Any]:
        """The grid's values with the best mean over seeds, ready for `set_params`.

        They are judged on the first chip in `score_on`, or exactly if it names none.
        """
        return dict(self._fits[self._best_cell].settings)

    @cached_property
    def best_model(self) -> Any:
        """The best seed's model at `best_settings`: from the store, or else fitted again."""
        if path := self._store.model_path(self._best_cell):
            return qtabq.load(path)
        recipe = self._fits[self._best_cell]
        if recipe.may_cost and not recipe.fit.cache_info().currsize:
            seed = self.table["seed"][self.table["cell"] == self._best_cell].iloc[0]
            raise RuntimeError(
                "The best model is not stored, and to fit it again may spend QPU time. To do so, "
                f"call model.set_params(**report.best_settings, random_state={seed}).fit(table)."
            )
        with one_thread():
            return recipe.fit()

    def plot(
        self, metric: str | None = None, *, by: str | Sequence[str] | None = None, ax: Panels = None
    ) -> "Figure":
        """Draw every fit's score against its settings, in a panel for each.

        Parameters
        ----------
        metric : str, optional
            A numeric column of `table`. By default, the score that ranks the settings.
        by : str or list of str, optional
            The settings to draw. By default, all that vary.
        ax : Axes or list of Axes, optional
            Where to draw, one for each setting. By default, on a new figure.

        Returns
        -------
        Figure
        """
        metric, rows = self._metric(metric), self._succeeded()
        names = (self._varied() or self.settings[:1]) if by is None else listed("by", by)
        if unknown := [name for name in names if name not in self.settings]:
            raise ValueError(f"The sweep has no setting {unknown[0]!r}; it has {self.settings}.")
        figure, axes = panels(len(names), columns=3, size=(3.4, 2.7), ax=ax)
        chips = rows["scored_on"].unique()
        entries: dict[str, Any] = {}
        for panel, name in zip(axes, names, strict=True):
            panel.sharey(axes[0])
            places, values = pd.factorize(rows[name])
            for index, chip in enumerate(chips):
                own, colour = (rows["scored_on"] == chip).to_numpy(), COLOURS[index % len(COLOURS)]
                apart, middle = 0.6 / len(chips), (len(chips) - 1) / 2
                x = places[own] + (0 if name == "scored_on" else (index - middle) * apart)
                jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(x)) * apart
                panel.plot(x + jitter, rows[metric][own], ".", color=colour, alpha=0.35, ms=4)
                spread = rows[metric][own].groupby(x).agg(["mean", "std"])
                label = "" if list(chips) == ["exact"] else f"{plain_label(chip)}: "
                entries[f"{label}mean ± sd of fits (dots)"] = panel.errorbar(
                    spread.index,
                    spread["mean"],
                    spread["std"],
                    fmt="o",
                    color=colour,
                    capsize=3,
                    ms=5,
                )
            if (baseline := f"baseline_{metric}") in rows:
                level = rows[baseline].groupby(places).mean()
                label = "scikit-learn's KMeans" if "silhouette" in rows else "shuffled columns"
                entries[label] = panel.hlines(
                    level, level.index - 0.5, level.index + 0.5, GREY, lw=3, zorder=0
                )
            name_ticks(panel, values)
            panel.set_xlabel(name.replace("_", " "))
        axes[0].set_ylabel(title(metric))
        add_legend(axes, entries, inside=ax is not None)
        return figure

    @cached_property
    def _best_cell(self) -> str:
        best = self._winners().head(1)
        rows = self._succeeded().merge(best[list(self.settings)])
        scores = direction(self.metrics[0]) * rows[self.metrics[0]]
        return rows["cell"][scores.fillna(-np.inf).idxmax()]

    def _winners(self) -> pd.DataFrame:
        """The best row of `summary` for each place scored on: chips as listed, then "exact"."""
        places = sorted(self.table["scored_on"].unique(), key=lambda place: place == "exact")
        best = self.summary.drop_duplicates("scored_on")
        return best.sort_values("scored_on", key=lambda column: column.map(places.index))

    def _varied(self) -> list[str]:
        return [name for name in self.settings if self.table[name].nunique() > 1]

    def _headline(self) -> str:
        metric, summary, lines = self.metrics[0], self.summary, []
        names = [name for name in self._varied() or self.settings if name != "scored_on"]
        for best in self._winners().to_dict("records"):
            rivals = summary[metric][summary["scored_on"] == best["scored_on"]]
            where = "" if self.table["scored_on"].nunique() == 1 else f" on {best['scored_on']}"
            setting = ", ".join(f"{name}={best[name]}" for name in names)
            lines.append(
                f"Best of {len(rivals)} settings{where}: "
                f"{'all tie' if len(rivals) > rivals.nunique() == 1 else setting}, with a mean "
                f"{metric} of {best[metric]:.3f} (classical baseline "
                f"{best[f'baseline_{metric}']:.3f})"
            )
        return ".\n".join(lines)

    def _overview(self) -> dict[str, pd.DataFrame]:
        constant = [name for name in self.settings if name not in self._varied()]
        return {"Means over seeds, best first": self.summary.drop(columns=constant).head(10)}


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
            fits[cells[-1].key] = _Recipe(fit, values, local)
    folder = Store(store, "sweep")
    results, computed = run_cells(cells, folder, n_jobs=n_jobs, progress=progress)
    ranked = tuple(dict.fromkeys([rank_by or metrics[0], *metrics[:2]]))
    return SweepReport(results, computed, ranked, (*settings[0], "scored_on"), folder, fits)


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
