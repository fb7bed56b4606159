"""What a device hands back."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np


@dataclass(frozen=True, eq=False)
class Shots:
    """The result of `Device.run`.

    Attributes
    ----------
    bits : numpy.ndarray
        Booleans of shape (rows, shots, bits), with bit 0 first.
    backend : str
        The device's name.
    job_ids : tuple of str
        The jobs that the shots came from; none on qtabq's own simulator.
    billed_seconds, billed_resource_units : float or None
        The QPU time and the bill that IBM has reported for those jobs, if it has.
    calibration_date : str or None
        When IBM had last calibrated the chip as the jobs were sent, in ISO form.

    Examples
    --------
    >>> from qtabq import Ansatz, Device
    >>> Device("aer").run(Ansatz.layered("n1"), [[0.0], [1.0]], shots=5).bits.shape
    (2, 5, 1)
    """

    bits: np.ndarray = field(repr=False)
    backend: str
    job_ids: tuple[str, ...] = ()
    billed_seconds: float | None = None
    billed_resource_units: float | None = None
    calibration_date: str | None = None


class Job(Protocol):
    """A submitted request."""

    @property
    def job_ids(self) -> tuple[str, ...]:
        """The service's jobs; none on a simulator."""
        ...

    def done(self) -> bool:
        """Say whether `result` would return, or raise, without waiting."""
        ...

    def result(self, *, timeout: float | None = None) -> Shots:
        """Wait for the shots, for at most `timeout` seconds."""
        ...


@dataclass(frozen=True)
class FinishedJob:
    """A request that was answered on the spot."""

    shots: Shots

    @property
    def job_ids(self) -> tuple[str, ...]:
        return self.shots.job_ids

    def done(self) -> bool:
        return True

    def result(self, *, timeout: float | None = None) -> Shots:
        return self.shots


@dataclass(frozen=True)
class DecodedJob:
    """A job whose measured bits are turned into the program's by `decode`."""

    readings: Job
    decode: Callable[[np.ndarray], np.ndarray]

    def __repr__(self) -> str:
        return repr(self.readings)

    @property
    def job_ids(self) -> tuple[str, ...]:
        return self.readings.job_ids

    def done(self) -> bool:
        return self.readings.done()

    def result(self, *, timeout: float | None = None) -> Shots:
        shots = self.readings.result(timeout=timeout)
        return replace(shots, bits=self.decode(shots.bits))
