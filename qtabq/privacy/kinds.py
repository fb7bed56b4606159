"""Find out what a column holds, by the grammar of a plain fit, from noisy answers alone.

Each cell votes for an example of how it is written. The examples that show through the noise then
stand in for the column's cells.
"""

import json
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from qtabq.privacy.budget import PrivacyBudget
from qtabq.privacy.histograms import SURE
from qtabq.privacy.labels import LabelColumn, common_labels
from qtabq.privacy.questions import BOOLEAN, Cells, Style, WhatForm, WhatLabel, label_of
from qtabq.storage.zones import zone_name
from qtabq.table.columns.identifiers import has_code_name, has_key_name, is_identifying_text
from qtabq.table.columns.kinds import DIGITS
from qtabq.table.columns.scale_fitting import text_style
from qtabq.table.columns.scales import NumberStyle, TimeStyle
from qtabq.table.parsing import (
    FEW_LABELS,
    AmbiguousDatesError,
    as_texts,
    is_blank,
    read_numbers,
    spelt_as_labels,
)

_FORM_PART, _DISTINCT_PART = 0.2, 0.1
_ODD_SHARE = 0.1  # as numbers, a column loses its rare words; so many of its cells may be lost
_OBJECTS: dict[str, Style] = {
    "boolean": BOOLEAN,
    **{form: TimeStyle(form) for form in ("timestamp", "date", "time", "span")},
}


@dataclass(frozen=True)
class Kind:
    """Numbers or times of a `style`, with the keys of the `words` among them; or else labels.

    `labels` has the common ones, if they had to be bought to tell.
    """

    style: Style | None = None
    words: list[str] = field(default_factory=list)
    labels: dict[str, int] | None = None


def find_kind(budget: PrivacyBudget, name: Hashable, dtype: Any, *, numeric: bool) -> Kind:
    """Return a column's kind, which has a style if it must be `numeric`."""
    if isinstance(dtype, pd.CategoricalDtype) and not numeric:
        return Kind()
    if style := style_of_dtype(dtype):
        return Kind(style)
    rho = budget.rho_for_a_vote(_FORM_PART)
    votes = budget.curator.common(WhatForm(name), rho, ("column types", (name,)))
    style, read = _best_style(name, votes, numeric=numeric)
    if not numeric and has_code_name(name) and style == NumberStyle() and '"1.5"' not in votes:
        return Kind()  # whole numbers that are codes, with none to be made up between them
    if not (others := sum(votes.values()) - read):
        return Kind(style)
    if not numeric and (not read or style == BOOLEAN):
        return Kind()
    labels = common_labels(budget, name)
    cells = pd.Series([label_of(key) for key in labels], dtype=object)
    unread, counts = np.isnan(Cells(cells).numbers(style)), np.array(list(labels.values()))
    is_word = unread & ~is_blank(as_texts(cells))
    loses_much = others - counts[is_word].sum() > _ODD_SHARE * sum(votes.values())
    all_common = len(labels) <= FEW_LABELS and counts[~unread].sum() > (1 - _ODD_SHARE) * read
    if not numeric and (loses_much or all_common):
        return Kind(labels=labels)
    return Kind(style, [key for key, word in zip(labels, is_word, strict=True) if word])


def style_of_dtype(dtype: Any) -> Style | None:
    if isinstance(dtype, pd.PeriodDtype):
        return TimeStyle("period", pd.array([], dtype).freqstr)
    if dtype.kind == "M":
        zone = getattr(dtype, "tz", None)
        return TimeStyle(zone=zone_name(zone), wall=True) if zone else TimeStyle()
    return TimeStyle("span") if dtype.kind == "m" else None


def _best_style(name: Hashable, votes: Mapping[str, int], *, numeric: bool) -> tuple[Style, int]:
    """Return the style that reads the most votes, and how many. It is numbers if none shows."""
    examples = pd.Series({json.loads(k): n for k, n in votes.items() if k[0] == '"'}, dtype=int)
    texts, spelt = as_texts(examples.index), examples.index.astype(str).str
    is_number = ~np.isnan(read_numbers(texts, ".")) | ~np.isnan(read_numbers(texts, ","))
    # Of the two decimal marks, the rarer is no number.
    points, commas = (spelt.startswith(example) for example in ("1.5", "1,5"))
    rarer = points if examples[commas].sum() > examples[points].sum() else commas
    numbers, dates = examples[is_number & ~rarer], examples[~is_number]
    if len(numbers) and all(example.startswith("1,234") for example in numbers.index):
        raise ValueError(
            f"Column {name!r} holds numbers like 4,318, where the comma may start decimals or "
            "group thousands. Convert them to numbers (--decimal on the command line)."
        )
    tallies: dict[Style, int] = {NumberStyle(): 0}
    digits = votes.get("digits", 0)
    if digits > (1 - _ODD_SHARE) * (numbers.sum() + digits):
        tallies[DIGITS] = numbers.sum() + digits
    elif len(numbers) and ((found := text_style(numbers)) or numeric):
        tallies[NumberStyle(comma=getattr(found, "comma", False))] = numbers.sum() + digits
    try:
        if len(dates) and isinstance(found := text_style(dates), TimeStyle):
            tallies[replace(found, spelling="")] = dates.sum()  # examples have no padding of theirs
    except AmbiguousDatesError:
        if dates.sum() > sum(votes.values()) / 2:
            raise AmbiguousDatesError(
                f"The dates in column {name!r} are ambiguous: too few show whether the day or the "
                "month comes first, or some show each. Convert them with pandas.to_datetime and "
                "their format (--dayfirst or --no-dayfirst on the command line)."
            ) from None
    tallies |= {style: votes.get(form, 0) for form, style in _OBJECTS.items()}
    best = max(tallies, key=tallies.__getitem__)
    return best, int(tallies[best])


def are_spelt_as_labels(budget: PrivacyBudget, common: Mapping[str, int]) -> bool:
    """Whether most of a column is common numbers in which a last zero matters, as in 3.10."""
    counts = np.array(list(common.values()))
    return counts.sum() > budget.subjects / 2 and spelt_as_labels(as_texts(common), counts, ".")


def is_identifier(
    budget: PrivacyBudget,
    name: Hashable,
    common: Mapping[str, int] | None = None,
    column: LabelColumn | None = None,
) -> bool:
    """Whether a column is keys or contact details, or mostly text that nobody shares.

    Then even its `common` labels are somebody's, who has many rows and was not named the subject.
    """
    texts = {text: n for key, n in (common or {}).items() if isinstance(text := label_of(key), str)}
    if texts and is_identifying_text(name, pd.Series(texts)):
        return True
    if not has_key_name(name) and not (column and column.lost_share > 0.5):
        return False
    topic = "column types", (name,)
    distinct, noise = budget.curator.distinct(WhatLabel(name), budget.rho(_DISTINCT_PART), topic)
    if has_key_name(name) or not column:
        return distinct > FEW_LABELS + SURE * noise
    present = budget.subjects * column.lost / column.lost_share / budget.total
    return distinct > present / 2
