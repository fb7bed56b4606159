"""Subjects with their histories: a model of traits and lengths, and one of rows given those."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from qtabq.model.given import ConditionalModel
from qtabq.model.model import Model
from qtabq.sequences.children import ChildModel, Draw, Histories
from qtabq.sequences.fitting import fit_children
from qtabq.sequences.past import Derived
from qtabq.storage import storable
from qtabq.table import ColumnSpec, Identifier, Numeric, Rule, infer
from qtabq.table.frames import split_columns
from qtabq.training.bounds import Bounds
from qtabq.training.growth.gate_budget import grow_within

LENGTH = Derived("number of rows")


def number_subjects(table: pd.DataFrame, keys: Sequence[Hashable]) -> np.ndarray:
    """Number each row's subject from 0, in order of appearance."""
    cells = split_columns(table, keys)
    for key in keys:
        if (missing := cells[key].isna()).any():
            raise ValueError(
                f"Column {key!r} names the subject, but is empty in row {missing.idxmax()} and "
                f"{missing.sum() - 1:,} more. Drop such rows, or give each a key of its own."
            )
    return (
        table.groupby([cells[key] for key in keys], sort=False, observed=True).ngroup().to_numpy()
    )


def first_rows(subjects: np.ndarray) -> np.ndarray:
    return np.unique(subjects, return_index=True)[1]


@storable
@dataclass(frozen=True, eq=False)
class SequenceModel:
    """`subjects` draws each subject's key, traits and `LENGTH`, and `rows` its other columns."""

    keys: tuple[Hashable, ...]
    names: tuple[Hashable, ...]
    subjects: Model
    rows: ChildModel

    @property
    def traits(self) -> list[Hashable]:
        """The columns that are fixed within a subject, with the keys."""
        return [name for name in self.subjects.schema.visible if name != LENGTH]

    def histories(
        self,
        subjects: pd.DataFrame,
        rng: np.random.Generator,
        draw: Draw = ConditionalModel.draw,
        beginnings: Histories | None = None,
    ) -> pd.DataFrame:
        """Return the whole table of these subjects, as the subjects' model drew them."""
        lengths = subjects[LENGTH].to_numpy().clip(1)
        rows, owners = self.rows.sample(subjects, lengths, rng, draw, beginnings)
        cells = dict(subjects.iloc[owners].reset_index(drop=True).items()) | dict(rows.items())
        return pd.concat([cells[name] for name in self.names], axis=1)


def fit_sequences(
    table: pd.DataFrame,
    keys: Sequence[Hashable],
    time: Hashable,
    rng: np.random.Generator,
    *,
    columns: Mapping[Hashable, ColumnSpec] | None = None,
    rules: Sequence[Rule] | None = None,
    bounds: Bounds = Bounds(),  # noqa: B008
    progress: bool = False,
    **options: bool,
) -> SequenceModel:
    """Split a table into subjects and their rows, and fit both. `options` are those of `infer`."""
    owners, cells = number_subjects(table, keys), split_columns(table)
    firsts = first_rows(owners)
    traits = [name for name, x in cells.items() if name != time and _is_fixed(x, firsts[owners])]
    subjects, rows = table.iloc[firsts][traits], table.drop(columns=traits)
    subjects[LENGTH] = np.bincount(owners)
    # Of several keys, such as a site and a number within it, the finest gives way to placeholders.
    key = max(keys, key=lambda name: cells[name].nunique())
    specs = {key: Identifier(), LENGTH: Numeric()}
    specs |= {
        name: spec for name, spec in (columns or {}).items() if name in traits and name != key
    }
    own = [rule for rule in rules or () if set(rule.names) <= set(traits)]
    draft = infer(subjects, specs, own, subject=list(keys), **options)
    model = grow_within(draft, bounds, rng, progress=progress)
    children = fit_children(
        rows,
        owners,
        subjects[[name for name in traits if name != key]],
        rng,
        time=time,
        columns={name: spec for name, spec in (columns or {}).items() if name not in traits},
        rules=[rule for rule in rules or () if rule not in own],
        parent_columns={name: spec for name, spec in specs.items() if name not in (key, LENGTH)},
        bounds=bounds,
        progress=progress,
        **options,
    )
    return SequenceModel(tuple(keys), tuple(cells), model, children)


def _is_fixed(cells: pd.Series, first_row: np.ndarray) -> bool:
    codes = pd.factorize(cells)[0]
    return bool((codes == codes[first_row]).all())
