"""The grammar of numbers. `mark` is the decimal mark, "." or ","."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtabq.table.parsing.texts import matches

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
