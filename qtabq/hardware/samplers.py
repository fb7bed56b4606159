"""Run on a Sampler that the user passes, and that spends no IBM time."""

import copy
import math

import numpy as np
from qiskit import QuantumCircuit
from qiskit.primitives import BaseSamplerV2, SamplerPubResult
from qiskit.providers import BackendV2

_AER_ROW_STRIDE = 2113  # Aer seeds shot i of row r with seed + 2113 r + i


def backend_of(sampler: BaseSamplerV2) -> BackendV2 | None:
    backend = getattr(sampler, "backend", None) or getattr(sampler, "_backend", None)
    return backend() if callable(backend) else backend


def read_bits(result: SamplerPubResult, rows: int, shots: int) -> np.ndarray:
    """Return (rows, shots, clbits). Twirling rounds shots up; the extra ones are dropped evenly."""
    bits = result.data.meas.to_bool_array(order="little")
    bits = bits.reshape(rows, -1, bits.shape[-1])
    if bits.shape[1] < shots:
        raise RuntimeError(f"Asked the sampler for {shots} shots and got {bits.shape[1]}.")
    return bits[:, np.arange(shots) * bits.shape[1] // shots]


def as_pub(circuit: QuantumCircuit, values: np.ndarray, shots: int) -> tuple:
    """Return a PUB. Rows without parameters are all alike, and go as one long row."""
    return (circuit, values, shots) if values.shape[1] else (circuit, None, shots * len(values))


def run_sampler(
    sampler: BaseSamplerV2,
    circuit: QuantumCircuit,
    values: np.ndarray,
    shots: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return bits (rows, shots, clbits) and job ids."""
    backend = backend_of(sampler)
    noisy_aer = getattr(getattr(backend, "options", None), "noise_model", None) is not None
    overlaps = len(values) > 1 and (noisy_aer or type(backend).__name__.startswith("Fake"))
    calls = math.ceil(shots / _AER_ROW_STRIDE) if overlaps else 1
    counts = [shots // calls + (i < shots % calls) for i in range(calls)]
    jobs = [_reseeded(sampler, rng).run([as_pub(circuit, values, count)]) for count in counts]
    bits = [read_bits(j.result()[0], len(values), n) for j, n in zip(jobs, counts, strict=True)]
    return np.concatenate(bits, axis=1), tuple(job.job_id() for job in jobs)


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
