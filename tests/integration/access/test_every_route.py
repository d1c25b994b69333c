"""Every route of the application and every MCP tool, called by those who must get nothing."""

import re
from urllib.parse import quote

import pytest
from fastapi.routing import iter_route_contexts

from habitus.api.access.grants import GRANTS
from habitus.api.app import create_app
from habitus.api.mcp.server import TOOLS
from habitus.engine.topics import Topics
from tests.support.fuzzing import KNOWN, PROCEDURE, RULE, furnishing
from tests.support.keys import caller, signed_in
from tests.support.story import Events

MARK = "zebrafish"  # in what ada has, and in no request but those that plant it
PUBLIC = {"/healthz", "/readyz", "/console/static/{digest}/{name}"}
PUBLIC |= {"/console/sign-in", "/console/sign-out"}
_OF_A_RULE = ("", "/versions", "/impact")
# What any user of the tenant may read, whoever the query names.
SHARED = {"/openapi.json", "/asyncapi.json", "/schemas/{type_name}.json", "/v1/shadow-mode"}
SHARED |= {"/v1/catalogue", "/v1/procedure-templates"}
SHARED |= {
    f"{base}/{end}"
    for base in ("/v1", "/v1/roles/{role_id}")
    for end in ("rules", "rulebook", "impact", *(f"rules/{{rule_id}}{e}" for e in _OF_A_RULE))
}
USER = "/v1/users/{user_id}"
MARKED = {
    *(f"{USER}/{name}" for name in ("rules", "rules/{rule_id}", "rulebook", "decisions")),
    *(f"{USER}/{name}" for name in ("procedures", "shortcuts", "explain/{event_id}", "playbook")),
    *("/v1/recall", "/v1/commands", "/v1/uows/{uow_id}/scratch", "/v1/roles/{role_id}/memory"),
    *("/v1/decide", "/v1/events", "/v1/rule-copies", "/v1/uows/{uow_id}/checkout", "/mcp", "/"),
    *(f"/console/{name}" for name in ("rules", "rules.csv", "rule", "procedures", "decisions")),
}
MARKED |= {f"{USER}/commands", "/console/decisions/latest", "/console/decisions/explanation"}
MARKED_FOR_ADMINS = {"/v1/dead-letters", "/v1/audit", "/v1/roles/{role_id}/memory/entries"}
MARKED_FOR_ADMINS |= {"/console/operations", "/console/audit", "/console/role", "/console/entry"}
NAMES = {name: values[0] for name, values in KNOWN.items()} | {"key": "vat", "event_id": "mark-e5"}
STEP = {"type": "step-started", "user_id": "ada", "uow_id": "new", "step": {"id": "guarded"}}
ARGUMENTS = {"task_id": "t", "step_id": "guarded", "status": "COMPLETED", "query": "dog"}
ARGUMENTS |= {"text": "tidy mail", "recall_id": "r", "used": [], "ticket": f"{'0' * 32}-1"}
ARGUMENTS |= {"seconds": 0}


def plant(tenant):
    story = Events(tenant.name)
    story.send("rule-saved", rule=RULE | {"name": MARK})
    story.rule(MARK, "conditional_skip", {"step_pattern": "guarded"}, "skip", name=MARK)
    story.send("procedure-saved", procedure=PROCEDURE | {"description": MARK})
    story.send("utterance", uow_id="teach", text=f'When I say "evening", tidy {MARK}')
    story.send("scratch-written", uow_id="open", notes={"note": MARK})
    story.approval(MARK, uow_id="asking")
    story.end("done", time=None, role_id="buyer", insights=[{"key": "vat", "value": MARK}])
    story.send("conversation-turn", conversation_id="c", role="user", text=f"My dog is {MARK}")
    bullet = {"section": "retrieval_strategies", "words": f"Prefer {MARK}"}
    story.send("playbook-evolved", base_version=1, operations=[{"op": "ADD", "bullet": bullet}])
    story.send("step-started", data=MARK)
    span = {"id": "job", "kind": "job", "parent_id": "trace", "name": MARK, "start": 1}
    story.send("spans-observed", uow_id="trace", spans=[span])
    events = furnishing() + [one | {"id": f"mark-{one['id']}"} for one in story.events]
    outputs = tenant.admin.post("/v1/events?wait=true", json=events).json()["outputs"]
    assert [one["caused_by"] for one in outputs if one["type"] == "dead-letter"] == ["mark-e9"]


def routes_of(deployment):
    """Reads come first and removals last, so that each finds something to act on."""
    contexts = iter_route_contexts(create_app(deployment.settings).routes)
    found = [(method, one.path) for one in contexts for method in one.methods or ["GET"]]
    return sorted(found, key=lambda one: (one[0] != "GET", one[0] == "DELETE", -len(one[1])))


