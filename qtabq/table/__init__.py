"""Column types, their inference, and the way between rows and register values."""

from qtabq.table.columns.kinds import ColumnType, infer_type
from qtabq.table.conditions.evidence import Conditions, ImpossibleConditionError
from qtabq.table.draft import Draft, infer
from qtabq.table.layouts.grown import grown_layout
from qtabq.table.layouts.paper import paper_layout
from qtabq.table.rules.declarations import FixedBy, Formula, OnlyIf, Ordering, Rule, Sum, Unique
from qtabq.table.schema import Schema
from qtabq.table.specs import Categorical, ColumnSpec, Identifier, Numeric

__all__ = [
    "Categorical",
    "ColumnSpec",
    "ColumnType",
    "Conditions",
    "Draft",
    "FixedBy",
    "Formula",
    "Identifier",
    "ImpossibleConditionError",
    "Numeric",
    "OnlyIf",
    "Ordering",
    "Rule",
    "Schema",
    "Sum",
    "Unique",
    "grown_layout",
    "infer",
    "infer_type",
    "paper_layout",
]
