"""Recognise columns that point at a person or a record, from their values.

Values decide. A measurement can look just like a key, and only then does the column's name count.
"""

import re

import numpy as np
import pandas as pd

from qtabq.table.columns.names import are_names
from qtabq.table.parsing import FEW_LABELS
from qtabq.table.thresholds import CROWD, MIN_SUBJECTS

_PERSONAL = re.compile(
    r"""[^@\s]+@[^@\s]+\.\w+                           # e-mail address
    | https?://\S+ | www\.\S+
    | (?=.*\d)[0-9a-f]{8}(-?[0-9a-f]{4}){2,}[-0-9a-f]*  # UUID or hash
    | (\d{1,3}\.){3}\d{1,3}                            # IP address
    | \+?\(?\d(?:[-. ()]{0,2}\d){8,18}                  # phone, card or account number
    | [a-z]{2}\d\d(\ ?[a-z0-9]){11,30}                  # IBAN
    | \d+\w?,?\ .*\b(street|st|road|rd|avenue|ave|lane|ln|drive|dr|way|blvd|court|place)\b.*
    """,
    re.IGNORECASE | re.VERBOSE,
)
_SERIAL = re.compile(r"[A-Za-z]{0,12}[-_ #/]?\d{4,}|(?=.*\d[A-Za-z])[A-Za-z0-9]{8,}")
_ABBREVIATION = re.compile(r"[A-Z]{2}[A-Z\d]?")
_TOPIC = re.compile(r"[^\W\d_]{4}\D*")
_PERSON = (
    "(person|subj(ect)?|patient|participant|respondent|individual|customer|client|employee"
    "|student|contact|member|user)"
)
_PERSON_NAME = re.compile(rf"{_PERSON}(_?(id|key|name|number|n[or]))?")
_KEY_NAME = re.compile(
    r"(.*_)?(id|key|uuid|guid|ssn|mrn|phone|account|acct|(sur|first_?|last_?|full_?|user_?)name)"
    rf"|unnamed_\d+|index|row_?(names?|number)|.*{_PERSON}_?(id|name|number|n[or])"
)
_OWN_NAME = re.compile(r"(.*_)?(sur|first_?|last_?|full_?|user_?)name")
_CODE_NAME = re.compile(
    r"(.*_)?(.*code|zip\d*|postal|plz|icd\d*|drg|fips|naics|sic|sku)(_?(\d+|no))?"
)
_LIFELONG_NAME = re.compile(r"(is_)?(sex|gender|male|female|woman|race|ethnicity)")
_AGE_NAME = re.compile(r"age|born|dob|(.*_)?birth.*")
_PAY_NAME = re.compile(r"(.*_)?salary(_.*)?|wage|pay")
_TIME_NAME = re.compile(
    r"(.*_)?(t|(time|timestamp|epoch|date|second|minute|hour|day|week|month|quarter|year|age"
    r"|period|step|trend)s?)(_.*)?"
)
_EXAMPLES = 500  # enough to know a pattern's share to a few percent
_LONGEST_CODE = 200  # characters; longer text would make the patterns slow
_FEW_KINDS = 6  # fewer texts under `customer` are kinds of customer, and not their names
_YEARS = (1600, 2100)  # no wider, as keys often start at 1001


