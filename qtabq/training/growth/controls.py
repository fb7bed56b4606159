"""The conditions on one register that a rotation can be controlled by."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import entr

from qtabq.ansatz import Control, Register

_LEAST_ROWS = 3


@dataclass(frozen=True)
class Atom:
    """Controls (on positions within the register) that hold on its levels `low` to `high`.

    If `outside`, they hold on all the other levels instead.
    """

    controls: tuple[Control, ...]
    low: int
    high: int
    outside: bool = False


@dataclass(frozen=True, eq=False)
class Variable:
    """A register's column of the training rows: row i has the value `codes[levels[i]]`."""

    register: Register
    codes: np.ndarray
    levels: np.ndarray
    atoms: tuple[Atom, ...]

    @classmethod
    def of(cls, register: Register, values: np.ndarray) -> "Variable":
        counts = np.bincount(values)
        codes = np.flatnonzero(counts)
        levels = (counts.astype(bool).cumsum() - 1)[values].astype(np.uint32)
        if register.one_hot:
            atoms = [
                Atom(((int(code), value),), level, level + 1, outside=not value)
                for level, code in enumerate(codes)
                for value in (1, 0)
            ]
        else:
            atoms = [
                Atom(prefix_controls(codes, register.size, depth, low, high), low, high)
                for depth in range(1, register.size + 1)
                for low, high in branches(codes, register.size, depth)
            ]
        usable = {
            (atom.low, atom.high, atom.outside): atom
            for atom in reversed(atoms)
            if atom.controls and counts[codes[atom.low : atom.high]].sum() >= _LEAST_ROWS
        }
        return cls(register, codes, levels, tuple(usable.values())[::-1])

    @property
    def entropy(self) -> float:
        return float(entr(np.bincount(self.levels) / len(self.levels)).sum())


def branches(codes: np.ndarray, size: int, depth: int) -> list[tuple[int, int]]:
    """The ranges of ascending `codes` that agree in their first `depth` bits."""
    edges = np.flatnonzero(np.diff(codes >> (size - depth), prepend=-1, append=-1)).tolist()
    return list(pairwise(edges))


def prefix_controls(
    codes: np.ndarray, size: int, depth: int, low: int, high: int
) -> tuple[Control, ...]:
    """The fewest of the first `depth` bits that tell codes `low` to `high` from the others."""
    code, mask = int(codes[low]), (1 << size) - (1 << size - depth)
    for position in range(depth):
        fewer = mask & ~(1 << size - 1 - position)
        if np.count_nonzero((codes ^ code) & fewer == 0) == high - low:
            mask = fewer
    places = ((position, size - 1 - position) for position in range(depth))
    return tuple((position, code >> shift & 1) for position, shift in places if mask >> shift & 1)