def tool_call(name):
    given = {n: ARGUMENTS[n] for n in TOOLS[name].arguments.model_fields if n in ARGUMENTS}
    params = {"name": name, "arguments": given}
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}


def body_for(path, tenant):
    """One that would work, so that only the key stands in its way."""
    named = {"tenant": tenant} if tenant else {}
    bodies = {
        "/v1/events": [STEP | named | {"id": "listed"}],
        "/v1/decide": STEP | named | {"id": "decided"},
        "/v1/rule-copies": {"users": [{"user_id": "ada"}]},
        "/v1/recall": {"user_id": "ada", "query": "dog"},
        "/mcp": tool_call("list_procedures"),
        "/checkout": {"user_id": "ada", "role_id": "buyer"},
        "/shadow-mode": {"enabled": True},
        r"/rules(/\{rule_id\})?": RULE,
        "/(rulebook|backtest)": [RULE],
        r"/procedures(/\{name\})?": PROCEDURE,
        r"/decisions/\{request_id\}": {"choice": "approve"},
        "/memory/[a-z]+": {"key": "vat"},
        "/rollback": {"version": 1},
        "/catalogue/[a-z]+": {"name": "tidy"},
        "/scratch": {"note": "changed"},
    }
    return next((body for end, body in bodies.items() if re.search(f"{end}$", path)), {})


def call(client, method, path, tenant=None, *, at_ada=True):
    url = re.sub(r"\{(\w+)\}", lambda found: quote(str(NAMES.get(found[1], "x")), safe=""), path)
    query = {
        "uow_id": "open",
        "event_id": "mark-e5",
        "event": "mark-e5",
        "number": 1,
        "id": "retry",
    }
    query |= {"role": "buyer", "role_id": "buyer", "key": "vat"}
    query |= {"wait": "true"} if path == "/v1/events" else {}
    query |= {"tenant": tenant} if tenant else {}
    if at_ada and path not in SHARED:
        query |= dict.fromkeys(["user_id", "user", "actor_id"], "ada")
    elif path.endswith("/scratch"):
        query |= {"actor_id": "bo"}
    body = None if method in ("GET", "HEAD") else body_for(path, tenant)
    accept = {"Accept": "application/json, text/event-stream"}
    return client.request(method, url, params=query, json=body, headers=accept)


def holdings(tenant):
    """The tenant's rows, and all of its events that Kafka holds, applied or not."""
    deployment = tenant.deployment
    prefix = deployment.settings.topic_prefix
    events = deployment.outputs(*(name.removeprefix(prefix) for name in Topics(prefix).inputs))
    rows = deployment.sql("SELECT state::text FROM state WHERE tenant = $1", tenant.name)
    return sorted(rows), sorted(str(one) for one in events if one["tenant"] == tenant.name)


def is_turned_away(answer):
    at_the_door = answer.headers.get("location", "").startswith("/console/sign-in")
    return answer.status_code in (401, 403) or at_the_door


@pytest.fixture
def planted(acme):
    plant(acme)
    return acme


def test_every_route_gives_strangers_nothing_and_the_right_keys_the_marks(planted, rival):
    acme, url, everything = planted, planted.url, routes_of(planted.deployment)
    routes = [route for route in everything if route[1] not in PUBLIC]
    assert len(routes) > 90 and not GRANTS.keys() - everything
    before, bo_key, wrong = holdings(acme), acme.key("user", "bo"), acme.key("admin")[:-8] + "0" * 8
    as_acme = {"X-Tenant": acme.name}
    turned_away = {
        "no key": caller(url, **as_acme),
        "a wrong secret": caller(url, wrong, **as_acme),
        "a made-up session": caller(url, Cookie="habitus_session=made-up"),
        "another tenant's admin": caller(url, rival.key("admin"), **as_acme),
        "another user": caller(url, bo_key),
        "another user's session": signed_in(url, bo_key),
        "a key for metrics": acme.caller("metrics"),
    }
    for who, client in turned_away.items():
        open_to_it = SHARED if "user" in who else {"/metrics"} if "metrics" in who else ()
        for method, path in routes:
            answer = call(client, method, path, acme.name)
            assert MARK not in answer.text, (who, method, path)
            assert is_turned_away(answer) or (method in ("GET", "HEAD") and path in open_to_it), (
                who,
                method,
                path,
                answer.text,
            )

    # These are let in, to what is their own, and the same names there hold nothing.
    for method, path in routes:
        answers = [call(rival.admin, method, path)]
        if path in ("/v1/events", "/v1/decide") or path.startswith("/console") or path == "/":
            answers.append(call(rival.admin, method, path, acme.name))
            assert answers[-1].status_code == 403, (method, path)
        if method == "GET":
            answers.append(call(turned_away["another user"], method, path, at_ada=False))
        assert all(MARK not in one.text and one.status_code < 500 for one in answers), path
        assert acme.name not in answers[0].text, path
    for method, path in everything:
        if path in PUBLIC:
            assert MARK not in call(turned_away["no key"], method, path, acme.name).text
    assert holdings(acme) == before

    marked = set()
    ada = acme.caller("user", "ada")
    for method, path in routes:
        if path in MARKED and (method == "GET" or ("GET", path) not in routes):
            assert MARK in call(ada, method, path).text, (method, path)
    for method, path in routes:
        answer = call(acme.admin, method, path, acme.name)
        assert not is_turned_away(answer) and answer.status_code < 500, (path, answer.text)
        marked |= {path} if MARK in answer.text else set()
    assert marked >= MARKED_FOR_ADMINS | {"/v1/traces", "/v1/traces/{trace_id}"}
    assert holdings(acme)[0] != before[0]


