"""`habitus serve` and the commands on a file. The imported tests are the stack's own."""

# ruff: noqa: F401

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import typer

from habitus.cli import main
from habitus.client import Habitus
from habitus.storage.postgres.connection import NAMED as POSTGRES_NAMED
from habitus.storage.sql import read_queries
from habitus.storage.sqlite.queries import NAMED
from tests.integration.test_client_deciding_live import (
    test_a_change_is_announced_to_a_poll_that_waits,
    test_a_false_verdict_over_http_is_recorded_as_such,
    test_a_poll_ends_for_its_own_users_change_alone,
    test_a_promotion_and_shadow_mode_reach_the_client,
    test_with_habitus_stopped_a_stop_still_stops_and_afterwards_the_counts_are_right,
)
from tests.integration.test_client_live import (
    test_a_long_poll_gives_each_further_command,
    test_a_long_poll_says_when_no_command_will_come,
)
from tests.integration.test_console_http import (
    test_every_page_of_a_new_tenant_shows_under_a_strict_policy,
    test_the_latest_commands_and_dead_letters_are_the_callers_own,
)
from tests.integration.test_dead_letters import (
    test_a_correction_stays_in_its_tenant,
    test_a_letter_is_found_behind_a_flood_of_another_tenants,
    test_an_event_is_applied_once_however_often_it_is_sent,
    test_an_event_too_long_for_its_letter_is_sent_whole_from_kafka,
    test_filters,
    test_the_commands,
)
from tests.integration.test_dependencies import (
    test_a_plugin_of_any_name_is_paused_resumed_and_audited,
    test_an_outage_is_listed_with_its_history_and_its_metrics,
    test_the_commands_list_show_pause_and_resume,
    test_the_troubled_have_series_first_and_tenants_take_turns,
)
from tests.integration.test_guard_insight import test_a_guard_is_listed_tried_dismissed_and_applied
from tests.integration.test_http import (
    test_a_binary_cloud_event_is_an_event,
    test_a_list_is_accepted_and_its_bad_events_are_named,
    test_an_id_always_gets_its_first_command_and_is_recorded_once,
)
from tests.integration.test_mcp import test_a_model_does_a_task_and_finds_its_lessons_the_next_time
from tests.integration.test_nightly_http import (
    test_feedback_becomes_a_playbook_that_changes_recall_until_it_is_rolled_back,
)
from tests.integration.test_procedures import test_routes_install_share_discover_and_advise
from tests.integration.test_rules_commands import (
    habitus,
    test_an_approval_is_backtested_answered_for_good_and_explained,
    test_rules_are_imported_changed_rolled_back_and_exported,
)
from tests.integration.test_rules_http import (
    test_a_backtest_reads_this_users_events_and_changes_nothing,
    test_an_event_is_explained_by_a_rule_that_has_since_been_deleted,
    test_an_import_saves_all_or_nothing_and_listings_page,
)
from tests.support.deployment import as_lines, eventually
from tests.support.fuzzing import RULE, furnishing
from tests.support.keys import caller, signed_in

WITH_NO_FILE = {
    "chat",
    "demo",
    "repartition",
    "schemas",
    "simulate",
    "up",
    "down",
    "status",
    "move",
}


def test_both_stores_know_the_same_queries():
    assert NAMED.keys() == POSTGRES_NAMED.keys()


def test_a_server_is_ready_has_no_lag_and_counts_its_work(live):
    live.started("pay")
    live.play(live.events[0], refusable=False)
    live.send("step-started", refusable=True)
    assert live.http.get("/readyz").json() == {"status": "ok", "database": "ok"}
    assert live.http.get("/v1/lag").json()["total"] == 0
    metrics = live.http.get("/metrics").text
    assert 'habitus_service_up{service="database"} 1.0' in metrics
    assert 'verdict="proceed"' in metrics


def test_a_question_of_one_process_is_answered_in_the_console_of_another(live):
    own = Habitus("ada", database=live.deployment.path, tenant=live.tenant, patience_seconds=60)
    with own, ThreadPoolExecutor() as pool:
        waiting = pool.submit(own.step("bank", "refund", approval=True)(lambda: "paid"))
        (question,) = eventually(lambda: live.http.get("/v1/users/ada/decisions").json()["items"])
        assert question["request_id"] in live.http.get("/").text and not waiting.done()
        live.http.post(
            f"/v1/users/ada/decisions/{question['request_id']}", json={"choice": "approve"}
        )
        assert waiting.result() == "paid"


def test_keys_sign_in_limits_and_the_audit_trail(deployment, command):
    def run(*arguments):
        return json.loads(command(deployment, *arguments, "--json").out)

    key = run("keys", "create", "--scope=user", "--user=ada", "--expires=1d")
    command(deployment, "limits", "set", "--request-bytes=8192")
    url, rules = deployment.start_api().url, "/v1/users/ada/rules"
    ada, browser = caller(url, key["key"]), signed_in(url, key["key"])
    assert caller(url).get(rules).status_code == 401
    assert ada.get("/v1/users/bo/rules").status_code == 403
    assert browser.post(rules, json=RULE).is_success
    assert ada.post("/v1/decide", content=b" " * 9000).status_code == 413

    command(deployment, "keys", "revoke", key["id"])
    eventually(lambda: ada.get(rules).status_code == browser.get(rules).status_code == 401, 20)
    assert [(change["action"], change["via"]) for change in reversed(run("audit"))] == [
        ("key-created", "cli"),
        ("limits-set", "cli"),
        ("signed-in", "console"),
        ("rule-saved", "console"),
        ("key-revoked", "cli"),
    ]


def test_every_command_that_has_a_store_takes_a_file():
    def lacking(name, command):
        inner = getattr(command, "commands", {})
        runs = not inner or command.invoke_without_command
        if runs and not any("--database" in one.opts for one in command.params):
            yield name
        for named in inner.items():
            yield from lacking(*named)

    assert set(lacking("", typer.main.get_command(main.build()))) <= WITH_NO_FILE


def test_the_commands_work_on_the_file_that_the_option_names(tmp_path, capfd, monkeypatch):
    def run(line):
        status = main.run([*line.split(), "--database", "own.db"])
        printed = capfd.readouterr()
        assert status == 0, (line, printed.err)
        return printed.out + printed.err

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HABITUS_DATABASE", "overruled.db")
    (tmp_path / "events.jsonl").write_bytes(as_lines(furnishing()))
    rows = "".join(f"1,{step},2025-01-01,bo,packer\n" for step in ("pack", "ship"))
    (tmp_path / "log.csv").write_text(f"case,step,time,actor,role\n{rows}")
    said = {
        "migrate": "Created own.db",
        "publish events.jsonl --wait": '"rule-command"',
        "learn log.csv --publish": "Publishing 3 events",
        "tail rule-commands --from-beginning --no-follow": '"ask"',
        "rules list": "retry",
        "decisions": "approval",
        "decisions answer approval approve": "approve",
        "explain empty": "ask",
        "memory roles": "packer",
        "memory list buyer": "tax",
        "procedures list --user ada": "tidy",
        "playbook show ada": "Prefer recent turns",
        "playbook digest ada --date 2026-03-02": "dog",
        "dead-letters parked --json": "[]",
        "keys create --scope admin": "hab_",
        "keys list": "active",
        "limits set --rate 5": "Servers follow",
        "limits list": "5",
        "erase bo --yes": "Erased bo",
        "audit": "user-erased",
    }
    for line, words in said.items():
        assert words in run(line), line
    assert [path.name for path in tmp_path.glob("*.db*")] == ["own.db"]
