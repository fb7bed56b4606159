"""What users can say about their columns, where inference is not enough."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from numbers import Integral

from qtabq.storage import storable

MAX_BITS = 20


@storable
@dataclass(frozen=True)
class Numeric:
    """Treat a column as numbers or times, on `bits` qubits.

    `binning` is "uniform" (equal widths, as in the paper) or "quantile". `bounds` fixes the range
    that uniform bins divide. What is left at None is chosen from the data and the ansatz.
    """

    bits: int | None = None
    binning: str | None = None
    bounds: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if self.bits is not None and not (
            isinstance(self.bits, Integral) and 1 <= self.bits <= MAX_BITS
        ):
            raise ValueError(
                f"bits must be a whole number from 1 to {MAX_BITS}; got {self.bits!r}."
            )
        if self.binning not in (None, "uniform", "quantile"):
            raise ValueError(f"binning must be 'uniform' or 'quantile'; got {self.binning!r}.")
        if self.bounds and (self.binning == "quantile" or not self.bounds[0] < self.bounds[1]):
            raise ValueError(f"bounds are (low, high), for uniform bins; got {self}.")


@storable
@dataclass(frozen=True)
class Categorical:
    """Treat a column as labels. `order` lists them in the order of their qubits."""

    order: Sequence[Hashable] | None = None


@storable
@dataclass(frozen=True)
class Identifier:
    """Keep none of a column's values, and sample fresh placeholders in their place."""


@storable
@dataclass(frozen=True)
class Ordering:
    """A rule: `lower` <= `upper` wherever both are present."""

    lower: Hashable
    upper: Hashable

    @property
    def names(self) -> tuple[Hashable, ...]:
        return self.lower, self.upper


@storable
@dataclass(frozen=True)
class Sum:
    """A rule: `total` is the sum of the columns in `of`."""

    total: Hashable
    of: Sequence[Hashable]

    @property
    def names(self) -> tuple[Hashable, ...]:
        return self.total, *self.of


ColumnSpec = Numeric | Categorical | Identifier
Rule = Ordering | Sum
SubjectSpec = Hashable | list[Hashable] | None
"""The column or columns that name a row's subject; None to find them, False if there are none."""
