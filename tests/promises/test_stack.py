"""Today's habitus takes over a stack from the release, and restores that stack's backup."""

import json
from concurrent.futures import wait
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import yaml

from habitus.memory.recall.queries import profile_of
from tests.promises import surfaces
from tests.promises.old_stack import (
    EXPORTS,
    LESSON,
    LISTINGS,
    STAGES,
    OldStack,
    published_by,
)
from tests.promises.surfaces import differences
from tests.promises.workload import WAYS, Tenant, furnish, read
from tests.support.clients import free_port
from tests.support.deployment import Deployment, eventually
from tests.support.keys import caller
from tests.support.maintenance import habitus, lose_the_database, settled, stop
from tests.support.story import Caused

once = pytest.mark.parametrize("today", WAYS[:1], indirect=True)


@pytest.fixture(scope="module")
def old(services, release, tmp_path_factory):
    with Deployment(services, tmp_path_factory.mktemp("old")) as deployment:
        yield OldStack(deployment, release)


@pytest.fixture(scope="module", params=WAYS)
def today(request, old, services, tmp_path_factory):
    """Today's server and worker, once they have caught up. Kafka and Redis are the old stack's."""
    with ExitStack() as stack:
        if request.param == "upgraded":
            deployment = old.deployment
            habitus(deployment, "migrate")
        else:
            deployment = stack.enter_context(Deployment(services, tmp_path_factory.mktemp("new")))
            lose_the_database(deployment)
            deployment.settings.topic_prefix = old.deployment.settings.topic_prefix
            habitus(deployment, "restore", old.backup)
        port = free_port()
        worker = deployment.start_worker(wait=False, HABITUS_WORKER_PORT=str(port))
        server = deployment.start_api()
        eventually(worker.is_ready)
        outputs = settled(deployment)
        wait([old.waiting], 30)
        old.server.terminate()
        old.busy.http = stack.enter_context(caller(server.url, old.keys["busy"]))
        yield SimpleNamespace(
            way=request.param,
            deployment=deployment,
            server=server,
            worker_port=port,
            outputs=Caused({}, [output for output in outputs if output["tenant"] == "busy"]),
            kept=stack.enter_context(caller(server.url, old.keys["kept"])),
            busy=old.busy,
        )
        server.terminate()
        stop(worker)


def only(outputs):
    """Delivery is at least once, so an answer may have come again, but only as the very same."""
    assert outputs and all(output == outputs[0] for output in outputs), outputs
    return outputs[0]


def test_the_release_left_something_behind_every_route(old):
    def has_content(answer):
        return answer["status"] == 200 and answer["body"].get("items", True)

    empty = [
        route
        for route, urls in old.addresses.items()
        if not any(has_content(old.reads[url]) for url in urls)
    ]
    assert empty == ["/v1/parked"]  # that takes an output of over 16 MiB


def test_every_route_reads_as_it_did(old, today):
    assert list(differences(old.reads, read(today.kept, old.addresses))) == []


def test_commands_list_what_they_listed(old, today):
    then, now = {}, {}
    for command in LISTINGS:
        then[command] = json.loads(old.printed[command])
        arguments = *command.split(), "--json"
        now[command] = habitus(today.deployment, *arguments, HABITUS_TENANT="kept").json
    assert all(then.values())
    assert list(differences(then, now)) == []


@pytest.mark.parametrize("user", STAGES)
def test_each_event_in_flight_has_one_answer(today, user):
    outputs = today.outputs
    assert only(outputs.of("rule-command", event_id=f"{user}-surveys"))["verdict"] == "skip"
    refusal = only(outputs.of("dead-letter", user_id=user))
    assert refusal["reason"] == "unknown_request"
    assert json.loads(refusal["original"])["id"] == f"{user}-errs"
    only(outputs.of("memory-changed", change="harvested", role_id="packer", context_id=user))
    only(outputs.of("memory-changed", change="quarantined", role_id=user))
    only(outputs.of("notification", kind="memory_quarantined", user_id=user))
    assert len(outputs.of("rule-command", event_id=f"{user}-answered")) == 1  # the repeat got none


