"""The gate and the users' lanes hear of each other late, and in any order."""

import random

import pytest

from habitus.schemas.policy import Policy
from tests.support.fleet import FleetEvents
from tests.support.lanes import Lanes
from tests.support.story import Caused, Events

MOST = 3


class Crowd(FleetEvents, Events):
    """Engines that obey. A step runs from its `proceed` until its ending is sent."""

    def __init__(self, seed):
        super().__init__()
        self.chance, self.waiting, self.running = random.Random(seed), {}, {}
        self.lanes, self.has_run = Lanes(Policy(page_size=4), self.chance, self._obey), 0

    def play(self, event, refusable):
        if event["type"] == "step-started":
            self.waiting[event["id"]] = Caused(event, [])
        assert self.lanes.apply(event)
        return Caused(event, [])

    def act(self):
        choice, steps = self.chance.random(), [*self.waiting.values(), *self.running.values()]
        if choice < 0.4:
            self.started("crm.get", user_id=f"u{self.chance.randrange(6)}")
        elif choice < 0.75 and self.running:
            is_down = len(self.events) // 60 % 2
            code = "503" if is_down else self.chance.choice([None, None, None, "429", "KeyError"])
            self.ends(self.running.pop(self.chance.choice(list(self.running))), code)
        elif choice < 0.82 and steps:
            step = self.chance.choice(steps)
            self.waiting.pop(step.id, None), self.running.pop(step.id, None)
            self.end(step.event["uow_id"], "CANCELLED", user_id=step.event["user_id"])
        elif choice < 0.88:
            self.chance.choice([self.pause, self.resume, self.resume])()
        else:
            self.tick()

    def finish(self, seconds_a_turn):
        self.resume()
        for _ in range(400):
            self.lanes.settle()
            if not (self.waiting or self.running):
                return
            while self.running:
                self.ends(self.running.popitem()[1])
            self.lanes.settle()
            if not self.running:
                self.later(seconds=seconds_a_turn)
                self.tick()

    def _obey(self, outputs):
        for command in outputs:
            if command.get("verdict") not in (None, "wait") and command["event_id"] in self.waiting:
                assert command["verdict"] == "proceed"
                self.running[command["event_id"]] = self.waiting.pop(command["event_id"])
                self.has_run += 1
                assert len(self.running) <= MOST


def begin(seed):
    crowd = Crowd(seed)
    crowd.protect(max_wait_seconds=10**6)
    crowd.limit(MOST)
    crowd.limit(2, scope="user", user_id="u0")
    crowd.rate(5, 1)
    crowd.lanes.settle()
    return crowd


@pytest.mark.parametrize("seed", range(12))
def test_the_limit_holds_every_step_goes_on_and_nothing_is_left(seed):
    crowd = begin(seed)
    for _ in range(300):
        crowd.act()
        for _ in range(crowd.chance.choice([0, 0, 1, 3, 12])):
            crowd.lanes.deliver()
        if crowd.chance.random() < 0.02:
            crowd.lanes.restart()
    crowd.finish(seconds_a_turn=5)
    assert not crowd.waiting and crowd.has_run > 20
    left = {bucket[0] for bucket, rows in crowd.lanes.store.buckets.items() if rows}
    assert not left & {"held", "held_place", "shared_slot", "slot", "waiter", "key_node"}


@pytest.mark.parametrize("seed", range(5))
def test_a_start_goes_on_even_if_a_restore_has_lost_its_letters(seed):
    crowd = begin(seed)
    for number in range(12):
        crowd.started("crm.get", user_id=f"u{number}")
        crowd.lanes.deliver()
    crowd.lanes.restart(losing_letters=True)
    crowd.finish(seconds_a_turn=600)
    assert crowd.has_run == 12
