"""What one circuit takes on a device, in the static form or with feed-forward."""

import math
from dataclasses import dataclass

from qtabq.hardware.compiling.compiled import Compiled
from qtabq.hardware.compiling.feed_forward import PlacedPlan
from qtabq.hardware.compiling.gate_counts import GateCounts
from qtabq.hardware.compiling.schedule import Operation
from qtabq.hardware.simulation.channels import Channels
from qtabq.hardware.simulation.execution.steps import Execution
from qtabq.hardware.simulation.feed_forward.simulator import after_reset
from qtabq.noise.aer import AnyNoise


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


@dataclass(frozen=True)
class FeedForwardResources(CircuitResources):
    """`CircuitResources` of the feed-forward form. Gates count whether their `if` is met or not.

    Attributes
    ----------
    measurements, resets, conditionals : int
        How many of each one shot has.
    broadcast_share : float
        The share that the circuit takes of IBM's limit on broadcasts. It can run up to 1.
    worst_broadcast_share : float
        That share if each distinct set of tested bits were a broadcast of its own.
    """

    measurements: int
    resets: int
    conditionals: int
    broadcast_share: float
    worst_broadcast_share: float

    @property
    def summary(self) -> str:
        """A sentence for reports."""
        return (
            f"A shot has {self.measurements:,} measurements, {self.resets:,} resets and "
            f"{self.conditionals:,} conditionals, which take {self.broadcast_share:.0%} of the "
            f"broadcasts that IBM allows a job ({self.worst_broadcast_share:.0%} at worst). The "
            "fidelity counts every gate and wait, so it understates this form."
        )


def feed_forward_fidelity(placed: PlacedPlan, noise: AnyNoise) -> float:
    """Return the product of the average fidelities of every gate, wait, reset and readout."""
    channels, product = Channels(noise), 1.0
    for index, stage in enumerate(placed.plan.stages):
        qubit = placed.qubit_of(index)
        product *= channels.fidelity(Operation("sx", (qubit,))) ** (2 * len(stage.rotations))
        product *= (
            channels.fidelity(Operation("delay", (qubit,), wait=placed.latency)) ** stage.num_tests
        )
        product *= 1 - sum(noise.misread(qubit)) / 2
        if index >= len(placed.layout):
            product *= (1 + after_reset(noise, qubit)[3]) / 2
    return float(product)
