"""What sets each cluster apart from the rest of the table."""

import numpy as np
import pandas as pd

from qtabq.clustering.features import FeatureSpace, Table

_TRAITS_PER_CLUSTER = 3  # as many as a reader takes in at a glance
_LEAST_EFFECT = 0.2  # standard deviations; by convention, the least effect that counts as small
_COLUMNS = ["cluster", "column", "label", "in_cluster", "overall", "effect"]


def find_traits(space: FeatureSpace, table: Table, labels: np.ndarray, count: int) -> pd.DataFrame:
    """Return the columns in which each cluster differs most from the whole table.

    A number is compared by its mean, and a category by the share of its most telling label.
    `effect` is the difference in standard deviations of the scaled column.
    """
    values, codes = space.read(table)
    lines: list[tuple] = []
    for number, column, scaled in zip(
        space.numbers, values.T, space.scaling.scale(values).T, strict=True
    ):
        if np.isnan(column).all() or not (spread := np.nanstd(scaled)):
            continue
        means = pd.DataFrame({"value": column, "scaled": scaled}).groupby(labels).mean().dropna()
        *cells, overall = number.write(np.append(means["value"], np.nanmean(column)))
        effects = (means["scaled"] - np.nanmean(scaled)) / spread
        lines += [
            (cluster, number.name, None, cell, overall, effect)
            for (cluster, effect), cell in zip(effects.items(), cells, strict=True)
        ]
    sizes = np.bincount(labels, minlength=count)
    for category, positions in zip(space.categories, codes, strict=True):
        counts = np.zeros((count, len(category.labels) + 1))  # the last is for rare labels
        np.add.at(counts, (labels, positions), 1)
        shares, overall = counts[:, :-1] / np.maximum(sizes, 1)[:, None], counts.sum(0)[:-1]
        overall /= len(labels)
        effects = (shares - overall) / np.sqrt(np.maximum(overall * (1 - overall), 1e-12))
        for cluster in np.flatnonzero(sizes):
            best = effects[cluster].argmax()
            label = "missing" if category.labels[best] is None else category.labels[best]
            found = shares[cluster, best], overall[best], effects[cluster, best]
            lines.append((cluster, category.name, label, *found))
    lines = [line for line in lines if abs(line[-1]) >= _LEAST_EFFECT]
    lines.sort(key=lambda line: (line[0], -abs(line[-1])))
    traits = pd.DataFrame(lines, columns=_COLUMNS, dtype=object)
    traits = traits.astype({"cluster": int, "effect": float})
    return traits.groupby("cluster").head(_TRAITS_PER_CLUSTER).reset_index(drop=True)
