"""What a differentially private fit spent, and on what."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import pandas as pd

from qtabq.display.report import BaseReport, Block, Table
from qtabq.notices import QtabqWarning
from qtabq.storage import added, storable


class SmallBudgetWarning(QtabqWarning):
    """The privacy budget was too small to learn part of the table. `privacy_` has the details.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", SmallBudgetWarning)
    """


@storable
@dataclass(frozen=True)
class Spending:
    """One noisy answer: what it was for, its cost in zCDP, and its noise's scale in subjects."""

    purpose: str
    columns: tuple[Hashable, ...]
    mechanism: str
    noise: float
    rho: float
    delta: float


@storable
@dataclass(frozen=True, repr=False)
class PrivacyReport(BaseReport):
    """The guarantee of a model that was fitted with `epsilon`. Print it, or call `to_frame`.

    All of it follows from the settings and the noisy answers, so it is as safe to share as the
    model.

    Parameters
    ----------
    epsilon, delta : float
        The guarantee, for adding or removing one row or one subject.
    rho : float
        The total cost in zero-concentrated differential privacy (zCDP), as OpenDP counted it.
    subject : tuple
        The columns that tell whose row it is. It is empty if each row is protected on its own.
    max_subject_rows : int
        The most rows that one subject counted for. The model gives larger ones their weight back.
    rows : int
        A noisy count of the rows.
    spending : tuple
        A record of each noisy answer, in order.
    notes : tuple of str
        What the budget was too small to learn.
    effective_rows : int or None
        The length of a table without subjects or weights on which the noise would weigh as much.
    one_row_each : bool
        Whether each subject was reduced to one row, as for histories and databases. `rows` then
        counts the subjects.

    Examples
    --------
    >>> import qtabq
    >>> table = pd.DataFrame({"wet": [True, False] * 2000, "sky": ["grey", "blue"] * 2000})
    >>> report = qtabq.QuantumSynthesizer(epsilon=1.0).fit(table).privacy_
    >>> report.epsilon, report.delta
    (1.0, 1e-06)
    """

    epsilon: float
    delta: float
    rho: float
    subject: tuple[Hashable, ...]
    max_subject_rows: int
    rows: int
    spending: tuple[Spending, ...]
    notes: tuple[str, ...]
    effective_rows: int | None = added(None)
    one_row_each: bool = added(False)

    def to_frame(self) -> pd.DataFrame:
        """List the noisy answers.

        Returns
        -------
        pandas.DataFrame
            A row for each, with its purpose, columns, mechanism, noise, rho, delta, and share of
            the total rho.
        """
        frame = pd.DataFrame(map(vars, self.spending))
        return frame.assign(share=frame["rho"] / self.rho)

    def _headline(self) -> str:
        return f"Differentially private at epsilon {self.epsilon:g} and delta {self.delta:g}"

    def _blocks(self) -> Iterator[Block]:
        if self.subject:
            size = f"about {self.rows:,}."
            yield (
                f"This covers adding or removing one subject, as named by {list(self.subject)}. "
            ) + (
                f"Subjects: {size}"
                if self.one_row_each
                else f"Rows: {size} A subject counted for {self.max_subject_rows} at most."
            )
        else:
            yield (
                f"This covers adding or removing one row. Rows: about {self.rows:,}. A person "
                "with several rows is covered only by a fit that names the subject."
            )
        yield "\n".join(self.notes)
        cure = "" if self.one_row_each else " Use model.intervals(statistic)."
        yield (
            "Ordinary standard errors and p-values on this model's rows are too small, as they "
            f"leave out the noise.{cure}"
        )
        frame = self.to_frame()
        shares = frame.groupby("purpose", sort=False)["share"].sum().map("{:.1%}".format)
        yield Table(shares.reset_index(), "What the budget was spent on", index=False)
        yield Table(frame, "Every noisy statistic, with its cost rho in zCDP", folded=True)
        yield "Another fit to the same people spends again. Sampling from this model does not."
