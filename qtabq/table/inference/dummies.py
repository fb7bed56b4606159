"""Find 0/1 columns that add up to one, and fix each by a lookup on a single `Choice`."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from qtabq.table.encoding.choices import Choice
from qtabq.table.encoding.columns import UNKNOWN, CategoricalColumn, Column
from qtabq.table.encoding.rules import Lookup, Raw
from qtabq.table.inference.sums import constant_sums, is_beyond_chance, is_flag
from qtabq.table.privacy import Population


def join_dummies(
    cells: Mapping[Hashable, pd.Series],
    columns: dict[Hashable, Column],
    raw: Raw,
    lookups: list[Lookup],
    fixed: Collection[Hashable],
    population: Population,
) -> list[Lookup]:
    """Return `lookups` and those for dummies outside `fixed`, adding each choice to `columns`."""
    values = {
        name: cells[name].to_numpy(np.int8)
        for name, column in columns.items()
        if name not in fixed and _could_be_a_dummy(column, cells[name])
    }
    by_target = {lookup.target: lookup for lookup in lookups}
    for signs in constant_sums(values):
        if not set(signs) <= set(values) or np.any(sum(values[name] for name in signs) != 1):
            continue
        # A dummy that too few subjects set is constant, and its rows join the commonest.
        kept = sorted((n for n in signs if is_flag(columns[n])), key=lambda n: -values[n].sum())
        if len(kept) < 3 or all(name in by_target for name in kept):
            continue  # lookups serve these already
        choice = Choice(tuple(kept))
        places = choice.of(raw)
        if not is_beyond_chance([places[population.first_rows(places)]], len(kept), len(cells)):
            continue
        raw[choice] = places
        columns[choice] = CategoricalColumn(
            choice,
            "object",
            tuple(map(str, kept)),
            population.shares(places),
            np.arange(len(kept)),
            0 if len(kept) < len(signs) else UNKNOWN,
        )
        for name, table in zip(kept, np.eye(len(kept), dtype=np.int64), strict=True):
            for old in [lookup for lookup in by_target.values() if lookup.sources == (name,)]:
                by_target[old.target] = replace(old, sources=(choice,), table=old.table[table])
            by_target[name] = Lookup(name, (choice,), table)
            del values[name]
    return list(by_target.values())


def _could_be_a_dummy(column: Column, values: pd.Series) -> bool:
    if not isinstance(column, CategoricalColumn) or column.labels not in ((0,), (0, 1)):
        return False
    return column.fallback == UNKNOWN or bool(values.isin([0, 1]).all())
