"""Services in the shapes that production has."""

import pytest

from tests.support.brokers import three_brokers


@pytest.fixture(scope="session")
def shared_brokers(tmp_path_factory):
    with three_brokers(tmp_path_factory.mktemp("brokers")) as running:
        yield running


@pytest.fixture
def brokers(shared_brokers):
    """Three, all well. A test may leave one frozen or down: it is mended for the next."""
    shared_brokers.mend()
    return shared_brokers
