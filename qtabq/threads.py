"""Threads for compiled loops. `NUMBA_NUM_THREADS` bounds them, and no result depends on it."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from numba import config

S = TypeVar("S")
T = TypeVar("T")


def thread_map(work: Callable[[S], T], items: Sequence[S]) -> Iterator[T]:
    """Yield each item's result, in order. An interrupt drops the items that have not begun."""
    if min(len(items), config.NUMBA_NUM_THREADS) <= 1:
        yield from map(work, items)
        return
    # Not numba's own threads: they are slow to compile, and some kinds do not survive a fork.
    with ThreadPoolExecutor(config.NUMBA_NUM_THREADS) as pool:
        yield from pool.map(work, items)


def map_chunks(work: Callable[[slice], T], count: int, size: int) -> list[T]:
    """Run `work` on slices of `size` that cover `count`."""
    return list(thread_map(work, [slice(start, start + size) for start in range(0, count, size)]))
