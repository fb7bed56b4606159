"""Run rules backwards, from a column that is known to those that it follows from."""

from collections.abc import Hashable

import numpy as np

from qtabq.table.columns.codecs import NumericColumn
from qtabq.table.conditions.evidence import Conditions, Known
from qtabq.table.rules.relations import Above, Gap, Raw, Total, Transform, grid_and_bounds
from qtabq.table.schema import Schema


def unsolved_targets(wanted: Conditions) -> Known:
    """For each total and offset, the rows that know its value but not all of its sources."""
    return {
        rule.target: wanted.known[rule.target]
        & ~np.isnan(_amounts(wanted.schema, wanted.raw, rule.target))
        & ~np.all([wanted.known[name] for name in rule.sources], axis=0)
        for rule in wanted.schema.rules
        if isinstance(rule, Gap | Total)
    }


def misfit(wanted: Conditions, drawn: Raw, each: int) -> np.ndarray:
    """How far each of a row's `each` candidates is from its known cells, in columns' ranges."""
    schema, distance = wanted.schema, np.zeros(len(wanted) * each)
    for rule in schema.rules:
        if isinstance(rule, Gap | Total | Above) and (known := wanted.known[rule.target]).any():
            given = np.where(known, _amounts(schema, wanted.raw, rule.target), np.nan).repeat(each)
            if isinstance(rule, Above):
                off = sum(np.fmax(drawn[name] - given, 0) for name in rule.sources)
            else:
                off = np.abs(drawn[rule.target] - given)
            off = off / (np.ptp(grid_and_bounds(schema.by_name[rule.target])[1]) or 1)
            distance += np.where(np.isnan(given), 0, np.nan_to_num(off, nan=1.0))
    return distance + ~wanted.holds(drawn)


def solve(wanted: Conditions, drawn: Raw) -> Conditions:
    """Move each row's `drawn` sources until its rules hold, and return them as known cells."""
    schema, known = wanted.schema, dict(wanted.known)
    raw = {name: np.where(known[name], wanted.raw[name], drawn[name]) for name in drawn}
    _undo_transforms(schema, raw, known)
    rules = [rule for rule in schema.rules if not isinstance(rule, Transform)]

    def take_sources(rule: Gap | Total | Above, *, lone: bool = False) -> Known:
        """Make a known target's sources known, and return where they were free."""
        rows = known[rule.target] & ~np.isnan(_amounts(schema, raw, rule.target))
        if lone:
            rows &= np.sum([~known[name] for name in rule.sources], axis=0) == 1
        free = {name: rows & ~known[name] for name in rule.sources}
        known.update({name: known[name] | own for name, own in free.items()})
        return free

    def solve_equations() -> None:
        totals = [rule for rule in rules if isinstance(rule, Total)]
        for total in [*totals, *reversed(totals)]:  # a lone free term has no choice, so it is first
            _share_out(schema, total, raw, take_sources(total, lone=True))
        for rule in reversed(rules):
            if isinstance(rule, Total):
                _share_out(schema, rule, raw, take_sources(rule))
            elif isinstance(rule, Gap):
                free = take_sources(rule)[rule.sources[0]]
                movable = wanted.known[rule.sources[0]] & ~wanted.known[rule.target]
                _shift(schema, rule, raw, drawn, free, movable)

    solve_equations()
    for rule in schema.rules:
        if isinstance(rule, Gap):  # a free column follows its source, which may have moved
            moved = np.nan_to_num(raw[rule.sources[0]] - drawn[rule.sources[0]])
            moved[known[rule.target] | np.isnan(_amounts(schema, raw, rule.target))] = 0
            raw[rule.target] = raw[rule.target] + moved
    for rule in reversed(schema.rules):
        if isinstance(rule, Above):
            take_sources(rule)
            movable = {name: known[rule.target] & ~wanted.known[name] for name in rule.sources}
            _keep_below(schema, rule, raw, movable)
    solve_equations()  # for the sources that the orderings made known
    return wanted.with_cells(raw, known)


