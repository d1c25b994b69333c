"""Verdicts that a client gave itself: they are the stream's own, and a false one gains nothing."""

import random

import orjson
import pytest

from habitus.client.deciding import read_copies, rule_on
from habitus.engine.simulator import Simulator
from habitus.memory.kernel.tables import encode
from habitus.memory.rules.copies import changed_copies
from habitus.memory.rules.explain import explain_step
from habitus.memory.rules.queries import list_questions, list_rules
from habitus.schemas.copies import Wanted
from habitus.schemas.decode import decode_event
from habitus.schemas.policy import Policy
from habitus.service.backtest import Backtest
from tests.support import naive_rules
from tests.support.rules import on_step, promoting, rule_of, skip, where, written
from tests.support.story import Events

RARE_RULES = [
    written("alert", "alert_on_condition", on_step("a*"), "alert"),
    written("jitter", "auto_retry", on_step("b_*"), "retry", jitter=1, repeat_writes=True),
    written("limit", "parallel_limit", on_step("b_b"), "limit", max_parallel=1),
    written("cache", "cache_result", on_step("a_a"), "cache"),
    written("streak", "escalate_on_failure", on_step("b_a"), "escalate", after=2),
]
VERDICTS = ["proceed", "approve", "skip", "stop", "retry", "fallback", "fail", "use_cached"]


def copy_of(simulator, tenant="default"):
    wanted = [Wanted(user_id="ada", role_ids=("buyer",))]
    return read_copies(encode(simulator.read(tenant, lambda r: changed_copies(r, wanted))))[0]


def ruling_on(copy, event, *, only_needed=False):
    return rule_on(copy, event, attempt=1, excused=0, saw_start=True, only_needed=only_needed)


def scene(rng):
    """The matcher's scenes, with a role, shadow mode, deletions and the rarer types of rule."""
    yield from promoting(Events())
    for n, event in enumerate(naive_rules.scene(rng, 60)):
        yield event | {"id": f"s{n}", "uow_id": f"run{n}", "role_id": rng.choice([None, "buyer"])}
        other = {"id": f"o{n}", "user_id": "ada", "time": event["time"]}
        if rng.random() < 0.15:
            yield other | rng.choice(
                [
                    *({"type": "rule-saved", "rule": rule} for rule in RARE_RULES),
                    {"type": "rule-deleted", "rule_id": f"r{rng.randrange(15)}"},
                    {"type": "shadow-mode-set", "enabled": rng.random() < 0.5},
                ]
            )


def test_the_clients_verdict_is_the_streams_and_leaves_the_same_state():
    given, promoted = set(), 0
    for seed in range(24):
        policy = Policy(unknown_effect="write" if seed % 4 == 0 else "idempotent")
        asking, reporting = Simulator(policy), Simulator(policy)
        for event in scene(random.Random(seed)):
            is_hers = "step" in event and event["user_id"] == "ada"
            ruling = ruling_on(copy_of(reporting), event) if is_hers else None
            is_final = ruling is not None and ruling.is_final
            outputs = asking.send(event)
            assert reporting.send(orjson.loads(ruling.raw) if is_final else event) == outputs
            if is_final:
                command, ours = outputs[0], ruling.decision
                assert b"client_verdict" in ruling.raw
                assert (ruling.verdict, ours.rule_id, ours.delay_ms) == naive_rules.answer_of(
                    command
                )
                assert (ruling.reason, ours.params) == (command["reason"], command["params"])
                given.add(ruling.verdict)
                promoted += "Promoted rule" in ruling.reason
        assert reporting.rows() == asking.rows()
    assert given == {"proceed", "skip", "skip_remaining", "stop", "retry", "fallback", "fail"}
    assert promoted


def test_a_made_up_verdict_never_approves_and_if_refuted_counts_for_no_rule():
    def counts():
        rules = simulator.read("default", lambda reader: list_rules(reader, "ada"))
        return {rule["id"]: rule["applied_count"] for rule in rules if rule["applied_count"]}

    standings = set()
    for seed in range(15):
        rng, simulator = random.Random(seed), Simulator()
        for event in naive_rules.scene(rng):
            if "step" not in event:
                simulator.send(event)
                continue
            rule_id, before = rng.choice([None, f"r{rng.randrange(15)}"]), counts()
            said = {"verdict": rng.choice(VERDICTS), "rule_id": rule_id}
            said |= {"version": rng.randrange(30), "acted": [rule_id or "r1"]}
            command = simulator.send(event | {"client_verdict": said})[0]
            standing = command.get("client_verdict", {}).get("standing", "current")
            standings.add(standing)
            assert command["verdict"] != "approve"
            if standing == "refuted":
                assert counts() == before
            else:
                assert (command["verdict"], command["rule_id"]) == (said["verdict"], rule_id)
            if event["type"] == "step-started" and event["step"]["type"] == "human_approval":
                assert command["verdict"] in ("ask", "stop", "skip_remaining")
    assert standings == {"current", "outdated", "refuted"}


