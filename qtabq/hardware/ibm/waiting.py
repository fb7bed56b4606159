"""The one place that waits for IBM's service."""

import math
import time
from collections.abc import Iterator

_LONGEST_PAUSE = 15.0  # seconds; a queue takes hours, so more frequent news gains nothing


def deadline_in(seconds: float | None) -> float:
    return time.monotonic() + (math.inf if seconds is None else seconds)


# Pauses start short, for a job that ends at once, and grow by a tenth of the time waited, so
# news is at most that late.
def attempts(deadline: float, least_pause: float = 0.2) -> Iterator[None]:
    """Yield at once, and again after each pause until the deadline. Pauses grow with the wait."""
    began = time.monotonic()
    yield
    while (now := time.monotonic()) < deadline:
        time.sleep(min(least_pause + (now - began) / 10, _LONGEST_PAUSE, deadline - now))
        yield
