"""The one table of migrations: how each older form of a record becomes today's.

A migration sees plain data, before any class is built, so the old class can be deleted.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass
class Record:
    """A stored class's name with its fields, or a file's kind with its state."""

    name: str
    fields: dict[str, Any]


@dataclass(frozen=True)
class Migration:
    """What to do with a record called `name` in a file older than `version`.

    `upgrade` gets the record after those inside it were upgraded, and returns what replaces it.
    """

    version: int
    name: str
    upgrade: Callable[[Record], Record]


# Oldest first. Version 2 only added records and fields.
MIGRATIONS: tuple[Migration, ...] = ()


def migrate(record: Record, version: int) -> Record:
    """Bring a record from a file of `version` up to date."""
    for migration in MIGRATIONS:
        if version < migration.version and record.name == migration.name:
            record = migration.upgrade(record)
    return record
