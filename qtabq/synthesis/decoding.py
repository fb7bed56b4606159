"""Rows from shots, with a record of all the classical help that they had."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

from qtabq.exact.draws import draw_indices
from qtabq.mitigation.invalid_shots import TooFewRowsError, drop_invalid, drops, repair_invalid
from qtabq.mitigation.restoring import restore_columns
from qtabq.model import Model
from qtabq.synthesis.row_bits import row_bits
from qtabq.table.encoding.rules import Raw


@dataclass(frozen=True)
class DecodedShots:
    """The rows that shots stand for, before they are written.

    Row i comes from shot `shots[i]`, and `restored[i]` is the share of its cells that were moved.
    `valid` says of every shot whether it stood for a row as measured.
    """

    model: Model
    raw: Raw
    shots: np.ndarray
    restored: np.ndarray
    valid: np.ndarray

    @classmethod
    def of(
        cls,
        model: Model,
        bits: np.ndarray,
        invalid: str,
        misread: np.ndarray | None,
        rng: np.random.Generator,
        *,
        restore: bool,
    ) -> "DecodedShots":
        values, valid = drop_invalid(model, bits)
        shots = np.flatnonzero(valid)
        if not valid.all() and not drops(invalid, valid.mean()):
            values, shots = repair_invalid(model, bits, misread, rng), np.arange(len(bits))
        restored = np.zeros(len(values))
        if restore:
            values, restored = restore_columns(model.schema, values, rng)
        return cls(model, model.schema.draw(values, rng), shots, restored, valid)

    def write(self, chosen: np.ndarray | slice, rng: np.random.Generator) -> pd.DataFrame:
        """Return the `chosen` rows, with what became of their shots in `attrs`."""
        rows = self.model.schema.write({name: x[chosen] for name, x in self.raw.items()}, rng)
        count = max(len(rows), 1)
        rows.attrs.update(
            valid_share=float(self.valid.mean()) if len(self.valid) else 1.0,
            repaired_share=float((~self.valid[self.shots[chosen]]).sum() / count),
            restored_share=float(self.restored[chosen].sum() / count),
            **row_bits(self.model)._asdict(),
        )
        return rows


def decode_shots(
    model: Model,
    bits: np.ndarray,
    invalid: str | None,
    misread: np.ndarray | None,
    rng: np.random.Generator,
    *,
    restore: bool,
) -> pd.DataFrame:
    """Return a row for each usable shot. Unless the user chose what happens, say what did."""
    decoded = DecodedShots.of(model, bits, invalid or "drop", misread, rng, restore=restore)
    rows = decoded.write(slice(None), rng)
    if invalid in (None, "auto") and not decoded.valid.all():
        message = (
            f"{np.count_nonzero(~decoded.valid):,} of {len(bits):,} shots stand for no row, as "
            "noise broke a one-hot register or a row index is unused. They were "
            f"{'repaired' if len(rows) == len(bits) else 'dropped'}; invalid='repair' redraws "
            "their broken registers from the exact model, and invalid='drop' drops them silently."
        )
        if not len(rows):
            raise TooFewRowsError(message, rows)
        warnings.warn(message, stacklevel=3)
    return rows


def decode_distribution(
    model: Model,
    outcomes: np.ndarray,
    chances: np.ndarray,
    n: int,
    invalid: str | None,
    misread: np.ndarray | None,
    rng: np.random.Generator,
    *,
    restore: bool,
) -> pd.DataFrame:
    """Return `n` rows drawn from `outcomes`, which are bits, by their `chances`."""
    valid = drop_invalid(model, outcomes)[1]
    valid_share = min(float(chances @ valid), 1.0)
    if drops(invalid or "drop", valid_share):
        chances = chances * valid
    if not chances.any():
        raise TooFewRowsError(
            "No outcome of this distribution stands for a row. Measure this model's own circuit, "
            "or pass invalid='repair' to redraw broken registers from the exact model.",
            model.rows(0, rng),
        )
    bits = outcomes[draw_indices(chances, n, rng)]
    rows = decode_shots(model, bits, "repair", misread, rng, restore=restore)
    rows.attrs["valid_share"] = valid_share
    return rows
