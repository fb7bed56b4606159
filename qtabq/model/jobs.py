"""Exactly n rows from a device's shots. Where shots are paid for, that takes one request."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from qtabq.arguments import RandomState, boolean, random_generator, whole_number
from qtabq.engines.draws import out_of_reach
from qtabq.mitigation.forecast import Forecast
from qtabq.mitigation.invalid_shots import TooFewRowsError, check_policy, drops
from qtabq.mitigation.requests import MitigatedRequest, check_static, with_calibration
from qtabq.model.decoding import DecodedShots, Decoding, to_strings
from qtabq.model.sampling import RareConditionError, check_possible, check_size, quotas
from qtabq.storage import fingerprint
from qtabq.table import Conditions
from qtabq.table.conditions.given_cells import read_filter
from qtabq.table_circuit import TableCircuit

if TYPE_CHECKING:
    from qtabq.hardware import Device, Shots

_PESSIMISM = 1.5  # enough shots for a chip with half as much noise again as its calibration says
_LEAST_VALID_SHARE = 1e-4  # a forecast cannot tell a smaller one from none
_LEAST_CALIBRATED_SHOTS = 4096  # with their calibration, as long as IBM takes to load any job


@dataclass(frozen=True, kw_only=True)
class RowRequest:
    """The arguments of `Synthesizer.submit`, checked. Readout errors have been read already."""

    n: int
    conditions: Any = None
    max_tries: int | None = None
    invalid: str = "drop"
    restore: bool = False
    readout_mitigation: bool | np.ndarray = False
    shots: int | None = None
    keep_shots: bool = False
    allow_noisy: bool = False
    random_state: RandomState = None

    def __post_init__(self) -> None:
        check_policy(self.invalid)
        random_generator(self.random_state)
        boolean("keep_shots", self.keep_shots)
        boolean("allow_noisy", self.allow_noisy)
        if self.max_tries is not None:
            whole_number("max_tries", self.max_tries)
        if self.shots is not None:
            least = with_calibration(self.n) if self.calibrates else self.n
            whole_number("shots", self.shots, least=least)

    @property
    def most_shots(self) -> int:
        # By default: a valid share of 1%, and room for a few rows under a rare condition.
        return self.shots or self.max_tries or 100 * self.n + 100_000

    @property
    def needs_device(self) -> bool:
        return self.shots is not None or self.keep_shots or self.restore or self.mitigates

    @property
    def mitigates(self) -> bool:
        return self.readout_mitigation is not False

    @property
    def calibrates(self) -> bool:
        return self.readout_mitigation is True


def planned_shots(n: int, invalid: str, valid_share: float, hit_rate: float = 1.0) -> int:
    """The shots to pay for, where `valid_share` of them are predicted to be valid."""
    if drops(invalid, valid_share):
        hit_rate *= max(valid_share, _LEAST_VALID_SHARE) ** _PESSIMISM
    return shots_for(n, hit_rate)


def request_size(shots: int, calibrate: bool) -> int:
    """The shots to take in all, where the model's circuit needs `shots`."""
    return with_calibration(max(shots, _LEAST_CALIBRATED_SHOTS)) if calibrate else shots


def shots_for(rows: int, rate: float) -> int:
    """Enough shots for `rows` hits, by three standard deviations."""
    return math.ceil((rows + 3 * math.sqrt(rows * (1 - rate))) / rate)


_TRIAL_ROWS = 50_000  # take milliseconds, and show a condition that one row in 2,000 meets
_LEAST_HITS = 25  # of those exact rows: gives their rate to a fifth


