"""The only holder of real rows. The guarantee rests on this module.

Two tables are neighbours if one has the rows of one more subject. Each public method computes one
statistic, states how far neighbours can differ in it, and returns it only through the accountant's
noise. Nothing else leaves, so the rest of a fit is post-processing. The sensitivities hold as:

- a row's answer to a question depends on that row alone (see `questions` and `cells`);
- the rows that a subject keeps under the cap depend on that subject alone.
"""

import warnings
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from qtabq.privacy.accountant import Accountant, Topic
from qtabq.privacy.questions import Cells, OpenQuestion, Question

Marginal = tuple[Question, ...]
"""The table of counts of every combination of these questions' answers."""


class Curator:
    """Answers questions about a table, with noise. Without `subject`, each row is a subject."""

    def __init__(
        self, table: pd.DataFrame, subject: Sequence[Hashable], accountant: Accountant
    ) -> None:
        self.accountant = accountant
        self._columns = {name: Cells(values) for name, values in table.items()}
        self._turns = _turns([self._columns[name] for name in subject], len(table))
        self.cap_rows(1)

    def cap_rows(self, cap: int) -> None:
        """Use at most `cap` rows of each subject from now on."""
        self.cap, self._kept = cap, self._turns < cap
        self._answers: dict[Question, np.ndarray] = {}
        self._counts: dict[Marginal, np.ndarray] = {}

    def subjects_by_size(
        self, sizes: Sequence[int], rho: float, topic: Topic
    ) -> tuple[np.ndarray, float]:
        """Count the subjects that have from each of `sizes` up to the next rows, and the noise.

        A subject is in one of the counts, so the sensitivity is 1.
        """
        at_least = np.array([np.count_nonzero(self._turns == size - 1) for size in sizes], np.int64)
        noisy, noise = self.accountant.gaussian(-np.diff(at_least, append=0), 1, rho, topic)
        return np.array(noisy, float), noise

    def counts(self, marginal: Marginal, rho: float, topic: Topic) -> tuple[np.ndarray, float]:
        """Return a marginal's counts in C order, and their noise.

        A row is in one of the counts, so a subject moves them by at most the cap, in L1 and L2.
        """
        noisy, noise = self.accountant.gaussian(self._count(marginal), self.cap, rho, topic)
        return np.array(noisy, float), noise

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

        Its score is its weight times the excess of that L1 distance over its allowance. All are
        integers, so a subject moves a score by at most the weight times the cap, with no rounding.
        """
        real = [self._count(marginal) for marginal in marginals]
        starts = np.cumsum([0, *map(len, real[:-1])])
        distances = np.add.reduceat(np.abs(np.concatenate(real) - expected), starts)
        scores = (weights * (distances - allowances)).astype(np.int64, casting="safe")
        return self.accountant.noisy_max(scores, int(weights.max()) * self.cap, rho, topic)

    def common(self, question: OpenQuestion, rho: float, topic: Topic) -> dict[str, int]:
        """Return the answers that many subjects give, with a count of them.

        One row speaks for each subject, so a subject moves one count by at most 1. That stays so
        when every count is lowered by 1, which saves drawing noise for all the unique answers.
        """
        codes, keys = self._ask(question)
        codes = codes[(self._turns == 0) & (codes >= 0)]
        counts: Counter[str] = Counter()
        for key, count in zip(keys, np.bincount(codes, minlength=len(keys)).tolist(), strict=True):
            counts[key] += count
        lowered = {key: count - 1 for key, count in counts.items() if count > 1}
        return self.accountant.above_threshold(lowered, rho, topic)

    def _count(self, marginal: Marginal) -> np.ndarray:
        if marginal not in self._counts:
            cells, size = np.zeros(np.count_nonzero(self._kept), np.int32), 1
            for question in marginal:
                if question not in self._answers:
                    answers = self._ask(question)[self._kept]
                    self._answers[question] = answers.astype(np.min_scalar_type(-question.size))
                cells, size = cells * question.size + self._answers[question], size * question.size
            self._counts[marginal] = np.bincount(cells, minlength=size).astype(np.int64, copy=False)
        return self._counts[marginal]

    def _ask(self, question: Question | OpenQuestion) -> Any:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            return question.answers(self._columns)  # a warning could be about one cell


def _turns(keys: Sequence[Cells], rows: int) -> np.ndarray:
    """Number each subject's rows from 0, in random order. A row with no key is its own subject."""
    if not keys:
        return np.zeros(rows, np.int64)
    parts = []
    for key in keys:
        codes, labels = key.labels
        parts.append(
            np.append(np.unique(np.array(labels, object), return_inverse=True)[1], -1)[codes]
        )
    # Never seeded: under a fixed permutation, one more row would change other subjects' order.
    order = np.random.default_rng().permutation(rows)
    shuffled = pd.DataFrame(dict(enumerate(parts))).iloc[order]
    turns = shuffled.groupby(list(shuffled)).cumcount().sort_index().to_numpy()
    return np.where(np.max(parts, axis=0) < 0, 0, turns)
