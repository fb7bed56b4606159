"""Column types, their inference, and the way between rows and register values."""

from qtabq.table.conditions import Conditions, ImpossibleConditionError
from qtabq.table.grown_layout import grown_layout
from qtabq.table.inference import Draft, infer
from qtabq.table.paper_layout import paper_layout
from qtabq.table.reading import Reading, interpret
from qtabq.table.schema import Schema
from qtabq.table.specs import Categorical, ColumnSpec, Identifier, Numeric, Ordering, Rule, Sum

__all__ = [
    "Categorical",
    "ColumnSpec",
    "Conditions",
    "Draft",
    "Identifier",
    "ImpossibleConditionError",
    "Numeric",
    "Ordering",
    "Reading",
    "Rule",
    "Schema",
    "Sum",
    "grown_layout",
    "infer",
    "interpret",
    "paper_layout",
]
