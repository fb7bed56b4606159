"""A circuit as frozen data: registers and a list of rotations."""

from qtabq.ansatz.ansatz import Ansatz
from qtabq.ansatz.layered import WIRINGS
from qtabq.ansatz.parts import Register, Rotation
from qtabq.gates.run import Control

__all__ = ["WIRINGS", "Ansatz", "Control", "Register", "Rotation"]
