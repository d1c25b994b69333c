"""The stack's tests of approvers' keys and of the record, on a file."""

import pytest

from tests.integration.access.conftest import Tenant
from tests.integration.access.test_approvers import *  # noqa: F403


@pytest.fixture
def acme(locked_file):
    return Tenant(locked_file)
