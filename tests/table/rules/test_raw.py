import numpy as np
import pytest

from qtabq.table.rules.raw import crossing


@pytest.mark.parametrize(
    ("shape", "inverse"),
    [(np.positive, np.positive), (np.sinh, np.arcsinh), (np.floor, np.ceil)],
    ids=["straight", "bent through its middle", "in steps"],
)
def test_a_crossing_is_the_inverse_or_the_nearer_end(shape, inverse):
    slopes, offsets, levels = np.random.default_rng(0).normal(0, 3, (3, 500))
    offsets[0] = np.nan
    found = crossing(lambda x: slopes * shape(x) + offsets, levels, (-4, 4), 0.01)
    expected = inverse((levels - offsets) / slopes).clip(-4, 4)
    np.testing.assert_allclose(found[1:], expected[1:], atol=1e-5)
