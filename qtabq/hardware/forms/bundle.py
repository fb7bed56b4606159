"""Several programs as the rows of one request, which is priced, sent and resumed as a whole."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from qiskit.transpiler import Target

from qtabq.circuits.template import Program
from qtabq.hardware.forms.protocol import Form
from qtabq.noise.aer import AnyNoise
from qtabq.noise.chip import Chip
from qtabq.storage import fingerprint


class BundleMember(NamedTuple):
    """A program at one row of `angles`, which fills so many `rows` of a request."""

    program: Program
    angles: np.ndarray
    rows: int


@dataclass(frozen=True, eq=False)
class Bundle:
    """Programs that measure equally many bits. Run it as ``device.run(bundle, bundle.angles)``.

    IBM gives all the circuits of a job equal shots, so a member gets more by filling more rows.
    """

    members: Sequence[BundleMember]

    @property
    def angles(self) -> np.ndarray:
        """A column with the number of each row's member."""
        return np.repeat(np.arange(len(self.members)), [m.rows for m in self.members])[:, None]

    def split(self, bits: np.ndarray) -> list[np.ndarray]:
        """Return each member's shots, as (shots, bits)."""
        parts = np.split(bits, np.cumsum([member.rows for member in self.members])[:-1])
        return [part.reshape(-1, bits.shape[-1]) for part in parts]


class BundleForm:
    """See `Form` for the methods. Those that describe one circuit describe the first member."""

    def __init__(
        self, bundle: Bundle, bind: Callable[[Program, np.ndarray], tuple[Form, np.ndarray]]
    ) -> None:
        self._bound = [bind(member.program, member.angles) for member in bundle.members]
        forms = [form for form, _ in self._bound]
        self.key = fingerprint([[form.key, row.round(9) + 0.0] for form, row in self._bound])
        self.duration = max(form.duration for form in forms)
        self.rows_per_job = min(form.rows_per_job for form in forms)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # a copy asks before it has any members
            raise AttributeError(name)
        return getattr(self._bound[0][0], name)

    def values(self, angles: np.ndarray) -> np.ndarray:
        return angles

    def pubs(self, values: np.ndarray, shots: int) -> list[tuple]:
        found = []
        for form, row, count in self._runs(values):
            # Rows without parameters would go as one long row, with more shots than the others.
            own = np.repeat(row, count, axis=0)
            found += form.pubs(own, shots) if row.size else form.pubs(row, shots) * count
        return found

    def check(self, target: Target, values: np.ndarray) -> None:
        for form, row in self._bound:
            form.check(target, row)

    def dead_sites(self, chip: Chip) -> list[tuple[str, tuple[int, ...]]]:
        return [site for form, _ in self._bound for site in form.dead_sites(chip)]

    def under(self, noise: AnyNoise) -> "BundleForm":
        other = copy.copy(self)
        other._bound = [(form.under(noise), row) for form, row in self._bound]
        return other

    def sample(self, values: np.ndarray, shots: int, rng: np.random.Generator) -> np.ndarray:
        parts = [form.sample(row, count * shots, rng)[0] for form, row, count in self._runs(values)]
        return np.concatenate(parts).reshape(len(values), shots, -1)

    def simulation_seconds(self, values: np.ndarray, shots: int) -> float:
        runs = self._runs(values)
        return sum(form.simulation_seconds(row, count * shots) for form, row, count in runs)

    def _runs(self, values: np.ndarray) -> Iterator[tuple[Form, np.ndarray, int]]:
        for number, rows in groupby(values[:, 0].astype(int).tolist()):
            form, row = self._bound[number]
            yield form, row, len(list(rows))
