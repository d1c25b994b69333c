import json
import time

from habitus.service.access import audit, keys
from habitus.service.erasure import named_in_tables
from tests.support.deployment import eventually
from tests.support.fuzzing import RULE
from tests.support.keys import caller, signed_in

RULES = "/v1/users/ada/rules"
DELETION = {"user_id": "ada", "rule_id": "retry"}


def steps(count):
    step = {"type": "step-started", "user_id": "ada", "uow_id": "run", "step": {"id": "pay"}}
    return [step | {"id": str(number)} for number in range(count)]


def test_a_tenants_limits_count_events_and_hold_across_servers(locked, acme, rival, command):
    key = acme.key("engine")
    flags = "--rate=0.001", "--burst=40", "--request-bytes=8192", f"--tenant={acme.name}"
    command(locked, "limits", "set", *flags)
    process = locked.start_api()
    locked.api_url = acme.url
    one, other = caller(acme.url, key), caller(process.url, key)
    for server in (one, other):
        eventually(lambda s=server: s.post("/v1/events", json=steps(41)).status_code == 413)
    assert "8192 bytes" in one.post("/v1/decide", content=b" " * 9000).json()["detail"]
    assert one.post("/v1/decide", content=iter([b" " * 5000] * 2)).status_code == 413

    time.sleep(1)  # for each server to note where the shared count stands
    assert one.post("/v1/events", json=steps(25)).status_code == 202
    refused = one.post("/v1/events", json=steps(25))
    assert refused.status_code == 429 and int(refused.headers["retry-after"]) > 1000
    time.sleep(2)  # not a poll: by its own count alone, the other would take the first try
    assert other.post("/v1/events", json=steps(25)).status_code == 429
    assert rival.admin.post("/v1/events", json=steps(100)).status_code == 202
    process.terminate()

    command(locked, "limits", "reset", f"--tenant={acme.name}")
    eventually(lambda: one.post("/v1/events", json=steps(100)).status_code == 202)
    assert acme.trail("action", "target") == [
        ("limits-set", "rate=0.001 burst=40 request_bytes=8192"),
        ("limits-reset", ""),
    ]


def test_changes_by_every_way_in_are_listed_with_who_made_them(locked, acme, rival, command):
    key = acme.key("user", "ada")
    ada, browser = caller(acme.url, key), signed_in(acme.url, key)
    made = ada.post(RULES, json=RULE | {"id": None, "description": "private words"}).json()["id"]
    browser.patch(f"{RULES}/{made}", json={"status": "inactive"})
    ada.delete(f"{RULES}/none")
    ada.put("/v1/shadow-mode", json={"enabled": True})
    ada.post("/v1/users/ada/rulebook", json=[RULE])
    ada.post("/v1/events", json=[*steps(3), {"id": "d", "type": "rule-deleted", **DELETION}])
    command(locked, "rules", "delete", made, "--user=ada", f"--tenant={acme.name}")

    assert acme.trail("action", "target", "via", "outcome") == [
        ("signed-in", "", "console", "applied"),
        ("rule-saved", f"rule_id={made}", "http", "applied"),
        ("rule-edited", f"rule_id={made}", "console", "applied"),
        ("rule-deleted", "rule_id=none", "http", "refused"),
        ("PUT /v1/shadow-mode", "", "http", "denied"),
        ("rule-saved", "rule_id=retry", "http", "applied"),
        ("rule-deleted", "rule_id=retry", "http", "accepted"),
        ("rule-deleted", f"rule_id={made}", "cli", "applied"),
    ]
    assert acme.trail("scope", actor=f"key:{keys.id_in(key)}", since="1h") == [("user",)] * 7
    rival.admin.post("/v1/decide", json={"id": "d", "type": "rule-deleted", **DELETION})
    assert rival.trail("action", "outcome") == [("rule-deleted", "refused")]
    listed = command(locked, "audit", "--json", "--action=rule-saved", f"--tenant={acme.name}").out
    assert len(json.loads(listed)) == 2 and "private words" not in listed

    aging = "UPDATE audit SET time = time - interval '366 days' WHERE tenant = $1 AND via <> 'cli'"
    locked.sql(aging, acme.name)
    locked.connected(lambda session: audit.prune(session.backend.store.database, 365))
    assert acme.trail("via") == [("cli",)]


def test_erasure_ends_a_users_keys_and_takes_the_name_out_of_the_trail(locked, acme):
    key = acme.key("user", "zelda", name="zelda's laptop")
    zelda, browser = caller(acme.url, key), signed_in(acme.url, key)
    bo, as_actor = (
        acme.caller("user", "bo", actors=["bot", "zelda"]),
        "/v1/roles/r/memory?actor_id=",
    )
    assert bo.get(f"{as_actor}zelda").is_success
    named = locked.connected(lambda s: named_in_tables(s.backend.store.database, acme.name))
    assert named.keys() == {"zelda", "bo", "bot"}
    zelda.put("/v1/users/zelda/rules/zeldas", json=RULE | {"id": None})
    bo.post("/v1/users/bo/rules", json=RULE)
    assert zelda.delete("/v1/users/zelda").is_success
    assert browser.get("/v1/catalogue").status_code == 401
    eventually(lambda: zelda.get("/v1/catalogue").status_code == 401, 20)
    eventually(lambda: bo.get(f"{as_actor}zelda").status_code == 403, 20)
    rows = locked.sql("SELECT k::text FROM api_keys k UNION SELECT a::text FROM audit a")
    assert "zelda" not in str(rows) and bo.get(f"{as_actor}bot").is_success
    assert acme.trail("action", "user_id", "target")[1:] == [
        ("rule-saved", None, "(erased)"),
        ("rule-saved", "bo", "rule_id=retry"),
        ("user-erased", None, "(erased)"),
    ]
