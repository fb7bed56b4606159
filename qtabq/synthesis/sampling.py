"""Rows from the exact model: free, under conditions, or to fill a table's missing values."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from qtabq.exact.draws import PARTICLES, next_tries, out_of_reach
from qtabq.model import Model
from qtabq.synthesis.conditional import CELLS_PER_BATCH, RareConditionError, draw_rows
from qtabq.synthesis.shares import Plain, split_shares
from qtabq.table import Conditions, Schema
from qtabq.table.checks import split_columns
from qtabq.table.encoding.given_cells import (
    filled,
    put_back,
    read_incomplete,
    read_mapping,
    read_rows,
)
from qtabq.table.encoding.rules import Raw

MAX_CELLS = 250_000_000  # 2 GB as numbers, and about three times that while they are drawn
_USUAL_TRIES = 50_000_000  # about a minute
_FIRST_BATCH = 1000  # is small, so that cells which break a rule are refused at once
_BREAKS = "they break one of the rules that the model's schema_ lists."


def check_size(n: int, schema: Schema) -> None:
    if n * len(schema.columns) > MAX_CELLS:
        raise ValueError(
            f"{n:,} rows of {len(schema.columns)} columns are over the limit of {MAX_CELLS:,} "
            "cells. Sample them in several calls."
        )


def sample_rows(
    model: Model,
    n: int,
    rng: np.random.Generator,
    conditions: Any,
    max_tries: int | None,
    particles: int,
) -> pd.DataFrame:
    """Return `n` rows that all meet one dict of conditions, if there is one."""
    check_size(n, schema := model.schema)
    if conditions is None:
        return schema.write(_free_rows(model, n, rng), rng)
    parts = quotas(model, conditions, n, rng)
    raws, exact = zip(
        *(_meeting(model, own, count, rng, max_tries, particles) for own, count in parts),
        strict=True,
    )
    order = rng.permutation(n) if len(parts) > 1 else slice(None)
    rows = schema.write({name: x[order] for name, x in _joined(raws).items()}, rng)
    # Only a cell that all rows share can be one that the model would write differently.
    common = {k: v for k, v in parts[0][0].items() if all(own[k] is v for own, _ in parts)}
    put_back(schema, rows, read_mapping(schema, common)[1])
    return _marked(rows, exact)


def quotas(
    model: Model, conditions: Any, n: int, rng: np.random.Generator
) -> list[tuple[Plain, int]]:
    """Return dicts of conditions without shares, and how many of `n` rows must meet each."""
    return split_shares(model.schema, conditions, n, lambda own, k: _meeting(model, own, k, rng)[0])


def check_possible(model: Model, conditions: Plain) -> None:
    _meeting(model, conditions, 0, np.random.default_rng(0))


def complete_rows(
    model: Model, given: pd.DataFrame, particles: int, rng: np.random.Generator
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
    model: Model, table: pd.DataFrame, particles: int, rng: np.random.Generator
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


def _free_rows(model: Model, n: int, rng: np.random.Generator) -> Raw:
    proposal = model.engine.condition(model.angles, model.schema.row_evidence())
    height, found = _batch_rows(model), 0
    batches: list[Raw] = []
    while found < n or not batches:
        values = proposal.draw(min(n - found, height), rng)
        batches.append(model.schema.draw(values, rng))
        found += len(values)
    return _joined(batches)


def _meeting(
    model: Model,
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
    model: Model, wanted: Conditions, particles: int, rng: np.random.Generator
) -> pd.DataFrame:
    batches, exact = [], []
    for start in range(0, len(wanted), height := _batch_rows(model)):
        drawn = draw_rows(model, wanted.take(slice(start, start + height)), 1, particles, rng)
        if drawn.broken.any() and not wanted.lenient:
            cure = f"Drop such rows ({drawn.broken.sum():,} or more)."
            raise wanted.impossible(start + int(drawn.broken.argmax()), f"{_BREAKS} {cure}")
        batches.append(drawn.raw)
        exact.append(drawn.exact)
    return _marked(model.schema.write(_joined(batches), rng), exact)


def _batch_rows(model: Model) -> int:
    return max(CELLS_PER_BATCH // len(model.schema.columns), 1)


def _joined(batches: Sequence[Raw]) -> Raw:
    """Join the batches, and empty them as that goes, so that the rows are never held twice."""
    return {name: np.concatenate([own.pop(name) for own in batches]) for name in list(batches[0])}


def _marked(rows: pd.DataFrame, exact: Sequence[np.ndarray]) -> pd.DataFrame:
    flags = np.concatenate(exact)
    rows.attrs["approximate_share"] = float((~flags).sum() / max(len(flags), 1))
    return rows
