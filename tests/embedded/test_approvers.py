"""The stack's tests of approvers' keys and of the record, on a file."""

from contextlib import closing

import pytest

from habitus.service.access.keys import list_keys
from habitus.storage.sqlite import file
from tests.integration.access.conftest import Tenant
from tests.integration.access.test_approvers import *  # noqa: F403


@pytest.fixture
def acme(locked_file):
    return Tenant(locked_file)


def test_keys_from_before_the_migration_relay_nothing(deployment, monkeypatch):
    with monkeypatch.context() as patch:
        first = file.migrations()[:1]
        patch.setattr(file, "migrations", lambda: first)
        with closing(file.SqliteFile(deployment.path)) as old, old.writing() as connection:
            key = "'k', X'00', 'acme', 'engine', NULL, '[]', '', 0, NULL, NULL"
            connection.execute(f"INSERT INTO api_keys VALUES ({key})")
    (key,) = deployment.connected(lambda session: list_keys(session.backend.store.database, None))
    assert key.principal("http").relays_answers is False
