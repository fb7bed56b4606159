import numpy as np
import pytest

from qtabq.evaluation.distance import Neighbours, as_points


@pytest.mark.parametrize("steps", [2, 16, 4096])
def test_the_searches_equal_comparing_every_pair(steps):
    """Several leaves and blocks, with labels, missing values and, at few steps, many ties."""
    rng = np.random.default_rng(steps)
    values = rng.integers(steps + 1, size=(4, 3100)) / steps  # exact in single precision
    values[0] = rng.integers(5, size=3100)
    values[1, rng.random(3100) < 0.1] = np.nan
    queries, rows = map(np.ascontiguousarray, np.split(as_points(values), [100], axis=1))
    subjects, own = rng.integers(700, size=3000), rng.integers(700, size=100)
    cells = np.minimum(np.abs(queries[:, :, None] - rows[:, None]), 1)
    apart, neighbours = cells.sum(axis=0), Neighbours(rows, subjects)

    assert np.array_equal(neighbours.distances(queries), apart.min(axis=1))
    to_others = np.where(own[:, None] == subjects, np.inf, apart).min(axis=1)
    assert np.array_equal(neighbours.distances(queries, own), to_others)
    firsts = (apart - cells).argmin(axis=2)
    assert np.array_equal(neighbours.nearest_without_each_column(queries), firsts)
    limits = np.sort(apart, axis=1)[:, 40]
    counts = [
        [len(set(subjects[row < limit])), len(set(subjects[row <= limit]))]
        for row, limit in zip(apart, limits, strict=True)
    ]
    assert neighbours.count_nearer_subjects(queries, limits).tolist() == counts
