"""Read shots in the forms that Qiskit returns them."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def read_shots(shots: Any, num_qubits: int, rng: np.random.Generator) -> np.ndarray:
    """Return bits (shots, qubits). Strings are in Qiskit's order, with qubit 0 rightmost."""
    if hasattr(shots, "to_bool_array"):  # a BitArray
        bits = shots.to_bool_array()[..., ::-1].reshape(-1, shots.num_bits)
    elif isinstance(shots, Mapping):
        counts = np.array(list(shots.values()))
        if (counts < 0).any() or (counts != counts.round()).any():
            raise ValueError(f"Counts must be whole numbers of 0 or more; got {counts[:5]}.")
        which = rng.permuted(np.repeat(np.arange(len(counts)), counts.astype(int)))
        bits = _from_strings(list(shots), num_qubits)[which]
    elif len(shots) and isinstance(next(iter(shots)), str):
        bits = _from_strings([shots] if isinstance(shots, str) else list(shots), num_qubits)
    else:
        bits = np.asarray(shots)
    if bits.ndim != 2 or bits.shape[1] != num_qubits:
        raise ValueError(
            f"Expected counts, bitstrings, a BitArray or bits of shape (shots, {num_qubits}); got "
            f"shape {bits.shape}. Measure this model's own circuit."
        )
    if bits.dtype != bool and not np.isin(bits, (0, 1)).all():
        raise ValueError(f"Bits must be 0 or 1; got {bits[~np.isin(bits, (0, 1))][0]!r}.")
    return bits.astype(bool, copy=False)


def _from_strings(keys: list[Any], num_qubits: int) -> np.ndarray:
    texts = [k.replace(" ", "") if isinstance(k, str) else f"{k:0{num_qubits}b}" for k in keys]
    for text in texts:
        if len(text) != num_qubits or text.strip("01"):
            raise ValueError(
                f"Expected bitstrings of {num_qubits} bits; got {text!r}. "
                "Measure this model's own circuit."
            )
    digits = np.frombuffer("".join(texts).encode(), np.uint8).reshape(-1, num_qubits)
    return digits[:, ::-1] == ord("1")
