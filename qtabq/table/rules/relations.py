"""Fitted relations between columns. They live in the encoding, so every sample obeys them.

A relation works on raw values, and `apply` makes it hold by changing its `target`. There are two
kinds. A `Computed` column is a function of others. A `Constraint` leaves its column to the circuit,
and mends the rows that break it.

What a relation keeps true is a `Finding`, which can be checked on any table. Its `exceptions`
counts the real rows that break it.
"""

from collections.abc import Hashable, Iterable

import numpy as np

from qtabq.table.columns.calendars import Calendar
from qtabq.table.rules.computed import Equation, Lookup
from qtabq.table.rules.constraints import (
    Between,
    Constraint,
    Gap,
    Key,
    Order,
    Proviso,
    Restricted,
    Within,
)
from qtabq.table.rules.raw import (
    Columns,
    Raw,
)

Relation = Calendar | Gap | Between | Within | Restricted | Equation | Lookup | Key
Finding = Order | Proviso | Key | Equation | Lookup


def computing(relations: Iterable[Relation]) -> dict[Hashable, Equation | Lookup]:
    """Return the rule of each column whose values the circuit does not draw."""
    rules = (rule for rule in relations if isinstance(rule, Equation | Lookup))
    return {rule.target: rule for rule in rules if rule.replaces_draw}


def findings_of(relations: Iterable[Relation]) -> list[Finding]:
    """Return what the relations keep true."""
    found: list[Finding] = []
    for relation in relations:
        if isinstance(relation, Between | Within):
            found += relation.orders
        elif isinstance(relation, Restricted):
            found += relation.provisos
        elif not isinstance(relation, Calendar | Gap):
            found.append(relation)
    return list(dict.fromkeys(found))


def is_certain(finding: Finding) -> bool:
    """Whether a real row may be refused for breaking it.

    That a combination never occurred in the table does not make it impossible.
    """
    return not finding.exceptions and getattr(finding, "declared", True)


def obey(
    relations: Iterable[Relation], raw: Raw, columns: Columns, rng: np.random.Generator
) -> None:
    """Make the drawn rows of one sample obey the relations."""
    for relation in relations:
        if isinstance(relation, Constraint) and relation.exchanges:
            relation.exchange(raw, columns, rng)
        relation.apply(raw, columns, rng)
