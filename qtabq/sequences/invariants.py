"""What holds in every real history, between a row and what was known before it.

The circuit learns these nearly. Each rule moves the rare draw that breaks it, as a table's own
rules do. Sums, such as counters and running balances, are computed and need no qubits.
"""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from qtabq.sequences.past import ROWS_AFTER, Derived
from qtabq.storage import storable
from qtabq.table import Ordering, Rule
from qtabq.table.columns.codecs import CategoricalColumn, Column, NumericColumn
from qtabq.table.layouts.grown import MAX_ONE_HOT
from qtabq.table.rules.computed import Equation
from qtabq.table.rules.equations import find_exact_sums, summed
from qtabq.table.rules.orderings import find_orderings
from qtabq.table.rules.raw import Raw, numeric_column
from qtabq.table.rules.search import Search, is_informative
from qtabq.table.thresholds import CROWD, MIN_SUBJECTS, Population

Numbers = Mapping[Hashable, NumericColumn]

_EXPECTED_SUBJECTS = 3.0  # where so many are expected, chance leaves none one time in twenty


@storable
@dataclass(frozen=True, eq=False)
class KnownLimit:
    """`target` is at least (`sign` 1) or at most (-1) the known `source`, strictly if `strict`."""

    target: Hashable
    source: Hashable
    sign: int
    strict: bool

    def __str__(self) -> str:
        return f"{'>' if self.sign > 0 else '<'}{'' if self.strict else '='} {self.source}"

    def of(self, raw: Raw, column: Column) -> np.ndarray:
        """Return the nearest value that is allowed; NaN where the source is missing."""
        assert isinstance(column, NumericColumn)
        edge = self.sign * raw[self.source]
        return self.sign * column.scale.grid.up(np.nextafter(edge, np.inf) if self.strict else edge)

    def apply(self, raw: Raw, columns: Mapping[Hashable, Column], rng: np.random.Generator) -> None:
        limit, own = self.of(raw, columns[self.target]), raw[self.target]
        raw[self.target] = np.where(self.sign * own < self.sign * limit, limit, own)


@storable
@dataclass(frozen=True, eq=False)
class Transitions:
    """Keeps a column of few `states` from the moves that no real history makes.

    State j becomes state `moves[i, is_last, j]`, after state i. A first row has i = 0.
    """

    target: Hashable
    states: np.ndarray
    moves: np.ndarray

    def __str__(self) -> str:
        return "only the moves that occur"

    def indices(self, raw: Raw) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        own, last = raw[self.target], raw.get(Derived("last", self.target))
        now, before = (
            self.states.searchsorted(cells).clip(max=len(self.states) - 1)
            for cells in (own, own if last is None else last)
        )
        return before * (last is not None), (raw[ROWS_AFTER] == 0).astype(int), now

    def apply(self, raw: Raw, columns: Mapping[Hashable, Column], rng: np.random.Generator) -> None:
        moved = self.moves[indices := self.indices(raw)]
        raw[self.target] = np.where(moved == indices[2], raw[self.target], self.states[moved])


@storable
@dataclass(frozen=True, eq=False)
class SignedBalance:
    """`target` moves by `amount`, with the sign `signs[i]` in rows whose `kind` is label i."""

    target: Hashable
    amount: Hashable
    kind: Hashable
    signs: np.ndarray

    def __str__(self) -> str:
        return f"= last {self.target} + {self.amount}, signed by {self.kind}"

    def value(self, raw: Raw, columns: Mapping[Hashable, Column]) -> np.ndarray:
        step = self.signs[raw[self.kind]] * raw[self.amount]
        grid = numeric_column(columns, self.target).scale.grid
        return grid.nearest(raw[Derived("last", self.target)] + step)

    def apply(self, raw: Raw, columns: Mapping[Hashable, Column], rng: np.random.Generator) -> None:
        """Where an amount is too large for the balance's range, give it the other sign."""
        kinds = columns[self.kind]
        assert isinstance(kinds, CategoricalColumn)
        opposite = ((self.signs != self.signs[:, None]) * kinds.shares).argmax(axis=1)
        turned = raw | {self.kind: opposite[raw[self.kind]]}
        own, other = (np.abs(_excess(self, rows, columns)) for rows in (raw, turned))
        raw[self.kind] = np.where(other < own, turned[self.kind], raw[self.kind])
        total = self.value(raw, columns)
        raw[self.target] = np.where(np.isnan(total), raw[self.target], total)


