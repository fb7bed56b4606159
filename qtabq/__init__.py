"""Synthetic tables from quantum circuits, and quantum k-means, on Qiskit."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Each name is imported on first use, so that `import qtabq` costs nothing.
_HOMES = {
    "Ansatz": "ansatz",
    "Register": "ansatz",
    "Rotation": "ansatz",
    "Device": "hardware",
    "evaluate": "evaluation",
    "QuantumKMeans": "clustering",
    "QuantumSynthesizer": "synthesis",
    "TabularQGAN": "synthesis",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'qtabq' has no attribute {name!r}")
    return getattr(import_module(f"qtabq.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
