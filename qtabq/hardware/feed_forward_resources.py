"""What a feed-forward circuit takes on a device."""

from dataclasses import dataclass

from qtabq.circuits.feed_forward import FeedForwardPlan
from qtabq.hardware.compiling.schedule import Operation
from qtabq.hardware.resources import CircuitResources
from qtabq.hardware.simulation.aer_noise import AerNoise
from qtabq.hardware.simulation.channels import Channels
from qtabq.hardware.simulation.feed_forward import after_reset
from qtabq.hardware.simulation.noise import Noise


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


def feed_forward_fidelity(
    plan: FeedForwardPlan, layout: tuple[int, ...], noise: Noise | AerNoise, latency: float
) -> float:
    """Return the product of the average fidelities of every gate, wait, reset and readout."""
    channels, product = Channels(noise), 1.0
    for index, stage in enumerate(plan.stages):
        qubit = layout[index % len(layout)]
        product *= channels.fidelity(Operation("sx", (qubit,))) ** (2 * len(stage.rotations))
        product *= channels.fidelity(Operation("delay", (qubit,), wait=latency)) ** stage.num_tests
        product *= 1 - sum(noise.misread(qubit)) / 2
        if index >= len(layout):
            product *= (1 + after_reset(noise, qubit)[3]) / 2
    return float(product)
