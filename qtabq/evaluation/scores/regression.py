"""The same regression of the target on all other columns, in the real and the synthetic rows."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from qtabq.evaluation.tables import Coder, Rows, some_subjects

_MOST_CELLS = 25_000_000  # of a design matrix, which keeps it at 200 MB
_COLLINEAR = 1e-8  # the share of a term's variance that the earlier terms leave unexplained
# A logistic coefficient runs to infinity if its term separates the classes. A faint penalty stops
# it, with a standard error that no estimable term has, in log-odds per standard deviation.
_PENALTY, _LARGEST_ERROR = 1e-6, 10.0
_SECONDS_A_DAY = 86_400
# For the logistic regression:
_MOST_STEPS = 100  # far more than convergence takes
_MOST_RESIZINGS = 30  # of one step, by a factor of two each
# Newton's decrement is the squared distance to the optimum, in standard errors. Within `_NEAR`,
# whole steps are safe, and rounding would mislead a comparison of losses.
_NEAR, _CONVERGED = 1e-6, 1e-12
_BLOCK_CELLS = 100_000  # of the design, which stay in the cache, and need no second design


@dataclass(frozen=True, eq=False)
class Regression:
    """One regression's coefficients in the real and in the synthetic rows.

    Attributes
    ----------
    model : {"linear", "logistic"}
        Least squares for numbers; logistic for labels and for any column of two values.
    outcome : str
        The target, and for a logistic regression the value whose odds are modelled.
    coefficients : DataFrame
        A row for each term. ``real`` and ``synthetic`` are its coefficients, with 95% intervals in
        ``real_low``, ``real_high``, ``synthetic_low`` and ``synthetic_high``. ``distance`` is their
        difference in real standard errors, and ``term_sd`` the term's real standard deviation.
        A coefficient that the synthetic rows cannot estimate is NaN.
    """

    model: str
    outcome: str
    coefficients: pd.DataFrame

    @property
    def mean_distance(self) -> float:
        """The mean absolute `distance`. Resampled real rows, as many as the table's, get 0.8."""
        return float(self.coefficients["distance"].abs().mean())

    def describe(self) -> str:
        """Say in a sentence or two how far the synthetic coefficients are from the real ones."""
        distances = self.coefficients["distance"].abs()
        title = f"{self.model.capitalize()} regression of {self.outcome}"
        if distances.isna().all():
            return f"{title}: the synthetic rows can estimate no coefficient."
        text = (
            f"{title}: the synthetic coefficients are {self.mean_distance:.1f} standard errors "
            f"from the real ones on average. The furthest is {distances.idxmax()!r}, at "
            f"{distances.max():.1f}."
        )
        if lacking := distances.isna().sum():
            text += f" The synthetic rows cannot estimate {lacking} of them."
        return text


class _Term(NamedTuple):
    """A column's number (with `mean` where it is missing), or whether it is in a range of codes."""

    name: str
    column: int
    codes: tuple[float, float] | None = None
    mean: float = np.nan
    unit: float = 1.0

    def of(self, values: np.ndarray) -> np.ndarray:
        column = values[self.column]
        if self.codes:
            return (self.codes[0] <= column) & (column <= self.codes[1])
        if np.isnan(self.mean):
            return np.isnan(column)
        return np.nan_to_num(column, nan=self.mean) / self.unit


