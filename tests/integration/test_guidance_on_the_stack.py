"""Guidance on a real worker, with users, the role and the workflow on different partitions."""

from habitus.schemas.partitions import partition_of
from tests.support.deployment import Live
from tests.support.guided import Guided, GuidedEvents
from tests.support.maintenance import habitus, names, settled
from tests.support.story import Caused

WORKFLOW = {"agent_id": "bills"}


class Published(GuidedEvents, Live):
    """Events wait for the next checkout, tick or erasure, and then go in one batch."""

    sent = 0

    def play(self, event, refusable):
        if event["type"] not in ("uow-checked-out", "tick", "user-erased"):
            return Caused(event, [])
        if waiting := self.events[self.sent : -1]:
            response = self.http.post("/v1/events?wait=true", json=waiting)
            assert not Caused({}, response.raise_for_status().json()["outputs"]).of("dead-letter")
        self.sent = len(self.events)
        return super().play(event, refusable)


def live_through(story):
    """What a newcomer is told at each stage."""

    def told():
        view = story.view("read", attributes={"amount": 900}, **WORKFLOW)
        return view["next"], view["guidance"]

    for number in range(60):
        amount = number * 379 % 1000
        path, status = ("read call", "FAILED") if amount > 600 else ("read check pay", "COMPLETED")
        story.run(f"a{number % 6}", path, status, {"amount": amount}, **WORKFLOW)
    odd = story.run("zq7", "read steal", attributes={"amount": 1}, role_id=None, **WORKFLOW)
    story.tick()
    yield told(), story.steps("read", **WORKFLOW)
    story.flag(odd)
    story.admin("memory-quarantined", "path:read > check > pay")
    story.tick()
    yield told(), story.steps("read", **WORKFLOW)
    story.release("path:read > check > pay")
    story.send("user-erased", user_id="a5")
    story.tick()
    yield told(), story.steps("read", **WORKFLOW)


def test_it_advises_as_the_simulator_does_and_replays_exactly(deployment):
    assert partition_of("bills", 3) != partition_of("buyer", 3)
    assert len({partition_of(f"a{number}", 3) for number in range(6)}) > 1
    deployment.start_worker(wait=False)
    deployment.start_api()
    with Published(deployment, "default") as story:
        stages = list(live_through(story))

    assert stages == list(live_through(Guided()))
    assert [steps for _, steps in stages] == [
        ["check", "call", "steal"],
        ["call"],
        ["check", "call"],
    ]
    for (steps, conditions), _ in stages:
        assert steps[0]["step"] == "call"
        assert (conditions[0]["when"]["value"], conditions[0]["then"]) == (
            600,
            {"outcome": "failed"},
        )
    settled(deployment)
    assert names(deployment, '"a5"') == [] != names(deployment, '"a4"')
    found = habitus(deployment, "replay", "--verify", "--json").json
    assert (found["differences"], found["exact"]) == ([], True)