@pytest.mark.parametrize("user", STAGES)
def test_each_event_in_flight_is_counted_once(today, user):
    busy = today.busy
    rules = {rule["id"]: rule for rule in busy.get(f"/v1/users/{user}/rules")["items"]}
    assert rules.pop("no-surveys")["applied_count"] == 2  # with the one from before
    assert rules.pop("edited")["version"] == 2
    (taught,) = rules.values()  # the repeat has not brought the deleted one back
    assert taught["status"] == "inactive"  # by the role's message

    (path,) = busy.get("/v1/roles/packer/memory/entries", actor_id=user)["items"]
    assert path["confidence_score"] == 1 / 2  # one success
    (lesson,) = busy.get(f"/v1/roles/{user}/memory/patterns")["items"]
    assert (lesson["key"], lesson["status"]) == (LESSON, "quarantined")


def test_decide_knows_a_rule_that_was_on_its_way_to_redis(today):
    command = today.busy.decide("cached", "poll", f"{today.way}-polls")
    assert (command["verdict"], command["rule_id"]) == ("skip", "no-polls")


def test_a_request_that_waited_through_the_upgrade_gets_its_answer(old, today):
    (command,) = old.waiting.result()
    assert command == only(today.outputs.of("rule-command", event_id="awaited"))
    assert command["verdict"] == "skip"


def test_the_worker_stands_by_what_the_old_server_answered(old, today):
    assert old.served["verdict"] == "skip"
    recorded = only(today.outputs.of("rule-command", event_id="served"))
    assert list(differences(old.served, recorded)) == []


def test_open_work_goes_on(today):
    busy, user = today.busy, today.way

    def released():
        return Caused({}, busy.publish()).released

    def answered(request_id, choice):
        busy.send("decision-made", user_id=user, request_id=request_id, choice=choice)
        return released()

    assert answered(f"{user}-asks", "continue") == {f"{user}-asks": "proceed"}
    assert answered(f"{user}-signs", "approve") == {f"{user}-signs": "approve"}
    assert busy.get(f"/v1/users/{user}/decisions")["items"] == []
    busy.completed("export", user_id=user, uow_id=f"{user}-holds")
    assert released()[f"{user}-waits"] == "proceed"

    busy.started("quote", user_id=user, data={"item": "oboe"})
    (cached,) = busy.publish()
    assert (cached["verdict"], cached["params"]) == ("use_cached", {"output": {"price": 7}})
    busy.send("utterance", user_id=user, uow_id=f"{user}-tidies", text="yes")
    (step,) = busy.publish()
    assert (step["action"], step["arguments"]) == ("delete_task", {"id": "t7"})


def test_the_worker_indexes_the_stored_conversations_unasked(today):
    def indexed():
        return today.deployment.read(lambda reader: profile_of(reader, "ada"), "kept").indexed

    assert eventually(indexed, 30) == 2


def test_conversations_are_recalled_and_the_erased_stay_erased(today):
    busy = today.busy
    recalled = busy.call("POST", "/v1/recall", {"user_id": "ada", "query": "oboe"})
    assert [memory["text"] for memory in recalled["memories"]] == ["I play the oboe."]
    busy.started("read", user_id="erin")
    assert [output["type"] for output in busy.publish()] == ["dead-letter"]


@once
def test_a_quarantine_follows_the_stored_lineage_and_a_release_undoes_an_old_one(today):
    def quarantined():
        patterns = today.busy.get("/v1/roles/buyer/memory/patterns", status="quarantined")
        return {pattern["key"] for pattern in patterns["items"]}

    assert quarantined() == {"fad", "craze"}
    today.busy.call("POST", "/v1/roles/buyer/memory/quarantine", {"key": "tax"})
    today.busy.call("POST", "/v1/roles/buyer/memory/release", {"key": "fad"})
    assert quarantined() == {"tax", "terms"}