def test_every_tool_gives_strangers_nothing_and_the_right_keys_the_marks(planted, rival):
    def use(client, name, **query):
        accept = {"Accept": "application/json, text/event-stream"}
        query = {"role_id": "buyer", **query}
        return client.post("/mcp", params=query, json=tool_call(name), headers=accept)

    acme, bo = planted, planted.caller("user", "bo")
    before, as_acme = holdings(acme), {"X-Tenant": acme.name}
    nobody, other = caller(acme.url, **as_acme), caller(acme.url, rival.key("admin"), **as_acme)
    for name in TOOLS:
        statuses = [use(client, name, user_id="ada").status_code for client in (nobody, other, bo)]
        assert statuses == [401, 403, 403], name
        assert use(bo, name, actor_id="ada").status_code == 403
        at_home = use(rival.admin, name, user_id="ada")
        assert "result" in at_home.json() and MARK not in at_home.text, name
    assert holdings(acme) == before
    for name in TOOLS:
        own = use(bo, name)
        assert "result" in own.json() and MARK not in own.text, name

    ada, names = acme.caller("user", "ada"), sorted(TOOLS)
    marked = {name for name in names if MARK in use(ada, name).text}
    assert marked >= {"check_out_memory", "decide", "list_procedures", "recall"}
    assert ("uow-completed", "ada", "mcp") in acme.trail("action", "user_id", "via")


def test_an_engine_reaches_every_users_work_and_changes_no_rule_or_memory(planted):
    engine = planted.caller("engine")
    reached = {
        (method, path.removeprefix(USER))
        for method, path in routes_of(planted.deployment)
        if method not in ("GET", "HEAD") and path not in PUBLIC
        if not is_turned_away(call(engine, method, path))
    }
    assert reached == {
        *(("POST", path) for path in ("/v1/events", "/v1/decide", "/v1/recall", "/mcp")),
        *(("POST", path) for path in ("/v1/traces", "/api/v1/lineage", "/api/v1/lineage/batch")),
        ("POST", "/v1/rule-copies"),
        ("POST", "/v1/uows/{uow_id}/checkout"),
        ("PATCH", "/v1/uows/{uow_id}/scratch"),
        ("POST", "/decisions/{request_id}"),
    }
    for path in MARKED_FOR_ADMINS | {"/v1/lag", "/v1/uows/{uow_id}/scratch/archive", "/"}:
        assert call(engine, "GET", path).status_code == 403, path


def test_a_user_is_held_to_their_own_name_wherever_it_is_written(planted):
    bo, nested = planted.caller("user", "bo"), STEP | {"id": "1", "tenant": planted.name}
    before, cloud = holdings(planted), {"specversion": "1.0", "id": "1", "type": "step-started"}
    as_bo = {"user_id": "bo", "tenant": planted.name}
    for answer in (
        bo.post("/v1/recall", json={"user_id": "ada", "query": "dog"}),
        bo.post("/v1/rule-copies", json={"users": [{"user_id": "bo"}, {"user_id": "ada"}]}),
        bo.post("/v1/uows/open/checkout", json={"user_id": "ada", "role_id": "buyer"}),
        bo.post("/v1/uows/u/checkout", json={"user_id": "bo", "role_id": "r", "actor_id": "ada"}),
        bo.post("/v1/events", json=[nested | as_bo, nested]),
        bo.post("/v1/decide", json=cloud | {"data": cloud | as_bo | {"data": nested}}),
        bo.post("/v1/events", json=nested, headers={"ce-specversion": "1.0", "ce-id": "1"}),
        bo.post("/console/rule-form/backtest", data={"user": "ada"}),
        bo.get("/v1/commands?user_id=ada&user_id=bo"),
        bo.get("/v1/users/%61da/rules"),
        bo.get("/v1/users/bo%2F..%2Fada/rules"),
    ):
        assert (answer.status_code, answer.json()["reason"]) == (403, "forbidden"), answer.request
    assert holdings(planted) == before
