"""A story with the words for guidance. It plays its events in batches, since it needs thousands."""

import orjson

from habitus.engine.simulator import Simulator
from habitus.memory.guidance.records import EXAMPLE_PAGES, FINDINGS, WORKFLOWS
from habitus.schemas.outputs import MemoryView
from habitus.schemas.policy import Policy
from tests.support.memory_story import MemoryEvents
from tests.support.story import Caused, Events

KINDS = {EXAMPLE_PAGES.kind, FINDINGS.kind, WORKFLOWS.kind}


class GuidedEvents(MemoryEvents):
    def take(self, path, amount=None, **who):
        """Steps apart by spaces. `pay!` fails, and `pay!!` fails and is then retried with success.

        `sign=reject` is an approval with its answer, which an `amount` binds. `bo:pay` is bo's.
        """
        for word in path.split():
            actor, _, word = word.rpartition(":")
            name, _, choice = word.rstrip("!").partition("=")
            fields = who | ({"actor_id": actor} if actor else {})
            if choice:
                step = {"id": name, "type": "human_approval", "bound_by": "amount"}
                self.answer(self.started(step, data={"amount": amount}, **fields), choice)
                continue
            self.started(name, **fields)
            if word.endswith("!"):
                self.failed(name, "400", **fields)
            if word.endswith("!!"):
                self.started(name, attempt=2, **fields)
                self.completed(name, attempt=2, **fields)

    def run(self, user, path, status="COMPLETED", attributes=None, amount=None, **fields):
        """A whole UOW, which can be given to `flag`."""
        ending = {name: fields.pop(name) for name in ("remediation",) if name in fields}
        who = {"uow_id": f"u{len(self.events)}", "user_id": user, "role_id": "buyer"} | fields
        self.take(path, amount, **who)
        return self.end(status=status, attributes=attributes, **who, **ending)

    def runs(self, count, path, *, users=6, **fields):
        return [self.run(f"a{number % users}", path, **fields) for number in range(count)]

    def view(self, path="", user="gus", attributes=None, amount=None, **fields):
        """Of a UOW that has taken these steps."""
        who = {"uow_id": f"u{len(self.events)}", "user_id": user, "role_id": "buyer"} | fields
        self.take(path, amount, **who)
        return self.send("uow-checked-out", attributes=attributes, **who).one("memory-view")

    def next(self, path="", **fields):
        return self.view(path, **fields)["next"]

    def steps(self, path="", **fields):
        return [one["step"] for one in self.next(path, **fields)]

    def conditions(self, **fields):
        """After a tick."""
        self.tick()
        return self.view(**fields)["guidance"]


class Guided(GuidedEvents, Events):
    """Only a checkout returns what it caused. Nothing may be refused unless it is `refusable`."""

    def __init__(self, **policy):
        super().__init__()
        self.simulator = Simulator(Policy(**policy))
        self._played, self.refusable = 0, False

    def play(self, event, refusable):
        if event["type"] != "uow-checked-out":
            return Caused(event, [])
        outputs = [one for one in self.catch_up() if one["caused_by"] == event["id"]]
        for view in Caused(event, outputs).of("memory-view"):
            MemoryView.model_validate(view)
        return Caused(event, outputs)

    def catch_up(self):
        lines = enumerate(map(orjson.dumps, self.events[self._played :]), self._played + 1)
        outputs = [output for batch in self.simulator.play(lines) for output in batch]
        self._played = len(self.events)
        for letter in (one for one in outputs if one["type"] == "dead-letter"):
            assert self.refusable and letter["reason"] != "internal_error", letter
        return outputs

    def restart(self):
        self.catch_up()
        self.simulator.forget()

    def stored(self, kinds=KINDS):
        """The bytes of the workflows' rows, or with None of all."""
        self.catch_up()
        return stored_in(self.simulator.rows(), kinds)


def stored_in(rows, kinds=None):
    return b"".join(
        repr((bucket, key)).encode() + body
        for bucket, bodies in rows.items()
        if kinds is None or bucket[0] in kinds
        for key, body in bodies.items()
    )
