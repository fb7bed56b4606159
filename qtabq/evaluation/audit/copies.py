"""Find a few copied rows or real identifiers, which a holdout is too small to tell from chance.

Twenty hits among members and none among a quarter as many others can be luck. These searches take
their baseline from all real subjects: how often does one resemble another so much?
"""

import re
import unicodedata
from collections.abc import Hashable, Iterator
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
from scipy.stats import binom

from qtabq.evaluation.audit.findings import LARGE_FACTOR, LEAK, NO_LEAK, Finding, share_with_limits
from qtabq.evaluation.audit.targets import AuditData, is_right
from qtabq.table.columns.identifiers import is_personal

_FEWEST_COPIES = 3  # fewer can be chance, if the rest of a row follows from its key in a hidden way
_MOST_KEYS = 5  # columns by which copies are sought; a copy has them all
_NEIGHBOURS = 4  # of each real row, whose likeness to it is the baseline
_MOST_WORDS = 8  # of an identifier that is sought inside a longer text
_SEARCHED_WORDS = 200  # of a cell
_LEAST_CHARACTERS = 8  # shorter identifiers occur in other texts by chance
_LOCAL_DIGITS = 9  # of a telephone number, which stay whatever prefix it is dialled with
_WORD = re.compile(r"\d+|[^\W\d_]+")
_MAIL_TAG = re.compile(r"(?<=\w)\+\w{1,64}(?=@)")  # ann+shop@ reaches ann@
_SPELT_OUT = ("at", "dot")


def copied_rows(people: AuditData, alpha: float) -> list[Finding]:
    """Count the synthetic rows that hold a member's own key and are right in all else as well.

    A key is a column with values of single subjects, or half of the columns. Chance is how often
    all else is right for real subjects who are next to each other in the key, or share it.
    """
    names, findings = people.coder.names, []
    own = {name: people.is_own(real).sum() for name, (real, _) in people.codes.items()}
    finest = sorted(filter(own.__getitem__, own), key=own.__getitem__)[-_MOST_KEYS:]
    keys = {repr(name): [name] for name in finest}
    if len(names) > 2:
        keys["half of its columns"] = names[::2]
    level = alpha / 2 / max(len(keys), 1)  # the other half is for the bound on chance
    for detail, key in keys.items():
        if rest := [index for index, name in enumerate(names) if name not in key]:
            copies, tries, chance = _copies(people, key, rest, level)
            fitted = min(LARGE_FACTOR * chance, 1.0)  # any model favours its members a little
            is_leak = copies >= _FEWEST_COPIES and _is_beyond(copies, tries, fitted, level)
            detail = f"copy of a row (found by {detail})"
            findings.append(_finding(detail, people, copies, tries * chance, is_leak))
    return findings


def real_identifiers(people: AuditData, alpha: float) -> list[Finding]:
    """Count the members whose identifier is in a synthetic cell, in any spelling or column.

    One address, account or telephone number is a leak, unless held-out subjects' are there too.
    For names and keys, chance is how often a real one, or its next number, is another subject's.
    """
    frame, names, findings = people.synthetic.frame, people.identifiers, []
    texts = [name for name, cells in frame.items() if cells.dtype.kind in "OSU"]
    inside = {x for name in texts if names for cell in _distinct(frame[name]) for x in _runs(cell)}
    for name in names:
        cells = people.real.frame[name]
        codes, spelt = pd.factorize(cells.astype(object).map(spelling, na_action="ignore"))
        whole = set(map(spelling, _distinct(frame[name]) if name in frame else []))
        is_out = np.append([x in whole or x in inside for x in spelt], False)[codes].astype(bool)
        joined = cells.astype(object).map(_run_together, na_action="ignore")
        is_out |= joined.isin(whole | inside).to_numpy()
        hits = (is_out & people.is_own(codes))[people.targets]
        is_member = people.is_member[people.targets]
        found, others = int(hits[is_member].sum()), int(hits[~is_member].sum())
        shapes = set(map(_shape, spelt))
        tries = max(sum(_shape(text) in shapes for text in whole), found, 1)
        by_holdout = others * is_member.sum() / (~is_member).sum() / tries
        chance = min(max(by_holdout, _crowding(people, codes, spelt)), 1.0)
        rows = people.targets[hits]
        if found and not others and any(map(is_personal, cells.iloc[rows])):
            # No two people have one address. A number can still be hit blindly.
            chance = len(spelt) / 10**_LOCAL_DIGITS * all(map(str.isdigit, spelt[codes[rows]]))
        is_leak = _is_beyond(found, tries, chance, alpha / len(names))
        findings.append(_finding(f"spelling of {name!r}", people, found, tries * chance, is_leak))
    return findings


def spelling(cell: Hashable) -> str:
    """Return what all spellings of an identifier have in common.

    >>> spelling("Doe, Zoë") == spelling("ZOE DOE"), spelling("+44 20 7946 0958"), spelling(42.0)
    (True, '079460958', '42')
    """
    return _joined(_words(cell))


