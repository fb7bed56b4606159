"""Rows from shots in any of Qiskit's forms, with a record of the classical help that they had."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from qtabq.ansatz import Ansatz
from qtabq.engines import engine_for, has_engine
from qtabq.engines.draws import draw_indices
from qtabq.mitigation.invalid_shots import TooFewRowsError, drop_invalid, drops, repair_invalid
from qtabq.mitigation.readout import unfold
from qtabq.mitigation.restoring import level_shares, restore_columns
from qtabq.notices import warn
from qtabq.table import Schema
from qtabq.table.columns.codecs import Column, NumericColumn
from qtabq.table.rules.computed import Computed
from qtabq.table.rules.keys import make_distinct
from qtabq.table.rules.raw import Raw
from qtabq.table_circuit import TableCircuit

_OWN_CIRCUIT = "Measure this model's own circuit; if that is a feed-forward one, pass its device=."
_ROUNDING = 1e-3  # by which printed or single-precision probabilities may miss a sum of 1


class _WidthError(ValueError):
    """Shots have another number of bits than was expected."""


def read_feed_forward(
    shots: Any, model: TableCircuit, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray | None]:
    """Like `read_shots`, for a compiled feed-forward circuit's readings or the model's bits."""
    from qtabq.circuits.feed_forward import feed_forward_plan

    plan = feed_forward_plan(model.ansatz)
    assert plan is not None
    try:
        readings, chances = read_shots(shots, len(plan.stages), rng)
    except _WidthError:
        return read_shots(shots, model.ansatz.num_qubits, rng)
    return plan.model_bits(readings[:, plan.clbits]), chances


def read_shots(
    shots: Any, num_qubits: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return bits (outcomes, qubits), and their probabilities if `shots` is a distribution.

    Strings and indices are in Qiskit's order, with qubit 0 rightmost.
    """
    if hasattr(shots, "to_bool_array"):  # a BitArray
        bits = shots.to_bool_array()[..., ::-1].reshape(-1, shots.num_bits)
    elif isinstance(shots, Mapping):
        bits, amounts = _from_strings(list(shots), num_qubits), np.array(list(shots.values()))
        if amounts.dtype.kind == "f" and not _are_counts(amounts):
            return bits, _probabilities(amounts)
        if (amounts < 0).any():
            raise ValueError(f"Counts must be whole numbers of 0 or more; got {amounts.min()}.")
        bits = bits[rng.permuted(np.repeat(np.arange(len(bits)), amounts.astype(int)))]
    elif len(shots) and isinstance(next(iter(shots)), str):
        bits = _from_strings([shots] if isinstance(shots, str) else list(shots), num_qubits)
    elif (bits := np.asarray(shots)).shape in [(1 << num_qubits,), (1, 1 << num_qubits)]:
        outcomes = np.flatnonzero(bits)
        weights = _probabilities(bits.ravel()[outcomes].astype(float))
        return (outcomes[:, None] >> np.arange(num_qubits) & 1).astype(bool), weights
    if bits.ndim != 2 or bits.shape[1] != num_qubits:
        raise _WidthError(
            f"Expected counts, probabilities, bitstrings, a BitArray or bits of shape (shots, "
            f"{num_qubits}); got shape {bits.shape}. {_OWN_CIRCUIT}"
        )
    if bits.dtype != bool and not np.isin(bits, (0, 1)).all():
        raise ValueError(f"Bits must be 0 or 1; got {bits[~np.isin(bits, (0, 1))][0]!r}.")
    return bits.astype(bool, copy=False), None


def to_strings(bits: np.ndarray) -> list[str]:
    """Return each shot as a string in Qiskit's order."""
    digits = np.ascontiguousarray(bits[:, ::-1], np.uint8) + ord("0")
    return digits.view(f"S{bits.shape[1]}").ravel().astype(str).tolist()


def _are_counts(amounts: np.ndarray) -> bool:
    return bool((amounts == amounts.round()).all() and amounts.sum() != 1)


def _probabilities(amounts: np.ndarray) -> np.ndarray:
    """Check a distribution. Quasi-probabilities become the nearest true probabilities."""
    if not abs(amounts.sum() - 1) <= _ROUNDING:
        raise ValueError(
            "Counts must be whole numbers, and probabilities must add up to 1; these add up to "
            f"{amounts.sum():.6g}. Divide them by their sum."
        )
    if (amounts >= 0).all():
        return amounts / amounts.sum()
    from qiskit.result import QuasiDistribution

    nearest = QuasiDistribution(dict(enumerate(amounts))).nearest_probability_distribution()
    return np.bincount(list(nearest), list(nearest.values()), len(amounts)) / amounts.sum()


