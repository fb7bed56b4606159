"""Overlaps from a qiskit-machine-learning kernel that the user passes."""

import gc
import sys
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from qtabq.clustering.distances import Overlaps


def kernel_overlaps(kernel: Any, width: int) -> Overlaps:
    """Return the kernel as a source of overlaps, unless it could spend QPU time."""
    from qiskit_machine_learning.kernels import BaseKernel

    if not isinstance(kernel, BaseKernel):
        raise TypeError(
            f"kernel must be a qiskit-machine-learning BaseKernel; got {type(kernel).__name__}."
        )
    if kernel.num_features != width:
        raise ValueError(
            f"The kernel takes {kernel.num_features} features, but the table has {width} columns."
        )
    if spender := _find_spender(kernel):
        raise ValueError(
            f"The kernel holds a {type(spender).__name__} from qiskit-ibm-runtime, which could "
            "spend QPU time outside any budget. Give it a local sampler, or drop it and pass "
            "device=Device(..., max_qpu_seconds=...) with a built-in encoding."
        )

    def overlaps(rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
        fidelities = np.asarray(kernel.evaluate(rows, centres), dtype=float)
        if fidelities.shape != (len(rows), len(centres)) or not np.isfinite(fidelities).all():
            raise ValueError("The kernel must return one finite fidelity per row and centre.")
        return np.ascontiguousarray(np.sqrt(np.clip(fidelities, 0, 1)).T)

    return overlaps


def _find_spender(kernel: Any) -> object | None:
    """Search all that the kernel refers to for a Runtime primitive, service or real backend."""
    if "qiskit_ibm_runtime" not in sys.modules:
        return None
    import qiskit_ibm_runtime as runtime
    from qiskit.primitives import BaseEstimatorV2, BaseSamplerV2

    seen: dict[int, object] = {}  # holds on to what it has seen, so that no id is used twice
    waiting = [kernel, kernel.evaluate]
    while waiting:
        item = waiting.pop()
        if id(item) in seen or isinstance(item, type | ModuleType):
            continue
        seen[id(item)] = item
        from_runtime = any(
            str(c.__module__).startswith(runtime.__name__) for c in type(item).__mro__
        )
        if isinstance(item, runtime.IBMBackend | runtime.QiskitRuntimeService) or (
            from_runtime and isinstance(item, BaseSamplerV2 | BaseEstimatorV2)
        ):
            return item
        if isinstance(item, FunctionType):
            # Only the globals that it names: the rest is everything in the user's notebook.
            named = [item.__globals__.get(name) for name in item.__code__.co_names]
            waiting += [*named, item.__closure__, item.__defaults__]
        else:
            waiting += gc.get_referents(item)
    return None
