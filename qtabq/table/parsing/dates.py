"""The grammar of dates and clock times. A pattern is a format of `datetime.strptime`."""

import datetime as dt
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from qtabq.table.parsing.texts import matches

# With dots or dashes the year has four digits, as 1.2.10 is more often a version.
_DAY_AND_MONTH = (
    r"^(?P<first>\d\d?)(?:/(?P<second>\d\d?)/\d\d(?:\d\d)?|[.-](?P<dotted>\d\d?)[.-]\d{4})"
    r"(?:[ T]\d\d?:\d\d.*)?$"
)
# pandas guesses no pattern for a bare time or a year of two digits.
_SHORT = re.compile(
    r"(?:\d\d?(?P<mark>[/.-])(?P<month>\d\d?|[A-Za-z]{3})(?P=mark)"
    r"(?P<year>\d\d(?:\d\d)?)(?P<space> |$))?"
    r"(?P<clock>\d\d?:\d\d(?P<second>:\d\d(?P<fraction>\.\d+)?)?(?P<half> ?[AaPp][Mm])?)?"
)
_FAR_YEAR = r"(?:0\d|1[0-6]|2[2-9]|[3-9]\d)\d\d"  # pandas parses 1677 to 2262 only
_GUESSES = 8  # texts whose patterns are tried in a round; enough to get past a few stray words
_MOST_PATTERNS = 4  # bounds the work on text that is no dates


class AmbiguousDatesError(ValueError):
    """The dates do not show which of day and month comes first. `where` marks those in doubt."""

    def __init__(self, message: str, where: np.ndarray | None = None) -> None:
        super().__init__(message)
        self.where = where


def has_day_and_month(texts: pa.Array) -> np.ndarray:
    """Mark the dates that start with two numbers in either order, such as 01/02/2024."""
    return matches(texts, _DAY_AND_MONTH)


def day_comes_first(texts: pa.Array) -> bool:
    """Settle the order of day and month from dates such as 13/01/2024.

    Raises `AmbiguousDatesError` if it matters and no date shows it, or if dates show both orders.
    """
    dated = has_day_and_month(texts)
    found = pc.extract_regex(texts.filter(dated), _DAY_AND_MONTH)
    first = np.asarray(found.field("first").cast("int64"))
    second = pc.binary_join_element_wise(
        found.field("second"), found.field("dotted"), pa.scalar("", texts.type)
    )
    second = np.asarray(second.cast("int64"))
    day_first, month_first = (
        ((first > 12) & (second <= 12)).any(),
        ((second > 12) & (first <= 12)).any(),
    )
    if day_first and month_first:
        raise AmbiguousDatesError("some have the day first, and some the month")
    doubtful = dated.copy()
    doubtful[dated] = (first != second) & (first <= 12) & (second <= 12)
    if doubtful.any() and not day_first and not month_first:
        example = texts.filter(doubtful)[0].as_py()
        raise AmbiguousDatesError(f"{example!r} reads day first and month first", doubtful)
    return bool(day_first)


def find_patterns(texts: pa.Array, dayfirst: bool) -> list[str]:
    """Return the patterns that read the texts, the one that reads the most first."""
    unread = texts.filter(matches(texts, r"\d"))
    patterns: list[str] = []
    while len(unread) and len(patterns) < _MOST_PATTERNS:
        examples = unread[:: -(-len(unread) // _GUESSES)].to_pylist()
        guesses = dict.fromkeys(filter(None, (_guess(text, dayfirst) for text in examples)))
        failed = {guess: np.isnan(read_dates(unread, [guess])) for guess in guesses}
        best = min(failed, key=lambda guess: failed[guess].sum(), default=None)
        if best is None or failed[best].all():
            break
        patterns.append(best)
        unread = unread.filter(failed[best])
    return patterns


def read_dates(texts: pa.Array, patterns: Sequence[str]) -> np.ndarray:
    """Return seconds since 1970 in UTC, with NaN for texts that no pattern reads.

    >>> read_dates(pa.array(["02/01/1970", "31/12/9999", "soon"]), ["%d/%m/%Y"]).tolist()
    [86400.0, 253402214400.0, nan]
    """
    cells, seconds = texts.to_numpy(zero_copy_only=False), np.full(len(texts), np.nan)
    dated = matches(texts, r"\d")  # pandas would read "now" and "today"
    for pattern in patterns:
        unread = dated & np.isnan(seconds)
        # pandas' cache would take texts that differ only after a zero byte for the same.
        seconds[unread] = to_seconds(
            pd.to_datetime(cells[unread], format=pattern, errors="coerce", utc=True, cache=False)
        )
    unread_rows = np.flatnonzero(np.isnan(seconds))
    for row in unread_rows[matches(texts.take(unread_rows), rf"(?:^|\D){_FAR_YEAR}")]:
        for pattern in reversed(patterns):
            with suppress(ValueError):
                far = dt.datetime.strptime(cells[row], pattern)
                seconds[row] = far.replace(tzinfo=far.tzinfo or dt.UTC).timestamp()
    return seconds


def to_seconds(stamps: pd.DatetimeIndex) -> np.ndarray:
    """Return seconds since 1970, with NaN for NaT."""
    per_second = np.timedelta64(1, "s") // np.timedelta64(1, stamps.unit)
    whole, rest = np.divmod(stamps.asi8, per_second)
    return np.where(stamps.isna(), np.nan, whole + np.floor(rest * 1e6 / per_second) / 1e6)


def _guess(text: str, dayfirst: bool) -> str | None:
    if short := _SHORT.fullmatch(text):
        return _short_pattern(short, dayfirst)
    with warnings.catch_warnings(action="ignore"):  # pandas remarks on each guess it overrules
        # pandas guesses nothing from a year that it cannot hold.
        near = re.sub(rf"(?<![\d:.+])(?<!:\d\d-){_FAR_YEAR}\b", "2000", text, count=1)
        pattern = guess_datetime_format(near, dayfirst and not text[:4].isdecimal())
    # A date has a year and more, and its day never follows its year.
    dated = pattern and "%Y" in pattern and not re.match(r"%Y.?%d|%Y$", pattern)
    return pattern if dated else None


def _short_pattern(found: re.Match[str], dayfirst: bool) -> str:
    date = clock = ""
    if mark := found["mark"]:
        year = "%Y" if len(found["year"]) == 4 else "%y"
        dayfirst = dayfirst or (mark == "." and year == "%y")
        order = (
            ["%d", "%b"] if found["month"].isalpha() else ["%d", "%m"] if dayfirst else ["%m", "%d"]
        )
        date = mark.join([*order, year]) + found["space"]
    if found["clock"]:
        clock = "%I:%M" if found["half"] else "%H:%M"
        clock += ":%S" * bool(found["second"]) + ".%f" * bool(found["fraction"])
        clock += found["half"][:-2] + "%p" if found["half"] else ""
    return date + clock
