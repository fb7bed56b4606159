"""Fit a `ChildModel`: read the rows once, and grow one circuit for first rows and one for later."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from qtabq.model.given import ConditionalModel
from qtabq.sequences.changes import Change, Offset, Repeat, Residual, choose_changes, fresh_rows
from qtabq.sequences.children import ChildModel, Histories, Step, Timeline, check_times
from qtabq.sequences.clock import fit_clock
from qtabq.sequences.forecasts import LinearForecast, fit_forecast
from qtabq.sequences.invariants import (
    Invariant,
    SignedBalance,
    declared_limit,
    find_limits,
    find_running_totals,
    find_signed_balances,
    find_totals,
    find_transitions,
    in_range,
    lagged_source,
)
from qtabq.sequences.past import (
    ELAPSED,
    GAP,
    LENGTH,
    ROOM,
    ROWS_AFTER,
    ROWS_BEFORE,
    Derived,
    Past,
    joined,
    label_bits,
    smoothed,
    take,
)
from qtabq.table import (
    Categorical,
    ColumnSpec,
    Draft,
    Identifier,
    Numeric,
    Rule,
    Schema,
    Unique,
    grown_layout,
    infer,
)
from qtabq.table.columns.calendars import Calendar
from qtabq.table.columns.codecs import CategoricalColumn, Column, NumericColumn
from qtabq.table.columns.fitting import fit_numeric
from qtabq.table.columns.kinds import find_scale
from qtabq.table.columns.scales import Grid, NumberStyle, Scale
from qtabq.table.layouts.grown import MAX_ONE_HOT
from qtabq.table.rules.computed import Equation
from qtabq.table.rules.constraints import Gap, Key, Within
from qtabq.table.rules.equations import summed
from qtabq.table.rules.raw import Raw
from qtabq.table.rules.relations import Relation
from qtabq.table.thresholds import Population
from qtabq.training.bounds import Bounds
from qtabq.training.growth.gate_budget import grow_within
from qtabq.training.growth.term_search import Prices

_MOST_ROWS = 150_000  # of later rows; no split of a circuit is fitted to half as many
_ROWS_FOR_BINS = 10_000  # a given number is never drawn, so its bins need not be exact
# Shared among the subjects: that brings a panel of 250 to a membership AUC of about 0.6.
_NATS_FOR_PRIVACY, _MOST_EXTRA_NATS = 1_000.0, 5.0
_KEY, _UNSEEN = Derived("subject"), 1e-9


def fit_children(
    rows: pd.DataFrame,
    parent_of_row: np.ndarray,
    parents: pd.DataFrame,
    rng: np.random.Generator,
    *,
    time: Hashable = None,
    columns: Mapping[Hashable, ColumnSpec] | None = None,
    rules: Sequence[Rule] | None = None,
    parent_columns: Mapping[Hashable, ColumnSpec] | None = None,
    subjects: np.ndarray | None = None,
    private: bool = True,
    detect_rules: bool = True,
    check_rules: bool = True,
    bounds: Bounds = Bounds(),  # noqa: B008
    progress: bool = False,
    on_draft: Callable[[Draft], None] = lambda draft: None,
) -> ChildModel:
    """Learn each parent's `rows`, in the order of `time` or else as they stand.

    Row i belongs to the parent at position `parent_of_row[i]`. `subjects` numbers the person of
    each parent, by default the parent itself. `columns` and `rules` are for `rows`, and
    `parent_columns` for `parents`. Neither frame has keys. `on_draft` sees what was inferred.
    The other options are those of `infer`.
    """
    subjects = np.arange(len(parents)) if subjects is None else np.asarray(subjects)
    refuse_unique(rules)
    known: dict[Hashable, Hashable] = {
        name: Derived("parent", name) for name in parents if name not in rows
    }
    known |= {} if time is None else {time: time}
    across = [rule for rule in rules or () if not known.keys().isdisjoint(rule.names)]
    within = [rule for rule in rules or () if rule not in across]
    # Once declared, the time is never taken for a key or computed by a rule.
    numbers: dict[Hashable, ColumnSpec] = {
        name: Numeric() for rule in across for name in rule.names
    }
    if time is not None:
        numbers[time] = _time_spec(rows[time], (columns or {}).get(time))
    specs = {name: spec for name, spec in numbers.items() if name in rows} | dict(columns or {})
    options = {"private": private, "detect_rules": detect_rules, "check_rules": check_rules}
    draft = infer_by_subject(rows, specs, within, subjects[parent_of_row], **options)
    check_times(rows, draft.raw, time)
    on_draft(draft)
    histories = Histories.of(draft.raw, parent_of_row, len(parents), time)
    everyone = Population(private, subjects[histories.parent_of_row])

    specs = {name: spec for name, spec in numbers.items() if name not in rows}
    given, parents_raw = _parents(parents, specs | dict(parent_columns or {}), subjects, private)
    wide = histories.raw | take(parents_raw, histories.parent_of_row)
    limits = [declared_limit(rule, known, wide, check_rules) for rule in across]
    past, timeline = _past(draft, histories, given, wide, time, everyone, detect_rules)
    on_time = [limit for limit in limits if limit.target == time]
    timeline = replace(timeline, limits=(*timeline.limits, *on_time))

    steps: list[Step] = []
    for places, raw, actual in _training_rows(past, timeline, histories, parents_raw, rng):
        population = everyone[places]
        if not steps or population.count(places >= 0) >= population.needed():
            fit = _StepFit(draft, past, population, histories.order[places], not steps, rng)
            invariants = fit.invariants(raw | actual) if detect_rules else []
            invariants += [limit for limit in limits if limit not in on_time]
            steps.append(fit.step(raw, invariants, bounds, progress))
    return ChildModel(past, timeline, *steps)


def refuse_unique(rules: Sequence[Rule] | None) -> None:
    if unique := [rule for rule in rules or () if isinstance(rule, Unique)]:
        raise ValueError(
            f"{unique[0]} cannot be kept across histories. Leave it out: if no real history has "
            "two rows at one time, no synthetic one has."
        )


def prices_for(subjects: int, private: bool) -> Prices:
    """Ask more of a rotation where subjects are few.

    Each rotation favours the training subjects a little, and a history adds that up over all its
    rows and three circuits. At the usual price, a small panel's scores would tell who was in it.
    """
    return Prices(Prices.angle + private * min(_NATS_FOR_PRIVACY / subjects, _MOST_EXTRA_NATS))


def _time_spec(times: pd.Series, spec: ColumnSpec | None) -> ColumnSpec:
    if getattr(times.dtype, "ordered", False) or getattr(spec, "order", None) is not None:
        return Categorical()
    unpacked = times.astype(object) if times.dtype == "category" else times
    if not isinstance(spec, Numeric | None) or find_scale(unpacked) is None:
        raise ValueError(
            f"Column {times.name!r} is the time, but its values, such as {times.iloc[0]!r}, have "
            "no order. Give numbers or dates, or list its labels in Categorical(order=...)."
        )
    return Numeric()


def infer_by_subject(
    table: pd.DataFrame,
    specs: Mapping[Hashable, ColumnSpec] | None,
    rules: Sequence[Rule] | None,
    subjects: np.ndarray,
    **options: bool,
) -> Draft:
    """Infer a table whose rows belong to `subjects`."""
    keyed = table.copy(deep=False)
    keyed[_KEY] = subjects
    draft = infer(keyed, {**(specs or {}), _KEY: Identifier()}, rules, subject=[_KEY], **options)
    del draft.columns[_KEY], draft.raw[_KEY]
    return draft


def _parents(
    parents: pd.DataFrame,
    specs: Mapping[Hashable, ColumnSpec] | None,
    subjects: np.ndarray,
    private: bool,
) -> tuple[tuple[Column, ...], Raw]:
    """Return the parents' columns and raw values, under names that no child's column has."""
    if not parents.shape[1]:
        return (), {}
    draft = infer_by_subject(parents, specs, None, subjects, private=private, detect_rules=False)
    columns = tuple(replace(c, name=Derived("parent", name)) for name, c in draft.columns.items())
    return columns, {Derived("parent", name): raw for name, raw in draft.raw.items()}


def _past(
    draft: Draft,
    histories: Histories,
    parents: tuple[Column, ...],
    wide: Raw,
    time: Hashable,
    everyone: Population,
    detect_rules: bool,
) -> tuple[Past, Timeline]:
    """Choose what is tracked, and fit the clock. `wide` has the parents' columns too."""
    columns, raw = dict(draft.columns), histories.raw
    tracked = [c for name, c in columns.items() if name != time and not draft.derivation(name)]
    table = Schema(tuple(columns.values()), draft.rules, (), ())
    goes_on = np.diff(histories.parent_of_row, append=-1) == 0
    for place, column in enumerate(tracked):
        cells = table.modelled(column, raw)
        tracked[place] = smoothed(column, cells[goes_on], np.roll(cells, -1)[goes_on])
    if time is None:
        table = Schema(tuple(columns.values()), _row_rules(draft, time), (), (), draft.level_names)
        return Past(table, parents, tuple(tracked), None, None), Timeline()
    assert histories.later is not None
    timeline = Timeline()
    if isinstance(column := columns[time], NumericColumn):
        # The clock sets the time, whatever offset or other rule the table has found for it.
        column = columns[time] = fit_numeric(time, column.scale, raw[time], everyone)
        if detect_rules:
            pairs = {Derived("last", name): cells[goes_on] for name, cells in raw.items()}
            follows = lagged_source(
                time, _numbers(tracked), pairs | {time: histories.later[goes_on]}
            )
            limits = find_limits({time: column}, _numbers(parents), wide, everyone)
            timeline = Timeline(tuple(limits), follows and follows.column)
    own = [rule for rule in draft.rules if rule.target == time]
    monthly = next((rule for rule in own if isinstance(rule, Calendar) and rule.day), None)
    ties = bool((histories.later == raw[time]).any())
    clock = fit_clock(column, raw[time], ties, everyone, monthly, listed=timeline.follows is None)
    gaps = clock.gap(raw[time], histories.later)
    tracked.append(_number_column(GAP, gaps, clock.gap_grid, everyone))
    table = Schema(tuple(columns.values()), _row_rules(draft, time), (), (), draft.level_names)
    return Past(table, parents, tuple(tracked), time, clock), timeline


