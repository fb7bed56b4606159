"""Talk to a database without qtabq's own reader and writer."""

import sqlalchemy as sa

from qtabq.database.sql import parsed_url


def run(url, script):
    """Run statements, with foreign keys on, and return the rows of the last."""
    engine = sa.create_engine(parsed_url(url), poolclass=sa.NullPool)
    with engine.begin() as connection:
        if engine.name == "sqlite":
            connection.exec_driver_sql("PRAGMA foreign_keys=ON")
        for statement in filter(str.strip, script.split(";\n")):
            result = connection.execution_options(no_parameters=True).exec_driver_sql(statement)
        return [tuple(row) for row in result] if result.returns_rows else None
