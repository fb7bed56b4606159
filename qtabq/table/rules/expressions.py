"""The language of formulas between columns: how names are written, and which functions there are.

Times are seconds since 1970, and durations are seconds. `qtabq.ansatz.formulas` reads and evaluates
the arithmetic, so no text is ever run as code.
"""

import re
from collections.abc import Callable, Hashable, Sequence
from functools import partial

import numpy as np
import pandas as pd

from qtabq.ansatz.formulas import FUNCTIONS, Function, evaluate, parse
from qtabq.table.columns.marginals import DAY, HOUR

Postfix = tuple[float | str, ...]

MINUTE = 60.0
DURATIONS = {"seconds": 1.0, "minutes": MINUTE, "hours": HOUR, "days": DAY, "weeks": 7 * DAY}

# As in pandas, backticks quote a name. A bare one may hold dots, as R's names do.
_BARE_NAME = r"[^\W\d][\w.]*"
_NAME = re.compile(rf"`([^`]+)`|(?<![\w.])({_BARE_NAME})(?![\w.]|\s*\()")


def _date_part(read: Callable[[pd.DatetimeIndex], object], seconds: np.ndarray) -> np.ndarray:
    known = np.isfinite(seconds)
    days = np.floor(np.where(known, seconds, 0) / DAY).clip(-1e8, 1e8).astype("M8[D]")
    return np.where(known, np.asarray(read(pd.DatetimeIndex(np.atleast_1d(days))), float), np.nan)


def _round(x: np.ndarray, decimals: float) -> np.ndarray:
    return np.rint(x * 10.0**decimals) / 10.0**decimals


def _hhmm(seconds: np.ndarray) -> np.ndarray:
    return np.floor(seconds / HOUR) % 24 * 100 + np.floor(seconds / MINUTE) % 60


DATE_PARTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "year": partial(_date_part, lambda days: days.year),
    "quarter": partial(_date_part, lambda days: days.quarter),
    "month": partial(_date_part, lambda days: days.month),
    "week": partial(_date_part, lambda days: days.isocalendar()["week"]),
    "day": partial(_date_part, lambda days: days.day),
    "dayofyear": partial(_date_part, lambda days: days.day_of_year),
    "weekday": partial(_date_part, lambda days: days.day_of_week),
    "date": lambda seconds: np.floor(seconds / DAY) * DAY,
    "hour": lambda seconds: np.floor(seconds / HOUR) % 24,
    "minute": lambda seconds: np.floor(seconds / MINUTE) % 60,
    "time": lambda seconds: seconds % DAY,
}
"""What a clock on the wall, or a calendar, shows of a time."""

_ONE_ARGUMENT: dict[str, Callable[..., np.ndarray]] = {
    **{name: getattr(np, name) for name in ("sqrt", "log1p", "log10", "log2", "floor", "ceil")},
    **{name: partial(np.multiply, size) for name, size in DURATIONS.items()},
    **DATE_PARTS,
    "hhmm": _hhmm,
    "from_hhmm": lambda number: number // 100 * HOUR + number % 100 * MINUTE,
}
_FUNCTIONS = {
    **FUNCTIONS,
    "round": Function(2, _round, last=0.0),
    "min": Function(2, np.minimum),
    "max": Function(2, np.maximum),
    **{name: Function(1, call) for name, call in _ONE_ARGUMENT.items()},
}


def read_formula(text: str) -> tuple[Postfix, tuple[str, ...]]:
    """Return a formula, and the columns that are its variables.

    >>> read_formula("`unit price` * size^2")
    (('x0', 'x1', 2.0, 'pow', 'mul'), ('unit price', 'size'))
    """
    template, names = template_of(text)
    try:
        return parse(template, lambda name: int(name[1:]), _FUNCTIONS), names
    except ValueError as error:
        reason = with_names(str(error), names)
        raise ValueError(f"{reason} Put backticks around a name with spaces.") from None


def template_of(text: str) -> tuple[str, tuple[str, ...]]:
    """Return the text with x0, x1, ... in place of its columns, and their names."""
    names: dict[str, int] = {}

    def variable(match: re.Match[str]) -> str:
        return f"x{names.setdefault(match[1] or match[2], len(names))}"

    return _NAME.sub(variable, text).replace("^", "**"), tuple(names)


def with_names(template: str, names: Sequence[Hashable]) -> str:
    """Write each variable x0, x1, ... as its column's name."""

    def name(match: re.Match[str]) -> str:
        text = str(names[int(match[1])]) if int(match[1]) < len(names) else match[0]
        return text if re.fullmatch(_BARE_NAME, text) else f"`{text}`"

    return re.sub(r"\bx(\d+)\b", name, template)


def value_of(formula: Postfix, arguments: Sequence[np.ndarray]) -> np.ndarray:
    """Evaluate a formula on every row. A division by zero is infinite, and raises nothing."""
    # Python's own floats would raise, or turn complex.
    numbers = tuple(token if isinstance(token, str) else np.float64(token) for token in formula)
    with np.errstate(all="ignore"):
        return np.array(evaluate(numbers, [np.asarray(x, float) for x in arguments], _FUNCTIONS))


def linear(factors: Sequence[float], constant: float = 0.0) -> tuple[Postfix, str]:
    """Return the formula of a weighted sum, and its text. It may have any number of terms.

    >>> linear([1, -2], 6)[1]
    '6 + x0 - 2 * x1'
    """
    formula: list[float | str] = []
    text = f"{constant:.15g}" if constant else ""
    for index, factor in enumerate(factors):
        formula += [f"x{index}", float(factor), "mul", *(["add"] if index else [])]
        size = "" if abs(factor) == 1 else f"{abs(factor):.15g} * "
        sign = ("-" if factor < 0 else "") if not text else " - " if factor < 0 else " + "
        text += f"{sign}{size}x{index}"
    return (*formula, float(constant), "add"), text
