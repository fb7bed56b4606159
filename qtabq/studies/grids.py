"""Hyperparameter grids: the paper's, and how a user's becomes a list of settings."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from qiskit import QuantumCircuit

from qtabq.hardware import Device, check_device
from qtabq.studies.identity import OWN_SETTINGS, digest
from qtabq.studies.runner import check_cell_count, listed

Grid = Mapping[str, Any]

PAPER_GRID: Grid = MappingProxyType(
    {
        "depth": (1, 2, 3, 4),
        "batch_size": (0.1, 0.2),
        "generator_rate": (0.05, 0.1, 0.2),
        "discriminator_rate": (0.05, 0.1, 0.2),
        "generator_loss": ("paper",),
        "epochs": (3000,),
        "patience": (None,),
    }
)
"""Table 2 of the TabularQGAN paper: 72 settings, which it ran at 5 seeds each."""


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


def expand(model: Any, grid: str | Grid | Sequence[Grid], seeds: int) -> list[dict[str, GridValue]]:
    """Return every setting. Each names all that any of the grids varies."""
    grids = [PAPER_GRID] if grid == "paper" else [grid] if isinstance(grid, Mapping) else grid
    if isinstance(grids, str) or not grids or not all(isinstance(g, Mapping) and g for g in grids):
        raise ValueError(
            "grid must be 'paper', a dict such as {'depth': [1, 2]}, or a list of such dicts; "
            f"got {grid!r}."
        )
    own = model.get_params(deep=False)
    names = list(dict.fromkeys(name for one in grids for name in one))
    allowed = [name for name in own if name not in OWN_SETTINGS]
    for name in names:
        if name not in allowed:
            raise ValueError(
                f"A sweep of {type(model).__name__} cannot vary {name!r}. Choose from {allowed}, "
                "and set the seeds with seeds=."
            )
    axes = [[_axis(name, one.get(name, [own[name]])) for name in names] for one in grids]
    check_cell_count(seeds * sum(math.prod(map(len, one)) for one in axes))
    settings: dict[tuple[str, ...], dict[str, GridValue]] = {}
    labels: dict[tuple[Any, ...], tuple[str, ...]] = {}
    for row in (row for one in axes for row in product(*one)):
        key, label = tuple(c.digest for c in row), tuple(c.label for c in row)
        if labels.setdefault(label, key) != key:
            raise ValueError(
                f"Two different settings are both labelled {label}. Name their values, as in "
                "{'ansatz': {'small': ..., 'large': ...}}."
            )
        settings.setdefault(key, dict(zip(names, row, strict=True)))
    return list(settings.values())


def _axis(name: str, values: Any) -> list[GridValue]:
    if name in ("device", "optimize_for"):
        if isinstance(values, Mapping):
            values = {label: v and check_device(v, name) for label, v in values.items()}
        else:
            values = [v and check_device(v, name) for v in listed(name, values)]
    return choices(name, values)


def _label(value: Any) -> Any:
    if isinstance(value, str | int | float):
        return value
    return value.name if isinstance(value, Device | QuantumCircuit) else repr(value)
