"""A workflow of claims, in which the large ones are audited and fail."""

from tests.support.story import Events


def claims(tenant, runs=60, agent_id="claims", audit="audit"):
    """Every third is large, and `claim-0` is the first of those. A tick comes last."""
    story = Events(tenant)
    for number in range(runs):
        is_large = number % 3 == 0
        run = {"user_id": f"u{number % 4}", "uow_id": f"claim-{number}", "agent_id": agent_id}
        attributes = {"amount": (5000 if is_large else 100) + number % 5}
        story.send("uow-checked-out", role_id="clerk", limit=0, attributes=attributes, **run)
        for step in ("file", audit if is_large else "pay"):
            story.started(step, **run)
        story.send("uow-completed", status="FAILED" if is_large else "COMPLETED", **run)
    story.tick()
    return story.events


def post(http, events):
    outputs = http.post("/v1/events?wait=true", json=events).raise_for_status().json()["outputs"]
    assert not [one for one in outputs if one["type"] == "dead-letter"]
