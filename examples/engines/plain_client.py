"""Three runs of a flaky step. With `habitus up`, the third recovers, and so does each later one."""

import warehouse

from habitus.client import Habitus

habitus = Habitus("plain-example")


@habitus.step("warehouse", effect="idempotent")  # an order is reserved once, however often asked
def reserve(order: int) -> dict[str, int]:
    return warehouse.reserve(order)


for order in (1, 2, 3):
    try:
        with habitus.run(agent_id="fulfil"):
            warehouse.show(order, reserve(order))
    except warehouse.Overloaded as error:
        warehouse.show(order, f"failed: {error}")
