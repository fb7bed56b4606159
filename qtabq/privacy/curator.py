"""The only holder of real rows. The guarantee rests on this module.

Two tables are neighbours if one has the rows of one more subject. Each method that takes a `rho`
computes one statistic, states how far neighbours can differ in it, and returns it only through the
accountant's noise. Apart from the public `dtypes`, nothing else leaves, so the rest of a fit is
post-processing. The sensitivities hold as:

- a row's answer to a question depends on that row alone (see `questions`);
- what a row counts for depends on its own subject alone, and a subject counts for 1 at most.
"""

import warnings
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from qtabq.privacy.accountant import Accountant, Topic
from qtabq.privacy.questions import Cells, OpenQuestion, Question, readable
from qtabq.table.columns.scales import NumberStyle

Marginal = tuple[Question, ...]
"""The table of counts of every combination of these questions' answers."""

EXCESS = "(excess over the cap)"
"""The name of a further column: the factor by which `limit` has lowered the row's weight."""

_PARTS = 1 << 24  # OpenDP's noise is whole, so a subject is counted in so many parts
_HEAVIEST = 1e18


class Curator:
    """Answers questions about a table, with noise. Without `subject`, each row is a subject.

    A weight that is no positive number leaves its row out, as an error would tell of that row.
    """

    def __init__(
        self,
        table: pd.DataFrame,
        subject: Sequence[Hashable],
        accountant: Accountant,
        weights: pd.Series | None = None,
    ) -> None:
        self.accountant, self.dtypes, self._columns = accountant, {}, {}
        self._parts = _PARTS if subject or weights is not None else 1
        with silence():
            own = np.ones(len(table))
            if weights is not None:
                own = Cells(readable(weights)[0]).numbers(NumberStyle()).clip(max=_HEAVIEST)
            used = own > 0
            for name, column in table.items():
                values, self.dtypes[name] = readable(column)
                self._columns[name] = Cells(values if used.all() else values[used])
            self._weights = own[used]
            keys = [self._columns[name].as_keys() for name in subject]
            self._subjects = number_subjects(keys, used.sum())
        self._sizes = np.bincount(self._subjects)
        self._speakers = _one_row_each(self._subjects, self._sizes)
        self.limit(1)

    def limit(self, rows: int, weight: float | None = None) -> None:
        """From now on, let `rows` rows count for 1, or if it is given, `weight` of their weight.

        A subject that has more counts for 1 too: all its rows are scaled down alike.
        """
        kept = np.minimum(1, rows / self._sizes)
        self._totals = np.bincount(self._subjects, self._weights) * kept
        if weight is None:
            counted = kept[self._subjects] / rows
        else:
            kept = kept * weight / np.maximum(self._totals, weight)
            counted = self._weights * kept[self._subjects] / weight
        self._counted = np.floor(counted * self._parts) if self._parts > 1 else None
        self._columns[EXCESS] = Cells(pd.Series(1 / kept[self._subjects]))
        self._answers: dict[Question, np.ndarray] = {}
        self._counts: dict[Marginal, np.ndarray] = {}

    def subjects_by_size(
        self, limits: np.ndarray, rho: float, topic: Topic, *, weighted: bool = False
    ) -> tuple[np.ndarray, float]:
        """Count the subjects whose rows, or their weight, reach up to each limit, and the rest.

        A subject is in one of the counts, so the sensitivity is 1. The noise is returned too.
        """
        cells = limits.searchsorted(self._totals if weighted else self._sizes)
        return self.accountant.gaussian(
            np.bincount(cells, minlength=len(limits) + 1), 1, rho, topic
        )

    def counts(self, marginal: Marginal, rho: float, topic: Topic) -> tuple[np.ndarray, float]:
        """Return a marginal's counts in C order, and their noise.

        A row is in one of the counts, so a subject moves them by at most 1, in L1 and L2.
        """
        return self.accountant.gaussian(self._count(marginal), self._parts, rho, topic)

    def worst(
        self,
        marginals: Sequence[Marginal],
        expected: np.ndarray,
        allowances: np.ndarray,
        weights: np.ndarray,
        rho: float,
        topic: Topic,
    ) -> int:
        """Pick a marginal that is far from its `expected` counts, which follow one another.

        Its score is its whole weight times the excess of that L1 distance over its allowance. That
        is worked out in integers, so a subject moves a score by at most the weight.
        """
        real = [self._count(marginal) for marginal in marginals]
        expected, allowances = (
            np.rint(x * self._parts).astype(np.int64) for x in (expected, allowances)
        )
        starts = np.cumsum([0, *map(len, real[:-1])])
        distances = np.add.reduceat(np.abs(np.concatenate(real) - expected), starts)
        scores = (weights * (distances - allowances)).astype(np.int64, casting="safe")
        return self.accountant.noisy_max(scores, int(weights.max()) * self._parts, rho, topic)

    def common(self, question: OpenQuestion, rho: float, topic: Topic) -> dict[str, int]:
        """Return the answers that many subjects give, with a count of them.

        One row speaks for each subject, so a subject moves one count by at most 1. That stays so
        when every count is lowered by 1, which saves drawing noise for all the unique answers.
        """
        lowered = {key: count - 1 for key, count in self._votes(question).items() if count > 1}
        return self.accountant.above_threshold(lowered, rho, topic)

    def distinct(self, question: OpenQuestion, rho: float, topic: Topic) -> tuple[float, float]:
        """Return how many different answers subjects give, and the noise. Each adds 1 at most."""
        found, noise = self.accountant.gaussian(
            np.array([len(self._votes(question))]), 1, rho, topic
        )
        return float(found[0]), noise

    def _votes(self, question: OpenQuestion) -> Counter[str]:
        codes, keys = self._ask(question)
        codes = codes[self._speakers]
        counts = np.bincount(codes[codes >= 0], minlength=len(keys))
        votes: Counter[str] = Counter()
        for place in np.flatnonzero(counts).tolist():
            votes[keys[place]] += int(counts[place])
        return votes

    def _count(self, marginal: Marginal) -> np.ndarray:
        if marginal not in self._counts:
            cells, size = np.zeros(len(self._subjects), np.int32), 1
            for question in marginal:
                if question not in self._answers:
                    answers = self._ask(question)
                    self._answers[question] = answers.astype(np.min_scalar_type(-question.size))
                cells, size = cells * question.size + self._answers[question], size * question.size
            # Doubles add these whole numbers exactly, for up to 500 million subjects.
            counts = np.bincount(cells, self._counted, minlength=size)
            self._counts[marginal] = counts.astype(np.int64, copy=False)
        return self._counts[marginal]

    def _ask(self, question: Question | OpenQuestion) -> Any:
        with silence():
            return question.answers(self._columns)


@contextmanager
def silence() -> Iterator[None]:
    """A warning could be about one cell."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield


def keys_of(table: pd.DataFrame, names: Iterable[Hashable]) -> list[np.ndarray]:
    """Return these columns as `Cells.as_keys` does."""
    return [Cells(readable(table[name])[0]).as_keys() for name in names]


def number_keys(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Number the keys with these parts, from 0 up. One that lacks any part gets -1."""
    found: dict[tuple[str, ...], int] = {}
    keys = zip(*parts, strict=True)
    return np.array([found.setdefault(key, len(found)) if all(key) else -1 for key in keys], int)


def number_subjects(parts: Sequence[np.ndarray], rows: int) -> np.ndarray:
    """Number each row's subject. A row that lacks any part of its key is a subject of its own."""
    subjects = number_keys(parts) if parts else np.full(rows, -1)
    alone = subjects < 0
    return np.where(alone, subjects.max(initial=-1) + alone.cumsum(), subjects)


def _one_row_each(subjects: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    # Never seeded: under fixed draws, one more subject would change which rows the others send.
    turns = np.random.default_rng().integers(sizes)
    return subjects.argsort(kind="stable")[sizes.cumsum() - sizes + turns]
