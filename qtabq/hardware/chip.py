"""The chips that a device can name without an account: IBM's snapshots, and uniform ones."""

from functools import cache
from typing import Any

from qiskit.providers import BackendV2

from qtabq.errors import TooLargeError
from qtabq.noise.chip import FRACTIONAL, Chip

DEFAULT_WIDTH = 160  # holds whatever fits a Heron's 156 qubits
MAX_WIDTH = 5_000  # routing keeps the distance between every two qubits: 200 MB here

# Round figures of a present-day superconducting chip, for the line and all-to-all stand-ins.
_TYPICAL = {
    "rz": (0.0, 0.0),
    "sx": (3e-4, 32e-9),
    "x": (3e-4, 32e-9),
    "cz": (3e-3, 80e-9),
    "measure": (0.01, 1.5e-6),
}
_TYPICAL_COHERENCE = (200e-6, 150e-6)


def typical_chip(coupling: str, width: int) -> Chip:
    """Describe a uniform chip, coupled as "line" or "all_to_all"."""
    if width > MAX_WIDTH:
        raise TooLargeError(
            f"num_qubits is at most {MAX_WIDTH:,}; got {width:,}. "
            "The chip needs only as many qubits as the circuit has."
        )
    ones: list[Any] = [None]
    twos: list[Any] = [None]
    if coupling == "line":
        ones = [(q,) for q in range(width)]
        twos = [pair for q in range(1, width) for pair in ((q - 1, q), (q, q - 1))]
    gates = {g: dict.fromkeys(twos if g == "cz" else ones, v) for g, v in _TYPICAL.items()}
    readout = (_TYPICAL["measure"][0],) * 2
    fractional = {name: gates[fixed] for name, fixed in FRACTIONAL.items()}
    coherence = (_TYPICAL_COHERENCE,) * width
    return Chip(coupling, gates, coherence, (readout,) * width, fractional=fractional)


def fake_backend(name: str) -> BackendV2:
    """Return Runtime's calibration snapshot of that name, such as "fake_fez"."""
    from qiskit_ibm_runtime import fake_provider

    known = {getattr(cls, "backend_name", None): cls for cls in vars(fake_provider).values()}
    if name not in known:
        names = ", ".join(sorted(filter(None, known)))
        raise ValueError(f"No fake backend {name!r}. Choose from {names}.")
    return known[name]()


@cache
def fake_chip(name: str) -> Chip:
    return Chip.from_backend(fake_backend(name))
