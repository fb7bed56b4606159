"""Audit a database: attack each table that descends from its people."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from qtabq.database import Database
from qtabq.database.cells import taken
from qtabq.database.roles import owners_of_rows, subject_table
from qtabq.display.report import BaseReport, Block, Table
from qtabq.evaluation.audit.findings import NO_LEAK, VERDICTS
from qtabq.evaluation.audit.report import AuditReport
from qtabq.evaluation.databases.report import PERSON, CodedDatabase, checked_like, coders_of
from qtabq.table.thresholds import CROWD


@dataclass(frozen=True, eq=False, repr=False)
class DatabaseAudit(BaseReport):
    """What a synthetic database gives away about the people in the table `subject`.

    Attributes
    ----------
    subject : str
        The table of people.
    reports : dict of AuditReport
        The audit of the people with their children's aggregates, and that of each table which
        descends from them, joined with its people's columns.
    """

    subject: str
    reports: dict[str, AuditReport]

    @property
    def verdict(self) -> str:
        """The worst verdict: "leak", then "slight advantage", then "no leak found"."""
        return max((report.verdict for report in self.reports.values()), key=VERDICTS.index)

    @property
    def passed(self) -> bool:
        """Whether no attack has the verdict "leak"."""
        return all(report.passed for report in self.reports.values())

    def _headline(self) -> str:
        return f"Privacy audit of the people in {self.subject!r}: {self.verdict}"

    def _blocks(self) -> Iterator[Block]:
        rows = {}
        for name, report in self.reports.items():
            worst = report.attacks.index[report.attacks["verdict"] == report.verdict]
            named = "" if report.verdict == NO_LEAK else ", ".join(worst).replace("_", " ")
            rows[name] = {"attacks": len(report.attacks), "verdict": report.verdict, "by": named}
        table = pd.DataFrame.from_dict(rows, "index")
        yield Table(table if table["by"].any() else table.drop(columns="by"))
        yield "Details are in .reports. An audit can show a leak, but cannot rule one out."


def audit_people(
    model: Any,
    train: Database,
    holdout: object,
    subject: Any,
    alpha: float,
    audit: Callable[..., AuditReport],
    rng: np.random.Generator,
) -> DatabaseAudit:
    """Run the `audit` of one table on each view of the people. The views share `alpha`."""
    if callable(getattr(model, "fit", None)):
        model, subject = model.sample(random_state=rng), subject or model.subject
    subject, coders = subject_table(train, subject), coders_of(train)
    sides = checked_like(train, model, "synthetic"), train, checked_like(train, holdout, "holdout")
    owners = [owners_of_rows(side, subject) for side in sides]
    views: dict[str, list[pd.DataFrame]] = {}
    for table in owners[0]:
        starts = np.cumsum([0, *(len(side[subject]) for side in sides)])
        own = [
            _joined(side, table, subject, x[table], at)
            for side, x, at in zip(sides, owners, starts, strict=False)
        ]
        if table in coders and min(view[PERSON].nunique() for view in own) >= CROWD:
            views[table] = own
    if len(owners[0]) > 1:
        described = [
            CodedDatabase(side, coders, "given").with_aggregates(subject) for side in sides
        ]
        varied = described[1].columns[described[1].nunique() > 1]
        views[f"{subject} with aggregates"] = [view[varied] for view in described]
    if not views:
        raise ValueError(
            f"An audit needs {CROWD} rows of {subject!r} in each database, and columns beside keys."
        )
    options = {"alpha": alpha / len(views), "random_state": rng}
    reports = {
        name: audit(*own, subject=PERSON if PERSON in own[0] else False, **options)
        for name, own in views.items()
    }
    return DatabaseAudit(subject, reports)


def _joined(
    database: Database, table: str, subject: str, owners: np.ndarray, first: int
) -> pd.DataFrame:
    """Return a table's rows with their person's columns, and number, but without other keys."""
    cells = {
        PERSON: pd.Series([f"person-{x:09}" for x in first + owners[owners >= 0]], dtype=object)
    }
    for source, rows in {subject: owners[owners >= 0], table: np.flatnonzero(owners >= 0)}.items():
        own = database[source].drop(columns=list(database.structure.link_columns(source)))
        cells |= {
            f"{source}.{x}": taken(own[x], rows)
            for x in own
            if x not in database.primary_keys[source]
        }
    return pd.DataFrame(cells)
