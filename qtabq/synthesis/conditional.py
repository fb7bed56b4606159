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


class RareConditionError(ValueError):
    """The conditions may be possible, but too few tries meet them."""


class DrawnRows(NamedTuple):
    """Raw values, whether each row is an `exact` draw, and whether it has `broken` a rule."""

    raw: Raw
    exact: np.ndarray
    broken: np.ndarray


def draw_rows(model: Model, wanted: Conditions, each: int, rng: np.random.Generator) -> DrawnRows:
    """Draw `each` rows for each row of conditions. A rule may move them out of `required`."""
    origins = np.arange(len(wanted)).repeat(each)
    unsolved = np.any([np.zeros(len(wanted), bool), *unsolved_targets(wanted).values()], axis=0)
    if unsolved.any():
        solved = _solved(model, wanted.take(origins), np.flatnonzero(unsolved[origins]), rng)
        raw, exact = _draw(model, solved, 1, rng)
    else:
        raw, exact = _draw(model, wanted, each, rng)
    exact &= ~unsolved[origins]
    broken = breaks_a_rule(wanted, raw)
    if len(rows := np.flatnonzero(broken | wanted.lenient & ~wanted.holds(raw))):
        again = wanted.take(origins[rows])
        redrawn = _draw(model, _solved(model, again, np.arange(len(rows)), rng), 1, rng)[0]
        for name, values in redrawn.items():
            raw[name][rows] = values
        exact[rows], broken[rows] = False, breaks_a_rule(again, redrawn)
    return DrawnRows(raw, exact, broken)


def _solved(
    model: Model, wanted: Conditions, rows: np.ndarray, rng: np.random.Generator
) -> Conditions:
    """Make the sources of rules known in `rows`, from the candidate that comes nearest to them."""
    raw, known = ({name: x.copy() for name, x in own.items()} for own in (wanted.raw, wanted.known))
    height = max(CELLS_PER_BATCH // (len(raw) * _CANDIDATES), 1)
    for batch in np.split(rows, range(height, len(rows), height)):
        own = wanted.take(batch)
        unsolved = unsolved_targets(own)
        loose = replace(
            own,
            known=own.known | {name: own.known[name] & ~x for name, x in unsolved.items()},
            required={
                name: present(model.schema.by_name[name])
                for name in unsolved
                if unsolved[name].any()
            }
            | dict(own.required),
        )
        drawn = _draw(model, loose, _CANDIDATES, rng, effort=1 / _CANDIDATES)[0]
        distances = misfit(own, drawn, _CANDIDATES).reshape(-1, _CANDIDATES)
        nearest = distances.argmin(axis=1) + _CANDIDATES * np.arange(len(batch))
        solved = solve(own, {name: values[nearest] for name, values in drawn.items()})
        for name in raw:
            raw[name][batch], known[name][batch] = solved.raw[name], solved.known[name]
    return replace(wanted, raw=raw, known=known)


def _draw(
    model: Model, wanted: Conditions, each: int, rng: np.random.Generator, effort: float = 1.0
) -> tuple[Raw, np.ndarray]:
    which, conditions = wanted.evidence()
    groups, members = distinct_rows(which)
    draws = model.engine.draw_given(
        model.angles,
        RowEvidence.of(groups, conditions),
        np.bincount(members) * each,
        rng,
        effort=effort,
        lenient=wanted.lenient,
    )
    places = np.argsort(members, kind="stable").argsort()[:, None] * each + np.arange(each)
    values, found, exact = draws if len(groups) == 1 else (x[places.ravel()] for x in draws)
    if not found.all():
        row = found.argmin() // each
        if (exact & ~found).any():
            count = len(np.unique((rows := np.flatnonzero(exact & ~found)) // each))
            cure = (
                "Drop or widen one." if len(wanted) == 1 else f"Drop such rows ({count:,} or more)."
            )
            raise wanted.impossible(rows[0] // each, f"the model gives them no probability. {cure}")
        raise RareConditionError(
            f"The conditions {wanted.names[row]} are impossible, or so rare that no row was found. "
            "Drop or widen one."
        )
    return wanted.draw(np.asfortranarray(values), rng), exact
