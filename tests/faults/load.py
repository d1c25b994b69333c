"""The seeded load, in rounds. All that a round causes has happened before the next begins."""

import random
from functools import partial
from itertools import count

import orjson

from habitus.engine.publishing import Outgoing
from habitus.schemas.partitions import partition_of
from tests.support.scenes import USUAL, Cast, abandoned, scandal
from tests.support.story import Events

_START, _DAY = 1_772_445_600_000, 86_400_000
_REPEATED, _GARBLED = 0.03, 0.002


class Load:
    """`rounds` hold at least `events` different events, and also repeats and garbled records."""

    def __init__(self, events, rounds, seed, partitions=6):
        self.partitions = partitions
        self._dice = dice = random.Random(seed)
        users = [f"user{n}" for n in range(min(max(events // 100, 12), 200))]
        self._cast = Cast(users, dice)
        self._seasonal = Cast(users[:6], dice, "seasonal", USUAL | {scandal: 30, abandoned: 30})
        # Always the same wrong key, since order is promised among records placed the same way.
        self._keys = {user: _wrong_key(user, partitions) for user in users[::10]}
        self._campaigns, self._sent, self.steps = [], [], set()
        self.rounds = [self._round(number, -(-events // rounds)) for number in range(rounds)]
        self.events = len(self._sent)

    def _round(self, number, size):
        self._campaigns += [_campaign(self._cast, self._dice) for _ in range(1 + size // 2000)]
        self._campaigns.append(_teamwork(f"team{number}", self._dice.sample(self._cast.users, 8)))
        special = [e for campaign in self._campaigns for e in next(campaign, ())]
        # A tick races with its tenant's other events, so that tenant has one or the other.
        season = {"time": _START + number * 50 * _DAY}
        if number % 2:
            special.append({"id": f"t{number}", "type": "tick", "tenant": "seasonal", **season})
        else:
            special += [self._seasonal.next_event() | season for _ in range(size // 10)]
        size, records = max(size, len(special)), []
        places = set(self._dice.sample(range(size), len(special)))
        special.reverse()
        for place in range(size):
            records.append(self._new(special.pop() if place in places else self._cast.next_event()))
            if self._dice.random() < _REPEATED:
                reach = self._dice.choice([10, 1000, len(self._sent)])
                records.append(self._sent[-self._dice.randint(1, min(reach, len(self._sent)))])
            if self._dice.random() < _GARBLED:
                records.append(Outgoing(b"{garbled %d" % len(self._sent), f"k{place}", None))
        return records

    def _new(self, event):
        user = event.get("user_id")
        raw = orjson.dumps({"time": _START + 100 * len(self._sent), **event})
        self._sent.append(Outgoing(raw, self._keys.get(user, user), event["type"]))
        if event["type"].startswith("step-"):
            self.steps.add((event["tenant"], event["id"]))
        return self._sent[-1]


def _campaign(cast, dice):
    """What one user's events do to another's, a round at a time.

    Five users teach a rule and a path, others use the rule, both go into quarantine, and the rule
    is released.
    """
    people, lead = dice.sample(cast.users, 8), cast.scene(None)
    step, path = f"tray-{lead.name}", ("start", lead.name)
    key = f"rule:{step}:mails"

    def act(users, script):
        scenes = [cast.scene(user) for user in users]
        for scene in scenes:
            scene.role = lead.role
            script(scene)
        return [event for scene in scenes for event in scene.events]

    def teach(scene):
        asked = scene.empty(step, role_id=scene.role, uow_id=f"{scene.name}b")
        scene.send("decision-made", request_id=asked, choice="continue")
        scene.walk(path)

    def use(scene):
        scene.empty(step, role_id=scene.role)
        scene.end()

    def spoil(scene):
        scene.walk(path, "FAILED", remediation=True)
        scene.send("memory-quarantined", role_id=scene.role, key=key)

    yield act(people[:5], teach)
    yield act(people, use)
    yield act(people[:1], spoil)
    yield act(people, use)
    yield act(people[:1], lambda s: s.send("memory-released", role_id=s.role, key=key))
    yield act(people, use)


def _teamwork(name, people):
    """Users meet at their tenant's gate, a round at a time.

    Four take the slots of a shared limit and four wait for them, all under a rate that has room.
    All wait out a pause, call a healthy dependency that is protected, and have a payment approved
    by two people or rejected by the second.
    """
    story, first, second = Events("team"), people[:4], people[4:]

    def steps(write, plugin, users):
        for user in users:
            write(f"{name}{plugin}.call", user_id=user, uow_id=name)

    def taken():
        events, story.events = story.events, []
        for number, event in enumerate(events):
            event["id"] = f"{name}.{event.pop('time')}.{number}"
        return events

    for rule_type, plugin, action, params in (
        ("parallel_limit", "bank", "limit", {"max_parallel": 4}),
        ("rate_limit", "bank", "throttle", {"calls": 1000, "per_seconds": 1, "burst": 1000}),
        ("protect_dependency", "crm", "protect", {}),
        ("require_approval", "wire", "ask", {"approvers": ["cfo", "coo"], "quorum": 2}),
    ):
        trigger = {"step_pattern": f"{name}{plugin}_*"}
        story.rule(f"{name}-{action}", rule_type, trigger, action, params, scope="tenant")
    story.send("dependency-paused", plugin=f"{name}mail")
    yield taken()
    for plugin, users in (("bank", first), ("mail", people), ("crm", people)):
        steps(story.started, plugin, users)
    payments = [story.started(f"{name}wire.call", user_id=user, uow_id=name) for user in people]
    yield taken()
    for payment in payments:
        for person in ("cfo", "cfo", "intern"):
            story.answer(payment, "approve", request_id=payment.event["id"], decided_by=person)
        choice = "approve" if payment.event["user_id"] in first else "reject"
        story.answer(payment, choice, request_id=payment.event["id"], decided_by="coo")
    steps(story.started, "bank", second)
    story.send("dependency-resumed", plugin=f"{name}mail")
    steps(story.completed, "crm", first)
    steps(partial(story.failed, code="404"), "crm", second)
    yield taken()
    for users in (first, second):
        steps(story.completed, "bank", users)
        yield taken()


def _wrong_key(user, partitions):
    keys = (f"{user}-{n}" for n in count())
    return next(k for k in keys if partition_of(k, partitions) != partition_of(user, partitions))