def breaks_a_rule(wanted: Conditions, raw: Raw) -> np.ndarray:
    """Which rows break a rule through their known cells, or keep a sum only by a negative term."""
    schema, broken = wanted.schema, np.zeros(len(raw[wanted.schema.columns[0].name]), bool)
    if not any(wanted.known[rule.target].any() for rule in schema.rules):
        return broken
    for rule in schema.rules:
        if isinstance(rule, Gap):
            broken |= _offsets(schema, rule, raw) < 0
        for name in rule.sources if isinstance(rule, Total) else ():
            if grid_and_bounds(schema.by_name[name])[1][0] >= 0:
                solved = ~wanted.known[name].repeat(len(broken) // len(wanted))
                broken |= solved & (raw[name] < 0)
    return broken | schema.breaks_a_rule(raw)


def _amounts(schema: Schema, raw: Raw, name: Hashable) -> np.ndarray:
    """Return a column's raw values, with NaN for sentinels such as -999, which are no amounts."""
    column = schema.by_name[name]
    sentinels = column.scale.sentinels if isinstance(column, NumericColumn) else ()
    return np.where(np.isin(raw[name], sentinels), np.nan, raw[name])


def _offsets(schema: Schema, rule: Gap, raw: Raw) -> np.ndarray:
    return rule.sign * (_amounts(schema, raw, rule.target) - _amounts(schema, raw, rule.sources[0]))


def _share_out(schema: Schema, rule: Total, raw: Raw, free: dict[Hashable, np.ndarray]) -> None:
    """Move the free terms in proportion to their room. The finest comes last and takes the rest."""
    left = np.nan_to_num(raw[rule.target] - rule.value(raw))
    shapes = {name: grid_and_bounds(schema.by_name[name]) for name in rule.sources}
    terms = sorted(rule.terms, key=lambda term: -shapes[term[0]][0].step)
    rooms, sizes = np.zeros((2, len(terms), len(left)))
    for k, (name, sign) in enumerate(terms):
        (low, high), now, rises = shapes[name][1], raw[name], sign * left > 0
        movable = free[name] & ~np.isnan(now)
        rooms[k] = movable * np.fmax(np.where(rises, high - now, now - low), 1e-9)
        sizes[k] = movable * np.abs(np.where(rises, high, low))
    # A total past the terms' reach stretches all their bounds alike, which keeps a 0 in place.
    rooms += sizes / np.fmax(sizes.sum(axis=0), 1e-300) * np.fmax(np.abs(left) - rooms.sum(0), 0)
    remaining = np.cumsum(rooms[::-1], axis=0)[::-1]
    for (name, sign), room, rest in zip(terms, rooms, remaining, strict=True):
        grid, bounds = shapes[name]
        moved = grid.nearest(raw[name] + sign * left * room / np.where(rest > 0, rest, 1))
        if not isinstance(schema.by_name[name], NumericColumn):
            moved = moved.clip(*bounds).astype(np.int64)
        moved = np.where(room > 0, moved, raw[name])
        left, raw[name] = left - sign * np.nan_to_num(moved - raw[name]), moved


def _undo_transforms(schema: Schema, raw: Raw, known: Known) -> None:
    """Make a source known where its transforms are, at a value that gives all of them."""
    limits: dict[Hashable, np.ndarray] = {}
    for rule in reversed(schema.rules):
        if isinstance(rule, Transform):
            given = np.where(known[rule.target], raw[rule.target], np.nan)
            own = np.where(np.isnan(given), limits.pop(rule.target, np.nan), [given, given])
            low, high = rule.sources_between(own[0], own[1])
            before = limits.get(rule.sources[0], (low, high))
            limits[rule.sources[0]] = np.array([np.fmax(low, before[0]), np.fmin(high, before[1])])
    for name, (low, high) in limits.items():
        middle = grid_and_bounds(schema.by_name[name])[0].nearest((low + high) / 2)
        free, inside = ~known[name] & np.isfinite(middle), (low <= raw[name]) & (raw[name] <= high)
        raw[name], known[name] = np.where(free & ~inside, middle, raw[name]), known[name] | free


def _keep_below(schema: Schema, rule: Above, raw: Raw, free: dict[Hashable, np.ndarray]) -> None:
    for name in rule.sources:
        top = np.nextafter(raw[rule.target], -np.inf) if name in rule.strict else raw[rule.target]
        top = grid_and_bounds(schema.by_name[name])[0].down(top)
        raw[name] = np.where(free[name] & (raw[name] > top), top, raw[name])


def _shift(
    schema: Schema, rule: Gap, raw: Raw, drawn: Raw, free: np.ndarray, movable: np.ndarray
) -> None:
    """Move a free source so that the offset stays as drawn."""
    target, source, sign = rule.target, rule.sources[0], rule.sign
    grids = [grid_and_bounds(schema.by_name[name])[0] for name in (source, target)]
    offsets = np.maximum(_offsets(schema, rule, drawn), 0)
    shifted = sign * grids[0].down(sign * raw[target] - offsets)
    raw[source] = np.where(free & ~np.isnan(shifted), shifted, raw[source])
    # A later rule may have moved the target onto or past a source that is known.
    step = grids[1].step * (schema.by_name[target].starts[0] > 0)  # type: ignore[union-attr]
    passed = movable & (_offsets(schema, rule, raw) < step)
    raw[target] = np.where(passed, sign * grids[1].up(sign * raw[source] + step), raw[target])