def _from_strings(keys: list[Any], num_qubits: int) -> np.ndarray:
    texts = [
        f"{key:0{num_qubits}b}" if isinstance(key, Integral) else str(key).replace(" ", "")
        for key in keys
    ]
    for text in texts:
        if len(text) != num_qubits or text.strip("01"):
            raise _WidthError(
                f"Expected bitstrings of {num_qubits} bits; got {text!r}. {_OWN_CIRCUIT}"
            )
    digits = np.frombuffer("".join(texts).encode(), np.uint8).reshape(-1, num_qubits)
    return digits[:, ::-1] == ord("1")


_ROWS = 4096  # estimate an entropy to about a tenth of a bit


class RowBits(NamedTuple):
    """Two entropies in bits: of the noiseless circuit's outcome, and of a row given its outcome."""

    circuit_bits: float
    decoded_bits: float

    def __str__(self) -> str:
        supplied = "an unknown number of" if np.isnan(self.circuit_bits) else self.circuit_bits
        return (
            f"The circuit supplies {supplied} bits of each row. Decoding draws "
            f"{self.decoded_bits:.1f} more classically, within bins and groups of labels."
        )


def row_bits(model: TableCircuit) -> RowBits:
    return _row_bits(model.schema, model.ansatz, model.angles.tobytes())


@lru_cache(maxsize=8)  # every call that decodes shots reports them
def _row_bits(schema: Schema, ansatz: Ansatz, angle_bytes: bytes) -> RowBits:
    rng, supplied, levels = np.random.default_rng(0), np.nan, {}
    if has_engine(ansatz):
        engine, angles = engine_for(ansatz), np.frombuffer(angle_bytes).copy()
        proposal = engine.condition(angles, schema.row_evidence())
        values = proposal.draw(_ROWS, rng)
        nats = np.log(proposal.bound) - engine.log_probabilities(angles, values).mean()
        supplied = nats / np.log(2)
        levels = {field.name: field.level_of(values[:, field.register]) for field in schema.fields}
    drawn = sum(
        _bits_within_levels(column, levels.get(name, np.zeros(1, int)))
        for name, column in schema.by_name.items()
        if column.kind != "identifier" and not isinstance(schema.rule_for.get(name), Computed)
    )
    return RowBits(*(round(max(float(bits), 0.0), 1) + 0.0 for bits in (supplied, drawn)))


def _bits_within_levels(column: Column, levels: np.ndarray) -> float:
    """Return the entropy of a column's cell given its level, of which `levels` is a sample."""
    shares = level_shares(column)
    if not isinstance(column, NumericColumn):
        return float(column.shares @ np.log2(shares[column.label_levels] / column.shares))
    marginal, grid = column.marginal, column.scale.grid
    numbers = grid.nearest(marginal.quantile((np.arange(_ROWS) + 0.5) / _ROWS))
    # A number without a last digit has no finite entropy, so it counts at single precision.
    width = grid.step or np.maximum(np.abs(numbers), np.ptp(marginal.points)) * 2.0**-23
    own = marginal.share_below(numbers + width / 2) - marginal.share_below(numbers - width / 2)
    whole = shares[(column.starts.searchsorted(numbers, "right") - 1).clip(min=0)]
    known = (own > 0) & (whole > own)
    return float(np.log2(whole[known] / own[known]).sum() / _ROWS * (levels < len(shares)).mean())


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

    model: TableCircuit
    how: Decoding
    raw: Raw
    shots: np.ndarray
    restored: np.ndarray
    flipped: np.ndarray
    valid: np.ndarray
    valid_share: float

    @classmethod
    def of(
        cls, model: TableCircuit, measured: np.ndarray, how: Decoding, rng: np.random.Generator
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

    def write(
        self, chosen: np.ndarray | slice, rng: np.random.Generator, held: Collection[Hashable] = ()
    ) -> pd.DataFrame:
        """Return the `chosen` rows, with what became of their shots in `attrs`.

        No key is made distinct by way of the columns that conditions have `held`.
        """
        schema, raw = self.model.schema, {name: x[chosen].copy() for name, x in self.raw.items()}
        make_distinct(raw, schema.rules, schema.by_name, rng, held=held)
        rows = schema.write(raw, rng)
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
    model: TableCircuit, bits: np.ndarray, how: Decoding, rng: np.random.Generator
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
        warn(message)
    return rows


def decode_distribution(
    model: TableCircuit,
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
