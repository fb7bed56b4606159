"""What every benchmark shares: a stopwatch and a table of targets."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def best_time(call: Callable[[], object], *, seconds: float = 1.0, at_least: int = 3) -> float:
    """Return the shortest time of a call, repeated for about `seconds` after one warm-up."""
    call()
    times: list[float] = []
    while len(times) < at_least or sum(times) < seconds:
        times.append(timed(call)[1])
    return min(times)


def timed(call: Callable[[], T]) -> tuple[T, float]:
    """Return a call's result and the seconds it took."""
    start = time.perf_counter()
    result = call()
    return result, time.perf_counter() - start


def verdict(
    what: str, value: float, *, at_least: float | None = None, at_most: float | None = None
) -> None:
    """Print a measured value beside its target."""
    met = (at_least is None or value >= at_least) and (at_most is None or value <= at_most)
    target = f">= {at_least:g}" if at_least is not None else f"<= {at_most:g}"
    print(f"{'met   ' if met else 'MISSED'} {what}: {value:.4g} (target {target})", flush=True)
