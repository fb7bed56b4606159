"""Cells of text as Arrow arrays, and the texts that mean "no value"."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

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
