"""Recognise columns that point at a person or a record, from their values."""

import re

import numpy as np
import pandas as pd

from qtabq.table.privacy import MIN_ROWS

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
_KEY_NAME = re.compile(
    r"(^|[\W_])(id|key|uuid|guid|ssn|mrn|phone|account|acct|(sur|first_?|last_?|full_?|user_?)name)$"
    r"|^unnamed: \d+$|^index$"
    r"|(person|patient|customer|client|employee|student|contact|user).?(name|number|no)$",
    re.IGNORECASE,
)
_GIVEN_NAMES = frozenset(
    """aaron adam ahmed aisha alan alex ali alice amanda amy ana andrea andrew angela ann anna
    anne anthony ashley barbara ben betty bob brian carl carlos carol charles chen chris christopher
    daniel dave david deborah diana donald edward elena elizabeth emily emma eric eva eve fatima
    frank gary george grace hannah hans helen henry ivan jack jacob james jan jane jason jean
    jeffrey jennifer jessica john jonathan jose joseph joshua juan julia karen kate kenneth kevin
    kimberly laura li linda lisa liam lucas luis margaret maria marie mark mary matthew melissa
    michael michelle mohammed muhammad nancy nicholas noah olga olivia omar patricia patrick paul
    peter priya rachel raj rebecca richard robert ryan sam samuel sandra sara sarah scott sofia
    sophie stephanie stephen steven susan thomas timothy tom wei william yuki""".split()  # noqa: SIM905
)
_EXAMPLES = 500
_MANY = 20
_ROWS_PER_KEY = 12  # codes that more rows share name products or places
_WORDS_IN_A_SENTENCE = 8


def is_identifying_text(name: object, counts: pd.Series) -> bool:
    """Judge text by `counts`, the number of rows that hold each value in its index."""
    if counts[counts < MIN_ROWS].sum() > counts.sum() / 2:
        return True
    texts = [str(text).strip() for text in counts.index[:: max(1, len(counts) // _EXAMPLES)]]
    if np.mean([len(text) < 200 and bool(_PERSONAL.fullmatch(text)) for text in texts]) > 0.3:
        return True
    words = [re.split(r"[\s,.]+", text.lower()) for text in texts]
    if len(texts) >= 5 and np.mean([not _GIVEN_NAMES.isdisjoint(w[:2]) for w in words]) >= 0.3:
        return True
    serial = np.mean([len(text) < 200 and bool(_SERIAL.fullmatch(text)) for text in texts]) > 0.9
    return len(counts) >= _MANY and bool(
        _has_key_name(name)
        or (serial and counts.mean() <= _ROWS_PER_KEY)
        or np.median([len(w) for w in words]) >= _WORDS_IN_A_SENTENCE
    )


def is_identifying_number(name: object, present: np.ndarray) -> bool:
    """Judge whole numbers. A measurement can look like a key, so the name settles doubt."""
    distinct = np.unique(present)
    if len(distinct) < _MANY // 2 or distinct[0] < 0:
        return False
    unique = len(distinct) == len(present)
    if _has_key_name(name):
        return unique or len(distinct) >= _MANY
    low, high = distinct[0], distinct[-1]
    if len(distinct) < _MANY or (low >= 1000 and high <= 2200):  # years
        return False
    if unique and high - low < 1.5 * len(distinct):
        return True
    # Keys drawn at random have one length, no round values, and no bell or tail in their spread.
    drawn = low >= 1e7 and high < 10 * low and np.mean(distinct % 10 == 0) < 0.3
    unevenness = np.abs((distinct - low) / (high - low) - np.linspace(0, 1, len(distinct))).max()
    fills_its_digits = high - low > 0.7 * 10 ** np.ceil(np.log10(high))
    even = unevenness < 2.2 / np.sqrt(len(distinct))
    return bool(drawn and even and (fills_its_digits or low >= 1e14))


def _has_key_name(name: object) -> bool:
    return bool(_KEY_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(name))))
