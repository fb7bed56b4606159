"""What a `Device` needs from a compiled program, whether it is static or feeds forward."""

from typing import TYPE_CHECKING, Protocol

import numpy as np
from qiskit import QuantumCircuit
from qiskit.transpiler import Target

from qtabq.circuits.template import Program
from qtabq.hardware.resources import CircuitResources
from qtabq.hardware.shots import Job
from qtabq.noise.aer import AnyNoise
from qtabq.noise.chip import Chip
from qtabq.noise.parameters import NoiseParameters
from qtabq.noise.rates import Site

if TYPE_CHECKING:
    from qtabq.noise.fitting import Likelihood


class Form(Protocol):
    """A program as it runs on one device.

    *Values* are what `values` makes of rows of the program's angles. *Readings* are the bits that
    the chip measures, which `with_program_bits` turns into the program's.
    """

    @property
    def key(self) -> str:
        """The same for the same program, in any process."""

    @property
    def layout(self) -> tuple[int, ...]: ...

    @property
    def duration(self) -> float:
        """The seconds of one shot, by the chip's calibration."""

    @property
    def num_bits(self) -> int: ...

    @property
    def sites(self) -> list[Site]:
        """Each distinct instruction, with its physical qubits."""

    @property
    def rows_per_job(self) -> int:
        """The most rows of values that one of IBM's jobs can hold."""

    def values(self, angles: np.ndarray) -> np.ndarray:
        """Check rows of angles, and return the values that identify them."""

    def circuit(self, values: np.ndarray | None) -> QuantumCircuit:
        """Return the ISA circuit, bound to one row of values if there is one."""

    def pubs(self, values: np.ndarray, shots: int) -> list[tuple]:
        """Return the Sampler's input, whose results list the rows' shots in order."""

    def with_program_bits(self, readings: Job) -> Job: ...

    def check(self, target: Target, values: np.ndarray) -> None:
        """Raise unless a backend with this target would accept the circuit."""

    def check_noise(self) -> None:
        """Raise if the noise that the user gave would miss the circuit."""

    def dead_sites(self, chip: Chip) -> list[Site]:
        """Return the instructions in use that are dead in a newer calibration."""

    def under(self, noise: AnyNoise) -> "Form":
        """Return the same circuit, placed and compensated as it is, to simulate under `noise`."""

    def likelihood(
        self, values: np.ndarray, bits: np.ndarray, parameters: NoiseParameters
    ) -> "Likelihood | None":
        """Return the likelihood of the program's `bits` at one row, if it can be computed."""

    def noise_signature(self) -> str: ...

    def readout_errors(self) -> np.ndarray: ...

    def resources(self) -> CircuitResources:
        """Return the figures of one shot; `Device` adds the totals."""

    def sample(self, values: np.ndarray, shots: int, rng: np.random.Generator) -> np.ndarray:
        """Return simulated readings, as (rows, shots, readings)."""

    def probabilities(self, values: np.ndarray) -> np.ndarray: ...

    def simulation_seconds(self, values: np.ndarray, shots: int) -> float: ...


class Compiler(Protocol):
    """Makes the forms of one device, and keeps what they can share."""

    @property
    def target(self) -> Target: ...

    def form(self, program: Program) -> Form: ...
