"""The maximum mean discrepancy between two batches: a loss that needs no discriminator."""

import numpy as np

from qtabq.training.adversarial.epoch import Contrast

_PAIRS_AT_ONCE = 1 << 18  # their distances stay in the cache


def mmd_kernel(num_qubits: int) -> np.ndarray:
    """Return the kernel at each Hamming distance: the mean of three Gaussians.

    The narrowest tells single rows apart. The widest grows with the rows, and so keeps a gradient
    when no fake row is near a real one.
    """
    widths = np.geomspace(0.5, max(num_qubits / 4, 0.5), 3)
    return np.exp(-np.arange(num_qubits + 1)[:, None] / widths).mean(axis=1)


def mmd_slopes(rows: Contrast, bits: np.ndarray) -> np.ndarray:
    """Return the derivative of the squared MMD by the fake share of each row of `bits`."""
    kernel, excess = mmd_kernel(bits.shape[1]), 2 * (rows.fake - rows.real)
    ours, theirs = _words(bits), _words(rows.bits)
    slopes, size = np.empty(len(bits)), max(1, _PAIRS_AT_ONCE // len(excess))
    for start in range(0, len(bits), size):
        pairs = zip(ours[:, start : start + size], theirs, strict=True)
        distances = sum(np.bitwise_count(a[:, None] ^ b).astype(np.intp) for a, b in pairs)
        slopes[start : start + size] = kernel.take(distances) @ excess
    return slopes


def _words(bits: np.ndarray) -> np.ndarray:
    """Pack the rows as (words, rows)."""
    packed = np.packbits(np.pad(bits, ((0, 0), (0, -bits.shape[1] % 64))), axis=1)
    return np.ascontiguousarray(np.ascontiguousarray(packed).view(np.uint64).T)
