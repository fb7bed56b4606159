"""Cut a request into jobs that IBM's service accepts, and say what each should cost."""

import math
from dataclasses import dataclass
from typing import NamedTuple

# Each is a margin under the service's own: 10 million executions, 3 hours, and 50 MB of input.
MAX_EXECUTIONS = 9_000_000
MAX_JOB_SECONDS = 5_000
MAX_VALUES = 3_000_000

TWIRL_SHOTS = 64  # twirling rounds shots up to whole randomisations
JOB_SECONDS = 2.0  # IBM's estimate for loading a job
SHOT_OVERHEAD = 100e-6  # brings a short circuit to IBM's rule of thumb, 0.35 ms a shot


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
