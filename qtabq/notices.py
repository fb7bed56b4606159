"""What a call tells the user while it runs: warnings and progress bars."""

import inspect
import sys
import warnings
from pathlib import Path

from tqdm import tqdm

_PACKAGE = Path(__file__).parent
INCOHERENT_NOTE = (
    "In this simulation over-rotation, ZZ and detuning count as random errors. On a chip they add "
    "up from gate to gate, and can do far more harm."
)


class QtabqWarning(UserWarning):
    """The base of qtabq's warnings, so that one filter can silence them or make them errors."""


class IgnoredSettingWarning(QtabqWarning):
    """A setting was changed from its default, but has no effect beside the other settings."""


def warn(message: str, category: type[Warning] = QtabqWarning) -> None:
    """Warn at the line that called qtabq, however deep in the package this is."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and Path(frame.f_code.co_filename).is_relative_to(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def progress_bar(total: int | None, unit: str, show: bool, initial: int = 0) -> tqdm:
    """A bar for work that lasts over two seconds, in a terminal or a notebook but not in a log."""
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    # With None, tqdm writes only to a terminal.
    disable = True if not show else False if in_notebook else None
    return tqdm(total=total, initial=initial, unit=unit, disable=disable, delay=2, leave=False)
