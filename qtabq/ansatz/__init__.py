"""A circuit as frozen data: registers, and a list of rotations or a user's own gates."""

from qtabq.ansatz.ansatz import Ansatz, as_ansatz, is_own_ansatz, restored_ansatz, stored_ansatz
from qtabq.ansatz.parts import WIRINGS, Control, Register, Rotation

__all__ = [
    "WIRINGS",
    "Ansatz",
    "Control",
    "Register",
    "Rotation",
    "as_ansatz",
    "is_own_ansatz",
    "restored_ansatz",
    "stored_ansatz",
]
