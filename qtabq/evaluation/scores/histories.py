"""Measures of whole histories, each beside real rows that were dealt at random to subjects."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from qtabq.evaluation.scores.detection import separation
from qtabq.evaluation.tables import Coder, Comparison, Ranks, Rows

LAGS = (1, 4)  # the second shows what a model forgets that remembers only the row before
_NUMBER_CLASSES = 5  # for a number's transitions: 25 cells, which a few hundred subjects fill
_MOST_LABELS = 10
_CLEAR_ERROR = 0.15  # in a correlation: what chance gives with about thirty pairs of rows
_MOSTLY_LOST = 0.75  # of the error of dealt rows


@dataclass(frozen=True, eq=False)
class Panel:
    """A table's values, (columns, rows), with each subject's rows together and in order.

    `time` is the place of the column that orders them, or None for the table's own order.
    """

    values: np.ndarray
    subjects: np.ndarray
    time: int | None

    @classmethod
    def of(cls, rows: Rows, tables: Comparison) -> "Panel":
        coder, time = tables.coder, None
        if tables.time in coder.names and not coder.categorical[coder.names.index(tables.time)]:
            time = coder.names.index(tables.time)
        subjects = pd.factorize(rows.subjects)[0]
        order = np.lexsort((subjects,) if time is None else (rows.values[time], subjects))
        return cls(rows.values.take(order, axis=1), subjects[order], time)

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.bincount(self.subjects)

    def pairs(self, column: np.ndarray, lag: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Return the cells that have one `lag` rows later in their history, and those."""
        together = self.subjects[lag:] == self.subjects[:-lag]
        return column[:-lag][together], column[lag:][together]

    @cached_property
    def gaps(self) -> np.ndarray:
        return np.diff(self.pairs(self.values[self.time or 0]), axis=0)[0]

    def summaries(self, coder: Coder) -> pd.DataFrame:
        """Describe each subject in one row: its length, and each column's ends and spread."""
        ends = self.lengths.cumsum()
        goes_on = np.append(False, self.subjects[1:] == self.subjects[:-1])
        found: dict[str, np.ndarray] = {"rows": self.lengths.astype(float)}
        for name, column, is_label in zip(coder.names, self.values, coder.categorical, strict=True):
            own = {"first": column[ends - self.lengths], "last": column[ends - 1]}
            steps = np.where(goes_on, np.abs(np.diff(column, prepend=np.nan)), np.nan)
            cells = {"missing": np.isnan(column), "changes": np.sign(steps)}
            cells |= {"commonest": column == 0} if is_label else {"mean": column, "step": steps}
            own |= dict(pd.DataFrame(cells).groupby(self.subjects).mean().items())
            spreads = ["nunique"] if is_label else ["std", "min", "max"]
            own |= dict(pd.Series(column).groupby(self.subjects).agg(spreads).items())
            if not is_label:
                own["rise"] = own["last"] - own["first"]
            found |= {f"{kind} of {name!r}": np.asarray(x, float) for kind, x in own.items()}
        return pd.DataFrame(found)


@dataclass(frozen=True, eq=False)
class HistoryScores:
    """How well a sample keeps whole histories.

    Attributes
    ----------
    summary : DataFrame
        Each measure, in the columns ``synthetic`` and ``dealt``. The second is for real rows dealt
        at random to the subjects.
    columns : DataFrame
        For each column and table: the autocorrelations, the share of the variance that lies
        between subjects, and the total variation from the real transitions.
    """

    summary: pd.DataFrame
    columns: pd.DataFrame
    _panels: tuple[Panel, Panel]

    def notes(self) -> Iterator[str]:
        """Say so if the sample is independent rows, which the measures of single rows miss."""
        real, synthetic = self._panels
        made, dealt = self.summary.reindex(["autocorrelation_error"]).iloc[0]
        if synthetic.lengths.max() == 1:
            finding = (
                f"Real subjects have {real.lengths.mean():.1f} rows, and synthetic ones have one"
            )
        elif dealt > _CLEAR_ERROR and made > _MOSTLY_LOST * dealt:
            finding = "A synthetic subject's rows are hardly more alike than rows dealt at random"
        else:
            return
        yield (
            f"{finding}, so analyses within subjects will be wrong. To keep histories, use "
            "SequenceSynthesizer(subject=, time=)."
        )


