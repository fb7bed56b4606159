"""Find skip patterns: a column that is missing, or has one value, under certain others."""

from collections.abc import Collection, Hashable, Iterator
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from qtabq.table.columns.calendars import Part
from qtabq.table.columns.codecs import Column, NumericColumn, Ranges
from qtabq.table.conditions.allowed import (
    Allowed,
    both,
    complement,
    meets,
    not_missing,
    read_allowed,
)
from qtabq.table.rules.computed import Choice
from qtabq.table.rules.constraints import Proviso
from qtabq.table.rules.declarations import OnlyIf
from qtabq.table.rules.search import ROWS_PER_EXCEPTION, Search, family
from qtabq.table.thresholds import MIN_SUBJECTS, MIN_SUBJECTS_FOR_A_NUMBER

_MOST_LABELS, _MOST_NUMBERS = 64, 12  # a column with more is no answer to a question
_MOST_PROVISOS = 3  # of one column; in a block of questions, each would otherwise name all others
_MOST_TRIED = 8  # sources for one column, as some of the best would close a circle
_MOST_PRODUCTS = 2e9  # in the table of all pairs of classes, which takes a tenth of a second
_MOST_NAMED = 2  # values in a statement, which must fit a printed table
_MOST_LOST = 0.05  # of a value's rows; a value that would lose more is rare, and no typo


class _Standard(NamedTuple):
    """The subjects that chance would have break a proviso: in all, under each value of its source,
    and for each exception that it may have.
    """

    in_all: float
    each: float
    per_exception: float


# Answers that only go together nearly always, as high incomes and degrees do, are far commoner
# than gaps that do. So a value needs more proof than a gap.
_OF_GAPS, _OF_VALUES = _Standard(20, 5, ROWS_PER_EXCEPTION), _Standard(100, 100, 500)


class _Classes(NamedTuple):
    """A column's rows, sorted by `codes` into its `sets` of values. A last code takes the others.

    `texts` names the sets. If the column has missing values, these are the first set.
    """

    column: Column
    sets: list[Allowed]
    texts: list[str]
    codes: np.ndarray


def fit_proviso(rule: OnlyIf, search: Search) -> Proviso:
    """Read a declared rule, and count the rows that break it."""
    columns, column = search.columns, search.columns[rule.column]
    condition = {name: read_allowed(columns[name], x) for name, x in rule.condition.items()}
    values = not_missing(column) if rule.values is None else read_allowed(column, rule.values)
    tests = " and ".join(f"{name} is {_shown(wanted)}" for name, wanted in rule.condition.items())
    what = "present" if rule.values is None else _shown(rule.values)
    strict = Proviso(
        rule.column, condition, complement(values), f"{rule.column} is {what} only if {tests}", True
    )
    # A table may have lost the very cell that met the condition.
    lenient = {
        name: complement(both(complement(allowed), not_missing(columns[name])))
        for name, allowed in condition.items()
    }
    options = strict, replace(strict, condition=lenient)
    counted = (replace(x, exceptions=int(x.differs(search.raw).sum())) for x in options)
    return min(counted, key=lambda proviso: proviso.exceptions)


def _shown(wanted: Any) -> str:
    if isinstance(wanted, list):
        return " or ".join(map(_shown, wanted))
    if isinstance(wanted, tuple) and len(wanted) == 2:
        ends = zip(("from", "up to"), wanted, strict=True)
        return " ".join(f"{word} {end}" for word, end in ends if end is not None) or "present"
    return "missing" if wanted is None else repr(wanted) if isinstance(wanted, str) else str(wanted)


def find_provisos(
    search: Search, tied: Collection[Hashable], declared: Collection[Hashable]
) -> Iterator[Proviso]:
    """Yield the clearest provisos.

    Of a column whose values other rules have `tied`, only gaps count. One with a `declared` proviso
    gets no more.
    """
    classes = {
        name: _classes(column, search)
        for name, column in search.columns.items()
        if name not in search.computed and not isinstance(name, Part | Choice)
    }
    counts = dict.fromkeys(classes, 0) | dict.fromkeys(declared, _MOST_PROVISOS)
    found = [*_by_classes(search, classes, tied), *_by_thresholds(search, classes)]
    for _, proviso in sorted(found, key=lambda option: option[0], reverse=True):
        name = proviso.column
        if counts[name] < _MOST_PROVISOS and not search.reaches(proviso.condition, name):
            counts[name] += 1
            search.needs[name] |= set(proviso.condition)
            yield proviso


