"""Find columns that another column fixes, such as a label's number. They need no qubits."""

from collections.abc import Collection, Hashable

import numpy as np
import pandas as pd

from qtabq.table.encoding.calendar import Part
from qtabq.table.encoding.columns import CategoricalColumn, Column, NumericColumn
from qtabq.table.encoding.rules import Lookup, Raw
from qtabq.table.inference.column_fitting import fit_categorical
from qtabq.table.inference.kinds import count_labels
from qtabq.table.privacy import MIN_ROWS

_MOST_LABELS = 1000
_MOST_POOLED = 0.05
_SCREENED_ROWS = 400
_EVIDENCE = 20.0  # rows that would be expected to break the rule by chance


def find_lookups(
    table: dict[Hashable, pd.Series],
    columns: dict[Hashable, Column],
    raw: Raw,
    fixed: Collection[Hashable],
    private: bool,
) -> list[Lookup]:
    """Return lookups for columns outside `fixed`, restating these as labels in `columns`."""
    codes = {
        name: pd.factorize(
            table[name] if c.kind == "categorical" else raw[name], use_na_sentinel=False
        )[0]
        for name, c in columns.items()
        if c.kind != "identifier"
    }
    sizes = {name: int(code.max()) + 1 for name, code in codes.items()}
    ranked = sorted(
        codes, key=lambda n: (-sizes[n], not isinstance(n, Part), columns[n].kind != "categorical")
    )
    lookups: dict[Hashable, Lookup] = {}
    for position, source in enumerate(ranked):
        targets = [
            name
            for name in ranked[position + 1 :]
            if 1 < sizes[name] <= _MOST_LABELS and name not in fixed and name not in lookups
        ]
        if source in lookups or not targets:
            continue
        order = raw[source].argsort(kind="stable")
        first_row = np.unique(codes[source], return_index=True)[1][codes[source]]
        for name in targets:
            code = codes[name]
            if (code[first_row[:_SCREENED_ROWS]] != code[:_SCREENED_ROWS]).any():
                continue
            runs = _runs(columns[source], raw[source][order], code[order], sizes[source])
            if runs is None or (code[first_row] != code).any():
                continue
            chance_to_differ = 1 - np.square(np.bincount(code) / len(code)).sum()
            if (len(code) - 2 * runs) * chance_to_differ < _EVIDENCE:
                continue
            target = columns[name]
            if not isinstance(target, CategoricalColumn):
                counts = count_labels(table[name])
                if private and counts[counts < MIN_ROWS].sum() > _MOST_POOLED * counts.sum():
                    continue  # as labels, its rare numbers would all become the commonest
                target = fit_categorical(table[name], private)
            labels = target.read(table[name])
            lookups[name] = _lookup(columns[source], raw[source][order], name, labels[order])
            columns[name], raw[name] = target, labels
    return list(lookups.values())


def _runs(source: Column, keys: np.ndarray, code: np.ndarray, distinct: int) -> int | None:
    """How many entries the lookup needs, or None if rare values would have to be kept for it."""
    if isinstance(source, CategoricalColumn):
        pooled = keys == source.fallback
        mixed = pooled.sum() - np.bincount(code[pooled], minlength=1).max()
        return distinct if mixed <= _MOST_POOLED * len(keys) else None
    lengths = np.diff(np.flatnonzero(np.diff(code, prepend=-1, append=-1)))
    return len(lengths) if lengths.min() >= MIN_ROWS else None


def _lookup(source: Column, keys: np.ndarray, name: Hashable, labels: np.ndarray) -> Lookup:
    """Build the table from rows that are sorted by `keys`."""
    if not isinstance(source, NumericColumn):
        groups = np.split(labels, np.flatnonzero(np.diff(keys)) + 1)
        return Lookup(name, (source.name,), np.array([np.bincount(g).argmax() for g in groups]))
    present = np.count_nonzero(~np.isnan(keys))
    changes = np.flatnonzero(np.diff(labels[:present])) + 1
    starts = np.append(-np.inf, (keys[changes - 1] + keys[changes]) / 2)
    return Lookup(name, (source.name,), labels[[0, *changes, -1]], starts)
