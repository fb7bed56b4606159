"""Read shots and distributions in the forms that Qiskit returns them."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

_ROUNDING = 1e-3  # by which printed or single-precision probabilities may miss a sum of 1


def read_shots(
    shots: Any, num_qubits: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return bits (outcomes, qubits), and their probabilities if `shots` is a distribution.

    Strings and indices are in Qiskit's order, with qubit 0 rightmost.
    """
    if hasattr(shots, "to_bool_array"):  # a BitArray
        bits = shots.to_bool_array()[..., ::-1].reshape(-1, shots.num_bits)
    elif isinstance(shots, Mapping):
        bits, amounts = _from_strings(list(shots), num_qubits), np.array(list(shots.values()))
        if amounts.dtype.kind == "f" and not _are_counts(amounts):
            return bits, _probabilities(amounts)
        if (amounts < 0).any():
            raise ValueError(f"Counts must be whole numbers of 0 or more; got {amounts.min()}.")
        bits = bits[rng.permuted(np.repeat(np.arange(len(bits)), amounts.astype(int)))]
    elif len(shots) and isinstance(next(iter(shots)), str):
        bits = _from_strings([shots] if isinstance(shots, str) else list(shots), num_qubits)
    elif (bits := np.asarray(shots)).shape in [(1 << num_qubits,), (1, 1 << num_qubits)]:
        outcomes = np.flatnonzero(bits)
        weights = _probabilities(bits.ravel()[outcomes].astype(float))
        return (outcomes[:, None] >> np.arange(num_qubits) & 1).astype(bool), weights
    if bits.ndim != 2 or bits.shape[1] != num_qubits:
        raise ValueError(
            f"Expected counts, probabilities, bitstrings, a BitArray or bits of shape (shots, "
            f"{num_qubits}); got shape {bits.shape}. Measure this model's own circuit."
        )
    if bits.dtype != bool and not np.isin(bits, (0, 1)).all():
        raise ValueError(f"Bits must be 0 or 1; got {bits[~np.isin(bits, (0, 1))][0]!r}.")
    return bits.astype(bool, copy=False), None


def to_strings(bits: np.ndarray) -> list[str]:
    """Return each shot as a string in Qiskit's order."""
    digits = np.ascontiguousarray(bits[:, ::-1], np.uint8) + ord("0")
    return digits.view(f"S{bits.shape[1]}").ravel().astype(str).tolist()


def _are_counts(amounts: np.ndarray) -> bool:
    return bool((amounts == amounts.round()).all() and amounts.sum() != 1)


def _probabilities(amounts: np.ndarray) -> np.ndarray:
    """Check a distribution. Quasi-probabilities become the nearest true probabilities."""
    if not abs(amounts.sum() - 1) <= _ROUNDING:
        raise ValueError(
            "Counts must be whole numbers, and probabilities must add up to 1; these add up to "
            f"{amounts.sum():.6g}. Divide them by their sum."
        )
    if (amounts >= 0).all():
        return amounts / amounts.sum()
    from qiskit.result import QuasiDistribution

    nearest = QuasiDistribution(dict(enumerate(amounts))).nearest_probability_distribution()
    return np.bincount(list(nearest), list(nearest.values()), len(amounts)) / amounts.sum()


def _from_strings(keys: list[Any], num_qubits: int) -> np.ndarray:
    texts = [
        f"{key:0{num_qubits}b}" if isinstance(key, Integral) else str(key).replace(" ", "")
        for key in keys
    ]
    for text in texts:
        if len(text) != num_qubits or text.strip("01"):
            raise ValueError(
                f"Expected bitstrings of {num_qubits} bits; got {text!r}. "
                "Measure this model's own circuit."
            )
    digits = np.frombuffer("".join(texts).encode(), np.uint8).reshape(-1, num_qubits)
    return digits[:, ::-1] == ord("1")
