"""One layer of the TabularQGAN paper's circuit."""

from itertools import pairwise

from qtabq.ansatz.parts import Register, Rotation

WIRINGS = ("star", "chain")


def layer(registers: tuple[Register, ...], wiring: str) -> list[Rotation]:
    """Return a layer's rotations: 3n - 2 for n binary qubits, and c for c one-hot ones.

    A one-hot register that comes first has nothing to be controlled by, and gets c - 1.
    """
    if wiring not in WIRINGS:
        raise ValueError(f"wiring must be one of {WIRINGS}; got {wiring!r}.")
    if any(not register.one_hot for register in registers[1:]):
        raise ValueError(
            "The layered ansatz has at most one binary register, and it comes first; got "
            f"{','.join(map(str, registers))}. Merge the binary ones, as in 'n7,c3'."
        )
    rotations: list[Rotation] = []
    previous = range(0)
    for register in registers:
        qubits = range(previous.stop, previous.stop + register.size)
        if register.one_hot:
            pairs = pairwise(qubits) if wiring == "chain" else ((qubits[0], q) for q in qubits[1:])
            rotations += [Rotation.givens(*pair) for pair in pairs]
            if previous:
                control = previous[-1 if wiring == "chain" else 0]
                rotations.append(Rotation.givens(*qubits[:2], controls=[control]))
        else:
            rotations += [Rotation.ry(qubit) for qubit in qubits]
            rotations += [Rotation.yy(*pair) for pair in pairwise(qubits)]
            rotations += [Rotation.ry(low, controls=[high]) for high, low in pairwise(qubits)]
        previous = qubits
    return rotations
