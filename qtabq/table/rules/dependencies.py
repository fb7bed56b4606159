"""Find the columns that are weighted sums of others, exactly or up to rounding and typos.

Such columns are linearly dependent, so one QR decomposition finds them however many there are. The
narrowest columns come first, so that a total is expressed by its parts.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping

import numpy as np
from scipy.linalg import qr, solve_triangular

from qtabq.table.columns.marginals import DAY
from qtabq.table.rules.computed import ROUNDING
from qtabq.table.rules.expressions import DURATIONS

Factors = dict[Hashable, float]
"""Columns whose sum, each times its factor, is the same in every row."""

_SPARE_ROWS = 1000  # beyond one a column, so that few dependencies arise by chance
_LEAST_SPARE_ROWS = 30  # the same where complete rows are scarce
_MOST_COLUMNS = 200  # trimming takes time in their square; wider tables get exact sums only
_TRIMS, _TRIMMED = 5, 0.02  # large typos hide smaller ones, so rows are dropped in several rounds
_NEAR = 0.15  # of a column's deviation: rounding that leaves more unexplained proves nothing
_SURE = 5  # standard errors, for a term to count and for a factor to be told from a round one
_MOST_TERMS = 40
YEAR = 365.25 * DAY


def complete_rows(values: Mapping[Hashable, np.ndarray]) -> dict[Hashable, np.ndarray]:
    """Return as many of the fullest columns as leave enough complete rows, in those rows."""
    missing = {name: ~np.isfinite(column) for name, column in values.items()}
    chosen: set[Hashable] = set()
    complete: np.ndarray | bool = True
    for name in sorted(values, key=lambda name: missing[name].sum()):
        if (complete & ~missing[name]).sum() >= len(chosen) + _LEAST_SPARE_ROWS:
            chosen.add(name)
            complete = complete & ~missing[name]
    return {name: column[complete] for name, column in values.items() if name in chosen}


def exact_sums(values: Mapping[Hashable, np.ndarray]) -> Iterator[Factors]:
    """Yield signed sums that are constant in a sample of rows, with missing values as zero."""
    if len(values) < 2:
        return
    count = len(next(iter(values.values())))
    # Each column's largest value brings in the rows where a rare one is not zero.
    peaks = [np.nan_to_num(column).argmax() for column in values.values()]
    rows = np.union1d(np.arange(0, count, max(1, count // (len(values) + _SPARE_ROWS))), peaks)
    sample = np.nan_to_num(np.array([column[rows] for column in values.values()], float))
    order, sizes, matrix = _standardised(sample.T)
    if len(order) < 2:
        return
    names = [list(values)[i] for i in order]
    triangle = _triangle(matrix)
    own_part = np.pad(np.abs(triangle.diagonal()), (0, len(order) - len(triangle)))
    basis, dependent = np.flatnonzero(own_part > ROUNDING), np.flatnonzero(own_part <= ROUNDING)
    if not len(dependent):
        return
    rotation, solvable = qr(triangle[:, basis], mode="economic")
    factors = solve_triangular(solvable, rotation.T @ triangle[:, dependent])
    for column, scaled in zip(dependent, factors.T, strict=True):
        signs = np.rint(exact := scaled * sizes[column] / sizes[basis])
        if np.abs(signs).max() == 1 and np.allclose(signs, exact, atol=1e-3):
            terms = {names[i]: float(sign) for i, sign in zip(basis, signs, strict=True) if sign}
            yield terms | {names[column]: -1.0}


def near_sums(values: Mapping[Hashable, np.ndarray], accept: Callable[[Factors], bool]) -> None:
    """Offer each sum with round factors that is nearly constant in most of the complete rows."""
    if not 2 <= len(values) <= _MOST_COLUMNS:
        return
    sample = np.array(list(values.values()), float).T[: len(values) + _SPARE_ROWS]
    if len(sample) < len(values) + _LEAST_SPARE_ROWS:
        return
    order, sizes, matrix = _standardised(_trimmed(sample))
    names, basis = [list(values)[i] for i in order], list(range(min(len(order), 1)))
    triangle = _triangle(matrix)
    for column in range(1, len(order)):
        fit = _regression(triangle, basis, column, len(matrix))
        if (rest := fit[2]) < _NEAR and (terms := _terms(triangle, basis, column, len(matrix))):
            factors, errors, _ = _regression(triangle, terms, column, len(matrix))
            scales = sizes[column] / sizes[terms]
            found = _round_factors(np.append(factors * scales, -1), np.append(errors * scales, 0))
            members = [names[i] for i in (*terms, column)]
            if found is not None and accept(dict(zip(members, found.tolist(), strict=True))):
                continue
        if rest > ROUNDING:
            basis.append(column)


def _triangle(matrix: np.ndarray) -> np.ndarray:
    """Return R of the QR decomposition, which has the same products of columns in fewer rows."""
    return qr(matrix, mode="r", check_finite=False)[0][: matrix.shape[1]]


def _standardised(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the varying columns from the narrowest on, their sizes, and them at unit length."""
    sample = sample / (largest := np.maximum(np.abs(sample).max(axis=0), 1e-300))
    sample = sample - sample.mean(axis=0)
    norms = np.linalg.norm(sample, axis=0) * (np.ptp(sample, axis=0) > 0)
    order = np.argsort(norms * largest, kind="stable")
    order = order[norms[order] > 0]
    return order, (norms * largest)[order], sample[:, order] / norms[order]