def _run_together(cell: Hashable) -> str:
    return "".join(_words(cell))


def _words(cell: Hashable) -> list[str]:
    text = f"{cell:.0f}" if isinstance(cell, float) and cell % 1 == 0 else str(cell)
    text = _MAIL_TAG.sub("", unquote(text))
    if not text.isascii():
        parts = unicodedata.normalize("NFKD", text)
        text = "".join(part for part in parts if not unicodedata.combining(part))
    return [word for word in _WORD.findall(text.casefold()) if word not in _SPELT_OUT]


def _joined(words: list[str]) -> str:
    text = "".join(words)
    if text.isdigit():
        # A prefix has at most six digits; a longer number is an account's, and counts whole.
        digits = text.lstrip("0")
        return digits[-_LOCAL_DIGITS:] if len(digits) <= _LOCAL_DIGITS + 6 else digits
    return "".join(sorted(words)) if text.isalpha() else text


def _runs(cell: Hashable) -> Iterator[str]:
    """Spell each run of a cell's words that is long enough to be an identifier."""
    words = _words(cell)[:_SEARCHED_WORDS]
    for start in range(len(words)):
        stops = range(start + 1, min(start + _MOST_WORDS, len(words)) + 1)
        runs = (_joined(words[start:stop]) for stop in {*stops, len(words)})
        yield from (run for run in runs if len(run) >= _LEAST_CHARACTERS)


def _shape(cell: Hashable) -> tuple[int, ...]:
    """The length of each run of digits, and 0 for each run of letters."""
    return tuple(len(word) * word.isdigit() for word in _words(cell))


def _distinct(cells: pd.Series) -> list[Hashable]:
    return cells.dropna().unique().tolist()


def _crowding(people: AuditData, codes: np.ndarray, spelt: pd.Index) -> float:
    """The chance that a stranger's identifier is a real one."""
    shared = (~people.is_own(codes) & (codes >= 0))[people.targets].sum()
    following = spelt.astype(str).str.replace(r"\d{1,18}(?=\D*$)", _next_number, regex=True)
    adjacent = (following.isin(spelt) & (following != spelt)).sum()
    return float((max(shared, adjacent) + 1) / (len(spelt) + 1))


def _next_number(digits: re.Match[str]) -> str:
    return str(int(digits[0]) + 1).zfill(len(digits[0]))


def _copies(
    people: AuditData, key: list[Hashable], rest: list[int], alpha: float
) -> tuple[int, int, float]:
    """Return how many members are copied, how many tries the key gives, and the chance of each."""
    (real, synthetic), subjects, split = people.points, people.real.subjects, len(people.is_member)
    parts = pd.DataFrame({i: np.concatenate(people.codes[name]) for i, name in enumerate(key)})
    codes = parts.groupby(list(parts)).ngroup().where(parts.max(axis=1) >= 0, -1).to_numpy()
    own = np.flatnonzero(people.is_own(codes[:split]))
    holder = np.full(codes.max() + 2, -1)
    holder[codes[own]] = own
    made = np.flatnonzero(holder[codes[split:]] >= 0)
    rows = holder[codes[split:][made]]
    right = is_right(synthetic[rest][:, made], real[rest][:, rows]).all(axis=0)
    tried = pd.DataFrame({"who": subjects[rows], "right": right, "member": people.is_member[rows]})
    members, others = (tried[tried["member"] == side] for side in (True, False))

    places = [people.coder.names.index(name) for name in key if name in people.coder.names]
    order = np.lexsort([codes[:split], *real[places[::-1]]])
    who, keys, points = subjects[order], codes[order], real[rest].take(order, axis=1)

    def alike(step: int) -> tuple[np.ndarray, np.ndarray]:
        a, b = slice(-step), slice(step, None)
        apart = (who[a] != who[b]) & (keys[a] >= 0) & (keys[b] >= 0)
        right: Any = is_right(points[:, a], points[:, b]).all(axis=0)
        return right[apart], (keys[a] == keys[b])[apart]

    pairs = [alike(step) for step in range(1, _NEIGHBOURS + 1)]
    near, tied = map(np.concatenate, zip(*pairs, strict=True))
    if not len(near):
        return 0, 0, 1.0
    share, _, over = share_with_limits(near, alpha)
    exact = np.append(near[tied], others["right"].to_numpy(bool))
    chance = max(share + over, exact.mean() if len(exact) else 0.0)
    return members["who"][members["right"]].nunique(), len(members), float(chance)


def _is_beyond(hits: int, tries: int, chance: float, alpha: float) -> bool:
    return bool(binom.sf(hits - 1, tries, chance) < alpha)


def _finding(detail: str, people: AuditData, hits: int, expected: float, is_leak: bool) -> Finding:
    """A copy is a leak however few there are, so the interval only tells the verdict."""
    members = people.counts[0]
    success, baseline = hits / members, min(expected / members, 1.0)
    low = success if is_leak else min(success, baseline)
    return Finding(detail, success, low, success, baseline, LEAK if is_leak else NO_LEAK)
