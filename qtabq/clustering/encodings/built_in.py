"""The angle, amplitude and hybrid encodings, the overlaps of their states, and distances."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from scipy.spatial.distance import cdist

from qtabq.arguments import positive_number
from qtabq.jit import compiled
from qtabq.storage import storable

_BLOCK = 256  # rows, of which a few lines of doubles fit a core's first cache
# Taylor terms of sin(pi x / 2), highest first: exact to rounding on [-1, 1].
_SINE = tuple(
    (-1) ** k * (math.pi / 2) ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(10, -1, -1)
)

vectorised: Callable[[Callable[..., Any]], Any] = compiled(
    error_model="numpy", fastmath={"contract"}
)


ENCODINGS = ("angle", "amplitude", "hybrid")
STATISTICS = ("kurtosis", "skewness", "spread")
MAX_BANDWIDTH = 100  # 31 qubits a column, and a fidelity that is gone after 1% of its range


DISTANCES = ("bures", "trace", "weighted")
FULL_OVERLAP = 1 - 1e-14  # overlaps above this differ by rounding alone, so they count as 1


@vectorised
def _quarter_sine(x: float) -> float:
    """Return sin(pi x / 2). Unlike math.sin it vectorises, and is exactly 0 where it should be."""
    total = 0.0
    for term in _SINE:
        total = total * (x * x) + term
    return total * x


@vectorised
def _product_overlaps(
    rows: np.ndarray,
    columns: np.ndarray,
    rates: np.ndarray,
    offset: float,
    cosines: np.ndarray,
    sines: np.ndarray,
    out: np.ndarray,
) -> None:
    """Multiply `out` (centres, rows) by the overlap of one RY qubit for each of `columns`.

    A row's qubit turns by pi times its rate times the column's value, plus pi times `offset`.
    """
    cosine, sine = np.empty(_BLOCK), np.empty(_BLOCK)
    for start in range(0, len(rows), _BLOCK):
        block = rows[start : start + _BLOCK]
        for qubit in range(len(columns)):
            column = block[:, columns[qubit]]
            for i in range(len(block)):
                sine[i] = column[i]
            for i in range(len(block)):
                turn = rates[qubit] * sine[i] + offset
                turn -= 2 * np.rint(turn / 2)
                cosine[i], sine[i] = _quarter_sine(1 - abs(turn)), _quarter_sine(turn)
            for centre in range(len(out)):
                a, b, line = cosines[centre, qubit], sines[centre, qubit], out[centre, start:]
                for i in range(len(block)):
                    line[i] *= abs(a * cosine[i] + b * sine[i])


@vectorised
def _amplitude_overlaps(
    rows: np.ndarray, columns: np.ndarray, states: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out` (centres, rows) with the overlap of the normalised `columns` and `states`."""
    side, norms, dots = np.empty((len(columns), _BLOCK)), np.empty(_BLOCK), np.empty(_BLOCK)
    for start in range(0, len(rows), _BLOCK):
        block = rows[start : start + _BLOCK]
        for i in range(len(block)):
            norm = 0.0
            for j in range(len(columns)):
                side[j, i] = block[i, columns[j]]
                norm += side[j, i] * side[j, i]
            if norm == 0:
                norm = len(columns)
                for j in range(len(columns)):
                    side[j, i] = 1.0
            norms[i] = 1 / math.sqrt(norm)
        for centre in range(len(out)):
            for i in range(len(block)):
                dots[i] = 0.0
            for j in range(len(columns)):
                amplitude, values = states[centre, j], side[j]
                for i in range(len(block)):
                    dots[i] += amplitude * values[i]
            line = out[centre, start:]
            for i in range(len(block)):
                line[i] = abs(dots[i]) * norms[i]