def _trimmed(sample: np.ndarray) -> np.ndarray:
    """Drop the rows of most leverage: a row that breaks a sum stands alone in that direction."""
    for _ in range(_TRIMS):
        left, sizes, _ = np.linalg.svd(_standardised(sample)[2], full_matrices=False)
        leverage = np.square(left[:, sizes > ROUNDING]).sum(axis=1)
        sample = sample[leverage.argsort()[: int((1 - _TRIMMED) * len(sample))]]
    return sample


def _regression(
    triangle: np.ndarray, terms: list[int], column: int, rows: int
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the factors of `terms`, their standard errors, and the length of what is left."""
    own = _triangle(triangle[:, [*terms, column]])
    inverse, rest = solve_triangular(own[:-1, :-1], np.eye(len(terms))), abs(own[-1, -1])
    noise = max(rest / np.sqrt(max(rows - len(terms) - 1, 1)), 1e-12)
    return inverse @ own[:-1, -1], noise * np.linalg.norm(inverse, axis=1), rest


def _terms(triangle: np.ndarray, basis: list[int], column: int, rows: int) -> list[int]:
    """Drop the terms that chance explains, the weaker half of them at a time."""
    terms = np.array(basis)
    while len(terms):
        factors, errors, _ = _regression(triangle, terms.tolist(), column, rows)
        strengths = np.abs(factors) / errors
        if not (weak := strengths < _SURE).any():
            return terms.tolist() if len(terms) <= _MOST_TERMS else []
        terms = terms[strengths > np.median(strengths[weak])]
    return []


def _round_factors(factors: np.ndarray, errors: np.ndarray) -> np.ndarray | None:
    """Scale the factors so that all are round beyond chance, in as few digits as possible."""
    options = []
    for pivot, pivot_error in zip(np.abs(factors), errors, strict=True):
        ratios = np.abs(factors) / pivot
        reach = _SURE * (errors + ratios * pivot_error) / pivot + ROUNDING * ratios
        reach[ratios == 1] = 0
        rounded = [_round_number(*pair) for pair in zip(ratios, reach, strict=True)]
        if all(rounded):
            options.append(np.sign(factors) * np.array(rounded))
    return min(options, key=lambda own: sum(len(f"{abs(x):.15g}") for x in own), default=None)


def _round_number(number: float, reach: float) -> float:
    """Return the number of one or two digits, or the unit of time, within `reach`; or else 0."""
    unit = 10 ** np.floor(np.log10(number + reach))
    options = [(float(f"{number:.{digits}e}"), unit / 10**digits) for digits in (0, 1)]
    if abs(number / YEAR - 1) < 1 / 365 + reach / YEAR < 0.01:
        return YEAR  # or 365 days
    for rounded, spacing in [*options, *((size, size / 10) for size in DURATIONS.values())]:
        # A wider reach would hold some round number by chance.
        if abs(rounded - number) <= reach < spacing / 8:
            return rounded
    return 0.0
