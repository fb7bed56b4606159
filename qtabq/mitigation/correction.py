"""Angles that make up for one device's noise, and the exact refit that finds them."""

from dataclasses import dataclass
from itertools import combinations
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import softmax

from qtabq.ansatz import Ansatz
from qtabq.ansatz.gate_angles import backing_off
from qtabq.engines.draws import tally
from qtabq.storage import added, storable
from qtabq.table import Schema
from qtabq.table_circuit import TableCircuit

if TYPE_CHECKING:
    from qtabq.circuits import Program
    from qtabq.hardware import Device

_MOST_CELLS = 4096  # in a larger table, a round's shots leave too few in each cell
# These two bound the time of a refit: all the pairs of 16 columns, or else so many linked pairs.
_MOST_PAIRS, _MOST_LINKS = 120, 400
_WEIGHTS = (1.0, 1.0, 0.5)  # of columns, pairs and families, whose sparse cells are the noisiest

_SAMPLED_ROWS = 1 << 14  # stand in for the outcomes where there are more; about a round's shots
_STEPS = 30  # of L-BFGS; the next round measures the bias again, so convergence gains nothing
# The price of moving the angles. The bias was measured where they stand, and angles far away can
# share their distribution but not their bias.
_STIFFNESS = 0.005


class ContingencyTables:
    """The shares of real `values` by column, by pair, and by family.

    A family is a column with those that control it: a conditional of a grown circuit, and the
    whole row of a small layered one. `weights` give each cell's part in `distance`.
    """

    def __init__(self, schema: Schema, ansatz: Ansatz, values: np.ndarray) -> None:
        self._fields, self.rows = schema.fields, len(values)
        self._sizes = [len(field.codes) for field in schema.fields]
        kinds = _groups(schema, ansatz, self._sizes)
        self._groups = [group for kind in kinds for group in kind]
        cells = [prod(self._sizes[i] for i in group) for group in self._groups]
        self._starts = np.cumsum([0, *cells])
        each = np.array([w / len(k) for w, k in zip(_WEIGHTS, kinds, strict=True) for _ in k])
        self.weights = np.repeat(each / each.sum() / 2, cells)
        self.real = self.shares(values)

    def cells(self, values: np.ndarray) -> sparse.csc_array:
        """Return (cells, rows), with a 1 wherever a row falls."""
        found = np.empty((len(values), len(self._groups)), np.int32)
        levels = self._levels(values)
        for index, group in enumerate(self._groups):
            found[:, index] = self._starts[index] + self._keys(levels, group)
        ends = np.arange(len(values) + 1) * len(self._groups)
        shape = self._starts[-1], len(values)
        return sparse.csc_array((np.ones(found.size), found.ravel(), ends), shape=shape)

    def shares(self, values: np.ndarray) -> np.ndarray:
        levels, sizes = self._levels(values), np.diff(self._starts)
        tables = zip(self._groups, sizes, strict=True)
        counts = [np.bincount(self._keys(levels, group), minlength=n) for group, n in tables]
        return np.concatenate(counts) / max(len(values), 1)

    def distance(self, shares: np.ndarray) -> float:
        """Return the tables' mean total variation from the real ones: 0 is best, 1 worst."""
        return float(self.weights @ np.abs(shares - self.real))

    def _levels(self, values: np.ndarray) -> list[np.ndarray]:
        return [field.level_of(values[:, field.register]) for field in self._fields]

    def _keys(self, levels: list[np.ndarray], group: tuple[int, ...]) -> np.ndarray:
        keys = levels[group[0]]
        for index in group[1:]:
            keys = keys * self._sizes[index] + levels[index]
        return keys


