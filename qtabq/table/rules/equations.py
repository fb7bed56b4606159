"""Find the equations between columns: sums, products, parts of a date, and times plus durations.

A cheap search on some rows proposes each, and `checked` then tries it on all of them.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import permutations
from numbers import Real

import numpy as np

from qtabq.table.columns.calendars import Part
from qtabq.table.columns.codecs import Column, NumericColumn
from qtabq.table.columns.marginals import DAY
from qtabq.table.rules.computed import ROUNDING, Equation, Lookup
from qtabq.table.rules.dependencies import YEAR, Factors, complete_rows, exact_sums, near_sums
from qtabq.table.rules.expressions import DATE_PARTS, linear, read_formula
from qtabq.table.rules.raw import Raw, as_numbers
from qtabq.table.rules.search import Search, family, is_dated, is_flag, most_exceptions, steps_of

SINGLE_ERROR = 1e-6  # of a column's size, after a few steps in single precision, as Stata takes
_PRINTED_ERROR = 1e-8  # of a column's range: files often keep nine or ten digits of a double
_COMPLETE = 0.8  # of a result's rows must have all arguments, as the others lose their relations
_LOOSE = 1 / 8  # of a result's deviation: a wider tolerance would admit mere correlations
_ROUNDED_APART = 0.15  # of the rows; two terms that were rounded apart miss their sum in a quarter
_SCREENED_ROWS, _MOSTLY = 200, 0.9  # a rule with few exceptions holds in so many of these rows
_LEAST_TIMES = 30  # of the day; fewer numbers could look like 1745 by chance

Builder = Callable[[Search, Factors, Hashable], Iterator[Equation]]


def written(column: Hashable, text: str, *arguments: Hashable) -> Equation:
    """Return the equation whose text names its `arguments` x0, x1, ..., in this order."""
    return Equation(column, arguments, read_formula(text)[0], text)


def summed(column: Hashable, factors: Mapping[Hashable, float], constant: float = 0.0) -> Equation:
    signs = tuple(int(x) for x in factors.values() if abs(x) == 1)
    formula, text = linear(list(factors.values()), constant)
    plain = signs if len(signs) == len(factors) else ()
    return Equation(column, tuple(factors), formula, text, signs=plain)


def rounding(column: NumericColumn, values: np.ndarray) -> float:
    """Return how far computing and storing a value may have moved it."""
    step, values = column.scale.grid.step, values[~np.isnan(values)]
    if step >= 1 or family(column) != "number":  # whole numbers and times are exact, however large
        return step * (0.5 + SINGLE_ERROR)
    with np.errstate(over="ignore"):
        if np.allclose(values.astype(np.float32), values, _PRINTED_ERROR / 10, step):
            return step / 2 + SINGLE_ERROR * float(np.abs(values).max())
        return step / 2 + _PRINTED_ERROR * float(np.ptp(values))


def counted(equation: Equation, search: Search) -> Equation:
    """Treat missing arguments as the table does, and count the rows that break the equation."""
    raw, present = search.raw, ~np.isnan(search.raw[equation.column])
    lost = any(np.isnan(raw[name][present]).any() for name in equation.arguments)
    policies = ["drawn" if lost else "unknown"]
    if equation.signs and len(equation.signs) > 1 and (lost or present.all()):
        policies.insert(0, "zero")
    # Allow for single precision only if some row needs it.
    step = search.numeric[equation.column].scale.grid.step * (0.5 + SINGLE_ERROR)
    errors = [step, equation.error] if 0 < step < equation.error else [equation.error]
    options = (replace(equation, missing=x, error=error) for x in policies for error in errors)
    options = (replace(x, exceptions=int(x.differs(raw, search.columns).sum())) for x in options)
    return min(options, key=lambda option: option.exceptions)


def checked(equation: Equation, search: Search, complete: float = _COMPLETE) -> Equation | None:
    """Return the equation if it holds in nearly every row, and chance does not explain that."""
    some = search.sample(equation.names, _SCREENED_ROWS)
    if replace(equation, missing="drawn").differs(some, search.columns).mean() > 1 - _MOSTLY:
        return None
    equation, results = counted(equation, search), search.raw[equation.column]
    tested = ~np.isnan(results + equation.value(search.raw, search.columns))
    if tested.sum() < max(complete * np.count_nonzero(~np.isnan(results)), 1):
        return None
    if equation.exceptions > most_exceptions(results[tested]):
        return None
    return equation if search.is_beyond_chance(equation.names, equation.column) else None


def find_parts(search: Search) -> None:
    """Find the columns that are a part of a time, such as its month, or that plus a constant."""
    numeric = dict(sorted(search.numeric.items(), key=lambda item: item[1].scale.grid.step))
    texts = [(f"{part}(x0)", name) for name in numeric for part in _parts_of(numeric[name])]
    texts += [(text, name) for name in _clocks(search) for text in ("x0 // 100", "x0 % 100")]
    some = search.sample(numeric, _SCREENED_ROWS)
    for name in filter(search.is_open, numeric):
        options = [
            equation
            for text, source in texts
            if source != name and _can_hold(numeric[name], text)
            for equation in _shifted(written(name, text, source), search, some)
        ]
        # The month of admission is that of discharge in most rows too. Of equal ones, the
        # finest time comes first.
        best = min(options, key=lambda equation: equation.exceptions, default=None)
        if not best or not search.can_compute(name, best.arguments):
            continue
        # A part that has a register of its own is looked up on that, which conditions can use.
        if Part(best.arguments[0], best.text.partition("(")[0]) not in search.columns:
            search.add(best)


def _parts_of(column: NumericColumn) -> Iterable[str]:
    if not is_dated(column):
        return ("hour", "minute") if family(column) == "time" else ()
    finer = ("date", "hour", "minute", "time") if column.scale.grid.step >= DAY else ()
    return (part for part in DATE_PARTS if part not in finer)


def _can_hold(column: NumericColumn, text: str) -> bool:
    if text.startswith("date("):
        return is_dated(column)
    if text.startswith("time("):
        return family(column) in ("time", "span")
    return family(column) == "number" and column.scale.grid.step >= 1


def _shifted(equation: Equation, search: Search, some: Raw) -> Iterator[Equation]:
    """Yield the equation plus the constant that makes it hold, if one does."""
    rest = some[equation.column] - equation.evaluate(some, search.columns)
    shifts, counts = np.unique(rest[~np.isnan(rest)], return_counts=True)
    if len(counts) and counts.max() >= _MOSTLY * counts.sum():
        if shift := shifts[counts.argmax()]:
            text = f"{equation.text} {'+' if shift > 0 else '-'} {abs(shift):.15g}"
            equation = written(equation.column, text, *equation.arguments)
        yield from filter(None, [checked(with_rounding(equation, search), search)])


def with_rounding(equation: Equation, search: Search) -> Equation:
    """Allow for the rounding of the result. Beside one argument, only its last digit counts."""
    column = search.numeric[equation.column]
    error = rounding(column, search.raw[column.name])
    if len(equation.arguments) == 1:
        error = min(error, column.scale.grid.step * (0.5 + SINGLE_ERROR))
    return replace(equation, error=error)


def _clocks(search: Search) -> list[Hashable]:
    """Return the columns of numbers that write a time of day, as 1745 does."""
    found = []
    for name, column in search.numeric.items():
        if family(column) == "number" and column.scale.grid.step >= 1:
            values = search.sample([name])[name]
            values = np.unique(values[~np.isnan(values)])
            fits = (values >= 0) & (values <= 2400) & (values % 100 < 60)
            if fits.all() and len(values) >= _LEAST_TIMES and np.ptp(values) > 100:
                found.append(name)
    return found


def find_clock_sums(search: Search) -> None:
    """Find the times of day that are another plus a duration. They wrap around at midnight."""
    numeric = search.numeric
    some = search.sample(numeric, _SCREENED_ROWS)
    forms = dict.fromkeys(_clocks(search), "hhmm(from_hhmm(x0) + {})")
    forms |= {name: "time(x0 + {})" for name, c in numeric.items() if family(c) == "time"}
    # The later time is mostly the one that is missing.
    by_merit = sorted(forms, key=lambda name: -np.isnan(some[name]).sum())
    for end, start in permutations(by_merit, 2):
        for name, column in numeric.items():
            if forms[end] != forms[start] or not search.can_compute(end, [start, name]):
                continue
            units = {"span": ["x1"], "number": ["minutes(x1)", "hours(x1)"]}
            for duration in units.get(str(family(column)), ()):
                equation = written(end, forms[end].format(duration), start, name)
                if found := checked(with_rounding(equation, search), search):
                    search.add(found)
                    break


def find_exact_sums(search: Search) -> None:
    """Find the signed sums that hold to the last digit, in tables of any width."""
    for values in _with_and_without_missing(search, "number"):
        found = list(exact_sums(values))
        uses = Counter(name for factors in found for name in factors)
        for factors in found:
            _adopt(search, _sums, factors, [name for name in factors if uses[name] == 1])


def find_near_sums(search: Search) -> None:
    """Find weighted sums of numbers and times, which may be rounded or have typos."""
    for values in _with_and_without_missing(search, None, search.some_rows):
        near_sums(values, partial(_adopt, search, _sums))


def find_products(search: Search) -> None:
    """Find products and ratios, as sums of logarithms. A share may be a discount or a surcharge."""
    some = search.sample(name for name, c in search.numeric.items() if family(c) == "number")
    bounds = {name: search.numeric[name].bounds for name in some}
    # A percentage that is sometimes 0 could not be a factor itself.
    wholes = {name: 100 for name, (low, high) in bounds.items() if low == 0 and 1 < high < 100}
    wholes |= {name: 1 for name, (low, high) in bounds.items() if low >= 0 and high < 1}
    for name, rule in search.computed.items():
        column = search.columns[name]
        if isinstance(rule, Lookup) and rule.replaces_draw and _has_numbers_as_labels(column):
            some[name] = as_numbers(column, search.sample([name])[name])
    for sign in (0, -1, 1) if wholes else (0,):
        signs = {name: sign * whole for name, whole in wholes.items() if sign}
        factors = some | {name: 1 + some[name] / whole for name, whole in signs.items()}
        with np.errstate(divide="ignore"):
            logs = {name: np.log(np.abs(values)) for name, values in factors.items()}
        near_sums(complete_rows(logs), partial(_adopt, search, partial(_products, signs)))


def _has_numbers_as_labels(column: Column) -> bool:
    labels = getattr(column, "labels", ())
    return not is_flag(column) and all(x is None or isinstance(x, Real) for x in labels)


def _with_and_without_missing(
    search: Search, only: str | None, rows: np.ndarray | slice = slice(None)
) -> Iterator[Raw]:
    """Yield the columns with missing values as zero, and then in their complete rows."""

    def terms() -> Raw:
        return {
            name: search.raw[name][rows]
            for name, c in search.columns.items()
            if (is_flag(c) or (family(c) and only in (None, family(c))))
            # A column that is a sum or a lookup would only repeat its own rule.
            and not (name in search.computed and getattr(search.computed[name], "signs", True))
        }

    if search.numeric:
        values = terms()
        yield {name: np.nan_to_num(column) for name, column in values.items()}
        if any(np.isnan(column).any() for column in values.values()):
            yield complete_rows(terms())


def _adopt(
    search: Search, build: Builder, factors: Factors, open_: Iterable[Hashable] | None = None
) -> bool:
    """Solve a dependency for the column that was computed, and say whether it is a rule.

    That column is the one whose rounding explains the misfit. Failing that, all were rounded.
    """
    numeric, open_ = search.numeric, set(factors if open_ is None else open_)
    if any(set(rule.names) == set(factors) for rule in search.equations):
        return False
    members = [name for name in factors if name in numeric]
    coarseness = {name: _coarseness(search, build, factors, name) for name in members}
    members.sort(key=lambda name: (coarseness[name], -_merit(search, factors, name)))
    finest = None
    for loose in (False, True)[: 1 + (len(factors) > 2)]:
        for name in members:
            if finest is not None and not np.isclose(coarseness[name], finest, atol=0):
                return False  # a coarser column could not hold every result
            if loose and not search.is_open(name):
                continue
            rounded = (with_rounding(x, search) for x in build(search, factors, name))
            options = filter(None, (loosened(x, search) if loose else x for x in rounded))
            found = filter(None, (checked(x, search) for x in options))
            equation = min(found, key=lambda x: x.exceptions, default=None)
            if equation and name in open_ and search.can_compute(name, equation.arguments):
                search.add(equation)
                return True
            if equation and not loose:
                finest = coarseness[name]
        if finest is not None:
            break
        members.sort(key=lambda name: -_merit(search, factors, name))
    return False


def _coarseness(search: Search, build: Builder, factors: Factors, name: Hashable) -> float:
    """Return how much one step of a column weighs in the sum, or in that of the logarithms."""
    step = search.numeric[name].scale.grid.step * abs(factors[name])
    if build is not _sums:
        sizes = np.abs(search.sample([name])[name])
        step /= np.median(sizes[sizes > 0])
    return float(f"{step:.6g}")


def _merit(search: Search, factors: Factors, name: Hashable) -> float:
    """The terms' errors add up. They matter least in a wide column without a spike."""
    spread = np.nanstd(search.raw[name]) * abs(factors[name])
    merit = spread * (1 - search.numeric[name].marginal.largest_spike)
    alone = [np.sign(x) for x in factors.values()].count(np.sign(factors[name])) == 1
    return 2 * merit if alone else merit  # in doubt, the true total, which is what users expect


