"""Find out what a column holds, and choose the dtype of its synthetic values.

Readers choose among int64, float64, bool, object and their nullable forms by looking at every
cell, so one row can change such a dtype. These dtypes are never used: the kind is bought instead.
"""

import json
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from qtabq.privacy.budget import PrivacyBudget
from qtabq.privacy.cells import BOOLEAN, Style
from qtabq.privacy.questions import WhatForm
from qtabq.storage.zones import zone_name
from qtabq.table.encoding.dtypes import dtype_name, numpy_dtype, plain
from qtabq.table.encoding.styles import NumberStyle, TimeStyle
from qtabq.table.inference.kinds import DIGITS
from qtabq.table.parsing.dates import find_patterns
from qtabq.table.parsing.texts import as_texts

_FORM_PART = 0.2
_ODD_SHARE = 0.1  # as numbers, a column would lose the cells that are none; so many may be lost
_STYLES: dict[str, Style] = {
    "number": NumberStyle(),
    "boolean": BOOLEAN,
    **{form: TimeStyle(form) for form in ("timestamp", "date", "time", "span")},
}


def find_style(budget: PrivacyBudget, name: Hashable, dtype: Any, *, numeric: bool) -> Style | None:
    """Return how to read a column as numbers, or None for labels, unless it must be `numeric`."""
    if isinstance(dtype, pd.CategoricalDtype) and not numeric:
        return None
    if style := _style_of_dtype(dtype):
        return style
    rho = budget.rho_for_a_vote(_FORM_PART)
    votes = budget.curator.common(WhatForm(name), rho, ("column types", (name,)))
    tallies = {style: votes.get(form, 0) for form, style in _STYLES.items()}
    plain_numbers, commas = tallies[NumberStyle()], votes.get("comma number", 0)
    either, digits = votes.get("either number", 0), votes.get("digits", 0)
    marked = NumberStyle(comma=commas > _ODD_SHARE * plain_numbers)
    numbers = plain_numbers + either + digits + commas * marked.comma
    tallies[DIGITS if digits > (1 - _ODD_SHARE) * numbers else marked] = numbers
    if either > (1 - _ODD_SHARE) * sum(votes.values()) and not commas + plain_numbers:
        raise ValueError(
            f"Column {name!r} holds numbers like 4,318, where the comma may start decimals or "
            "group thousands. Convert them to numbers (--decimal on the command line)."
        )
    dates = {json.loads(form): count for form, count in votes.items() if form.startswith('"')}
    examples = sorted(dates, key=dates.__getitem__, reverse=True)
    day_first = any(example.startswith("13") for example in examples)
    if examples and (patterns := find_patterns(as_texts(examples), day_first)):
        tallies[TimeStyle("text", patterns[0], others=tuple(patterns[1:]))] = sum(dates.values())
    best = max(tallies, key=tallies.__getitem__)  # numbers, if no form was common enough to show
    return best if numeric or tallies[best] >= (1 - _ODD_SHARE) * sum(votes.values()) else None


def _style_of_dtype(dtype: Any) -> Style | None:
    held = plain(pd.Series([], dtype=dtype)).dtype
    if isinstance(held, pd.PeriodDtype):
        return TimeStyle("period", pd.array([], held).freqstr)
    if held.kind == "M":
        zone = getattr(held, "tz", None)
        return TimeStyle(zone=zone_name(zone), wall=True) if zone else TimeStyle()
    return TimeStyle("span") if held.kind == "m" else None


def output_dtype(dtype: Any, style: Style, *, whole: bool, missing: bool) -> str:
    """Name the dtype for numbers or times: the column's own, if no reader would have chosen it."""
    if _style_of_dtype(dtype):
        return dtype_name(dtype)
    if isinstance(style, TimeStyle) and style != DIGITS:
        return {"timestamp": "datetime64[ns]", "span": "timedelta64[ns]"}.get(
            style.element, "object"
        )
    held = narrow_dtype(dtype)
    if held is not None and (whole or held.kind == "f"):
        nullable = missing and held.kind != "f"
        return str(pd.array(np.zeros(0, held)).dtype if nullable else held)
    return "int64" if whole and not missing else "float64"


def narrow_dtype(dtype: Any) -> np.dtype | None:
    """Return the NumPy dtype of a column that was declared as, say, int8 or Float32."""
    held = np.dtype(object) if dtype == "category" else numpy_dtype(dtype_name(dtype))
    return held if held.kind in "iuf" and held.itemsize < 8 else None
