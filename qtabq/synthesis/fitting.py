"""The steps before training that both estimators share."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from qtabq.ansatz import Ansatz
from qtabq.engines import MAX_STATES
from qtabq.table import ColumnSpec, Draft, Rule, Schema, infer, paper_layout
from qtabq.table.specs import SubjectSpec, subject_names
from qtabq.training.fixed_circuits import lay_on_circuit, qubit_roles

if TYPE_CHECKING:
    from qiskit import QuantumCircuit

_NAMED_TRAITS = 5  # enough to recognise the groups by


class ReplacedColumnsWarning(UserWarning):
    """Some columns were taken for identifiers, and are sampled as placeholders.

    Declare a column in `columns=` to keep it, or as `Identifier()` to silence this warning.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("ignore", ReplacedColumnsWarning)
    """


class GuessedSubjectsWarning(UserWarning):
    """Groups of rows were taken for subjects, though no identifier names them.

    Pass `subject=`, with the key or False, to silence this warning.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("ignore", GuessedSubjectsWarning)
    """


def read_columns(
    table: pd.DataFrame,
    columns: Mapping[Hashable, ColumnSpec] | None,
    rules: Sequence[Rule] | None,
    *,
    private: bool,
    detect_rules: bool,
    time_parts: bool = False,
    subject: SubjectSpec = None,
    sample_weight: ArrayLike | None = None,
) -> Draft:
    """Infer the columns, and tell the user which ones will be replaced, and of guessed subjects."""
    draft = infer(
        table,
        columns,
        rules,
        private=private,
        detect_rules=detect_rules,
        time_parts=time_parts,
        subject=subject,
        sample_weight=sample_weight,
    )
    declared = [*draft.specs, *subject_names(subject)]
    kinds = {name: column.kind for name, column in draft.columns.items() if name not in declared}
    if replaced := [name for name, kind in kinds.items() if kind == "identifier"]:
        warnings.warn(
            f"These columns look like identifiers or free text, and are sampled as placeholders: "
            f"{replaced}. If one is not, declare it Categorical() or Numeric() in columns= "
            "(--categorical or --numeric on the command line).",
            ReplacedColumnsWarning,
            stacklevel=3,
        )
    if draft.subjects is not None and (traits := draft.subject_traits) is not None:
        sign = f"agree in {traits[:_NAMED_TRAITS]}" if traits else "follow each other in waves"
        warnings.warn(
            f"The {draft.rows:,} rows look like those of {draft.subjects.max() + 1:,} subjects, "
            f"such as people with several visits: groups of them {sign}. Each group is protected "
            "as one person, which makes the model coarser. If the groups need no protection, pass "
            "subject=False (--no-subject on the command line).",
            GuessedSubjectsWarning,
            stacklevel=3,
        )
    return draft


def fixed_circuit(
    draft: Draft, ansatz: "Ansatz | QuantumCircuit | str", depth: int, wiring: str, encoding: str
) -> tuple[Schema, Ansatz]:
    """Lay the table out under the layered ansatz or the user's own."""
    if isinstance(ansatz, str):
        schema = paper_layout(draft, encoding, MAX_STATES)
        if not schema.registers:
            raise ValueError(
                "No column varies, so there is no circuit to train. Add one that does."
            )
        return schema, Ansatz.layered(schema.registers, depth, wiring=wiring)
    if not isinstance(ansatz, Ansatz) or ansatz.gates:
        return lay_on_circuit(draft, ansatz, encoding)
    binary = sum(register.size for register in ansatz.registers if not register.one_hot)
    schema = paper_layout(draft, encoding, np.inf, binary)
    if qubit_roles(schema.registers) != qubit_roles(ansatz.registers):
        raise ValueError(
            f"The ansatz has the registers {ansatz.layout}, but this table is encoded as "
            f"{schema.layout}. Build it on those, or change `columns` or `encoding`."
        )
    return schema, Ansatz(schema.registers, ansatz.rotations, borrows=ansatz.borrows)
