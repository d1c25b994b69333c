"""A DAG with no retries, and no word of habitus. `airflow_runs.py` runs it."""

import json
import os
from urllib.request import urlopen

from airflow.sdk import dag, task


@task
def warehouse_reserve(params: dict[str, int]) -> dict[str, int]:
    with urlopen(f"{os.environ['WAREHOUSE_URL']}/{params['order']}", timeout=10) as reply:
        return json.load(reply)


@dag(params={"order": 0})
def fulfil() -> None:
    warehouse_reserve()


fulfil()
