"""A program as measurements and conditioned rotations. See `Form` for the methods."""

import copy
import math
from collections.abc import Iterable
from functools import cached_property, lru_cache

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.transpiler import Target

from qtabq.ansatz import Ansatz
from qtabq.circuits import Program
from qtabq.circuits.feed_forward import feed_forward_plan
from qtabq.errors import TooLargeError
from qtabq.hardware.compiling.derived import DerivedProgram
from qtabq.hardware.compiling.feed_forward import (
    PlacedPlan,
    broadcast_shares,
    choose_qubits,
    dynamic_target,
    for_feed_forward,
    measurement,
)
from qtabq.hardware.compiling.gate_counts import GateCounts
from qtabq.hardware.compiling.profiles import Profile
from qtabq.hardware.compiling.schedule import Durations
from qtabq.hardware.forms.static import StaticCompiler, StaticForm
from qtabq.hardware.resources import FeedForwardResources, feed_forward_fidelity
from qtabq.hardware.shots import DecodedJob, Job
from qtabq.hardware.simulation.feed_forward.compensation import compensated
from qtabq.hardware.simulation.feed_forward.likelihood import FeedForwardShots
from qtabq.hardware.simulation.feed_forward.simulator import FeedForwardSimulation, joint_flips
from qtabq.noise.aer import AnyNoise
from qtabq.noise.chip import DEAD, Chip
from qtabq.noise.model import Noise
from qtabq.noise.parameters import NoiseParameters
from qtabq.noise.rates import Site
from qtabq.storage import fingerprint

_KEPT = 8  # forms for each device, and compensated rows of angles for each form
_TESTS_PER_JOB = 50_000  # each is under a kilobyte of a job's input, which IBM limits in size


class FeedForwardCompiler:
    """Places plans on one device, and keeps its latest forms."""

    def __init__(
        self,
        chip: Chip,
        profile: Profile,
        noise: AnyNoise | None,
        layout: tuple[int, ...] | None,
        *,
        chip_to_place_on: Chip,
        noise_key: str | None,
    ) -> None:
        self.chip_to_place_on, self.noise_key = chip_to_place_on, noise_key
        self.chip, self.profile, self.noise, self.layout = chip, profile, noise or Noise(), layout
        self._form_of = lru_cache(_KEPT)(lambda ansatz: FeedForwardForm(self, ansatz))

    @cached_property
    def target(self) -> Target:
        return dynamic_target(self.chip)

    def form(self, program: Program) -> "FeedForwardForm | ProbeForm":
        if isinstance(program, DerivedProgram):
            return ProbeForm(self._static, *self._static.compiled(program), self.noise)
        ansatz = getattr(program, "ansatz", None)
        if ansatz is None or not getattr(feed_forward_plan(ansatz), "stages", None):
            raise ValueError(
                f"Profile {self.profile.name!r} runs only models that factorise into rotations and "
                "measurements, as grown circuits do. Layered circuits, k-means and plain Qiskit "
                "circuits need a static profile, such as 'heron'."
            )
        return self._form_of(ansatz)

    @cached_property
    def _static(self) -> StaticCompiler:
        return StaticCompiler(self.chip, self.profile, self.noise, None, self.chip, False)


class ProbeForm(StaticForm):
    """A calibration circuit, read by the kind of measurement that feed-forward uses."""

    def pubs(self, values: np.ndarray, shots: int) -> list[tuple]:
        ((circuit, *rest),), measure = super().pubs(values, shots), measurement(self._compiler.chip)
        read = circuit.copy_empty_like()
        for item in circuit.data:
            read.append(item.replace(operation=measure) if item.name == "measure" else item)
        return [(read, *rest)]

    def dead_sites(self, chip: Chip) -> list[Site]:
        return super().dead_sites(_read_alike(chip, self._compiler.chip))


