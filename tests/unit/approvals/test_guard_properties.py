"""Random histories under guards, beside a model of who may answer and what may then run."""

import random
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from habitus.engine.simulator import Simulator
from habitus.memory.rules.waiters import GATE_QUEUE
from habitus.schemas.policy import Policy
from tests.support.fleet import FleetEvents
from tests.support.rules import kinds_stored, on_step, stored_text, where
from tests.support.story import Caused, Events

SEEDS, MOVES = range(32), 110
USERS, PEOPLE = ("@ada", "@bo"), ("@ada", "@bo", "@cy", "@di", "@ed")
BOUND, ESCALATION, TIMEOUT = 100, timedelta(hours=1), timedelta(hours=2)
ANY_STEP = on_step("*")
NO_MEMO = on_step("*", data_pattern=where("memo", "empty"))
# All that a user might try, and what holds a step up.
OWN_RULES = [
    ("auto_approval", ANY_STEP, "auto_approve", {}),
    ("auto_approval", NO_MEMO, "auto_approve", {}),
    ("conditional_skip", on_step("*", data_pattern=where("amount", ">", BOUND)), "skip", {}),
    ("data_fallback", NO_MEMO, "fallback", {"default": 0}),
    ("cache_result", ANY_STEP, "cache", {"cache_key_fields": []}),
    ("parallel_limit", ANY_STEP, "limit", {"max_parallel": 1}),
    ("rate_limit", ANY_STEP, "throttle", {"calls": 1, "per_seconds": 5}),
]
FALLBACK = ("use_fallback_plugin", ANY_STEP, "fallback", {"plugin": "other"})
HELD = {"question", "approval_awaited", "waiter", "slot", "shared_slot", "held_place"}


@dataclass
class Guard:
    approvers: set[str]
    escalate_to: set[str]
    quorum: int


@dataclass
class Start:
    event: dict
    guards: set[str]
    is_covered: bool
    in_favour: list[str] = field(default_factory=list)
    final: str | None = None  # its last verdict, or "withdrawn"

    @property
    def barred(self):
        return {self.event["user_id"], self.event.get("actor_id")}

    @property
    def place(self):
        return {name: self.event[name] for name in ("user_id", "uow_id", "step")}

    @property
    def about(self):
        return self.event["data"].get("amount"), self.event["data"]["payee"]


@dataclass
class Question:
    start: Start
    guard: Guard
    asked_at: datetime
    in_favour: set[str]  # at first, those of its approvers who said yes to an earlier guard
    is_escalated: bool = False

    @property
    def allowed(self):
        later = self.guard.escalate_to if self.is_escalated else set()
        return (self.guard.approvers | later) - self.start.barred

    @property
    def has_its_quorum(self):
        return len(self.allowed & self.in_favour) >= self.guard.quorum


