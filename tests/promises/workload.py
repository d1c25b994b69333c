"""What a tenant does with the release, and how all of it is read back."""

import random
import runpy
from datetime import UTC, datetime, timedelta
from itertools import product

from tests.support.memory_story import TEAM, MemoryEvents
from tests.support.story import Events

WAYS = ["upgraded", "restored"]  # each has a user of that name, whose work it goes on with
TIDY = {
    "name": "tidy",
    "trigger_pattern": "tidy up",
    "workflow": {
        "steps": [
            {"action": "find_task", "capture_result": "task_id"},
            {"action": "delete_task", "use_captured": {"id": "step_1.task_id"}},
        ]
    },
}
# These tell of the processes, or are compared as schemas.
_NOT_STATE = {"/healthz", "/metrics", "/v1/lag", "/asyncapi.json", "/schemas/{type_name}.json"}
_OF_ONE_EVENT = {"/v1/users/{user_id}/commands", "/v1/users/{user_id}/explain/{event_id}"}


class Tenant(MemoryEvents, Events):
    """Its events are written first, and go out together. `http` has an admin's key."""

    def __init__(self, name, http):
        super().__init__(name)
        self.http, self.answers, self._published = http, {}, 0
        self.now = datetime.now(UTC) - timedelta(hours=1)

    def publish(self, wait=True):
        """Returns all that they caused, if it waits."""
        events, self._published = self.events[self._published :], len(self.events)
        response = self.http.post("/v1/events", params={"wait": wait}, json=events)
        return response.raise_for_status().json().get("outputs")

    def call(self, method, path, body=None):
        """A route that changes something. Its answer is kept."""
        response = self.http.request(method, path, json=body)
        assert response.is_success, response.text
        answer = self.answers[f"{method} {path}"] = _answer(response)
        return answer["body"]

    def get(self, path, **query):
        return self.http.get(path, params=query).raise_for_status().json()

    def decide(self, user, step, event_id):
        event = {"type": "step-started", "user_id": user, "step": {"id": step}}
        return self.call("POST", "/v1/decide", event | {"id": event_id, "uow_id": event_id})

    def skip(self, user, rule_id, pattern, **fields):
        trigger = {"step_pattern": pattern}
        return self.rule(rule_id, "conditional_skip", trigger, "skip", user_id=user, **fields)


def furnish(tenant, release):
    """Something of every kind that habitus keeps."""
    _archive_an_entry(tenant)
    scenes = runpy.run_path(str(release.source / "tests/support/scenes.py"))
    every_scene = dict.fromkeys(scenes["USUAL"], 1)
    cast = scenes["Cast"](["ada", "ben"], random.Random(1), tenant.tenant, every_scene)
    tenant.events += [cast.next_event() for _ in range(300)]
    for part in (_teach_a_role, _manage_rules, _share_procedures, _converse, _erase_a_user):
        part(tenant)
        tenant.publish()
    for user in WAYS:
        _leave_work_open(tenant, user)
    tenant.publish()


def _archive_an_entry(tenant):
    tenant.later(days=-100)
    tenant.work("ada", "fax", "file")
    tenant.publish()
    tenant.days_pass(100)
    tenant.publish()


def _teach_a_role(tenant):
    for actor in TEAM:
        tenant.teach(actor, tax=20, fad="yes")
    tenant.publish()
    tenant.teach("ada", used=["fad"], craze="yes")
    tenant.teach("ben", used=["tax"], terms=30)
    for uow in ("noted", "ended"):
        tenant.call("POST", f"/v1/uows/{uow}/checkout", {"user_id": "ada", "role_id": "buyer"})
        tenant.call("PATCH", f"/v1/uows/{uow}/scratch?actor_id=ada", {"total": 70})
    tenant.end("ended")
    tenant.publish()
    tenant.call("POST", "/v1/roles/buyer/memory/quarantine", {"key": "fad"})


def _manage_rules(tenant):
    rule = {
        "rule_type": "auto_approval",
        "trigger_condition": {
            "step_pattern": "refund",
            "data_pattern": {"field": "amount", "operator": "<=", "value": 50},
        },
        "action": {"type": "auto_approve"},
    }
    tenant.call("POST", "/v1/users/ada/rules", rule | {"id": "small"})
    tenant.call("PUT", "/v1/users/ada/rules/small", rule | {"name": "Petits remboursements, 50 €"})
    tenant.call("PATCH", "/v1/users/ada/rules/small", {"priority": 7})
    tenant.call("POST", "/v1/users/ada/rules/small/rollback", {"version": 2})
    tenant.call("POST", "/v1/users/ada/rulebook", {"rules": [rule | {"id": "spare"}]})
    tenant.call("DELETE", "/v1/users/ada/rules/spare")
    tenant.approval("refund", id="explained", uow_id="refunding", data={"amount": 20})
    for number in range(3):  # an insight
        tenant.failed("mail.get", "500", uow_id=f"recovers{number}")
        tenant.completed("mail.get", uow_id=f"recovers{number}")


