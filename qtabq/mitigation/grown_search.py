"""The grown circuits that `optimize_for` chooses among."""

import sys

import numpy as np

from qtabq.mitigation.chip_search import ChipSearch
from qtabq.mitigation.correction import Correction
from qtabq.model import Model
from qtabq.table import Draft
from qtabq.training.bounds import Bounds
from qtabq.training.growth.gate_budget import grow_within

_BEARABLE_FLIPS = 0.03  # of each bit; circuits grown on IBM's chips settle near this
_ROUTED_GATES = 3  # that a transpiler makes of one gate, where not every pair is coupled


def grow_for_chip(
    search: ChipSearch, draft: Draft, bounds: Bounds, rng: np.random.Generator
) -> tuple[Model, Correction]:
    """Grow on the coupling map. A chip that could bear far more gates also gets a free circuit.

    That one has richer rotations than a walk can make, and is routed by the transpiler.
    """
    from qtabq.circuits import two_qubit_count  # Qiskit loads slowly, and exact work needs none
    from qtabq.training.lattice.grow import grow_on_chip

    device = search.device
    if "layout" in device.settings:
        raise ValueError(
            f"optimize_for chooses a grown circuit's qubits, but {device!r} pins them. "
            "Pass the device without layout=."
        )
    models, lattice = grow_on_chip(draft, device, bounds, rng, progress=search.progress)
    qubits = max([model.ansatz.num_qubits for model in models] or [2 * len(draft.columns)])
    flips_per_gate = 2 * lattice.usual_flips * (1 if device.chip.all_to_all else _ROUTED_GATES)
    gates = _BEARABLE_FLIPS * qubits / flips_per_gate if flips_per_gate else sys.maxsize
    if not models:  # the stated bits need some gates, however noisy the chip
        gates = max(gates, 2 * sum(2 ** (draft.spec(name).bits or 0) for name in draft.columns))
    if bounds.max_two_qubit_gates is not None:
        gates = min(gates, bounds.max_two_qubit_gates)
    if all(gates > two_qubit_count(model.ansatz) for model in models):
        width = bounds.max_qubits if device.num_qubits is None else len(lattice.qubits)
        width = width and min(width, bounds.max_qubits or width)
        models.append(grow_within(draft, Bounds(width, int(gates)), rng))
    for model in models:
        search.loss(model)
    return search.winner()
