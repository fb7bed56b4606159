"""What takes a device's shots. The simulator is here; a Sampler and IBM have their own files."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from qtabq.arguments import RandomState
from qtabq.hardware.chip import Chip
from qtabq.hardware.compiling.profiles import Profile
from qtabq.hardware.form import Form
from qtabq.hardware.pricing import Tariff
from qtabq.hardware.shots import FinishedJob, Job, Shots


class Runner(ABC):
    """The interface between `Device` and whatever takes the shots."""

    name: str
    spends_qpu_time = False
    uses_sampler = False
    own_options: dict[str, Any] | None = None  # of the user's Sampler for IBM's hardware

    @property
    @abstractmethod
    def chip(self) -> Chip: ...

    @property
    @abstractmethod
    def profile(self) -> Profile: ...

    @abstractmethod
    def start(
        self, form: Form, values: np.ndarray, shots: int, seed: RandomState, *, wait: bool
    ) -> Job:
        """Return a job whose bits are the form's readings."""

    def tariff(self, form: Form) -> Tariff:
        twirled = self.profile.twirling.gates or self.profile.twirling.measure
        return Tariff(self.chip.rep_delay + form.duration, form.rows_per_job, twirled)

    def check_budget(self, key: str, price: float) -> None:
        """Refuse a plan for the form with this `key` that costs more than is left."""
        return

    def seed(self, random_state: RandomState) -> RandomState:
        return random_state

    def held_open(self) -> AbstractContextManager[None]:
        return nullcontext()

    def inherit(self, earlier: "Runner") -> None:
        """Take over what `Device.replace` cannot pass on as a setting."""
        return


class Simulator(Runner):
    """Simulates a chip on this machine."""

    def __init__(self, name: str, chip: Chip, profile: Profile) -> None:
        self.name, self._chip, self._profile = name, chip, profile

    @property
    def chip(self) -> Chip:
        return self._chip

    @property
    def profile(self) -> Profile:
        return self._profile

    def start(
        self, form: Form, values: np.ndarray, shots: int, seed: RandomState, *, wait: bool
    ) -> Job:
        # Whoever decodes these shots from the same seed must not draw the same numbers again.
        rng = np.random.default_rng(np.random.default_rng(seed).integers(1 << 62))
        readings = form.sample(values, shots, rng)
        return FinishedJob(Shots(readings, self.name))