def _classes(column: Column, search: Search) -> _Classes:
    sets: list[Allowed] = [complement(not_missing(column))] if column.has_missing else []
    has_words = isinstance(column, NumericColumn) and any(x for x, _ in column.scale.blanks)
    texts = ["no number" if has_words else "missing"] * len(sets)
    if isinstance(column, NumericColumn):
        marginal, values = column.marginal, search.raw[column.name]
        spikes = marginal.points[marginal.upto > marginal.below]
        few = marginal.is_discrete and len(spikes) <= _MOST_NUMBERS
        for value in (spikes if few else spikes[spikes == 0]) if family(column) == "number" else ():
            if search.populations[column.name].count(values == value) >= MIN_SUBJECTS:
                sets.append(Ranges([(float(value), float(value))], False))
                texts.append(f"{value:.15g}")
    elif column.kind == "categorical" and len(column.labels) <= _MOST_LABELS:
        for index, label in enumerate(column.labels):
            if label is not None and index != column.fallback:
                sets.append(np.arange(len(column.labels)) == index)
                texts.append(_shown(label))
    codes = np.full(len(search.raw[column.name]), len(sets), np.int16)
    for code, allowed in enumerate(sets):
        codes[meets(search.raw[column.name], allowed)] = code
    return _Classes(column, sets, texts, codes)


def _by_classes(
    search: Search, classes: dict[Hashable, _Classes], tied: Collection[Hashable]
) -> Iterator[tuple[tuple[bool, float], Proviso]]:
    """Yield each proviso with its rank: gaps come first, and then those with more evidence."""
    for source, target in _screened(search, [own for own in classes.values() if own.sets]):
        shape = len(source.sets) + 1, len(target.sets) + 1
        cells = source.codes.astype(int) * shape[1] + target.codes
        counts = np.bincount(cells, minlength=np.prod(shape)).reshape(shape)
        holders = search.populations[target.column.name].holders(source.codes, shape[0])
        has_gaps = False
        for code, text in enumerate(target.texts):
            is_gap = target.column.has_missing and code == 0
            if not is_gap and target.column.name in tied:
                break
            kept = np.arange(shape[1]) == code
            if found := _proviso(source, target, counts, holders, kept, text, is_gap):
                has_gaps |= is_gap
                yield found
        if has_gaps:  # those who were asked may all have answered
            kept = np.arange(shape[1]) > 0
            yield from filter(
                None, [_proviso(source, target, counts, holders, kept, "present", True)]
            )


