"""What the reports of all studies share."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import stats

from qtabq.display.figures import Panels
from qtabq.display.report import BaseReport, Block, Picture, Table
from qtabq.studies.scoring import LOWER_IS_BETTER, RANGES, TITLES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHOWN_ROWS = 30  # about a screen


@dataclass(eq=False, repr=False)
class StudyReport(BaseReport):
    """The results of a study.

    Attributes
    ----------
    table : DataFrame
        A row for each setting and seed.
    computed : int
        The number of cells that this call computed; the others came from the store.
    metrics : tuple of str
        The main scores among the table's columns.
    """

    table: pd.DataFrame
    computed: int
    metrics: tuple[str, ...]

    @property
    def failures(self) -> pd.DataFrame:
        """The cells that failed, with their errors."""
        failed = self.table[self.table["error"].notna()]
        return failed.dropna(axis=1, how="all") if len(failed) else failed

    @abstractmethod
    def plot(self, metric: str | None = None, *, ax: Panels = None) -> "Figure":
        """Draw one column of the table; by default the first of `metrics`."""

    @abstractmethod
    def _overview(self) -> dict[str, pd.DataFrame]:
        """Return the tables to show, by caption."""

    def _metric(self, metric: str | None) -> str:
        numeric = list(self.table.select_dtypes("number").columns)
        if (metric := metric or self.metrics[0]) not in numeric:
            raise ValueError(f"This study has no results for {metric!r}. Choose from {numeric}.")
        return metric

    def _succeeded(self) -> pd.DataFrame:
        return self.table[self.table["error"].isna()]

    def _averaged(self, by: Sequence[str], columns: Sequence[str]) -> pd.DataFrame:
        """Return means over seeds, with the standard deviation of each of `metrics`.

        `low` and `high` bound the first metric's mean at 95%, by Student's t, within its range.
        """
        groups = self._succeeded().groupby(list(by), sort=False, dropna=False)
        plan = {
            name + suffix: (name, how)
            for name in dict.fromkeys([*self.metrics, *columns])
            for suffix, how in (("", "mean"), ("_sd", "std"))
            if name in self.table and (name in self.metrics or not suffix)
        }
        means = groups.agg(**plan, seeds=("seed", "size")).reset_index()
        if (first := self.metrics[0]) in means:
            scored = groups[first].count().to_numpy()
            margin = stats.t.ppf(0.975, scored - 1) * means[f"{first}_sd"] / np.sqrt(scored)
            ends = {"low": means[first] - margin, "high": means[first] + margin}
            means = means.join(pd.DataFrame(ends).clip(*RANGES.get(first, (0, None))))
        return means

    def _blocks(self) -> Iterator[Block]:
        yield from (
            Picture(partial(self.plot, m), title(m)) for m in self.metrics if m in self.table
        )
        failed = self.failures.drop(columns="cell")
        notes = self.table["warnings"].replace("", None).value_counts().head(5).reset_index()
        tables = self._overview() | {"Warnings": notes, f"{len(failed)} failed": failed}
        for caption, frame in tables.items():
            yield Table(frame, caption, index=False, max_rows=_SHOWN_ROWS)


def title(metric: str) -> str:
    return TITLES.get(metric, metric.replace("_", " "))


def direction(metric: str) -> int:
    """Return 1 if more is better, else -1."""
    return -1 if metric in LOWER_IS_BETTER else 1
