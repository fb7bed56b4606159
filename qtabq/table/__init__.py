"""Column types, their inference, and the way between rows and register values."""

from qtabq.table.columns.kinds import ColumnType, infer_type
from qtabq.table.conditions.evidence import Conditions, ImpossibleConditionError
from qtabq.table.draft import Draft, infer
from qtabq.table.layouts.grown import grown_layout
from qtabq.table.layouts.paper import paper_layout
from qtabq.table.schema import Schema
from qtabq.table.specs import Categorical, ColumnSpec, Identifier, Numeric, Ordering, Rule, Sum

__all__ = [
    "Categorical",
    "ColumnSpec",
    "ColumnType",
    "Conditions",
    "Draft",
    "Identifier",
    "ImpossibleConditionError",
    "Numeric",
    "Ordering",
    "Rule",
    "Schema",
    "Sum",
    "grown_layout",
    "infer",
    "infer_type",
    "paper_layout",
]