def _row_rules(draft: Draft, time: Hashable) -> tuple[Relation, ...]:
    """Return the rules that act on one row, and leave its time alone."""
    return tuple(
        replace(rule, moved=()) if isinstance(rule, Equation) and time in rule.moved else rule
        for rule in draft.rules
        if rule.target != time
        and not isinstance(rule, Key)
        and not (isinstance(rule, Within) and time in rule.sources)
    )


def _training_rows(
    past: Past, timeline: Timeline, histories: Histories, parents: Raw, rng: np.random.Generator
) -> list[tuple[np.ndarray, Raw, Raw]]:
    """Return the first rows, and any later ones: their places, as modelled, and as they are."""
    known = timeline.start(past, parents, histories.lengths)
    share = _MOST_ROWS / len(histories.order)
    steps: list[Raw] = []
    for rows, before, row in histories.replay(past, known):
        kept = rng.random(len(rows)) < share if steps and share < 1 else slice(None)
        steps.append(take(before | row | {_KEY: rows}, kept))
    parts = [steps[0], *([joined(steps[1:])] if steps[1:] else [])]
    return [(places := raw.pop(_KEY), raw, take(histories.raw, places)) for raw in parts]


@dataclass(frozen=True, eq=False)
class _StepFit:
    """Fits the step of first rows, or of later ones. Rows come with what was known before them.

    `rows` has their places in the `draft`.
    """

    draft: Draft
    past: Past
    population: Population
    rows: np.ndarray
    is_first: bool
    rng: np.random.Generator

    def invariants(self, raw: Raw) -> list[Invariant]:
        past, population = self.past, self.population
        columns = [column for column in past.tracked if column.name != GAP]
        drawn, known = _numbers(columns), self._known_numbers()
        counters = _numbers([self._plain(key, raw, Grid(1.0)) for key in (ROWS_BEFORE, ROWS_AFTER)])
        totals = find_totals(drawn, known | counters, raw, population)
        if self.is_first:  # an offset would blur a start that all share, such as zero
            starts = {name: np.unique(raw[name]) for name in drawn}
            totals += [
                summed(name, {ROWS_BEFORE: 1}, float(cells[0]))
                for name, cells in starts.items()
                if len(cells) == 1 and not np.isnan(cells[0])
            ]
        drawn = {name: c for name, c in drawn.items() if name not in {t.target for t in totals}}
        # To push an offset outwards would tear it from its source, whose own limit nearly does it.
        outwards = {(rule.target, rule.sign) for rule in past.table.rules if isinstance(rule, Gap)}
        limits = find_limits(drawn, known, raw, population)
        limits = [limit for limit in limits if (limit.target, limit.sign) not in outwards]
        balances: list[SignedBalance] = []
        if not self.is_first:
            kinds = [c for c in past.table.columns if isinstance(c, CategoricalColumn)]
            balances += find_signed_balances(drawn, kinds, raw)
            if past.time in known:
                key = Derived("last", past.time)
                raw = raw | {GAP: raw[past.time] - raw[key]}
                known[GAP] = replace(known[past.time], name=GAP)
            for total in find_running_totals(drawn, known, raw, population):
                totals.append(_in_times(total, past.time))
            for name, column in drawn.items():
                last = _numbers([replace(column, name=Derived("last", name))])
                limits += find_limits({name: column}, last, raw, population)
        computed = {total.target for total in totals}
        moves = [rule for column in columns for rule in find_transitions(column, raw, population)]
        sums: list[Equation | SignedBalance] = [*balances, *totals]
        amounts = [rule for total in sums for rule in in_range(total, drawn)]
        mending: list[Invariant] = [*amounts, *moves, *limits]
        return [*(rule for rule in mending if rule.target not in computed), *sums]

    def step(self, raw: Raw, invariants: list[Invariant], bounds: Bounds, progress: bool) -> Step:
        past, draft, raw = self.past, self.draft, dict(raw)
        totals = [
            rule
            for rule in (*map(draft.derivation, draft.columns), *invariants)
            if isinstance(rule, Equation)
        ]
        columns = {total.target: past.table.by_name[total.target] for total in totals}
        drawn = [column for column in past.tracked if column.name not in columns]
        if self.is_first:
            drawn += [] if past.clock is None else [past.table.by_name[past.time]]
            drawn = [self._refitted(column, raw) for column in drawn]
        rows, subjects = len(raw[ROWS_AFTER]), self.population.subjects
        prices = prices_for(self.population.count(np.ones(rows, bool)), self.population.private)
        shrinkage = max(prices.angle, 1.0)  # a factor tells of few subjects as a rotation does
        listed = None if self.is_first or past.clock is None else past.clock.ticks
        ticks = 0 if listed is None else len(listed)
        forecasts = [
            fit_forecast(c, raw, fresh_rows(c, raw), self.population, ticks, shrinkage)
            for c in drawn
        ]
        raw |= {forecast.name: forecast.of(raw) for forecast in forecasts}
        changes = choose_changes(drawn, raw, self._bases, shrinkage, self.rng)
        for change in changes:
            change.store(raw, self.rng)
        grids = {c.column.name: c.grid for c in changes if not isinstance(c, Repeat)}
        flags = {c.column.name: c.flag for c in changes if isinstance(c, Repeat) and c.flag in raw}
        for column in drawn:
            if flag := flags.get(name := column.name):
                columns[flag] = self._plain(flag, raw, Grid(1.0))
            if name in grids:
                columns[name] = self._plain(name, raw, grids[name])
            else:
                columns[name] = column if self.is_first else self._refitted(column, raw)
        if self.is_first:  # without a past, a forecast only repeats a parent's column
            residuals = [change for change in changes if isinstance(change, Residual)]
            needed = [column for own in residuals for column in (own.column, *own.linked)]
            forecasts = [forecast for forecast in forecasts if forecast.column in needed]
        given = self._given(raw, forecasts, changes)
        changed = {change.column.name for change in changes}
        specs = {name: spec for name, spec in draft.specs.items() if name not in changed}
        own_draft = Draft(columns, tuple(totals), specs, raw, rows, subjects, given=given)
        model = ConditionalModel.of(
            grow_within(own_draft, bounds, self.rng, prices=prices, progress=progress), given
        )
        model = replace(model, schema=replace(model.schema, rules=()))
        return Step(model, tuple(forecasts), tuple(changes), tuple(invariants))

    def _given(self, raw: Raw, forecasts: list[LinearForecast], changes: list[Change]) -> Schema:
        past, rows = self.past, len(raw[ROWS_AFTER])
        columns, numbers = list(past.parents), [ROWS_AFTER, *(f.name for f in forecasts)]
        sets: dict[Hashable, ColumnSpec] = {}
        if not self.is_first:
            numbers += [ROWS_BEFORE, LENGTH]
            if past.clock is not None:
                columns.append(past.table.by_name[past.time])
                numbers += [ELAPSED, ROOM, *past.calendar]
            offsets = [change.column.name for change in changes if isinstance(change, Offset)]
            numbers += [Derived(role, name) for name in offsets for role in ("step", "pace")]
            for column in past.tracked:
                roles = (
                    ["previous"]
                    if isinstance(column, NumericColumn)
                    else ["previous", "usual", "other"]
                )
                columns += [replace(column, name=Derived(role, column.name)) for role in roles]
                numbers += [Derived(role, column.name) for role in ("mean", "volatility")]
                if isinstance(column, NumericColumn):
                    numbers.append(Derived("move", column.name))
                elif 2 < len(column.labels) <= MAX_ONE_HOT:
                    # In even bins, each label of the set has a qubit of its own.
                    bits = int(label_bits(column).max()).bit_length()
                    sets[Derived("visited", column.name)] = Numeric(bits, "uniform", (0, 1 << bits))
        some = np.sort(self.rng.permutation(rows)[:_ROWS_FOR_BINS])
        population, raw = self.population[some], take(raw, some)
        columns += [
            _number_column(key, raw[key] + 0.0, Grid(), population) for key in [*numbers, *sets]
        ]
        by_name = {column.name: column for column in columns}
        return grown_layout(Draft(by_name, (), sets, raw, len(some), population.subjects))

    def _known_numbers(self) -> dict[Hashable, NumericColumn]:
        past = self.past
        return _numbers(
            [*past.parents, *([] if past.clock is None else [past.table.by_name[past.time]])]
        )

    def _bases(self, column: Column) -> list[Hashable]:
        """The known numbers that a column might be an offset from."""
        if not isinstance(column, NumericColumn) or column.name == GAP:
            return []
        known = _numbers(self.past.parents) if self.is_first else self._known_numbers()
        family = column.scale.style.family
        alike = [name for name, other in known.items() if other.scale.style.family == family]
        return alike if self.is_first else [Derived("seen", column.name), *alike]

    def _plain(self, name: Hashable, raw: Raw, grid: Grid) -> NumericColumn:
        return _number_column(name, raw[name], grid, self._holders(name))

    def _holders(self, name: Hashable) -> Population:
        """Who stands behind a column's values: the subjects, or others such as their doctors."""
        if (owners := self.draft.owners.get(name)) is None:
            return self.population
        return replace(self.population, subjects=owners[self.rows])

    def _refitted(self, column: Column, raw: Raw) -> Column:
        """Return the column with the distribution that it has in these rows, as it is stored."""
        cells, holders = raw[column.name], self._holders(column.name)
        if isinstance(column, NumericColumn):
            if holders.count(~np.isnan(cells)) < holders.needed():
                return replace(column, has_missing=True)
            return fit_numeric(column.name, column.scale, cells, holders)
        shares = self.population.shares(cells, len(column.labels)) + _UNSEEN
        labels = (*column.labels, "(as before)")[: len(shares)]
        return replace(column, labels=labels, shares=shares, label_levels=np.arange(len(shares)))


def _in_times(total: Equation, time: Hashable) -> Equation:
    """Write a term that is the gap since the last row as the difference of two times."""
    terms = [
        term
        for name, sign in total.terms.items()
        for term in (
            [(time, sign), (Derived("last", time), -sign)] if name == GAP else [(name, sign)]
        )
    ]
    return total.restated(total.column, dict(terms))


def _numbers(columns: Sequence[Column]) -> dict[Hashable, NumericColumn]:
    return {column.name: column for column in columns if isinstance(column, NumericColumn)}


def _number_column(
    name: Hashable, raw: np.ndarray, grid: Grid, population: Population
) -> NumericColumn:
    """Return a column of plain numbers. If too few subjects have one, it holds only zero."""
    present = ~np.isnan(raw)
    if population.count(present) < population.needed():
        raw, population = np.where(present | ~present.any(), 0.0, np.nan), Population(False)
    return fit_numeric(name, Scale("float64", NumberStyle(), grid), raw, population)