def said(story, verdict, rule_id=None, **more):
    """Of the rules as they are now."""
    claim = {"verdict": verdict, "rule_id": rule_id, "acted": rule_id and [rule_id]}
    return {"client_verdict": claim | {"version": copy_of(story.simulator).version} | more}


def explained(story, caused):
    event = decode_event(orjson.dumps(caused.event), Policy(), time=0)
    return story.read(lambda reader: explain_step(reader, event, caused.command))


@pytest.mark.parametrize("verdict", ["approve", "proceed", "skip"])
def test_no_claim_gets_past_an_approval_even_if_a_rule_would_approve(story, verdict):
    story.rule("ok", "auto_approval", on_step("pay"), "auto_approve")
    asked = story.approval("pay", **said(story, verdict, "ok"))
    assert (asked.verdict, asked.command["client_verdict"]["standing"]) == ("ask", "refuted")
    assert len(story.read(lambda reader: list_questions(reader, "ada"))) == 1
    assert rule_of(story, "ok")["applied_count"] == 0


def test_a_claim_neither_lifts_a_stop_nor_takes_a_slot_nor_credits_a_rule(story):
    skip(story, "halt", "mail", "stop")
    story.rule("one", "parallel_limit", on_step("crm"), "limit", {"max_parallel": 1})
    assert story.started("mail", **said(story, "proceed")).verdict == "stop"
    assert story.started("crm", **said(story, "proceed")).verdict == "proceed"
    assert story.started("crm", **said(story, "proceed")).verdict == "wait"
    lie = story.started("other", **said(story, "stop", "halt"))
    assert (lie.verdict, rule_of(story, "halt")["applied_count"]) == ("proceed", 0)
    assert explained(story, lie)["client_verdict"] == lie.command["client_verdict"]
    future = story.started("mail", **said(story, "stop", "halt", version=99))
    assert future.command["client_verdict"]["standing"] == "refuted"


def test_a_claim_does_not_repeat_a_write_that_was_approved(story):
    story.rule("again", "auto_retry", on_step("pay"), "retry", {"backoff_ms": 5})
    story.answer(story.approval("pay", uow_id="u"), "approve")
    claim = said(story, "retry", "again", delay_ms=5)
    assert story.failed("pay", "500", uow_id="u", attempt=1, **claim).verdict == "fail"
    assert story.failed("pay", "500", attempt=1, **claim).verdict == "retry"


@pytest.mark.parametrize("claim", [{"version": 0}, {"verdict": "skip"}], ids=str)
def test_a_claim_silences_no_alert_and_no_escalation(story, claim):
    story.rule("big", "alert_on_condition", {"data_pattern": where("sum", ">", 9)}, "alert")
    story.rule("often", "escalate_on_failure", on_step("pay"), "escalate", {"after": 2})
    started, failed = ({"verdict": verdict} | claim for verdict in ("proceed", "fail"))
    assert story.started("pay", data={"sum": 10}, **said(story, **started)).of("notification")
    failures = [story.failed("pay", "400", attempt=1, **said(story, **failed)) for _ in range(2)]
    assert [len(one.of("notification", kind="escalation")) for one in failures] == [0, 1]


def test_a_verdict_that_crossed_a_change_stands_and_is_explained_by_the_rules_it_had(story):
    skip(story, "r", "mail")
    earlier = said(story, "skip", "r")
    skip(story, "r", "mail", "stop")
    late = story.started("mail", **earlier)
    assert (late.verdict, late.command["client_verdict"]["standing"]) == ("skip", "outdated")
    assert rule_of(story, "r")["applied_count"] == 1
    assert [(r["version"], r["outcome"]) for r in explained(story, late)["rules"]] == [
        (1, "decided")
    ]


def test_naming_an_old_version_earns_nothing_for_a_rule_that_has_long_changed(story):
    skip(story, "r", "mail")
    earlier = said(story, "skip", "r")
    skip(story, "r", "other")
    story.later(minutes=1)
    assert story.started("mail", **earlier).command["client_verdict"]["standing"] == "outdated"
    assert rule_of(story, "r")["applied_count"] == 0


def test_a_change_of_another_rule_leaves_a_verdict_current(story):
    skip(story, "r", "mail")
    earlier = said(story, "skip", "r")
    skip(story, "new", "other")
    assert "client_verdict" not in story.started("mail", **earlier).command


def test_a_verdict_that_cannot_be_read_is_a_dead_letter_that_names_it(story):
    bad = story.started("mail", client_verdict={"verdict": "win", "version": 0}, refusable=True)
    assert "client_verdict.verdict" in bad.refusal["detail"]


def test_a_backtest_tries_its_rules_on_steps_that_a_client_decided(story):
    event = story.started("mail", **said(story, "proceed")).event
    rules = [written("new", "conditional_skip", on_step("mail"), "skip")]
    trial = Backtest(rules, Policy(), user_id="ada", standing={}, listed=1)
    trial.play(decode_event(orjson.dumps(event), Policy(), time=0))
    assert trial.report()["answers_changed"] == 1
