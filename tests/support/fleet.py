"""Stories of many users who call one plugin."""

from datetime import datetime

from habitus.memory.fleet.dependencies import DEPENDENCIES
from tests.support.story import Story

CRM = {"step_pattern": "crm_*"}
WRITE = {"id": "crm.put", "plugin": "crm", "action": "put", "effect": "write"}
APPROVAL = {"id": "crm.pay", "plugin": "crm", "action": "pay", "type": "human_approval"}


def verdicts(caused):
    return [command["verdict"] for command in caused.of("rule-command", event_id=caused.id)]


def last(caused):
    return caused.of("rule-command", event_id=caused.id)[-1]


def states(caused):
    return [change["state"] for change in caused.of("dependency-changed")]


def moment(command):
    """In milliseconds."""
    return round(datetime.fromisoformat(command["time"]).timestamp() * 1000) + command["delay_ms"]


class FleetEvents:
    def protect(self, **params):
        return self.rule("guard", "protect_dependency", CRM, "protect", params, scope="tenant")

    def limit(self, most, rule_id="few", trigger=CRM, **fields):
        fields = {"scope": "tenant", **fields}
        return self.rule(
            rule_id, "parallel_limit", trigger, "limit", {"max_parallel": most}, **fields
        )

    def rate(self, calls, per_seconds, burst=1, rule_id="slow", **fields):
        params = {"calls": calls, "per_seconds": per_seconds, "burst": burst}
        return self.rule(
            rule_id, "rate_limit", CRM, "throttle", params, **{"scope": "tenant", **fields}
        )

    def pause(self, plugin="crm"):
        return self.send("dependency-paused", plugin=plugin)

    def resume(self, plugin="crm"):
        return self.send("dependency-resumed", plugin=plugin)

    def ends(self, started, code=None, **fields):
        """The call that this event began: it succeeds, or fails with the code."""
        same = {name: started.event[name] for name in ("user_id", "uow_id", "step")}
        if code is None:
            return self.send("step-completed", **same, **fields)
        return self.send("step-failed", **same, **{"error": {"code": code}, **fields})

    def again(self, started, **fields):
        same = {name: started.event[name] for name in ("user_id", "uow_id", "step")}
        return self.send("step-started", **same, **fields)

    def break_down(self):
        return [self.failed("crm.get", "503", user_id=f"early{n}") for n in range(8)]


class Fleet(FleetEvents, Story):
    @property
    def crm(self):
        return self.read(lambda reader: reader.view("").get(DEPENDENCIES, "crm"))

    def tables(self):
        return {bucket[0] for bucket, rows in self.simulator.rows().items() if rows}
