"""Rows from the exact model: free, under conditions, or to fill a table's missing values."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from qtabq.engines.draws import PARTICLES, RowEvidence, next_tries, out_of_reach
from qtabq.model.shares import Plain, split_shares
from qtabq.notices import warn
from qtabq.table import Conditions, Schema
from qtabq.table.conditions.allowed import present
from qtabq.table.conditions.evidence import distinct_rows
from qtabq.table.conditions.given_cells import (
    filled,
    put_back,
    read_incomplete,
    read_mapping,
    read_rows,
)
from qtabq.table.frames import split_columns
from qtabq.table.rules.constraints import Constraint
from qtabq.table.rules.donors import out_of_range
from qtabq.table.rules.keys import draw_distinct, keys_of, make_distinct
from qtabq.table.rules.raw import Raw
from qtabq.table.rules.solving import breaks_a_rule, breaks_past_rounding, solve, unsolved_targets
from qtabq.table_circuit import TableCircuit

CELLS_PER_BATCH = 4_000_000  # 32 MB, which keeps the peak near the size of the result
_CANDIDATES = 32  # the nearest misses a known total by about 1/32 of that total's spread
_REDRAWS = 16  # of a row that is drawn with a fault, before its rules are solved instead
# Each attempt at solving makes so many tries for each row that is left, but no more in all than
# the first had rows, which bounds what impossible rows cost.
_ATTEMPTS, _LEAST_TRIES = (1, 2, 8, 64), 256
_OUT_OF_RANGE, _INEXACT, _UNFILLED, _BROKEN = 1, 2, 4, 8  # each worse than all before it


class RareConditionError(ValueError):
    """The conditions may be possible, but too few tries meet them."""


class DrawnRows(NamedTuple):
    """Raw values, whether each row is an `exact` draw, and whether it has `broken` a rule."""

    raw: Raw
    exact: np.ndarray
    broken: np.ndarray


def draw_rows(
    model: TableCircuit, wanted: Conditions, each: int, particles: int, rng: np.random.Generator
) -> DrawnRows:
    """Draw `each` rows for each row of conditions. A rule may move them out of `required`."""
    origins = np.arange(len(wanted)).repeat(each)
    unsolved = np.any([np.zeros(len(wanted), bool), *unsolved_targets(wanted).values()], axis=0)
    raw = {name: np.empty(len(origins), values.dtype) for name, values in wanted.raw.items()}
    exact, faults = np.zeros(len(origins), bool), np.full(len(origins), np.inf)

    def attempt(rows: np.ndarray, copies: int, *, solving: bool) -> None:
        """Draw several rows for each, and keep the one with the least fault if it is better."""
        own = wanted.take(origins[rows].repeat(copies))
        # The candidates have shown that the rows are possible, whatever solving moved.
        asked = replace(_solved(model, own, particles, rng), lenient=True) if solving else own
        drawn, is_exact = _draw(model, asked, 1, particles, rng)
        found = _faults(own, drawn)
        best = found.reshape(-1, copies).argmin(axis=1) + copies * np.arange(len(rows))
        rows, best = (x[found[best] < faults[rows]] for x in (rows, best))
        faults[rows], exact[rows] = found[best], is_exact[best] & (not solving)
        for name, values in drawn.items():
            raw[name][rows] = values[best]

    tries = max(len(origins), _LEAST_TRIES)
    if not unsolved.all():
        rows, own = ~unsolved[origins], wanted.take(~unsolved)
        drawn, exact[rows] = _draw(model, own, each, particles, rng)
        faults[rows] = _faults(own, drawn)
        for name, values in drawn.items():
            raw[name][rows] = values
        if len(rows := np.flatnonzero(rows & (faults > 0))):
            attempt(rows, min(tries // len(rows), _REDRAWS), solving=False)
    height = max(CELLS_PER_BATCH // (len(raw) * _CANDIDATES), 1)
    for copies in _ATTEMPTS:
        waiting = np.flatnonzero(faults >= _INEXACT)
        if (copies := min(copies, tries // max(len(waiting), 1))) < 1:
            break
        for at in range(0, len(waiting), step := max(height // copies, 1)):
            attempt(waiting[at : at + step], copies, solving=True)
    return DrawnRows(raw, exact, faults >= _BROKEN)


def _faults(wanted: Conditions, raw: Raw) -> np.ndarray:
    """Add up each row's faults. A cell that given ones alone decide may lie out of range."""
    schema, each = wanted.schema, len(raw[wanted.schema.columns[0].name]) // len(wanted)
    faults = _INEXACT * breaks_a_rule(wanted, raw)
    if len(rows := np.flatnonzero(faults)):
        left = {name: values[rows] for name, values in raw.items()}
        faults[rows] |= _BROKEN * breaks_past_rounding(wanted.take(rows // each), left)
    if wanted.lenient:
        faults |= _UNFILLED * ~wanted.holds(raw)
    for name, rows in out_of_range(schema.rules, raw, schema.by_name):
        sources = getattr(schema.rule_for.get(name), "sources", [name])
        fixed = wanted.known[name] | np.all([wanted.known[x] for x in sources], axis=0)
        faults |= _OUT_OF_RANGE * (rows & ~fixed.repeat(each))
    return faults


def _solved(
    model: TableCircuit, wanted: Conditions, particles: int, rng: np.random.Generator
) -> Conditions:
    """Make the sources of rules known, from the candidate that comes nearest to their targets."""
    unsolved = {name: rows for name, rows in unsolved_targets(wanted).items() if rows.any()}
    known = wanted.known | {name: wanted.known[name] & ~rows for name, rows in unsolved.items()}
    required = {name: present(model.schema.by_name[name]) for name in unsolved}
    loose = replace(wanted, known=known, required=required | dict(wanted.required))
    drawn = _draw(model, loose, _CANDIDATES, -(-particles // _CANDIDATES), rng)[0]
    return solve(wanted, drawn, _CANDIDATES, rng)


def _draw(
    model: TableCircuit, wanted: Conditions, each: int, particles: int, rng: np.random.Generator
) -> tuple[Raw, np.ndarray]:
    which, conditions = wanted.evidence()
    groups, members = distinct_rows(which)
    draws = model.engine.draw_given(
        model.angles,
        RowEvidence.of(groups, conditions),
        np.bincount(members) * each,
        rng,
        particles=particles,
        lenient=wanted.lenient,
    )
    places = np.argsort(members, kind="stable").argsort()[:, None] * each + np.arange(each)
    values, found, exact = draws if len(groups) == 1 else (x[places.ravel()] for x in draws)
    if len(rows := np.unique(np.flatnonzero(exact & ~found) // each)):
        alone = len(set(wanted.names)) == 1
        cure = "Drop or widen one." if alone else f"Drop such rows ({len(rows):,} or more)."
        raise wanted.impossible(rows[0], f"the model gives them no probability. {cure}")
    if not found.all():
        raise RareConditionError(
            f"The conditions {wanted.names[found.argmin() // each]} are impossible, or so rare "
            "that no row was found. Drop or widen one, or raise particles."
        )
    return wanted.draw(np.asfortranarray(values), rng), exact


MAX_CELLS = 250_000_000  # 2 GB as numbers, and about three times that while they are drawn
_USUAL_TRIES = 50_000_000  # about a minute
_FIRST_BATCH = 1000  # is small, so that cells which break a rule are refused at once
_LEAST_EXCHANGED = 2048  # rows, so that those of a short sample find partners to exchange with
_BREAKS = "they break one of the rules that the model's schema_ lists."


def check_size(n: int, schema: Schema) -> None:
    if n * len(schema.columns) > MAX_CELLS:
        raise ValueError(
            f"{n:,} rows of {len(schema.columns)} columns are over the limit of {MAX_CELLS:,} "
            "cells. Sample them in several calls."
        )


def sample_rows(
    model: TableCircuit,
    n: int,
    rng: np.random.Generator,
    conditions: Any,
    max_tries: int | None,
    particles: int,
) -> pd.DataFrame:
    """Return `n` rows that all meet one dict of conditions, if there is one."""
    check_size(n, schema := model.schema)
    keys, exact = keys_of(schema.rules, schema.by_name, n), []

    def meeting(own: Plain, count: int) -> Raw:
        raw, flags = _meeting(model, own, count, rng, max_tries, particles)
        exact.append(flags)
        return raw

    if conditions is None:
        raw = draw_distinct(lambda count: _free_rows(model, count, rng), n, keys, schema.by_name)
        make_distinct(raw, schema.rules, schema.by_name, rng, detected=True)
        return schema.write(raw, rng)
    parts = quotas(model, conditions, n, rng)
    keys = keys_of(schema.rules, schema.by_name)
    raws = [draw_distinct(partial(meeting, own), k, keys, schema.by_name) for own, k in parts]
    order = rng.permutation(n) if len(parts) > 1 else slice(None)
    raw = {name: x[order] for name, x in _joined(raws).items()}
    make_distinct(raw, schema.rules, schema.by_name, rng, held=list(conditions))
    rows = schema.write(raw, rng)
    # Only a cell that all rows share can be one that the model would write differently.
    common = {k: v for k, v in parts[0][0].items() if all(own[k] is v for own, _ in parts)}
    put_back(schema, rows, read_mapping(schema, common)[1])
    return _marked(rows, exact)


def quotas(
    model: TableCircuit, conditions: Any, n: int, rng: np.random.Generator
) -> list[tuple[Plain, int]]:
    """Return dicts of conditions without shares, and how many of `n` rows must meet each."""
    return split_shares(model.schema, conditions, n, lambda own, k: _meeting(model, own, k, rng)[0])


def check_possible(model: TableCircuit, conditions: Plain) -> None:
    _meeting(model, conditions, 0, np.random.default_rng(0))


def complete_rows(
    model: TableCircuit, given: pd.DataFrame, particles: int, rng: np.random.Generator
) -> pd.DataFrame:
    """Return a whole row for each row of `given`."""
    check_size(len(given), model.schema)
    if given.empty:
        return model.rows(len(given), rng).set_axis(given.index)
    cells = split_columns(given)
    rows = _row_for_each(model, read_rows(model.schema, cells, given.index), particles, rng)
    put_back(model.schema, rows, cells)
    return rows.set_axis(given.index)


def impute_rows(
    model: TableCircuit, table: pd.DataFrame, particles: int, rng: np.random.Generator
) -> pd.DataFrame:
    """Return `table` with a draw in place of each missing value."""
    schema, result = model.schema, table.copy()
    if not len(table):
        return result
    usable = schema.visible.keys() - set(schema.identifiers)
    cells = {name: x for name, x in split_columns(table).items() if name in usable}
    if not cells:
        raise ValueError(
            f"The table has none of the model's columns {list(schema.visible)}; it has "
            f"{list(table.columns)}. Rename them."
        )
    lacking = np.flatnonzero(np.any([x.isna() for x in cells.values()], axis=0))
    if not len(lacking):
        return _marked(result, [np.ones(1, bool)])
    if keys_of(schema.rules, schema.by_name):
        lacking = np.arange(len(table))  # a filled key must differ from those of whole rows too
    check_size(len(lacking), schema)
    given = {name: x.iloc[lacking] for name, x in cells.items()}
    rows = _row_for_each(
        model, read_incomplete(schema, given, table.index[lacking]), particles, rng
    )
    drawn = dict(zip(schema.visible, (x for _, x in rows.items()), strict=True))
    for position, name in enumerate(table.columns):
        if name in cells and cells[name].hasnans:
            result.isetitem(position, filled(cells[name], lacking, drawn[name]))
    result.attrs.update(rows.attrs)
    return result


def _free_rows(model: TableCircuit, n: int, rng: np.random.Generator) -> Raw:
    proposal = model.engine.condition(model.angles, model.schema.row_evidence())
    height, found = _batch_rows(model), 0
    exchanges = any(isinstance(x, Constraint) and x.exchanges for x in model.schema.rules)
    batches: list[Raw] = []
    while found < n or not batches:
        count = min(n - found, height)
        values = proposal.draw(max(count, _LEAST_EXCHANGED) if exchanges else count, rng)
        batches.append({name: x[:count] for name, x in model.schema.draw(values, rng).items()})
        found += count
    return _joined(batches)


def _meeting(
    model: TableCircuit,
    conditions: Mapping[Hashable, Any],
    n: int,
    rng: np.random.Generator,
    max_tries: int | None = None,
    particles: int = PARTICLES,
) -> tuple[Raw, np.ndarray]:
    """Return `n` rows and which are exact. Those that a rule moves out of range are rejected."""
    wanted, cells = read_mapping(model.schema, conditions)
    limit, exact = max_tries or _USUAL_TRIES + 100 * n, []
    batches: list[Raw] = []
    most = _FIRST_BATCH if cells and model.schema.rules else _batch_rows(model)
    found = tries = spent = 0
    while found < n or not batches:
        if out_of_reach(found, spent, n, limit):
            raise RareConditionError(
                f"The conditions {wanted.names[0]} are rarer than the limit: {found} of {tries:,} "
                f"tries met them, so {n:,} rows need more than max_tries={limit:,}. Widen them, "
                "ask for fewer rows, or raise max_tries."
            )
        size, most = min(max(next_tries(found, tries, n), 1), most), _batch_rows(model)
        drawn = draw_rows(model, wanted, size, particles, rng)
        if drawn.broken.all():
            raise wanted.impossible(0, _BREAKS)
        kept = np.flatnonzero(wanted.holds(drawn.raw) & ~drawn.broken)[: n - found]
        batches.append({name: values[kept] for name, values in drawn.raw.items()})
        exact.append(drawn.exact[kept])
        found, tries = found + len(kept), tries + size
        # A row from particles costs as much as that many tries, if it is then rejected.
        spent += size + particles * (0 if len(kept) else int((~drawn.exact).sum()))
    return _joined(batches), np.concatenate(exact)


def _row_for_each(
    model: TableCircuit, wanted: Conditions, particles: int, rng: np.random.Generator
) -> pd.DataFrame:
    batches, exact, broken = [], [], []
    for start in range(0, len(wanted), height := _batch_rows(model)):
        drawn = draw_rows(model, wanted.take(slice(start, start + height)), 1, particles, rng)
        broken.append(drawn.broken)
        if drawn.broken.any() and not wanted.lenient:
            cure = f"Drop such rows ({drawn.broken.sum():,} or more)."
            raise wanted.impossible(start + int(drawn.broken.argmax()), f"{_BREAKS} {cure}")
        batches.append(drawn.raw)
        exact.append(drawn.exact)
    schema, raw = model.schema, _joined(batches)
    if len(rows := np.flatnonzero(np.concatenate(broken))):
        warn(
            f"No values were found that keep all of schema_'s rules in {len(rows):,} of the rows, "
            f"first {wanted.names[rows[0]]}. Check the cells that are present there, or blank "
            "them too."
        )
    make_distinct(raw, schema.rules, schema.by_name, rng, known=wanted.known)
    return _marked(schema.write(raw, rng), exact)


def _batch_rows(model: TableCircuit) -> int:
    return max(CELLS_PER_BATCH // len(model.schema.columns), 1)


def _joined(batches: Sequence[Raw]) -> Raw:
    """Join the batches, and empty them as that goes, so that the rows are never held twice."""
    return {name: np.concatenate([own.pop(name) for own in batches]) for name in list(batches[0])}


def _marked(rows: pd.DataFrame, exact: Sequence[np.ndarray]) -> pd.DataFrame:
    flags = np.concatenate(exact)
    rows.attrs["approximate_share"] = float((~flags).sum() / max(len(flags), 1))
    return rows
