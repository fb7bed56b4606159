"""Empty databases of each kind, for the tests that write one."""

import os
import uuid

import pytest

from qtabq.database.sql import parsed_url
from tests.database.servers import run


@pytest.fixture
def new_postgres():
    """Return a function that gives the URL of a new, empty schema."""
    if not (given := os.environ.get("QTABQ_TEST_POSTGRES")):
        pytest.skip("QTABQ_TEST_POSTGRES names no PostgreSQL server; .ci/run starts one")
    schemas = []

    def new():
        schemas.append(name := f"test_{uuid.uuid4().hex}")
        run(given, f"CREATE SCHEMA {name}")
        url = parsed_url(given).update_query_dict({"options": f"-csearch_path={name}"})
        return url.render_as_string(hide_password=False)

    yield new
    for name in schemas:
        run(given, f"DROP SCHEMA {name} CASCADE")


@pytest.fixture(params=["sqlite", "postgresql"])
def new_database(request, tmp_path):
    if request.param == "postgresql":
        return request.getfixturevalue("new_postgres")
    return lambda: f"sqlite:///{tmp_path}/{uuid.uuid4().hex}.sqlite"
