"""Three runs of a Prefect flow that has no retries of its own. Needs `habitus up`.

With no PREFECT_API_URL, Prefect starts a temporary server on loopback.
"""

import os

# Prefect reads these when it is imported.
os.environ.update(DO_NOT_TRACK="1", PREFECT_SERVER_ANALYTICS_ENABLED="false")
os.environ.setdefault("PREFECT_LOGGING_LEVEL", "CRITICAL")

import warehouse
from prefect import flow, task

from habitus.client import Habitus, Step
from habitus.client.prefect import HabitusAdapter

# The warehouse reserves an order once, however often it is asked, so a retry is safe.
steps = {"warehouse_reserve": Step("warehouse", "reserve", effect="idempotent")}
habitus = HabitusAdapter(Habitus("prefect-example"), steps=steps)


@habitus.task
@task
def warehouse_reserve(order: int) -> dict[str, int]:
    return warehouse.reserve(order)


@habitus.flow
@flow
def fulfil(order: int) -> dict[str, int]:
    return warehouse_reserve(order)


if __name__ == "__main__":
    for order in (1, 2, 3):
        try:
            warehouse.show(order, fulfil(order))
        except warehouse.Overloaded as error:
            warehouse.show(order, f"failed: {error}")