def test_keys_sessions_and_limits_hold(old, today):
    def status(key, path):
        with caller(today.server.url, old.keys.get(key)) as http:
            return http.get(path).status_code

    allowed = {
        "engine": "/v1/users/ben/rules",
        "user": "/v1/users/ada/rules",
        "metrics": "/metrics",
    }
    assert {status(key, path) for key, path in allowed.items()} == {200}
    assert {status(key, "/v1/audit") for key in allowed} == {403}
    assert {status(key, "/v1/users/erin/rules") for key in ("revoked", "erased", None)} == {401}
    assert old.console.get(f"{today.server.url}/v1/users/ada/rules").status_code == 200
    assert today.kept.post("/v1/events", content=b" " * 500_001).status_code == 413


@once
@pytest.mark.parametrize("export", EXPORTS)
def test_an_exported_file_imports_whole(old, today, tmp_path, export):
    what, user = export.split()[0], f"heir{EXPORTS.index(export)}"
    file = tmp_path / ("exported.json" if "--json" in export else "exported.yaml")
    file.write_text(old.printed[export])
    habitus(today.deployment, what, "import", file, "--user", user)
    again = habitus(today.deployment, what, "export", "--user", user, "--json").json
    assert "tidy up" in file.read_text() or "50 €" in file.read_text()
    assert list(differences(yaml.safe_load(file.read_text()), again)) == []


def with_each_holder_told_once(answers):
    """That release sent a notification after each entry. Now one follows them all."""
    answer = answers[route := "POST /v1/roles/buyer/memory/quarantine"]
    changes = [one for one in answer["body"]["outputs"] if one["type"] != "notification"]
    told = {one["user_id"]: one for one in answer["body"]["outputs"] if one not in changes}
    return answers | {
        route: answer | {"body": answer["body"] | {"outputs": [*changes, *told.values()]}}
    }


def fields(value):
    """Its outline, since ids and times are those of another tenant and another moment."""
    if isinstance(value, dict):
        return {name: one if name == "status" else fields(one) for name, one in value.items()}
    return [fields(one) for one in value] if isinstance(value, list) else type(value).__name__


@once
def test_the_routes_that_furnished_the_old_stack_answer_as_they_did(old, today):
    creating = "keys", "create", "--scope", "admin", "--tenant", "new", "--json"
    with caller(today.server.url, habitus(today.deployment, *creating).json["key"]) as http:
        furnish(new := Tenant("new", http), old.release)
    then = with_each_holder_told_once(old.kept.answers)
    assert list(differences(fields(then), fields(new.answers))) == []


@once
@pytest.mark.parametrize(
    ("what", "example"),
    [
        ("openapi", "GET /v1/roles 200 application/json.items[] always has role_id"),
        ("asyncapi", "rule-commands rule-command.verdict may be 'use_cached'"),
        ("tools", "report_outcome arguments.status may be 'CANCELLED'"),
        ("metrics", "habitus_worker_verdicts_total by verdict"),
    ],
    ids=["routes", "topics", "tools", "metrics"],
)
def test_all_that_the_release_published_of_itself_still_holds(old, today, what, example):
    read_surface = getattr(surfaces, f"of_{what}")
    then = read_surface(old.surface[what])
    assert any(offer.endswith(example) for offer in then.offers)
    today.busy.decide("served", "survey", what)  # a label shows once something is counted under it
    now = published_by(today.server, today.worker_port, old.keys)[what]
    assert then.broken_by(read_surface(now)) == []


@once
def test_a_replay_of_the_releases_batches_goes_on_and_says_whose_they_are(old, today):
    verdict = habitus(today.deployment, "replay", "--verify", "--json", status=None).json
    assert verdict["checked"] and verdict["records"] > 1000
    (reason,) = verdict["reasons"]
    assert f"applied by release {old.release.version}," in reason
    # Today's code keeps other notes of a run, but it arrives at what was learned.
    assert not {one["kind"] for one in verdict["differences"]} & {"rule", "entry", "procedure"}


@once
def test_a_replay_from_the_releases_backup_is_exact(old, today):
    arguments = "replay", "--verify", "--snapshot", old.backup, "--json"
    verdict = habitus(today.deployment, *arguments).json
    assert verdict["records"] and (verdict["differences"], verdict["reasons"]) == ([], [])
