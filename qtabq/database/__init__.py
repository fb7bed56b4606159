"""Related tables with their keys and constraints, and the way to and from SQL or files."""

from qtabq.database.database import Database
from qtabq.database.sources import is_database, read_database, write_database
from qtabq.database.structure import ColumnDefinition, Link, Structure, TableDefinition

__all__ = [
    "ColumnDefinition",
    "Database",
    "Link",
    "Structure",
    "TableDefinition",
    "is_database",
    "read_database",
    "write_database",
]
