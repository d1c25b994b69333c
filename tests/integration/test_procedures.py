"""Procedures through the routes, the command, Kafka and a real worker."""

import json
from urllib.parse import quote

import pytest

from habitus.cli.main import run
from habitus.engine.publishing import Outgoing
from habitus.memory.procedures import queries
from habitus.streams.publisher import KafkaPublisher
from tests.support.deployment import eventually
from tests.support.story import Events
from tests.support.talk import call, each, execute, written

ADA = "/v1/users/ada"


def say(live, text, **fields):
    return live.send("utterance", uow_id="chat", text=text, **fields).one("procedure-step")


def items(live, path, **params):
    response = live.http.get(path, params=params)
    assert response.status_code == 200, response.text
    return response.json()["items"]


@pytest.fixture
def habitus(live, monkeypatch, capfd):
    """`habitus procedures` in this process, which spares each call the start of Python."""
    for name, value in live.deployment.environment(HABITUS_TENANT=live.tenant).items():
        monkeypatch.setenv(name, value)

    def command(*arguments, user="ada", status=0):
        ended = run(["procedures", *map(str, arguments), *(["--user", user] if user else [])])
        printed = capfd.readouterr()
        assert ended == status, printed.err
        return printed.out + printed.err

    return command


def test_a_procedure_is_saved_run_read_and_deleted_whatever_its_name(live):
    user, name = "/v1/users/org%2Fada", "a/b ü?"
    url = f"{user}/procedures/{quote(name, safe='')}"
    procedure = written(name, "delete_all", trigger="wipe", examples=["erase"])
    saved = live.http.put(url, json=procedure).json()
    assert (saved["change"], saved["warnings"][0]["kind"]) == ("created", "example_missed")
    assert say(live, "wipe", user_id="org/ada")["status"] == "confirm"
    assert [one["status"] for one in items(live, f"{user}/procedure-runs")] == ["confirm"]
    assert live.http.get(url).json()["times_used"] == 1
    assert live.http.delete(url).status_code == 204
    assert live.http.get(url).status_code == live.http.delete(url).status_code == 404


def test_an_import_saves_all_or_nothing_and_listings_page(live):
    cycle = [written("zz", "x"), written("aa", execute("bb")), written("bb", execute("aa"))]
    refused = live.http.post(f"{ADA}/procedures", json=cycle)
    assert (refused.status_code, refused.json()["reason"]) == (422, "invalid_procedure")
    assert items(live, f"{ADA}/procedures") == []
    saved = live.http.post(f"{ADA}/procedures", json=[cycle[1], written("bb", "x")]).json()
    assert [(one["name"], one["warnings"]) for one in saved] == [("bb", []), ("aa", [])]
    assert live.http.get(f"{ADA}/procedures?limit=1").json()["next_offset"] == 1
    assert [one["name"] for one in items(live, f"{ADA}/procedures", offset=1)] == ["bb"]


@pytest.mark.parametrize(
    "value", ['"\\ud800\\u0000"', "9" * 400, "NaN", "1e999", "[" * 300 + "]" * 300, "null"]
)
def test_no_body_makes_a_route_fail(live, value):
    procedure = json.dumps(written("p", {"action": "x", "parameters": {"a": "?"}}))
    bodies = {
        "procedures": procedure.replace('"?"', value),
        "procedures?as=list": f"[{procedure}]".replace('"?"', value),
        "procedure-installs": f'{{"template": "status-report", "params": {{"\\ud800": {value}}}}}',
        "procedure-proposals/x/accept": f'{{"name": {value}}}',
        "catalogue/vote": f'{{"name": "p", "vote": {value}}}',
        "catalogue/clone": f'{{"name": {value}}}',
    }
    for path, body in bodies.items():
        headers = {"content-type": "application/json"}
        response = live.http.post(f"{ADA}/{path}", content=body, headers=headers)
        assert response.status_code < 500, (path, response.text)


