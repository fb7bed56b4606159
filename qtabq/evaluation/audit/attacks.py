"""Membership inference, attribute inference, singling out and the search for extreme values.

Each attack takes the subjects under attack and its share of the false-alarm rate, and returns a
finding for each attempt that it made.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from qtabq.evaluation.audit.copies import copied_rows, real_identifiers
from qtabq.evaluation.audit.findings import (
    LARGE_FACTOR,
    LEAK,
    NO_LEAK,
    Finding,
    compare_rates,
    compare_scores,
)
from qtabq.evaluation.audit.targets import AuditData, is_right
from qtabq.evaluation.scores.histories import Panel
from qtabq.evaluation.tables import Comparison, row_keys
from qtabq.table.frames import MAX_COLUMNS

_NEAR_COPY = 0.75  # a third as far as any other subject: the usual rule for a memorised record
_MOST_KEYS = 10  # each is tried against every column, and every attempt costs the test some power

_MOST_TAIL_VALUES = 50  # more reach into the bulk, overrate the tail and miss most outliers


def membership_from_scores(
    people: AuditData, alpha: float, score_samples: Callable[[pd.DataFrame], np.ndarray]
) -> list[Finding]:
    """Take for members those whose rows the model finds likely."""
    scores = np.nan_to_num(np.asarray(score_samples(people.real.frame), float), nan=-np.inf)
    ranks = pd.Series(scores).rank().to_numpy()  # an impossible row must not swamp a mean
    return [_membership("log-probability", people, np.arange(len(ranks)), ranks, alpha)]


def membership_from_nearest_rows(people: AuditData, alpha: float) -> list[Finding]:
    """Take for members those whose rows have a synthetic row unusually near."""
    return [_membership("all columns", people, people.searched, people.nearness, alpha)]


def whole_histories(people: AuditData, alpha: float, tables: Comparison) -> list[Finding]:
    """Take for members those whose history, summed up in one row, has a synthetic one near.

    A history can be copied though none of its rows stands out, as where rows take few values.
    """
    sides = (
        people.real.take(people.is_member),
        tables.synthetic_with_subjects(),
        people.real.take(~people.is_member),
    )
    summaries = [Panel.of(rows, tables).summaries(people.coder) for rows in sides]
    varying = summaries[0].columns[pd.concat(summaries[::2]).nunique() > 1][:MAX_COLUMNS]
    if varying.empty:
        return []
    # As ranks, no summary looks like a key.
    ranks = pd.concat(summaries, keys=range(3))[varying].rank(pct=True).fillna(0)
    subjects = AuditData(
        Comparison.read(*(ranks.loc[k] for k in range(3)), subject=False), people.rng
    )
    return [_membership("whole history", subjects, subjects.searched, subjects.nearness, alpha)]


def attribute_inference(people: AuditData, alpha: float) -> list[Finding]:
    """Know all of a subject's columns but one, and read it from the nearest synthetic row."""
    if len(people.coder.names) < 2:
        return []
    targets = people.searched[np.isin(people.searched, people.targets)]
    truth, synthetic = people.points[0].take(targets, axis=1), people.points[1]
    nearest = people.searchable.nearest_without_each_column(truth)
    right = is_right(np.take_along_axis(synthetic, nearest, axis=1), truth)
    hits = {f"{name!r}": hit for name, hit in zip(people.coder.names, right, strict=True)}
    return compare_rates(hits, people.is_member[targets], alpha)


def attribute_lookup(people: AuditData, alpha: float) -> list[Finding]:
    """Know one value that only the subject has, such as a key, and read a row that holds it.

    Where no synthetic row holds it, the guess is a random row's. So placeholders that happen to
    equal real keys give no advantage.
    """
    targets, matches = people.targets, {}
    for name, (real, synthetic) in people.codes.items():
        row_of = np.full(max(real.max(), synthetic.max()) + 2, -1)
        row_of[synthetic] = np.arange(len(synthetic))
        matches[name] = np.where(people.is_own(real)[targets], row_of[real[targets]], -1)
    counts = {name: (rows >= 0).sum() for name, rows in matches.items()}
    keys = sorted(filter(counts.__getitem__, counts), key=counts.__getitem__)[-_MOST_KEYS:]
    (real, synthetic), hits = people.points, {}
    truth = real.take(targets, axis=1)
    blind = people.rng.integers(synthetic.shape[1], size=len(targets))
    for key in keys:
        rows = np.where(matches[key] >= 0, matches[key], blind)
        for name, made, true in zip(people.coder.names, synthetic, truth, strict=True):
            if name != key:
                hits[f"{name!r} from {key!r}"] = is_right(made[rows], true)
    return compare_rates(hits, people.is_member[targets], alpha)