def loosened(equation: Equation, search: Search) -> Equation | None:
    """Allow for the rounding of the arguments too, unless that would allow too much."""
    some = search.sample(equation.names)
    if equation.differs(some, search.columns).mean() < _ROUNDED_APART:
        return None
    equation = replace(equation, steps=steps_of(search.columns, equation.arguments))
    tolerance = np.median(equation.tolerance(some, search.columns))
    return equation if tolerance <= _LOOSE * np.nanstd(some[equation.column]) else None


def _sums(search: Search, factors: Factors, result: Hashable) -> Iterator[Equation]:
    yield from _weighted(search, factors, result)
    if abs(factors[result]) == YEAR:  # a regression cannot tell whether leap days were counted
        yield from _weighted(search, factors | {result: factors[result] * 365 / 365.25}, result)


def _weighted(search: Search, factors: Factors, result: Hashable) -> Iterator[Equation]:
    own = factors[result]
    terms = sorted((name for name in search.columns if name in factors and name != result),
                   key=lambda name: factors[name] * own > 0)  # fmt: skip
    weights = {name: -factors[name] * np.sign(own) for name in terms}
    some = search.sample(factors)
    rests = abs(own) * some[result] - summed(result, weights).evaluate(some, search.columns)
    if np.isnan(rests).all():  # every row lacks a term
        total = replace(summed(result, weights), missing="zero").evaluate(some, search.columns)
        rests = abs(own) * some[result] - total
    size = abs(own) * np.nanmax(np.abs(search.raw[result]))
    for constant in _constants(rests, size):
        equation = summed(result, weights, constant)
        if abs(own) != 1:
            formula, text = (*equation.formula, abs(own), "truediv"), f"({equation.text})"
            equation = Equation(result, equation.arguments, formula, f"{text} / {abs(own):.15g}")
        yield equation