def _screened(search: Search, classes: list[_Classes]) -> Iterator[tuple[_Classes, _Classes]]:
    """Yield the pairs in which some rows of one class nearly all share a class of the other."""
    owners = np.repeat(np.arange(len(classes)), [len(own.sets) + 1 for own in classes])
    if len(classes) < 2:
        return
    rows = search.some_rows[
        : max(int(_MOST_PRODUCTS / len(owners) ** 2), len(search.some_rows) // 8)
    ]
    marks = np.vstack([own.codes[rows] == np.arange(len(own.sets) + 1)[:, None] for own in classes])
    marks = marks.astype(np.float32)
    sizes, scale = marks.sum(axis=1), len(classes[0].codes) / len(rows)
    broken, expected = sizes[:, None] - marks @ marks.T, np.outer(sizes, 1 - sizes / len(rows))
    is_gap = np.concatenate([[c.column.has_missing, *[False] * len(c.sets)] for c in classes])
    is_set = np.concatenate([[*[True] * len(c.sets), False] for c in classes])
    needed = np.where(is_gap, _OF_GAPS.each, _OF_VALUES.each) / 2  # a sample may fall short
    likely = (expected * scale >= needed) & (broken <= 3 * expected / ROWS_PER_EXCEPTION) & is_set
    likely &= owners[:, None] != owners
    starts = np.flatnonzero(np.diff(owners, prepend=-1))
    evidence = np.maximum.reduceat(np.add.reduceat(expected * likely, starts), starts, axis=1)
    for target, column in zip(classes, evidence.T, strict=True):
        best = np.argsort(-column, kind="stable")[:_MOST_TRIED]
        yield from ((classes[source], target) for source in best[column[best] > 0])


def _proviso(
    source: _Classes,
    target: _Classes,
    counts: np.ndarray,
    holders: np.ndarray,
    kept: np.ndarray,
    text: str,
    is_gap: bool,
) -> tuple[tuple[bool, float], Proviso] | None:
    """Return the proviso under which the target is nearly always in the classes `kept`."""
    standard, totals = _OF_GAPS if is_gap else _OF_VALUES, counts.sum(axis=0)
    expected = holders * totals[~kept].sum() / totals.sum()
    broken = counts[:, ~kept].sum(axis=1)
    binds = (expected >= standard.each) & (broken * standard.per_exception <= expected)
    lost = counts[binds].sum(axis=0)[~kept]
    if expected[binds].sum() < standard.in_all or binds.all():
        return None
    if (lost >= np.maximum(MIN_SUBJECTS, _MOST_LOST * totals[~kept])).any():
        return None
    others = reduce(both, map(complement, source.sets))
    sets = zip([*source.sets, others], binds, strict=True)
    condition = reduce(both, (complement(allowed) for allowed, own in sets if own))
    texts = np.array([*source.texts, ""])
    when = _listed(texts[binds])
    if binds[-1]:  # the other values have no name
        when = (
            "present"
            if source.column.has_missing and binds[1:].all()
            else f"not {_listed(texts[~binds])}"
        )
    otherwise = not_missing(target.column) if text == "present" else target.sets[int(kept.argmax())]
    name, other = target.column.name, source.column.name
    statement = f"{name} is {text} if {other} is {when}"
    proviso = Proviso(name, {other: condition}, otherwise, statement, False, int(lost.sum()))
    return (is_gap, float(expected[binds].sum())), proviso


def _listed(texts: np.ndarray) -> str:
    if len(texts) <= _MOST_NAMED:
        return " or ".join(texts)
    return f"{texts[0]} or {len(texts) - 1} more"


def _by_thresholds(
    search: Search, classes: dict[Hashable, _Classes]
) -> Iterator[tuple[tuple[bool, float], Proviso]]:
    """Yield the columns that are present only from some number on, or up to one, such as an age."""
    names = [n for n, own in classes.items() if family(own.column) == "number"]
    names = [name for name in names if classes[name].codes.max() == len(classes[name].sets)]
    numbers = np.array(list(search.sample(names).values()))
    for name, target in classes.items():
        if not target.column.has_missing or not names or not target.codes.any():
            continue
        given, population = target.codes > 0, search.populations[name]
        for sign, word in ((1, "under"), (-1, "over")):
            least = np.fmin.reduce(
                sign * numbers[:, given[search.some_rows]], axis=1, initial=np.inf
            )
            beyond = (sign * numbers < least[:, None]).sum(axis=1) * given.mean()
            best = np.argsort(-beyond, kind="stable")[:_MOST_PROVISOS]
            for source in (names[i] for i in best[beyond[best] >= _OF_GAPS.each]):
                values = sign * search.raw[source]
                edge = np.fmin.reduce(values[given], initial=np.inf)
                expected = population.count(values < edge) * given.mean()
                # The edge is one subject's value, unless several share it.
                shared = population.count(values == edge) >= MIN_SUBJECTS_FOR_A_NUMBER
                if shared and expected >= _OF_GAPS.in_all:
                    within = (edge, np.inf) if sign > 0 else (-np.inf, -edge)
                    condition: dict[Hashable, Allowed] = {source: Ranges([within], True)}
                    statement = f"{name} is missing if {source} is {word} {sign * edge:.15g}"
                    yield (True, expected), Proviso(name, condition, target.sets[0], statement)
