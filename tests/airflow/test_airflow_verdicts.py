"""Rules on a real Airflow, whose DAGs do not mention habitus."""

import json
import threading
from datetime import datetime

from examples.engines.airflow_cluster import until
from tests.airflow.airflow_stage import Fails
from tests.support.guard_rules import TENANT, guard
from tests.support.rules import on_step, where, written

FIRST_TRY = ("success", 1)


def test_retries_are_rescheduled_and_repeat_no_write(stage, habitus, vendor):
    habitus.save(
        *(
            written(name, "auto_retry", on_step(f"{name}_*"), "retry", max_attempts=2, backoff_ms=1)
            for name in ("mail", "post")
        )
    )
    vendor.expect(
        mail_late=[Fails(429, retry_after=16), "sent"],
        mail_own=[Fails(503, retry_after=16), "sent"],
        mail_dead=[Fails(503)],
        mail_final=[Fails(503), "sent"],
        post_lost=[Fails(503), "sent"],
        post_refused=[Fails(429), "sent"],
    )
    run = stage.airflow.trigger("retried")
    assert stage.airflow.outcome(run) == "failed"
    assert stage.tasks(run) == {
        "mail_late": FIRST_TRY,
        "mail_own": ("success", 2),
        "mail_dead": ("failed", 1),
        "mail_final": ("failed", 1),
        "post_lost": ("failed", 1),
        "post_refused": FIRST_TRY,
    }
    again = {"mail_late": 2, "mail_own": 2, "mail_dead": 3, "post_refused": 2}
    assert vendor.counts() == again | {"mail_final": 1, "policy": 1, "post_lost": 1}
    assert min(vendor.gap("mail_late"), vendor.gap("mail_own")) >= 16
    assert (stage.reschedules(run, "mail_late"), stage.reschedules(run, "mail_own")) == (1, 0)
    assert habitus.steps(run)["mail_late"] == ["started", "429", "started", "completed"]
    assert habitus.endings(run) == ["FAILED"]


def test_a_guard_holds_each_mapped_task_apart_and_through_an_outage(stage, habitus, vendor):
    large = on_step("bank_pay", data_pattern=where("amount", ">", 1000))
    habitus.save(guard("large", large, approvers=["bo"], show=["amount"]))
    run = stage.airflow.trigger("payments")
    until(lambda: len(habitus.questions()) == 2)
    stage.until_state(run, "europe.bank_pay[0]", "success")
    stage.until_state(run, "europe.bank_pay[1]", "up_for_reschedule")
    stage.until_state(run, "europe.bank_pay[2]", "up_for_reschedule")
    habitus.stop()
    stage.until_back(run, "europe.bank_pay")
    habitus.start()
    assert vendor.counts() == {"paying": 1, "pay/50": 1}

    for question in habitus.questions():
        choice = "approve" if "5000" in json.dumps(question["shown"]) else "reject"
        habitus.answer(question, choice, by="bo")
    assert stage.airflow.outcome(run) == "failed"
    assert list(stage.tasks(run).values()) == [FIRST_TRY, FIRST_TRY, ("failed", 1)]
    assert vendor.counts() == {"paying": 2, "pay/50": 1, "pay/5000": 1}
    assert habitus.endings(run) == ["CANCELLED"]
    assert sorted(habitus.steps(run)["bank_pay"]) == 2 * ["completed"] + 3 * ["started"]
    sent = json.dumps(habitus.log(run))
    assert "DE02" not in sent and "the receipt" not in sent


def test_an_approval_is_of_the_template_as_it_was_shown(stage, habitus, vendor):
    habitus.save(guard("buying", on_step("shop_buy"), approvers=["bo"], show=["bash_command"]))
    vendor.expect(price=["ten", "ninety"])
    run = stage.airflow.trigger("repriced")
    (question,) = until(lambda: [one for one in habitus.questions() if "ninety" in json.dumps(one)])
    assert habitus.questions() == [question]
    habitus.answer(question, "approve", by="bo")
    assert stage.airflow.outcome(run) == "success"
    assert habitus.steps(run) == {"shop_buy": ["started", "abandoned", "started", "completed"]}


def test_a_task_that_is_marked_for_approval_asks_its_own_user_once(stage, habitus, vendor):
    retry = written("desk", "auto_retry", on_step("desk_*"), "retry", backoff_ms=1)
    habitus.save(retry | TENANT)
    vendor.expect(desk_refund=[Fails(429), "refunded"])
    run = stage.airflow.trigger("refund")
    stage.until_state(run, "desk_refund", "up_for_reschedule")
    (question,) = habitus.questions("ada")
    assert vendor.counts() == {}
    habitus.answer(question, "approve", by="ada", user_id="ada")
    assert stage.airflow.outcome(run) == "success"
    assert (stage.tasks(run), vendor.counts()) == ({"desk_refund": FIRST_TRY}, {"desk_refund": 2})
    assert habitus.endings(run) == ["COMPLETED"]
    events = [one for one in habitus.log(run) if one["type"].startswith(("step-", "uow-"))]
    assert {(one["user_id"], one["role_id"], one["agent_id"]) for one in events} == {
        ("ada", "clerk", "refund")
    }


def test_a_limit_holds_tasks_outside_workers_and_a_killed_one_frees_its_slot(
    stage, habitus, vendor
):
    habitus.save(
        written("erp", "parallel_limit", on_step("erp_*"), "limit", max_parallel=1) | TENANT
    )
    may_die = threading.Event()
    vendor.expect(erp=[lambda: may_die.wait(200) and "die", "done"])
    run = stage.airflow.trigger("limited")
    held = ["running", "up_for_reschedule", "up_for_reschedule"]
    until(lambda: sorted(str(state) for state, _ in stage.tasks(run).values()) == held)
    until(vendor.counts)
    assert vendor.counts() == {"erp": 1}
    may_die.set()
    assert stage.airflow.outcome(run) == "failed"
    assert sorted(stage.tasks(run).values()) == [("failed", 1), FIRST_TRY, FIRST_TRY]
    assert set(habitus.steps(run)["erp_sync"]) == {"started", "abandoned", "completed"}


