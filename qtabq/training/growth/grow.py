"""Grow a circuit from a table, column by column, keeping each rotation that pays for itself."""

from dataclasses import replace

import numpy as np
import pandas as pd

from qtabq.ansatz import Ansatz
from qtabq.exact import ChainEngine, engine_for
from qtabq.model import Model
from qtabq.table import Schema
from qtabq.table.encoding.columns import NumericColumn
from qtabq.threads import thread_map
from qtabq.training.growth.column_fit import FittedSplit, Split, fit_splits, splits_of
from qtabq.training.growth.column_order import mutual_information, order_by
from qtabq.training.growth.controls import Variable
from qtabq.training.growth.probit import Probit, fit_probit, normal_scores
from qtabq.training.growth.split_fit import Parents, Prices
from qtabq.training.progress import progress_bar

MOST_PARENTS = 14
IMAGINED_ROWS = 8_000
IMAGINED_PRICES = Prices(angle=4.0, parent=0.0)
_THREADED_ROWS = 10_000
_OPTIMISM = 3.0  # nats by which a rotation, picked from thousands, flatters a short table
_LEVELS_OF_A_MEASUREMENT = 4


def dependence(grown: Model) -> float:
    """Return the nats per row that a grown circuit knows beyond each column's own distribution."""
    log_likelihoods = grown.history["log_likelihood"]
    return float(log_likelihoods.iloc[-1] - log_likelihoods.iloc[0])


def growth_history(log_likelihoods: np.ndarray) -> pd.DataFrame:
    """Per row: of independent columns at step 0, then as each column gains its controls."""
    return pd.DataFrame({"log_likelihood": log_likelihoods}).rename_axis("step").reset_index()


def grow(
    schema: Schema,
    values: np.ndarray,
    rng: np.random.Generator,
    prices: Prices | None = None,
    *,
    progress: bool = False,
) -> Model:
    """Grow on register `values`. Each column's own distribution is fitted whatever the prices."""
    shuffle = rng.permutation(len(values))
    variables = [
        Variable.of(r, v[shuffle]) for r, v in zip(schema.registers, values.T, strict=True)
    ]
    ranked = np.array([_ranked_levels(schema, i, variable) for i, variable in enumerate(variables)])
    information = mutual_information(variables)
    # Labels go first: they often name the groups within which measurements are simple.
    order = order_by(information, early=ranked < _LEVELS_OF_A_MEASUREMENT)
    schema = schema.reordered(order)
    grower = _Grower(
        Ansatz(schema.registers, ()),
        [variables[i] for i in order],
        ranked[order].tolist(),
        information[np.ix_(order, order)],
        prices or Prices(),
        rng,
    )
    with progress_bar(len(order), "column", progress) as bar:
        # Short tables spend their time in Python, where threads only wait for each other.
        each = thread_map if len(values) >= _THREADED_ROWS else map
        for index, found in enumerate(each(grower.fit_to_rows, range(len(order)))):
            grower.add_register(index, *found)
            bar.update()
    gains = [sum(split.gain for split in fit) for fit in grower.fits]
    independent = -sum(variable.entropy for variable in variables)
    history = growth_history(np.cumsum([independent, *gains]))
    return Model(schema, *grower.circuit(range(len(order))), history, "converged")


def _ranked_levels(schema: Schema, register: int, variable: Variable) -> int:
    """How many of a register's first levels are values in ascending order."""
    field = next(field for field in schema.fields if field.register == register)
    column = schema.by_name[field.name]
    if not isinstance(column, NumericColumn) and not column.ordered:
        return 0
    return int((field.level_of(variable.codes) < column.num_levels - column.has_missing).sum())


class _Grower:
    def __init__(
        self,
        empty: Ansatz,
        variables: list[Variable],
        ranked: list[int],
        information: np.ndarray,
        prices: Prices,
        rng: np.random.Generator,
    ) -> None:
        self.empty, self.variables, self.ranked = empty, variables, ranked
        self.information, self.prices, self.rng = information, prices, rng
        self.fits: list[list[FittedSplit]] = []
        self.scales: list[np.ndarray] = []
        self.imagined: list[Variable] = []
        self.imagined_values = np.zeros((IMAGINED_ROWS, len(variables)), np.int64, "F")

    def fit_to_rows(self, index: int) -> tuple[list[Split], list[FittedSplit]]:
        variable = self.variables[index]
        splits = list(splits_of(variable, self.empty.spans[index].start))
        closest = np.argsort(-self.information[index, :index], kind="stable")[:MOST_PARENTS]
        parents = self._parents(self.variables, closest.tolist())
        return splits, fit_splits(splits, variable.levels, parents, self.prices)

    def add_register(self, index: int, splits: list[Split], fit: list[FittedSplit]) -> None:
        variable, ranked = self.variables[index], self.ranked[index]
        counts = np.bincount(variable.levels)[:ranked]
        scale = normal_scores(counts / counts.sum())
        if index and ranked >= _LEVELS_OF_A_MEASUREMENT and len(variable.levels) < IMAGINED_ROWS:
            rows = np.flatnonzero(variable.levels < ranked)
            probit = fit_probit(variable.levels, rows, self.variables[:index], self.scales)
            scale = probit.scores if probit else scale
            first = sum(split.high > ranked for split in splits)  # "is it missing" comes first
            direct = sum(s.profit - _OPTIMISM * (len(s.angles) - 1) for s in fit[first:])
            if probit and probit.profit > direct:
                fit[first:] = self._learn_from(probit, splits[first:], index)
        self.fits.append(fit)
        self.scales.append(scale)

    def circuit(self, registers: range) -> tuple[Ansatz, np.ndarray]:
        splits = [split for index in registers for split in self.fits[index]]
        rotations = [rotation for split in splits for rotation in split.rotations]
        angles = np.array([angle for split in splits for angle in split.angles])
        return Ansatz(self.empty.registers, rotations), angles

    def _learn_from(self, probit: Probit, splits: list[Split], index: int) -> list[FittedSplit]:
        self._imagine(range(len(self.imagined), index))
        sources = {parent: self.imagined[parent].levels for parent in probit.effects}
        gate = self.prices.gate * IMAGINED_ROWS / len(self.variables[index].levels)
        return fit_splits(
            splits,
            probit.label(sources, self.rng),
            self._parents(self.imagined, list(sources)),
            replace(IMAGINED_PRICES, gate=gate),
        )

    def _parents(self, variables: list[Variable], chosen: list[int]) -> Parents:
        firsts = [self.empty.spans[i].start for i in chosen]
        return Parents.of([variables[i] for i in chosen], firsts, len(variables[0].levels))

    def _imagine(self, registers: range) -> None:
        """Sample more registers of the imagined rows from the circuit so far."""
        ansatz, angles = self.circuit(registers)
        engine = engine_for(ansatz)
        assert isinstance(engine, ChainEngine)
        self.imagined_values = engine.extend(angles, self.imagined_values, registers, self.rng)
        for index in registers:
            real = self.variables[index]
            levels = real.codes.searchsorted(self.imagined_values[:, index], "right") - 1
            self.imagined.append(replace(real, levels=levels.clip(0).astype(np.uint32)))