def compare_histories(tables: Comparison, sample: Rows, rng: np.random.Generator) -> HistoryScores:
    """`sample` is the synthetic table with its own subjects."""
    coder, training = tables.coder, tables.real
    real, synthetic = Panel.of(training, tables), Panel.of(sample, tables)
    hands = rng.integers(training.subject_count, size=len(training.subjects))
    mixed = training.take(rng.permutation(len(hands)))
    rivals = {"synthetic": synthetic, "dealt": Panel.of(replace(mixed, subjects=hands), tables)}
    columns = _column_table(coder, {"real": real, **rivals})
    genuine = (Panel.of(tables.holdout, tables) if tables.holdout else real).summaries(coder)
    figures = {}
    for role, panel in rivals.items():
        errors = (columns[role] - columns["real"]).abs()
        figures[role] = {
            "lengths": ks_similarity(real.lengths, panel.lengths),
            "gaps": np.nan if real.time is None else ks_similarity(real.gaps, panel.gaps),
            "autocorrelation_error": errors.filter(like="lag").stack().mean(),
            "transition_error": errors["transitions"].mean(),
            "between_error": errors["between"].mean(),
            "subject_detection_auc": separation(genuine, panel.summaries(coder), rng),
        }
    return HistoryScores(
        pd.DataFrame(figures, dtype=float).dropna(how="all"), columns, (real, synthetic)
    )


def _column_table(coder: Coder, panels: dict[str, Panel]) -> pd.DataFrame:
    """Numbers count by their real ranks, and labels by whether they are the commonest."""
    table, real = {}, panels["real"]
    for index, name in enumerate(coder.names):
        if index == real.time:
            continue
        ranks, row, shares = Ranks(real.values[index]), {}, {}
        for role, panel in panels.items():
            if coder.categorical[index]:
                classes = np.minimum(panel.values[index], _MOST_LABELS - 1)
                numbers = np.where(np.isnan(classes), np.nan, classes == 0)
            else:
                numbers = ranks.of(panel.values[index])
                classes = np.floor(numbers * _NUMBER_CLASSES)
            for lag in LAGS:
                pairs = pd.DataFrame(np.column_stack(panel.pairs(numbers, lag)))
                row[role, f"lag {lag}"] = pairs.corr().iat[0, 1]
            row[role, "between"] = _between_share(numbers, panel.subjects)
            before, after = panel.pairs(np.nan_to_num(classes, nan=_MOST_LABELS).astype(int))
            cells = np.bincount(before * (_MOST_LABELS + 1) + after, None, (_MOST_LABELS + 1) ** 2)
            shares[role] = cells / max(cells.sum(), 1)
            row[role, "transitions"] = np.abs(shares[role] - shares["real"]).sum() / 2
        table[name] = row
    index = pd.Index(list(table), object, name="column", tupleize_cols=False)
    measures = [*(f"lag {lag}" for lag in LAGS), "between", "transitions"]
    header = pd.MultiIndex.from_product([list(panels), measures])
    return pd.DataFrame([[row[key] for key in header] for row in table.values()], index, header)


def _between_share(numbers: np.ndarray, subjects: np.ndarray) -> float:
    """Return the share of the variance that is not within subjects; 0 if they do not matter."""
    cells = pd.Series(numbers).dropna()
    groups = cells.groupby(subjects[cells.index])
    if not cells.var() > 0 or len(cells) == groups.ngroups:
        return np.nan
    within = np.square(cells - groups.transform("mean")).sum() / (len(cells) - groups.ngroups)
    return float(1 - within / cells.var())


def ks_similarity(real: np.ndarray, other: np.ndarray) -> float:
    """Return one less the Kolmogorov-Smirnov distance."""
    from scipy.stats import ks_2samp

    real, other = (x[~np.isnan(x)].round(9) for x in (real, other))
    return 1 - ks_2samp(real, other, method="asymp").statistic if len(real) and len(other) else 0.0
