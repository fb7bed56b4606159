"""Short walks through a set of bit masks, where changing a bit has a price."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

_WINDOW = 512  # improving one stretch at a time keeps time and memory linear in the masks


def short_tour(
    masks: Iterable[int], prices: Sequence[int], *, free_start: int = 0, free_end: int = 0
) -> list[int]:
    """Order the masks for a walk from 0 to 0. The free masks hold bits not paid for at each end."""
    return list(_tour(tuple(sorted(masks)), tuple(prices), free_start, free_end))


@lru_cache(maxsize=4096)  # a large circuit takes the same few short walks thousands of times
def _tour(
    masks: tuple[int, ...], prices: tuple[int, ...], free_start: int, free_end: int
) -> list[int]:
    path = [0, *_gray_order(list(masks)), 0]
    weights = np.array(prices, dtype=float)
    for start in range(0, len(path) - 3, _WINDOW // 2):
        window = path[start : start + _WINDOW]
        is_last = start + _WINDOW >= len(path)
        bits = _unpack([*window, free_start, free_end], len(prices))
        bits, unpaid = bits[:-2], bits[-2:]
        distances = (bits * weights) @ (1 - bits).T
        distances += distances.T
        if start == 0:
            distances[0] = bits @ (weights * (1 - unpaid[0]))
        if is_last:
            distances[:, -1] = bits @ (weights * (1 - unpaid[1]))
        path[start : start + _WINDOW] = [window[index] for index in _improve(distances)]
        if is_last:
            break
    return path[1:-1]


def _gray_order(masks: list[int]) -> list[int]:
    """Order sorted masks like a Gray code, so that high bits change least often."""
    order = [0]
    waiting = [masks] if masks else []
    while waiting:
        part = waiting.pop()
        if len(part) == 1:
            order += part
            continue
        bit = (part[0] ^ part[-1]).bit_length() - 1
        cut = bisect_left(part, part[-1] >> bit << bit)
        waiting += [part[:cut], part[cut:]] if order[-1] >> bit & 1 else [part[cut:], part[:cut]]
    return order[1:]


def _improve(distances: np.ndarray) -> np.ndarray:
    """Reverse stretches of the path (2-opt) while that shortens it. Both ends stay in place."""
    order = np.arange(len(distances))
    improved = True
    while improved:
        improved = False
        for cut in range(1, len(order) - 2):
            before, first = order[cut - 1 : cut + 1]
            lasts, afters = order[cut:-1], order[cut + 1 :]
            gains = distances[lasts, afters] - distances[before, lasts] - distances[first, afters]
            if gains[best := gains.argmax()] + distances[before, first] > 0:
                order[cut : cut + best + 1] = lasts[best::-1].copy()
                improved = True
    return order


def _unpack(masks: Sequence[int], width: int) -> np.ndarray:
    packed = b"".join(mask.to_bytes(width // 8 + 1, "little") for mask in masks)
    rows = np.frombuffer(packed, np.uint8).reshape(len(masks), -1)
    return np.unpackbits(rows, axis=1, count=width, bitorder="little").astype(float)
