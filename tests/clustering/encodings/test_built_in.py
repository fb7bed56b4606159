import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from qtabq.clustering.encodings.built_in import leading_pair
from tests.clustering.oracle import KINDS, encoding_of, fidelities

CELLS = st.sampled_from([0.0, 1.0]) | st.floats(1e-9, 1)
TABLES = arrays(float, st.tuples(st.just(5), st.integers(2, 6)), elements=CELLS)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(table=TABLES)
def test_closed_forms_match_statevector(kind, table):
    encoding, rows, centres = encoding_of(kind, table.shape[1]), table[:3], table[3:]
    expected = fidelities(encoding, rows, centres)
    np.testing.assert_allclose(encoding.overlaps(rows, centres).T ** 2, expected, atol=1e-13)


def test_shift_is_the_papers_equation_5_past_one_block_of_rows():
    rows = np.random.default_rng(0).random((700, 3))
    theta = (rows - rows[:2, None] + 1) * np.pi / 2
    overlaps = encoding_of("shifted", 3).overlaps(rows, rows[:2])
    np.testing.assert_allclose(overlaps, np.cos(theta / 2).prod(axis=2), atol=1e-14)


@pytest.mark.parametrize(("order", "sign"), [("ascending", 1), ("descending", -1)])
@pytest.mark.parametrize(
    ("name", "statistic"),
    [("kurtosis", stats.kurtosis), ("skewness", stats.skew), ("spread", np.std)],
)
def test_pair_follows_scipy_with_weights_as_repeats(name, statistic, order, sign):
    rng = np.random.default_rng(1)
    rows, weights = rng.beta(*rng.uniform(0.3, 5, (2, 7)), (200, 7)), rng.integers(0, 4, 200)
    expected = np.argsort(sign * statistic(rows.repeat(weights, axis=0), axis=0))[:2]
    assert list(leading_pair(rows, weights, np.arange(7), name, order)) == list(expected)
