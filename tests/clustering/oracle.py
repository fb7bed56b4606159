"""Slow twins of the closed forms, made of Qiskit's Statevector alone."""

import numpy as np
from qiskit import QuantumCircuit
from qiskit.quantum_info import Statevector, state_fidelity

from qtabq.clustering.encodings.built_in import Encoding

KINDS = ("angle", "shifted", "amplitude", "hybrid")


def encoding_of(kind, width):
    name = "angle" if kind == "shifted" else kind
    return Encoding.named(name, range(width), pair=(width - 1, 0), shift=kind == "shifted")


def state(encoding, row, centre=False):
    result = Statevector([1.0])
    if encoding.amplitude:
        values = row[list(encoding.amplitude)]
        padded = np.zeros(2 ** int(np.ceil(np.log2(len(values)))))
        padded[: len(values)] = values if values.any() else 1
        result = Statevector(padded / np.linalg.norm(padded))
    for value in encoding.bandwidth * row[list(encoding.angle)]:
        qubit = QuantumCircuit(1)
        shifted = value / 2 if centre else (value + 1) / 2
        qubit.ry(np.pi * (shifted if encoding.shift else value), 0)
        result = result.expand(Statevector(qubit))
    return Statevector(result.data)


def fidelities(encoding, rows, centres):
    """Return (rows, centres)."""
    others = [state(encoding, centre, centre=True) for centre in centres]
    states = [state(encoding, row) for row in rows]
    return np.array([[state_fidelity(one, other) for other in others] for one in states])


def distances(name, fidelity, rows, centres):
    fidelity = np.minimum(fidelity, 1)
    bures = np.sqrt(2 - 2 * np.sqrt(fidelity))
    euclidean = np.linalg.norm(rows[:, None] - centres, axis=2)
    return {"bures": bures, "trace": np.sqrt(1 - fidelity), "weighted": 2 * bures * euclidean}[name]
