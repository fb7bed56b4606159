"""From a user's table to a `Model`: read its columns, keep it private, and train a circuit."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from qtabq.ansatz import Ansatz
from qtabq.arguments import RandomState, boolean, random_generator
from qtabq.model import Model
from qtabq.notices import QtabqWarning, warn
from qtabq.privacy import PrivacyReport
from qtabq.privacy.settings import PrivacySettings, refuse_init
from qtabq.table import ColumnSpec, Draft, Rule, infer
from qtabq.table.draft import checked_weights
from qtabq.table.frames import TableLike, as_frame, in_row_order, quoted_cell, split_columns
from qtabq.table.losses import gravest_first
from qtabq.table.specs import SubjectSpec, subject_names
from qtabq.training.bounds import Bounds
from qtabq.training.chip_search import fit_for_chip
from qtabq.training.fitting import CircuitSettings, train
from qtabq.training.wide import is_wide

if TYPE_CHECKING:
    from qtabq.hardware import DeviceLike

_PANEL = 2 / 3  # subjects for each row; with more, most have no history to lose
_NAMED_TRAITS = 5  # enough to recognise the groups by
_DETAILED_LOSSES = 6  # a longer list is not read


class ReplacedColumnsWarning(QtabqWarning):
    """Some columns were taken for identifiers, and are sampled as placeholders.

    Declare a column in `columns=` to keep it, or as `Identifier()` to silence this warning.
    """


class GuessedSubjectsWarning(QtabqWarning):
    """Groups of rows were taken for subjects, though no identifier names them.

    Pass `subject=`, with the key or False, to silence this warning.
    """


class IndependentRowsWarning(QtabqWarning):
    """Subjects have several rows, and this model samples each row by itself.

    Use `SequenceSynthesizer` to keep their histories, or filter this warning if rows are enough.
    """


class LostValuesWarning(QtabqWarning):
    """Samples will lack something that the table has: labels, exact numbers, outliers or an index.

    Keep labels by declaring their column `Categorical()`. Pass `subject=False` if every row is a
    different person's, or `private=False` if nothing needs protection.
    """


@dataclass(frozen=True, kw_only=True)
class TableSettings:
    """The settings of `QuantumSynthesizer` that say how a table is read."""

    columns: Mapping[Hashable, ColumnSpec] | None = None
    rules: Sequence[Rule] | None = None
    target: Hashable = None
    subject: SubjectSpec = None
    private: bool = True
    detect_rules: bool = True

    def __post_init__(self) -> None:
        boolean("private", self.private)
        boolean("detect_rules", self.detect_rules)
        if not isinstance(self.target, Hashable):
            raise TypeError(f"target names one column; got {self.target!r}.")


def fit_model(
    table: TableLike,
    reading: TableSettings,
    circuit: CircuitSettings,
    *,
    privacy: PrivacySettings | None = None,
    optimize_for: "DeviceLike | None" = None,
    sample_weight: ArrayLike | None = None,
    init: Model | None = None,
    random_state: RandomState = None,
) -> tuple[Model, PrivacyReport | None]:
    """Fit a model by likelihood, and with `privacy` also return what that spent."""
    chip, weights, report = None, None, None
    if optimize_for is not None:
        from qtabq.hardware import check_device

        chip = check_device(optimize_for, "optimize_for")
        random_state = chip.seed(random_state)  # so that the same lines later ask for the same jobs
    rng = random_generator(random_state)
    # The linear algebra here is many tiny problems, which threads only slow down.
    with threadpool_limits(1, "blas"):
        source: Draft | Model
        if privacy is not None:
            from qtabq.privacy.release import release  # OpenDP is an extra

            refuse_init(init)
            # From here on, `table` holds no real row.
            table, source, report = release(
                table,
                privacy,
                reading.columns,
                reading.rules,
                reading.target,
                rng,
                circuit.progress,
                sample_weight,
            )
        else:
            table, grown = as_frame(table), circuit.kind == "grown"
            if reading.target is not None:
                split_columns(table, [reading.target])
            if sample_weight is not None:
                weights = checked_weights(in_row_order(sample_weight, table.index), len(table))
            source = init or read_columns(
                table,
                reading,
                time_parts=grown and circuit.bounds == Bounds() and chip is None,
                words=grown,
                sample_weight=weights,
                takes_rules=None if grown else circuit.is_wide_for,
            )
        if chip is None or chip.target is None:
            model = train(source, table, weights, circuit, rng)
        else:
            model = fit_for_chip(source, table, weights, circuit, chip, rng)
    if report is not None:
        return replace(model, n_rows=report.rows, effective_rows=report.effective_rows), report
    return replace(model, n_rows=len(table), effective_rows=_effective_rows(source, weights)), None


def _effective_rows(source: Draft | Model, weights: np.ndarray | None) -> int | None:
    """Return Kish's effective sample size, with all rows of a subject as one draw."""
    if isinstance(source, Draft):
        weights = source.weights
        if source.subjects is not None:
            weights = np.bincount(source.subjects, weights).astype(float)
    return None if weights is None else round(weights.sum() ** 2 / np.square(weights).sum())


