"""A tenant with keys, whose payments over 1000 need two of three other people."""

import itertools
from functools import cached_property

from tests.support.keys import caller
from tests.support.rules import on_step, where, written

PAY = {"id": "pay", "plugin": "bank", "action": "pay"}
APPROVERS = ["bo", "cy", "di@example.com"]


def guard(rule_id="four-eyes", **params):
    params = {"approvers": APPROVERS, "quorum": 2, "show": ["amount", "payee"]} | params
    trigger = on_step("bank_pay", data_pattern=where("amount", ">", 1000))
    return written(rule_id, "require_approval", trigger, "ask", **params) | {"enforced": True}


class Office:
    """`ada` runs the payments. `key_of(name)` calls with that user's key."""

    def __init__(self, tenant, **params):
        self.tenant, self.admin = tenant, tenant.admin
        self._callers, self._numbers = {}, itertools.count()
        saved = self.admin.post("/v1/rules", json=guard(**params))
        assert saved.status_code == 201, saved.text

    def key_of(self, name):
        if name not in self._callers:
            self._callers[name] = self.tenant.caller("user", name)
        return self._callers[name]

    @cached_property
    def engine(self):
        return self.tenant.caller("engine")

    @cached_property
    def relay(self):
        return caller(self.tenant.url, self.tenant.key("engine", relays_answers=True))

    def event(self, event_type, **fields):
        return {"id": f"e{next(self._numbers)}", "type": event_type, "user_id": "ada", **fields}

    def step(self, event_type="step-started", amount=5000, **fields):
        """The command for an event of a payment, which its user reports."""
        data = {"amount": amount, "payee": "Acme", "account": "unshown-account"}
        event = self.event(
            event_type, **{"uow_id": "unshown-run", "step": PAY, "data": data} | fields
        )
        answer = self.key_of(event["user_id"]).post("/v1/decide", json=event)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def complete(self, held):
        """It waits for the stream, which `/v1/decide` may answer ahead of."""
        event = self.event("step-completed", uow_id=held["uow_id"], step=PAY)
        self.engine.post("/v1/events?wait=true", json=event).raise_for_status()

    def answer(self, who, held, choice="approve", **fields):
        """`who` is a user's name, or a caller."""
        http = self.key_of(who) if isinstance(who, str) else who
        path = f"/v1/users/{held['user_id']}/decisions/{held['params']['request_id']}"
        return http.post(path, json={"choice": choice, **fields})

    def approve(self, held):
        assert [self.answer(name, held).json()["result"] for name in ("bo", "cy")] == [
            "counted",
            "approved",
        ]

    def second_command(self, held, wait=0):
        query = {"uow_id": held["uow_id"], "event_id": held["event_id"], "wait": wait}
        answer = self.admin.get(f"/v1/users/{held['user_id']}/commands", params=query)
        return answer.json() if answer.status_code == 200 else None

    def record(self, **query):
        return self.admin.get("/v1/approvals", params=query).json()["items"]
