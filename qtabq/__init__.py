"""Synthetic tables from quantum circuits, and quantum k-means, on Qiskit."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Each name is imported on first use, so that `import qtabq` costs nothing.
_EXPORTS = {
    "ansatz": ["Ansatz", "Register", "Rotation"],
    "clustering": ["EncodingKernel", "QuantumKMeans", "cluster_report", "encoding_resources"],
    "evaluation": ["evaluate"],
    "hardware": [
        "BudgetError",
        "Device",
        "JobError",
        "Noise",
        "TooLargeError",
        "cancel_jobs",
        "list_jobs",
        "load_profile",
    ],
    "loading": ["load"],
    "storage": ["StorageError"],
    "studies.gradients": ["gradient_study"],
    "studies.grids": ["PAPER_GRID"],
    "studies.noise": ["noise_study"],
    "studies.runner": ["StudyError"],
    "studies.scaling": ["scaling_report"],
    "studies.store": ["stored_results"],
    "studies.sweeps": ["sweep"],
    "synthesis": [
        "NoisyCircuitWarning",
        "QuantumSynthesizer",
        "RareConditionError",
        "TabularQGAN",
        "TooFewRowsError",
        "resources",
    ],
    "table": [
        "Categorical",
        "Identifier",
        "ImpossibleConditionError",
        "Numeric",
        "Ordering",
        "Sum",
    ],
    "table.files": ["read_table", "write_table"],
}
_HOMES = {name: home for home, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'qtabq' has no attribute {name!r}")
    return getattr(import_module(f"qtabq.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
