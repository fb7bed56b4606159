"""The fitted model of children given their parents, and its walk along their histories."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from qtabq.model.given import ConditionalModel
from qtabq.sequences.changes import Change, Residual
from qtabq.sequences.forecasts import LinearForecast
from qtabq.sequences.invariants import Invariant, KnownLimit
from qtabq.sequences.past import EARLIEST, GAP, LATEST, ROWS_AFTER, Derived, Past, joined, take
from qtabq.storage import storable
from qtabq.table.frames import split_columns
from qtabq.table.rules.constraints import Gap
from qtabq.table.rules.raw import Raw, numeric_column
from qtabq.table.rules.relations import computing

Draw = Callable[[ConditionalModel, np.ndarray, np.random.Generator], np.ndarray]
"""Returns a model's register values for each row of given ones: exactly, or from a device."""


@storable
@dataclass(frozen=True, eq=False)
class Step:
    """The circuit of first rows, or of later ones, with the way between its values and a row."""

    model: ConditionalModel
    forecasts: tuple[LinearForecast, ...]
    changes: tuple[Change, ...]
    invariants: tuple[Invariant, ...]

    def given(self, known: Raw) -> tuple[Raw, np.ndarray]:
        """Return `known` with the forecasts, and the register values that the circuit is given."""
        known = known | {forecast.name: forecast.of(known) for forecast in self.forecasts}
        return known, self.model.given.encode_raw(known)[0]

    def encode(self, raw: Raw) -> np.ndarray:
        """Return the register values of modelled rows, which `raw` holds beside what is known."""
        return self.model.schema.encode_raw(self._stored(raw))[0]

    def log_probabilities(self, known: Raw, row: Raw) -> np.ndarray:
        """Score modelled rows. A residual's bin counts as if it were an even bin of its column.

        Its bins are equally likely and unequally wide, so a wild jump would otherwise score well.
        """
        known, given = self.given(known)
        schema, stored = self.model.schema, self._stored(raw := known | row)
        logs = self.model.log_probabilities(given, schema.encode_raw(stored)[0])
        for change in self.changes:
            if isinstance(change, Residual):
                name = change.column.name
                logs -= change.log_widths(raw, stored[name], numeric_column(schema.by_name, name))
        return logs

    def decode(self, known: Raw, values: np.ndarray, rng: np.random.Generator) -> Raw:
        """Return `known` with the modelled rows that `values` stand for."""
        raw = known | self.model.schema.draw(values, rng)
        for change in reversed(self.changes):
            change.restore(raw)
        return raw

    def _stored(self, raw: Raw) -> Raw:
        raw = dict(raw)
        for change in self.changes:
            change.store(raw, None)
        return raw


