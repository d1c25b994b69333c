"""Memory through its routes and commands, on a real worker."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from habitus.memory.values import digest
from habitus.schemas.partitions import partition_of
from tests.support.deployment import Live
from tests.support.memory_story import TEAM, MemoryEvents, holders, keys, notes
from tests.support.story import Caused

MEMORY = "/v1/roles/buyer/memory"
RULE = "rule:inbox_list:mails"


class LiveMemory(MemoryEvents, Live):
    def call(self, method, url, body=None, expect=200, **params):
        response = self.http.request(method, url, json=body, params=params)
        assert response.status_code == expect, response.text
        return response.json()

    def get(self, url, **options):
        return self.call("GET", url, **options)

    def post(self, url, body=None, **options):
        return Caused({}, self.call("POST", url, body, **options)["outputs"])

    def memory(self, *arguments, **options):
        return self.command("memory", *arguments, **options)


@pytest.fixture
def story(live):
    with LiveMemory(live.deployment, live.tenant) as story:
        story.now = datetime.now(UTC) - timedelta(hours=1)  # routes and commands act now
        yield story


def promote(story, **values):
    for actor in TEAM:
        story.teach(actor, **values)


def test_routes_show_a_roles_memory_a_page_at_a_time(story):
    promote(story, tax="Y")
    story.teach("fay", used=["tax"], terms=30)
    assert list(story.get(MEMORY)["memory"]) == ["tax"]
    assert list(story.get(MEMORY, actor_id="fay")["memory"]) == ["tax", "terms"]
    assert story.get("/v1/roles")["items"][0]["personal_entries"] == 6

    first = story.get(f"{MEMORY}/entries", limit=4)
    rest = story.get(f"{MEMORY}/entries", limit=4, offset=first["next_offset"])
    assert holders(first["items"] + rest["items"]) == ["GLOBAL", *TEAM, "fay"]
    assert rest["next_offset"] is None
    assert holders(story.get(f"{MEMORY}/entries", blueprint=True)["items"]) == ["GLOBAL"]
    (learning,) = story.get(f"{MEMORY}/patterns", status="learning")["items"]
    assert (learning["progress"], learning["derived_from"][0]["key"]) == (0.2, "tax")
    shown = story.deployment.sql(
        "SELECT context_type, value, confidence_score FROM workflow_role_attributes "
        "WHERE tenant = $1 AND context_id = 'GLOBAL'",
        story.tenant,
    )
    assert shown == [("GLOBAL", '"Y"', 5 / 6)]


def test_a_quarantine_takes_what_was_previewed_and_a_release_gives_it_back(story):
    for user in TEAM:
        story.teach_rule(user)
    insight = {"key": "habit", "value": 1, "role_id": "audit/EU"}
    story.work("ada", used_memory=[RULE], insights=[insight])

    preview = story.get(f"{MEMORY}/explanation", key=RULE)["quarantine_would_take"]
    done = story.post(f"{MEMORY}/quarantine", {"key": RULE})
    assert keys(preview["entries"]) == keys(done.changes("quarantined")) == ["habit", *[RULE] * 6]
    assert [rule["user_id"] for rule in preview["rules"]] == TEAM
    assert story.empty(user_id="ben", role_id="buyer").verdict == "ask"
    (derived,) = story.get("/v1/roles/audit%2FEU/memory/patterns", status="quarantined")["items"]
    assert derived["quarantine"]["through"] == [{"role_id": "buyer", "key": RULE}]

    assert len(story.post(f"{MEMORY}/release", {"key": RULE}).changes("released")) == 7
    assert story.empty(user_id="newcomer", role_id="buyer").verdict == "proceed"


def test_a_route_and_a_command_each_release_one_value(story):
    for actor in ("ada", "ben", "cleo"):
        story.teach(actor, vendor=actor)
        story.teach(actor, used=["vendor"], terms=actor)
    assert f"derived from vendor (digest {digest('ben')})" in (
        story.memory("explain", "buyer", "terms").stdout
    )
    story.post(f"{MEMORY}/quarantine", {"key": "vendor"})

    done = story.post(f"{MEMORY}/release", {"key": "vendor", "digest": digest("ada")})
    assert holders(done.changes("released")) == ["ada", "ada"]
    told = story.memory("release", "buyer", "vendor", "--digest", digest("ben")).stdout
    assert (told.count("released"), told.count('"ben"')) == (2, 2)
    story.call("POST", f"{MEMORY}/release", {"key": "vendor", "digest": "0"}, expect=404)
    left = story.get(f"{MEMORY}/patterns", status="quarantined")["items"]
    assert [pattern["value"] for pattern in left] == ["cleo", "cleo"]


def test_a_flag_finds_the_user_of_a_uow_unless_several_have_its_id(story):
    story.end("a/1", role_id="buyer", insights=notes(tip=1))
    assert keys(story.post("/v1/uows/a%2F1/flag").changes("quarantined")) == ["tip"]
    story.end("a/1", user_id="ben", role_id="buyer", insights=notes(other=1))
    assert "user_id" in story.call("POST", "/v1/uows/a%2F1/flag", expect=422)["detail"]
    flagged = story.post("/v1/uows/a%2F1/flag", user_id="ben")
    assert keys(flagged.changes("quarantined")) == ["other"]


def test_scratch_notes_are_open_to_the_actor_who_checked_out_until_the_end(story):
    story.teach("bot", tip=1)
    url, who = "/v1/uows/u/scratch", {"user_id": "ada", "role_id": "buyer", "actor_id": "bot"}
    story.get(url, actor_id="bot", expect=404)
    assert list(story.call("POST", "/v1/uows/u/checkout", who)["memory"]) == ["tip"]

    story.call("PATCH", url, {"total": 7, "draft": "x"}, actor_id="bot")
    assert story.call("PATCH", url, {"draft": None}, actor_id="bot")["notes"] == {"total": 7}
    story.call("PATCH", url, {"total": "x" * 70_000}, actor_id="bot", expect=413)
    story.call("PATCH", url, {"total": 8}, actor_id="ben", expect=403)
    story.get(url, actor_id="ben", expect=403)
    story.get(f"{url}/archive", expect=404)
    assert story.get(url, actor_id="bot")["notes"] == {"total": 7}

    story.end("u")
    story.get(url, actor_id="bot", expect=404)
    assert story.get(f"{url}/archive")["notes"] == {"total": 7}
    assert json.loads(story.memory("notes", "u").stdout)["notes"] == {"total": 7}


def test_the_archive_is_listed_and_restored(story):
    story.teach("ada", tip=1, other=2)
    story.days_pass(91)
    assert keys(story.get(f"{MEMORY}/archive", actor_id="ada")["items"]) == ["other", "tip"]
    assert story.post(f"{MEMORY}/restore", {"key": "tip", "actor_id": "ada"}).changes("restored")
    assert "archived  other = 2" in story.memory("archive", "buyer").stdout
    assert "restored" in story.memory("restore", "buyer", "other", "--actor", "ada").stdout
    assert list(story.get(MEMORY, actor_id="ada")["memory"]) == ["other", "tip"]


def test_commands_show_flag_explain_and_release(story):
    promote(story, tax="Y")
    story.teach("fay", used=["tax"], **{"terms\x1b[2J": 30})
    done = story.work("gus", used_memory=["tax"])
    assert 'GLOBAL  0.83        tax = "Y"' in story.memory("show", "buyer").stdout
    told = story.memory("explain", "buyer", "tax").stdout
    assert "taught by eve" in told and "1 entry of terms\ufffd[2J in buyer (derived)" in told

    assert story.memory("flag", done.event["uow_id"]).stdout.count("quarantined") == 7
    page = story.memory("patterns", "buyer", "--status", "quarantined", "--limit", 1, "--json")
    assert json.loads(page.stdout)[0]["quarantine"]["uow_id"] == done.event["uow_id"]
    assert "--offset 1" in page.stderr
    assert story.memory("release", "buyer", "tax").stdout.count("released") == 7
    assert story.memory("quarantine", "buyer", "nothing", status=2).stderr == (
        "habitus: key: this role remembers no such key\n"
    )


def test_a_promotion_waits_for_approval_when_the_workers_are_set_to(deployment):
    deployment.start_api()
    deployment.start_worker(HABITUS_PROMOTION_NEEDS_APPROVAL="true")
    with LiveMemory(deployment, "default") as story:
        promote(story, good=1, bad=1)
        assert keys(story.get(f"{MEMORY}/patterns", status="pending")["items"]) == ["bad", "good"]
        story.post(f"{MEMORY}/reject", {"key": "bad"})
        story.post(f"{MEMORY}/approve", {"key": "good"})
        assert list(story.get(MEMORY)["memory"]) == ["good"]
        assert "promoted" in story.memory("approve", "buyer", "bad").stdout


@pytest.mark.parametrize(
    ("method", "url", "body", "status"),
    [
        ("GET", f"{MEMORY}/entries?limit={10**30}", None, 422),
        ("GET", f"{MEMORY}/archive?offset={10**30}", None, 422),
        ("GET", f"{MEMORY}/entries?actor_id=ada&blueprint=true", None, 422),
        ("GET", f"{MEMORY}?actor_id=", None, 422),
        ("GET", f"{MEMORY}/explanation?key=%00", None, 400),
        ("GET", f"{MEMORY}/explanation?key=%ff", None, 404),
        ("GET", f"/v1/roles/{'r' * 256}/memory", None, 422),
        ("GET", "/v1/roles//memory", None, 404),
        ("POST", f"{MEMORY}/release", '{"key": "\\ud800"}', 422),
        ("POST", f"{MEMORY}/release", '{"key": "\\u0000"}', 404),
        ("POST", f"{MEMORY}/restore", '{"key": ""}', 422),
        ("POST", f"{MEMORY}/approve", "{", 400),
        ("POST", "/v1/uows/u/flag", None, 404),
        ("POST", "/v1/uows/u/checkout", '{"user_id": "a", "role_id": "r", "limit": 1e30}', 422),
        ("GET", "/v1/uows/u/scratch", None, 422),
        ("PATCH", "/v1/uows/u/scratch?actor_id=a", "[1]", 400),
        ("PATCH", "/v1/uows/u/scratch?actor_id=a", '{"a": NaN}', 400),
        ("PATCH", "/v1/uows/u/scratch?actor_id=a", "[" * 5000, 413),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_bad_input_gets_a_problem_that_names_its_cause(live, method, url, body, status):
    headers = {"Content-Type": "application/json"}
    response = live.http.request(method, url, content=body, headers=headers)
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["detail"]


def test_a_once_answer_lapses_also_if_an_earlier_release_stored_it(live):
    sql, rows = live.deployment.sql, "FROM state WHERE kind = 'spared' AND tenant = $1"
    lane = f"user/{partition_of('zed', live.deployment.settings.partitions)}"
    earlier = "INSERT INTO state VALUES ($1, 'spared', 'zed', '', $2, $3, NULL, $4)"
    sql(earlier, live.tenant, key := "rule:a:mails", lane, f'{{"key":"{key}"}}')
    live.answer(live.empty(), "once")
    for days, left in (200, ["ada", "zed"]), (200, ["zed"]), (200, []):
        live.later(days=days)
        live.tick()
        assert [owner for (owner,) in sql(f"SELECT owner {rows} ORDER BY 1", live.tenant)] == left
