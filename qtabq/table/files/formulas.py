"""Keep a spreadsheet from running text as a formula, in a way that can be undone."""

import re

import pandas as pd

_FORMULA = re.compile(r"'*\s*[-+=@]")
_HARMLESS = re.compile(r"[-+=@/\s]*|\s*[-+][$€£¥]?[\d.,]+(?:[eE][-+]?\d+)?\s?[%€]?\s*")


def _would_run(text: str) -> bool:
    return bool(_FORMULA.match(text)) and not _HARMLESS.fullmatch(text)


def unguard(text: str) -> str:
    """Take off the apostrophe that `guard_formulas` put on."""
    return text[1:] if text.startswith("'") and _would_run(text[1:]) else text


def guard_formulas(column: pd.Series) -> pd.Series:
    """Put an apostrophe before text that a spreadsheet would run.

    >>> list(guard_formulas(pd.Series(["=1+1", "-5", "<=50K", "-", "@home"])))
    ["'=1+1", '-5', '<=50K', '-', "'@home"]
    """
    guards = {text: f"'{text}" for text in distinct_texts(column) if _would_run(text)}
    if not guards:
        return column
    guarded = [guards.get(value, value) if isinstance(value, str) else value for value in column]
    return pd.Series(guarded, column.index, dtype=object)


def distinct_texts(column: pd.Series) -> set[str]:
    """Return the strings in a column of any type."""
    values = column.to_numpy(object) if column.dtype.kind in "OU" else ()
    return {value for value in values if isinstance(value, str)}
