"""What is quantum about a fitted circuit, and whether its rows are any better for it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import DisjointSet
from scipy.special import entr

from qtabq.arguments import RandomState, random_generator, whole_number
from qtabq.display.figures import Panels, add_legend, panels
from qtabq.display.report import BaseReport, Block, Picture, Table
from qtabq.engines.dephasing import dephased_shots
from qtabq.engines.tensor.engine import cut_spectra
from qtabq.evaluation import Scorer, shuffle_columns
from qtabq.model import Model
from qtabq.synthesis import Synthesizer
from qtabq.synthesis.base import model_of
from qtabq.table import Schema
from qtabq.table.frames import TableLike, as_frame, split_columns
from qtabq.table.layouts.codes import pair_information

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ZERO = 1e-12  # a smaller Schmidt value is rounding
_LOST = 1e-3  # of the state's weight, which a classical simulation could drop unnoticed
_PRIOR_ROWS = 0.5  # added to each cell of the classical model, as is usual
_SHOWN_ROWS = 12
_DEPHASED, _TREE = "without interference", "classical tree"


@dataclass(eq=False, repr=False)
class EntanglementReport(BaseReport):
    """The result of `entanglement_report`.

    Attributes
    ----------
    cuts : DataFrame
        A row for each cut along the qubits. `bond_needed` is the bond dimension that the gates
        allow, `bond` the Schmidt rank at the model's angles, and `bond_999` the rank that holds
        99.9% of the state. `entropy` is in bits. The last three are NaN past the engine's limit.
    comparison : DataFrame
        For the circuit and its classical rivals: `parameters`, the mean `log_likelihood` of the
        held-out rows' bins and labels in nats, and the overall `score`.
    against : str
        The rows that the scores are measured against.
    """

    cuts: pd.DataFrame
    comparison: pd.DataFrame
    against: str

    def plot(self, *, ax: Panels = None) -> "Figure":
        """Draw the entropy at each cut, under the logarithm of its bond dimension.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw. By default, on a new figure.

        Returns
        -------
        Figure
        """
        figure, axes = panels(size=(6, 2.8), ax=ax)
        lines = {"log2 of the bond dimension": np.log2(self.cuts["bond_needed"])}
        lines["entropy"] = self.cuts["entropy"]
        entries = {name: axes[0].plot(line, ".-")[0] for name, line in lines.items()}
        axes[0].set(xlabel="cut", ylabel="bits")
        add_legend(axes, entries, inside=ax is not None)
        return figure

    def _headline(self) -> str:
        most = self.cuts[["bond_needed", "entropy"]].max()
        if self.cuts.empty:
            return "The circuit has one site, and so no entanglement"
        if np.isnan(most["entropy"]):
            return (
                f"Bond dimension up to 2^{np.log2(most['bond_needed']):.0f}: too large to contract"
            )
        return (
            f"A matrix product state of bond dimension {self.cuts['bond'].max():.0f} simulates "
            f"this circuit exactly. Its entropy is at most {most['entropy']:.2f} bits"
        )

    def _blocks(self) -> Iterator[Block]:
        yield Picture(self.plot, "the entropy and the bond dimension at each cut")
        yield Table(self.comparison, f"Scores are against {self.against}")
        widest = self.cuts.sort_values(["entropy", "bond_needed"], ascending=False)
        yield Table(widest.head(_SHOWN_ROWS), "The most entangled cuts")


def entanglement_report(
    model: Synthesizer,
    table: TableLike | None = None,
    holdout: TableLike | None = None,
    *,
    n: int = 20_000,
    random_state: RandomState = None,
) -> EntanglementReport:
    """Measure a fitted circuit's entanglement, and compare it with classical models.

    Without interference, the circuit is measured after every gate and keeps its angles. The
    classical tree is a Chow-Liu tree over the same bins and labels. It takes the best links that
    fit within as many parameters as the circuit has, beside each column's own distribution.

    Parameters
    ----------
    model : QuantumSynthesizer or TabularQGAN
        A fitted model.
    table : DataFrame, optional
        The rows that it was fitted to. Without them there is no classical tree, and scores are
        against the circuit's own rows.
    holdout : DataFrame, optional
        Other real rows, on which the likelihoods and scores are measured.
    n : int, default 20,000
        The rows to draw from each model.
    random_state : int or numpy.random.Generator, optional
        Seeds those rows.

    Returns
    -------
    EntanglementReport

    Examples
    --------
    >>> import qtabq
    >>> table = pd.DataFrame({"a": [True, False] * 50, "b": [True, False] * 50})
    >>> model = qtabq.QuantumSynthesizer(ansatz="layered", depth=1, random_state=0).fit(table)
    >>> entanglement_report(model).cuts["entropy"].round(2).tolist()
    [1.0]
    """
    if not isinstance(model, Synthesizer):
        raise TypeError(f"model must be a fitted TabularQGAN or QuantumSynthesizer; got {model!r}.")
    if holdout is not None and table is None:
        raise ValueError("holdout needs the table that the model was fitted to. Pass both.")
    fitted, n, rng = model_of(model), whole_number("n", n), random_generator(random_state)
    assert fitted is not None
    schema, ansatz = fitted.schema, fitted.ansatz
    rows = {"circuit": fitted.rows(n, rng)}
    figures: dict[str, dict[str, float]] = {"circuit": {"parameters": ansatz.num_angles}}
    values = ansatz.to_values(dephased_shots(ansatz, fitted.angles, n, rng))
    figures[_DEPHASED] = {"parameters": ansatz.num_angles}
    if (valid := schema.is_row(values)).any():
        rows[_DEPHASED] = schema.decode(values[valid], rng)
    real, against = fitted.rows(n, rng), "other rows of the circuit"
    if table is None:
        rows["shuffled columns"] = shuffle_columns(rows["circuit"], random_state=rng)
    else:
        real, against = as_frame(table if holdout is None else holdout), "the training rows"
        trained = _levels(schema, _known_values(schema, table))
        tested = None if holdout is None else _known_values(schema, holdout)
        for name, budget in (_TREE, ansatz.num_angles), ("shuffled columns", 0):
            tree = _Tree(trained, [len(field.codes) for field in schema.fields], budget)
            rows[name] = schema.decode(_values(schema, tree.draw(n, rng)), rng)
            figures[name] = {"parameters": tree.parameters}
            if tested is not None:
                figures[name]["log_likelihood"] = tree.logs(_levels(schema, tested)).mean()
        if tested is not None:
            figures["circuit"]["log_likelihood"] = _log_likelihood(fitted, tested)
            against = "the held-out rows"
    scorer = Scorer(real, schema=schema)
    for name, own in rows.items():
        figures.setdefault(name, {})["score"] = scorer.overall_score(own)
    comparison = pd.DataFrame(list(figures.values()), list(figures))
    columns = ["parameters", "log_likelihood", "score"]
    return EntanglementReport(_cuts(fitted), comparison.reindex(columns=columns), against)


def _cuts(model: Model) -> pd.DataFrame:
    names, bits, spectra = cut_spectra(model.ansatz, model.angles)
    measures = [
        (
            (own > _ZERO).sum(),
            (weights[::-1].cumsum() > _LOST).sum(),
            entr(weights).sum() / np.log(2),
        )
        for own in spectra
        for weights in [own**2]
    ]
    sides = pd.DataFrame(
        {"after": names[:-1], "before": names[1:], "bond_needed": np.rint(2**bits)}
    )
    found = pd.DataFrame(measures, columns=["bond", "bond_999", "entropy"], dtype=float)
    return sides.join(found).rename_axis("cut")


def _known_values(schema: Schema, table: TableLike) -> np.ndarray:
    """Encode the rows, but for those with a label that no model here can give."""
    values, unknown = schema.encode_raw(schema.read(split_columns(table, schema.visible)))
    return values[~np.any([np.zeros(len(values), bool), *unknown.values()], axis=0)]


def _log_likelihood(model: Model, values: np.ndarray) -> float:
    valid = model.engine.condition(model.angles, model.schema.row_evidence()).bound
    return float(model.engine.log_probabilities(model.angles, values).mean() - np.log(valid))


def _levels(schema: Schema, values: np.ndarray) -> np.ndarray:
    return np.array([field.level_of(values[:, field.register]) for field in schema.fields])


def _values(schema: Schema, levels: np.ndarray) -> np.ndarray:
    values = np.zeros((levels.shape[1], len(schema.registers)), np.int64)
    for field, own in zip(schema.fields, levels, strict=True):
        values[:, field.register] += field.codes[own] * field.stride
    return values


class _Tree:
    """Each column given at most one other. Links are taken by information for each parameter."""

    def __init__(self, levels: np.ndarray, sizes: list[int], budget: int) -> None:
        free, information = np.array(sizes) - 1, pair_information(levels)
        prices, self.parameters = np.outer(free, free), int(free.sum())
        joined, links = DisjointSet(range(len(sizes))), np.zeros_like(prices, bool)
        for pair in np.argsort(-information / prices.clip(min=1), axis=None, kind="stable"):
            a, b = divmod(int(pair), len(sizes))
            fits = self.parameters + prices[a, b] <= budget
            if information[a, b] > 0 and fits and joined.merge(a, b):
                links[a, b] = links[b, a] = True
                self.parameters += int(prices[a, b])
        self._tables: dict[int, tuple[int, np.ndarray]] = {}  # parents first; a root is its own
        waiting = [(root, root) for root in sorted(map(min, joined.subsets()))]
        for parent, column in waiting:
            given = levels[parent] * (parent != column)
            counts = np.full((sizes[parent], sizes[column]), _PRIOR_ROWS)
            np.add.at(counts, (given, levels[column]), 1)
            counts = counts if parent != column else counts[[0] * len(counts)]
            self._tables[column] = parent, counts / counts.sum(axis=1, keepdims=True)
            waiting += [(column, int(c)) for c in np.flatnonzero(links[column]) if c != parent]

    def logs(self, levels: np.ndarray) -> np.ndarray:
        tables = self._tables.items()
        return np.sum([np.log(own[levels[p], levels[c]]) for c, (p, own) in tables], axis=0)

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        levels = np.zeros((len(self._tables), n), np.int64)
        for column, (parent, own) in self._tables.items():
            edges = own.cumsum(axis=1)[levels[parent], :-1]
            levels[column] = (edges < rng.random((n, 1))).sum(axis=1)
        return levels
