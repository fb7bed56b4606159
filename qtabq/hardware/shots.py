"""What a device hands back."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np


@dataclass(frozen=True, eq=False)
class Shots:
    """Measured bits, as Booleans of shape (rows, shots, clbits) with clbit 0 first."""

    bits: np.ndarray = field(repr=False)
    backend: str
    job_ids: tuple[str, ...] = ()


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
