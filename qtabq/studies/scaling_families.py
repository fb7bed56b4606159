"""Families of circuits that differ in width alone."""

from collections.abc import Iterable
from contextlib import suppress
from numbers import Integral

import numpy as np
import pandas as pd

from qtabq.ansatz import WIRINGS, Ansatz
from qtabq.ansatz.parts import MAX_BINARY_QUBITS
from qtabq.arguments import RandomState, random_generator
from qtabq.hardware import DeviceLike, TooLargeError, check_device
from qtabq.table import Numeric, infer
from qtabq.training.bounds import Bounds
from qtabq.training.growth.gate_budget import grow_within
from qtabq.training.lattice.grow import grow_on_chip

SIZES = (5, 9, 17, 29, 45, 65, 89, 117, 149)
MIN_QUBITS, MAX_QUBITS = 5, 1000
_CATEGORIES = 4
_QUBITS_ON_A_CHIP = 1.5  # two for each column of numbers, and at least one for each of labels
_ROWS = 1000  # enough to find every link
_CORRELATION = 0.7  # a column's parent explains half of its variance


def layered_families(sizes: Iterable[int] = SIZES, *, depth: int = 2) -> dict[str, list[Ansatz]]:
    """Return the paper's ansatz in each wiring, with more registers and with wider ones.

    >>> layered_families([13])["chain, more registers"]
    [<Ansatz n1,c4,c4,c4: 13 qubits, 26 angles>]
    >>> layered_families([13])["chain, wider registers"]
    [<Ansatz n5,c8: 13 qubits, 42 angles>]
    """
    sizes = _checked(sizes)
    return {
        f"{wiring}, {name}": [Ansatz.layered(layout(size), depth, wiring=wiring) for size in sizes]
        for wiring in WIRINGS
        for name, layout in (("more registers", _more), ("wider registers", _wider))
    }


def grown_family(
    sizes: Iterable[int] = SIZES,
    *,
    device: DeviceLike = "aer",
    random_state: RandomState = 0,
) -> list[Ansatz]:
    """Grow circuits of about these sizes on the first columns of one generated table.

    On a noisy `device` they are grown on its coupling map, by one short search of the kind that
    `optimize_for` makes. Sizes that the chip cannot hold are left out.
    """
    sizes, device, rng = _checked(sizes), check_device(device), random_generator(random_state)
    qubits_per_column = _CATEGORIES if device.target is None else _QUBITS_ON_A_CHIP
    table = _linked_table(int(sizes[-1] / qubits_per_column), rng)
    family: list[Ansatz] = []
    for size in sizes:
        own = table.iloc[:, : int(size / qubits_per_column)]
        if device.target is None:
            family.append(grow_within(infer(own, detect_rules=False), Bounds(), rng).ansatz)
            continue
        numbers = own.select_dtypes("number").columns
        draft = infer(own, dict.fromkeys(numbers, Numeric(bits=2)), detect_rules=False)
        with suppress(TooLargeError):
            models = grow_on_chip(draft, device, Bounds(size), rng, quick=True)[0]
            family += [model.ansatz for model in models]
    return family


def _more(size: int) -> str:
    count, spare = divmod(size - 1, _CATEGORIES)
    return f"n{1 + spare}" + f",c{_CATEGORIES}" * count


def _wider(size: int) -> str:
    binary = min(2 * size // 5, MAX_BINARY_QUBITS)
    return f"n{binary},c{size - binary}"


def _linked_table(width: int, rng: np.random.Generator) -> pd.DataFrame:
    """Categories and numbers in turn, each depending on one earlier column picked at random."""
    hidden = rng.normal(size=(width, _ROWS))
    for column in range(1, width):
        parent = hidden[rng.integers(column)]
        hidden[column] = _CORRELATION * parent + np.sqrt(1 - _CORRELATION**2) * hidden[column]
    names = [f"level {level}" for level in range(_CATEGORIES)]
    columns = [
        values if column % 2 else pd.qcut(values, _CATEGORIES, labels=names).astype(str)
        for column, values in enumerate(hidden)
    ]
    return pd.DataFrame({f"column {index}": column for index, column in enumerate(columns)})


def _checked(sizes: Iterable[int]) -> list[int]:
    sizes = list(sizes)
    if not sizes or not all(
        isinstance(size, Integral) and MIN_QUBITS <= size <= MAX_QUBITS for size in sizes
    ):
        raise ValueError(
            f"sizes must be whole numbers of qubits from {MIN_QUBITS} to {MAX_QUBITS}; got {sizes}."
        )
    return sorted(set(sizes))