def read_columns(
    table: pd.DataFrame,
    settings: TableSettings,
    *,
    time_parts: bool = False,
    words: bool = False,
    sample_weight: np.ndarray | None = None,
    takes_rules: Callable[[Draft], bool] | None = None,
) -> Draft:
    """Infer the columns, and tell the user of guessed subjects and of all that is left out.

    With `takes_rules`, rules are detected only if it says so of the draft without them.
    """
    read = partial(
        infer,
        table,
        settings.columns,
        settings.rules,
        private=settings.private,
        time_parts=time_parts,
        words=words,
        subject=settings.subject,
        sample_weight=sample_weight,
    )
    draft = read(detect_rules=settings.detect_rules and takes_rules is None)
    if settings.detect_rules and takes_rules and takes_rules(draft):
        draft = read(detect_rules=True)
    warn_of_omissions(draft, settings.subject)
    keys = settings.subject or any(column.kind == "identifier" for column in draft.columns.values())
    if draft.subjects is not None and (traits := draft.subject_traits) is not None:
        sign = f"agree in {traits[:_NAMED_TRAITS]}" if traits else "follow each other in waves"
        warn(
            f"The {draft.rows:,} rows look like those of {draft.subjects.max() + 1:,} subjects, "
            f"as groups of them {sign}. Each group is protected as one person, which makes the "
            "model coarser. If the groups are not people, pass subject=False.",
            GuessedSubjectsWarning,
        )
    elif keys and draft.subjects is not None and draft.subjects.max() < _PANEL * draft.rows:
        warn(
            f"The {draft.rows:,} rows belong to {draft.subjects.max() + 1:,} subjects, but each "
            "sampled row will be independent. To keep histories, use "
            "SequenceSynthesizer(subject=, time=).",
            IndependentRowsWarning,
        )
    if index := _meaningful_index(table):
        warn(
            f"The table's index ({index}) is left out. To model it, call reset_index() first; to "
            "silence this, reset_index(drop=True).",
            LostValuesWarning,
        )
    return replace(draft, target=settings.target)


def warn_of_omissions(draft: Draft, subject: SubjectSpec, *, needs_subjects: bool = False) -> None:
    """Name the columns that are replaced, and the values that protection takes out."""
    declared = [*draft.specs, *subject_names(subject)]
    kinds = {name: column.kind for name, column in draft.columns.items() if name not in declared}
    if replaced := [name for name, kind in kinds.items() if kind == "identifier"]:
        warn(
            f"These columns look like identifiers or free text, and are sampled as placeholders: "
            f"{replaced}. To keep one, declare it Categorical() or Numeric() in columns=.",
            ReplacedColumnsWarning,
        )
    if losses := gravest_first(draft.losses):
        lines = [f"{name!r} loses {loss}." for name, loss in losses.items()]
        if len(lines) > _DETAILED_LOSSES + 1:
            rest = ", ".join(map(repr, list(losses)[_DETAILED_LOSSES:]))
            lines[_DETAILED_LOSSES:] = [f"{rest} lose values too."]
        alone = "" if needs_subjects else "subject=False if each row is a different person, or "
        warn(
            "\n  ".join(["For privacy, values that too few people share are left out:", *lines])
            + "\nTo keep a column's labels, declare it Categorical(). To keep more, pass "
            f"{alone}private=False if nothing needs protection.",
            LostValuesWarning,
        )


def _meaningful_index(table: pd.DataFrame) -> str:
    """Name an index that is more than row numbers, and that no column repeats."""
    if names := [name for name in table.index.names if name is not None]:
        return ", ".join(repr(name) for name in names if name not in table)
    return "" if table.index.dtype.kind in "iu" else f"{quoted_cell(table.index[0])} and so on"


def ignored_settings(ansatz: str, *, init: bool) -> dict[str, str]:
    """Return the settings that a "grown", "layered" or "own" circuit ignores, with the reason."""
    if init:
        names = "ansatz columns rules target private detect_rules depth wiring encoding restarts"
        return dict.fromkeys(names.split(), "init brings its own encoding and circuit")
    ignored: dict[str, str] = {}
    if ansatz != "layered":
        ignored |= dict.fromkeys(("depth", "wiring"), "it shapes only the layered circuit")
    if ansatz == "grown":
        reason = "a grown circuit finds its own encoding and angles"
        ignored |= dict.fromkeys(("encoding", "restarts", "steps"), reason)
    return ignored


def ignored_at_width(ansatz: Ansatz) -> dict[str, str]:
    """Return those that a given circuit ignores, once its width for the table is known."""
    if is_wide(ansatz):
        return {"restarts": "a wide circuit has one start, from the columns' own distributions"}
    return dict.fromkeys(("target", "detect_rules"), "only a grown or a wide circuit uses it")
