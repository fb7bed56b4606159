"""How much of a row's randomness the circuit supplies, and how much decoding draws."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from qtabq.ansatz import Ansatz
from qtabq.exact import engine_for
from qtabq.mitigation.restoring import level_shares
from qtabq.model import Model
from qtabq.table import Schema
from qtabq.table.encoding.columns import Column, NumericColumn
from qtabq.table.encoding.rules import Lookup, Total

_ROWS = 4096  # estimate an entropy to about a tenth of a bit


class RowBits(NamedTuple):
    """Two entropies in bits: of the noiseless circuit's outcome, and of a row given its outcome."""

    circuit_bits: float
    decoded_bits: float

    def __str__(self) -> str:
        return (
            f"The circuit supplies {self.circuit_bits:.1f} bits of each row. Decoding draws "
            f"{self.decoded_bits:.1f} more classically, within bins and groups of labels."
        )


def row_bits(model: Model) -> RowBits:
    return _row_bits(model.schema, model.ansatz, model.angles.tobytes())


@lru_cache(maxsize=8)  # every call that decodes shots reports them
def _row_bits(schema: Schema, ansatz: Ansatz, angle_bytes: bytes) -> RowBits:
    engine, angles = engine_for(ansatz), np.frombuffer(angle_bytes).copy()
    proposal = engine.condition(angles, schema.row_evidence())
    values = proposal.draw(_ROWS, np.random.default_rng(0))
    supplied = (np.log(proposal.bound) - engine.log_probabilities(angles, values).mean()) / np.log(
        2
    )
    levels = {field.name: field.level_of(values[:, field.register]) for field in schema.fields}
    drawn = sum(
        _bits_within_levels(column, levels.get(name, np.zeros(1, int)))
        for name, column in schema.by_name.items()
        if column.kind != "identifier" and not isinstance(schema.rule_for.get(name), Lookup | Total)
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
