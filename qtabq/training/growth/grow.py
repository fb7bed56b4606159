"""Grow a circuit from a table, column by column, keeping each rotation that pays for itself."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.special import entr

from qtabq.ansatz import Ansatz, Register, Rotation
from qtabq.model.given import after_given
from qtabq.model.model import Model
from qtabq.notices import progress_bar
from qtabq.table import Draft, Schema
from qtabq.table.columns.codecs import NumericColumn
from qtabq.table.layouts.grown import coarsened
from qtabq.threads import thread_map
from qtabq.training.growth.column_fit import FittedSplit, fit_column
from qtabq.training.growth.column_order import choose_parents, mutual_information, order_by
from qtabq.training.growth.term_search import Prices
from qtabq.training.growth.variables import Variable, feature_table

_COPIES = 4  # of a row of mean weight, which rounds each weight to a quarter of that
_ENOUGH_ROWS = 60_000  # from here on the rounding averages out without copies
# A pass over the rows costs in proportion to the parents, so short tables can afford more.
_PARENT_CELLS, _FEWEST_PARENTS, _MOST_PARENTS = 150_000, 14, 24
_THREADED_ROWS = 10_000  # shorter tables spend their time in Python, where threads only wait
_LEVELS_OF_A_MEASUREMENT = 4  # with fewer, numbers mostly name groups
_QUANTILES = 8  # give a bin's mean closely enough, even in a long tail
_LEAST_SHRINKAGE = 0.25  # costs an effect at most a quarter of its standard error
_SHRINKAGE_PER_LOAD = 20.0  # holds the AUC of telling members by their scores to about 0.6


def dependence(grown: Model) -> float:
    """Return the nats per row that a grown circuit knows beyond each column's own distribution."""
    log_likelihoods = grown.history["log_likelihood"]
    return float(log_likelihoods.iloc[-1] - log_likelihoods.iloc[0])


def growth_history(log_likelihoods: np.ndarray) -> pd.DataFrame:
    """Per row: of independent columns at step 0, then as each column gains its controls."""
    return pd.DataFrame({"log_likelihood": log_likelihoods}).rename_axis("step").reset_index()