def compare_coefficients(
    coder: Coder, target: Hashable, real: Rows, synthetic: Rows, rng: np.random.Generator
) -> Regression | None:
    """Fit the regression to both tables; None if the real rows can estimate no coefficient."""
    index = coder.names.index(target)
    outcome = _outcome(coder, index)
    terms = [t for other in range(len(coder.names)) if other != index for t in _terms(coder, other)]
    if not terms:
        return None
    real, synthetic = (_with_outcome(rows, index, len(terms), rng) for rows in (real, synthetic))
    first = _fit(outcome, terms, real)
    # A term that is collinear in the real rows must not share its effect out in the synthetic ones.
    terms = [term for term, used in zip(terms, first["used"], strict=True) if used]
    first = first[first["used"]].reset_index(drop=True)
    if first["value"].isna().all():
        return None
    second = _fit(outcome, terms, synthetic)
    table = {
        side + suffix: found["value"] + sign * found["reach"]
        for side, found in (("real", first), ("synthetic", second))
        for suffix, sign in (("", 0), ("_low", -1), ("_high", 1))
    }
    table["distance"] = (second["value"] - first["value"]) / first["error"]
    table["term_sd"] = first["sd"]
    names = pd.Index([term.name for term in terms], name="term")
    coefficients = pd.DataFrame(table).set_axis(names).dropna(subset="real")
    return Regression("logistic" if outcome.codes else "linear", outcome.name, coefficients)


def _outcome(coder: Coder, index: int) -> _Term:
    """Return a number as it is, the later of two values, or the commonest of more labels."""
    name, column = coder.names[index], coder.real[index]
    if coder.categorical[index]:
        if len(labels := list(coder.labels[index])) > 2:
            return _Term(f"{name} = {labels[0]}", index, (0, 0))
    elif len(points := np.unique(column[~np.isnan(column)])) == 2:
        return _Term(f"{name} = {points[1]:g}", index, (points.mean(), np.inf))
    return next(_terms(coder, index))


def _terms(coder: Coder, index: int) -> Iterator[_Term]:
    """Yield a column's terms. The commonest label is the reference, and rare ones share a term."""
    name, column = coder.names[index], coder.real[index]
    if np.isnan(column).all():
        return
    if coder.categorical[index]:
        labels = list(coder.labels[index])
        common = max(coder.common_labels(index), 1)
        common += len(labels) == common + 1  # a single rare label can keep its name
        # Of two labels the later gets the term, so that 1, True and "yes" do.
        flipped = len(labels) == 2 and str(labels[0]) > str(labels[1])
        for code in [0] if flipped else range(1, common):
            yield _Term(f"{name} = {labels[code]}", index, (code, code))
        if len(labels) > common:
            yield _Term(f"{name} = (another label)", index, (common, np.inf))
    elif coder.kinds[index] == "datetime":
        yield _Term(f"{name} (days)", index, mean=np.nanmean(column), unit=_SECONDS_A_DAY)
    else:
        yield _Term(str(name), index, mean=np.nanmean(column))
    if np.isnan(column).any():
        yield _Term(f"{name} is missing", index)


