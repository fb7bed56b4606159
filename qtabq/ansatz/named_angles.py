"""Angles in a dict, as Qiskit's `assign_parameters` takes them."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np


def in_order(angles: Mapping[Any, Any], parameters: Iterable[Any]) -> list[Any]:
    """Return the value of each of `parameters`. A key is a Parameter, a vector of them or a name.

    Parameters match by name, because a model keeps the names and not the user's objects.
    """
    names, found = dict.fromkeys(map(str, parameters)), {}
    for key, value in angles.items():
        members, values = getattr(key, "params", [key]), np.ravel(value)
        if len(values) != len(members):
            raise ValueError(f"Expected {len(members)} angle(s) for {key}; got {len(values)}.")
        for name, own in zip(map(str, members), values, strict=True):
            if name not in names:
                raise ValueError(
                    f"The circuit has no parameter {name!r}. Its {len(names)} parameters begin "
                    f"with {list(names)[:3]}."
                )
            if name in found:
                raise ValueError(f"The angles give the parameter {name!r} twice.")
            found[name] = own
    if missing := [name for name in names if name not in found]:
        raise ValueError(
            f"The angles have no value for {missing[0]!r}. Give all {len(names)} parameters one."
        )
    return [found[name] for name in names]
