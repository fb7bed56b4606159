"""Recognise numbers and dates that were left as text."""

import re
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from qtabq.table.encoding.scales import BRACKETS, SWAP_MARKS, NumberStyle, TimeStyle

BLANKS = frozenset(["", "?", "-", "--", ".", "na", "n/a", "#n/a", "nan", "nat", "null", "none"])

_NUMBER = re.compile(
    r"[-+]?(?P<prefix>[$€£¥]?)-?(?P<whole>\d{1,3}(?:,\d{3})+|\d*)"
    r"(?P<fraction>\.\d+)?(?:[eE][-+]?\d+)?(?P<suffix>\s?[%€]|\s[^\W\d]{1,4}|)"
)
_UNGUESSED_PATTERNS = ("%H:%M:%S", "%H:%M", "%m/%d/%y", "%d/%m/%y", "%d.%m.%y", "%d-%b-%y")
_EXAMPLES = 2000
_STRAY_SHARE = 0.2  # of the distinct values
_STRAY_ROWS = 0.6
_MOST_SPELLINGS = 4


class AmbiguousDatesError(ValueError):
    """Every date reads both day first and month first."""


def text_style(counts: pd.Series) -> NumberStyle | TimeStyle | None:
    """Return how the text in the index of `counts` is read, or None if it is just labels.

    A few stray words ("unknown", "<5") do not stop a column from being numbers.
    """
    counts = counts.set_axis(counts.index.astype(str).str.strip())
    counts = counts[~counts.index.str.lower().isin(BLANKS)]
    counts = counts.iloc[:: max(1, len(counts) // _EXAMPLES)]
    if not _nearly_all(counts, counts.index.str.contains(r"\d")):
        return None
    if style := _number_style(counts):
        return style
    swapped = _number_style(counts.rename(lambda text: text.translate(SWAP_MARKS)))
    return replace(swapped, comma=True) if swapped else _time_style(counts)


def _nearly_all(counts: pd.Series, fits: np.ndarray) -> bool:
    stray = ~np.asarray(fits, dtype=bool)
    return bool(
        len(counts)
        and stray.mean() <= _STRAY_SHARE
        and counts[stray].sum() <= _STRAY_ROWS * counts.sum()
    )


def _number_style(counts: pd.Series) -> NumberStyle | None:
    # (1), (2) and (3) on their own are labels.
    bracketed = 0 < sum(bool(BRACKETS.match(text)) for text in counts.index) < len(counts)
    texts = counts.index.str.replace(BRACKETS, r"-\1", regex=True) if bracketed else counts.index
    matches = [_NUMBER.fullmatch(text) for text in texts]
    numbers = [match for match in matches if match]
    if not _nearly_all(counts, np.array([match is not None for match in matches])):
        return None
    if any(re.match(r"0\d|\d{16}", match["whole"]) for match in numbers):
        return None  # leading zeros and very long digit strings are codes
    if len(numbers) < len(matches) and sum(m is None for m in matches) > 5 + len(matches) // 100:
        return None  # many different words among the numbers: codes again
    if len({match["suffix"] for match in numbers} - {""}) > 1:
        return None  # mixed units cannot be compared
    return NumberStyle(
        "text",
        prefix=max(match["prefix"] for match in numbers),
        suffix=max(match["suffix"] for match in numbers),
        grouped=any("," in match["whole"] for match in numbers),
        padded=any((match["fraction"] or "").endswith("0") for match in numbers),
        bracketed=bracketed,
    )


def _time_style(counts: pd.Series) -> TimeStyle | None:
    texts = unread = pd.Series(counts.index, dtype=object)
    patterns: list[str] = []
    while len(unread) and len(patterns) < _MOST_SPELLINGS and (pattern := _best_pattern(unread)):
        patterns.append(pattern)
        unread = unread[np.isnan(TimeStyle("text", pattern).read(unread))]
    if not patterns or not _nearly_all(counts, ~texts.index.isin(unread.index)):
        return None
    if len(orders := {re.sub(r"[^dm]", "", p) for p in patterns if re.match("%[dm].%[dm]", p)}) > 1:
        raise AmbiguousDatesError(f"they mix the orders {sorted(orders)} of day and month")
    return TimeStyle("text", patterns[0], others=tuple(patterns[1:]))


def _best_pattern(texts: pd.Series) -> str | None:
    """The format that reads the most texts, if one reads any."""
    with warnings.catch_warnings(action="ignore"):  # pandas remarks on each guess it overrules
        guesses = [
            guess_datetime_format(text, dayfirst=dayfirst)
            for dayfirst in (False, True)
            for text in texts.iloc[:: max(1, len(texts) // 4)]
        ]
    patterns = [
        pattern
        for pattern in dict.fromkeys([*guesses, *_UNGUESSED_PATTERNS])
        if pattern and re.search(r"%[Yy]|%H:", pattern) and not re.match(r"%Y.?%d|%Y$", pattern)
    ]
    if texts.str.match(r"\d{4}-\d\d-\d\d").any():
        patterns.append("ISO8601")
    readings = {pattern: TimeStyle("text", pattern).read(texts) for pattern in patterns}
    read = {pattern: np.isfinite(seconds).sum() for pattern, seconds in readings.items()}
    best, *rivals = [pattern for pattern in patterns if read[pattern] == max(read.values())]
    for rival in rivals:
        differs = np.abs(readings[rival] - readings[best]) > 0
        if differs.any():
            raise AmbiguousDatesError(f"{texts[differs].iloc[0]!r} reads as {best} and as {rival}")
    if texts[np.isfinite(readings[best])].str.endswith("Z").all():
        return best.replace("%z", "Z") if read[best] else None
    return best
