"""What `sample(conditions=...)` and `impute` ask of each row, and what that means for registers."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from qtabq.table.columns.calendars import Calendar, Part, read_parts
from qtabq.table.columns.codecs import ANY_NUMBER, UNKNOWN, NumericColumn, Ranges
from qtabq.table.columns.marginals import DAY
from qtabq.table.conditions.allowed import (
    Allowed,
    ImpossibleConditionError,
    both,
    meets,
    merged,
)
from qtabq.table.rules.computed import Computed, Equation, Lookup
from qtabq.table.rules.constraints import Gap, Restricted
from qtabq.table.rules.raw import Raw
from qtabq.table.schema import Field, Schema

Known = dict[Hashable, np.ndarray]
"""For each column, a Boolean for each row."""

_MOST_DATE_PARTS = 366  # different ones that pass to their time as limits; each takes a while


class Limit(NamedTuple):
    """Row i must draw one of `options[which[i]]`, or anything where that is -1."""

    options: list[Allowed]
    which: np.ndarray

    def both(self, other: "Limit") -> "Limit":
        pairs, which = np.unique([self.which, other.which], axis=1, return_inverse=True)
        options = [
            both(self.options[a], other.options[b])
            if min(a, b) >= 0
            else (self.options[a] if a >= 0 else other.options[b])
            for a, b in pairs.T
            if max(a, b) >= 0
        ]
        return Limit(options, which.ravel() - (len(options) < pairs.shape[1]))


@dataclass(frozen=True, eq=False)
class Conditions:
    """Rows whose `known` cells have the values in `raw`, and whose others meet `required`.

    An offset's column may be known only together with its source: see `solving`.
    `names` says for each row what to call it in an error. If `lenient`, nothing is an error: what
    the model cannot use is left out.
    """

    schema: Schema
    raw: Raw
    known: Known
    required: Mapping[Hashable, Allowed]
    names: np.ndarray
    lenient: bool = False

    def __len__(self) -> int:
        return len(self.names)

    def take(self, rows: np.ndarray | slice) -> "Conditions":
        raw, known = ({name: x[rows] for name, x in own.items()} for own in (self.raw, self.known))
        return replace(self, raw=raw, known=known, names=self.names[rows])

    def with_cells(self, raw: Raw, known: Known) -> "Conditions":
        """Return these conditions with other known cells. A known time makes its parts known."""
        parts, known = read_parts(raw, self.schema.by_name), dict(known)
        for name, labels in parts.items():
            assert isinstance(name, Part)
            known[name] = known[name.column] & ~np.isnan(raw[name.column]) & (labels != UNKNOWN)
        raw = raw | parts
        return replace(self, raw=raw, known=known)

    def impossible(self, row: int, reason: str) -> ImpossibleConditionError:
        return ImpossibleConditionError(
            f"The conditions {self.names[row]} are impossible: {reason}"
        )

    def evidence(self) -> tuple[np.ndarray, Iterator[np.ndarray]]:
        """Number each row's condition on each register, with -1 for none, and yield them in order.

        A condition gives each value of its register a relative chance to meet it.
        """
        schema, used = self.schema, self.schema.row_evidence()
        which, values = (
            np.full((len(self), len(schema.registers)), -1),
            schema.encode_raw(self.raw)[0],
        )
        distinct, count, _ = [], 0, self._limits
        for register in range(len(schema.registers)):
            fields = [field for field in schema.fields if field.register == register]
            keys = np.array([self._keys(field, values[:, register]) for field in fields]).T
            rows = (keys >= 0).any(axis=1) | (register in used)
            keys, own = distinct_rows(keys[rows])
            which[rows, register], count = count + own, count + len(keys)
            distinct.append((fields, keys))

        def conditions() -> Iterator[np.ndarray]:
            for register, (fields, keys) in enumerate(distinct):
                every = np.arange(schema.registers[register].num_states * bool(len(keys)))
                levels = [field.level_of(every) for field in fields]
                for row in keys.tolist():
                    chances = used.get(register, np.ones(len(every))).astype(float)
                    for field, key, level in zip(fields, row, levels, strict=True):
                        if key >= len(field.codes):
                            chances *= self._limits[field.name][1][key - len(field.codes)][level]
                        elif key >= 0:
                            chances *= level == key
                    yield chances

        return which, conditions()

    def draw(self, values: np.ndarray, rng: np.random.Generator) -> Raw:
        """Decode outcomes that meet the evidence: equally many for each row, in order."""
        schema, each = self.schema, len(values) // len(self)
        levels = {field.name: field.level_of(values[:, field.register]) for field in schema.fields}
        raw = {}
        for name, column in schema.by_name.items():
            if self.known[name].all() or isinstance(schema.rule_for.get(name), Lookup):
                raw[name] = self.raw[name].repeat(each)
                continue
            own = levels.get(name, np.zeros(len(values), np.int64))
            options, which = self._limits[name][0] if name in self._limits else self._free
            raw[name] = np.empty(len(values), self.raw[name].dtype)
            for option in np.unique(which):
                rows = np.flatnonzero((which == option).repeat(each))
                allowed = options[option] if option >= 0 else None
                raw[name][rows] = column.draw(own[rows], rng, allowed)  # type: ignore[arg-type]

        def put_back(*names: Hashable) -> None:
            for name in names:
                if (known := self.known[name]).any():
                    raw[name] = np.where(known.repeat(each), self.raw[name].repeat(each), raw[name])

        put_back(*raw)
        for rule in schema.rules:
            detected = isinstance(rule, Restricted) and not rule.provisos[0].declared
            if detected and self.lenient and rule.target in self.required:
                continue  # a gap is to be filled, though the table always has it
            rule.apply(raw, schema.by_name, rng)
            put_back(rule.target, *rule.sources)
            if isinstance(rule, Equation) and rule.moved:  # a known argument has not given way
                replace(rule, moved=(), inverted=False).apply(raw, schema.by_name, rng)
                put_back(rule.column)
        return raw

    def holds(self, raw: Raw) -> np.ndarray:
        """Which decoded rows meet `required`; rules may have moved a value since its draw."""
        found = np.ones(len(raw[self.schema.columns[0].name]), bool)
        for name, allowed in self.required.items():
            found &= meets(raw[name], allowed) | self.known[name].repeat(len(found) // len(self))
        return found

    def _keys(self, field: Field, values: np.ndarray) -> np.ndarray:
        """A row's level where it is known, else its option counted on from the levels, else -1."""
        which = (
            self._limits[field.name][0].which if field.name in self._limits else self._free.which
        )
        keys = np.where(which < 0, -1, len(field.codes) + which)
        return np.where(self.known[field.name], field.level_of(values), keys)

    @property
    def _free(self) -> Limit:
        return Limit([], np.full(len(self), -1))

    @cached_property
    def _limits(self) -> dict[Hashable, tuple[Limit, list[np.ndarray]]]:
        """Each column's limit on its draws, and for each option its levels' relative chances."""
        found = {}
        for name, (options, which) in self._limits_on_values().items():
            options = [_as_drawn(self.schema, name, option) for option in options]
            chances = [self.schema.by_name[name].chances(x) for x in options]  # type: ignore[arg-type]
            lacking = np.append([not own.any() for own in chances], False).astype(bool)[which]
            # A given date may lie past the range of its time, which `solving` then moves there.
            is_moved = self.schema.by_name[name].kind == "datetime" and not self.required
            if lacking.any() and not (self.lenient or is_moved):
                reason = (
                    f"no value of {str(name)!r} that the model has meets them. Drop or widen one."
                )
                raise self.impossible(lacking.argmax(), reason)
            chances = [own / (own.max() or 1) for own in chances]
            found[name] = Limit(options, np.where(lacking, -1, which)), chances
        return found

    def _limits_on_values(self) -> dict[Hashable, Limit]:
        """Pass what is asked of a column on to those that its rule reads."""
        columns, limits = self.schema.by_name, {}
        for name, allowed in self.required.items():
            limits[name] = Limit([allowed], np.where(self.known[name], -1, 0))

        def narrow(name: Hashable, options: list[Allowed], which: np.ndarray) -> None:
            own = Limit(options, np.where(self.known[name], -1, which))
            limits[name] = own.both(limits.get(name, self._free))

        for rule in reversed(self.schema.rules):
            if isinstance(rule, Restricted):
                for proviso in rule.provisos:
                    # A known value that needs the condition asks for it.
                    needs = self.known[rule.target] & ~meets(
                        self.raw[rule.target], proviso.otherwise
                    )
                    for name, allowed in proviso.condition.items() if needs.any() else ():
                        narrow(name, [allowed], np.where(needs, 0, -1))
            elif isinstance(rule, Computed) and len(rule.sources) == 1:
                own = self._known_values(rule).both(limits.get(rule.target, self._free))
                if isinstance(rule, Lookup) and rule.replaces_draw:
                    limits.pop(rule.target, None)
                if own.options and not self.known[rule.sources[0]].all():
                    source = rule.sources[0]
                    options = [rule.sources_for(option, columns) for option in own.options]
                    if self.lenient and isinstance(rule, Lookup) and source in self.required:
                        # A label that only a missing source gives leaves that gap unfilled.
                        fills = [_has_any(both(x, self.required[source])) for x in options]
                        kept, which = limits[source]
                        is_gap = ~np.append(fills, True)[own.which]
                        limits[source] = Limit(kept, np.where(is_gap, -1, which))
                    narrow(source, options, own.which)
        return limits

    def _known_values(self, rule: Computed) -> Limit:
        """Return the known labels or date parts of a rule's target. `solving` takes numbers."""
        values, known = self.raw[rule.target], self.known[rule.target]
        if isinstance(rule, Lookup):
            # A label that only pooled sources had says nothing about the source.
            known = known & np.isin(values, rule.table)
        else:
            known = known & ~np.isnan(values) & rule.reads_calendar
        given, places = np.unique(values[known & ~self.known[rule.sources[0]]], return_inverse=True)
        which, column = self._free.which, self.schema.by_name[rule.target]
        if isinstance(column, NumericColumn) and len(given) > _MOST_DATE_PARTS:
            return self._free
        which[known & ~self.known[rule.sources[0]]] = places
        if isinstance(column, NumericColumn):
            return Limit([Ranges([(x, x)], False) for x in given], which)
        return Limit([np.arange(len(column.labels)) == x for x in given], which)


