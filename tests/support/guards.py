"""Stories of payments under a guard."""

from habitus.memory.rules.approvals import queries
from tests.support.fleet import Fleet

LARGE = {
    "step_pattern": "bank_pay",
    "data_pattern": {"field": "amount", "operator": ">", "value": 1000},
}
PAYMENT = {"amount": 5000, "payee": "Contoso", "iban": "NL91"}


class Guarded(Fleet):
    def guard(self, rule_id="large", trigger=LARGE, *, scope="tenant", enforced=True, **params):
        fields = {
            "priority": params.pop("priority", 100),
            "refusable": params.pop("refusable", False),
        }
        if scope != "user":
            fields |= {"scope": scope, "enforced": enforced}
        if scope == "role":
            fields["role_id"] = "buyer"
        return self.rule(rule_id, "require_approval", trigger, "ask", params, **fields)

    def auto_approve(self, rule_id="auto", **fields):
        return self.rule(rule_id, "auto_approval", {"step_pattern": "*"}, "auto_approve", **fields)

    def pay(self, data=PAYMENT, **fields):
        return self.started("bank.pay", data=data, **fields)

    def approve(self, asked, *people, **fields):
        """Returns what the last answer caused."""
        return [self.answer(asked, "approve", decided_by=who, **fields) for who in people][-1]

    def is_forbidden(self, asked, person, choice="approve"):
        caused = self.answer(asked, choice, decided_by=person, refusable=True)
        return [output.get("reason") for output in caused] == ["forbidden"]

    def records(self, **wanted):
        return self.read(lambda r: queries.list_approvals(r, queries.ApprovalFilter(**wanted)))

    def inbox(self, person):
        return self.read(lambda reader: queries.inbox(reader, person))

    def stores(self, text):
        """The kinds of row that hold it."""
        rows = self.simulator.rows().items()
        return {bucket[0] for bucket, bodies in rows if text in f"{bucket}{bodies}" and bodies}
