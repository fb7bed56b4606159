"""Cut a request into jobs that IBM's service accepts, and say what each should cost."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

# Each is a margin under the service's own: 10 million executions, 3 hours, and 50 MB of input.
MAX_EXECUTIONS = 9_000_000
MAX_JOB_SECONDS = 5_000
MAX_VALUES = 3_000_000
# IBM allows a job 26.8 million control instructions a qubit. The margin is for the pulses that the
# service adds, to twirl and decouple.
MAX_INSTRUCTIONS = 20_000_000
# As IBM's validation counts them. Any other gate counts as a two-qubit one does.
_INSTRUCTIONS = {"barrier": 0, "rz": 1, "delay": 1, "sx": 2, "x": 2, "measure": 10, "reset": 17}
_GATE_INSTRUCTIONS, _START_INSTRUCTIONS = 5, 50

TWIRL_SHOTS = 64  # twirling rounds shots up to whole randomisations
JOB_SECONDS = 2.0  # IBM's estimate for loading a job
SHOT_OVERHEAD = 100e-6  # brings a short circuit to IBM's rule of thumb, 0.35 ms a shot


class Bill(NamedTuple):
    """What IBM reports for jobs, in each of its two measures. None means that it has not said."""

    qpu_seconds: float | None
    resource_units: float | None

    @classmethod
    def total(cls, bills: Iterable["Bill"]) -> "Bill":
        """Add up one bill or more. A measure that one of them lacks is unknown."""
        return cls(*(None if None in own else float(sum(own)) for own in zip(*bills, strict=True)))


class Piece(NamedTuple):
    """One job: `shots` shots of each row from `start` up to `stop`."""

    start: int
    stop: int
    shots: int
    seconds: int


@dataclass(frozen=True)
class Tariff:
    """What one circuit costs: the seconds of a shot, repetition delay included."""

    shot_seconds: float
    rows_per_job: int
    twirled: bool = False

    def split(self, rows: int, shots: int) -> list[Piece]:
        each = self.shot_seconds + SHOT_OVERHEAD
        executions = max(1, min(MAX_EXECUTIONS, int(MAX_JOB_SECONDS / each)))
        height = max(1, min(executions // self._billed(shots), self.rows_per_job))
        pieces = []
        for start in range(0, rows, height):
            stop = min(start + height, rows)
            for done in range(0, shots, executions):
                count = min(executions, shots - done)
                seconds = math.ceil(JOB_SECONDS + (stop - start) * self._billed(count) * each)
                pieces.append(Piece(start, stop, count, seconds))
        return pieces

    def price(self, rows: int, shots: int) -> int:
        return sum(piece.seconds for piece in self.split(rows, shots))

    def _billed(self, shots: int) -> int:
        return math.ceil(shots / TWIRL_SHOTS) * TWIRL_SHOTS if self.twirled else shots


def most_instructions(counts: Iterable[tuple[str, tuple[int, ...], int]]) -> int:
    """Return the busiest qubit's control instructions, from each step's name, qubits and count."""
    totals: Counter[int] = Counter()
    for name, qubits, count in counts:
        totals.update(dict.fromkeys(qubits, count * _INSTRUCTIONS.get(name, _GATE_INSTRUCTIONS)))
    return _START_INSTRUCTIONS + max(totals.values())
