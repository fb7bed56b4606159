"""The lists that a study takes: values with their labels, counts and seeds."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from qiskit import QuantumCircuit

from qtabq.arguments import whole_number
from qtabq.hardware import Device
from qtabq.studies.runner.identity import digest

if TYPE_CHECKING:
    pass


MAX_CELLS = 100_000  # a file each; at a second a cell, more than a day


def listed(name: str, values: Any) -> list[Any]:
    """Return one value, or several, as a list that is not empty."""
    several = isinstance(values, Iterable) and not isinstance(values, str)
    if not (found := list(values) if several else [values]):
        raise ValueError(f"{name} needs at least one value; got {values!r}.")
    return found


def counts(name: str, values: int | Iterable[int], least: int = 1) -> list[int]:
    """Return whole numbers, without repeats."""
    return list(dict.fromkeys(whole_number(name, value, least) for value in listed(name, values)))


def seed_list(seeds: int | Iterable[int]) -> Sequence[int]:
    """Read a number of seeds, which then start at 0, or the seeds themselves."""
    if isinstance(seeds, Integral):
        return range(whole_number("seeds", seeds))
    return counts("seeds", seeds, 0)


def check_cell_count(count: int) -> None:
    if count > MAX_CELLS:
        raise ValueError(
            f"This study has {count:,} cells, over the limit of {MAX_CELLS:,}. "
            "Use fewer settings or seeds."
        )


class GridValue(NamedTuple):
    """A value, what the table calls it, and its digest."""

    value: Any
    label: Any
    digest: str


def choices(name: str, values: Iterable[Any] | Mapping[str, Any]) -> list[GridValue]:
    """Label distinct values: by a mapping's keys, or else by what they are."""
    names = list(values) if isinstance(values, Mapping) else None
    items = listed(name, values.values() if isinstance(values, Mapping) else values)
    found: dict[Any, GridValue] = {}
    for index, item in enumerate(items):
        value = item.item() if isinstance(item, np.generic) else item
        label, key = _label(names[index] if names else value), digest(value)
        if found.get(label, GridValue(None, None, key)).digest != key:
            label = f"{label} #{index + 1}"
        found[label] = GridValue(value, label, key)
    return list(found.values())


def _label(value: Any) -> Any:
    if isinstance(value, str | int | float):
        return value
    return value.name if isinstance(value, Device | QuantumCircuit) else repr(value)
