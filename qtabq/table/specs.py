"""What users can say about their columns, where inference is not enough."""

import datetime as dt
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import isfinite
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from qtabq.storage import storable
from qtabq.table.rules.declarations import FixedBy, Rule

MAX_BITS = 20  # a million bins, which is more than a table has rows to fill


@storable
@dataclass(frozen=True)
class Numeric:
    """Treat a column as numbers or times.

    Parameters
    ----------
    bits : int, default=None
        The column's number of qubits, from 1 to 20. None chooses it from the data and the circuit.
    binning : {"uniform", "quantile"}, default=None
        Bins of equal width, as in the paper, or of equal probability. None means quantile bins for
        a grown circuit, and uniform bins for a layered one.
    bounds : tuple of two numbers or times, default=None
        The range (low, high) that uniform bins divide. None takes it from the data. Times are kept
        as seconds. With `epsilon`, the range is public, and values outside it are clamped.

    Raises
    ------
    ValueError
        If a setting is out of range, or `bounds` come with quantile bins.

    Examples
    --------
    >>> columns = {"age": Numeric(bits=5, binning="uniform", bounds=(0, 96))}
    >>> columns["age"].bits
    5
    """

    bits: int | None = None
    binning: str | None = None
    bounds: tuple[Any, Any] | None = None

    def __post_init__(self) -> None:
        if self.bits is not None and not (
            isinstance(self.bits, Integral) and 1 <= self.bits <= MAX_BITS
        ):
            raise ValueError(
                f"bits must be a whole number from 1 to {MAX_BITS}; got {self.bits!r}."
            )
        if self.binning not in (None, "uniform", "quantile"):
            raise ValueError(f"binning must be 'uniform' or 'quantile'; got {self.binning!r}.")
        if (given := self.bounds) is not None:
            object.__setattr__(self, "bounds", _as_numbers(given))
        if self.bounds and (self.binning == "quantile" or not self.bounds[0] < self.bounds[1]):
            raise ValueError(
                f"bounds are (low, high), for uniform bins; got {given!r} with "
                f"binning={self.binning!r}."
            )


def _as_numbers(bounds: Any) -> tuple[float, float]:
    def number(end: Any) -> Any:
        if isinstance(end, dt.timedelta | np.timedelta64):
            return pd.Timedelta(end).total_seconds()
        return end if isinstance(end, Real) else pd.Timestamp(end).tz_localize(None).timestamp()

    with suppress(TypeError, ValueError):
        low, high = map(number, bounds)
        if isfinite(low) and isfinite(high):
            return low, high
    raise ValueError(f"bounds are two finite numbers or two times, (low, high); got {bounds!r}.")


@storable
@dataclass(frozen=True)
class Categorical:
    """Treat a column as labels, even if it holds numbers or looks like an identifier.

    Parameters
    ----------
    order : sequence, default=None
        Every label of the column, in the order of their qubits. None keeps the order of a category
        dtype, and sorts other labels. With `epsilon`, these labels are public, and any other
        counts as missing.

    Examples
    --------
    >>> columns = {"zip": Categorical(), "size": Categorical(order=["S", "M", "L"])}
    >>> columns["size"]
    Categorical(order=['S', 'M', 'L'])
    """

    order: Sequence[Hashable] | None = None


@storable
@dataclass(frozen=True)
class Identifier:
    """Keep none of a column's values, and sample fresh placeholders in their place.

    Only whether a value is missing is modelled. Rows that share a value count as one subject,
    unless the table shows otherwise.

    Examples
    --------
    >>> {"nickname": Identifier()}
    {'nickname': Identifier()}
    """


ColumnSpec = Numeric | Categorical | Identifier
SubjectSpec = Hashable | list[Hashable] | None
"""The column or columns that name a row's subject; None to find them, False if there are none."""


def checked_specs(
    specs: Mapping[Hashable, ColumnSpec] | None, rules: Sequence[Rule] | None
) -> Mapping[Hashable, ColumnSpec]:
    """Check the types of the arguments `columns` and `rules`, and return the first."""
    specs = specs or {}
    if not isinstance(specs, Mapping):
        raise TypeError(f"columns maps names to types, as in {{'age': Numeric()}}; got {specs!r}.")
    for name, spec in specs.items():
        if not isinstance(spec, ColumnSpec | None):
            raise TypeError(
                f"Column {name!r} must be Numeric(), Categorical() or Identifier(); got {spec!r}."
            )
    if isinstance(rules, Rule) or not all(isinstance(rule, Rule) for rule in rules or ()):
        raise TypeError(
            "rules is a list of Ordering, Sum, Formula, OnlyIf, FixedBy and Unique objects; got "
            f"{rules!r}."
        )
    return specs


def implied_specs(rules: Sequence[Rule] | None) -> dict[Hashable, ColumnSpec]:
    """Return the types that the rules need their columns to have."""
    lookups = (rule for rule in rules or () if isinstance(rule, FixedBy))
    labels: dict[Hashable, ColumnSpec] = {x: Categorical() for rule in lookups for x in rule.names}
    return labels | {name: Numeric() for rule in rules or () for name in rule.numbers}


def subject_names(subject: SubjectSpec) -> list[Hashable]:
    """The columns that `subject` names. A tuple is one name, as in a MultiIndex."""
    if subject is None or subject is False:
        return []
    return subject if isinstance(subject, list) else [subject]
