"""Exact rows from a fitted circuit, with or without conditions."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from qtabq.model import Model
from qtabq.table import Conditions, ImpossibleConditionError, Schema
from qtabq.table.encoding.rules import Raw

MAX_CELLS = 250_000_000  # 2 GB as numbers, and about three times that while they are drawn
_CELLS_PER_BATCH = 4_000_000
_USUAL_TRIES = 50_000_000
_IMPOSSIBLE = 1e-10


class RareConditionError(ValueError):
    """The conditions may be possible, but too few tries meet them."""


def check_size(n: int, schema: Schema) -> None:
    if n * len(schema.columns) > MAX_CELLS:
        raise ValueError(
            f"{n:,} rows of {len(schema.columns)} columns are over the limit of {MAX_CELLS:,} "
            "cells. Sample them in several calls."
        )


def out_of_reach(found: int, tries: int, needed: int, limit: int) -> bool:
    """Say whether even a generous estimate of the rate finds too few within `limit` tries."""
    return tries >= limit or (found + 4 * found**0.5 + 8) * limit < needed * tries


def sample_rows(
    model: Model,
    n: int,
    rng: np.random.Generator,
    conditions: Mapping[Hashable, Any] | None,
    max_tries: int | None,
) -> pd.DataFrame:
    schema = model.schema
    check_size(n, schema)
    wanted = Conditions(schema, {} if conditions is None else conditions)
    proposal = model.engine.condition(model.angles, wanted.evidence())
    if proposal.bound < _IMPOSSIBLE:
        raise ImpossibleConditionError(
            f"The conditions {wanted.text} are impossible: the model gives them no probability "
            "together. Drop or widen one."
        )
    limit = max_tries or _USUAL_TRIES + 100 * n
    largest = max(_CELLS_PER_BATCH // len(schema.columns), 1)
    batches: list[Raw] = []
    found = tries = 0
    while found < n or not batches:
        if tries and out_of_reach(found, tries, n, limit):
            raise RareConditionError(
                f"The conditions {wanted.text} are rarer than the limit: {found} of {tries:,} "
                f"tries met them, so {n:,} rows need more than max_tries={limit:,}. Widen them, "
                "ask for fewer rows, or raise max_tries."
            )
        size = min(int((n - found) * 1.1 * tries / max(found, 1)) + 64 if tries else n, largest)
        values = proposal.draw(size, rng)
        if not (is_row := schema.is_row(values)).all():
            values = values[is_row]
        raw = schema.draw(values, rng, wanted.drawn)
        if wanted.required:
            holds = wanted.holds(raw)
            raw = {name: column[holds] for name, column in raw.items()}
        batches.append(raw)
        found, tries = found + len(next(iter(raw.values()))), tries + size
    return schema.write({k: np.concatenate([b[k] for b in batches])[:n] for k in raw}, rng)
