"""The subjects under attack: members from the training rows, and others from the holdout.

Nothing here treats the two groups differently. So if the synthetic rows owe nothing to any one
member, an attack does equally well on both, and a test of the difference is valid.
"""

from collections.abc import Hashable
from functools import cached_property

import numpy as np
import pandas as pd

from qtabq.evaluation import distance
from qtabq.evaluation.tables import Comparison, Ranks, Rows, random_ranks, some_subjects

FEWEST_SUBJECTS = 10  # a side; with fewer, even a copy of the table could hardly be shown to leak

_CLOSE_GUESS = 0.025  # in ranks: a blind guess at a number is right one time in twenty
_MOST_ROWS_EACH = 8  # to search for, or a few subjects with many rows use up the search
_MOST_SHARED = 0.1  # of the held-out rows; dropping more would leave only those with few visits
_UNLIKE = 1e-3  # the chance of calling any column of a random split unlike
_MOST_COMPARED = 20_000  # subjects a side; they show any shift of over 2.5 percentiles


class AuditData:
    """Both real tables as one, the synthetic rows in a random order, and the rows to attack.

    Attributes
    ----------
    real, synthetic : Rows
    is_member : ndarray
        Marks the training rows of `real`.
    targets : ndarray
        The index in `real` of one random row of each subject.
    searched : ndarray
        The index of the rows whose neighbours are searched for: a few each of some subjects, or of
        all in a small table.
    """

    def __init__(self, tables: Comparison, rng: np.random.Generator) -> None:
        self.coder, self.rng, train = tables.coder, rng, tables.real
        assert tables.holdout
        holdout = tables.holdout.take(~_checked_overlap(tables.trained_on))
        for role, rows in ("training", train), ("held-out", holdout):
            if rows.subject_count < FEWEST_SUBJECTS:
                raise ValueError(
                    f"An audit needs at least {FEWEST_SUBJECTS} {role} subjects; got "
                    f"{rows.subject_count}. Pass more, or subject=False if rows are independent."
                )
        self.real = Rows(
            pd.concat([train.frame, holdout.frame], join="inner", ignore_index=True),
            np.hstack([train.values, holdout.values]),
            pd.factorize(np.r_[train.subjects, holdout.subjects])[0],
        )
        self.is_member = np.arange(len(self.real.frame)) < len(train.frame)
        self.synthetic = tables.synthetic.take(rng.permutation(len(tables.synthetic.frame)))
        order = rng.permutation(len(self.is_member))
        visit = pd.Series(order).groupby(self.real.subjects[order]).cumcount().to_numpy()
        self.targets = order[visit == 0]
        self.searched = self._affordable(order[visit < _MOST_ROWS_EACH])

    @property
    def counts(self) -> tuple[int, int]:
        """The number of members, and of others."""
        members = int(self.is_member[self.targets].sum())
        return members, len(self.targets) - members

    @cached_property
    def codes(self) -> dict[Hashable, tuple[np.ndarray, np.ndarray]]:
        """Number each column's values alike in the real and the synthetic rows; -1 is missing.

        Identifiers are included, if every table has them.
        """
        sides = self.real, self.synthetic
        columns = {
            name: np.concatenate([side.values[index] for side in sides])
            for index, name in enumerate(self.coder.names)
        }
        for name in self.coder.identifiers:
            if all(name in side.frame for side in sides):
                columns[name] = np.concatenate([s.frame[name].to_numpy(object) for s in sides])
        split = len(self.is_member)
        numbered = {name: pd.factorize(column)[0] for name, column in columns.items()}
        return {name: (codes[:split], codes[split:]) for name, codes in numbered.items()}

    @cached_property
    def points(self) -> tuple[np.ndarray, np.ndarray]:
        """The real and the synthetic rows with numbers as ranks, which no outlier can squeeze."""
        real, synthetic = self.real.values.copy(), self.synthetic.values.copy()
        for index in np.flatnonzero(~self.coder.categorical):
            ranks = Ranks(real[index])
            real[index], synthetic[index] = ranks.of(real[index]), ranks.of(synthetic[index])
        return distance.as_points(real), distance.as_points(synthetic)

    @cached_property
    def searchable(self) -> distance.Neighbours:
        """The synthetic points among which neighbours are searched for."""
        return distance.Neighbours(self.points[1][:, : distance.MOST_SEARCHED_ROWS])

    @cached_property
    def nearness(self) -> np.ndarray:
        """For each of `searched`, how near a synthetic row comes: 1 for a copy, and 0.5 if as near
        as the nearest other subject. That yardstick allows for how crowded the neighbourhood is.
        """
        real, subjects = self.points[0], self.real.subjects
        queries = real.take(self.searched, axis=1)
        others = some_subjects(subjects, distance.MOST_SEARCHED_ROWS, self.rng)
        to_synthetic = self.searchable.distances(queries)
        rivals = distance.Neighbours(real.take(others, axis=1), subjects[others])
        to_others = rivals.distances(queries, subjects[self.searched])
        total = to_synthetic + to_others
        return np.divide(to_others, total, out=np.full(len(total), 0.5), where=total > 0)

    @cached_property
    def unlike_columns(self) -> list[Hashable]:
        """The columns in which members differ from the others by more than a random split does."""
        from scipy.stats import ks_2samp

        groups = (self.targets[self.is_member[self.targets] == side] for side in (True, False))
        rows = np.concatenate([group[:_MOST_COMPARED] for group in groups])
        columns = dict(zip(self.coder.names, self.points[0][:, rows], strict=True))
        for name in filter(self.real.frame.__contains__, self.coder.identifiers):
            # By length and then by text, which is the order in which counters count.
            keys = [(len(text), text) for text in map(str, self.real.frame[name].iloc[rows])]
            ranks = {key: rank for rank, key in enumerate(sorted(keys))}
            columns[name] = np.array([ranks[key] for key in keys])
        member, level = self.is_member[rows], _UNLIKE / len(columns)
        return [
            name
            for name, column in columns.items()
            if ks_2samp(column[member], column[~member], method="asymp").pvalue < level
        ]

    @cached_property
    def identifiers(self) -> list[Hashable]:
        """Those that both real tables have, and that were not split in the order of their count."""
        named = (name for name in self.coder.identifiers if name in self.real.frame)
        return [name for name in named if name not in self.unlike_columns]

    def is_own(self, codes: np.ndarray) -> np.ndarray:
        """Mark the real rows whose code no other subject has."""
        subjects, holder = self.real.subjects, np.zeros(codes.max() + 2, np.intp)
        holder[codes] = subjects  # any one of them; the last place is for missing values
        is_shared = np.zeros(len(holder), bool)
        is_shared[codes[holder[codes] != subjects]] = is_shared[-1] = True
        return ~is_shared[codes]

    def _affordable(self, rows: np.ndarray) -> np.ndarray:
        """Keep whole subjects in a random order, up to half of the budget for each group."""
        searched = min(max(len(self.synthetic.frame), len(rows)), distance.MOST_SEARCHED_ROWS)
        half = distance.affordable_queries(3 * searched * len(self.coder.names)) // 2  # 3 searches
        chosen = []
        for group in rows[self.is_member[rows]], rows[~self.is_member[rows]]:
            ranks = random_ranks(self.real.subjects[group], self.rng)
            chosen.append(group[np.bincount(ranks).cumsum()[ranks] <= half])
        return np.concatenate(chosen)


def _checked_overlap(trained_on: np.ndarray) -> np.ndarray:
    if trained_on.mean() > _MOST_SHARED:
        raise ValueError(
            f"{trained_on.sum():,} of {len(trained_on):,} held-out rows belong to subjects "
            "(people, or other groups of like rows) in the training rows too, so they are no "
            "baseline. Split the table with qtabq.split_holdout and fit again. If both tables "
            "number their subjects afresh, give them different keys. If each row is a different "
            "person's, pass subject=False."
        )
    return trained_on


def is_right(guesses: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Mark the `points` that are guessed closely enough."""
    return np.abs(guesses - truth) <= _CLOSE_GUESS