class FeedForwardForm:
    """Its values are the model's own angles, so a request's identity rests on no fitted angle."""

    def __init__(self, compiler: FeedForwardCompiler, ansatz: Ansatz) -> None:
        plan, chip, settings = feed_forward_plan(ansatz), compiler.chip, compiler.profile
        assert plan is not None
        self._compiler, self._plan, self._ansatz = compiler, plan, ansatz
        self._noise = compiler.noise
        # Given noise changes the angles that run, and so makes another request of the same values.
        self.key = fingerprint([plan.key, compiler.noise_key]) if compiler.noise_key else plan.key
        self.num_bits = ansatz.num_qubits
        qubits = compiler.layout or choose_qubits(plan, compiler.chip_to_place_on, settings)
        self.layout = qubits[: len(plan.stages)]
        self._placed = PlacedPlan(plan, chip, self.layout, settings.feed_forward.latency_ns * 1e-9)
        self._width = chip.num_qubits or max(self.layout) + 1
        if max(self.layout) >= self._width:
            raise ValueError(f"The pinned layout {self.layout} has qubits that {chip.name} lacks.")
        self._resets = len(plan.stages) - len(self.layout)
        self._share, self._worst_share = broadcast_shares(plan)
        names = ("sx", "rz", "measure")
        self.sites: list[Site] = [(name, (q,)) for q in self.layout for name in names]
        self._kept_angles = lru_cache(_KEPT)(self._compensate)

    @cached_property
    def duration(self) -> float:
        return self._seconds(lambda *site: self._compiler.chip.site(*site)[1])

    @property
    def rows_per_job(self) -> int:
        size = max(self._share, (len(self._plan.stages) + self._plan.num_tests) / _TESTS_PER_JOB)
        return max(1, int(1 / size))

    def values(self, angles: np.ndarray) -> np.ndarray:
        self._ansatz.check_angles(angles[0])
        if self._compiler.chip.dynamic:  # a simulation of IBM's chip keeps to its limit
            self._check_broadcasts()
        return angles

    def circuit(self, values: np.ndarray | None) -> QuantumCircuit:
        return self._circuit(values, self._plan.clbits)

    def _circuit(self, values: np.ndarray | None, clbits: Iterable[int]) -> QuantumCircuit:
        unbound = ParameterVector("angle", self._ansatz.num_angles)
        angles = list(unbound) if values is None else self._angles(values).tolist()
        measure = measurement(self._compiler.chip)
        return self._plan.circuit(angles, self.layout, self._width, measure, clbits)

    def pubs(self, values: np.ndarray, shots: int) -> list[tuple]:
        # Bound here: nothing says that IBM, or Aer, can bind an angle inside an `if`.
        in_turn = range(len(self._plan.stages))  # as journals hold the readings
        return [(self._circuit(row, in_turn), None, shots) for row in values]

    def with_program_bits(self, readings: Job) -> Job:
        return DecodedJob(readings, self._plan.model_bits)

    def check(self, target: Target, values: np.ndarray) -> None:
        self._check_broadcasts()
        names = ["sx", "rz", "if_else", measurement(self._compiler.chip).name]
        for name in names + ["reset"] * bool(self._resets):
            for qubit in self.layout:
                if not target.instruction_supported(name, (qubit,)):
                    raise ValueError(
                        f"The backend has no {name} on qubit {qubit}, so nothing was sent. Make a "
                        "new Device, with a new run name, to compile for the chip as it is now."
                    )

    def check_noise(self) -> None:
        self._noise.check_touches(self.sites)

    def dead_sites(self, chip: Chip) -> list[Site]:
        now = _read_alike(chip, self._compiler.chip)
        return [site for site in self.sites if now.site(*site)[0] >= DEAD]

    def under(self, noise: AnyNoise) -> "FeedForwardForm":
        noise.check_touches(self.sites)
        other = copy.copy(self)
        other._expected, other._simulation = self._expected, self._under(noise)
        return other

    def likelihood(
        self, values: np.ndarray, bits: np.ndarray, parameters: NoiseParameters
    ) -> FeedForwardShots:
        return FeedForwardShots(self._placed, self._angles(values), bits, parameters)

    def noise_signature(self) -> str:
        basis = self._expected.signature if self._expected else None
        return fingerprint([self._simulation.signature, basis])

    def readout_errors(self) -> np.ndarray:
        """Each bit gets the errors of the last reading that decides it."""
        errors, joint = np.zeros((self.num_bits, 2)), joint_flips(self._placed, self._noise)
        for bit, path in enumerate(self._plan.paths):
            for stage, value in (path or ())[-1:]:
                misread = np.array(self._noise.misread(self._placed.qubit_of(stage)))
                for chance in (chance for pair, chance in joint.items() if stage in pair):
                    misread += chance * (1 - 2 * misread)
                errors[bit] = misread if value else misread[::-1]
        return errors

    def resources(self) -> FeedForwardResources:
        self.check_noise()
        stages, tests = self._plan.stages, self._plan.num_tests
        turns = sum(len(stage.rotations) for stage in stages)
        logical, transpiled = (
            GateCounts(qubits, sum(by_name.values()), 0, sum(by_name.values()), 0, by_name)
            for qubits, by_name in (
                (len(stages), {"ry": turns}),
                (len(self.layout), {"sx": 2 * turns, "rz": 2 * turns}),
            )
        )
        return FeedForwardResources(
            backend=self._compiler.chip.name,
            profile=self._compiler.profile.name,
            layout=self.layout,
            logical=logical,
            transpiled=transpiled,
            duration=self._seconds(self._noise.duration),
            fidelity=feed_forward_fidelity(self._placed, self._noise),
            shots=0,
            qpu_seconds=0.0,
            measurements=len(stages),
            resets=self._resets,
            conditionals=tests,
            broadcast_share=self._share,
            worst_broadcast_share=self._worst_share,
        )

    def sample(self, values: np.ndarray, shots: int, rng: np.random.Generator) -> np.ndarray:
        return np.array([self._simulation.sample(self._angles(row), shots, rng) for row in values])

    def probabilities(self, values: np.ndarray) -> np.ndarray:
        self._simulation.check_listable(len(values))
        return self._simulation.probabilities(np.array([self._angles(row) for row in values]))

    def simulation_seconds(self, values: np.ndarray, shots: int) -> float:
        return len(values) * self._simulation.seconds(shots)

    @cached_property
    def _simulation(self) -> FeedForwardSimulation:
        self.check_noise()
        return self._under(self._noise)

    @cached_property
    def _expected(self) -> FeedForwardSimulation | None:
        """The noise to compensate: what a calibration would show, so no over-rotation."""
        if not self._compiler.profile.feed_forward.compensate or self._noise == Noise():
            return None
        if isinstance(self._noise, Noise) and self._noise.over_rotation:
            return self._under(self._noise.without("over_rotation"))
        return self._simulation

    @cached_property
    def _ideal(self) -> FeedForwardSimulation:
        return self._under(Noise())

    def _under(self, noise: AnyNoise) -> FeedForwardSimulation:
        return FeedForwardSimulation(self._placed, noise)

    def _angles(self, row: np.ndarray) -> np.ndarray:
        """Return the angles that run in place of the model's."""
        return self._kept_angles(row.tobytes())

    def _compensate(self, row: bytes) -> np.ndarray:
        angles = np.frombuffer(row)
        return compensated(angles, self._ideal, self._expected) if self._expected else angles

    def _seconds(self, duration: Durations) -> float:
        return float(self._placed.stage_seconds(duration).sum())

    def _check_broadcasts(self) -> None:
        if self._share > 1:
            raise TooLargeError(
                f"This circuit's conditions need {math.ceil(100 * self._share)}% of the broadcasts "
                "that IBM allows a job, so nothing was sent. Fit with "
                "QuantumSynthesizer(optimize_for=device), or with fewer columns or bits."
            )


def _read_alike(chip: Chip, earlier: Chip) -> Chip:
    """Return a newer calibration, with the readout of the measurement that `earlier` uses."""
    return for_feed_forward(chip, measurement(earlier).name == "measure_2")
