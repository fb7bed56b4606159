"""Grade how surely a value points at one person, by how little reason others have to share it."""

import numpy as np
from scipy.ndimage import median_filter

from qtabq.table.columns.calendars import to_months
from qtabq.table.columns.identifiers import counts_time
from qtabq.table.columns.marginals import DAY
from qtabq.table.columns.scales import EXACT_INTEGERS
from qtabq.table.parsing import FEW_LABELS
from qtabq.table.subjects.groupings import MOSTLY, RankedTable
from qtabq.table.thresholds import MIN_SUBJECTS, MIN_SUBJECTS_FOR_A_NUMBER

# An odd number, such as 37,400, points at a person only beside a trait that hardly any other rows
# have. A fine one, such as 37,412, does so alone.
COARSE, ODD, FINE = range(3)
_FURTHEST_YEARS = 250  # from 1970; a time beyond means never
_SPARSE = 4  # steps from one number to the next; closer ones would be sampled anyway
_SLIGHT_BEND = 0.1  # by chance, one gap in 25 continues the two before it so nearly
_NEIGHBOURS = 11  # so a third of this many hardly ever do


@np.errstate(all="ignore")  # the largest doubles overflow, and count as conventional
def grade_numbers(table: RankedTable, column: int) -> np.ndarray:
    """Grade each value of a column. Labels are coarse.

    Different people share a number that is round, or whose neighbours are shared too and lie close
    or follow each other regularly, as ages, doubling doses or the logarithms of counts do.
    """
    numbers, counts = table.numbers[column], table.counts[column][1:]
    grades = np.full(len(counts), COARSE, np.int8)
    if numbers is None or len(numbers) < 2 or counts.max() < 2:
        return grades
    counts, gaps, step = counts[: len(numbers)], np.diff(numbers), table.steps[column]
    spacing = median_filter(np.append(gaps, gaps[-1]), _NEIGHBOURS)
    apart = (spacing >= _SPARSE * step) & ~_is_regular(gaps)
    shared = counts >= MIN_SUBJECTS
    if shared.sum() > FEW_LABELS and counts[shared].sum() >= MOSTLY * counts.sum():
        apart[shared] &= ~_is_regular(np.diff(numbers[shared]))  # a few strays hide no grid
    apart |= (counts >= MIN_SUBJECTS_FOR_A_NUMBER) & (median_filter(counts, _NEIGHBOURS) == 1)
    fine, size = apart, np.abs(numbers)
    if table.kinds[column] != "datetime":
        if counts_time(table.names[column], numbers) and not (numbers % 1).any():
            return grades
        fine = apart & ~_has_digits(size, 3) & ~_has_digits(size + step, 2)
        fine &= (size >= 1000) | ~_has_digits(size, 4)
        nudges = (0, step, 5 * step) if step <= 1 else (0,)  # 4.99 and 4.95 are as round as 5
        rounded = [times * (size + nudge) for nudge in nudges for times in (1, 2)]
        plain = _has_digits(np.array(rounded), 2).any(axis=0)
        grades[: len(size)] = ODD * (apart & (2 * counts[plain].sum() < counts.sum()))
    grades[: len(size)][fine] = FINE
    stands_in = _is_conventional(numbers, table.kinds[column]) | _is_filled_in(
        numbers, counts, step
    )
    grades[: len(size)][stands_in] = COARSE
    return grades


def _is_conventional(numbers: np.ndarray, kind: str) -> np.ndarray:
    """Mark what stands for no value or for a period: 0, a type's limit, 1900-01-01, months."""
    size = np.abs(numbers)
    if kind == "datetime":
        months = to_months(numbers)
        turns_a_decade = (to_months(numbers + DAY) % 120) <= 1.01 / 31  # or is the day before
        is_epoch = turns_a_decade | (np.abs(months) > 12 * _FURTHEST_YEARS)
        return is_epoch | (months % 1 == 0).all()
    return _has_digits(size, 1) | (size >= EXACT_INTEGERS) | (np.log2(size + 1) % 1 == 0)


def _is_filled_in(numbers: np.ndarray, counts: np.ndarray, step: float) -> np.ndarray:
    """Mark a mean or median that stands where values were missing, and outnumbers all others."""
    shares = counts / counts.sum()
    is_mean = np.abs(numbers - numbers @ shares) <= step + 1e-9 * np.abs(numbers)
    is_median = np.abs(shares.cumsum() - shares / 2 - 0.5) <= shares / 2
    return (is_mean | is_median) & (counts > 2 * np.partition(counts, -2)[-2])


def _has_digits(sizes: np.ndarray, most: int) -> np.ndarray:
    """Mark the numbers that have at most so many significant digits."""
    scaled = sizes / 10 ** np.floor(np.log10(np.maximum(sizes, 1e-300)) + 1 - most)
    return np.abs(scaled - np.rint(scaled)) <= 2e-7 * scaled  # as far as single precision strays


def _is_regular(gaps: np.ndarray) -> np.ndarray:
    """Mark the numbers around which many gaps continue the two before them."""
    bends = np.abs(np.diff(np.log(gaps), 2))
    if len(bends) < _NEIGHBOURS:  # among few, it takes exact ones
        smooth = (bends < _SLIGHT_BEND**2).sum() + (bends < _SLIGHT_BEND).sum() / 2
        return np.full(len(gaps) + 1, smooth >= max(len(bends) / 3, 1.5))
    smooth = np.convolve(bends < _SLIGHT_BEND, np.ones(_NEIGHBOURS), "valid")
    return np.pad(smooth, (_NEIGHBOURS // 2 + 1, _NEIGHBOURS // 2 + 2), "edge") > _NEIGHBOURS / 3