class SampleJob:
    """Rows that a device is working on, as `Synthesizer.submit` returns them."""

    _rows: pd.DataFrame | None = None
    _calibrated: MitigatedRequest | None = None

    def __init__(
        self,
        model: TableCircuit,
        angles: np.ndarray,
        device: "Device",
        request: RowRequest,
        *,
        wait: bool,
    ) -> None:
        check_size(whole_number("n", request.n), model.schema)
        self._model, self._angles, self._device, self._request = model, angles, device, request
        conditions = {} if request.conditions is None else request.conditions
        self._quotas = []
        for plain, count in quotas(model, conditions, request.n, np.random.default_rng(0)):
            if plain:
                check_possible(model, plain)
            self._quotas.append((read_filter(model.schema, plain), count))
        if request.mitigates:
            check_static(device)
        call: tuple[Any, np.ndarray, int] = model.program(), angles, self._planned_shots()
        if request.calibrates:
            self._calibrated = MitigatedRequest.of(device, model.program(), angles)
            call = self._calibrated.call(call[2])
        seed, self._seed = None, None
        if request.random_state is not None or device.is_simulator:
            seed, self._seed = random_generator(request.random_state).integers(1 << 62, size=2)
        if wait:
            from qtabq.hardware.shots import FinishedJob

            self._job: Any = FinishedJob(device.run(*call, random_state=seed))
        else:
            self._job = device.submit(*call, random_state=seed)

    def __repr__(self) -> str:
        return (
            f"<SampleJob: {self._request.n:,} rows from {self._device.name}, jobs {self.job_ids}>"
        )

    @property
    def job_ids(self) -> tuple[str, ...]:
        """The service's jobs; there are none on a simulator."""
        return self._job.job_ids

    def done(self) -> bool:
        """Say whether `result` would return, or raise, without waiting."""
        return self._job.done()

    def result(self, *, timeout: float | None = None) -> pd.DataFrame:
        """Wait for the shots, and return their rows: the same ones on every call.

        Parameters
        ----------
        timeout : float, optional
            The most seconds to wait. The job goes on afterwards.

        Returns
        -------
        pandas.DataFrame
            The rows, with the `attrs` that `Synthesizer.submit` lists.

        Raises
        ------
        TooFewRowsError
            If the shots held too few usable rows. Its `rows` has those that they did hold.
        """
        if self._rows is None:
            self._rows = self._rows_from(self._job.result(timeout=timeout))
        return self._rows.copy()

    def _planned_shots(self) -> int:
        """Size the request, and refuse one that is not worth sending."""
        request, device, valid_share = self._request, self._device, 1.0
        rates = [(count, self._hit_rate(wanted)) for wanted, count in self._quotas]
        if not device.is_simulator:
            forecast = Forecast.of(self._model, device, self._angles, restore=request.restore)
            forecast.check(allow_noisy=request.allow_noisy)
            valid_share = forecast.valid_share
        needed = max(planned_shots(n, request.invalid, valid_share, rate) for n, rate in rates)
        shots = request.shots or request_size(needed, request.calibrates)
        if shots > request.most_shots:
            raise (RareConditionError if self._quotas[0][0].required else ValueError)(
                f"{request.n:,} rows need about {shots:,} shots on {device.name}, over max_tries="
                f"{request.most_shots:,}, so nothing was sent. Ask for fewer rows, widen any "
                "conditions, or raise max_tries."
            )
        return shots

    def _hit_rate(self, wanted: Conditions) -> float:
        if not wanted.required:
            return 1.0
        model, rng = self._model, np.random.default_rng(0)
        values = model.engine.sample(model.angles, _TRIAL_ROWS, rng)
        raw = model.schema.draw(values[model.schema.is_row(values)], rng)
        if (hits := (holds := wanted.holds(raw)).sum()) < _LEAST_HITS:
            raise RareConditionError(
                f"A device meets conditions by rejection, and {hits} of {len(holds):,} exact rows "
                f"meet {wanted.names[0]}: noise would outnumber them. Nothing was sent. Widen "
                "the conditions, or sample without a device."
            )
        # Paid shots cannot be topped up, so allow for the largest error of that count.
        return float(holds.mean()) * (1 if self._device.is_simulator else 1 - _LEAST_HITS**-0.5)

    def _rows_from(self, first: "Shots") -> pd.DataFrame:
        """Where shots are free, take more until there are enough."""
        request, device, program = self._request, self._device, self._model.program()
        rng = np.random.default_rng(self._seed or int(fingerprint(self.job_ids)[:16], 16))
        (bits, how), taken = self._read(first), [first]
        calibration = first.bits[..., 0].size - len(bits)
        while True:
            decoded, chosen, (found, needed) = self._choose(bits, how, rng)
            over = out_of_reach(found, len(bits), needed, request.most_shots - calibration)
            if found == needed or over or not device.is_simulator:
                break
            more = shots_for(needed - found, max(found, 1) / len(bits))
            more = min(more, request.most_shots - calibration - len(bits))
            taken.append(device.run(program, self._angles, more, random_state=rng))
            bits = np.concatenate([bits, taken[-1].bits[0]])
        if len(chosen) < request.n and request.invalid == "auto":
            decoded, chosen, _ = self._choose(bits, replace(how, invalid="repair"), rng)
        held = [name for wanted, _ in self._quotas for name in wanted.required]
        rows = decoded.write(chosen, rng, held)
        rows.attrs.update(device.provenance(program, taken), shots=len(bits) + calibration)
        if calibration:
            rows.attrs["calibration_shots"] = calibration
        if device.note:
            rows.attrs["note"] = device.note
        if request.keep_shots:  # as lists, since pandas compares attrs and writes them as JSON
            rows.attrs.update(raw_shots=to_strings(bits), row_shots=decoded.shots[chosen].tolist())
        if len(rows) < request.n:
            raise TooFewRowsError(
                f"{len(bits):,} shots on {first.backend} gave {len(rows):,} of {request.n:,} "
                f"rows; {decoded.valid_share:.1%} of them were valid. This error's .rows has "
                "those rows. For the rest, call again with more shots=, or fit a circuit for "
                "the chip with QuantumSynthesizer(optimize_for=device). invalid='repair' fills "
                "broken shots from the exact model.",
                rows,
            )
        return rows

    def _read(self, first: "Shots") -> tuple[np.ndarray, Decoding]:
        """Return the shots of the model's circuit, and what is to be done to them."""
        request, bits, misread = self._request, first.bits[0], None
        if self._calibrated:
            (bits,), calibration = self._calibrated.split(first.bits)
            misread = self._calibrated.readout_errors(calibration)
        elif isinstance(request.readout_mitigation, np.ndarray):
            misread = request.readout_mitigation
        elif request.invalid != "drop":
            misread = self._device.readout_errors(self._model.program())
        return bits, Decoding(request.invalid, request.restore, misread, request.mitigates)

    def _choose(
        self, bits: np.ndarray, how: Decoding, rng: np.random.Generator
    ) -> tuple[DecodedShots, np.ndarray, tuple[int, int]]:
        """Return the decoded shots, those to keep, and the rows found and needed where scarcest."""
        decoded = DecodedShots.of(self._model, bits, how, rng)
        order = np.arange(len(decoded.shots))
        if self._request.invalid == "auto":  # repaired shots only where valid ones run out
            order = np.argsort(~decoded.valid[decoded.shots], kind="stable")
        kept, filled = np.zeros(len(order), bool), []
        for wanted, count in self._quotas:
            own = order[(~kept & wanted.holds(decoded.raw))[order]][:count]
            kept[own] = True
            filled.append((len(own), count))
        # The first shots to fill each quota would put the common rows first.
        chosen = np.flatnonzero(kept) if len(filled) == 1 else rng.permutation(np.flatnonzero(kept))
        return decoded, chosen, min(filled, key=lambda pair: pair[0] / pair[1])