def test_a_rate_a_pause_and_protection_use_no_try(stage, habitus, vendor):
    rate = written("sms", "rate_limit", on_step("sms_*"), "throttle", calls=1, per_seconds=16)
    protection = written("crm", "protect_dependency", on_step("crm_*"), "protect")
    habitus.save(rate | TENANT, protection | TENANT)
    habitus.send("dependency-paused", plugin="crm")
    vendor.expect(crm_fetch=[Fails(502), "fetched"])
    paced, protected = stage.airflow.trigger("paced"), stage.airflow.trigger("protected")
    stage.until_state(protected, "crm_fetch", "up_for_reschedule")
    assert "crm_fetch" not in vendor.counts()
    habitus.send("dependency-resumed", plugin="crm")
    assert stage.airflow.outcome(paced) == stage.airflow.outcome(protected) == "success"
    assert {*stage.tasks(paced).values(), *stage.tasks(protected).values()} == {FIRST_TRY}
    assert vendor.counts() == {"sms": 2, "crm_fetch": 2}
    starts = [one for one in habitus.log(paced) if one["type"] == "step-started"]
    began = datetime.fromisoformat(starts[0]["time"]).timestamp()
    assert vendor.calls["sms"][1] - began >= 16


def test_halts_are_airflows_own_states(stage, habitus, vendor):
    verdicts = {"halt_here": "stop", "enough_now": "skip_remaining", "left_out": "skip"}
    habitus.save(*(written(k, "conditional_skip", on_step(k), v) for k, v in verdicts.items()))
    is_stopped = threading.Event()
    vendor.expect(beside_first=[lambda: is_stopped.wait(200)])
    stopped, early, excluded = map(stage.airflow.trigger, ("stopped", "finished_early", "excluded"))
    stage.until_state(stopped, "halt_here", "failed")
    is_stopped.set()
    assert stage.airflow.outcome(stopped) == "failed"
    tasks = stage.tasks(stopped)
    assert (tasks["halt_here"], tasks["cleans_up"]) == (("failed", 1), FIRST_TRY)
    assert not {"after_halt", "beside_second"} & vendor.counts().keys()
    assert habitus.endings(stopped) == ["CANCELLED"]

    assert stage.airflow.outcome(early) == stage.airflow.outcome(excluded) == "success"
    assert {state for state, _ in stage.tasks(early).values()} == {"skipped"}
    assert habitus.endings(early) == ["COMPLETED"]
    assert (vendor.counts()["halt_here"], habitus.log(excluded)) == (1, [])


def test_a_cache_gives_the_xcom_and_no_secret_is_sent(stage, habitus, vendor):
    missing = on_step("vault_read", error_pattern="is wrong")
    habitus.save(
        written("geo", "cache_result", on_step("geo_find"), "cache"),
        written("vault", "auto_retry", missing, "retry", max_attempts=1, backoff_ms=1),
    )
    vendor.expect(vault=[Fails(404), "opened"])
    for _ in range(2):
        run = stage.airflow.trigger("replaced")
        assert stage.airflow.outcome(run) == "success"
        assert [stage.result(run, f"geo_find{end}") for end in ("", "__1")] == [
            "geo/Oslo",
            "geo/Bern",
        ]
    assert vendor.counts() == {"geo/Oslo": 1, "geo/Bern": 1, "vault": 3}
    stored = habitus.deployment.stored_bytes()
    assert b"*** is wrong" in stored and b"hunter2" not in stored


def test_a_run_that_is_cleared_is_a_new_unit_of_work(stage, habitus, vendor):
    vendor.expect(shaky=[Fails(500), "fine"])
    run = stage.airflow.trigger("rerun")
    assert habitus.endings(run) == ["FAILED"]
    assert stage.airflow.outcome(run) == "failed"
    stage.airflow.call("POST", f"{run}/clear", dry_run=False)
    assert habitus.endings(run, 2) == ["FAILED", "COMPLETED"]
    events = [one for one in habitus.log(run) if one["type"].startswith(("step-", "uow-"))]
    assert [one.get("attempt") for one in events] == [1, 1, None] * 2
    first, second = ({one["uow_id"] for one in half} for half in (events[:3], events[3:]))
    assert len(first) == len(second) == 1 and first != second


def test_a_run_that_is_failed_by_hand_is_cancelled_and_blames_nobody(stage, habitus):
    run = stage.airflow.trigger("interrupted")
    logs = stage.airflow.home / "logs/dag_id=interrupted"
    until(lambda: any("Output:" in log.read_text() for log in logs.rglob("*.log")))
    stage.airflow.call("PATCH", run, state="failed")
    assert habitus.endings(run) == ["CANCELLED"]
    until(lambda: len(habitus.steps(run)["batch_job"]) > 1)
    assert habitus.steps(run) == {"batch_job": ["started", "abandoned"]}


def test_a_wrong_setting_fails_the_task_and_says_why(stage, vendor):
    run = stage.airflow.trigger("misnamed")
    assert (stage.airflow.outcome(run), vendor.counts()) == ("failed", {})
    (log,) = (stage.airflow.home / "logs/dag_id=misnamed").rglob("*.log")
    assert "[habitus] steps: must give a Step for anything" in log.read_text()
