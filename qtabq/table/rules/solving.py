"""Run rules backwards, from a column that is known to those that it follows from."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from qtabq.table.columns.calendars import Part, read_parts
from qtabq.table.columns.codecs import NumericColumn
from qtabq.table.columns.marginals import DAY, HOUR
from qtabq.table.conditions.evidence import Conditions, Known
from qtabq.table.rules.computed import Computed, Equation
from qtabq.table.rules.constraints import Between, Gap, Key, Order, Proviso
from qtabq.table.rules.expressions import MINUTE
from qtabq.table.rules.raw import Raw, coarseness, crossing, grid_and_bounds, solutions, stretched
from qtabq.table.rules.relations import is_certain
from qtabq.table.schema import Schema

_STRETCH = 100  # ranges by which a term may leave its own, as a model keeps no rare extreme
_FINEST_WAY = 1e-3  # terms need only move together roughly, as one of them takes the rest
# The steps by which a time is moved to its known parts, and how many of each: two years of days.
# The coarsest come first, as a finer step can always stay within the day or hour that they found.
_TIME_STEPS = ((DAY, 731), (HOUR, 23), (MINUTE, 59))
_STEPS_AT_ONCE = 64
_WRONG_PART = 1e-3  # of a range; a time reaches any month in a few steps, but not any year


def unsolved_targets(wanted: Conditions) -> Known:
    """For each equation and offset, the rows that know its target but not all of its sources."""
    return {
        rule.target: wanted.known[rule.target]
        & ~np.isnan(_amounts(wanted.schema, wanted.raw, rule.target))
        & ~np.all([wanted.known[name] for name in rule.sources], axis=0)
        for rule in wanted.schema.rules
        if isinstance(rule, Gap | Equation) and not _is_part(rule)
    }


def solve(wanted: Conditions, candidates: Raw, each: int, rng: np.random.Generator) -> Conditions:
    """Make the sources of known cells known, from the nearest of each row's `each` candidates.

    If that one cannot be moved to fit, as a price cannot for every quantity, another may.
    """
    distances = _misfit(wanted, candidates, each).reshape(-1, each)
    nearest = distances.argmin(axis=1) + each * np.arange(len(wanted))
    raw, known = _Solver(wanted, _take(candidates, nearest), rng).solved()
    if len(rows := np.flatnonzero(_is_inexact(wanted, raw))):
        places, own = (
            (each * rows[:, None] + np.arange(each)).ravel(),
            wanted.take(rows.repeat(each)),
        )
        others, their_known = _Solver(own, _take(candidates, places), rng).solved()
        distances = np.where(_is_inexact(own, others), np.inf, distances.ravel()[places])
        distances = distances.reshape(-1, each)
        best = distances.argmin(axis=1) + each * np.arange(len(rows))
        rows, best = (x[np.isfinite(distances.min(axis=1))] for x in (rows, best))
        for name in raw:
            raw[name][rows], known[name][rows] = others[name][best], their_known[name][best]
    return wanted.with_cells(raw, known)


def _is_inexact(wanted: Conditions, raw: Raw) -> np.ndarray:
    """Which rows leave a cell of an equation open, and yet do not fit it to the last digit."""
    columns, inexact = wanted.schema.by_name, np.zeros(len(wanted), bool)
    for rule in wanted.schema.rules:
        if isinstance(rule, Equation) and not _is_part(rule):
            known = np.array([wanted.known[name] for name in rule.names])
            at_pole = np.isinf(rule.evaluate(raw, columns)) & np.isfinite(raw[rule.column])
            off = rule.exactly(columns).differs(raw, columns) | at_pole
            inexact |= off & known.any(0) & ~known.all(0)
    return inexact


def breaks_a_rule(wanted: Conditions, raw: Raw) -> np.ndarray:
    """Which rows break a rule through their known cells.

    Cells that were all given may break a rule that real rows break too.
    """
    schema, broken = wanted.schema, np.zeros(len(raw[wanted.schema.columns[0].name]), bool)
    for finding in schema.findings:
        yields = wanted.lenient and isinstance(finding, Proviso) and not finding.declared
        if not isinstance(finding, Key) and not yields:
            known = np.array([wanted.known[name] for name in finding.names])
            rows = known.any(axis=0) & (is_certain(finding) | ~known.all(axis=0))
            if rows.any():
                each = len(broken) // len(wanted)
                broken |= finding.differs(raw, schema.by_name) & rows.repeat(each)
    return broken


def breaks_past_rounding(wanted: Conditions, raw: Raw) -> np.ndarray:
    """Like `breaks_a_rule`, but a rate that was given alone need only fit its count's last digit.

    Only a few pairs of rounded numbers have an unrounded ratio, and no search would find them.
    `raw` has one row for each row of conditions.
    """
    columns, raw = wanted.schema.by_name, dict(raw)
    for rule in wanted.schema.rules:
        if isinstance(rule, Equation) and rule.inverted:
            step = grid_and_bounds(columns[rule.target])[0].step
            loose = replace(rule, steps=tuple(step * (x == rule.target) for x in rule.arguments))
            alone = ~np.any([wanted.known[name] for name in rule.arguments], axis=0)
            near = alone & ~loose.differs(raw, columns)
            raw[rule.column] = np.where(near, rule.value(raw, columns), raw[rule.column])
    return breaks_a_rule(wanted, raw)


def _misfit(wanted: Conditions, drawn: Raw, each: int) -> np.ndarray:
    """How far each of a row's `each` candidates is from its known cells, in columns' ranges."""
    schema, distance = wanted.schema, np.zeros(len(wanted) * each)

    def add(name: Hashable, off: np.ndarray) -> None:
        off = off / (np.ptp(grid_and_bounds(schema.by_name[name])[1]) or 1)
        distance[:] += np.nan_to_num(off, nan=1.0)

    for name, rows in unsolved_targets(wanted).items():
        off = np.abs(drawn[name] - wanted.raw[name].repeat(each))
        add(name, np.where(rows.repeat(each), off, 0))
    for finding in schema.findings:
        if isinstance(finding, Key) or not any(wanted.known[x].any() for x in finding.names):
            continue
        broken = finding.differs(drawn, schema.by_name)
        if isinstance(finding, Order):
            add(finding.upper, np.where(broken, drawn[finding.lower] - drawn[finding.upper], 0))
        elif _is_part(finding):
            distance += _WRONG_PART * broken
            if isinstance(finding, Equation) and {"year", "date"} & set(finding.formula):
                off = np.abs(finding.evaluate(drawn, schema.by_name) - drawn[finding.column])
                add(finding.column, np.where(broken, off, 0))
        elif not isinstance(finding, Equation):
            distance += broken
    return distance + ~wanted.holds(drawn)


def _take(raw: Raw, rows: np.ndarray) -> Raw:
    return {name: values[rows] for name, values in raw.items()}


def _is_part(rule: object) -> bool:
    """Whether a rule gives a part of one time. Conditions on it pass to the time as limits."""
    if not isinstance(rule, Computed) or len(rule.sources) > 1:
        return False
    return rule.reads_calendar or isinstance(rule.sources[0], Part)


def _amounts(schema: Schema, raw: Raw, name: Hashable) -> np.ndarray:
    """Return a column's raw values, with NaN for sentinels such as -999, which are no amounts."""
    column = schema.by_name[name]
    sentinels = column.scale.sentinels if isinstance(column, NumericColumn) else ()
    return np.where(np.isin(raw[name], sentinels), np.nan, raw[name])


