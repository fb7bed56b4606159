"""The one grammar of blanks, numbers and dates in text, for files and DataFrames alike.

Texts are Arrow arrays. `mark` is the decimal mark, "." or ",", and a date's pattern is a format of
`datetime.strptime`.
"""

import datetime as dt
import re
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

PROGRAM_BLANKS = ("", "na", "n/a", "#n/a", "nan", "null", r"\n", "#div/0!", "#value!", "#num!")
"""What programs write for a missing number. Among labels these are labels: NA is Namibia."""

BLANKS = (*PROGRAM_BLANKS, "?", "-", "--", ".", "nat", "none")
"""The same, with what people type."""


def as_texts(cells: Iterable[object]) -> pa.Array:
    """Return cells as text without the spaces around it."""
    encoded = [str(cell).encode(errors="replace") for cell in cells]  # Arrow takes valid UTF-8 only
    return pc.utf8_trim_whitespace(pa.array(encoded, pa.large_binary()).cast(pa.large_string()))


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    """Mark the texts in which a regular expression, in RE2's syntax, finds a match."""
    return np.asarray(pc.match_substring_regex(texts, pattern))


def is_among(texts: pa.Array, words: tuple[str, ...]) -> np.ndarray:
    """Mark the texts that are one of the lower-case `words`, in any letter case."""
    return np.asarray(pc.is_in(pc.ascii_lower(texts), pa.array(words, texts.type)))


def is_blank(texts: pa.Array) -> np.ndarray:
    return is_among(texts, BLANKS)


GROUPERS = {".": ",'\u2019\u00a0\u202f", ",": ". \u00a0\u202f"}
"""For each decimal mark, what may stand between thousands."""

MINUS = "-\u2212"

FEW_LABELS = 20
"""Up to this many distinct values, a column loses nothing by being read as labels."""

_COMMON = 3  # rows; one or two odd spellings are slips of the hand
_SPACE = "[ \u00a0\u202f]"
_LETTER = r"[A-Za-z\x{a1}-\x{10ffff}]"  # Unicode's own class takes milliseconds to compile
_CURRENCY = rf"^([{MINUS}+(]?)\p{{Sc}}{_SPACE}?"
_UNIT = rf"(?:{_SPACE}?[%\p{{Sc}}]|{_SPACE}{_LETTER}{{1,4}})(\)?)$"
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}


def is_number(texts: pa.Array, mark: str) -> np.ndarray:
    """Mark the numbers without a unit, such as 1,234.5, 1e-05, (7.25) and 86.54-."""
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{GROUPERS[mark]}]\d{{3}})+)"
    fraction = rf"[{mark}]\d+"
    number = rf"(?:(?:{whole}(?:{fraction})?|{fraction})(?:[eE][-+]?\d+)?|[iI]nf)"
    accounting = rf"\({number}\)|{whole}{fraction}-"  # a bare 5- may be a grade
    return matches(texts, rf"^(?:[{MINUS}+]?{number}|{accounting})$")


def is_code(texts: pa.Array) -> np.ndarray:
    """Mark what only looks like a number: leading zeros (007) and bare exponents (12E3)."""
    return matches(texts, rf"^[{MINUS}+(]?(?:0\d|\d+[eE]\d)")


def without_units(texts: pa.Array) -> pa.Array:
    """Remove a currency before a number or a short unit after it, and narrow full-width digits."""
    if matches(texts, r"[\x{ff01}-\x{ff5e}]").any():
        texts = pa.array([text.translate(_FULL_WIDTH) for text in texts.to_pylist()], texts.type)
    return pc.replace_substring_regex(
        pc.replace_substring_regex(texts, _CURRENCY, r"\1"), _UNIT, r"\1"
    )


def plain_digits(numbers: pa.Array, mark: str) -> pa.Array:
    """Spell numbers as a program does: (1.234,5) becomes -1234.5."""
    if mark == "." and matches(numbers, r"^-?[\d.]+(?:e-?\d+)?$").all():
        return numbers  # matching is ten times faster than replacing
    numbers = pc.replace_substring_regex(numbers, f"[{GROUPERS[mark]}+]", "")
    numbers = pc.replace_substring(numbers, ",", ".") if mark == "," else numbers
    return pc.replace_substring_regex(numbers, r"^(?:\((.*)\)|(.*)-|\x{2212}(.*))$", r"-\1\2\3")


def read_numbers(texts: pa.Array, mark: str) -> np.ndarray:
    """Return the texts as floats, with NaN for those that are no numbers.

    >>> read_numbers(pa.array(["$1,200", "86.54-", "(7 kg)", "soon"]), ".").tolist()
    [1200.0, -86.54, -7.0, nan]
    """
    bare = without_units(texts)
    digits = plain_digits(pc.if_else(is_number(bare, mark), bare, "nan"), mark)
    return np.array(digits.cast(pa.float64()))


def as_typed(numbers: np.ndarray) -> np.ndarray:
    """Return doubles. The single float 0.1 becomes 0.1, where widening gives 0.10000000149."""
    if numbers.dtype.kind != "f" or numbers.dtype.itemsize >= 8:
        return numbers.astype(float)
    return np.asarray(pa.array(numbers.astype("f")).cast("string").cast("double"))


def spelt_as_labels(numbers: pa.Array, rows: np.ndarray, mark: str) -> bool:
    """Whether distinct numbers, in `rows` rows each, are labels in which a last zero matters.

    That is so in brackets throughout, as (1) and (2), and for versions or diagnoses such as 3.9 and
    3.10, which repeat and have no one number of decimals.
    """
    if pc.all(pc.starts_with(numbers, "(")).as_py():
        return True
    is_common = rows >= _COMMON
    if 2 * rows[is_common].sum() <= rows.sum():
        return False
    common = numbers.filter(is_common)
    padded = matches(common, rf"[{mark}]\d+0$")
    if not padded.any():
        return False
    decimals = np.asarray(
        pc.binary_length(pc.replace_substring_regex(common, rf"^[^{mark}]*[{mark}]?", ""))
    )
    short = (decimals > 0) & (decimals < decimals[padded].max())
    if len(common) <= FEW_LABELS or not short.any():
        return bool(short.any())
    # Measurements that were saved with two precisions have both spellings of most values.
    values, counts = np.unique(read_numbers(numbers, mark), return_counts=True)
    has_twin = np.isin(read_numbers(common.filter(short), mark), values[counts > 1])
    return bool(0 < has_twin.mean() < 0.5)


MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_LIKE_A_DATE = rf"(?i)^(?:\d{{1,4}}[-/.:]\d\d?|\d\d?[- ](?:{MONTHS})|(?:{MONTHS})[a-z]* \d)"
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


def starts_like_a_date(texts: pa.Array) -> np.ndarray:
    """Mark the texts that may be dates or clock times, without trying any pattern."""
    return matches(texts, _LIKE_A_DATE)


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
