"""One request for a circuit's shots, its folded copies and the calibration of its readout."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from qtabq.circuits import Program
    from qtabq.hardware import Device
    from qtabq.hardware.forms.bundle import Bundle

# Each of the four calibration circuits fills one row, so together they take a quarter as many
# shots as a circuit. At errors near 1%, that split gives a share the least variance.
_ROWS, _CALIBRATION_ROWS = 16, 4


@dataclass(frozen=True, eq=False)
class MitigatedRequest:
    """A `bundle` of a circuit for each noise factor, and then one for each row of `prepared`."""

    bundle: "Bundle"
    factors: tuple[float, ...]
    prepared: np.ndarray

    @classmethod
    def of(
        cls,
        device: "Device",
        program: "Program",
        angles: np.ndarray,
        *,
        factors: Sequence[float] = (1,),
        calibrate: bool = True,
    ) -> "MitigatedRequest":
        """Plan the request. Its own `factors` are those that folding whole gates can reach."""
        from qtabq.hardware.compiling.derived import Transpiled
        from qtabq.hardware.forms.bundle import Bundle, BundleMember
        from qtabq.hardware.probes import readout_probes

        check_static(device)
        template = program.template(fractional=device.profile.optimization.fractional_gates)
        transpiled = Transpiled(template, device.compile(program), device.layout(program))
        folded = [(program, 1.0) if x == 1 else transpiled.folded(x) for x in factors]
        calibrations = list(readout_probes(transpiled, device.chip.gates)) if calibrate else []
        members = [BundleMember(circuit, angles, _ROWS) for circuit, _ in folded]
        members += [BundleMember(circuit, angles, 1) for circuit, _ in calibrations]
        prepared = np.array([bits for _, bits in calibrations])
        return cls(Bundle(members), tuple(reached for _, reached in folded), prepared)

    def call(self, shots: int) -> tuple["Bundle", np.ndarray, int]:
        """Return the arguments of `Device.run` that take at most `shots` shots in all."""
        rows = self.bundle.angles
        if shots < len(rows):
            raise ValueError(f"These circuits need shots={len(rows)} or more; got {shots}.")
        return self.bundle, rows, shots // len(rows)

    def split(self, bits: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """Return the shots (shots, bits) by factor, and those of the calibration, by circuit."""
        count = len(self.factors)
        return self.bundle.split(bits)[:count], bits[count * _ROWS :]

    def readout_errors(self, calibration: np.ndarray) -> np.ndarray:
        """Return P(read 1 | 0) and P(read 0 | 1) for each bit, as (bits, 2)."""
        from qtabq.hardware.probes import misread_shares

        return misread_shares(self.prepared, calibration)


def with_calibration(shots: int) -> int:
    """Return the size of a request in which one circuit gets at least `shots` shots."""
    return math.ceil(shots / _ROWS) * (_ROWS + _CALIBRATION_ROWS)


def calibration_shots(shots: int) -> int:
    """Return calibration's part of a request of `shots` shots for one circuit."""
    return shots * _CALIBRATION_ROWS // (_ROWS + _CALIBRATION_ROWS)


def check_static(device: "Device") -> None:
    if device.feed_forward:
        raise ValueError(
            "Readout mitigation and gate folding need a static profile, such as 'heron'. Under "
            "feed-forward, a misread bit steers later rotations and cannot be undone afterwards. "
            "That form makes up for readout errors in its angles instead."
        )