def test_routes_install_share_discover_and_advise(live):
    assert "status-report" in [one["id"] for one in items(live, "/v1/procedure-templates")]
    install = {"template": "status-report", "params": {"summarize_above": 1}}
    assert live.http.post(f"{ADA}/procedure-installs", json=install).status_code == 200
    assert "in use" in live.http.post(f"{ADA}/procedure-installs", json=install).json()["detail"]

    named, ben = {"name": "Status Report"}, "/v1/users/ben"
    assert live.http.post(f"{ADA}/catalogue/publish", json=named).json()["author"] == "ada"
    assert live.http.post(f"{ben}/catalogue/vote", json=named).json()["votes"] == 1
    assert len(items(live, "/v1/catalogue", q="open tasks", category="reporting")) == 1
    live.http.post(f"{ADA}/catalogue/clone", json=named | {"own_name": "Copy"})
    assert [one["kind"] for one in items(live, f"{ADA}/procedure-advice")] == ["merge"]
    assert live.http.post(f"{ben}/catalogue/withdraw", json=named).status_code == 422
    assert live.http.post(f"{ADA}/catalogue/withdraw", json=named).status_code == 204

    for _ in range(3):
        live.work("ada", "fetch", "file", role_id=None)
    [proposal] = items(live, f"{ADA}/procedure-proposals")
    assert (proposal["trial"]["right"], proposal["trial"]["commonest_right"]) == (1, 0)
    live.http.post(f"{ADA}/procedure-proposals/{proposal['id']}/accept").raise_for_status()
    say(live, "When I say f/f, fetch and file")
    assert say(live, "f/f")["action"] == "fetch"
    assert live.http.delete(f"{ADA}/shortcuts/f%2Ff").status_code == 204
    assert items(live, f"{ADA}/shortcuts") == []


def test_the_command_installs_exports_imports_and_shares(live, habitus, tmp_path):
    assert "not saved yet" in habitus("install", "weekly-review")
    habitus("install", "status-report", "--set", "summarize_above=2")
    assert "step_1.task_count > 2" in habitus("show", "Status Report")
    (tmp_path / "mine.yaml").write_text(habitus("export", "Weekly Review"))
    assert "created Status Report" in habitus("import", tmp_path / "mine.yaml", user="ben")
    assert habitus("export", "--json") == habitus("export", "--json", user="ben")

    habitus("publish", "Status Report")
    habitus("vote", "Status Report", "--value", "-1", user="ben")
    assert json.loads(habitus("search", "report", "--json", user=None))[0]["votes"] == -1
    assert "in use" in habitus("clone", "Status Report", user="ben", status=2)
    habitus("clone", "Status Report", "--name", "Mine", user="ben")
    assert "merge" in habitus("advice", user="ben")
    habitus("withdraw", "Status Report")
    habitus("delete", "Weekly Review")
    assert "Weekly" not in habitus("list") and "Status Report" in habitus("list")


def test_the_command_discovers_and_lists_runs_and_shortcuts(live, habitus):
    for _ in range(3):
        live.work("ada", "fetch", "file", role_id=None)
    proposal_id, figures = habitus("discover").splitlines()[1].split(maxsplit=1)
    assert "1 of 1   0 of 1" in figures
    habitus("accept", proposal_id, "--name", "Filing", "--trigger", "paperwork")
    say(live, "When I say pw, do the paperwork")
    assert say(live, "pw")["procedure"] == "Filing"
    assert "fetch" in habitus("runs") and "do the paperwork" in habitus("shortcuts")
    habitus("forget", "PW")
    assert "no shortcut" in habitus("forget", "PW", status=2)


def test_a_run_survives_kills_of_the_worker_and_no_call_gets_two_ids(deployment):
    def restart(worker):
        worker.kill()
        worker.wait()
        return deployment.start_worker(HABITUS_WORKER_ID="one")

    def send(told, wait=True):
        events = [Outgoing.of(json.dumps(one.event).encode()) for one in told]
        how = KafkaPublisher.apply if wait else KafkaPublisher.send
        deployment.connected(lambda session: how(session.backend.publisher, events))

    def waiting():
        return deployment.read(lambda reader: queries.runs(reader, "ada"))

    worker, story = deployment.start_worker(HABITUS_WORKER_ID="one"), Events()
    procedure = written("purge", call("find", "ids"), each("step_1.ids", "delete_task"))
    ids, chat = list(range(60)), {"uow_id": "chat"}
    opening = [
        story.send("procedure-saved", procedure=procedure),
        story.send("utterance", text="purge", **chat),
        story.completed("step_1", data={"ids": ids}, **chat),
    ]
    send(opening)
    assert [(one["status"], one["choices"]) for one in waiting()] == [("confirm", ids)]

    worker = restart(worker)
    yes = story.send("utterance", text="yes", **chat)
    results = [story.completed(f"step_2.{n + 1}", **chat) for n in ids]
    # A host that lost its place sends everything again, and the worker dies amid the loop too.
    send([*opening, yes, *results[:30]], wait=False)
    eventually(lambda: waiting()[0]["status"] == "call")
    restart(worker)
    send([yes, *results])

    steps = {step["id"]: step for step in deployment.outputs("replies")}.values()
    calls = [step["step_id"] for step in steps if step["status"] == "call"]
    assert calls == ["step_1", *(f"step_2.{n + 1}" for n in ids)]
    assert [step["status"] for step in steps if step["status"] != "call"] == ["confirm", "done"]
    assert waiting() == []
