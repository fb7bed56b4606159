"""Checks on the arguments that users pass."""

from collections.abc import Sequence
from numbers import Integral, Real

import numpy as np

RandomState = int | np.random.Generator | None


def whole_number(name: str, value: object, least: int = 1) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of {least} or more; got {value!r}.")
    return int(value)


def positive_number(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise ValueError(f"{name} must be a number above 0; got {value!r}.")
    return float(value)


def finite(name: str, values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise ValueError(f"{name} must be finite; got {values[~np.isfinite(values)][0]}.")
    return values


def random_generator(random_state: RandomState) -> np.random.Generator:
    """Return the generator that a user's `random_state` stands for. A generator is not copied."""
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError):
        raise ValueError(
            "random_state must be a whole number of 0 or more, a numpy.random.Generator or None; "
            f"got {random_state!r}."
        ) from None


def boolean(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def one_of(name: str, value: object, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {tuple(choices)}; got {value!r}.")
    return value