@storable
@dataclass(frozen=True, eq=False)
class Affordable:
    """Shrinks the amount `target` where it would carry a running `balance` out of its range.

    The amount keeps its sign, and stays among its own column's values.
    """

    target: Hashable
    balance: Equation | SignedBalance

    def __str__(self) -> str:
        return f"keeps {self.balance.target} in range"

    def apply(self, raw: Raw, columns: Mapping[Hashable, Column], rng: np.random.Generator) -> None:
        column, amounts = numeric_column(columns, self.target), raw[self.target]
        without = self.balance.value(raw | {self.target: 0 * amounts}, columns)
        pushes = self.balance.value(raw, columns) - without
        excess = _excess(self.balance, raw, columns)
        rows = np.flatnonzero(excess * pushes > 0)
        most = amounts[rows] * (1 - excess[rows] / pushes[rows]).clip(0)
        # Any of the column's values that fit, as the largest would pile balances up at their end.
        grid, marginal = column.scale.grid, column.marginal
        low, high = np.sort([0 * most, np.sign(most) * grid.down(np.abs(most))], axis=0)
        shares = rng.uniform(*marginal.share_below(np.array([low, np.nextafter(high, np.inf)])))
        raw[self.target] = amounts.copy()
        raw[self.target][rows] = grid.nearest(marginal.quantile(shares))


def _excess(
    balance: Equation | SignedBalance, raw: Raw, columns: Mapping[Hashable, Column]
) -> np.ndarray:
    """Return how far a balance goes past its range, or past its last value if that is outside."""
    low, high = numeric_column(columns, balance.target).bounds
    total, last = balance.value(raw, columns), raw[Derived("last", balance.target)]
    return total - total.clip(np.fmin(low, last), np.fmax(high, last))


def in_range(balance: Equation | SignedBalance, drawn: Collection[Hashable]) -> list[Affordable]:
    """Return the rules for those amounts of a running balance that are `drawn`."""
    if isinstance(balance, SignedBalance):
        return [Affordable(balance.amount, balance)]
    runs = Derived("last", balance.target) in balance.sources
    return [Affordable(name, balance) for name in balance.sources if runs and name in drawn]


Invariant = Affordable | Equation | KnownLimit | SignedBalance | Transitions


def find_limits(
    drawn: Numbers, known: Numbers, raw: Raw, population: Population
) -> list[KnownLimit]:
    """Find the orderings between a drawn number and a known one."""
    if not drawn or not known:
        return []
    return [
        KnownLimit(name, order.other(name), order.sign(name), order.strict)
        for order in find_orderings(Search.among({**drawn, **known}, raw, population))
        for name in order.names
        if name in drawn and order.other(name) not in drawn and not order.slack
    ]


def declared_limit(
    rule: Rule, known: Mapping[Hashable, Hashable], raw: Raw, check: bool
) -> KnownLimit:
    """Turn a rule on a `known` column into a limit. `known` has the names of those in `raw`."""
    if not isinstance(rule, Ordering):
        raise ValueError(
            f"{rule} joins the time, or a column that is fixed within a history, to other columns. "
            "Only an Ordering can. Leave it out: sums that hold in every row are found."
        )
    low, high = (known.get(name, name) for name in rule.names)
    if check and (broken := raw[low] > raw[high]).any():
        raise ValueError(f"{rule} is broken in {broken.sum():,} rows. Mend or drop those rows.")
    # Of the time and a parent's column, the time is the one that is drawn.
    is_high = isinstance(low, Derived) or (rule.lower in known and not isinstance(high, Derived))
    strict = bool((raw[low] < raw[high]).any() and not (raw[low] >= raw[high]).any())
    return KnownLimit(high, low, 1, strict) if is_high else KnownLimit(low, high, -1, strict)


def _sums(terms: Numbers, fixed: Numbers, raw: Raw, population: Population) -> list[Equation]:
    find_exact_sums(search := Search.among(terms, raw, population, fixed))
    return search.equations


def find_totals(drawn: Numbers, known: Numbers, raw: Raw, population: Population) -> list[Equation]:
    """Find the drawn numbers that are sums of known ones, such as an age or a row's number."""
    totals = []
    for name, column in drawn.items():
        # One at a time, as several columns may follow from the same known one.
        totals += _sums({**known, name: column}, known, raw, population)
    return totals


