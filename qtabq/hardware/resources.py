"""What one circuit takes on a device."""

import math
from dataclasses import dataclass

from qtabq.hardware.compiling.compiled import Compiled
from qtabq.hardware.compiling.gate_counts import GateCounts
from qtabq.hardware.simulation.channels import Channels
from qtabq.hardware.simulation.execution import Execution


@dataclass(frozen=True)
class CircuitResources:
    """A circuit before and after transpiling, and the cost of some calls of it.

    Attributes
    ----------
    backend, profile : str
        The names of the device and of its transpile profile.
    layout : tuple of int
        The physical qubit where each of the circuit's qubits starts.
    logical, transpiled : GateCounts
        The circuit's size before and after transpiling.
    duration : float
        The seconds of one shot.
    fidelity : float
        The product of the average fidelities of every gate, wait and readout. Coherent errors
        count gate by gate, although over a circuit they can add up to more, or cancel.
    shots : int
        The shots of all calls.
    qpu_seconds : float
        The estimated QPU time of all calls.

    Examples
    --------
    >>> from qtabq import Ansatz, Device
    >>> from qtabq.circuits import AnsatzProgram
    >>> Device("aer").resources(AnsatzProgram(Ansatz.layered("n2"))).fidelity
    1.0
    """

    backend: str
    profile: str
    layout: tuple[int, ...]
    logical: GateCounts
    transpiled: GateCounts
    duration: float
    fidelity: float
    shots: int
    qpu_seconds: float


def fidelity_and_duration(compiled: Compiled, execution: Execution) -> tuple[float, float]:
    """Return the two figures of `CircuitResources`."""
    execution.check_noise(compiled)
    counts, seconds = execution.counted_steps(compiled)
    read = math.prod(1 - execution.readout(compiled).marginal.mean(axis=1))
    channels = Channels(execution.noise)
    return float(read * math.prod(channels.fidelity(s) ** n for s, n in counts.items())), seconds