def _with_outcome(rows: Rows, index: int, terms: int, rng: np.random.Generator) -> Rows:
    known = np.flatnonzero(~np.isnan(rows.values[index]))
    chosen = some_subjects(rows.subjects[known], _MOST_CELLS // terms, rng)
    return rows.take(known[np.sort(chosen)])


def _fit(outcome: _Term, terms: list[_Term], rows: Rows) -> pd.DataFrame:
    """Return each term's coefficient, its standard error and its interval's reach, or NaN."""
    from scipy.special import stdtrit

    answers, design = outcome.of(rows.values), np.ones((1 + len(terms), len(rows.subjects)))
    sd = np.empty(len(terms))
    for index, term in enumerate(terms):
        column = term.of(rows.values).astype(float)
        sd[index] = column.std() if np.ptp(column) > 0 else np.inf
        design[1 + index] = (column - column.mean()) / sd[index]
    used = _independent(design[1:] @ design[1:].T / len(answers))
    found = pd.DataFrame({"used": used, "sd": sd, "value": np.nan, "error": np.nan})
    design = design if used.all() else design[np.append(True, used)]
    freedom: float = len(answers) - len(design)
    if freedom > 0 and used.any() and answers.min() != answers.max():
        values, errors = _estimate(design, answers, rows, logistic=bool(outcome.codes))
        found.loc[used, ["value", "error"]] = np.c_[values, errors][1:] / sd[used, None]
    freedom = rows.subject_count - 1 if rows.has_repeats else np.inf if outcome.codes else freedom
    return found.assign(reach=found["error"] * stdtrit(freedom, 0.975))


def _estimate(
    design: np.ndarray, answers: np.ndarray, rows: Rows, *, logistic: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return coefficients and standard errors, which are clustered if subjects repeat."""
    from scipy.special import expit

    terms, count = design.shape
    if logistic:
        values, information = fit_logistic(design, answers, _PENALTY)
        fitted = expit(values @ design)
        inverse = covariance = np.linalg.inv(information)
        values[np.diag(inverse) > _LARGEST_ERROR**2] = np.nan
    else:
        inverse = np.linalg.inv(design @ design.T)
        values = inverse @ (design @ (answers - answers.mean()))
        fitted = values @ design + answers.mean()
        covariance = inverse * np.square(answers - fitted).sum() / (count - terms)
    if rows.has_repeats:
        subjects, groups = pd.factorize(rows.subjects)[0], rows.subject_count
        residuals = answers - fitted
        sums = inverse @ np.array([np.bincount(subjects, x * residuals) for x in design])
        covariance = sums @ sums.T * groups / max(groups - 1, 1) * (count - 1) / (count - terms)
    return values, np.sqrt(np.diag(covariance))


def _independent(correlations: np.ndarray) -> np.ndarray:
    """Mark the terms that the terms before them do not explain, by Cholesky's elimination."""
    factor, used = np.zeros_like(correlations), np.zeros(len(correlations), bool)
    for index in range(len(correlations)):
        rest = correlations[index] - factor[:index, index] @ factor[:index]
        if rest[index] > _COLLINEAR:
            factor[index], used[index] = rest / np.sqrt(rest[index]), True
    return used


def fit_logistic(
    design: np.ndarray, answers: np.ndarray, penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients of `design[term, row]` under a ridge penalty, and their information.

    The information is the Hessian of the penalised loss. Newton's method with resized steps needs
    few of them, even where a term separates the classes.
    """
    from scipy.special import expit

    signs, values = np.where(answers, 1.0, -1.0), np.zeros(len(design))
    margins = np.zeros(len(signs))  # the log-odds of each row's own answer

    def loss(length: float) -> float:
        moved = margins + length * shift
        misfit = np.log1p(np.exp(-np.abs(moved))) - np.minimum(moved, 0)
        return float(misfit.sum() + penalty / 2 * np.square(values + length * step).sum())

    for _ in range(_MOST_STEPS):
        misses = expit(-margins)
        gradient, information = _derivatives(design, signs * misses, misses * (1 - misses))
        gradient -= penalty * values
        information += penalty * np.eye(len(design))
        step = np.linalg.solve(information, gradient)
        if (decrement := step @ gradient) < _CONVERGED:
            return values + step, information
        shift = signs * (step @ design)
        length = 1.0 if decrement < _NEAR else _step_length(loss)
        values, margins = values + length * step, margins + length * shift
    return values, information


def _derivatives(
    design: np.ndarray, residuals: np.ndarray, variances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log-likelihood's gradient and the information, in one pass over the design."""
    terms, count = design.shape
    gradient, information = np.zeros(terms), np.zeros((terms, terms))
    size, spreads = max(_BLOCK_CELLS // terms, terms), np.sqrt(variances)
    for start in range(0, count, size):
        rows = slice(start, start + size)
        gradient += design[:, rows] @ residuals[rows]
        weighted = design[:, rows] * spreads[rows]
        information += weighted @ weighted.T
    return gradient, information


def _step_length(loss: Callable[[float], float]) -> float:
    """Halve or double a step while the loss falls.

    A whole step adds only 1 to the log-odds of separated rows, which have about 20 to go.
    """
    length, least = 1.0, loss(1.0)
    factor = 2.0 if least < loss(0.0) else 0.5
    for _ in range(_MOST_RESIZINGS):
        if (resized := loss(length * factor)) >= least:
            break
        length, least = length * factor, resized
    return length
