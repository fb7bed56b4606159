"""The rules that users can declare.

Each has the `names` of its columns, and among these the `numbers`, which must be numbers or times.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pandas.api.types import is_list_like

from qtabq.storage import storable
from qtabq.table.rules.expressions import read_formula, value_of


@storable
@dataclass(frozen=True)
class Ordering:
    """The rule that one column never exceeds another, wherever both are present.

    If the two are never equal in the table, they are never equal in samples. A date is compared
    with a finer time by the day.

    Parameters
    ----------
    lower, upper : hashable
        The names of two columns of numbers, or of two columns of times.

    Attributes
    ----------
    names : tuple
        The columns that the rule names.

    Examples
    --------
    >>> Ordering("admitted", "discharged").names
    ('admitted', 'discharged')
    """

    lower: Hashable
    upper: Hashable

    @property
    def names(self) -> tuple[Hashable, ...]:
        return self.lower, self.upper

    numbers = names


@storable
@dataclass(frozen=True)
class Sum:
    """The rule that one column is the sum of others. The total is computed, and takes no qubits.

    Parameters
    ----------
    total : hashable
        The name of the column that holds the sum.
    of : sequence of hashable
        The names of its terms.

    Attributes
    ----------
    names : tuple
        The columns that the rule names.

    Raises
    ------
    ValueError
        If `of` is empty, or is a single name instead of a list.

    Examples
    --------
    >>> Sum("gross", of=["net", "tax"]).names
    ('gross', 'net', 'tax')
    """

    total: Hashable
    of: Sequence[Hashable]

    def __post_init__(self) -> None:
        if not is_list_like(self.of) or not len(self.of):
            raise ValueError(
                f"of is a list of column names, as in ['net', 'tax']; got {self.of!r}."
            )

    @property
    def names(self) -> tuple[Hashable, ...]:
        return self.total, *self.of

    numbers = names

    @property
    def column(self) -> Hashable:
        return self.total

    @property
    def arguments(self) -> tuple[Hashable, ...]:
        return tuple(self.of)

    def value(self, numbers: Mapping[Hashable, np.ndarray]) -> np.ndarray:
        """Return the total in each row, from the terms as floats."""
        return np.sum([numbers[name] for name in self.of], axis=0)


@storable
@dataclass(frozen=True)
class Formula:
    """The rule that one column follows from others by a formula, to within its own rounding.

    One column of the formula is computed, and takes no qubits. The text is read as arithmetic, and
    never run as code.

    Parameters
    ----------
    column : hashable
        The name of the column that holds the result.
    text : str
        Numbers and columns, joined by ``+ - * / // % **``. Backticks quote a name with spaces.
        The functions are ``round``, ``floor``, ``ceil``, ``abs``, ``min``, ``max``, ``sqrt``,
        ``exp``, ``log``, ``log1p``, ``log10``, ``log2`` and those of trigonometry. A time has the
        parts ``year``, ``quarter``, ``month``, ``week``, ``day``, ``dayofyear``, ``weekday``,
        ``date``, ``hour``, ``minute`` and ``time``. ``seconds``, ``minutes``, ``hours``, ``days``
        and ``weeks`` make a duration of a number. ``from_hhmm`` reads 1745 as a time of day, and
        ``hhmm`` writes one so.

    Attributes
    ----------
    names : tuple
        The columns that the rule names.

    Raises
    ------
    ValueError
        If the text is no such formula, or names no column or the result itself.

    Examples
    --------
    >>> Formula("amount", "price * quantity").names
    ('amount', 'price', 'quantity')
    >>> Formula("left", "arrived + days(`nights booked`)").names
    ('left', 'arrived', 'nights booked')
    """

    column: Hashable
    text: str

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise TypeError(f"A formula is text, such as 'price * quantity'; got {self.text!r}.")
        if not self.arguments or self.column in self.arguments:
            raise ValueError(f"{self} must compute {self.column!r} from other columns.")

    @property
    def names(self) -> tuple[Hashable, ...]:
        return self.column, *self.arguments

    numbers = names

    @property
    def arguments(self) -> tuple[Hashable, ...]:
        return read_formula(self.text)[1]

    def value(self, numbers: Mapping[Hashable, np.ndarray]) -> np.ndarray:
        """Return the result in each row, from the arguments as floats. Times are seconds."""
        formula, names = read_formula(self.text)
        values = value_of(formula, [numbers[name] for name in names])
        return np.where(np.isfinite(values), values, np.nan)


@storable
@dataclass(frozen=True)
class OnlyIf:
    """The rule that a column is present, or has certain values, only under a condition.

    Parameters
    ----------
    column : hashable
        The name of the column that is restricted.
    condition : dict
        What other columns must all be, as in ``sample(conditions=...)``: for each a value, a list,
        a range ``(low, high)`` with None for an open end, or None for missing.
    values : value, list or range, optional
        The values of `column` that need the condition. By default, all but a missing one.

    Attributes
    ----------
    names : tuple
        The columns that the rule names.

    Raises
    ------
    ValueError
        If `condition` is no dict of other columns.

    Examples
    --------
    >>> OnlyIf("cigarettes", {"smokes": "yes"}).names
    ('cigarettes', 'smokes')
    >>> OnlyIf("pregnant", {"sex": "female", "age": (12, 55)}, values="yes").names
    ('pregnant', 'sex', 'age')
    """

    column: Hashable
    condition: Mapping[Hashable, Any]
    values: Any = None

    numbers = ()

    def __post_init__(self) -> None:
        condition = self.condition
        if not isinstance(condition, Mapping) or not condition or self.column in condition:
            raise ValueError(
                f"condition maps other columns than {self.column!r} to their values, as in "
                f"{{'smokes': 'yes'}}; got {condition!r}."
            )
        object.__setattr__(self, "condition", {k: _as_stored(v) for k, v in condition.items()})
        object.__setattr__(self, "values", _as_stored(self.values))

    @property
    def names(self) -> tuple[Hashable, ...]:
        return self.column, *self.condition


def _as_stored(wanted: Any) -> Any:
    """Turn a slice into a range, and a set or an array into a list, which a file can hold."""
    if isinstance(wanted, slice) and wanted.step is None:
        return wanted.start, wanted.stop
    if is_list_like(wanted) and not isinstance(wanted, tuple):
        return [_as_stored(part) for part in wanted]
    return wanted


@storable
@dataclass(frozen=True)
class FixedBy:
    """The rule that each value of one column goes with a single label of another.

    A code stays with its name, and a postcode with its state.

    Parameters
    ----------
    column : hashable
        The name of the column that follows, such as the state.
    source : hashable
        The name of the column that fixes it, such as the postcode. Both are read as labels.

    Attributes
    ----------
    names : tuple
        The columns that the rule names.

    Examples
    --------
    >>> FixedBy("state", "postcode").names
    ('state', 'postcode')
    """

    column: Hashable
    source: Hashable

    numbers = ()

    @property
    def names(self) -> tuple[Hashable, ...]:
        return self.column, self.source


@storable
@dataclass(frozen=True)
class Unique:
    """The rule that no two rows of a sample agree in all of these columns.

    Rows in which one of them is missing are not compared. If a sample has more rows than there are
    keys, a column of numbers or times goes on past its range.

    Parameters
    ----------
    columns : hashable or list of hashable
        The name of the key's column, or the names of its columns.

    Attributes
    ----------
    names : tuple
        The columns that the rule names.

    Raises
    ------
    ValueError
        If the list is empty.

    Examples
    --------
    >>> Unique(["store", "day"]).names
    ('store', 'day')
    """

    columns: Hashable | list[Hashable]

    numbers = ()

    def __post_init__(self) -> None:
        if is_list_like(self.columns) and not isinstance(self.columns, tuple):
            object.__setattr__(self, "columns", list(self.columns))  # type: ignore[arg-type]
        if not self.names:
            raise ValueError("Unique needs a column's name, or a list of names; got an empty list.")

    @property
    def names(self) -> tuple[Hashable, ...]:
        """A tuple is one name, as in a MultiIndex."""
        return tuple(self.columns) if isinstance(self.columns, list) else (self.columns,)


Rule = Ordering | Sum | Formula | OnlyIf | FixedBy | Unique
