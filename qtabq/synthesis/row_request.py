"""What a user asks of a device, and the shots that it should take."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from qtabq.arguments import RandomState, boolean, random_generator, whole_number
from qtabq.mitigation.invalid_shots import check_policy, drops
from qtabq.mitigation.requests import with_calibration

_PESSIMISM = 1.5  # enough shots for a chip with half as much noise again as its calibration says
_LEAST_VALID_SHARE = 1e-4  # a forecast cannot tell a smaller one from none
_LEAST_CALIBRATED_SHOTS = 4096  # with their calibration, as long as IBM takes to load any job


@dataclass(frozen=True)
class RowRequest:
    """The arguments of `Synthesizer.submit`, checked. Readout errors have been read already."""

    n: int
    conditions: Any
    max_tries: int | None
    invalid: str
    restore: bool
    readout_mitigation: bool | np.ndarray
    shots: int | None
    keep_shots: bool
    allow_noisy: bool
    random_state: RandomState

    def __post_init__(self) -> None:
        check_policy(self.invalid)
        random_generator(self.random_state)
        boolean("keep_shots", self.keep_shots)
        boolean("allow_noisy", self.allow_noisy)
        if self.max_tries is not None:
            whole_number("max_tries", self.max_tries)
        if self.shots is not None:
            least = with_calibration(self.n) if self.calibrates else self.n
            whole_number("shots", self.shots, least=least)

    @property
    def most_shots(self) -> int:
        # By default: a valid share of 1%, and room for a few rows under a rare condition.
        return self.shots or self.max_tries or 100 * self.n + 100_000

    @property
    def mitigates(self) -> bool:
        return self.readout_mitigation is not False

    @property
    def calibrates(self) -> bool:
        return self.readout_mitigation is True


def planned_shots(n: int, invalid: str, valid_share: float, hit_rate: float = 1.0) -> int:
    """The shots to pay for, where `valid_share` of them are predicted to be valid."""
    if drops(invalid, valid_share):
        hit_rate *= max(valid_share, _LEAST_VALID_SHARE) ** _PESSIMISM
    return shots_for(n, hit_rate)


def request_size(shots: int, calibrate: bool) -> int:
    """The shots to take in all, where the model's circuit needs `shots`."""
    return with_calibration(max(shots, _LEAST_CALIBRATED_SHOTS)) if calibrate else shots


def shots_for(rows: int, rate: float) -> int:
    """Enough shots for `rows` hits, by three standard deviations."""
    return math.ceil((rows + 3 * math.sqrt(rows * (1 - rate))) / rate)
