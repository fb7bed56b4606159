"""Run every attack on a model or on its rows."""

from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any, overload

import numpy as np
import pandas as pd

from qtabq.arguments import RandomState, positive_number, random_generator, whole_number
from qtabq.database import Database
from qtabq.evaluation.audit import attacks
from qtabq.evaluation.audit.attacks import extreme_values
from qtabq.evaluation.audit.findings import Finding
from qtabq.evaluation.audit.report import AuditReport
from qtabq.evaluation.audit.targets import AuditData
from qtabq.evaluation.databases.audit import DatabaseAudit, audit_people
from qtabq.evaluation.tables import Comparison, checked_table, quoted
from qtabq.table.frames import TableLike
from qtabq.table.specs import SubjectSpec

_FEWEST_SAMPLED_ROWS = 5_000  # a trace in one row of a thousand then shows 99 times in 100


@overload
def audit(model: Any, train: Database, holdout: Database, **options: Any) -> DatabaseAudit: ...
@overload
def audit(model: Any, train: TableLike, holdout: TableLike, **options: Any) -> AuditReport: ...
def audit(  # type: ignore[misc]
    model: Any,
    train: TableLike,
    holdout: TableLike,
    *,
    subject: SubjectSpec = None,
    time: Hashable = None,
    n: int | None = None,
    alpha: float = 0.01,
    random_state: RandomState = 0,
) -> AuditReport | DatabaseAudit:
    """Attack a generator, to see what it gives away about the subjects that it learnt from.

    The attacks are membership inference, attribute inference, singling out and a search for one
    person's extreme value. Their baseline is their success against held-out subjects.

    Parameters
    ----------
    model : fitted synthesizer or DataFrame
        A qtabq model, which is sampled exactly and at no cost, or the rows of any generator.
    train : DataFrame or Database
        The rows that the generator learnt from. For a database, `subject` is its table of people,
        and the result is a `DatabaseAudit`.
    holdout : DataFrame
        The rows of other subjects, split off at random, as by `qtabq.split_holdout`.
    subject : column name, list of names or False, optional
        The columns that say whose row it is. The default is the model's ``subject``, or else to
        detect them. With False, each row is a subject of its own.
    time : column name, optional
        As for `evaluate`. Where the synthetic rows have subjects, whole histories are attacked too.
    n : int, optional
        The number of rows to sample from a model. By default as many as `train` has, and at least
        5,000. A `SequenceSynthesizer` counts subjects, and by default gives about that many rows.
    alpha : float, default 0.01
        The false-alarm rate of the whole audit.
    random_state : int, Generator or None, default 0
        Seeds the sample and the choice of rows to attack.

    Returns
    -------
    AuditReport
        Each attack's success, interval, baseline and verdict. It displays itself.

    Raises
    ------
    ValueError
        If either table has fewer than 10 subjects, or the two share many.

    Examples
    --------
    >>> train, holdout, fresh = np.random.default_rng(0).normal(size=(3, 200, 4))
    >>> audit(fresh, train, holdout).verdict
    'no leak found'
    >>> audit(train, train, holdout).verdict
    'leak'
    """
    if positive_number("alpha", alpha) >= 0.5:
        raise ValueError(f"alpha is a false-alarm rate, and must be under 0.5; got {alpha!r}.")
    if isinstance(train, Database):
        if n is not None or time is not None:
            raise ValueError("n= and time= are for one table, and not for a database.")
        rng = random_generator(random_state)
        return audit_people(model, train, holdout, subject, alpha, audit, rng)
    rng, train = random_generator(random_state), checked_table(train, "training")
    holdout = checked_table(holdout, "holdout")
    rows, model = _rows_and_model(model, n, len(train), rng)
    tables = Comparison.read(train, rows, holdout, subject=subject, time=time, model=model)
    people = AuditData(tables, rng)
    planned: dict[str, Callable[[AuditData, float], list[Finding]]] = {
        "membership_from_nearest_rows": attacks.membership_from_nearest_rows,
        "attribute_inference": attacks.attribute_inference,
        "attribute_lookup": attacks.attribute_lookup,
        "singling_out": attacks.singling_out,
        "extreme_values": extreme_values,
    }
    if tables.has_histories and tables.synthetic_with_subjects().has_repeats:
        planned["membership_from_histories"] = partial(attacks.whole_histories, tables=tables)
    if model is not None:
        by_scores = partial(attacks.membership_from_scores, score_samples=model.score_samples)
        planned = {"membership_from_scores": by_scores} | planned
    found = [
        (name, *finding)
        for name, attack in planned.items()
        for finding in attack(people, alpha / len(planned))
    ]
    attempts = pd.DataFrame(found, columns=["attack", *Finding._fields])
    notes = tuple(_notes(tables, people, attempts, scored=model is not None))
    return AuditReport(attempts, *people.counts, len(tables.synthetic.frame), alpha, notes)


def _rows_and_model(
    given: Any, n: int | None, training_rows: int, rng: np.random.Generator
) -> tuple[TableLike, Any]:
    if not callable(getattr(given, "fit", None)):  # a DataFrame may have a column of that name
        if n is not None:
            raise ValueError(f"n={n!r} is for sampling a model, but rows were given. Leave it out.")
        return given, None
    if not hasattr(given, "sample") or not hasattr(given, "score_samples"):
        raise TypeError(
            f"audit takes a fitted qtabq synthesizer or a table; got a {type(given).__name__}. "
            "For another generator, sample its rows and pass those."
        )
    if n is None:
        units = getattr(given, "n_subjects_", training_rows)
        n = units * max(training_rows, _FEWEST_SAMPLED_ROWS) // training_rows
    return given.sample(whole_number("n", n), random_state=rng), given


def _notes(
    tables: Comparison, people: AuditData, attempts: pd.DataFrame, *, scored: bool
) -> Iterator[str]:
    if not scored:
        yield "Membership from scores needs the model, and was not tried on these rows."
    if "attribute_lookup" not in set(attempts["attack"]):
        yield "There was nothing to look up: no synthetic row holds a value of one subject alone."
    if people.real.has_repeats:
        yield "Subjects have several rows, and each subject counts once."
    if count := tables.trained_on.sum():
        yield f"{count:,} held-out rows were left out, because their subjects are members."
    if unlike := [name for name in people.unlike_columns if name in people.coder.names]:
        yield (
            f"The holdout differs from the training rows in {quoted(unlike)}, which can pass for a "
            "leak. Split the table at random, with qtabq.split_holdout."
        )
    if counters := [name for name in people.unlike_columns if name not in unlike]:
        yield (
            f"The tables were split in the order of {quoted(counters)}, so real values there "
            "cannot be told from placeholders. Lookups used them, but singling out did not."
        )
