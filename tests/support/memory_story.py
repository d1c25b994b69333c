"""A story with the words for what roles remember."""

from habitus.memory.roles import queries
from tests.support.story import Story

TEAM = ["ada", "ben", "cleo", "dev", "eve"]


def notes(**values):
    return [{"key": key, "value": value} for key, value in values.items()]


def keys(outputs):
    return sorted(output["key"] for output in outputs)


def holders(outputs):
    return sorted(output["context_id"] for output in outputs)


class MemoryEvents:
    def teach(self, actor, used=None, role_id="buyer", **values):
        return self.work(actor, insights=notes(**values), used_memory=used, role_id=role_id)

    def spoil(self, actor, *used, **fields):
        return self.work(actor, status="FAILED", remediation=True, used_memory=used, **fields)

    def admin(self, event_type, key, role_id="buyer", **fields):
        return self.send(event_type, key=key, role_id=role_id, user_id="admin", **fields)

    def release(self, key, **fields):
        return self.admin("memory-released", key, **fields)

    def flag(self, ended, **fields):
        uow = {name: ended.event[name] for name in ("uow_id", "user_id")}
        return self.send("result-flagged", **uow, **fields)

    def check_out(self, actor, **fields):
        envelope = {"user_id": actor, "role_id": "buyer", "uow_id": f"u{len(self.events)}"}
        return self.send("uow-checked-out", **envelope | fields)

    def teach_rule(self, user, choice="continue", **fields):
        return self.answer(self.empty(user_id=user, role_id="buyer"), choice, **fields)

    def days_pass(self, days, **span):
        """The tick comes exactly this long after the event before it."""
        self.later(days=days, **span)
        self.later(seconds=-1)
        return self.tick()


class MemoryStory(MemoryEvents, Story):
    def view(self, actor, **fields):
        return self.check_out(actor, **fields).one("memory-view")["memory"]

    def sees(self, actor, **fields):
        return {key: shown["value"] for key, shown in self.view(actor, **fields).items()}

    def confidence(self, actor, key):
        return self.view(actor)[key]["confidence_score"]

    def verdict_for(self, user, role_id="buyer", **fields):
        return self.empty(user_id=user, role_id=role_id, **fields).verdict

    def listed(self, listing, role_id="buyer", **options):
        query = getattr(queries, listing)
        return self.read(lambda reader: query(reader, role_id, **{"limit": 100} | options))

    def tables(self):
        """The kinds of row that are stored, apart from the clock."""
        return {bucket[0] for bucket in self.simulator.rows()} - {"clock"}
