"""Rows from shots, with a record of all the classical help that they had."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from qtabq.exact.draws import draw_indices
from qtabq.mitigation.invalid_shots import TooFewRowsError, drop_invalid, drops, repair_invalid
from qtabq.mitigation.restoring import restore_columns
from qtabq.mitigation.unfolding import unfold
from qtabq.model import Model
from qtabq.synthesis.row_bits import row_bits
from qtabq.table.encoding.rules import Raw

_POOL = 1 << 17  # shots that stand for a distribution: they give each share to about 0.001


@dataclass(frozen=True, eq=False)
class Decoding:
    """What is done to shots. `invalid` is None if the user did not choose.

    The readout errors `misread` are undone if `mitigate` is set, and otherwise only guide repairs.
    """

    invalid: str | None
    restore: bool
    misread: np.ndarray | None
    mitigate: bool

    def mitigated(self, bits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return (
            unfold(bits, self.misread, rng) if self.mitigate and self.misread is not None else bits
        )

    @property
    def attrs(self) -> dict[str, list[list[float]]]:
        undone = self.misread if self.mitigate else None
        return {} if undone is None else {"readout_errors": undone.tolist()}


@dataclass(frozen=True)
class DecodedShots:
    """The rows that shots stand for, before they are written.

    Row i comes from shot `shots[i]`, and `restored[i]` is the share of its cells that were moved.
    Of every shot, `flipped` says whether readout mitigation changed it, and `valid` whether it then
    stood for a row. `valid_share` counts the shots as they were measured.
    """

    model: Model
    how: Decoding
    raw: Raw
    shots: np.ndarray
    restored: np.ndarray
    flipped: np.ndarray
    valid: np.ndarray
    valid_share: float

    @classmethod
    def of(
        cls, model: Model, measured: np.ndarray, how: Decoding, rng: np.random.Generator
    ) -> "DecodedShots":
        bits, flipped = how.mitigated(measured, rng), np.zeros(len(measured), bool)
        values, valid = drop_invalid(model, bits)
        shots, as_measured = np.flatnonzero(valid), valid
        if how.mitigate:
            flipped, as_measured = (bits != measured).any(axis=1), drop_invalid(model, measured)[1]
        if not valid.all() and not drops(how.invalid or "drop", valid.mean()):
            values = repair_invalid(model, bits, None if how.mitigate else how.misread, rng)
            shots = np.arange(len(bits))
        restored = np.zeros(len(values))
        if how.restore:
            values, restored = restore_columns(model.schema, values, rng)
        share = float(as_measured.mean()) if len(bits) else 1.0
        raw = model.schema.draw(values, rng)
        return cls(model, how, raw, shots, restored, flipped, valid, share)

    def write(self, chosen: np.ndarray | slice, rng: np.random.Generator) -> pd.DataFrame:
        """Return the `chosen` rows, with what became of their shots in `attrs`."""
        rows = self.model.schema.write({name: x[chosen] for name, x in self.raw.items()}, rng)
        count, shots = max(len(rows), 1), self.shots[chosen]
        rows.attrs.update(
            valid_share=self.valid_share,
            flipped_share=float(self.flipped[shots].sum() / count),
            repaired_share=float((~self.valid[shots]).sum() / count),
            restored_share=float(self.restored[chosen].sum() / count),
            **row_bits(self.model)._asdict(),
            **self.how.attrs,
        )
        return rows


def decode_shots(
    model: Model, bits: np.ndarray, how: Decoding, rng: np.random.Generator
) -> pd.DataFrame:
    """Return a row for each usable shot. Unless the user chose what happens, say what did."""
    decoded = DecodedShots.of(model, bits, how, rng)
    rows = decoded.write(slice(None), rng)
    if how.invalid in (None, "auto") and not decoded.valid.all():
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
    how: Decoding,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Return `n` rows drawn from `outcomes`, which are bits, by their `chances`."""
    valid, flipped = drop_invalid(model, outcomes)[1], np.zeros(len(outcomes), bool)
    valid_share = min(float(chances @ valid), 1.0)
    if how.mitigate:
        pool = outcomes[draw_indices(chances, max(_POOL, n), rng)]
        outcomes, chances = how.mitigated(pool, rng), np.full(len(pool), 1 / len(pool))
        valid, flipped = drop_invalid(model, outcomes)[1], (outcomes != pool).any(axis=1)
    if drops(how.invalid or "drop", float(chances @ valid)):
        chances = chances * valid
    if not chances.any():
        raise TooFewRowsError(
            "No outcome of this distribution stands for a row. Measure this model's own circuit, "
            "or pass invalid='repair' to redraw broken registers from the exact model.",
            model.rows(0, rng),
        )
    drawn = draw_indices(chances, n, rng)
    rows = decode_shots(model, outcomes[drawn], replace(how, invalid="repair", mitigate=False), rng)
    flipped_share = float(flipped[drawn].sum() / max(n, 1))
    rows.attrs.update(how.attrs, valid_share=valid_share, flipped_share=flipped_share)
    return rows
