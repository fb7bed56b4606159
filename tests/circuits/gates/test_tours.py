from itertools import pairwise

import numpy as np
import pytest

from qtabq.circuits.gates.multiplexers import short_tour


def length(path):
    return sum((a ^ b).bit_count() for a, b in pairwise(path))


@pytest.mark.parametrize("count", [0, 1, 2, 255, 510, 511, 767, 1500])
def test_every_mask_is_visited_once(count):
    masks = np.random.default_rng(count).choice(1 << 12, count, replace=False).tolist()
    assert sorted(short_tour(masks, [1] * 12)) == sorted(masks)


@pytest.mark.parametrize("width", [1, 4, 10])
def test_a_whole_cube_takes_one_change_per_mask(width):
    assert length([0, *short_tour(range(1 << width), [1] * width), 0]) == 1 << width


def test_free_ends_are_used():
    assert length(short_tour([0, 1, 2], [1, 1], free_start=3, free_end=3)) == 2
