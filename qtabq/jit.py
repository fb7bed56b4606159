"""The one way in which loops are compiled."""

from collections.abc import Callable
from functools import partial
from typing import Any

from numba import njit


def compiled(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile with numba, without the GIL: ``@compiled``, or ``@compiled(fastmath=True)``.

    The machine code is cached on disk. Where no folder is writable, each process compiles anew.
    """
    if function is None:
        return partial(compiled, **options)
    try:
        return njit(function, cache=True, nogil=True, **options)
    except RuntimeError:  # numba found no folder for its cache
        return njit(function, nogil=True, **options)
