"""Subjects with their histories: a model of traits and lengths, and one of rows given those."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from qtabq.arguments import RandomState, random_generator, whole_number
from qtabq.mitigation.forecast import NoisyCircuitWarning
from qtabq.model.given import ConditionalModel
from qtabq.model.model import Model
from qtabq.model.sampling import check_size
from qtabq.sequences.children import ChildModel, Draw, Histories
from qtabq.sequences.fitting import fit_children, prices_for
from qtabq.sequences.on_device import DeviceDraw, Plan
from qtabq.sequences.past import LENGTH
from qtabq.storage import storable
from qtabq.table import ColumnSpec, Draft, Identifier, Numeric, Rule, Schema, infer
from qtabq.table.columns.codecs import NumericColumn
from qtabq.table.columns.kinds import count_labels
from qtabq.table.frames import split_columns
from qtabq.training.bounds import Bounds
from qtabq.training.growth.gate_budget import grow_within
from qtabq.training.growth.grow import dependence

if TYPE_CHECKING:
    from qtabq.hardware import Device, DeviceLike

_PARTICLES = 32  # lengths that are tried for each beginning; most tables have fewer in all
_IMPOSSIBLE = -1e6  # a log-weight that loses to any other, and still lets chance decide
_REHEARSED = 200  # subjects; enough for the average that three of them are compared with
_LEAST_DEPENDENCE = 0.1  # nats a subject; less moves the overall score by under a hundredth
_TRIES_EACH, _SPARE_TRIES = 10, 1_000  # shots for the subjects, all of which are priced first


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

    @cached_property
    def schema(self) -> Schema:
        """The table's columns and the rules within its rows, without qubits."""
        parts = self.subjects.schema, self.rows.past.table
        columns = {name: column for part in parts for name, column in part.visible.items()}
        rules = tuple(rule for part in parts for rule in part.rules)
        return Schema(tuple(columns[name] for name in self.names), rules, (), ())

    def roles(self) -> pd.DataFrame:
        """Describe each column."""
        rows = self.rows
        step, roles = rows.later or rows.first, dict.fromkeys(self.traits, "trait")
        roles |= dict.fromkeys(self.keys, "key") | {rows.past.time: "time"}
        rules = [*self.schema.rules, *rows.timeline.limits, *step.invariants]
        described = [
            {
                "role": roles.get(name, "varying"),
                "kind": column.kind,
                "stored as": ", ".join(str(c) for c in step.changes if c.column.name == name),
                "rules": ", ".join(dict.fromkeys(str(r) for r in rules if r.target == name)),
            }
            for name, column in self.schema.visible.items()
        ]
        return pd.DataFrame(described, pd.Index(self.names, tupleize_cols=False))

    def sample(
        self, n: int | None, conditions: Any, max_tries: int | None, rng: np.random.Generator
    ) -> pd.DataFrame:
        options = {"conditions": self._checked(conditions), "max_tries": max_tries}
        return self._histories(self.subjects.sample(n, **options, random_state=rng), rng)

    def plan(self, device: "Device", n: int, max_tries: int | None, shots: int | None) -> Plan:
        """Return the most that `sample_on` can ask of a device."""
        plan = DeviceDraw(device, shots).plan(self.rows, n, self._longest)
        if self.subjects.ansatz.num_qubits:
            plan.append((self.subjects.program(), [(1, _most_tries(n, max_tries))]))
        return plan

    def sample_on(
        self,
        device: "DeviceLike",
        n: int | None,
        conditions: Any,
        max_tries: int | None,
        shots: int | None,
        allow_noisy: bool,
        random_state: RandomState,
    ) -> pd.DataFrame:
        """Check the price and the noise of all requests, and then make them one after another."""
        from qtabq.hardware import check_device

        if n is None or hasattr(conditions, "columns"):
            raise ValueError(
                "A device meets conditions by rejecting shots, so it takes a dict and not a table "
                "of them. Give each column's shares in a dict, or sample without a device."
            )
        draw = DeviceDraw(
            check_device(device), None if shots is None else whole_number("shots", shots)
        )
        device, options = draw.device, {"conditions": self._checked(conditions)}
        device.check_budgets(self.plan(device, n, max_tries, shots))
        if not device.is_simulator:
            draw.check_noise(*self._rehearsal(conditions), allow_noisy=allow_noisy)
        rng = random_generator(device.seed(random_state))  # so that a replay asks for the same jobs
        if self.subjects.ansatz.num_qubits:
            options |= {"device": device, "max_tries": _most_tries(n, max_tries)}
        with device.session(), warnings.catch_warnings():
            # No chip can beat shuffled columns where the exact ones are independent.
            if independent := dependence(self.subjects) < _LEAST_DEPENDENCE:
                warnings.simplefilter("ignore", NoisyCircuitWarning)
            options["allow_noisy"] = allow_noisy or independent
            subjects = self.subjects.sample(n, **options, random_state=rng)
            rows = self._histories(subjects, rng, draw)
        rows.attrs = draw.attrs(subjects.attrs)
        return rows

    def extend(self, table: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        """Return `table` with each history carried on to a length that suits its beginning."""
        subjects, owners, begun = self._read(table)
        copies = np.arange(len(subjects)).repeat(_PARTICLES)
        tried = subjects.iloc[copies].reset_index(drop=True)
        tried[LENGTH] = np.nan
        lengths = self.subjects.impute(tried, random_state=rng)[LENGTH].to_numpy(int)
        too_short = lengths < begun.lengths[copies]
        lengths = np.maximum(lengths, begun.lengths[copies])
        tries, logs = self.rows.weigh_beginnings(begun.take(copies), tried, lengths, rng)
        logs = np.maximum(logs, _IMPOSSIBLE) + _IMPOSSIBLE * too_short + rng.gumbel(size=len(logs))
        chosen = logs.reshape(-1, _PARTICLES).argmax(axis=1) + _PARTICLES * np.arange(len(subjects))
        rows, made_for = self.rows.sample(
            subjects, lengths[chosen], rng, beginnings=tries.take(chosen)
        )
        is_new = np.arange(len(rows)) - made_for.searchsorted(made_for) >= begun.lengths[made_for]
        new = self._table(subjects, rows[is_new].reset_index(drop=True), made_for[is_new])
        whole = pd.concat([table[list(self.names)].iloc[begun.order], new][: 1 + is_new.any()])
        order = np.append(owners[begun.order], made_for[is_new]).argsort(stable=True)
        return whole.iloc[order].reset_index(drop=True)

    def score_samples(self, table: pd.DataFrame) -> np.ndarray:
        subjects, _, histories = self._read(table)
        logs = self.rows.log_probabilities(histories, subjects)
        logs[histories.order[histories.starts]] += self.subjects.score_samples(subjects)
        return logs

    @property
    def _longest(self) -> int:
        column = self.subjects.schema.by_name[LENGTH]
        assert isinstance(column, NumericColumn)
        return int(column.bounds[1])

    def _histories(
        self, subjects: pd.DataFrame, rng: np.random.Generator, draw: Draw = ConditionalModel.draw
    ) -> pd.DataFrame:
        lengths = subjects[LENGTH].to_numpy().clip(1, self._longest)
        check_size(int(lengths.sum()), self.schema)
        return self._table(subjects, *self.rows.sample(subjects, lengths, rng, draw))

    def _table(
        self, subjects: pd.DataFrame, rows: pd.DataFrame, owners: np.ndarray
    ) -> pd.DataFrame:
        cells = dict(subjects.iloc[owners].reset_index(drop=True).items()) | dict(rows.items())
        return pd.concat([cells[name] for name in self.names], axis=1)

    def _read(self, table: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray, Histories]:
        """Return a row for each subject, each row's subject, and the histories."""
        split_columns(table, self.names)
        owners = number_subjects(table, self.keys)
        subjects = table.iloc[first_rows(owners)][self.traits]
        subjects[LENGTH] = np.bincount(owners)
        return subjects, owners, self.rows.read(table, owners, len(subjects))

    def _rehearsal(self, conditions: Any) -> tuple[ConditionalModel, np.ndarray]:
        """Return the circuit of later rows, and what it is given in a small exact sample."""
        rng, seen = np.random.default_rng(0), defaultdict(list)

        def draw(
            model: ConditionalModel, given: np.ndarray, rng: np.random.Generator
        ) -> np.ndarray:
            seen[model].append(given)
            return model.draw(given, rng)

        subjects = self.subjects.sample(_REHEARSED, conditions=conditions, random_state=rng)
        self._histories(subjects, rng, draw)
        model, given = seen.popitem()
        return model, np.vstack(given)

    def _checked(self, conditions: Any) -> Any:
        names = getattr(
            conditions, "columns", conditions if isinstance(conditions, Mapping) else ()
        )
        if varying := [name for name in names if name in self.names and name not in self.traits]:
            raise ValueError(
                f"Column {varying[0]!r} varies within a subject, and conditions are on the traits "
                f"{[name for name in self.traits if name not in self.keys]}. To start histories "
                "from given rows, use extend."
            )
        return conditions


def _most_tries(n: int, max_tries: int | None) -> int:
    return (
        _TRIES_EACH * n + _SPARE_TRIES
        if max_tries is None
        else whole_number("max_tries", max_tries)
    )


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
    on_draft: Callable[[Draft], None] = lambda draft: None,
    **options: Any,
) -> SequenceModel:
    """Split a table into subjects and their rows, and fit both. `options` are those of `infer`."""
    owners, cells = number_subjects(table, keys), split_columns(table)
    firsts = first_rows(owners)
    traits = [name for name, x in cells.items() if name != time and _is_fixed(x, firsts[owners])]
    subjects, rows = table.iloc[firsts][traits], table.drop(columns=traits)
    if len(firsts) == len(table) or not rows.shape[1]:
        raise ValueError(
            f"No column varies within the {len(firsts):,} subjects that {list(keys)} name, so "
            "there are no histories. Name the right subject, or use QuantumSynthesizer."
        )
    subjects[LENGTH] = np.bincount(owners)
    # Of several keys, such as a site and a number within it, the finest gives way to placeholders.
    key = max(keys, key=lambda name: cells[name].nunique())
    specs: dict[Hashable, ColumnSpec] = {key: Identifier(), LENGTH: Numeric()}
    specs |= {
        name: spec for name, spec in (columns or {}).items() if name in traits and name != key
    }
    own = [rule for rule in rules or () if set(rule.names) <= set(traits)]
    draft = infer(subjects, specs, own, subject=list(keys), **options)
    on_draft(draft)
    prices = prices_for(len(subjects), options.get("private", True))
    model = grow_within(draft, bounds, rng, prices=prices, progress=progress)
    model = replace(model, n_rows=len(subjects))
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
        on_draft=on_draft,
        **options,
    )
    return SequenceModel(tuple(keys), tuple(cells), model, children)


def _is_fixed(cells: pd.Series, first_row: np.ndarray) -> bool:
    count_labels(cells)  # refuses lists and the like
    codes = pd.factorize(cells)[0]
    return bool((codes == codes[first_row]).all())