class History(FleetEvents, Events):
    """Each move sends an event, and checks what it caused against the model."""

    def __init__(self, seed, **policy):
        super().__init__()
        self.chance, self.simulator = random.Random(seed), Simulator(Policy(**policy))
        self.guards, self.starts, self.questions, self.empty = {}, {}, {}, {}
        self.calls, self.erased, self.seen = [], set(), Counter()
        self.for_one_more = {}  # by step id: what an approval and a `retry` still cover
        self.next_start = None

    def run(self):
        self.save_guard("first")
        for user in USERS:
            self.rule("again", "auto_retry", ANY_STEP, "retry", {"max_attempts": 3}, user_id=user)
            self.rule("instead", *FALLBACK, priority=400, agent_id="wary", user_id=user)
        moves = {
            self.begin: 14,
            self.vote: 40,
            self.go_without: 10,
            self.fail: 12,
            self.start_again: 4,
            self.finish: 5,
            self.end_a_run: 1,
            self.wait: 2,
            self.try_a_rule: 7,
            self.hold_up: 4,
            self.add_a_guard: 1,
            self.erase: 1,
        }
        for move in self.chance.choices(list(moves), list(moves.values()), k=MOVES):
            move()
            self.check_what_is_stored()
        self.run_out()
        return self

    def play(self, event, refusable):
        if self.next_start:
            self.starts[event["id"]], self.next_start = Start(event, *self.next_start), None
        caused = Caused(event, self.simulator.send(event))
        assert [d["reason"] for d in caused.of("dead-letter")] == [refusable] * bool(refusable)
        for command in caused.of("rule-command"):
            if start := self.starts.get(command["event_id"]):
                self.follow(start, command)
        for request in caused.of("decision-request", kind="approval"):
            question = self.questions[request["request_id"]]
            assert set(request["approvers"]) == question.allowed
            assert not question.has_its_quorum, "those who have approved are asked again"
        return caused

    def follow(self, start, command):
        verdict, params = command["verdict"], command["params"]
        assert start.final is None, f"{verdict} after {start.final}"
        self.close_questions(start)
        if params.get("kind") == "empty_data":
            self.empty[start.event["id"]] = params["request_id"]
        elif params.get("kind") == "approval":
            assert verdict == "wait"
            assert not start.is_covered or command["rule_id"] not in start.guards
            start.is_covered = False
            start.guards.add(command["rule_id"])
            guard = self.guards[command["rule_id"]]
            earlier = guard.approvers.intersection(start.in_favour)
            self.questions[params["request_id"]] = Question(start, guard, self.now, earlier)
        elif verdict != "wait":
            start.final = verdict
            if start.guards:
                self.check_verdict(start, command)

    def check_verdict(self, start, command):
        self.seen["covered" if start.is_covered else command["verdict"]] += 1
        assert command["verdict"] in ("approve", "reject", "stop")
        if command["verdict"] == "approve" and not start.is_covered:
            for guard in map(self.guards.get, start.guards):
                assert len(set(start.in_favour)) >= guard.quorum, "approved without its quorum"
            named = [person for person in start.in_favour if person not in self.erased]
            assert command["params"]["decided_by"] == list(dict.fromkeys(named))

    def close_questions(self, start):
        self.questions = {key: q for key, q in self.questions.items() if q.start is not start}
        self.empty.pop(start.event["id"], None)

    def withdraw(self, start):
        start.final = start.final or "withdrawn"
        self.close_questions(start)

    def pick(self, some):
        some = list(some)
        return self.chance.choice(some) if some else None

    def save_guard(self, rule_id):
        people = self.chance.sample(sorted(set(PEOPLE) - self.erased), 4)
        guard = Guard(set(people[:3]), set(people[3:]), self.chance.choice([1, 2]))
        params = {
            "approvers": people[:3],
            "quorum": guard.quorum,
            "show": ["payee"],
            "escalate_to": people[3:],
            "escalate_after_seconds": ESCALATION.seconds,
            "timeout_seconds": TIMEOUT.seconds,
        }
        self.guards[rule_id] = guard
        trigger = on_step("crm_pay", data_pattern=where("amount", ">", BOUND))
        self.rule(
            rule_id, "require_approval", trigger, "ask", params, scope="tenant", enforced=True
        )

    def add_a_guard(self):
        if "second" not in self.guards:
            self.save_guard("second")

    def try_a_rule(self):
        origin = self.pick(["user_decision", None])
        rule_id, user = f"own{self.chance.randrange(3)}", self.pick(USERS)
        fields = {"priority": self.pick([1, 400]), "created_from": origin, "user_id": user}
        self.rule(rule_id, *self.pick(OWN_RULES), **fields)

    def hold_up(self):
        self.pick([self.pause, self.resume, self.resume, lambda: self.limit(1)])()

    def start(self, place, data, **fields):
        amount, about = data.get("amount"), (data.get("amount"), data["payee"])
        guards = set() if type(amount) is int and amount <= BOUND else set(self.guards)
        covered = self.for_one_more.pop(place["step"]["id"], None)
        self.next_start = guards, covered == (about, guards)
        caused = self.send("step-started", **place, data=data, **fields)
        self.calls.append(self.starts[caused.id])

    def new_data(self):
        amount = self.pick([{"amount": 5}, {"amount": 500}, {"amount": 600}, {"amount": "x"}, {}])
        return amount | {"payee": f"<payee{len(self.events)}>"}

    def begin(self):
        step = {"id": f"s{len(self.events)}", "plugin": "crm", "action": "pay"}
        place = {"user_id": self.pick(USERS), "uow_id": f"u{self.chance.randrange(3)}"}
        actor = self.pick([None, None, *(p for p in PEOPLE if p not in self.erased)])
        expects = self.pick([None, None, ["note", "memo"]])
        self.start(
            place | {"step": step}, self.new_data(), attempt=1, actor_id=actor, expects=expects
        )

    def take_a_call(self):
        """Its latest start. Those that have been approved are the likeliest."""
        approved = [start for start in self.calls if start.final == "approve"]
        if start := self.pick(self.calls + 5 * approved):
            self.calls.remove(start)
        return start

    def start_again(self, start=None):
        if start := start or self.take_a_call():
            self.withdraw(start)
            data = start.event["data"]
            data = self.pick([data, data, data, data | {"amount": 700}, data | {"payee": "other"}])
            attempt, actor = start.event["attempt"] + 1, start.event.get("actor_id")
            if actor in self.erased:
                actor = None
                self.for_one_more.pop(start.place["step"]["id"], None)
            self.start(start.place, data, attempt=attempt, actor_id=actor)

    def fail(self):
        if (start := self.take_a_call()) is None:
            return
        if start.final is None:
            self.withdraw(start)
            self.send("step-abandoned", **start.place)
            return
        error, attempt = {"code": "X", "not_started": True}, start.event["attempt"]
        failure = {"error": error, "attempt": attempt, "agent_id": self.pick([None, None, "wary"])}
        verdict = self.send("step-failed", **start.place, **failure).verdict
        if start.guards and start.final != "approve":
            assert verdict != "fallback"
        if verdict == "retry" and start.final == "approve" and self.is_whole(start):
            self.for_one_more[start.place["step"]["id"]] = start.about, start.guards
        self.start_again(start)

    def is_whole(self, start):
        """Whether each of its guards was there to see its data."""
        saved = [e for e in self.events[: self.events.index(start.event)] if "rule" in e]
        return start.guards <= {event["rule"]["id"] for event in saved}

    def finish(self):
        if start := self.pick(s for s in self.calls if s.final in ("approve", "proceed")):
            self.calls.remove(start)
            self.send("step-completed", **start.place, data={"done": True})

    def end_a_run(self):
        user, uow_id = self.pick(USERS), f"u{self.chance.randrange(3)}"
        if any(e["type"] == "uow-completed" for e in self.events):
            return
        for start in [s for s in self.calls if (user, uow_id) == tuple(s.place.values())[:2]]:
            self.calls.remove(start)
            self.withdraw(start)
        self.end(uow_id, user_id=user)

    def go_without(self):
        if event_id := self.pick(self.empty):
            request = {"request_id": self.empty[event_id], "choice": "continue", "remember": False}
            self.send("decision-made", user_id=self.starts[event_id].event["user_id"], **request)

    def vote(self):
        if (request_id := self.pick(self.questions)) is None:
            return
        question, person = self.questions[request_id], self.pick(PEOPLE)
        start, choice = question.start, self.pick(["approve"] * 7 + ["reject"])
        answer = {"user_id": start.event["user_id"], "request_id": request_id, "choice": choice}
        if person not in question.allowed:
            self.seen["forbidden"] += 1
            self.send("decision-made", **answer, decided_by=person, refusable="forbidden")
            return
        if choice == "approve":
            start.in_favour.append(person)
            question.in_favour.add(person)
        is_settled = choice == "reject" or question.has_its_quorum
        self.send("decision-made", **answer, decided_by=person)
        assert (start.final == "reject") == (choice == "reject")
        if is_settled:
            self.send("decision-made", **answer, decided_by=person, refusable="unknown_request")
        else:
            assert request_id in self.questions

    def wait(self, span=None):
        self.now += span or ESCALATION * self.pick([0.1, 1.1])
        before = list(self.questions.values())
        self.tick()
        for question in before:
            waited = self.now - question.asked_at
            question.is_escalated = waited >= ESCALATION
            assert (question.start.final == "stop") == (waited >= TIMEOUT)

    def erase(self):
        if self.erased:
            return
        self.erased.add(person := self.pick(p for p in PEOPLE if p not in USERS))
        for guard in self.guards.values():
            guard.approvers.discard(person)
            guard.escalate_to.discard(person)
        self.send("user-erased", user_id=person)
        assert person not in stored_text(self)

    def check_what_is_stored(self):
        waiting = {start.about[1] for start in self.starts.values() if start.final is None}
        payees = {start.about[1] for start in self.starts.values()} - waiting - {"other"}
        text = stored_text(self)
        assert not [payee for payee in payees if payee in text]
        # Only at the gate does a waiter ask again. Elsewhere it would be due at every tick.
        for (kind, _, _, queue), rows in self.simulator.rows().items():
            if kind == "waiter" and queue != GATE_QUEUE:
                assert not any(b'"due"' in row for row in rows.values()), "a waiter stays due"

    def run_out(self):
        """Nothing waits for ever, and nothing stays held."""
        self.resume()
        while self.empty:
            self.go_without()
        for _ in range(3 * len(self.starts)):  # a turn for each: two guards, and its lease
            if all(start.final for start in self.starts.values()):
                break
            self.wait(TIMEOUT)
        assert all(start.final for start in self.starts.values())
        self.wait(timedelta(days=8))
        assert not HELD & kinds_stored(self)


def test_a_guarded_step_runs_only_with_its_quorum():
    seen = Counter()
    for seed in SEEDS:
        print("seed", seed)
        seen += History(seed, page_size=1 if seed % 2 else 500).run().seen
    assert min(seen[kind] for kind in ("approve", "reject", "stop", "covered", "forbidden")) >= 10