class _Solver:
    """Moves the cells that were `drawn` for each row until its rules hold with the known ones.

    A cell becomes known once a rule has fixed it.
    """

    def __init__(self, wanted: Conditions, drawn: Raw, rng: np.random.Generator) -> None:
        self._rng = rng
        self._wanted, self._drawn, self._schema = wanted, drawn, wanted.schema
        self._known = {name: rows.copy() for name, rows in wanted.known.items()}
        self._raw = {x: np.where(wanted.known[x], wanted.raw[x], drawn[x]) for x in drawn}
        rules = [rule for rule in self._schema.rules if isinstance(rule, Equation)]
        self._equations = {rule.column: rule for rule in rules if not _is_part(rule)}

    def solved(self) -> tuple[Raw, Known]:
        raw, known, rules = self._raw, self._known, self._schema.rules
        # A time that an equation can fix is left to that.
        self._move_times(
            [
                (root, rows & known[rule.column])
                for rule in self._equations.values()
                for root, rows in self._roots(rule).items()
            ]
        )
        self._solve_equations()
        self._move_times([])
        for gap in (rule for rule in rules if isinstance(rule, Gap)):
            # A free column follows its source, which may have moved.
            moved = np.nan_to_num(raw[gap.sources[0]] - self._drawn[gap.sources[0]])
            moved[known[gap.target] | np.isnan(self._amounts(gap.target))] = 0
            raw[gap.target] = raw[gap.target] + moved
        for between in (rule for rule in reversed(rules) if isinstance(rule, Between)):
            self._keep_orders(between)
        self._solve_equations()  # for the cells that the orderings made known
        for name, rule in self._equations.items():
            raw[name] = self._computed(name, raw, known)
            if rule.inverted:
                known[name] |= np.all([known[argument] for argument in rule.arguments], axis=0)
        return raw, known

    def _amounts(self, name: Hashable) -> np.ndarray:
        return _amounts(self._schema, self._raw, name)

    def _move_times(self, spared: list[tuple[Hashable, np.ndarray]]) -> None:
        """Step each free time outward until it has its known parts, and make it known."""
        columns, raw = self._schema.by_name, self._raw
        parts = [
            rule for rule in self._schema.rules if isinstance(rule, Computed) and _is_part(rule)
        ]
        times = {rule: getattr(rule.sources[0], "column", rule.sources[0]) for rule in parts}
        for name in reversed(dict.fromkeys(times.values())):
            rules = [rule for rule in parts if times[rule] == name]
            given = np.any([self._known[rule.target] for rule in rules], axis=0)
            for _, own in (pair for pair in spared if pair[0] == name):
                given &= ~own
            rows = np.flatnonzero(given & ~self._known[name] & ~np.isnan(raw[name]))
            for step, most in _TIME_STEPS:
                if step >= grid_and_bounds(columns[name])[0].step:
                    self._step_time(name, rules, rows, step, most)
            self._known[name][rows] = True

    def _step_time(
        self, name: Hashable, rules: Sequence[Computed], rows: np.ndarray, step: float, most: int
    ) -> None:
        columns, times = self._schema.by_name, self._raw[name]

        def wrong(rows: np.ndarray, own: np.ndarray) -> np.ndarray:
            some = {rule.target: self._raw[rule.target][rows] for rule in rules} | {name: own}
            some |= read_parts(some, columns)
            return sum(x.differs(some, columns) & self._known[x.target][rows] for x in rules)  # type: ignore[return-value]

        starts, least = times[rows], wrong(rows, times[rows])
        offsets = step * np.outer(np.arange(1, most + 1), [1, -1]).ravel()
        for block in np.split(offsets, range(_STEPS_AT_ONCE, len(offsets), _STEPS_AT_ONCE)):
            rows, starts, least = rows[least > 0], starts[least > 0], least[least > 0]
            if not len(rows):
                return
            tried = starts[:, None] + block
            counts = wrong(rows.repeat(len(block)), tried.ravel()).reshape(tried.shape)
            better = np.flatnonzero(counts.min(axis=1) < least)
            best = counts[better].argmin(axis=1)
            times[rows[better]], least[better] = tried[better, best], counts[better, best]

    def _solve_equations(self) -> None:
        columns = self._schema.by_name  # the finest result comes last, as it tells the most
        rules = sorted(self._equations.values(), key=lambda x: -coarseness(columns[x.column]))
        for _ in rules[:3]:  # a lone free term has no choice, so it is first; and may leave another
            for rule, rows in [(rule, self._solve(rule, lone=True)) for rule in rules]:
                self._fix(rule, rows)
        for relation in reversed(self._schema.rules):
            if isinstance(relation, Gap):
                self._shift(relation)
            elif isinstance(relation, Equation) and relation.column in self._equations:
                self._fix(relation, self._solve(relation, lone=False))

    def _roots(self, rule: Equation) -> Known:
        """Return the drawn columns behind a formula, and the rows in which each can move it."""
        roots: Known = {}
        for name in rule.arguments:
            free = ~self._known[name] & ~np.isnan(self._raw[name])
            if name in self._equations:
                for root, rows in self._roots(self._equations[name]).items():
                    roots[root] = roots.get(root, False) | (rows & free)
            elif not isinstance(self._schema.rule_for.get(name), Computed) or name in self._moved:
                roots[name] = roots.get(name, False) | free
        return roots

    @property
    def _moved(self) -> set[Hashable]:
        return {name for rule in self._equations.values() for name in rule.moved}

    def _computed(self, name: Hashable, raw: Raw, known: Known) -> np.ndarray:
        """Return a column's values, computed afresh where an equation gives them."""
        if name not in self._equations:
            return raw[name]
        rule = self._equations[name]
        values = rule.value(self._arguments(rule, raw, known), self._schema.by_name)
        return np.where(known[name] | np.isnan(raw[name] + values), raw[name], values)

    def _arguments(self, rule: Equation, raw: Raw, known: Known) -> Raw:
        return raw | {name: self._computed(name, raw, known) for name in rule.arguments}

    def _solve(self, rule: Equation, *, lone: bool) -> np.ndarray:
        """Move the free roots of a known result, and return the rows that this concerns.

        They move together first. Rounding leaves a rest, which each tries to take in turn, the
        finest first and last. They stay within their ranges if that is enough.
        """
        columns, roots = self._schema.by_name, self._roots(rule)
        concerned = self._known[rule.column] & ~np.isnan(self._amounts(rule.column))
        # A drawn result stays as it is, as far as the roots that known results leave free allow.
        if rule.inverted and not lone:
            concerned |= self._known[rule.target] & ~np.isnan(self._raw[rule.column])
        if lone:
            concerned &= np.sum(list(roots.values()), axis=0) == 1
        order = sorted(roots, key=lambda name: coarseness(columns[name]))
        rows = np.flatnonzero(concerned)
        exact = rule.exactly(columns)
        if not lone and len(rows):
            self._share_out(rule, {name: free[rows] for name, free in roots.items()}, rows)
        for stretch, name in ((x, name) for x in (0, _STRETCH) for name in [*order, *order[:1]]):
            raw, known = _take(self._raw, rows), _take(self._known, rows)
            # What rounding alone can explain is no reason to leave a column's range.
            test = rule if stretch else exact
            rows = rows[test.differs(self._arguments(rule, raw, known), columns)]
            if len(rows):
                self._move(rule, name, rows[roots[name][rows]], stretch)
        return concerned

    def _share_out(self, rule: Equation, roots: Known, rows: np.ndarray) -> None:
        """Move each free root the same part of the way to its helpful end, and then beyond it."""
        raw, known, columns = _take(self._raw, rows), _take(self._known, rows), self._schema.by_name

        def result(moved: Raw) -> np.ndarray:
            return rule.evaluate(self._arguments(rule, raw | moved, known), columns)

        lack, paths = raw[rule.column] - result({}), {}
        for name, free in roots.items():
            near, far = stretched(columns[name], 0), stretched(columns[name], _STRETCH)
            low, high = (result({name: np.full(len(rows), float(end))}) for end in near)
            rises, moves = (high > low) == (lack > 0), free & (np.abs(lack) > 0)
            end = np.where(rises, np.fmax(near[1], raw[name]), np.fmin(near[0], raw[name]))
            paths[name] = np.where(moves, [end, np.where(rises, far[1], far[0])], raw[name])

        def along(way: np.ndarray) -> Raw:
            # The last step ends exactly at `far`: a divisor just below zero would turn the search.
            first, second = way.clip(0, 1), (way - 1).clip(0)
            return {
                name: (1 - second) * (raw[name] + first * (end - raw[name])) + second * far
                for name, (end, far) in paths.items()
            }

        way = crossing(lambda way: result(along(way)), raw[rule.column], (0, 2), _FINEST_WAY)
        for name, values in along(way).items():
            self._raw[name][rows] = grid_and_bounds(columns[name])[0].nearest(values)

    def _move(self, rule: Equation, name: Hashable, rows: np.ndarray, stretch: float) -> None:
        raw, known, columns = _take(self._raw, rows), _take(self._known, rows), self._schema.by_name
        grid, ends = grid_and_bounds(columns[name])[0], stretched(columns[name], stretch)

        def result(values: np.ndarray) -> np.ndarray:
            return rule.evaluate(self._arguments(rule, raw | {name: values}, known), columns)

        aims, margin = raw[rule.column], rule.margin(columns)
        first, last = solutions(result, aims, margin, ends, grid.step, raw[name])
        # Of the grid's points that give the result, any will do; failing one, the nearest.
        low, high = grid.up(np.minimum(first, last)), grid.down(np.maximum(first, last))
        among = grid.down(low + self._rng.random(len(rows)) * (high - low + grid.step))
        self._raw[name][rows] = np.where(low <= high, among, grid.nearest((first + last) / 2))

    def _fix(self, rule: Equation, rows: np.ndarray) -> None:
        for name, free in self._roots(rule).items():
            self._known[name] |= rows & free
        for name in rule.looked_up:  # it cannot move, and neither may the label that gives it
            self._known[self._schema.rule_for[name].sources[0]] |= rows

    def _keep_orders(self, rule: Between) -> None:
        """Move the free columns that a known one must keep its orders with, and make them known."""
        raw, rows = self._raw, self._known[rule.target] & ~np.isnan(self._amounts(rule.target))
        for order in rule.orders:
            name = order.other(rule.target)
            raw[name] = self._computed(name, raw, self._known)
            grid = grid_and_bounds(self._schema.by_name[name])[0]
            movable = rows & ~self._wanted.known[name] & order.differs(raw)
            raw[name] = np.where(movable, order.limit(name, raw[rule.target], grid), raw[name])
            self._known[name] |= rows

    def _shift(self, rule: Gap) -> None:
        """Move the free source of a known column so that the offset stays as drawn."""
        schema, raw, given = self._schema, self._raw, self._wanted.known
        target, source, sign = rule.target, rule.sources[0], rule.sign
        free = self._known[target] & ~np.isnan(self._amounts(target)) & ~self._known[source]
        self._known[source] |= free

        def offsets(own: Raw) -> np.ndarray:
            return (
                sign * (_amounts(schema, own, target) - _amounts(schema, own, source)) + rule.slack
            )

        grids = [grid_and_bounds(schema.by_name[name])[0] for name in (source, target)]
        drawn = np.maximum(offsets(self._drawn), 0) - rule.slack
        shifted = sign * grids[0].down(sign * raw[target] - drawn)
        raw[source] = np.where(free & ~np.isnan(shifted), shifted, raw[source])
        # A later rule may have moved the target onto or past a source that is known.
        step = grids[1].step * (schema.by_name[target].starts[0] > 0)  # type: ignore[union-attr]
        passed = given[source] & ~given[target] & (offsets(raw) < step)
        raw[target] = np.where(passed, sign * grids[1].up(sign * raw[source] + step), raw[target])
