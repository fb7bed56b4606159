"""The ways in which loops are compiled.

A user's first call waits for the compiler. So compiled code keeps to plain loops: NumPy's sorts,
reductions and assignments of one array to another take up to seconds each to compile.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from numba import njit
from numba.extending import is_jitted, register_jitable

from qtabq.collector import collector_paused


def compiled(
    function: Callable[..., Any] | None = None, /, *, allocates: bool = True, **options: Any
) -> Any:
    """Compile with numba, without the GIL: ``@compiled``, or ``@compiled(fastmath=True)``.

    Unless it `allocates` or returns an array, it can skip numba's counting of references. The
    machine code is cached on disk. Where no folder is writable, each process compiles anew.
    """
    if function is None:
        return partial(compiled, allocates=allocates, **options)
    options |= {"nogil": True, "no_cfunc_wrapper": True, "_nrt": allocates}
    try:
        loop = njit(function, cache=True, **options)
    except RuntimeError:  # numba found no folder for its cache
        loop = njit(function, **options)
    if is_jitted(loop):
        loop.compile = collector_paused()(loop.compile)
    return loop


def subroutine(
    function: Callable[..., Any] | None = None, /, *, allocates: bool = False, **options: Any
) -> Any:
    """Mark a function that only compiled code calls, which spares it a wrapper for Python.

    It is compiled once for each set of options among its callers.
    """
    if function is None:
        return partial(subroutine, allocates=allocates, **options)
    return register_jitable(_nrt=allocates, **options)(function)
