"""Tell people's names from other labels, by Faker's lists of names in dozens of languages.

A name beside a department repeats just as a species beside its family does. Only the text differs.
"""

import calendar
import pkgutil
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from statistics import fmean
from typing import NamedTuple

from qtabq.table.thresholds import MIN_SUBJECTS

_WORD = r"[^\W\d_]+"
_WORDS = re.compile(rf"{_WORD}((, ?|\. ?|[ _'\u2019-]){_WORD}){{0,5}}\.?")
_TITLE = re.compile(r"(dr|mr|mrs|ms|prof)\.? ", re.IGNORECASE)
_SAINTS = {"saint", "san", "santa", "santo", "são", "st"}  # towns are named after them
_PER_LANGUAGE = 0.4  # of a lone word; under half, as "Summer" and "Dallas" are names in one


class _Lexicon(NamedTuple):
    given: Counter[str]  # the number of languages that have each
    family: set[str]
    others: set[str]  # places, colours and times, after which people are named too


def are_names(labels: Iterable[str]) -> bool:
    """Whether most labels are people's names. Those that begin with one word count once."""
    scores = defaultdict(list)
    for label in labels:
        title = _TITLE.match(label)
        words = re.findall(_WORD, label[title.end() if title else 0 :].casefold())
        start = next((word for word in words if len(word) > 1), "")
        is_wordy = bool(start and _WORDS.fullmatch(label))
        scores[start].append(is_wordy and (bool(title) or _score(label, words)))
    names = sum(map(fmean, scores.values()))
    return names > max(MIN_SUBJECTS - 1, len(scores) / 2)


def _score(label: str, words: list[str]) -> float:
    """How surely a few words are a name, from 0 to 1."""
    if len(words) == 1 and not label.istitle():
        return 0
    known, (first, *rest) = _lexicon(), words
    if first in _SAINTS or known.others & {" ".join(words), label.casefold().split(", ")[-1]}:
        return 0
    if not rest or label.islower():
        return min(known.given[first] * _PER_LANGUAGE, 1)
    if len(first) == 1:
        return words[-1] in known.family
    if len(rest[0]) == len(rest) == 1:  # "Smith, J" and "Ana B." are people, and "Ward A" is none
        return not label[-2:].startswith(" ") or "," in label
    is_reversed = ("," in label or first in known.family) and rest[0] in known.given
    return is_reversed or first in known.given


@cache
def _lexicon() -> _Lexicon:
    from faker.providers import color, date_time, geo, person
    from faker.providers.address import en_US

    given, family = defaultdict[str, set[str]](set), set[str]()
    for locale in pkgutil.iter_modules(person.__path__):
        provider = import_module(f"{person.__name__}.{locale.name}").Provider
        for attribute, names in vars(provider).items():
            if re.fullmatch(r"first_(romanized_)?names\w*", attribute):
                given[locale.name[:2]] |= _folded(names)
            elif re.fullmatch(r"last_(romanized_)?names\w*", attribute):
                family |= _folded(names)
    others = [
        *(place[2] for place in geo.Provider.land_coords),
        *(zone.split("/")[-1] for land in date_time.Provider.countries for zone in land.timezones),
        *en_US.Provider.countries,
        *en_US.Provider.states,
        *color.Provider.all_colors,
        *calendar.month_name,
        *calendar.month_abbr,
        *calendar.day_name,
        *calendar.day_abbr,
    ]
    languages = Counter(name for names in given.values() for name in names)
    return _Lexicon(languages, family, _folded(others))


def _folded(names: object) -> set[str]:
    return {str(name).casefold() for name in names} if isinstance(names, Iterable) else set()
