"""Dynamical decoupling, as IBM's Sampler adds it.

Every wait that is long enough gets the sequence once, evenly spaced. Nothing is staggered: two
neighbours that wait together are flipped together.
"""

import math

from qtabq.hardware.compiling.schedule import INSTANT, Durations, Timed

# The axis of each half turn, as an angle from X. A pulse is an X gate between two RZ gates.
PULSES = {
    "XX": (0.0, 0.0),
    "XpXm": (0.0, math.pi),
    "XY4": (0.0, math.pi / 2, math.pi, -math.pi / 2),
}


def decoupled(wait: Timed, sequence: str, duration: Durations) -> Timed:
    """Return a wait with the pulses of `sequence`, if they fit."""
    if wait.seconds <= len(PULSES[sequence]) * duration("x", wait.step.qubits) + INSTANT:
        return wait
    return wait._replace(step=wait.step._replace(pulses=sequence))


def pulse_times(timed: Timed) -> list[float]:
    """Return the midpoint of each of a step's pulses."""
    count = len(PULSES.get(timed.step.pulses, ()))
    return [timed.start + timed.seconds * (index + 0.5) / count for index in range(count)]