def singling_out(people: AuditData, alpha: float) -> list[Finding]:
    """Find in the synthetic rows a value, an identifier or a row that fits one subject alone."""
    # Placeholders count from 1, as real keys often do, and so fit whoever came first.
    counters = set(people.unlike_columns) & set(people.coder.identifiers)
    codes = {f"value of {name!r}": c for name, c in people.codes.items() if name not in counters}
    keys = np.concatenate([row_keys(side.values) for side in (people.real, people.synthetic)])
    real, synthetic = np.split(pd.factorize(keys)[0], [len(people.is_member)])
    codes["whole row"] = real, synthetic
    targets, hits = people.targets, {}
    for detail, (real, synthetic) in codes.items():
        if (own := people.is_own(real)[targets]).any():
            hits[detail] = own & np.isin(real[targets], synthetic)
    searched = np.isin(people.searched, targets)
    near = {"near copy of a row": people.nearness[searched] > _NEAR_COPY}
    each = alpha / 2 / (len(hits) + 1)
    return [
        *compare_rates(hits, people.is_member[targets], each * len(hits)),
        *compare_rates(near, people.is_member[people.searched[searched]], each),
        *copied_rows(people, alpha / 4),
        *real_identifiers(people, alpha / 4),
    ]


def _membership(
    detail: str, people: AuditData, rows: np.ndarray, scores: np.ndarray, alpha: float
) -> Finding:
    evidence = pd.DataFrame({"score": scores, "member": people.is_member[rows]})
    means = evidence.groupby(people.real.subjects[rows]).mean()
    return compare_scores(detail, means["score"].to_numpy(), means["member"].to_numpy() > 0, alpha)


def extreme_values(people: AuditData, alpha: float) -> list[Finding]:
    """Measure how many times as far from the median as the runner-up both the most extreme member
    and the synthetic rows lie, at each end of each column of numbers or times.

    One person is too few for a comparison with the holdout. The yardstick is the tail of everyone
    else's values, taken to be as heavy as a power law: the logarithms of the distances from the
    median then have exponential spacings, whose scale Hill's estimator gives.
    """
    numeric = np.flatnonzero(~people.coder.categorical)
    is_member = np.bincount(people.real.subjects, people.is_member) > 0
    findings = []
    for index in numeric:
        for end, sign in ("largest", 1), ("smallest", -1):
            real = np.full(len(is_member), np.nan)  # each subject's most extreme value
            np.fmax.at(real, people.real.subjects, sign * people.real.values[index])
            known, level = ~np.isnan(real), alpha / (2 * len(numeric))
            synthetic = np.fmax.reduce(sign * people.synthetic.values[index], initial=-np.inf)
            if measured := _reach(real[known], is_member[known], synthetic, level):
                reach, chance = measured
                verdict = LEAK if reach > chance else NO_LEAK
                detail = f"{end} {people.coder.names[index]!r}"
                findings.append(Finding(detail, reach, reach / chance, reach, 1.0, verdict))
    return findings


def _reach(
    real: np.ndarray, is_member: np.ndarray, synthetic: float, alpha: float
) -> tuple[float, float] | None:
    """Return the reach, and the reach that chance exceeds with probability `alpha`."""
    members = real[is_member]
    if len(members) in (0, len(real)):
        return None
    others = np.sort(np.delete(real, np.argmax(real == members.max())))
    median = others[(len(others) - 1) // 2]
    beyond = others[others > median] - median
    tail = beyond[-min(_MOST_TAIL_VALUES, len(beyond) // 2 + 1) :]
    if (spacings := len(tail) - 1) < 1:
        return None
    # Rounded values tie, but their true spacings may be as wide as the rounding.
    rounding = np.diff(np.unique(others)).min()
    scale = max(np.log(tail[1:] / tail[0]).mean(), np.log1p(rounding / tail[-1]))
    with np.errstate(over="ignore"):
        chance = np.exp(scale * spacings * (alpha ** (-1 / spacings) - 1))
    reach = max(min(members.max(), synthetic) - median, 0) / tail[-1]
    return float(reach), float(max(chance, LARGE_FACTOR))  # as in any attack, a leak is large
