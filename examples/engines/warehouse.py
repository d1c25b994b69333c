"""Stands in for a flaky service: it turns away the first request about each order."""

from collections import Counter

calls: Counter[int] = Counter()


class Overloaded(Exception):
    status_code = 503


def reserve(order: int) -> dict[str, int]:
    calls[order] += 1
    if calls[order] == 1:
        raise Overloaded("the warehouse is overloaded")
    return {"reserved": order}


def show(order: int, outcome: object) -> None:
    print(f"order {order}: {outcome} (calls: {calls[order]})", flush=True)
