"""Fidelities from shots: many pairs side by side, corrected for the device's errors."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from qtabq.arguments import RandomState, random_generator
from qtabq.circuits.template import Program
from qtabq.clustering.encodings.built_in import (
    Encoding,
)
from qtabq.clustering.encodings.feature_maps import FeatureMap
from qtabq.clustering.shots.circuits import FeatureMapBlock, OverlapProgram, TreeBlock, pair_angles
from qtabq.storage import added, storable

if TYPE_CHECKING:
    from qtabq.hardware import Device

if TYPE_CHECKING:
    from qtabq.hardware import Device

_QUBITS_IF_UNBOUNDED = 156  # a Heron's, so that noiseless runs compare with noisy ones
_QUBITS_ON_A_SAMPLER = 4  # a user's local Sampler simulates all blocks as one state
_CHIP_SHARE = 0.9  # the rest is slack, with which the layout avoids dead qubits


Call = tuple[int, int]  # rows of angles, shots

DEFAULT_SHOTS = 1024  # as in Qiskit; a fidelity is then right to about 0.02
MAX_BITS_PER_JOB = 2_000_000_000  # each takes a byte of memory
_CALIBRATION_SHOTS = 2048  # gives each place's rates to about 1%
_MIN_CONTRAST = 0.1  # below this, the correction multiplies shot noise more than tenfold
_PROBES = 8  # states over which an entangled block's calibration is averaged


def _pack(
    device: "Device", block: TreeBlock | FeatureMapBlock, wanted: int
) -> tuple[OverlapProgram, "Device"]:
    """Return a program of up to `wanted` copies of `block`, and the device to run it on.

    Left to itself, the transpiler routes a crowded chip's blocks through one another. So each
    block is pinned to a line of qubits of its own, unless the user has pinned a layout.
    """
    from qtabq.hardware.compiling.regions import disjoint_lines

    size, pinned = block.qubits, device.settings.get("layout", ())
    qubits = len(pinned) or device.num_qubits or _QUBITS_IF_UNBOUNDED
    if size > qubits:
        what = "The amplitudes need" if isinstance(block, TreeBlock) else "The feature map needs"
        raise ValueError(
            f"{what} {size} qubits, and {device} has {qubits}. "
            "Use encoding='angle', which fits any device."
        )
    if device.uses_sampler:
        wanted = min(wanted, max(1, _QUBITS_ON_A_SAMPLER // size))
    lines = disjoint_lines(device.chip, device.profile, size) if size > 1 and not pinned else []
    room = len(lines) or int(qubits * (1 if pinned else _CHIP_SHARE)) // size
    program = OverlapProgram(block, max(1, min(room, wanted)), on_lines=bool(lines))
    layout = [*pinned, *(qubit for line in lines for qubit in line)][: size * program.copies]
    return program, device.replace(layout=layout) if layout else device


class FidelityEstimator:
    """Measures the fidelity of up to `pairs` pairs at a time on `device`.

    A fidelity is a product of block fidelities (see `OverlapProgram`), each estimated on its own:
    the chance that 30 qubits all read zero is too small to count. Equal blocks run once, and any
    room left on the chip repeats them. With `correct`, a first job finds what each place on the
    chip reads for equal and for orthogonal states, and later readings are placed on that scale.
    """

    def __init__(
        self,
        encoding: Encoding | FeatureMap,
        device: "Device",
        pairs: int,
        rng: np.random.Generator,
        *,
        correct: bool = True,
    ) -> None:
        self.encoding, self.device, self._rng = encoding, device, rng
        one = OverlapProgram.for_one_pair(encoding)
        self.program, self.placed = _pack(device, one.block, pairs * one.copies)
        self._blocks_per_pair = one.copies
        # The worst tenth stay idle, so a qubit that failed after IBM's calibration ends no fit.
        self._places_used = self.program.copies - correct * (self.program.copies // 10)
        self._probes, self.correct = 1 if one.qubits == 1 else _PROBES, correct
        self._calibration: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None
        self.jobs, self.executions, self.measured_pairs, self.total_error = 0, 0, 0, 0.0
        self.job_ids: list[str] = []

    @property
    def calibration_calls(self) -> list[Call]:
        return [(2 * self._probes, _CALIBRATION_SHOTS // self._probes)] * self.correct

    def rows_for(self, pairs: int) -> int:
        """Return the most rows of angles that `pairs` pairs can take."""
        return math.ceil(pairs * self._blocks_per_pair / self._places_used)

    def pairs_in(self, rows: int) -> int:
        """Return how many pairs are sure to fit in `rows` rows of angles."""
        return rows * self._places_used // self._blocks_per_pair

    def check(self, calls: list[Call]) -> None:
        """Refuse `calls` if one is too large to hold, or if together they overrun the budget."""
        bits = (
            max(rows * shots for rows, shots in calls) * self.program.qubits * self.program.copies
        )
        if bits > MAX_BITS_PER_JOB:
            raise ValueError(
                f"One job would return {bits:,} bits; the limit is {MAX_BITS_PER_JOB:,}. Fit a "
                "sample of the rows on the device and predict the rest, or use fewer shots."
            )
        self.placed.check_budget(self.program, calls)

    def price(self, calls: list[Call]) -> float:
        """Return the QPU seconds that `calls` should take."""
        return self.placed.estimate_seconds(self.program, calls)

    def run(self, program: Program, angles: np.ndarray, shots: int) -> np.ndarray:
        """Run a job, add it to the tally, and return its bits."""
        device = self.placed if program is self.program else self.device
        result = device.run(program, angles, shots, random_state=int(self._rng.integers(2**31)))
        self.executions += len(angles) * shots
        self.jobs += len(result.job_ids) or 1
        self.job_ids += result.job_ids
        return result.bits

    def measure(
        self, rows: np.ndarray, centres: np.ndarray, shots: int, *, executions: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the fidelity of rows[i] with centres[i], and its variance.

        Shots are raised, if need be, to make up `executions`.
        """
        angles = pair_angles(self.encoding, rows, centres)
        distinct, index = np.unique(
            angles.reshape(-1, angles.shape[2]), axis=0, return_inverse=True
        )
        means, variances = self._measure_blocks(distinct, shots, executions)
        # Noise must not decide between centres whose fidelity is really zero.
        means[means < 2 * np.sqrt(variances)] = 0
        means, variances = (values[index].reshape(len(rows), -1) for values in (means, variances))
        fidelities = means.prod(axis=1)
        spread = (means**2 + variances).prod(axis=1) - (means**2).prod(axis=1)
        self._score(rows, centres, fidelities)
        return np.minimum(fidelities, 1), spread

    def matrix(self, rows: np.ndarray, centres: np.ndarray, shots: int) -> np.ndarray:
        """Return the fidelity of every pair, as (centres, rows)."""
        centre, row = np.indices((len(centres), len(rows))).reshape(2, -1)
        return self.measure(rows[row], centres[centre], shots)[0].reshape(len(centres), -1)

    def _measure_blocks(
        self, angles: np.ndarray, shots: int, executions: int
    ) -> tuple[np.ndarray, np.ndarray]:
        places, low, high = self._calibration = self._calibration or self._calibrate()
        count = math.ceil(len(angles) / len(places))
        shots = max(shots, executions // count)
        placed = np.resize(np.arange(len(angles)), (count, len(places)))
        packed = np.zeros((count, self.program.copies, angles.shape[1]))
        packed[:, places] = angles[placed]
        zeros = self._zero_rates(packed, shots)[:, places]
        means = (zeros - low) / (high - low)
        variances = _variance(zeros, shots)
        if self.correct:
            variances += means**2 * _variance(high, _CALIBRATION_SHOTS)
            variances += (1 - means) ** 2 * _variance(low, _CALIBRATION_SHOTS)
            variances /= (high - low) ** 2
        repeats = np.bincount(placed.ravel())
        return (
            np.bincount(placed.ravel(), means.ravel()) / repeats,
            np.bincount(placed.ravel(), variances.ravel()) / repeats**2,
        )

    def _zero_rates(self, packed: np.ndarray, shots: int) -> np.ndarray:
        bits = self.run(self.program, packed.reshape(len(packed), -1), shots)
        blocks = bits.reshape(*bits.shape[:2], self.program.copies, self.program.qubits)
        return 1 - blocks.any(axis=3).mean(axis=1)

    def _calibrate(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the best places, and their rates of all zeros at fidelity 0 and at fidelity 1.

        The probes are typical states in the usual circuit, so they see gate errors as well as
        readout errors.
        """
        if not self.correct:
            return np.arange(self._places_used), np.zeros(1), np.ones(1)
        angles = self.program.block.probes(self._probes)
        packed = np.repeat(angles[:, None], self.program.copies, axis=1)
        rates = self._zero_rates(packed, self.calibration_calls[0][1])
        low, high = rates.reshape(2, self._probes, -1).mean(axis=1)
        places = np.sort(np.argsort(low - high, kind="stable")[: self._places_used])
        contrast = (high - low)[places].min()
        if contrast < _MIN_CONTRAST:
            raise RuntimeError(
                f"{self.device.name} is too noisy for this circuit: equal and orthogonal states "
                f"read only {contrast:.0%} apart. Use fewer columns or another device; the angle "
                "encoding's circuits are the shortest."
            )
        return places, low[places], high[places]

    def _score(self, rows: np.ndarray, centres: np.ndarray, fidelities: np.ndarray) -> None:
        """Tally the error against exact fidelities. It is reported, and steers nothing."""
        self.measured_pairs += len(rows)
        if not self.encoding.can_simulate:
            self.total_error = np.nan
            return
        distinct, which = np.unique(centres, axis=0, return_inverse=True)
        for index, centre in enumerate(distinct):
            exact = self.encoding.overlaps(rows[which == index], centre[None])[0] ** 2
            self.total_error += np.abs(np.minimum(fidelities[which == index], 1) - exact).sum()


def measure_matrix(
    encoding: Encoding | FeatureMap,
    rows: np.ndarray,
    centres: np.ndarray,
    device: "Device",
    shots: int,
    random_state: RandomState,
    *,
    correct: bool = True,
) -> np.ndarray:
    """Price and then measure the fidelity of every pair, as (centres, rows)."""
    pairs, rng = len(rows) * len(centres), replayable_rng(random_state, device)
    estimator = FidelityEstimator(encoding, device, pairs, rng, correct=correct)
    estimator.check([*estimator.calibration_calls, (estimator.rows_for(pairs), shots)])
    with device.session():
        return estimator.matrix(rows, centres, shots)


def replayable_rng(random_state: RandomState, device: "Device | None") -> np.random.Generator:
    """Return a generator that, under a named run, makes the same requests again even unseeded."""
    return random_generator(random_state if device is None else device.seed(random_state))


def _variance(rates: np.ndarray, shots: int) -> np.ndarray:
    """The variance of a measured rate, smoothed so that 0 hits is not taken for certainty."""
    smoothed = (rates * shots + 0.5) / (shots + 1)
    return smoothed * (1 - smoothed) / shots


@storable
@dataclass(frozen=True)
class DeviceUsage:
    """What a fit asked of its device, and how true the answers were.

    Attributes
    ----------
    device : str
        The device's name.
    jobs : int
        The number of jobs.
    job_ids : tuple of str
        Their identifiers, if a service gave them any.
    executions : int
        The shots of all circuits.
    fidelity_error : float
        The mean absolute difference between measured and exact fidelities. Like `agreement`, it is
        NaN if the feature map is too wide to simulate.
    agreement : float
        The share of rows labelled as exact fidelities to the same centres would label them.
    rows_in_doubt : int
        The number of rows that the shots could not place for sure.
    exact_help : tuple of str
        What was chosen by exact simulation, and not from shots.
    """

    device: str
    jobs: int
    job_ids: tuple[str, ...]
    executions: int
    fidelity_error: float
    agreement: float
    rows_in_doubt: int
    exact_help: tuple[str, ...] = added(())

    @classmethod
    def of(
        cls,
        estimator: FidelityEstimator,
        agreement: float,
        rows_in_doubt: int,
        exact_help: list[str],
    ) -> "DeviceUsage":
        """Read an estimator's tally."""
        return cls(
            estimator.device.name,
            estimator.jobs,
            tuple(estimator.job_ids),
            estimator.executions,
            float(estimator.total_error / estimator.measured_pairs),
            float(agreement),
            int(rows_in_doubt),
            tuple(exact_help),
        )

    def __str__(self) -> str:
        parts = [f"Measured on {self.device}: {self.executions:,} executions in {self.jobs} jobs"]
        if not np.isnan(self.agreement):
            parts.append(f"mean fidelity error {self.fidelity_error:.3f}")
            parts.append(f"{self.agreement:.1%} of labels as exact fidelities give")
        parts.append(f"rows in doubt: {self.rows_in_doubt}")
        if self.exact_help:
            parts.append(f"exact simulation chose {' and '.join(self.exact_help)}")
        return "; ".join(parts)
