"""The real, synthetic and held-out tables of one comparison, read on the same terms."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from qtabq.evaluation.coding import Coder, Labels, Rows, checked_table
from qtabq.evaluation.splitting import number_subjects
from qtabq.table.checks import TableLike
from qtabq.table.specs import SubjectSpec


@dataclass(frozen=True, eq=False)
class Comparison:
    """The real and held-out rows number their subjects alike; each synthetic row is its own.

    `labels` holds the labels of all three tables, and `subject` what the user or model declared.
    """

    coder: Coder
    labels: Labels
    real: Rows
    synthetic: Rows
    holdout: Rows | None
    subject: SubjectSpec

    @classmethod
    def read(
        cls,
        real: TableLike,
        synthetic: TableLike,
        holdout: TableLike | None,
        *,
        subject: SubjectSpec,
        model: Any = None,
    ) -> Self:
        """Check the tables and read them. A fitted `model` lends its identifiers and subject."""
        real, synthetic = checked_table(real, "real"), checked_table(synthetic, "synthetic")
        subject = getattr(model, "subject", None) if subject is None else subject
        coder = Coder(real, getattr(model, "schema_", None), subject)
        labels = coder.new_labels()
        made = Rows.independent(synthetic, coder.values(synthetic, "synthetic", labels))
        if holdout is None:
            subjects, held_out = coder.subjects, None
        else:
            holdout = checked_table(holdout, "holdout", _key_columns(subject))
            values = coder.values(holdout, "holdout", labels)
            subjects, others = number_subjects([real, holdout], subject)
            held_out = Rows(holdout, values, others)
        return cls(coder, labels, Rows(real, coder.real, subjects), made, held_out, subject)

    def synthetic_with_subjects(self) -> Rows:
        """Return the synthetic rows with their own subjects, which a generator may imitate too."""
        rows = self.synthetic
        if not self.real.has_repeats:
            return rows
        has_keys = all(key in rows.frame for key in _key_columns(self.subject))
        (subjects,) = number_subjects([rows.frame], self.subject if has_keys else None)
        return replace(rows, subjects=subjects)

    @property
    def trained_on(self) -> np.ndarray:
        """Mark the held-out rows whose subjects have training rows too."""
        return np.isin(self.holdout.subjects if self.holdout else [], self.real.subjects)


def _key_columns(subject: SubjectSpec) -> list[Hashable]:
    if subject is None or subject is False:
        return []
    return subject if isinstance(subject, list) else [subject]
