"""The rows that a circuit is grown on."""

import numpy as np

from qtabq.table import Draft, Schema

_COPIES = 4  # of a row of mean weight, which rounds each weight to a quarter of that
_ENOUGH_ROWS = 60_000  # from here on the rounding averages out without copies


def training_rows(
    schema: Schema, draft: Draft, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return register values in random order, and each row's subject if rows can share one.

    A weighted row is repeated in proportion to its weight. Its copies share a subject, so they
    count as evidence only once.
    """
    rows, subjects = rng.permutation(draft.rows), draft.subjects
    if draft.weights is not None:
        ends = draft.weights[rows].cumsum() * np.clip(_ENOUGH_ROWS / draft.rows, 1, _COPIES)
        rows = rng.permuted(rows.repeat(np.diff((ends + rng.random()).astype(int), prepend=0)))
        subjects = np.arange(draft.rows) if subjects is None else subjects
    values = schema.encode_raw(draft.raw)[0].T[:, rows].T
    return values, None if subjects is None else subjects[rows]
