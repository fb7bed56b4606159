"""The real, synthetic and held-out tables of one comparison, read on the same terms."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from qtabq.evaluation.coding import Coder, Labels, Rows, checked_table
from qtabq.evaluation.splitting import number_subjects, subjects_of_parts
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
            subjects, others = _joint_subjects(real, holdout, coder.subjects, subject)
            held_out = Rows(holdout, values, others)
        return cls(coder, labels, Rows(real, coder.real, subjects), made, held_out, subject)

    def synthetic_with_subjects(self) -> Rows:
        """Return the synthetic rows with their own subjects, which a generator may imitate too."""
        rows = self.synthetic
        if not self.real.has_repeats:
            return rows
        has_keys = all(key in rows.frame for key in _key_columns(self.subject))
        subjects = number_subjects(rows.frame, self.subject if has_keys else None)
        return replace(rows, subjects=subjects)

    @property
    def trained_on(self) -> np.ndarray:
        """Mark the held-out rows whose subjects have training rows too."""
        return np.isin(self.holdout.subjects if self.holdout else [], self.real.subjects)


def _joint_subjects(
    real: pd.DataFrame, holdout: pd.DataFrame, own: np.ndarray, subject: SubjectSpec
) -> tuple[np.ndarray, np.ndarray]:
    """Number the subjects of both tables alike. `own` is what the real table shows by itself."""
    both = subjects_of_parts(pd.concat([real, holdout], join="inner"), subject)
    subjects, others = np.split(both, [len(real)])
    if pd.Index(subjects).is_unique and not pd.Index(own).is_unique:  # joining hid them
        return own, len(real) + number_subjects(holdout, subject)
    return subjects, others


def _key_columns(subject: SubjectSpec) -> list[Hashable]:
    if subject is None or subject is False:
        return []
    return subject if isinstance(subject, list) else [subject]
