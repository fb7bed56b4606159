"""Check the declared rules, detect others, and put them all in an order that works."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import numpy as np

from qtabq.notices import warn
from qtabq.table.columns.calendars import Calendar, Part
from qtabq.table.columns.codecs import NumericColumn, Ranges
from qtabq.table.conditions.allowed import not_missing
from qtabq.table.frames import quoted_cell
from qtabq.table.rules import equations
from qtabq.table.rules.computed import Computed, Equation, Lookup
from qtabq.table.rules.constraints import Between, Gap, Key, Order, Proviso, Restricted, Within
from qtabq.table.rules.declarations import FixedBy, Formula, OnlyIf, Ordering, Rule, Sum, Unique
from qtabq.table.rules.expressions import read_formula, template_of
from qtabq.table.rules.forms import Trial
from qtabq.table.rules.keys import find_key, fit_key
from qtabq.table.rules.lookups import find_lookups, fit_lookup, join_dummies, on_the_time
from qtabq.table.rules.orderings import find_orderings, fit_offsets, fit_order
from qtabq.table.rules.provisos import find_provisos, fit_proviso
from qtabq.table.rules.relations import Finding, Relation
from qtabq.table.rules.search import Search, family
from qtabq.table.rules.transforms import find_transforms
from qtabq.table.thresholds import CROWD, Population

_MOST_BROKEN = 0.05  # of the rows; a declared rule that more of them break is a mistake
_COPIED = 0.5  # of a copy's rows must have its source


class Rules(NamedTuple):
    """The relations in the order to apply them, and all that was declared or found to hold."""

    relations: tuple[Relation, ...]
    findings: tuple[Finding, ...]


def fit_rules(
    search: Search,
    declared: Sequence[Rule],
    calendars: Sequence[Calendar],
    everyone: Population,
    *,
    detect: bool,
    check: bool,
) -> Rules:
    """Fit the `declared` rules, and `detect` others. Unless `check`, any rows may break the former.

    `search.fixed` has the columns whose bins the user has stated.
    """
    stated, findings = set(search.fixed), [_declared(rule, search, check) for rule in declared]
    search.fixed |= {name for rule in declared for name in rule.names}
    for calendar in calendars:
        for part in calendar.sources:
            search.fixed.add(part)
            search.needs[part].add(part.column)
    orders = [x for x in findings if isinstance(x, Order)]
    _check_no_circle(orders)
    if detect:
        findings += _detected(search, everyone, findings)
    computed = dict(search.computed)
    plan = _Plan(search, findings, orders, stated, {c.target: c for c in calendars})
    relations = plan.relations()
    _check_kept(orders, relations, search)
    others = (x for x in findings if not isinstance(x, Computed))
    return Rules(tuple(relations), (*(computed | search.computed).values(), *others))  # type: ignore[arg-type]


def _declared(rule: Rule, search: Search, check: bool) -> Finding:
    _check_columns(rule, search)
    finding: Finding
    match rule:
        case Ordering():
            finding = fit_order(search, rule.lower, rule.upper)
        case Sum() | Formula():
            finding = _equation(rule, search)
        case OnlyIf():
            finding = fit_proviso(rule, search)
        case FixedBy():
            finding = fit_lookup(search, rule.column, rule.source)
        case Unique():
            finding = fit_key(search, rule.names)
    if isinstance(finding, Computed | Proviso):
        name, *sources = rule.names
        if isinstance(finding, Computed) and name in search.computed:
            raise ValueError(f"Only one rule can compute {name!r}. Drop {rule} or the other.")
        if search.reaches(sources, name):
            raise ValueError(f"The rules on {list(rule.names)} form a circle. Drop one.")
        search.needs[name] |= set(sources)
    if check and finding.exceptions:
        _report_exceptions(rule, finding, search)
    finding = finding if check else replace(finding, exceptions=0)
    if isinstance(finding, Computed):
        search.add(finding)
    return finding


def _check_columns(rule: Rule, search: Search) -> None:
    columns = {name: c for name, c in search.columns.items() if not isinstance(name, Part)}
    for name in rule.names:
        if name not in columns:
            raise ValueError(f"{rule} names {name!r}, which is not among {list(columns)}.")
    for name in rule.numbers:
        if not isinstance(column := columns[name], NumericColumn):
            raise ValueError(
                f"{rule} needs numbers or times, but {name!r} is read as {column.kind}. "
                f"Pass columns={{{name!r}: Numeric()}}."
            )
    if isinstance(rule, Ordering) and len({family(columns[name]) for name in rule.names}) > 1:
        raise ValueError(f"{rule} compares columns of different types. Convert one of them.")
    if isinstance(rule, FixedBy) and (kind := columns[rule.column].kind) != "categorical":
        raise ValueError(f"{rule} needs labels, but {rule.column!r} is {kind}. Use a Formula.")


def _equation(rule: Sum | Formula, search: Search) -> Equation:
    """Allow for the rounding of the result, and for that of the arguments if it explains more."""
    if isinstance(rule, Sum):
        exact = equations.summed(rule.total, Counter(rule.of))
    else:
        formula, names = read_formula(rule.text)
        exact = Equation(rule.column, names, formula, template_of(rule.text)[0])
    column = search.numeric[rule.column]
    rounded = replace(exact, error=equations.rounding(column, search.raw[rule.column]))
    best = equations.counted(rounded, search)
    most = _MOST_BROKEN * len(search.raw[rule.column])
    if best.exceptions > most and (loose := equations.loosened(rounded, search)):
        loose = equations.counted(loose, search)
        return loose if loose.exceptions <= most else best
    return best


def _report_exceptions(rule: Rule, finding: Finding, search: Search) -> None:
    """Warn of a few rows that break a declared rule, and refuse more."""
    count, rows = finding.exceptions, len(search.raw[rule.names[0]])
    if isinstance(finding, Key):
        row = int(np.argmax(search.repeated(rule.names)))
    else:
        row = int(finding.differs(search.raw, search.columns).argmax())
    cells = ", ".join(f"{name}={quoted_cell(search.cells[name].iloc[row])}" for name in rule.names)
    where = f"{count:,} rows, first" if count > 1 else "one row,"
    fails = f"{rule} fails in {where} at position {row} ({cells})."
    if count <= _MOST_BROKEN * rows:
        warn(f"{fails} Every sampled row will obey it.")
        return
    if isinstance(rule, Formula) and any(family(search.columns[x]) != "number" for x in rule.names):
        fails += " Times count in seconds, so write days(x) or minutes(x) for a duration."
    raise ValueError(f"{fails} Mend or drop those rows, or drop the rule.")


def _check_no_circle(orders: list[Order]) -> None:
    sorter: TopologicalSorter[Hashable] = TopologicalSorter()
    for order in orders:
        sorter.add(order.upper, order.lower)
    try:
        sorter.prepare()
    except CycleError as error:
        raise ValueError(f"The rules on {error.args[1]} form a circle. Drop one.") from None


def _check_kept(declared: list[Order], relations: list[Relation], search: Search) -> None:
    """Refuse an ordering of computed columns, unless the rules keep it among unrelated values."""
    kept = {x for rule in relations if isinstance(rule, Between | Within) for x in rule.orders}
    if not (open_ := [order for order in declared if order not in kept]):
        return
    rng = np.random.default_rng(0)
    raw = {name: rng.choice(values, 2000) for name, values in search.raw.items()}
    for rule in relations:
        if not isinstance(rule, Gap | Calendar):
            rule.apply(raw, search.columns, rng)
    for order in open_:
        if order.differs(raw).any():
            raise ValueError(
                f"{Ordering(*order.names)} cannot be kept: other rules fix its columns. Drop one."
            )


def _detected(search: Search, everyone: Population, declared: list[Finding]) -> list[Finding]:
    """Add the computed columns to `search`, and return the other findings."""
    equations.find_parts(search)
    numbers = {name for rule in search.equations for name in rule.names}
    numbers |= {name.column for name in search.columns if isinstance(name, Part)}
    find_lookups(search, set(filter(search.is_open, search.columns)) - numbers)
    join_dummies(search, everyone)
    known = {x.names for x in declared if isinstance(x, Order)}
    orders = [order for order in find_orderings(search) if order.names not in known]
    _find_copies(search, orders)
    equations.find_exact_sums(search)
    find_transforms(search)
    equations.find_products(search)
    equations.find_near_sums(search)
    equations.find_clock_sums(search)
    pairs = [set(rule.names) for rule in search.equations if len(rule.arguments) == 1]
    orders = [order for order in orders if set(order.names) not in pairs]
    tied = {name for x in (*search.equations, *orders, *declared) for name in x.names}
    restricted = {x.column for x in declared if isinstance(x, Proviso)}
    provisos = list(find_provisos(search, tied, restricted))
    has_key = any(isinstance(x, Key) for x in declared)
    return [*orders, *provisos, *([] if has_key else find_key(search))]


def _find_copies(search: Search, orders: list[Order]) -> None:
    """A copy is both above and below its source. The fuller of the two is the source."""
    pairs = {order.names for order in orders if not order.exceptions and not order.slack}
    mirrored = [order.names for order in orders if {order.names, order.names[::-1]} <= pairs]
    for source, name in sorted(mirrored, key=lambda pair: np.isnan(search.raw[pair[0]]).sum()):
        if source not in search.computed and search.can_compute(name, [source]):
            copy = equations.with_rounding(equations.summed(name, {source: 1.0}), search)
            if found := equations.checked(copy, search, _COPIED):
                search.add(replace(found, missing="drawn"))


def _refit_to_uncomputed_rows(equation: Equation, search: Search) -> None:
    """A target is drawn only where its equation has no value, so it should follow those rows."""
    name, column = equation.target, search.numeric[equation.target]
    values, population = search.raw[name], search.populations[name]
    results = equation.value(search.raw, search.columns)
    rows = np.isnan(results + search.raw[equation.column]) & ~np.isnan(values)
    if population.count(rows) >= CROWD:
        search.restate(name, values[rows], population[rows], column.scale.sentinels)


def _widen_to_its_source(equation: Equation, search: Search) -> None:
    """Let a transform reach as far as its source does, on each side where real values do.

    The ends of the two ranges are means of the same rows, and the logarithm of a mean is no mean of
    logarithms.
    """
    (name,), column = equation.arguments, search.numeric[equation.column]
    if name not in search.numeric:
        return
    tried = search.numeric[name].scale.grid.nearest(np.linspace(*search.numeric[name].bounds, 1001))
    results, real = equation.value({name: tried}, search.columns), search.raw[column.name]
    slack = np.nanmax(equation.tolerance(search.raw, search.columns))
    seen = (np.nanmin(real) - slack <= results) & (results <= np.nanmax(real) + slack)
    reached = np.append(column.bounds, results[seen])
    bounds = float(reached.min()), float(reached.max())
    search.columns[column.name] = replace(column, bounds=bounds)


class _Plan:
    """Settles the columns one by one, so that each rule reads only columns that no longer change.

    A drawn column keeps its orderings with all that came before it. So computed columns, which
    cannot give way, come as early as they can, and then the others from the largest down.
    """

    def __init__(
        self,
        search: Search,
        findings: list[Finding],
        declared: list[Order],
        stated: Collection[Hashable],
        calendars: dict[Hashable, Calendar],
    ) -> None:
        self._search, self._calendars = search, calendars
        # The declared ones come last, and so win where a row cannot keep all.
        detected = (x for x in findings if isinstance(x, Order) and x not in declared)
        self._orders, self._declared = [*detected, *declared], declared
        self._keys = [x for x in findings if isinstance(x, Key)]
        self._provisos: dict[Hashable, list[Proviso]] = defaultdict(list)
        for proviso in (x for x in findings if isinstance(x, Proviso)):
            self._provisos[proviso.column].append(proviso)
        # The columns whose values, and not only whose gaps, a proviso sets.
        self._valued = {
            name for name, own in self._provisos.items() if not all(map(self._is_of_gaps, own))
        }
        self._held = {*stated, *self._valued, *(name for key in self._keys for name in key.names)}
        self._moved: set[Hashable] = set()
        trial = Trial(search)
        for name in list(TopologicalSorter(search.needs).static_order()):
            if isinstance(equation := search.computed.get(name), Equation):
                self._settle_form(equation, trial)
        self._late = {x.target for x in search.equations if x.inverted}
        free = search.numeric.keys() - search.computed.keys() - self._moved - self._valued
        self._gaps = fit_offsets(search, self._orders, [x for x in search.columns if x in free])
        self._drop_unused_parts()

    def relations(self) -> list[Relation]:
        relations: list[Relation] = []
        settled: set[Hashable] = set()
        sums_are_in_range = False
        for name in self._sequence():
            rule = self._search.computed.get(name)
            if isinstance(rule, Equation) and not sums_are_in_range:
                relations += self._ranges(settled)
                sums_are_in_range = True
            relations += self._steps(name, settled)
            if name not in self._late:
                settled |= {name, *getattr(rule, "moved", ())}
        return [*relations, *self._keys]

    def _is_of_gaps(self, proviso: Proviso) -> bool:
        column, otherwise = self._search.columns[proviso.column], proviso.otherwise
        if isinstance(otherwise, Ranges):
            return not otherwise.intervals or otherwise == not_missing(column)
        return False

    def _settle_form(self, equation: Equation, trial: Trial) -> None:
        """Choose which column is computed. If each would suffer, give a detected equation up."""
        search, name = self._search, equation.column
        if len(equation.arguments) > 1 and not self._terms(equation):
            movable = [x for x in equation.arguments if self._can_move(x, equation)]
            orders = ((x, order.other(x)) for order in self._orders for x in order.names)
            ordered = {x for x, other in orders if other not in equation.names}
            declared = name in search.fixed
            equation, is_harmless = trial.best_form(equation, movable, ordered, declared=declared)
            if not is_harmless and not declared:
                del search.computed[name]
                search.needs[name] -= set(equation.arguments)
                return
        if len(equation.arguments) == 1:
            _widen_to_its_source(equation, search)
        defined = not equation.undefined(search.raw, search.columns).any()
        equation = replace(equation, keeps_range=True, always_defined=defined)
        search.computed[name] = equation
        trial.adopt(equation)
        self._moved |= set(equation.moved)
        for reader, needs in search.needs.items():
            if needs & set(equation.moved) and reader != name:
                needs.add(name)
        _refit_to_uncomputed_rows(equation, search)

    def _can_move(self, name: Hashable, equation: Equation) -> bool:
        """Whether an argument is a drawn number that no earlier or declared rule has to read."""
        search = self._search
        if (
            name not in search.numeric
            or name in search.computed
            or name in self._held | self._moved
        ):
            return False
        if any(name in x.names and x.other(name) not in equation.names for x in self._declared):
            return False
        readers = [x for x, needs in search.needs.items() if name in needs and x != equation.column]
        return not any(search.reaches([equation.column], reader) for reader in readers)

    def _drop_unused_parts(self) -> None:
        """A time that is computed from another cannot be moved to its parts as well."""
        search, computed = self._search, {*self._search.computed, *self._late, *self._gaps}
        for name, calendar in list(self._calendars.items()):
            if name in computed:
                for rule in list(search.computed.values()):
                    if isinstance(rule, Lookup) and rule.sources[0] in calendar.sources:
                        search.needs.pop(rule.target)
                        search.add(on_the_time(rule, search))
                for part in calendar.sources:
                    del search.columns[part], search.raw[part], search.needs[part]
                self._calendars[name] = calendar = replace(calendar, sources=())
            if not (calendar.sources or calendar.day) or search.columns[name].kind != "datetime":
                del self._calendars[name]

    def _sequence(self) -> Iterator[Hashable]:
        search, names = self._search, list(self._search.columns)
        arguments = [x for equation in search.equations for x in equation.arguments]
        pending, feeding = list(arguments), set()
        while pending:
            if (name := pending.pop()) not in feeding:
                feeding.add(name)
                pending += search.needs.get(name, ())

        def rank(name: Hashable) -> tuple[int, bool, float, int]:
            rule, column = search.computed.get(name), search.columns[name]
            stage = 1 if isinstance(rule, Equation) else 0 if name in feeding else 3 if rule else 2
            size = sum(column.bounds) if isinstance(column, NumericColumn) else 0.0
            return stage, self._can_exchange(name), -size, names.index(name)

        sorter = TopologicalSorter({name: search.needs.get(name, ()) for name in names})
        sorter.prepare()
        ready: list[tuple[int, bool, float, int]] = []
        while sorter.is_active():
            for name in sorter.get_ready():
                heapq.heappush(ready, rank(name))
            yield (name := names[heapq.heappop(ready)[-1]])
            sorter.done(name)

    def _can_exchange(self, name: Hashable) -> bool:
        return name not in self._gaps and name not in self._calendars

    def _steps(self, name: Hashable, settled: set[Hashable]) -> Iterator[Relation]:
        """Yield the relations that settle one column, after those in `settled`."""
        rule, provisos = self._search.computed.get(name), tuple(self._provisos.get(name, ()))
        orders = tuple(x for x in self._orders if name in x.names and x.other(name) in settled)
        valued = name in self._valued
        if provisos and not valued:
            yield Restricted(name, provisos, exchanges=True)
        if name in self._gaps:
            yield replace(self._gaps[name], orders=orders, exchanges=True)
        if name in self._calendars and not rule and name not in self._late:
            yield self._calendars[name]
        if rule:
            yield rule  # type: ignore[misc]
        elif orders and name not in self._late:
            yield Between(name, orders, self._can_exchange(name))
        if valued:
            yield Restricted(name, provisos, exchanges=not (orders or rule))

    def _terms(self, total: Equation) -> dict[Hashable, int]:
        """Return the signs of the drawn columns that a sum adds up; none if it is no such sum."""
        if not total.signs or len(total.signs) < 2 or total.moved:
            return {}
        signs: Counter[Hashable] = Counter()
        for name, sign in zip(total.arguments, total.signs, strict=True):
            inner = self._search.computed.get(name)
            own = self._terms(inner) if isinstance(inner, Equation) else {} if inner else {name: 1}
            if not own or name in self._moved or name in self._valued:
                return {}
            signs.update({term: sign * inner_sign for term, inner_sign in own.items()})
        terms = {name: sign for name, sign in signs.items() if sign}
        return terms if all(abs(sign) == 1 for sign in terms.values()) else {}

    def _ranges(self, settled: set[Hashable]) -> Iterator[Within]:
        """Yield the moves that keep each sum in its range."""
        search = self._search
        for total in search.equations:
            terms, name = self._terms(total), total.column
            if not terms or not settled >= set(terms) or search.columns[name].kind != "numeric":
                continue
            moved = {name, *terms}
            orders = tuple(
                order
                for order in self._orders
                if moved & set(order.names)
                and settled | {name} >= set(order.names)
                and not (name in order.names and moved >= set(order.names))
            )
            whole = equations.summed(name, dict(terms), self._constant(total))
            read = {x for reader in settled for x in search.needs.get(reader, ())}
            free = tuple(
                x for x in terms if x in search.numeric and self._can_exchange(x) and x not in read
            )
            yield Within(replace(whole, missing=total.missing), orders, free)

    def _constant(self, total: Equation) -> float:
        """Return a sum's value where all its drawn terms are 0."""
        inner = {x: self._search.computed.get(x) for x in total.arguments}
        zeros = {x: np.full(1, self._constant(rule) if rule else 0.0) for x, rule in inner.items()}  # type: ignore[arg-type]
        return float(total.evaluate(zeros, self._search.columns)[0])
