"""Draw the raw values of rows that meet their conditions."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from qtabq.exact.draws import RowEvidence
from qtabq.model import Model
from qtabq.table import Conditions
from qtabq.table.encoding.allowed import present
from qtabq.table.encoding.conditions import distinct_rows
from qtabq.table.encoding.rules import Raw
from qtabq.table.encoding.solving import breaks_a_rule, misfit, solve, unsolved_targets

CELLS_PER_BATCH = 4_000_000  # 32 MB, which keeps the peak near the size of the result
_CANDIDATES = 32  # the nearest misses a known total by about 1/32 of that total's spread
_ATTEMPTS = 3  # at solving a row's rules; one seldom fails unless they cannot be solved


class RareConditionError(ValueError):
    """The conditions may be possible, but too few tries meet them."""


class DrawnRows(NamedTuple):
    """Raw values, whether each row is an `exact` draw, and whether it has `broken` a rule."""

    raw: Raw
    exact: np.ndarray
    broken: np.ndarray


def draw_rows(
    model: Model, wanted: Conditions, each: int, particles: int, rng: np.random.Generator
) -> DrawnRows:
    """Draw `each` rows for each row of conditions. A rule may move them out of `required`."""
    origins = np.arange(len(wanted)).repeat(each)
    unsolved = np.any([np.zeros(len(wanted), bool), *unsolved_targets(wanted).values()], axis=0)
    raw = {name: np.empty(len(origins), values.dtype) for name, values in wanted.raw.items()}
    exact, broken = np.zeros((2, len(origins)), bool)
    pending = unsolved[origins]

    def keep(rows: np.ndarray, own: Conditions, drawn: Raw) -> None:
        for name, values in drawn.items():
            raw[name][rows] = values
        broken[rows] = breaks_a_rule(own, drawn)
        pending[rows] = broken[rows] | (wanted.lenient and ~own.holds(drawn))

    if not unsolved.all():
        rows, own = ~pending, wanted.take(~unsolved)
        drawn, exact[rows] = _draw(model, own, each, particles, rng)
        keep(rows, own, drawn)
    height = max(CELLS_PER_BATCH // (len(raw) * _CANDIDATES), 1)
    for _ in range(_ATTEMPTS):
        waiting, exact[pending] = np.flatnonzero(pending), False
        for rows in (waiting[at : at + height] for at in range(0, len(waiting), height)):
            own = wanted.take(origins[rows])
            # The candidates have shown that the rows are possible, whatever solving moved.
            solved = replace(_solved(model, own, particles, rng), lenient=True)
            keep(rows, own, _draw(model, solved, 1, particles, rng)[0])
    return DrawnRows(raw, exact, broken)


def _solved(
    model: Model, wanted: Conditions, particles: int, rng: np.random.Generator
) -> Conditions:
    """Make the sources of rules known, from the candidate that comes nearest to their targets."""
    unsolved = {name: rows for name, rows in unsolved_targets(wanted).items() if rows.any()}
    known = wanted.known | {name: wanted.known[name] & ~rows for name, rows in unsolved.items()}
    required = {name: present(model.schema.by_name[name]) for name in unsolved}
    loose = replace(wanted, known=known, required=required | dict(wanted.required))
    drawn = _draw(model, loose, _CANDIDATES, -(-particles // _CANDIDATES), rng)[0]
    distances = misfit(wanted, drawn, _CANDIDATES).reshape(-1, _CANDIDATES)
    nearest = distances.argmin(axis=1) + _CANDIDATES * np.arange(len(wanted))
    return solve(wanted, {name: values[nearest] for name, values in drawn.items()})


def _draw(
    model: Model, wanted: Conditions, each: int, particles: int, rng: np.random.Generator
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
