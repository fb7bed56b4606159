"""A program as one transpiled circuit that is measured at its end. See `Form` for the methods."""

from dataclasses import dataclass, field
from functools import cached_property
from uuid import uuid4
from weakref import WeakKeyDictionary

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.transpiler import Target

from qtabq.circuits.template import Program, Template
from qtabq.hardware.compiling.compiled import Compiled, compile_once
from qtabq.hardware.compiling.profiles import Profile
from qtabq.hardware.pricing import MAX_INSTRUCTIONS, MAX_VALUES, most_instructions
from qtabq.hardware.resources import CircuitResources, fidelity_and_duration
from qtabq.hardware.shots import Job
from qtabq.hardware.simulation.execution.steps import Execution
from qtabq.hardware.simulation.static.simulator import Simulation
from qtabq.noise.aer import AnyNoise
from qtabq.noise.chip import DEAD, Chip
from qtabq.noise.model import Noise
from qtabq.noise.parameters import NoiseParameters
from qtabq.noise.rates import Site

_KEPT_SIMULATIONS = 8  # each holds up to 32 MB of distributions


@dataclass(eq=False)
class StaticCompiler:
    """Transpiles for one device, and keeps its latest simulations."""

    chip: Chip
    profile: Profile
    noise: AnyNoise | None
    layout: tuple[int, ...] | None
    chip_to_place_on: Chip
    decoupling_chosen: bool
    simulations: dict[tuple[Compiled, int], Simulation] = field(default_factory=dict)
    figures: WeakKeyDictionary[Compiled, CircuitResources] = field(
        default_factory=WeakKeyDictionary
    )

    @cached_property
    def target(self) -> Target:
        return self.chip.target()

    def form(self, program: Program) -> "StaticForm":
        return StaticForm(self, *self.compiled(program), self.noise)

    def compiled(self, program: Program) -> tuple[Template, Compiled]:
        template = program.template(fractional=self.profile.optimization.fractional_gates)
        return template, compile_once(template, self.chip_to_place_on, self.profile, self.layout)

    def execution(self, noise: AnyNoise) -> Execution:
        """A shipped profile's decoupling is left out where there is nothing to echo.

        So a calibration alone is simulated as Aer does it, and only pulses that were asked for
        add their errors to it.
        """
        if self.decoupling_chosen or noise.idle_phases:
            return Execution(self.chip, noise, self.profile)
        return Execution(self.chip, noise, self._undecoupled)

    @cached_property
    def _undecoupled(self) -> Profile:
        return self.profile.changed({"dynamical_decoupling": {"enable": False}})


class StaticForm:
    def __init__(
        self,
        compiler: StaticCompiler,
        template: Template,
        compiled: Compiled,
        noise: AnyNoise | None,
    ) -> None:
        self._compiler, self._template, self._compiled = compiler, template, compiled
        self._noise, self._execution = noise, compiler.execution(noise or Noise())
        self.key, self.layout, self.num_bits = compiled.key, compiled.layout, compiled.num_clbits

    @property
    def duration(self) -> float:
        return self._compiled.duration

    @property
    def sites(self) -> list[Site]:
        return self._compiled.sites

    @property
    def rows_per_job(self) -> int:
        # IBM does not say whether each row's instructions count, so they are taken to.
        compiled = self._compiled
        counts = zip(compiled.kinds, np.bincount(compiled.order).tolist(), strict=True)
        instructions = most_instructions((step.name, step.qubits, n) for step, n in counts)
        by_values = MAX_VALUES // max(1, compiled.circuit.num_parameters)
        return min(max(1, by_values), MAX_INSTRUCTIONS // instructions)

    def values(self, angles: np.ndarray) -> np.ndarray:
        values = self._compiled.values(self._template, angles)
        self.check(self._compiler.target, values)
        return values

    def circuit(self, values: np.ndarray | None) -> QuantumCircuit:
        circuit = self._compiled.circuit
        if values is not None:
            return circuit.assign_parameters(values)
        # An equal circuit may have been transpiled first, with its own Parameters.
        own = {parameter.name: parameter for parameter in self._template.circuit.parameters}
        wanted = [own[parameter.name] for parameter in circuit.parameters]
        if wanted == list(circuit.parameters):
            return circuit.copy()
        # Qiskit swaps them one by one, and refuses two of one name at any point.
        between = ParameterVector(uuid4().hex, len(wanted))
        return circuit.assign_parameters(between).assign_parameters(wanted)

    def pubs(self, values: np.ndarray, shots: int) -> list[tuple]:
        circuit = self._compiled.circuit
        # Rows without parameters are all alike, and go as one long row.
        return [(circuit, values, shots) if values.size else (circuit, None, shots * len(values))]

    def with_program_bits(self, readings: Job) -> Job:
        return readings

    def check(self, target: Target, values: np.ndarray) -> None:
        self._compiled.check(target, values)

    def check_noise(self) -> None:
        self._execution.check_noise(self._compiled)

    def dead_sites(self, chip: Chip) -> list[Site]:
        return [site for site in self._compiled.sites if chip.site(*site)[0] >= DEAD]

    def under(self, noise: AnyNoise) -> "StaticForm":
        return type(self)(self._compiler, self._template, self._compiled, noise)

    def likelihood(self, values: np.ndarray, bits: np.ndarray, parameters: NoiseParameters) -> None:
        return None  # every rate bears on every bit, so each would need a simulation of its own

    def noise_signature(self) -> str:
        return self._simulation.signature

    def readout_errors(self) -> np.ndarray:
        return self._execution.readout(self._compiled).marginal

    def resources(self) -> CircuitResources:
        compiled, known = self._compiled, self._compiler.figures
        if compiled not in known:
            fidelity, duration = fidelity_and_duration(compiled, self._execution)
            known[compiled] = CircuitResources(
                backend=self._compiler.chip.name,
                profile=self._compiler.profile.name,
                layout=compiled.layout,
                logical=compiled.logical,
                transpiled=compiled.transpiled,
                duration=duration,
                fidelity=fidelity,
                qpu_seconds=0.0,
                shots=0,
            )
        return known[compiled]

    def sample(self, values: np.ndarray, shots: int, rng: np.random.Generator) -> np.ndarray:
        return self._simulation.sample(values, shots, rng)

    def probabilities(self, values: np.ndarray) -> np.ndarray:
        return self._simulation.probabilities(values)

    def simulation_seconds(self, values: np.ndarray, shots: int) -> float:
        return self._simulation.seconds(values, shots)

    @property
    def _simulation(self) -> Simulation:
        # A simulation holds its noise, so that no other can take the same id meanwhile.
        kept, key = self._compiler.simulations, (self._compiled, id(self._noise))
        if (simulation := kept.get(key)) is None:
            simulation = Simulation(self._compiled, self._execution, noisy=self._noise is not None)
            if len(kept) >= _KEPT_SIMULATIONS:
                kept.clear()
            kept[key] = simulation
        return simulation