def is_identifying_text(name: object, counts: pd.Series) -> bool:
    """Judge text by `counts`, the number of subjects that have each value in its index."""
    if counts.max() < subjects_for_a_label(counts.to_numpy()):
        return True
    texts = [str(text).strip() for text in counts.index[:: max(1, len(counts) // _EXAMPLES)]]
    # Contact details are often mixed with notes such as "none", so a third of them is enough.
    if _share_matching(_PERSONAL, texts) > 1 / 3 or are_names(texts):
        return True
    if _words(name) == "subject" and _share_matching(_TOPIC, texts) > 1 / 2:
        return False  # of a lesson or a message
    if has_person_name(name) or _OWN_NAME.fullmatch(_words(name)):
        return len(counts) >= _FEW_KINDS
    # Codes that a crowd shares name products or places, and abbreviations do so under any header.
    if counts.mean() > CROWD:
        is_key = has_key_name(name) and _share_matching(_ABBREVIATION, texts) <= 0.9
    else:
        is_key = has_key_name(name) or _share_matching(_SERIAL, texts) > 0.9
    return len(counts) >= FEW_LABELS and is_key


def is_personal(cell: object) -> bool:
    """Whether a cell is an address, a link, or a telephone or account number."""
    return _share_matching(_PERSONAL, [str(cell).strip()]) > 0


def subjects_for_a_label(counts: np.ndarray) -> int:
    """How many subjects a text needs to be kept, given how many have each text of its column.

    Where most texts are rare, as names are, three rows that agree may well be one person's.
    """
    mostly_rare = counts[counts < MIN_SUBJECTS].sum() > counts.sum() / 2
    return CROWD if mostly_rare else MIN_SUBJECTS


def is_identifying_number(name: object, present: np.ndarray) -> bool:
    """Judge whole numbers, which `present` holds once for each subject that has them."""
    distinct = np.unique(present)
    unique = len(distinct) == len(present)
    if has_key_name(name):
        return (unique and len(distinct) >= MIN_SUBJECTS) or len(distinct) >= FEW_LABELS
    if len(distinct) < FEW_LABELS:
        return False
    if counts_time(name, distinct):
        return False
    if abs(float(distinct[len(distinct) // 2])) > 2**53:  # only time is measured to 16 digits
        return True
    if distinct[0] < 0:
        return False
    low, high = float(distinct[0]), float(distinct[-1])
    if unique and high - low < 1.5 * len(distinct):  # a serial number, with a third filtered out
        return True
    # Keys drawn at random have one length of 8 digits or more, no liking for round values, and
    # no bell or tail in their spread. Card numbers share their first digits; others use them all.
    drawn = low >= 1e7 and high < 10 * low and np.mean(distinct % 10 == 0) < 0.3
    fills_its_digits = high - low > 0.7 * 10 ** np.ceil(np.log10(high))
    return bool(drawn and is_evenly_spread(distinct) and (fills_its_digits or low >= 1e14))


def is_evenly_spread(distinct: np.ndarray) -> bool:
    """Whether ascending numbers pass the Kolmogorov-Smirnov test for a uniform law, at 0.0001."""
    places = (distinct - distinct[0]) / (distinct[-1] - distinct[0])
    return bool(np.abs(places - np.linspace(0, 1, len(places))).max() < 2.2 / len(places) ** 0.5)


def counts_time(name: object, distinct: np.ndarray) -> bool:
    """Whether ascending numbers are years, or are named as a count of days or the like."""
    years = _YEARS[0] <= distinct[0] and distinct[-1] <= _YEARS[1]
    return not has_person_name(name) and bool(years or has_time_name(name))


def has_key_name(name: object) -> bool:
    """Whether a column is named like `order_id`."""
    return bool(_KEY_NAME.fullmatch(_words(name)))


def has_code_name(name: object) -> bool:
    """Whether a column is named like `zip` or `diagnosis_code`."""
    return bool(_CODE_NAME.fullmatch(_words(name)))


def has_age_name(name: object) -> bool:
    """Whether a column is named for an age or a time of birth."""
    return bool(_AGE_NAME.fullmatch(_words(name)))


def has_pay_name(name: object) -> bool:
    """Whether a column is named for what a person earns."""
    return bool(_PAY_NAME.fullmatch(_words(name)))


def has_lifelong_name(name: object) -> bool:
    """Whether a column is named like `sex`, in which one person's rows hardly differ."""
    return bool(_LIFELONG_NAME.fullmatch(_words(name)))


def has_time_name(name: object) -> bool:
    """Whether a column is named like `day` or `elapsed_time`."""
    return bool(_TIME_NAME.fullmatch(_words(name)))


def has_person_name(name: object) -> bool:
    """Whether a column is named like `patient` or `customer_id`."""
    return bool(_PERSON_NAME.fullmatch(_words(name)))


def _words(name: object) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", str(name)).lower()


def _share_matching(pattern: re.Pattern[str], texts: list[str]) -> float:
    return float(np.mean([len(t) < _LONGEST_CODE and bool(pattern.fullmatch(t)) for t in texts]))
