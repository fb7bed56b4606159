"""What takes a device's shots: the simulator, or a user's Sampler. IBM's runner is in `ibm`."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from qiskit.primitives import BaseSamplerV2, SamplerPubResult
from qiskit.providers import BackendV2

from qtabq.arguments import RandomState
from qtabq.hardware.compiling.profiles import Profile
from qtabq.hardware.forms.protocol import Form
from qtabq.hardware.pricing import Bill, Tariff
from qtabq.hardware.shots import FinishedJob, Job, Shots
from qtabq.noise.chip import Chip

_AER_ROW_STRIDE = 2113  # Aer seeds shot i of row r with seed + 2113 r + i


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

    def check_budget(self, prices: dict[str, float]) -> None:
        """Refuse a plan, given as a price for each form's key, that costs more than is left."""
        return

    def paid_shots(
        self, form: Form, values: np.ndarray, since: Sequence[str], until: Sequence[str]
    ) -> list[Shots]:
        """Return the readings of this very circuit from the jobs between two sets of job ids."""
        return []

    def dry_run(self, form: Form, values: np.ndarray, shots: int) -> Bill:
        raise ValueError(
            f"Only IBM's service has dry runs, and {self.name} is simulated. Use estimate_seconds."
        )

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


def backend_of(sampler: BaseSamplerV2) -> BackendV2 | None:
    backend = getattr(sampler, "backend", None) or getattr(sampler, "_backend", None)
    return backend() if callable(backend) else backend


def own_noise(backend: Any) -> Any:
    """Return the noise model of an Aer backend, or None."""
    return getattr(getattr(backend, "options", None), "noise_model", None)


def read_bits(result: Iterable[SamplerPubResult], rows: int, shots: int) -> np.ndarray:
    """Return (rows, shots, clbits). Twirling rounds shots up; the extra ones are dropped evenly."""
    parts = [each.data.meas.to_bool_array(order="little") for each in result]
    width = parts[0].shape[-1]
    bits = np.concatenate([part.reshape(-1, width) for part in parts]).reshape(rows, -1, width)
    if bits.shape[1] < shots:
        raise RuntimeError(f"Asked the sampler for {shots} shots and got {bits.shape[1]}.")
    return bits[:, np.arange(shots) * bits.shape[1] // shots]


class SamplerRunner(Simulator):
    """Compiles for a chip, and leaves the shots to the user's Sampler."""

    uses_sampler = True

    def __init__(self, sampler: BaseSamplerV2, name: str, chip: Chip, profile: Profile) -> None:
        super().__init__(name, chip, profile)
        self._sampler = sampler

    def start(
        self, form: Form, values: np.ndarray, shots: int, seed: RandomState, *, wait: bool
    ) -> Job:
        form.check_noise()
        backend, rng = backend_of(self._sampler), np.random.default_rng(seed)
        noisy = own_noise(backend) is not None or type(backend).__name__.startswith("Fake")
        calls = math.ceil(shots / _AER_ROW_STRIDE) if noisy and len(values) > 1 else 1
        job_ids, parts = [], []
        for count in (shots // calls + (i < shots % calls) for i in range(calls)):
            # A call for each PUB, as Aer and Runtime's local mode give one seed to all of a call's.
            jobs = [_reseeded(self._sampler, rng).run([pub]) for pub in form.pubs(values, count)]
            job_ids += [job.job_id() for job in jobs]
            parts.append(read_bits([job.result()[0] for job in jobs], len(values), count))
        return FinishedJob(Shots(np.concatenate(parts, axis=1), self.name, tuple(job_ids)))


def _reseeded(sampler: BaseSamplerV2, rng: np.random.Generator) -> BaseSamplerV2:
    """Copy a sampler with a new seed: a seeded one would repeat itself on every call."""
    fresh, seed = copy.copy(sampler), int(rng.integers(1 << 31))
    options = getattr(sampler, "options", None)
    if hasattr(sampler, "_seed"):  # Aer's takes an integer; Qiskit's would give it to every row
        fresh._seed = seed if hasattr(sampler, "_backend") else rng
    elif hasattr(options, "seed_simulator"):
        fresh._options = copy.copy(options)
        fresh._options.seed_simulator = seed
    elif hasattr(options, "simulator"):
        fresh.options = copy.deepcopy(options)
        fresh.options.simulator.seed_simulator = seed
    return fresh