def _products(
    signs: dict[Hashable, int], search: Search, factors: Factors, result: Hashable
) -> Iterator[Equation]:
    """A column with an entry in `signs` counts as 1 plus itself over that entry."""
    powers = {name: -x / factors[result] for name, x in factors.items() if name != result}
    names = sorted((n for n in search.columns if n in powers), key=lambda name: powers[name] < 0)
    if len(names) < 2 or result in signs:
        return  # a power of one column is a transform
    text = ""
    for index, name in enumerate(names):
        power = "" if abs(powers[name]) == 1 else f"**{abs(powers[name]):.15g}"
        base = f"x{index}"
        if whole := signs.get(name):
            base = f"(1 {'+' if whole > 0 else '-'} {base}{' / 100' if abs(whole) > 1 else ''})"
        text += f" {'*' if powers[name] > 0 else '/'} {base}{power}"
    some = search.sample(factors)
    labels = tuple(name for name in names if not family(search.columns[name]))

    def times(factor: float) -> Equation:
        equation = written(result, f"{factor:.15g}{text}".removeprefix("1 * "), *names)
        return replace(equation, looked_up=labels)

    with np.errstate(all="ignore"):
        ratios = some[result] / times(1).evaluate(some, search.columns)
    # Rounding blurs the ratio least where the result is large.
    ratios = ratios[np.abs(some[result]) >= np.nanquantile(np.abs(some[result]), 0.8)]
    yield from map(times, _constants(ratios, 0))


def _constants(estimates: np.ndarray, size: float) -> list[float]:
    """Return the roundest number amid the rows' estimates, and then their very middle."""
    if not len(estimates := estimates[np.isfinite(estimates)]):
        return []
    low, high = np.quantile(estimates, [0.1, 0.9], method="nearest")
    middle = (low + high) / 2
    reach = max((high - low) / 4, ROUNDING / 1000 * max(size, abs(middle)))
    roundest = next(x for x in (0.0, *roundings(middle)) if abs(x - middle) <= reach)
    usual = estimates[np.abs(estimates - middle) <= high - low + reach]
    return list(dict.fromkeys([roundest, float(usual.min() + usual.max()) / 2]))


def roundings(number: float) -> list[float]:
    """Return a number with one digit, two, and so on to all that a double has."""
    return [float(f"{number:.{digits}e}") for digits in range(16)]
