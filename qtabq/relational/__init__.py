"""Models of related tables. A child table is a sequence given its parent, as in `sequences`."""

from qtabq.relational.fitting import DatabaseSettings, fit_database
from qtabq.relational.model import DatabaseModel

__all__ = ["DatabaseModel", "DatabaseSettings", "fit_database"]