class OverlapSource(Protocol):
    """An `Encoding`, a feature map or a user's kernel."""

    def overlaps(self, rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
        """Return |<centre|row>|, the square root of the fidelity, as (centres, rows)."""
        ...


@storable
@dataclass(frozen=True)
class Encoding:
    """A product state: the `amplitude` columns on the first qubits, then a qubit per `angle` one.

    The amplitude columns are normalised and padded with zeros to a power of two; if all are zero
    they get equal amplitudes. An angle column x is RY(pi b x) for a `bandwidth` b up to 1, and
    several qubits above that (see `rates`). With `shift`, a row is RY(pi (x + 1) / 2) and a
    centre RY(pi c / 2), which is the paper's Eq. 5.

    >>> Encoding(angle=(0,)).overlaps(np.array([[0.0], [0.5], [1.0]]), np.array([[0.0]])).round(3)
    array([[1.   , 0.707, 0.   ]])
    """

    amplitude: tuple[int, ...] = ()
    angle: tuple[int, ...] = ()
    shift: bool = False
    bandwidth: float = 1.0

    can_simulate = True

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
        return self.amplitude_qubits + len(self.angle) * len(self.rates)

    @cached_property
    def rates(self) -> np.ndarray:
        """The turn of each of an angle column's qubits, in units of pi, per unit of the column.

        One qubit that turned by more than pi would give far values the same state. Qubits that
        turn at rates 1, 2, 3 and so on do not, and the squares of their rates add up.
        """
        steps = np.ones(1)
        while steps @ steps < self.bandwidth**2:
            steps = np.arange(1.0, len(steps) + 2)
        return steps * self.bandwidth / np.sqrt(steps @ steps) / (2 if self.shift else 1)

    def amplitudes(self, rows: np.ndarray) -> np.ndarray:
        """Return the state of the amplitude qubits, as (rows, 2 ** amplitude_qubits)."""
        values = rows[:, self.amplitude]
        values = np.where(np.square(values).any(axis=1, keepdims=True), values, 1.0)
        states = np.zeros((len(rows), 2**self.amplitude_qubits))
        states[:, : values.shape[1]] = values / np.sqrt(np.square(values).sum(1, keepdims=True))
        return states

    def turns(self, rows: np.ndarray, *, centres: bool = False) -> np.ndarray:
        """Return the RY angle of each angle qubit, in units of pi."""
        # A column at a time, as NumPy is slow over a short last axis.
        turns = (rows.T[self.angle, None] * self.rates[:, None]).reshape(-1, len(rows)).T
        return turns + 0.5 if self.shift and not centres else turns

    def overlaps(self, rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
        """Return |<centre|row>|, the square root of the fidelity, as (centres, rows)."""
        out = np.ones((len(centres), len(rows)))
        if self.amplitude:
            _amplitude_overlaps(rows, np.array(self.amplitude), self.amplitudes(centres), out)
        if self.angle:
            turns = np.ascontiguousarray(self.turns(centres, centres=True))
            # Through the sine, because cos(pi / 2) is not exactly zero.
            cosines, sines = np.sin(np.pi / 2 * (1 - turns)), np.sin(np.pi / 2 * turns)
            columns = np.repeat(self.angle, len(self.rates))
            rates = np.tile(self.rates, len(self.angle))
            _product_overlaps(rows, columns, rates, self.shift / 2, cosines, sines, out)
        return out


def check_bandwidth(bandwidth: object) -> float:
    if (checked := positive_number("bandwidth", bandwidth)) > MAX_BANDWIDTH:
        raise ValueError(f"bandwidth must be at most {MAX_BANDWIDTH}; got {bandwidth}.")
    return checked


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


def squared_distances(
    distance: str, overlaps: np.ndarray, rows: np.ndarray, centres: np.ndarray
) -> np.ndarray:
    """Return one of `DISTANCES`, squared, from the square roots of fidelities (centres, rows)."""
    overlaps = np.where(overlaps < FULL_OVERLAP, overlaps, 1)
    if distance == "trace":
        return 1 - overlaps * overlaps
    bures = 2 - 2 * overlaps
    return 4 * bures * cdist(centres, rows, "sqeuclidean") if distance == "weighted" else bures
