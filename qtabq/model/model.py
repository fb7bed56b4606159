"""The value that every way of training returns, and everything that is done with one."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from qtabq.ansatz import Ansatz
from qtabq.arguments import RandomState, boolean, random_generator, whole_number
from qtabq.engines import Engine, engine_for
from qtabq.engines.draws import MAX_PARTICLES, PARTICLES
from qtabq.mitigation.correction import Correction
from qtabq.mitigation.fine_tune import ROUNDS, SHOTS, recalibrated, tune, tuning_calls
from qtabq.mitigation.forecast import Forecast
from qtabq.mitigation.invalid_shots import check_policy, drop_invalid, drops, repair_invalid
from qtabq.mitigation.readout import read_errors
from qtabq.mitigation.requests import check_static
from qtabq.model.decoding import (
    Decoding,
    decode_distribution,
    decode_shots,
    read_feed_forward,
    read_shots,
)
from qtabq.model.jobs import RowRequest, SampleJob
from qtabq.model.sampling import check_size, complete_rows, impute_rows, sample_rows
from qtabq.notices import warn
from qtabq.storage import added, storable
from qtabq.table import Schema
from qtabq.table.frames import TableLike, as_frame, split_columns

if TYPE_CHECKING:
    from qtabq.circuits import Program
    from qtabq.hardware import Device, DeviceLike

_TWICE = "This model was trained to make up for the noise of {}, so {} would correct it twice."


@storable
@dataclass(frozen=True, eq=False)
class Model:
    """A table's encoding, a circuit and its angles.

    `Synthesizer` documents the fields, as its attributes that end in an underscore, and the
    arguments of the methods that it shares.
    """

    schema: Schema
    ansatz: Ansatz
    angles: np.ndarray
    history: pd.DataFrame = field(default_factory=pd.DataFrame)
    stop_reason: str = "given"
    correction: Correction | None = None
    trained_under: str | None = None
    n_rows: int | None = None
    # So many independent rows of one weight would say as much as the table's subjects did.
    effective_rows: int | None = added(None)

    @property
    def engine(self) -> Engine:
        return engine_for(self.ansatz)

    def program(self) -> "Program":
        """Return what a `Device` runs."""
        from qtabq.circuits import AnsatzProgram  # Qiskit loads slowly, and exact work needs none

        return AnsatzProgram(self.ansatz)

    def with_angles(self, angles: ArrayLike | Mapping[Any, Any]) -> "Model":
        """Return the circuit at other angles, without what was learnt about the present ones."""
        history = pd.DataFrame(columns=self.history.columns, dtype=float)
        angles = self.ansatz.check_angles(angles).copy()
        return Model(self.schema, self.ansatz, angles, history, n_rows=self.n_rows)

    def encode(self, table: TableLike) -> np.ndarray:
        """Return the bits (rows, qubits) that stand for the rows."""
        return self.ansatz.to_bits(self.schema.encode(table))

    def score_samples(self, table: TableLike) -> np.ndarray:
        """Return the natural log of the probability of each row's bins and labels."""
        engine, schema = self.engine, self.schema
        raw = schema.read(split_columns(table, schema.visible))
        values, unknown = schema.encode_raw(raw)
        logs = engine.log_probabilities(self.angles, values)
        for rows in (*unknown.values(), schema.breaks_a_rule(raw)):
            logs[rows] = -np.inf
        return logs - np.log(engine.condition(self.angles, schema.row_evidence()).bound)

    def rows(self, n: int, rng: np.random.Generator) -> pd.DataFrame:
        """Return `n` exact rows, without conditions."""
        proposal = self.engine.condition(self.angles, self.schema.row_evidence())
        return self.schema.decode(proposal.draw(n, rng), rng)

    def sample(
        self,
        n: int | None = None,
        *,
        conditions: Any = None,
        particles: int = PARTICLES,
        device: "DeviceLike | None" = None,
        **options: Any,
    ) -> pd.DataFrame:
        """Return exact rows, or rows from a device's shots. `options` go to `RowRequest`."""
        given, particles = _table_of(conditions, n, device), _checked(particles)
        request = self._request(n if given is None else len(given), conditions, device, **options)
        if device is not None and request.n:
            return self._job(request, device, wait=True).result()
        if device is None and request.needs_device:
            raise ValueError(
                "Each of shots=, keep_shots=, restore= and readout_mitigation= needs a device. "
                "Without one, rows are exact."
            )
        rng = random_generator(request.random_state)
        if given is not None:
            return complete_rows(self, given, particles, rng)
        return sample_rows(self, request.n, rng, conditions, request.max_tries, particles)

    def impute(
        self, table: TableLike, *, particles: int = PARTICLES, random_state: RandomState = None
    ) -> pd.DataFrame:
        """Fill each missing value with an exact draw, given the rest of its row."""
        rng = random_generator(random_state)
        return impute_rows(self, as_frame(table), _checked(particles), rng)

    def submit(
        self, n: int | None = None, *, device: "DeviceLike", conditions: Any = None, **options: Any
    ) -> SampleJob:
        """Ask a device for rows without waiting for them. `options` go to `RowRequest`."""
        _table_of(conditions, n, device)
        return self._job(self._request(n, conditions, device, **options), device, wait=False)

    def decode(
        self,
        shots: Any,
        *,
        n: int | None = None,
        invalid: str | None = None,
        restore: bool | None = None,
        readout_mitigation: bool | ArrayLike = False,
        device: "DeviceLike | None" = None,
        random_state: RandomState = None,
    ) -> pd.DataFrame:
        """Turn measurements of the circuit, or their distribution, into rows."""
        rng, misread = random_generator(random_state), None
        check_policy("drop" if invalid is None else invalid)
        mitigation = self._mitigation(readout_mitigation)
        if mitigation is not False and self.trained_under:  # the shots are paid for, so go on
            warn(_TWICE.format(self.trained_under, "readout mitigation"))
        if device is not None:
            misread = (placed := self.placed_on(device)).readout_errors(self.program())
            if mitigation is not False:
                check_static(placed)
        elif mitigation is True:
            raise ValueError(
                "readout_mitigation=True needs device=, for its calibration. Or give the errors "
                "themselves, such as an earlier sample's attrs['readout_errors']."
            )
        misread = mitigation if isinstance(mitigation, np.ndarray) else misread
        how = Decoding(invalid, self._restores(restore, device), misread, mitigation is not False)
        if device is not None and placed.feed_forward:
            bits, chances = read_feed_forward(shots, self, rng)
        else:
            bits, chances = read_shots(shots, self.ansatz.num_qubits, rng)
        if chances is not None:
            check_size(n := self._row_count(n), self.schema)
            return decode_distribution(self, bits, chances, n, how, rng)
        if n is not None:
            raise ValueError(
                "n= is for probabilities. Shots and counts give one row for each shot."
            )
        return decode_shots(self, bits, how, rng)

    def fine_tune(
        self,
        table: TableLike,
        device: "DeviceLike",
        rng: np.random.Generator,
        *,
        rounds: int = ROUNDS,
        shots: int = SHOTS,
        allow_noisy: bool = False,
    ) -> Self:
        """Return a copy whose `correction` brings the shots of `device` closest to `table`."""
        device, program = self.placed_on(device), self.program()
        rounds, shots = whole_number("rounds", rounds), whole_number("shots", shots)
        allow_noisy = boolean("allow_noisy", allow_noisy)
        # Another device's correction is replaced, which needs no warning.
        real, own = self.schema.encode(table), self._usable_correction(device)
        start = self.angles if own is None else own.angles
        restore = self.correction is not None and self.correction.restore
        device.check_budget(program, tuning_calls(rounds, shots))
        if not device.is_simulator:
            Forecast.of(self, device, start, restore=restore).check(allow_noisy=allow_noisy)
        found = tune(
            self, start, real, device, rounds=rounds, shots=shots, restore=restore, rng=rng
        )
        return replace(self, correction=found)

    def placed_on(self, device: "DeviceLike") -> "Device":
        """Pin a device to the layout of the correction, if that is for this device."""
        from qtabq.hardware import check_device

        device, correction = check_device(device), self.correction
        if not self.ansatz.num_qubits:
            raise ValueError("No column varies, so there is no circuit. Sample without a device.")
        if correction is None or not correction.is_for(device) or "layout" in device.settings:
            return device
        return _pinned(device, correction.layout)

    def correction_on(self, device: "DeviceLike | None") -> Correction | None:
        """Return the correction that a device is given, and warn if the model's own is lost."""
        if (own := self.correction) is None or device is None:
            return None
        from qtabq.hardware import check_device

        device = check_device(device)
        usable = self._usable_correction(device)
        if usable is own:
            if own.calibration is None and not device.is_simulator:
                warn(
                    "This model's file does not say for which day's calibration its correction "
                    f"was made. If {device.name} has been calibrated since, fit the model again."
                )
        elif device.target is not None and (usable is None or own.stop_reason != "calibration"):
            given = "the ideal angles" if usable is None else "angles for its known noise alone"
            warn(f"{device!r} gets {given}. {own.mismatch(device, self.program())}")
        return usable

    def angles_for(self, device: "DeviceLike | None") -> np.ndarray:
        """Return the angles of `correction_on`, or else the ideal ones."""
        correction = self.correction_on(device)
        return self.angles if correction is None else correction.angles

    def restores_on(self, device: "DeviceLike | None") -> bool:
        """Say whether rows from a device have their columns restored by default."""
        if (own := self.correction) is None or device is None:
            return False
        placed = self.placed_on(device)
        return own.restore and (own.is_for(placed) or own.can_be_redone_on(placed))

    def check_ideal(self, cure: str) -> None:
        """Refuse to take noise out of a model whose angles already make up for it."""
        if self.trained_under:
            raise ValueError(
                f"{_TWICE.format(self.trained_under, cure)} Sample without it, or train without a "
                "device. To do both all the same, use model.with_angles(model.angles_)."
            )

    def _usable_correction(self, device: "Device") -> Correction | None:
        own = self.correction
        if own is None or not own.mismatch(device, self.program()):
            return own
        return recalibrated(self, device) if own.can_be_redone_on(device) else None

    def _request(
        self,
        n: int | None,
        conditions: Any,
        device: "DeviceLike | None",
        *,
        restore: bool | None = None,
        readout_mitigation: bool | ArrayLike = False,
        **options: Any,
    ) -> RowRequest:
        """Fill in the defaults that depend on the model."""
        return RowRequest(
            n=self._row_count(n),
            conditions=conditions,
            restore=self._restores(restore, device),
            readout_mitigation=self._mitigation(readout_mitigation),
            **options,
        )

    def _row_count(self, n: int | None) -> int:
        if n is None and self.n_rows is None:
            raise ValueError("This model's file does not say how long its table was. Pass n.")
        return whole_number("n", self.n_rows if n is None else n, least=0)

    def _restores(self, restore: bool | None, device: "DeviceLike | None") -> bool:
        return self.restores_on(device) if restore is None else boolean("restore", restore)

    def _mitigation(self, given: bool | ArrayLike) -> bool | np.ndarray:
        is_switch = isinstance(given, bool | np.bool_)
        return bool(given) if is_switch else read_errors(given, self.ansatz.num_qubits)

    def _job(self, request: RowRequest, device: "DeviceLike", *, wait: bool) -> SampleJob:
        placed = self.placed_on(device)
        angles = self.angles_for(placed)
        if request.mitigates:
            self.check_ideal("readout mitigation")
        if request.mitigates and not np.array_equal(angles, self.angles):
            warn(
                "This model's correction already makes up for readout errors, so under readout "
                f"mitigation {placed.name} gets the ideal angles. The correction alone also makes "
                "up for gate errors, and usually does better."
            )
            angles = self.angles
        return SampleJob(self, angles, placed, request, wait=wait)


