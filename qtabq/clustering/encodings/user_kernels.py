"""Overlaps from a qiskit-machine-learning kernel that the user passes."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class UserKernel:
    """A `BaseKernel`, which gets rows times `bandwidth`."""

    kernel: Any
    bandwidth: float = 1.0

    def overlaps(self, rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
        """Return the square root of the kernel, as (centres, rows)."""
        fidelities = np.asarray(
            self.kernel.evaluate(self.bandwidth * rows, self.bandwidth * centres), dtype=float
        )
        if fidelities.shape != (len(rows), len(centres)) or not np.isfinite(fidelities).all():
            raise ValueError("The kernel must return one finite fidelity per row and centre.")
        return np.ascontiguousarray(np.sqrt(np.clip(fidelities, 0, 1)).T)


def check_kernel(kernel: Any) -> None:
    """Refuse a kernel that holds, itself or in its `fidelity`, a way to IBM's service.

    No budget would cover the QPU time that it spends.
    """
    from qiskit.primitives import BaseEstimatorV2, BaseSamplerV2
    from qiskit_machine_learning.kernels import BaseKernel

    if not isinstance(kernel, BaseKernel):
        raise TypeError(
            f"kernel must be a qiskit-machine-learning BaseKernel; got {type(kernel).__name__}. "
            "Pass a circuit as feature_map=."
        )
    held = [
        *vars(kernel).values(),
        *getattr(getattr(kernel, "fidelity", None), "__dict__", {}).values(),
    ]
    primitives = [item for item in held if isinstance(item, BaseSamplerV2 | BaseEstimatorV2)]
    for item in (*held, *(getattr(primitive, "backend", None) for primitive in primitives)):
        packages = [cls.__module__ for cls in type(item).__mro__]
        simulated = any(".fake_provider" in package for package in packages)
        if not simulated and any(package.startswith("qiskit_ibm_runtime") for package in packages):
            raise ValueError(
                f"The kernel holds a {type(item).__name__} from qiskit-ibm-runtime, which could "
                "spend QPU time outside any budget. Give it a local sampler, or pass its circuit "
                "as feature_map= with device=Device(..., max_qpu_seconds=...)."
            )
