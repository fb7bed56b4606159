"""The settings of a differentially private fit, checked before anything is spent."""

from collections.abc import Hashable
from dataclasses import dataclass
from numbers import Real

from qtabq.arguments import whole_number

# Past these the noise is of no use, or is none, and OpenDP's arithmetic runs out of digits.
_EPSILONS, _DELTAS = (1e-3, 1e6), (1e-12, 0.1)


@dataclass(frozen=True)
class PrivacySettings:
    """`delta` and `max_subject_rows` are None if they are to be chosen from noisy counts."""

    epsilon: float
    delta: float | None = None
    subject: tuple[Hashable, ...] = ()
    max_subject_rows: int | None = None


def checked_settings(
    epsilon: object, delta: object, subject: list[Hashable], max_subject_rows: object
) -> PrivacySettings | None:
    """Return None if no guarantee is asked for."""
    if epsilon is None:
        for name, value in (("delta", delta), ("max_subject_rows", max_subject_rows)):
            if value is not None:
                raise ValueError(f"{name}={value!r} gives no privacy by itself. Pass epsilon too.")
        return None
    if max_subject_rows is not None and not subject:
        raise ValueError("max_subject_rows needs subject=, the columns that tell whose row it is.")
    return PrivacySettings(
        _within("epsilon", epsilon, *_EPSILONS),
        None if delta is None else _within("delta", delta, *_DELTAS),
        tuple(subject),
        None if max_subject_rows is None else whole_number("max_subject_rows", max_subject_rows),
    )


def refuse_init(init: object) -> None:
    if init is not None:
        raise ValueError(
            "epsilon takes no init: that model's encoding and circuit would carry its own table "
            "into this one, outside the budget. Fit without it."
        )


def _within(name: str, value: object, low: float, high: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        raise ValueError(f"{name} must be a number from {low:g} to {high:g}; got {value!r}.")
    return float(value)
