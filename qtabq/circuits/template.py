"""What a model hands to a device."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from qiskit import QuantumCircuit

PLANNED = "planned"
"""The key in a circuit's metadata for (backend, layout), where its gates need no routing."""


@dataclass(frozen=True, eq=False)
class Template:
    """A measured, parameterised circuit that is transpiled once and rebound after that.

    `circuit` holds standard gates only, and one classical register, ``meas``, whose bit i is the
    model's bit i. `angle_map` turns the model's angles (rows, angles) into values for
    `circuit.parameters` (rows, parameters). Templates with one `key` have the same circuit, in
    any process.
    """

    circuit: QuantumCircuit
    angle_map: Callable[[np.ndarray], np.ndarray]
    key: str


class Program(Protocol):
    """Anything that a device can run."""

    def template(self, *, fractional: bool = False) -> Template:
        """Return the circuit; `fractional` allows `rzz` gates with angles in [0, pi/2]."""
        ...
