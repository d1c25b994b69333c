"""These tests need the environment that `make test-airflow` makes. They share one Airflow."""

import os
import shutil
from contextlib import closing

import pytest

from examples.engines.airflow_cluster import Airflow
from tests.airflow.airflow_stage import BIN, HERE, Server, Stage, Vendor
from tests.support.embedded import FileDeployment


@pytest.fixture(scope="session")
def vendor():
    with Vendor() as server:
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def habitus(tmp_path_factory):
    with FileDeployment(tmp_path_factory.mktemp("habitus"), clock_enabled=True) as deployment:
        yield Server(deployment)


@pytest.fixture(scope="session")
def shared_stage(tmp_path_factory, habitus, vendor):
    home = tmp_path_factory.mktemp("airflow")
    shutil.copytree(HERE / "config", home / "config")
    variables = habitus.variables | {
        "AIRFLOW__HABITUS__ENABLED": "true",
        "AIRFLOW__HABITUS__STEPS": "airflow_site.steps",
        "AIRFLOW__HABITUS__SCOPE": "airflow_site.scope",
        "AIRFLOW__HABITUS__EXCLUDE_DAGS": "other, exclu*",
        "AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL": "2",
        "PYTHONPATH": "",  # it is to have the client as that is installed
        "VENDOR_URL": vendor.url,
    }
    assert not [name for name in os.environ if name.startswith("HABITUS_")], "unset these first"
    with (
        Airflow(home, HERE / "dags", variables, BIN / "airflow") as airflow,
        airflow.running("triggerer"),
        closing(Stage(airflow)) as stage,
    ):
        yield stage


@pytest.fixture
def stage(shared_stage, vendor):
    shared_stage.schedule()
    vendor.expect()
    return shared_stage