def valid_values(
    schema: Schema,
    ansatz: Ansatz,
    angles: np.ndarray,
    bits: np.ndarray,
    *,
    invalid: str = "drop",
    misread: np.ndarray | None = None,
    random_state: RandomState = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Turn measured bits into register values that stand for rows.

    Parameters
    ----------
    schema, ansatz, angles
        A fitted model's `schema_`, `ansatz_` and `angles_`.
    bits : numpy.ndarray of bool, shape (shots, qubits)
        The shots, with qubit 0 first.
    invalid : {"drop", "repair", "auto"}, default "drop"
        "repair" redraws the broken registers of invalid shots from the exact model. "auto" does
        so only if under a quarter of the shots are valid.
    misread : numpy.ndarray of shape (qubits, 2), optional
        The result of `Device.readout_errors`, which guides repairs.
    random_state : int or numpy.random.Generator, optional
        Seeds the repairs.

    Returns
    -------
    values : numpy.ndarray of int, shape (rows, registers)
        What `schema.decode` takes.
    valid : numpy.ndarray of bool, shape (shots,)
        Which shots were valid as measured.
    """
    check_policy(invalid)
    model, rng = Model(schema, ansatz, angles), random_generator(random_state)
    values, valid = drop_invalid(model, bits)
    if valid.all() or drops(invalid, valid.mean()):
        return values, valid
    return repair_invalid(model, bits, misread, rng), valid


@lru_cache(maxsize=8)
def _pinned(device: "Device", layout: tuple[int, ...]) -> "Device":
    """One copy for all calls, as a device keeps the distributions that it has simulated."""
    return device.replace(layout=layout)


def _checked(particles: int) -> int:
    if whole_number("particles", particles) > MAX_PARTICLES:
        raise ValueError(f"particles must be at most {MAX_PARTICLES:,}; got {particles:,}.")
    return int(particles)


def _table_of(conditions: Any, n: int | None, device: object) -> pd.DataFrame | None:
    """Return conditions that come as a table, with a row for each row to draw."""
    if not hasattr(conditions, "columns") and not isinstance(conditions, np.ndarray):
        return None
    given = as_frame(conditions)
    if device is not None:
        raise ValueError(
            "A device meets conditions by rejecting shots, so it takes a dict and not a table of "
            "them. Give each column's shares in a dict, or sample without a device."
        )
    if n is not None and n != len(given):
        raise ValueError(
            f"A table of conditions gives one row for each of its {len(given):,}; got n={n!r}. "
            "Leave n out, or repeat the table's rows."
        )
    return given