@dataclass(frozen=True, eq=False)
class Histories:
    """Raw rows, one history after another and each in order. History i has `lengths[i]` of them.

    `later` has each row's next time, and is None if there is no time. `order` has each row's place
    in the frame that it came from.
    """

    raw: Raw
    lengths: np.ndarray
    later: np.ndarray | None
    order: np.ndarray

    @classmethod
    def of(cls, raw: Raw, parent_of_row: np.ndarray, parents: int, time: Hashable) -> "Histories":
        lengths = np.bincount(parent_of_row, minlength=parents)
        order = np.lexsort((parent_of_row,) if time is None else (raw[time], parent_of_row))
        raw, later = take(raw, order), None
        if time is not None:
            later = np.append(raw[time][1:], np.nan)
            later[lengths.cumsum()[lengths > 0] - 1] = np.nan
        return cls(raw, lengths, later, order)

    @cached_property
    def starts(self) -> np.ndarray:
        return self.lengths.cumsum() - self.lengths

    @cached_property
    def parent_of_row(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    def take(self, histories: np.ndarray) -> "Histories":
        lengths = self.lengths[histories]
        rows = np.repeat(self.starts[histories] - lengths.cumsum(), lengths)
        rows += np.repeat(lengths, lengths) + np.arange(lengths.sum())
        later = None if self.later is None else self.later[rows]
        return Histories(take(self.raw, rows), lengths, later, self.order[rows])

    def replay(self, past: Past, known: Raw) -> Iterator[tuple[np.ndarray, Raw, Raw]]:
        """Yield for each step its rows' places, what was known before, and the modelled rows."""
        active = np.arange(len(self.lengths))
        for position in range(self.lengths.max(initial=0)):
            if not (going := self.lengths[active] > position).all():
                active, known = active[going], take(known, going)
            rows = self.starts[active] + position
            row, later = take(self.raw, rows), None if self.later is None else self.later[rows]
            yield rows, known, past.modelled(row, later)
            if later is not None:  # a history that ends here is dropped before this is read
                later = np.where(np.isnan(later), row[past.time], later)
            known = past.after(known, row, later)


def check_times(rows: pd.DataFrame, raw: Raw, time: Hashable) -> None:
    if time is not None and (missing := np.isnan(raw[time]) | rows[time].isna().to_numpy()).any():
        raise ValueError(
            f"Column {time!r} is the time, but has none in row {rows.index[missing.argmax()]} and "
            f"{missing.sum() - 1:,} more. Drop such rows, or pass time=None to keep their order."
        )


@storable
@dataclass(frozen=True, eq=False)
class Timeline:
    """What bounds a history's times: the parent's columns in `limits`, and the clock's own ends.

    If a row names the time of the next one, as an interval's end does, `follows` is that column.
    """

    limits: tuple[KnownLimit, ...] = ()
    follows: Hashable = None

    def start(self, past: Past, parents: Raw, counts: np.ndarray) -> Raw:
        """Return what is known before the first rows."""
        known = past.start(parents, counts)
        if past.clock is not None:
            low, high = (np.full(len(counts), end) for end in past.clock.bounds)
            for limit in self.limits:
                edge = limit.of(known, past.table.by_name[past.time])
                low, high = (
                    (np.fmax(low, edge), high) if limit.sign > 0 else (low, np.fmin(high, edge))
                )
            known |= {EARLIEST: low, LATEST: np.minimum(past.clock.at_most(high), high)}
        return known


@storable
@dataclass(frozen=True, eq=False)
class ChildModel:
    """Draws each parent's children in order, given the parent and their earlier siblings.

    The step for `later` ones is None if too few real parents had two.
    """

    past: Past
    timeline: Timeline
    first: Step
    later: Step | None = None

    def sample(
        self,
        parents: pd.DataFrame,
        counts: np.ndarray,
        rng: np.random.Generator,
        draw: Draw = ConditionalModel.draw,
        beginnings: Histories | None = None,
    ) -> tuple[pd.DataFrame, np.ndarray]:
        """Return `counts[i]` rows for parent i, one parent after another, and each row's parent.

        A history has fewer rows only where its parent leaves too few times for them. Those that
        have `beginnings` start with these.
        """
        counts, past = np.asarray(counts, np.int64), self.past
        counts = counts if self.later else counts.clip(max=1)
        active = np.flatnonzero(counts > 0)
        known = take(self._start(parents, counts), active)
        rows: list[Raw] = []
        owners = []
        while not rows or len(active):
            step = self.later if rows and self.later else self.first
            raw, given = step.given(known)
            row, later = self._rows(step, step.decode(raw, draw(step.model, given, rng), rng), rng)
            if beginnings is not None:
                forced = beginnings.lengths[active] > len(rows)
                places = beginnings.starts[active[forced]] + len(rows)
                for name, cells in row.items():
                    cells[forced] = beginnings.raw[name][places]
                if later is not None and beginnings.later is not None:
                    later[forced] = beginnings.later[places]
            rows.append(row)
            owners.append(active)
            going = known[ROWS_AFTER] > 0
            if later is not None and self.timeline.follows is None:
                going &= (later <= known[LATEST]) | (
                    beginnings is not None and beginnings.lengths[active] > len(rows)
                )
            if not going.all():
                active, known, row = active[going], take(known, going), take(row, going)
            known = past.after(known, row, None if later is None else later[going])
        order = np.concatenate(owners).argsort(stable=True)
        return past.table.write(take(joined(rows), order), rng), np.concatenate(owners)[order]

    def read(self, rows: pd.DataFrame, parent_of_row: np.ndarray, parents: int) -> Histories:
        table = self.past.table
        raw = table.read(split_columns(rows, table.visible))
        check_times(rows, raw, self.past.time)
        return Histories.of(raw, parent_of_row, parents, self.past.time)

    def log_probabilities(self, histories: Histories, parents: pd.DataFrame) -> np.ndarray:
        """Return the log-probability of each row's bins, given what came before it."""
        logs = np.zeros(len(histories.order))
        steps = histories.replay(self.past, self._start(parents, histories.lengths))
        for position, (rows, known, row) in enumerate(steps):
            step = self.later if position and self.later else self.first
            logs[histories.order[rows]] = step.log_probabilities(known, row)
        return logs

    def weigh_beginnings(
        self,
        beginnings: Histories,
        parents: pd.DataFrame,
        counts: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[Histories, np.ndarray]:
        """Draw the time that follows each beginning, and say how likely it is among `counts` rows.

        That is likelihood weighting: the gap is drawn given the columns before it in the circuit,
        and the log-weights are those of everything else.
        """
        past, logs = self.past, np.zeros(len(counts))
        later = None if beginnings.later is None else beginnings.later.copy()
        steps = beginnings.replay(past, self._start(parents, counts))
        for position, (rows, known, row) in enumerate(steps):
            step = self.later if position and self.later else self.first
            model, (known, given) = step.model, step.given(known)
            values = step.encode(known | row)
            gaps = [
                f.register for f in model.schema.fields if f.name in (GAP, Derived("repeats", GAP))
            ]
            if later is not None and (open_ := np.isnan(later[rows])).any():
                values[open_] = model.redraw(given[open_], values[open_], gaps, rng)
                raw = step.decode(known, values, rng) | take(beginnings.raw, rows)
                later[rows[open_]] = self._next_times(raw)[open_]
                drawn = model.log_probabilities(given[open_], values[open_], gaps)
                logs[beginnings.parent_of_row[rows[open_]]] -= drawn
            logs[beginnings.parent_of_row[rows]] += model.log_probabilities(given, values)
        return replace(beginnings, later=later), logs

    def _start(self, parents: pd.DataFrame, counts: np.ndarray) -> Raw:
        raw = {c.name: c.read(parents[c.name.column]) for c in self.past.parents}  # type: ignore[attr-defined]
        return self.timeline.start(self.past, raw, counts)

    def _rows(
        self, step: Step, raw: Raw, rng: np.random.Generator
    ) -> tuple[Raw, np.ndarray | None]:
        """Apply the rules to modelled rows. Return the rows, and the times of the next ones."""
        table, clock, time = self.past.table, self.past.clock, self.past.time
        if clock is not None and step is self.first:
            starts = clock.start(raw[time], raw[EARLIEST], raw[LATEST], raw[ROWS_AFTER])
            raw[time] = starts.astype(raw[time].dtype)
        # An offset needs its source's final value, and has none of its own until it is added.
        # Where a row's rule and a history's conflict, the history's has the last word.
        offsets = {rule.target for rule in table.rules if isinstance(rule, Gap)}
        for rule in (
            *(rule for rule in step.invariants if rule.target not in offsets),
            *table.rules,
            *step.invariants,
            *computing(table.rules).values(),
        ):
            rule.apply(raw, table.by_name, rng)
        rows = {name: raw[name] for name in table.by_name}
        return rows, None if clock is None else self._next_times(raw)

    def _next_times(self, raw: Raw) -> np.ndarray:
        clock, times = self.past.clock, raw[self.past.time]
        assert clock is not None
        if self.timeline.follows is not None:
            return np.fmax(raw[self.timeline.follows], times)
        gaps = np.where(np.isnan(raw[GAP]), raw[Derived("seen", GAP)], raw[GAP])
        gaps = np.nan_to_num(gaps)  # the circuit has taken a first row for the last
        return clock.advance(times, gaps, raw[LATEST], raw[ROWS_AFTER]).astype(times.dtype)