def _share_procedures(tenant):
    tenant.call("PUT", "/v1/users/ada/procedures/tidy", TIDY)
    tenant.call("POST", "/v1/users/ada/procedures", TIDY | {"name": "sweep", "priority": -1})
    tenant.call("POST", "/v1/users/ada/procedure-installs", {"template": "project-setup"})
    tenant.call("POST", "/v1/users/ada/catalogue/publish", {"name": "tidy"})
    tenant.call("POST", "/v1/users/ben/catalogue/vote", {"name": "tidy", "vote": 1})
    tenant.call("POST", "/v1/users/cleo/catalogue/clone", {"name": "tidy"})
    tenant.send("utterance", uow_id="teaching", text='When I say "spring", tidy up')
    for _ in range(12):  # a proposal
        tenant.work("ada", "scan", "stamp", "shelve", role_id="clerk")


def _converse(tenant):
    for number, text in enumerate(["My sister moved to Oslo.", "I play the oboe."]):
        turn = {"conversation_id": "chat", "role": "user", "text": text}
        said = tenant.send("conversation-turn", id=f"said{number}", **turn)
    tenant.publish()
    recalled = tenant.call("POST", "/v1/recall", {"user_id": "ada", "query": "my sister"})
    tenant.send("recall-feedback", recall_id=recalled["recall_id"], used=["said0"])
    tenant.publish()
    advice = {"proposals": [{"text": "Answer with the name of the city"}]}
    tenant.call("POST", "/v1/users/ada/playbook/proposals", advice)
    tenant.call("POST", "/nightly/digest/ada", {"date": said.event["time"][:10]})
    for job in ("compress", "evolve-playbook"):
        tenant.call("POST", f"/nightly/{job}/ada", {})


def _erase_a_user(tenant):
    tenant.skip("erin", "hers", "survey")
    tenant.work("erin", "read", "pay")
    tenant.publish()
    tenant.call("DELETE", "/v1/users/erin")
    tenant.started("read", user_id="erin")  # dated before that, so a dead letter


def _leave_work_open(tenant, user):
    """A question, an approval, a step that waits for a slot, a cached result and a run."""
    own = {"user_id": user}
    tenant.empty(id=f"{user}-asks", **own)
    tenant.approval("sign", id=f"{user}-signs", **own)
    limit = {"max_parallel": 1, "lease_seconds": 86_400}
    tenant.rule("one", "parallel_limit", {"step_pattern": "export"}, "limit", limit, **own)
    tenant.started("export", uow_id=f"{user}-holds", **own)
    tenant.started("export", id=f"{user}-waits", **own)
    day = {"ttl_seconds": 86_400}
    tenant.rule("quotes", "cache_result", {"step_pattern": "quote"}, "cache", day, **own)
    tenant.started("quote", uow_id=f"{user}-quotes", data={"item": "oboe"}, **own)
    tenant.completed("quote", uow_id=f"{user}-quotes", data={"price": 7}, **own)
    tenant.send("procedure-saved", procedure=TIDY, **own)
    tenant.send("utterance", uow_id=f"{user}-tidies", text="tidy up", **own)
    tenant.completed("step_1", uow_id=f"{user}-tidies", data={"task_id": "t7"}, **own)


def addresses(tenant, openapi):
    """For each route that reads the state, the addresses of what `furnish` left there."""
    letters = tenant.get("/v1/dead-letters", limit=2)["items"]
    values = {
        "user_id": ["ada", "ben", "erin", WAYS[0]],
        "role_id": ["buyer", "clerk", "role1"],
        "rule_id": ["small", "cache"],
        "name": ["tidy"],
        "letter_id": [letter["id"] for letter in letters],
        "uow_id": ["noted", "ended"],
        "event_id": ["explained"],
    }
    queries = {
        "/v1/users/{user_id}/commands": ["uow_id=refunding&event_id=explained&number=1"],
        "/v1/roles/{role_id}/memory": ["", "actor_id=ada"],
        "/v1/roles/{role_id}/memory/explanation": ["key=tax", "key=fad", "key=craze"],
        "/v1/uows/{uow_id}/scratch": ["actor_id=ada"],
    }
    found = {}
    for path, operations in openapi["paths"].items():
        if "get" in operations and path not in _NOT_STATE:
            names = [name for name in values if f"{{{name}}}" in path]
            choices = [values[name][: 1 if path in _OF_ONE_EVENT else None] for name in names]
            found[path] = [
                f"{path.format(**dict(zip(names, chosen, strict=True)))}?{query}"
                for chosen in product(*choices)
                for query in queries.get(path, [""])
            ]
    return found


def read(http, addresses):
    responses = {url: http.get(url) for urls in addresses.values() for url in urls}
    return {url: _answer(response) for url, response in responses.items()}


def _answer(response):
    return {"status": response.status_code, "body": response.json() if response.content else None}