def _groups(schema: Schema, ansatz: Ansatz, sizes: list[int]) -> list[list[tuple[int, ...]]]:
    homes = [field.register for field in schema.fields]
    linked = ansatz.links
    pairs = list(combinations(range(len(homes)), 2))
    if len(pairs) > _MOST_PAIRS:  # keep those that a gate joins, as only they can be corrected
        pairs = [
            (i, j) for i, j in pairs if homes[i] in linked[homes[j]] or homes[j] in linked[homes[i]]
        ]
    families = {tuple(i for i, home in enumerate(homes) if home in own) for own in linked}
    families.add(tuple(range(len(homes))))
    larger = pairs[:: 1 + len(pairs) // _MOST_LINKS], sorted(f for f in families if len(f) > 2)
    small = [[g for g in kind if prod(sizes[i] for i in g) <= _MOST_CELLS] for kind in larger]
    return [[(i,) for i in range(len(homes))], *small]


@storable
@dataclass(frozen=True, eq=False)
class Correction:
    """Angles that make up for the noise of one device, at one layout.

    Attributes
    ----------
    backend : str
        The device's name.
    setup : str
        The name of its profile, and a fingerprint of that profile and of any noise that was given.
    layout : tuple of int
        The physical qubit on which each of the circuit's qubits starts.
    angles : numpy.ndarray
        The corrected angles.
    stop_reason : str
        "rounds", "budget" or "interrupted" after `fine_tune`, and "calibration" where no shot
        was measured.
    rounds : list of dict
        The rows of `history`.
    restore : bool
        Whether sampling on this device restores each column's own distribution by default.
    calibration : str or None
        A fingerprint of the chip's calibration. Files of qtabq 0.2.0 and before have none.
    """

    backend: str
    setup: str
    layout: tuple[int, ...]
    angles: np.ndarray
    stop_reason: str
    rounds: list[dict[str, Any]]
    restore: bool = added(False)
    calibration: str | None = added(None)

    @classmethod
    def on(
        cls,
        device: "Device",
        model: TableCircuit,
        angles: np.ndarray,
        stop_reason: str,
        rounds: list[dict[str, Any]],
        *,
        restore: bool,
    ) -> "Correction":
        """Tie `angles` to the place where `device` runs `model`."""
        layout = device.layout(model.program())
        where = device.name, device.setup, layout
        return cls(*where, angles, stop_reason, rounds, restore, device.chip.key[:16])

    def __repr__(self) -> str:
        return f"<Correction for {self.backend} ({self.setup}) at qubits {self.layout}>"

    @property
    def history(self) -> pd.DataFrame:
        """A row for each measured circuit; round 0 is the model before tuning."""
        columns = ["distance", "valid_share", "job_ids", "kept"]
        return pd.DataFrame(self.rounds, columns=columns).rename_axis("round")

    def is_for(self, device: "Device") -> bool:
        """Say whether `device` has this correction's backend, profile, noise and calibration."""
        same = (device.name, device.setup) == (self.backend, self.setup)
        return same and self.calibration in (None, device.chip.key[:16])

    def can_be_redone_on(self, device: "Device") -> bool:
        """Say whether the circuit was fitted for this chip, whose simulation then corrects it."""
        static = device.target is not None and not device.feed_forward
        return self.restore and device.name == self.backend and static

    def mismatch(self, device: "Device", program: "Program") -> str:
        """Say why these angles do not suit `program` on `device`, and what to do; "" if they do."""
        if device.name != self.backend:
            cause = f"for {self.backend}"
        elif device.setup != self.setup:
            cause = "under other settings of twirling, dynamical_decoupling, noise or profile"
        elif not self.is_for(device):
            cause = "under another calibration of this chip"
        elif (layout := device.layout(program)) != self.layout:
            return (
                f"The model's correction is for the qubits {self.layout}, and not {layout}. Use "
                f"device.replace(layout={self.layout}), or fine_tune on this device."
            )
        else:
            return ""
        return (
            f"The model's correction was made {cause}, where the errors differ. Use fine_tune on "
            "this device, or drop the correction with model.with_angles(model.angles_)."
        )


def corrected(
    model: TableCircuit,
    angles: np.ndarray,
    tables: ContingencyTables,
    measured: np.ndarray,
    shots: int,
    rng: np.random.Generator,
    *,
    step: float = 1.0,
) -> np.ndarray:
    """Refit `angles`, whose `shots` valid shots had the shares `measured`.

    The bias is what was measured less what is ideal. The new angles bring ideal plus bias
    closest to the real shares; a `step` under 1 aims only part of the way.
    """
    engine, schema = model.engine, model.schema
    if (outcomes := prod(model.ansatz.shape)) <= _SAMPLED_ROWS:
        values = np.transpose(np.unravel_index(np.arange(outcomes), model.ansatz.shape))
        values = values[schema.is_row(values)]
        offsets = np.zeros(len(values))
    else:  # too many outcomes to list, so reweight a sample of them
        values = engine.sample(angles, _SAMPLED_ROWS, rng)
        if not (is_row := schema.is_row(values)).any():
            return angles
        values, shares = tally(values[is_row])
        offsets = np.log(shares) - engine.log_probabilities(angles, values)

    def log_weights(angles: np.ndarray) -> np.ndarray:
        return engine.log_probabilities(angles, values).clip(min=-700) + offsets

    cells, start = tables.cells(values), softmax(log_weights(angles))
    wanted = cells @ start + step * (tables.real - measured)
    # Errors within the sampling error count as squares, and larger ones as total variation.
    blur = (np.maximum(tables.real, measured) + 1 / shots) * (1 / shots + 1 / tables.rows)

    def loss(shift: np.ndarray) -> tuple[float, np.ndarray]:
        weights = softmax(log_weights(angles + shift))
        errors = cells @ weights - wanted
        sizes = np.sqrt(errors**2 + blur)
        slopes = (tables.weights * errors / sizes) @ cells
        pulls = weights * (slopes - weights @ slopes)
        gradient = engine.log_likelihood(angles + shift, values, pulls)[1]
        price = _STIFFNESS / 2 * shift @ shift
        return tables.weights @ sizes + price, gradient + _STIFFNESS * shift

    still, options = np.zeros(len(angles)), {"maxiter": _STEPS}
    return (
        angles + minimize(backing_off(loss), still, jac=True, method="L-BFGS-B", options=options).x
    )
