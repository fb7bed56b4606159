"""The cheap measures, for one sample or for thousands against the same real table."""

from functools import cached_property

import numpy as np
import pandas as pd

from qtabq.evaluation.coding import Coder, row_keys
from qtabq.evaluation.similarity import Similarity, shared_mass
from qtabq.table.checks import TableLike
from qtabq.table.encoding.schema import Schema

BINS = 32  # five bits, as the TabularQGAN paper gives a number
MOST_UNBINNED_VALUES = 64  # with fewer, equal bins would hold unequally many values


class Scorer:
    """A real table, prepared once so that scoring each sample costs little.

    Parameters
    ----------
    real : DataFrame
        The rows to compare samples with.
    schema : Schema, optional
        A model's ``schema_``. Pass it if you told the model which columns are identifiers.

    Examples
    --------
    >>> scorer = Scorer(pd.DataFrame({"a": list("xxyy") * 9, "b": list("uuvv") * 9}))
    >>> unrelated = pd.DataFrame({"a": list("xxyy"), "b": list("uvuv")})
    >>> scorer.overall_score(unrelated), scorer.joint_total_variation(unrelated)
    (0.75, 0.5)
    """

    def __init__(self, real: TableLike | Coder, *, schema: Schema | None = None) -> None:
        # Subjects matter here only for finding their key, which a schema already names.
        subject = None if schema is None else False
        self.coder = (
            real if isinstance(real, Coder) else Coder(real, schema, subject, keyless=False)
        )

    def overall_score(self, synthetic: TableLike) -> float:
        """Return SDMetrics' quality score over all pairs: from 0 to 1, where 1 is best."""
        return self.similarity.parts(self.coder.values(synthetic, "synthetic")).score

    def joint_total_variation(self, synthetic: TableLike) -> float:
        """Return the total variation between whole binned rows: from 0 to 1, where 0 is best.

        It nears 1 for any generator once a table has more cells than rows.
        """
        return 1 - shared_mass(
            self.real_cells, self.cells(self.coder.values(synthetic, "synthetic"))
        )

    def cells(self, values: np.ndarray) -> np.ndarray:
        """Return a key for each row, shared by the rows that fall in the same bins."""
        binned = values.copy()
        for index, edges in self._edges.items():
            binned[index] = np.searchsorted(edges, values[index], "right")
        binned[np.isnan(values)] = np.nan
        return row_keys(binned)

    @cached_property
    def similarity(self) -> Similarity:
        return Similarity(self.coder)

    @cached_property
    def real_cells(self) -> np.ndarray:
        return self.cells(self.coder.real)

    @cached_property
    def _edges(self) -> dict[int, np.ndarray]:
        numeric = np.flatnonzero(~self.coder.categorical).tolist()
        return {index: _bin_edges(self.coder.real[index]) for index in numeric}


def _bin_edges(column: np.ndarray) -> np.ndarray:
    """Give each of a few values a bin, else cut the range evenly; beyond it are two more bins."""
    points = np.unique(column[~np.isnan(column)])
    if not len(points):
        return points
    if len(points) <= MOST_UNBINNED_VALUES:
        inner = (points[1:] + points[:-1]) / 2
    else:
        inner = np.linspace(points[0], points[-1], BINS + 1)[1:-1]
    return np.r_[points[0], inner, np.nextafter(points[-1], np.inf)]


def overlap(real_keys: np.ndarray, keys: np.ndarray) -> float:
    """Return the share of distinct `keys` that are among `real_keys`."""
    return float(pd.Index(pd.unique(keys)).isin(real_keys).mean())


def overall_score(real: TableLike, synthetic: TableLike) -> float:
    """Return SDMetrics' quality score over all pairs. For many samples, keep a `Scorer`.

    Parameters
    ----------
    real, synthetic : DataFrame
        The tables to compare.

    Returns
    -------
    float
        From 0 to 1, where 1 is best.

    Examples
    --------
    >>> overall_score(pd.DataFrame({"a": list("xy") * 9}), pd.DataFrame({"a": list("xxxy")}))
    0.75
    """
    return Scorer(real).overall_score(synthetic)


def joint_total_variation(real: TableLike, synthetic: TableLike) -> float:
    """Return the total variation between whole binned rows. For many samples, keep a `Scorer`.

    Parameters
    ----------
    real, synthetic : DataFrame
        The tables to compare.

    Returns
    -------
    float
        From 0 to 1, where 0 is best. It nears 1 once a table has more cells than rows.

    Examples
    --------
    >>> real = pd.DataFrame({"a": list("xy") * 9})
    >>> joint_total_variation(real, pd.DataFrame({"a": list("xxxy")}))
    0.25
    """
    return Scorer(real).joint_total_variation(synthetic)
