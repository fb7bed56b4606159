"""Exactly n rows from a device's shots. Where shots are paid for, that takes one request."""

import math
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from qtabq.arguments import RandomState, whole_number
from qtabq.mitigation.invalid_shots import LEAST_VALID_SHARE, check_policy, valid_values
from qtabq.mitigation.outlook import Outlook
from qtabq.model import Model
from qtabq.storage import fingerprint
from qtabq.synthesis.sampling import RareConditionError, check_size, sample_rows
from qtabq.table import Conditions
from qtabq.table.encoding.rules import Raw

if TYPE_CHECKING:
    from qtabq.hardware import Device, Shots

_TRIAL_ROWS = 50_000
_LEAST_HITS = 25
_PESSIMISM = 1.5  # a chip loses more than its calibration says
_MOST_TOP_UPS = 8


class TooFewRowsError(ValueError):
    """The shots held fewer than n usable rows. `rows` has those that they did hold."""

    rows: pd.DataFrame


class SampleJob:
    """Rows that a device is working on: see `Synthesizer.submit`."""

    _rows: pd.DataFrame | None = None

    def __init__(
        self,
        model: Model,
        angles: np.ndarray,
        n: int,
        device: "Device",
        conditions: Mapping[Hashable, Any] | None,
        invalid: str,
        shots: int | None,
        max_tries: int | None,
        random_state: RandomState,
        *,
        wait: bool,
    ) -> None:
        check_policy(invalid)
        self._n, self._invalid = whole_number("n", n), invalid
        check_size(n, model.schema)
        self._model, self._device, self._angles = model, device, angles
        self._wanted = Conditions(model.schema, {} if conditions is None else conditions)
        self._limit = 100 * n + 100_000
        if max_tries is not None:
            self._limit = whole_number("max_tries", max_tries)
        if shots is not None:
            self._limit = shots = whole_number("shots", shots, least=n)
        rate, outlook = self._hit_rate(conditions), None
        if not device.is_simulator:
            outlook = Outlook.of(model, device, self._angles)
        shots = shots or planned_shots(n, invalid, outlook.valid_share if outlook else 1.0, rate)
        if shots > self._limit:
            raise (RareConditionError if conditions else ValueError)(
                f"{n:,} rows need about {shots:,} shots on {device.name}, over max_tries="
                f"{self._limit:,}, so nothing was sent. Ask for fewer rows, widen any conditions, "
                "pass invalid='repair', or raise max_tries."
            )
        if outlook:
            outlook.warn()
        seed, self._seed = None, None
        if random_state is not None or device.is_simulator:
            seed, self._seed = np.random.default_rng(random_state).integers(1 << 62, size=2)
        request = model.program(), self._angles, shots
        if wait:
            from qtabq.hardware.shots import FinishedJob

            self._job: Any = FinishedJob(device.run(*request, random_state=seed))
        else:
            self._job = device.submit(*request, random_state=seed)

    def __repr__(self) -> str:
        return f"<SampleJob: {self._n:,} rows from {self._device.name}, jobs {self.job_ids}>"

    @property
    def job_ids(self) -> tuple[str, ...]:
        return self._job.job_ids

    def done(self) -> bool:
        """Say whether `result` would return, or raise, without waiting."""
        return self._job.done()

    def result(self, *, timeout: float | None = None) -> pd.DataFrame:
        """Wait for the shots, and return their rows: the same ones on every call."""
        if self._rows is None:
            self._rows = self._rows_from([self._job.result(timeout=timeout)])
        return self._rows.copy()

    def _rows_from(self, taken: "list[Shots]") -> pd.DataFrame:
        """Where shots are free, take more until there are enough."""
        rng = np.random.default_rng(self._seed or int(fingerprint(self.job_ids)[:16], 16))
        while True:
            bits = np.concatenate([shots.bits[0] for shots in taken])
            raw, usable, valid = self._read(bits, rng)
            found = usable & valid if _drops(self._invalid, valid.mean()) else usable
            lacking, room = self._n - found.sum(), self._limit - len(bits)
            free = self._device.is_simulator and len(taken) <= _MOST_TOP_UPS
            if lacking <= 0 or room <= 0 or not free:
                break
            more = min(_shots_for(lacking, max(found.sum(), 1) / len(bits)), room)
            program = self._model.program()
            taken.append(self._device.run(program, self._angles, more, random_state=rng))
        # Under "auto", a repaired shot is taken only where the valid ones run out.
        rank = np.where(usable, ~valid & (self._invalid != "repair"), 2)
        chosen = np.sort(np.argsort(rank, kind="stable")[: min(self._n, usable.sum())])
        rows = self._model.schema.write({name: x[chosen] for name, x in raw.items()}, rng)
        rows.attrs.update(
            backend=taken[0].backend,
            job_ids=[job_id for shots in taken for job_id in shots.job_ids],
            shots=len(bits),
            valid_share=float(valid.mean()),
            repaired_share=float((~valid[chosen]).sum() / max(len(chosen), 1)),
        )
        if len(rows) < self._n:
            error = TooFewRowsError(
                f"{len(bits):,} shots on {taken[0].backend} gave {len(rows):,} of {self._n:,} "
                f"rows; {valid.mean():.1%} of them were valid. This error's .rows has those rows. "
                "For the rest, call again with more shots=, or with invalid='repair'."
            )
            error.rows = rows
            raise error
        return rows

    def _read(
        self, bits: np.ndarray, rng: np.random.Generator
    ) -> tuple[Raw, np.ndarray, np.ndarray]:
        """Return a row for each shot, whether it may be used, and whether it was valid."""
        model, schema = self._model, self._model.schema
        values = model.ansatz.to_values(bits)
        usable = valid = schema.is_row(values)
        enough = not self._wanted.required and valid.sum() >= self._n
        if self._invalid == "drop" or (self._invalid == "auto" and enough):
            values[~valid] = 0
        else:
            misread, usable = self._device.readout_errors(model.program()), valid | True
            circuit = schema, model.ansatz, model.angles
            values, _ = valid_values(
                *circuit, bits, invalid="repair", misread=misread, random_state=rng
            )
        raw = schema.draw(values, rng)
        return raw, usable & self._wanted.holds(raw), valid

    def _hit_rate(self, conditions: Mapping[Hashable, Any] | None) -> float:
        if not conditions:
            return 1.0
        model, rng = self._model, np.random.default_rng(0)
        sample_rows(model, 0, rng, conditions, None)  # raises if they are impossible
        values = model.engine.sample(model.angles, _TRIAL_ROWS, rng)
        raw = model.schema.draw(values[model.schema.is_row(values)], rng)
        if (hits := (holds := self._wanted.holds(raw)).sum()) < _LEAST_HITS:
            raise RareConditionError(
                f"A device meets conditions by rejection, and {hits} of {len(holds):,} exact rows "
                f"meet {self._wanted.text}: noise would outnumber them. Nothing was sent. Widen "
                "the conditions, or sample without a device."
            )
        rate = float(holds.mean())
        return rate if self._device.is_simulator else 0.8 * rate


def check_device(device: object, name: str = "device") -> None:
    if not hasattr(device, "check_budget"):
        raise TypeError(f"{name} must be a Device, such as Device('fake_fez'); got {device!r}.")


def planned_shots(n: int, invalid: str, valid_share: float, hit_rate: float = 1.0) -> int:
    """The shots to pay for, where `valid_share` of them are predicted to be valid."""
    if _drops(invalid, valid_share):
        hit_rate *= max(valid_share, 1e-4) ** _PESSIMISM
    return _shots_for(n, hit_rate)


def _drops(invalid: str, valid_share: float) -> bool:
    return invalid == "drop" or (invalid == "auto" and valid_share >= LEAST_VALID_SHARE)


def _shots_for(rows: int, rate: float) -> int:
    """Enough shots for `rows` hits, by three standard deviations."""
    return math.ceil((rows + 3 * math.sqrt(rows * (1 - rate))) / rate)
