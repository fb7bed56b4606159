"""Try a few settings on a sample of the rows, fit the best, and show the evidence."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from qtabq.arguments import RandomState, random_generator, whole_number
from qtabq.clustering.choosing.likelihood import Yardstick
from qtabq.clustering.estimator import QuantumKMeans, solve
from qtabq.clustering.features import FeatureSpace, FrameOrArray, read_table_like
from qtabq.clustering.features.space import SCALINGS
from qtabq.clustering.problem import Problem, Settings
from qtabq.display.figures import add_legend, panels
from qtabq.display.report import BaseReport, Block, Picture, Table
from qtabq.table.thresholds import MIN_SUBJECTS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_METHOD = ["algorithm", "encoding", "distance"]
_SHOWN = 8  # the leading candidates; the rest are folded away

_USUAL_COUNTS = range(2, 9)
_SAMPLE_ROWS = 2_000  # enough to rank the candidates
_MAX_STARTS, _ROWS_IN_ALL_STARTS = 10, 6_000  # so that a candidate takes a tenth of a second
_METHODS = (
    {"algorithm": "lloyd", "encoding": "angle", "distance": "bures"},
    {"algorithm": "lloyd", "encoding": "amplitude", "distance": "bures"},
    {"algorithm": "lloyd", "encoding": "hybrid", "distance": "weighted"},
    {"algorithm": "kernel", "encoding": "angle", "distance": "bures"},
)
# Nats per row by which another method must beat the plain one, which is the best on average.
_HANDICAP = 0.03
# Parts count as separate if the last cut costs under this share of one more. In a cloud of rows
# the share is near 1.
_SEPARATED = 0.5
# Separate parts are curved if more than this share of rows is nearer to another part's mean.
_MISPLACED = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class ClusteringChoice(BaseReport):
    """The result of `choose_clustering`. Print it, show it in a notebook, or call `plot`.

    Attributes
    ----------
    model : QuantumKMeans
        The chosen candidate, fitted to the whole table.
    table : pandas.DataFrame
        Each candidate's settings; its `gain` in log-likelihood per row over a single cluster; its
        `score`, which is the gain less the price of its clusters and its method; whether it found
        `curved` parts that centres miss; and whether it was `chosen`.
    rows : int
        The number of rows that the candidates were fitted to.
    """

    model: QuantumKMeans
    table: pd.DataFrame
    rows: int

    def plot(self, *, ax: Any = None) -> "Figure":
        """Draw each method's score against the number of clusters, and ring the chosen one.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw.

        Returns
        -------
        matplotlib.figure.Figure
        """
        figure, (axes,) = panels(size=(7, 4), ax=ax)
        counts, entries = sorted(set(self.table["n_clusters"])), {}
        methods = self.table.groupby(_METHOD, sort=False)
        # With one number of clusters the methods stand side by side.
        x = self.table["n_clusters"] if len(counts) > 1 else methods.ngroup()
        for index, (method, own) in enumerate(methods):
            for scaling, line in own.groupby("scaling"):
                style = "o-" if scaling == "minmax" else "s--"
                (entries[", ".join([*method, str(scaling)])],) = axes.plot(
                    x[line.index], line["score"], style, color=f"C{index}", ms=4, lw=1
                )
        chosen = self.table["chosen"]
        (entries["chosen"],) = axes.plot(
            x[chosen], self.table["score"][chosen], "ko", ms=13, mfc="none"
        )
        axes.set_xticks(counts if len(counts) > 1 else [])
        axes.set_xlabel("clusters" if len(counts) > 1 else f"methods, with {counts[0]} clusters")
        axes.set_ylabel("score (nats per row above one cluster)")
        add_legend([axes], entries, inside=ax is not None)
        return figure

    def _headline(self) -> str:
        model = self.model
        settings = ", ".join(f"{name}={getattr(model, name)!r}" for name in ("scaling", *_METHOD))
        return f"Chose {model.n_clusters} clusters, with {settings}"

    def _blocks(self) -> Iterator[Block]:
        ranked = self.table.sort_values(["chosen", "score"], ascending=False)
        best, reason = ranked.iloc[0], "It has the highest score."
        if best["curved"]:
            reason = "It found curved parts, which centres cannot represent."
        elif best["score"] <= 0:
            reason += " A single cluster describes the table as well, so these clusters overlap."
        yield f"Compared {len(ranked)} candidates on {self.rows:,} rows. {reason}"
        ranked = ranked.drop(columns="chosen")
        yield Table(ranked.head(_SHOWN), "The leading candidates", index=False)
        yield Table(ranked.iloc[_SHOWN:], "The others", index=False, folded=True)
        yield Picture(self.plot, "Score of each candidate")


def choose_clustering(
    X: Any,
    n_clusters: int | Iterable[int] | None = None,
    *,
    random_state: RandomState = None,
    **settings: Any,
) -> ClusteringChoice:
    """Choose the number of clusters, the scaling, the encoding and the algorithm, without labels.

    Candidates are fitted exactly to at most 2,000 rows. If kernel k-means finds curved parts that
    centres miss, it wins. Otherwise the candidate that describes the table best does, by its
    classification likelihood less a price for each cluster.

    Parameters
    ----------
    X : DataFrame or array-like
        The table.
    n_clusters : int or iterable of int, optional
        The number of clusters, or the numbers to try. By default 2 to 8.
    random_state : int or numpy.random.Generator, optional
        Seeds the sample and the fits.
    **settings
        Arguments of `QuantumKMeans` to hold fixed, such as ``scaling="rank"`` or ``columns=``.

    Returns
    -------
    ClusteringChoice
        The `model`, fitted to the whole table, and the `table` and `plot` of the evidence.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> rows, _ = make_blobs(120, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    >>> choose_clustering(rows, range(2, 5), random_state=0).model.n_clusters
    3
    """
    if settings.get("device") is not None:
        raise ValueError(
            "choose_clustering makes dozens of fits, so it takes no device. Choose exactly, and "
            "then call choice.model.set_params(device=...).fit(X)."
        )
    table, rng = read_table_like(X), random_generator(random_state)
    seed = int(random_state) if isinstance(random_state, Integral) else int(rng.integers(2**31))
    sample = np.sort(rng.permutation(len(table))[:_SAMPLE_ROWS])
    counts, methods = _counts(n_clusters, len(sample)), _methods(settings)
    template = QuantumKMeans(**settings, random_state=seed).get_params(deep=False)
    evidence = pd.DataFrame(_trials(table, sample, template, counts, methods))
    evidence["chosen"] = evidence.index == _best(evidence)
    (best,) = evidence.loc[evidence["chosen"], ["n_clusters", *methods[0]]].to_dict("records")
    model = QuantumKMeans(**template | best).fit(table)
    return ClusteringChoice(model, evidence, len(sample))


def _counts(n_clusters: int | Iterable[int] | None, rows: int) -> list[int]:
    if n_clusters is None:
        return [count for count in _USUAL_COUNTS if count == 2 or count * MIN_SUBJECTS <= rows]
    given = list(n_clusters) if isinstance(n_clusters, Iterable) else [n_clusters]
    counts = sorted({whole_number("n_clusters", count) for count in given})
    if not counts or counts[-1] > rows:
        raise ValueError(f"n_clusters needs numbers from 1 to {rows}; got {n_clusters!r}.")
    return counts


def _methods(fixed: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the distinct methods that agree with what the user has fixed."""
    chosen = {name: fixed[name] for name in ("scaling", *_METHODS[0]) if name in fixed}
    methods = [{"scaling": name} | method | chosen for name, method in product(SCALINGS, _METHODS)]
    if not chosen.keys() & {"scaling", "algorithm"}:
        # Ranks close real spaces between rows, and open false ones between repeated values.
        methods = [m for m in methods if (m["scaling"], m["algorithm"]) != ("rank", "kernel")]
    return [method for index, method in enumerate(methods) if method not in methods[:index]]


def _trials(
    table: FrameOrArray,
    sample: np.ndarray,
    template: dict[str, Any],
    counts: list[int],
    methods: list[dict[str, Any]],
) -> list[dict[str, Any]]:
    """Fit and score every candidate that the table and the fixed settings allow."""
    weights, refusals, lines = np.ones(len(sample)), [], []
    template = template | {"n_clusters": counts[0]}
    Settings(**template)  # so that a bad setting is not passed over
    space, rows = FeatureSpace.fit(table, np.ones(len(table)), "minmax", template["columns"])
    features = {"minmax": (space, rows[sample])}
    codes = [positions[sample] for positions in space.read(table)[1]]
    yardstick = Yardstick(rows[sample, : len(space.numbers)], codes)
    if any(method["scaling"] == "rank" for method in methods):
        space, rows = FeatureSpace.fit(table, np.ones(len(table)), "rank", template["columns"])
        features["rank"] = space, rows[sample]
    starts = template["n_init"] or min(_MAX_STARTS, _ROWS_IN_ALL_STARTS // len(sample))
    by_lloyd = [method for method in methods if method["algorithm"] == "lloyd"]
    if by_lloyd and codes:  # any combination of labels would pass for a separate part
        methods = by_lloyd
    for count, method in product(counts, methods):
        try:
            settings = Settings(**template | method | {"n_clusters": count, "n_init": starts})
            problem = Problem.from_features(settings, *features[settings.scaling], weights)
        except ValueError as refusal:  # such as amplitudes of a single column
            refusals.append(refusal)
            continue
        separate = problem.cut_ratio < _SEPARATED
        if settings.algorithm == "kernel" and not separate and by_lloyd:
            continue  # where clusters touch, a kernel finds what centres find
        found = solve(problem)
        gain, plain = yardstick.gain(found.labels), method.items() >= _METHODS[0].items()
        score = gain - yardstick.price * (count - 1) - _HANDICAP * (not plain)
        by_centres = cdist(problem.rows, found.centres, "sqeuclidean").argmin(axis=1)
        curved = separate and np.mean(by_centres != found.labels) > _MISPLACED
        lines.append(
            {"n_clusters": count} | method | {"gain": gain, "score": score, "curved": curved}
        )
    if not lines:
        raise refusals[0]
    return lines


def _best(evidence: pd.DataFrame) -> int:
    """Return the candidate of the highest score, unless the table has curved parts.

    Gaussians describe those badly. Any further parts are their pieces, so the fewest win.
    """
    if evidence["curved"].any():
        return int(evidence["n_clusters"][evidence["curved"]].idxmin())
    return int(evidence["score"].idxmax())
