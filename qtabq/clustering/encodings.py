"""How a scaled row becomes a quantum state, and the overlap of two such states."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qtabq.clustering._loops import amplitude_overlaps, product_overlaps

ENCODINGS = ("angle", "amplitude", "hybrid")
STATISTICS = ("kurtosis", "skewness", "spread")


@dataclass(frozen=True)
class Encoding:
    """A product state: the `amplitude` columns on the first qubits, then a qubit per `angle` one.

    The amplitude columns are normalised and padded with zeros to a power of two; if all are zero
    they get equal amplitudes. An angle column x is RY(pi x). With `shift`, a row is
    RY(pi (x + 1) / 2) and a centre RY(pi c / 2), which is the paper's Eq. 5.

    >>> Encoding(angle=(0,)).overlaps(np.array([[0.0], [0.5], [1.0]]), np.array([[0.0]])).round(3)
    array([[1.   , 0.707, 0.   ]])
    """

    amplitude: tuple[int, ...] = ()
    angle: tuple[int, ...] = ()
    shift: bool = False

    @classmethod
    def named(
        cls, name: str, columns: Sequence[int], *, pair: Sequence[int] = (), shift: bool = False
    ) -> "Encoding":
        """Return one of `ENCODINGS` on `columns`. The hybrid one puts `pair` on a single qubit."""
        if name not in ENCODINGS:
            raise ValueError(f"encoding must be one of {ENCODINGS}; got {name!r}.")
        columns, pair = [int(c) for c in columns], [int(c) for c in pair]
        if name != "angle" and len(columns) < 2:
            raise ValueError(f"The {name} encoding needs 2 features or more; got {len(columns)}.")
        if name == "hybrid" and not len(pair) == len(set(pair) & set(columns)) == 2:
            raise ValueError(f"pair must be two different positions out of {columns}; got {pair}.")
        amplitude = {"angle": [], "amplitude": columns, "hybrid": pair}[name]
        return cls(tuple(amplitude), tuple(c for c in columns if c not in amplitude), shift)

    @property
    def amplitude_qubits(self) -> int:
        return max(len(self.amplitude) - 1, 0).bit_length()

    @property
    def num_qubits(self) -> int:
        return self.amplitude_qubits + len(self.angle)

    def amplitudes(self, rows: np.ndarray) -> np.ndarray:
        """Return the state of the amplitude qubits, as (rows, 2 ** amplitude_qubits)."""
        values = rows[:, self.amplitude]
        values = np.where(np.square(values).any(axis=1, keepdims=True), values, 1.0)
        states = np.zeros((len(rows), 2**self.amplitude_qubits))
        states[:, : values.shape[1]] = values / np.sqrt(np.square(values).sum(1, keepdims=True))
        return states

    def turns(self, rows: np.ndarray, *, centres: bool = False) -> np.ndarray:
        """Return the RY angle of each angle qubit, in units of pi."""
        values = rows[:, self.angle]
        return (values + (not centres)) / 2 if self.shift else values

    def overlaps(self, rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
        """Return |<centre|row>|, the square root of the fidelity, as (centres, rows)."""
        out = np.ones((len(centres), len(rows)))
        if self.amplitude:
            amplitude_overlaps(rows, np.array(self.amplitude), self.amplitudes(centres), out)
        if self.angle:
            turns = np.ascontiguousarray(self.turns(centres, centres=True))
            # Through the sine, because cos(pi / 2) is not exactly zero.
            cosines, sines = np.sin(np.pi / 2 * (1 - turns)), np.sin(np.pi / 2 * turns)
            product_overlaps(rows, np.array(self.angle), self.shift, cosines, sines, out)
        return out


def leading_pair(
    rows: np.ndarray, weights: np.ndarray, columns: np.ndarray, statistic: str, order: str
) -> np.ndarray:
    """Return the first two of `columns` when sorted by one of `STATISTICS`."""
    shares = weights / weights.sum()
    centred = rows - np.einsum("i,ij->j", shares, rows)
    squares = centred * centred
    variances = np.einsum("i,ij->j", shares, squares)[columns]
    values = variances
    if statistic != "spread":
        other, power = (squares, 2) if statistic == "kurtosis" else (centred, 1.5)
        values = np.einsum("i,ij,ij->j", shares, squares, other)[columns] / variances**power
    return columns[np.argsort(-values if order == "descending" else values, kind="stable")[:2]]
