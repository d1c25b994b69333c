"""The runbook's cures, run as the page has them: `make test-runbook`."""

import pytest

from tests.runbook.page import Terminal


@pytest.fixture(scope="session")
def terminal(tmp_path_factory):
    return Terminal(tmp_path_factory.mktemp("terminal"))