def grow(
    schema: Schema,
    draft: Draft,
    rng: np.random.Generator,
    prices: Prices | None = None,
    *,
    progress: bool = False,
) -> Model:
    """Grow on the draft's rows. Each column's own distribution is fitted whatever the prices.

    The model's schema has its registers in the circuit's order, and may have coarser bins. If
    the draft has `given` columns, their registers come first, as they are and with no rotation:
    see `ConditionalModel`.
    """
    schema, given = after_given(schema, draft.given)
    values, subjects = training_rows(schema, draft, rng)
    variables = [
        replace(_variable(schema, i, rows, subjects), given=i < given)
        for i, rows in enumerate(values.T)
    ]
    information, is_target = mutual_information(variables), target_registers(schema, draft)
    # Labels go first, as they often name the groups within which measurements are simple. A label
    # that is the target goes last, and is fitted as a classifier would be. A measurement keeps its
    # place, as the columns that it explains are hard to fit without it.
    measured = np.array([len(v.values) >= _LEVELS_OF_A_MEASUREMENT for v in variables])
    stages = np.where(measured, 1, 2 * is_target)
    stages[:given] = np.arange(-given, 0)
    order = order_by(information, stages)
    schema, is_target = schema.reordered(order), is_target[order]
    information = information[np.ix_(order, order)]
    spans = Ansatz(schema.registers, ()).spans
    variables = [replace(variables[i], first=s.start) for i, s in zip(order, spans, strict=True)]
    tables = [feature_table(variable) for variable in variables]
    most = np.clip(_PARENT_CELLS // len(values), _FEWEST_PARENTS, _MOST_PARENTS) * (1 + is_target)
    if given:  # summaries of a past are many, and overlap
        most[:given], most[given:] = 0, np.maximum(most[given:], _MOST_PARENTS)
    parents = list(choose_parents(variables, tables, information, most))
    people = draft.rows if draft.subjects is None else len(np.unique(draft.subjects))
    shrinkage = _shrinkage(variables, information, people)

    def fit(index: int) -> list[FittedSplit]:
        linked = list(dict.fromkeys([*np.flatnonzero(is_target[:index]), *parents[index]]))
        others = [variables[i] for i in linked], [tables[i] for i in linked]
        own = np.where(is_target[linked] | is_target[index], 0.0, shrinkage)
        return fit_column(variables[index], *others, subjects, prices or Prices(), own)

    fits: list[list[FittedSplit]] = []
    drawn = range(given, len(order))
    with progress_bar(len(drawn), "column", progress) as bar:
        for found in (thread_map if len(values) >= _THREADED_ROWS else map)(fit, drawn):
            fits.append(found)
            bar.update()
    schema, ansatz, angles = _assemble(schema, draft, given, [s for own in fits for s in own])
    independent = -sum(map(_entropy, variables[given:], schema.registers[given:]))
    gains = [sum(split.gain for split in own) for own in fits]
    return Model(
        schema, ansatz, angles, growth_history(np.cumsum([independent, *gains])), "converged"
    )


def target_registers(schema: Schema, draft: Draft) -> np.ndarray:
    """Mark the registers of the target, or of the columns that a rule computes it from."""
    names = {draft.target, *getattr(draft.derivation(draft.target), "sources", ())} - {None}
    marked = np.zeros(len(schema.registers), bool)
    marked[[field.register for field in schema.fields if field.name in names]] = True
    return marked


def training_rows(
    schema: Schema, draft: Draft, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return register values in random order, and each row's subject if rows can share one.

    A weighted row is repeated in proportion to its weight. Its copies share a subject, so they
    count as evidence only once.
    """
    rows, subjects = rng.permutation(draft.rows), draft.subjects
    if draft.weights is not None:
        ends = draft.weights[rows].cumsum() * np.clip(_ENOUGH_ROWS / draft.rows, 1, _COPIES)
        rows = rng.permuted(rows.repeat(np.diff((ends + rng.random()).astype(int), prepend=0)))
        subjects = np.arange(draft.rows) if subjects is None else subjects
    values = schema.encode_raw(draft.raw)[0].T[:, rows].T
    return values, None if subjects is None else subjects[rows]


def _assemble(
    schema: Schema, draft: Draft, given: int, fits: Sequence[FittedSplit]
) -> tuple[Schema, Ansatz, np.ndarray]:
    """Join the fits into one circuit, without the fine bits that nothing depends on.

    Decoding draws within a bin from the column's own distribution, so such bits add nothing.
    """
    wide = Ansatz(schema.registers, ())
    home, linked = np.array(wide.register_of, int), np.zeros(wide.num_qubits, bool)
    for fit in fits:
        foreign = fit.literals.any(axis=0) & (home[fit.qubits] != home[fit.targets[0]])
        linked[fit.qubits[foreign]] = True
        linked[fit.targets[0]] |= foreign.any()
    needed = [int(np.flatnonzero(linked[span]).max(initial=-1)) + 1 for span in wide.spans]
    needed[:given] = [register.size for register in schema.registers[:given]]
    schema = coarsened(schema, draft, needed)
    kept = np.zeros(wide.num_qubits, bool)
    for span, register in zip(wide.spans, schema.registers, strict=True):
        kept[span[: register.size]] = True
    number = kept.cumsum() - 1
    fits = [
        replace(fit, targets=tuple(number[list(fit.targets)].tolist()), qubits=number[fit.qubits])
        for fit in fits
        if kept[fit.targets[0]]
    ]
    rotations = (rotation for fit in fits for rotation in _rotations(fit))
    ansatz = Ansatz(schema.registers, rotations, borrows=True)
    return schema, ansatz, np.concatenate([np.empty(0), *(fit.angles for fit in fits)])


def _rotations(fit: FittedSplit) -> Iterator[Rotation]:
    ascending = fit.qubits.argsort(stable=True)
    literals = fit.literals[:, ascending]
    terms, places = np.nonzero(literals)
    qubits, values = fit.qubits[ascending][places], literals[terms, places] - 1
    controls = list(zip(qubits.tolist(), values.tolist(), strict=True))
    for start, stop in pairwise(terms.searchsorted(np.arange(len(literals) + 1)).tolist()):
        yield Rotation(fit.kind, fit.targets, tuple(controls[start:stop]))


def _shrinkage(variables: list[Variable], information: np.ndarray, subjects: int) -> float:
    """Shrink covariances the more, the more they would tell who was in the table.

    Fitting them all favours the training rows by about columns^2 / subjects nats. That shows
    against the spread of the rows' log-probabilities, which uneven shares and links make.
    """
    drawn = [variable for variable in variables if not variable.given]
    given = len(variables) - len(drawn)
    uneven = sum(np.log(variable.counts)[variable.levels].var() for variable in drawn)
    linked = np.minimum(2 * np.tril(information)[given:].max(axis=1, initial=0), 1).sum()
    variance = uneven + linked + 1 / subjects
    load = len(drawn) * (len(drawn) + 2 * min(given, _MOST_PARENTS))
    return max(_LEAST_SHRINKAGE, _SHRINKAGE_PER_LOAD * load**2 / subjects**2 / variance)


def _entropy(variable: Variable, register: Register) -> float:
    """Return the entropy of the variable's value in `register`, which may lack its last bits."""
    counts = np.bincount(variable.codes >> variable.register.size - register.size, variable.counts)
    return float(entr(counts / counts.sum()).sum())


def _variable(
    schema: Schema, register: int, rows: np.ndarray, subjects: np.ndarray | None
) -> Variable:
    """Return a register's rows, with a typical number for each of its ordered levels."""
    variable = Variable.of(schema.registers[register], rows, subjects)
    field = next(field for field in schema.fields if field.register == register)
    column, levels = schema.by_name[field.name], field.level_of(variable.codes)
    levels = levels[levels < column.num_levels - column.has_missing]
    if isinstance(column, NumericColumn):
        shares = np.append(0, variable.counts[: len(levels)].cumsum())
        inside = np.linspace(shares[:-1], shares[1:], 2 * _QUANTILES + 1)[1::2] / max(shares[-1], 1)
        # A sentinel's size means nothing, and would outweigh every other number.
        points = column.marginal.points
        usual = points[~np.isin(points, column.scale.sentinels)]
        numbers = column.marginal.quantile(inside).clip(usual[0], usual[-1])
        return replace(variable, values=numbers.mean(axis=0))
    return replace(variable, values=levels.astype(float)) if column.ordered else variable
