"""The seeded load, with the answers that it must get. Nothing here asks the product.

    load = Load()                      # or Load(users=10_000), Load(hot="user"), Load(hot="role")
    load.setup()                       # the rule-saved events
    load.history().events              # one whole UOW of every user
    load.traffic(60_000, part=1)       # .events and .expected; each part has ids of its own

Answers depend only on the order within a UOW, so parts can be played in any order.
"""

import random
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from benchmarks.speed import rulebook
from habitus.schemas.envelope import Json

START = datetime(2026, 3, 2, 10, tzinfo=UTC)  # a Monday

FAILURE_RATE = 0.06  # of attempts
ERRORS = {  # by weight
    ("429", "Too many requests"): 40,
    ("503", "Service unavailable"): 25,
    ("ETIMEDOUT", "The request timed out after 30 s"): 15,
    ("500", "Internal server error"): 10,
    ("400", "The order has no valid address"): 10,
}


class Answer(NamedTuple):
    verdict: str = "proceed"
    rule_id: str | None = None
    delay_ms: int = 0


@dataclass
class Traffic:
    events: list[Json] = field(default_factory=list)
    expected: dict[str, list[Answer]] = field(default_factory=dict)  # by step event, in order
    matched: int = 0  # step events on which a rule acts


@dataclass(frozen=True)
class Load:
    users: int = 1000
    roles: int = 20
    rules: int = 50
    hot: Literal["user", "role"] | None = None  # who has half of the UOWs
    open_uows: int = 500  # they take turns, so a UOW's events are this far apart
    seed: int = 1
    healthy: bool = field(default=False, repr=False)  # no error is a vendor's, or a 429

    def setup(self) -> Iterator[Json]:
        for user in range(self.users):
            for rule in rulebook.rules(user, user % self.roles, self.rules):
                ids = {"id": f"save-{rule['id']}", "user_id": rulebook.user_id(user)}
                yield {**ids, "type": "rule-saved", "time": _time(0), "rule": rule}

    def history(self, part: int = 0) -> Traffic:
        dice, traffic = random.Random(f"{self.seed}/history/{part}"), Traffic()
        runs = (_Run(self, dice, traffic, user) for user in range(self.users))
        return _interleave(runs, traffic, self.open_uows)

    def traffic(self, events: int, part: int = 0) -> Traffic:
        """Whole UOWs, of `events` events or a few more."""
        dice, traffic, runs = random.Random(f"{self}/{part}"), Traffic(), []
        while events > 0:
            user = self._pick(dice)
            runs.append(_Run(self, dice, traffic, user))
            events -= len(runs[-1].events)
        return _interleave(runs, traffic, self.open_uows)

    def _pick(self, dice: random.Random) -> int:
        if self.hot and dice.random() < 0.5:
            return 0 if self.hot == "user" else dice.randrange(0, self.users, self.roles)
        return dice.randrange(self.users)


