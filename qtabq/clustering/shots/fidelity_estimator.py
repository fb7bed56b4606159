"""Fidelities from shots: many pairs side by side, corrected for the device's errors."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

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
    from qtabq.hardware import Device, Shots

if TYPE_CHECKING:
    from qtabq.hardware import Device, Shots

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


@dataclass(frozen=True, eq=False)
class _Response:
    """How often blocks read no 1 and a single 1, for `orthogonal` and for `equal` states.

    Errors turn a single 1 into all zeros far more often than several. So a share of the single 1s
    is taken off the all zeros: the share that leaves orthogonal states nothing. One offset for
    all states would take too much from those that are far apart.
    """

    orthogonal: np.ndarray
    equal: np.ndarray
    shots: float

    def signal(self, rates: np.ndarray) -> np.ndarray:
        return rates[0] - self._leak * rates[1]

    def fidelities(self, rates: np.ndarray, shots: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the fidelities behind `rates`, and their variances, the probes' included."""
        contrast = self.signal(self.equal)
        means = self.signal(rates) / contrast
        as_orthogonal = (rates[1] - means * self.equal[1]) / self._singles
        variances = self._variance(rates, shots) + means**2 * self._variance(self.equal, self.shots)
        variances += as_orthogonal**2 * self._variance(self.orthogonal, self.shots)
        return means, variances / contrast**2

    @property
    def _singles(self) -> np.ndarray:
        return np.maximum(self.orthogonal[1], 1 / self.shots)

    @property
    def _leak(self) -> np.ndarray:
        return self.orthogonal[0] / self._singles

    def _variance(self, rates: np.ndarray, shots: float) -> np.ndarray:
        """That of `signal`, smoothed so that no hits are not taken for certainty."""
        zeros, singles = (rates + 0.5 / shots) / (1 + 1 / shots)
        return (zeros + self._leak**2 * singles - (zeros - self._leak * singles) ** 2) / shots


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
        self.jobs, self.executions, self.measured_pairs, self.total_error = 0, 0, 0, 0.0
        self.taken: list[Shots] = []  # without their bits

    @property
    def calibration_calls(self) -> list[Call]:
        return [(2 * self._probes, _CALIBRATION_SHOTS // self._probes)] * self.correct

    def probe_call(self) -> tuple["Device", OverlapProgram, np.ndarray]:
        """Return a call in which the places take orthogonal and equal states in turn."""
        probes = self.program.block.probes(self._probes)
        return self.placed, self.program, np.resize(probes, self.program.copies * probes.shape[1])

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
        self.taken.append(replace(result, bits=np.empty(0)))
        return result.bits

    def measure(
        self,
        rows: np.ndarray,
        centres: np.ndarray,
        shots: int,
        *,
        executions: int = 0,
        for_ranking: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the fidelity of rows[i] with centres[i], and its variance.

        Shots are raised, if need be, to make up `executions`. A corrected estimate can lie just
        outside [0, 1], since clipping would bias it. `for_ranking` clips it all the same, and takes
        a block within two standard errors of zero for zero, so that noise decides no tie.
        """
        angles = pair_angles(self.encoding, rows, centres)
        distinct, index = np.unique(
            angles.reshape(-1, angles.shape[2]), axis=0, return_inverse=True
        )
        means, variances = self._measure_blocks(distinct, shots, executions)
        if for_ranking:
            means[means < 2 * np.sqrt(variances)] = 0
        means, variances = (values[index].reshape(len(rows), -1) for values in (means, variances))
        fidelities = means.prod(axis=1).clip(max=1 if for_ranking else np.inf)
        spread = (means**2 + variances).prod(axis=1) - (means**2).prod(axis=1)
        self._score(rows, centres, fidelities)
        return fidelities, spread

    def matrix(
        self, rows: np.ndarray, centres: np.ndarray, shots: int, *, for_ranking: bool = False
    ) -> np.ndarray:
        """Return the fidelity of every pair, as (centres, rows)."""
        centre, row = np.indices((len(centres), len(rows))).reshape(2, -1)
        fidelities, _ = self.measure(rows[row], centres[centre], shots, for_ranking=for_ranking)
        return fidelities.reshape(len(centres), -1)

    def _measure_blocks(
        self, angles: np.ndarray, shots: int, executions: int
    ) -> tuple[np.ndarray, np.ndarray]:
        places, response = self._calibration
        count = math.ceil(len(angles) / len(places))
        shots = max(shots, executions // count)
        placed = np.resize(np.arange(len(angles)), (count, len(places)))
        packed = np.zeros((count, self.program.copies, angles.shape[1]))
        packed[:, places] = angles[placed]
        means, variances = response.fidelities(self._rates(packed, shots)[..., places], shots)
        repeats = np.bincount(placed.ravel())
        return (
            np.bincount(placed.ravel(), means.ravel()) / repeats,
            np.bincount(placed.ravel(), variances.ravel()) / repeats**2,
        )

    def _rates(self, packed: np.ndarray, shots: int) -> np.ndarray:
        """Return how often each block reads no 1 and a single 1, as (2, rows, places)."""
        bits = self.run(self.program, packed.reshape(len(packed), -1), shots)
        blocks = bits.reshape(*bits.shape[:2], self.program.copies, self.program.qubits)
        ones = blocks.sum(axis=3, dtype=np.min_scalar_type(self.program.qubits))
        return np.array([(ones == count).mean(axis=1) for count in (0, 1)])

    @cached_property
    def _calibration(self) -> tuple[np.ndarray, _Response]:
        """The best places, and how they respond.

        The probes are typical states in the usual circuit, so they see gate errors as well as
        readout errors.
        """
        if not self.correct:
            return np.arange(self._places_used), _Response(
                np.array([0, 1]), np.array([1, 0]), math.inf
            )
        angles = self.program.block.probes(self._probes)
        packed = np.repeat(angles[:, None], self.program.copies, axis=1)
        rates = self._rates(packed, self.calibration_calls[0][1])
        orthogonal, equal = rates.reshape(2, 2, self._probes, -1).mean(axis=2).swapaxes(0, 1)
        places = np.sort(np.argsort(orthogonal[0] - equal[0], kind="stable")[: self._places_used])
        response = _Response(orthogonal[:, places], equal[:, places], _CALIBRATION_SHOTS)
        if (contrast := response.signal(response.equal).min()) < _MIN_CONTRAST:
            raise RuntimeError(
                f"{self.device.name} is too noisy for this circuit: equal and orthogonal states "
                f"read only {contrast:.0%} apart. Use fewer columns or another device; the angle "
                "encoding's circuits are the shortest."
            )
        return places, response

    def _score(self, rows: np.ndarray, centres: np.ndarray, fidelities: np.ndarray) -> None:
        """Tally the error against exact fidelities. It is reported, and steers nothing."""
        self.measured_pairs += len(rows)
        if not self.encoding.can_simulate:
            self.total_error = np.nan
            return
        distinct, which = np.unique(centres, axis=0, return_inverse=True)
        for index, centre in enumerate(distinct):
            exact = self.encoding.overlaps(rows[which == index], centre[None])[0] ** 2
            self.total_error += np.abs(fidelities[which == index] - exact).sum()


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
    provenance : dict or None
        The layout, the calibration's date, the versions and the bill: see `Device.provenance`.
    """

    device: str
    jobs: int
    job_ids: tuple[str, ...]
    executions: int
    fidelity_error: float
    agreement: float
    rows_in_doubt: int
    exact_help: tuple[str, ...] = added(())
    provenance: dict[str, Any] | None = added(None)  # noqa: RUF009

    @classmethod
    def of(
        cls,
        estimator: FidelityEstimator,
        agreement: float,
        rows_in_doubt: int,
        exact_help: list[str],
    ) -> "DeviceUsage":
        """Read an estimator's tally."""
        provenance = estimator.placed.provenance(estimator.program, estimator.taken)
        return cls(
            estimator.device.name,
            estimator.jobs,
            tuple(provenance["job_ids"]),
            estimator.executions,
            float(estimator.total_error / estimator.measured_pairs),
            float(agreement),
            int(rows_in_doubt),
            tuple(exact_help),
            provenance,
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
