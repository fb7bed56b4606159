"""Run on a Sampler that the user passes, and that spends no IBM time."""

import copy
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from qiskit.primitives import BaseSamplerV2, SamplerPubResult
from qiskit.providers import BackendV2

from qtabq.arguments import RandomState
from qtabq.hardware.chip import Chip
from qtabq.hardware.compiling.profiles import Profile
from qtabq.hardware.form import Form
from qtabq.hardware.runner import Simulator
from qtabq.hardware.shots import FinishedJob, Job, Shots

_AER_ROW_STRIDE = 2113  # Aer seeds shot i of row r with seed + 2113 r + i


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