class _Run:
    """One UOW, as an engine that obeys its commands would report it."""

    def __init__(self, load: Load, dice: random.Random, traffic: Traffic, user: int) -> None:
        self.dice, self.traffic, self.healthy, role = dice, traffic, load.healthy, user % load.roles
        self.habits, self.steps = rulebook.habits(user), rulebook.workflow(role)
        self.plan = dice.choice(["free", "paid"])
        self.events: deque[Json] = deque()
        self.envelope = {
            "user_id": rulebook.user_id(user),
            "uow_id": f"{dice.getrandbits(96):024x}",
            "agent_id": f"orders{role}",
            "role_id": f"role{role}",
            "context": {"team": f"team{role}", "plan": self.plan},
        }
        self.send("uow-completed", status=self.work())

    def work(self) -> str:
        dice, mine = self.dice, self.habits
        amount, risk = dice.randrange(1, 1000), dice.randrange(1000)
        order = {"order": f"SO-{dice.randrange(10**6)}", "amount": amount, "currency": "EUR"}
        items = [] if dice.random() < 0.3 else [{"sku": f"A{dice.randrange(999)}", "count": 2}]
        region = "" if dice.random() < 0.3 else dice.choice(["EU", "US", "APAC"])
        channel = dice.choice(["mail", "chat", "sms", "none", "muted"])
        plain, pause = Answer(), Answer(delay_ms=mine.pause_ms)

        # For each step: its input and the answer, then its output, the answer, and any notice.
        plan = {
            "fetch": (
                ({"order": order["order"]}, pause),
                ({"items": items}, plain if items else Answer(rule_id="no-items"), False),
            ),
            "enrich": (
                (
                    {"customer": {"number": dice.randrange(10**5), "region": region}},
                    plain if region else Answer("fallback", "no-region"),
                ),
                ({"segment": "retail"}, plain, False),
            ),
            "check": (
                (order, Answer("skip", "small") if amount < mine.check_from else plain),
                ({"risk": risk}, plain, risk >= mine.alert_from),
            ),
            "write": (
                (order, Answer(delay_ms=2 * mine.pause_ms) if self.plan == "free" else plain),
                ({"total": amount}, plain, amount > mine.notify_from),
            ),
            "send": (
                (
                    {"channel": channel, "tags": ["order"]},
                    Answer("skip", "quiet") if channel in ("none", "muted") else plain,
                ),
                ({"delivered": True}, plain, False),
            ),
        }
        middle = dice.choice([("enrich", "check"), ("check", "enrich"), ("check",)])
        approval = ("approve",) if dice.random() < 0.5 else ()
        for action in ("fetch", *middle, *approval, "write", "send"):
            if action == "approve":
                if not self.approve(order):
                    return "CANCELLED"
            elif not self.attempt(action, *plan[action]):
                return "FAILED"
        return "COMPLETED"

    def attempt(
        self, action: str, start: tuple[Json, Answer], end: tuple[Json, Answer, bool]
    ) -> bool:
        """Try the step until it is over. False if it fails the UOW."""
        for attempt in (1, 2, 3):
            self.step("step-started", action, *start, attempt=attempt)
            if start[1].verdict != "proceed":
                return True
            if attempt == 3 or self.dice.random() >= FAILURE_RATE:
                break
            code, message = self.dice.choices(list(ERRORS), list(ERRORS.values()))[0]
            if self.healthy and code != "400":
                break
            retry = Answer("retry", "retry", self.habits.backoff_ms * attempt)
            answer = {"500": Answer("fallback", "spare"), "400": Answer("fail")}.get(code, retry)
            error = {"code": code, "message": message}
            self.step("step-failed", action, None, answer, attempt=attempt, error=error)
            if answer != retry:
                return answer.verdict == "fallback"
        metrics = {"duration_ms": self.dice.randrange(20, 3000)}
        expects = {"expects": ["items"]} if action == "fetch" else {}
        self.step("step-completed", action, *end, attempt=attempt, metrics=metrics, **expects)
        return True

    def approve(self, order: Json) -> bool:
        if order["amount"] <= self.habits.approve_to:
            self.step("step-started", "approve", order, Answer("approve", "routine"))
            return True
        asked = self.step("step-started", "approve", order, Answer("ask"))
        choice = "approve" if self.dice.random() < 0.85 else "reject"
        self.send("decision-made", request_id=asked, choice=choice)
        self.traffic.expected[asked].append(Answer(choice))
        return choice == "approve"

    def step(
        self,
        event_type: str,
        action: str,
        data: Json | None,
        answer: Answer,
        notice: bool = False,
        **fields: object,
    ) -> str:
        given = fields if data is None else {"data": data, **fields}
        event_id = self.send(event_type, step=self.steps[action], **given)
        self.traffic.expected[event_id] = [answer]
        self.traffic.matched += bool(answer.rule_id or answer.delay_ms or notice)
        return event_id

    def send(self, event_type: str, **fields: object) -> str:
        event_id = f"{self.envelope['uow_id']}.{len(self.events)}"
        self.events.append({"id": event_id, "type": event_type, **self.envelope, **fields})
        return event_id


def _interleave(runs: Iterable[_Run], traffic: Traffic, open_uows: int) -> Traffic:
    waiting = deque(run.events for run in runs)
    turns = deque(waiting.popleft() for _ in range(min(open_uows, len(waiting))))
    while turns:
        events = turns.popleft()
        traffic.events.append(events.popleft() | {"time": _time(len(traffic.events))})
        if events or waiting:
            turns.append(events or waiting.popleft())
    return traffic


def _time(number: int) -> str:
    return (START + timedelta(milliseconds=number)).isoformat(timespec="milliseconds")