def _has_any(allowed: Allowed) -> bool:
    return bool(allowed.intervals if isinstance(allowed, Ranges) else allowed.any())


def distinct_rows(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct rows of a table of integers, and the place of each row among them."""
    if keys.shape[1] == 1:  # far quicker than along an axis
        distinct, which = np.unique(keys[:, 0], return_inverse=True)
        return distinct[:, None], which
    distinct, which = np.unique(keys, axis=0, return_inverse=True)
    return distinct, which.ravel()


def _as_drawn(schema: Schema, name: Hashable, allowed: Allowed) -> Allowed:
    """Turn a limit on a column's value into one on its draw, which a rule will still change."""
    rule, column = schema.rule_for.get(name), schema.by_name[name]
    if not isinstance(allowed, Ranges) or not isinstance(column, NumericColumn):
        return allowed
    # The levels of a total or an offset say nothing about the value, only whether it is missing.
    if isinstance(rule, Equation) and (allowed.intervals or column.has_missing):
        # A missing term makes it missing too, whatever its own draw.
        return ANY_NUMBER._replace(missing=allowed.missing)
    if isinstance(rule, Gap):
        within, missing = both(allowed, Ranges([column.bounds], True))
        return Ranges(ANY_NUMBER.intervals if within else [], missing)
    for calendar in schema.rules:
        if isinstance(calendar, Calendar) and calendar.target == name:
            # Times from outside are moved in too. Under a day, too few would arrive.
            reaches = [calendar.reach * (high - low > DAY - 1) for low, high in allowed.intervals]
            wide = [(a - r, b + r) for (a, b), r in zip(allowed.intervals, reaches, strict=True)]
            return Ranges(merged(wide), allowed.missing)
    return allowed