def find_running_totals(
    drawn: Numbers, known: Numbers, raw: Raw, population: Population
) -> Iterator[Equation]:
    """Find counters, running balances, and copies of a column of the row before."""
    steps, raw = {}, dict(raw)
    lagged = {name: c for name, c in {**drawn, **known}.items() if Derived("last", name) in raw}
    for name, column in drawn.items():
        raw[name] = column.scale.grid.nearest(raw[name])
        step = column.scale.grid.nearest(raw[name] - raw[Derived("last", name)])
        sizes = np.unique(step[~np.isnan(step)])
        if source := lagged_source(name, lagged, raw):
            yield replace(summed(name, {source: 1}), missing="drawn")
        elif len(sizes) == 1 and population.count(~np.isnan(step)) >= CROWD:
            yield replace(summed(name, {Derived("last", name): 1}, sizes[0]), missing="drawn")
        else:
            key = Derived("step", name)
            steps[key], raw[key] = replace(column, name=key), step
    terms = {**known, **drawn}
    computed: set[Hashable] = set()
    for total in _sums(terms | steps, terms, raw, population):
        name = total.target.column  # type: ignore[attr-defined]
        if steps.keys().isdisjoint(total.sources) and {name, *computed}.isdisjoint(total.sources):
            computed.add(name)
            yield total.restated(name, {Derived("last", name): 1} | total.terms)


def find_signed_balances(
    drawn: Numbers, kinds: Sequence[CategoricalColumn], raw: Raw
) -> Iterator[SignedBalance]:
    """Find the balances whose step is an amount, to which a label such as "debit" gives a sign."""
    for (name, column), amount in product(drawn.items(), drawn):
        step = raw[name] - raw[Derived("last", name)]
        rows = np.flatnonzero(np.abs(step) + np.abs(raw[amount]) > 0)
        step, size = column.scale.grid.nearest(step[rows]), raw[amount][rows]
        if amount == name or not len(rows) or not np.allclose(np.abs(step), np.abs(size), atol=0):
            continue
        for kind in kinds if is_informative([size], 2, len(drawn)) else ():
            labels, signs = raw[kind.name][rows], np.ones(len(kind.labels))
            signs[labels] = np.sign(step * size)
            if np.ptp(signs) and (signs[labels] == np.sign(step * size)).all():
                yield SignedBalance(name, amount, kind.name, signs)
                break


def lagged_source(name: Hashable, among: Numbers, raw: Raw) -> Derived | None:
    """Return the other column whose value in the row before is always this one's."""
    for source in (Derived("last", other) for other in among if other != name):
        both = ~np.isnan(raw[name] + raw[source])
        equal = (raw[name] == raw[source])[both].all() and 2 * both.sum() > len(both)
        if equal and is_informative([raw[name][both]], 1, len(among)):
            return source
    return None


def find_transitions(column: Column, raw: Raw, population: Population) -> Iterator[Transitions]:
    """Find states that are never left, never follow one another, or only end a history."""
    if not isinstance(column, NumericColumn):
        states = np.arange(len(column.labels))
    elif column.marginal.is_discrete:
        states = np.append(column.marginal.points, [np.nan] * column.has_missing)
    else:
        return
    if not 1 < (size := len(states)) <= MAX_ONE_HOT:
        return
    rule = Transitions(column.name, states, np.empty(0))
    before, is_last, now = rule.indices(raw)
    follows, ends = (
        population.holders(context * size + now, count * size).reshape(count, size)
        for context, count in ((before, size), (is_last, 2))
    )
    allowed = _possible(follows)[:, None] & _possible(ends)[None]
    if not allowed.all():
        usual = ((follows + 1)[:, None] * (ends + 1)[None] * allowed).argmax(axis=2, keepdims=True)
        kept = allowed | ~allowed.any(axis=2, keepdims=True)
        yield replace(rule, moves=np.where(kept, np.arange(size), usual))


def _possible(holders: np.ndarray) -> np.ndarray:
    """Rule out a cell that no subject has, if chance would have filled it.

    A row with no rare cell is unlikely to hide an unseen one, so its empty cells count together.
    """
    empty = holders == 0
    expected = np.outer(holders.sum(axis=1), holders.sum(axis=0)) / holders.sum() * empty
    closed = (empty | (holders >= MIN_SUBJECTS)).all(axis=1, keepdims=True)
    evidence = np.where(closed, expected.sum(axis=1, keepdims=True), expected)
    return ~empty | (evidence < _EXPECTED_SUBJECTS)
