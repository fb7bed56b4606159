"""Refuse noise whose errors would miss the circuit, and so give a clean result in silence."""

from collections.abc import Callable, Iterable

Site = tuple[str, tuple[int, ...]]

_KINDS = ("readout", "one-qubit", "two-qubit")


def refuse_missed(
    listed: Iterable[tuple[str, int]], covers: Callable[..., bool], sites: list[Site]
) -> None:
    """Raise if the noise has errors of a kind that the circuit can suffer, and none applies.

    `listed` has the name and the number of qubits of each instruction that the noise has errors
    for, and `covers(name, qubits)` says whether it describes one of the circuit's `sites`.
    """
    named: dict[str, list[str]] = {}
    for name, size in sorted(listed):
        named.setdefault(_kind(name, size), []).append(name)
    groups: dict[tuple[str, str], list[Site]] = {}
    for name, qubits in sites:
        if name not in ("delay", "rz"):  # rz is a change of frame, which has no error to miss
            # Each entangling gate needs errors of its own: those of cz say nothing about rzz.
            key = _kind(name, len(qubits)), name if len(qubits) == 2 else ""
            groups.setdefault(key, []).append((name, qubits))
    for (kind, _), own in groups.items():
        if kind in named and not any(covers(*site) for site in own):
            raise ValueError(
                f"The noise has {kind} errors on {named[kind]}, but touches none of the "
                f"circuit's {sorted({name for name, _ in own})} on qubits "
                f"{sorted({q for _, qubits in own for q in qubits})}. Add errors to those, or "
                "pin a layout on the qubits that have them."
            )


def _kind(name: str, size: int) -> str:
    return _KINDS[0 if name == "measure" else size]
