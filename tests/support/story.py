"""Tests of the core are stories: events go in, and each returns what it caused."""

from datetime import UTC, datetime, timedelta

from habitus.engine.simulator import Simulator
from habitus.schemas.catalog import OUTPUT_TYPES
from habitus.schemas.policy import Policy

START = datetime(2026, 3, 2, 10, tzinfo=UTC)  # a Monday


class Caused(list):
    """The outputs of one event."""

    def __init__(self, event, outputs):
        super().__init__(outputs)
        self.event, self.id = event, event.get("id")

    def of(self, output_type, **fields):
        wanted = {"type": output_type, **fields}
        return [o for o in self if all(o.get(name) == value for name, value in wanted.items())]

    def one(self, output_type, **fields):
        found = self.of(output_type, **fields)
        assert len(found) == 1, f"wanted one {output_type} with {fields} among {self}"
        return found[0]

    @property
    def command(self):
        return self.one("rule-command", event_id=self.id)

    @property
    def verdict(self):
        return self.command["verdict"]

    @property
    def released(self):
        """The verdicts that it gave to earlier events, by their ids."""
        commands = self.of("rule-command")
        return {c["event_id"]: c["verdict"] for c in commands if c["event_id"] != self.id}

    @property
    def refusal(self):
        return self.one("dead-letter")

    def changes(self, change):
        return self.of("memory-changed", change=change)


class Events:
    """Writes events. A subclass's `play` decides what becomes of them."""

    def __init__(self, tenant="default"):
        self.tenant, self.now, self.events = tenant, START, []

    def play(self, event, refusable):
        return Caused(event, [])

    def later(self, **span):
        self.now += timedelta(**span)

    def send(self, event_type, /, *, refusable=False, **fields):
        self.later(seconds=1)
        event = {
            "id": f"e{len(self.events)}",
            "type": event_type,
            "tenant": self.tenant,
            "time": self.now.isoformat(),
            "user_id": "ada",
            **fields,
        }
        self.events.append({name: value for name, value in event.items() if value is not None})
        return self.play(self.events[-1], refusable)

    def step(self, event_type, step, **fields):
        """`step` is an id, "plugin.action", or the whole object. By default it starts a UOW."""
        if isinstance(step, str):
            plugin, _, action = step.partition(".")
            step = {"id": step, "plugin": plugin, "action": action} if action else {"id": step}
        return self.send(event_type, step=step, **{"uow_id": f"u{len(self.events)}", **fields})

    def started(self, step, **fields):
        return self.step("step-started", step, **fields)

    def completed(self, step, **fields):
        return self.step("step-completed", step, **fields)

    def failed(self, step, code=None, **fields):
        return self.step("step-failed", step, **{"error": {"code": code}, **fields})

    def empty(self, step="inbox.list", field="mails", **fields):
        return self.started(step, data={field: []}, expects=[field], **fields)

    def approval(self, name, **fields):
        return self.started({"id": name, "type": "human_approval"}, **fields)

    def answer(self, asked, choice, **fields):
        request = {"request_id": asked.id, "user_id": asked.event["user_id"]}
        return self.send("decision-made", choice=choice, **{**request, **fields})

    def rule(self, rule_id, rule_type, trigger, action, params=None, /, **fields):
        envelope = {name: fields.pop(name) for name in ("user_id", "refusable") if name in fields}
        rule = {
            "id": rule_id,
            "rule_type": rule_type,
            "trigger_condition": trigger,
            "action": {"type": action, "params": params or {}},
            **fields,
        }
        return self.send("rule-saved", rule=rule, **envelope)

    def end(self, uow_id, status="COMPLETED", **fields):
        return self.send("uow-completed", uow_id=uow_id, status=status, **fields)

    def work(self, actor, *steps, status="COMPLETED", role_id="buyer", **fields):
        """A whole UOW of one actor. Returns what its ending caused."""
        uow_id, who = f"u{len(self.events)}", {"user_id": actor, "role_id": role_id}
        for step in steps:
            self.started(step, uow_id=uow_id, **who)
        return self.end(uow_id, status, **who, **fields)

    def tick(self):
        return self.send("tick", user_id=None)


class Story(Events):
    """Plays each event through the core, and checks what must hold for any event.

    Outputs fit their schemas, and nothing is refused unless the event was sent as `refusable`.
    A second core that caches nothing must agree, which shows up any record changed without `edit`.
    """

    def __init__(self, **policy):
        super().__init__()
        self.simulator = Simulator(Policy(**policy))
        self._forgetful = Simulator(Policy(**policy))

    def play(self, event, refusable):
        outputs = self.simulator.send(event)
        self._forgetful.forget()
        assert self._forgetful.send(event) == outputs
        for output in outputs:
            OUTPUT_TYPES[output["type"]].model_validate(output)
            if output["type"] == "dead-letter":
                assert refusable and output["reason"] != "internal_error", output["detail"]
        return Caused(event, outputs)

    def read(self, query):
        return self.simulator.read(self.tenant, query)
