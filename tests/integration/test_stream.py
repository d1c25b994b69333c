"""Records as other people's producers send them."""

import os
import subprocess
import sys
from pathlib import Path

import orjson
from confluent_kafka import Producer

from habitus.schemas.partitions import partition_of
from tests.support.deployment import eventually
from tests.support.story import Events, Story
from tests.support.workload import parse_lines

ROOT = Path(__file__).parents[2]


def producer_for(live, **options):
    settings = {"bootstrap.servers": live.deployment.settings.kafka, "message.max.bytes": 8_000_000}
    return Producer(settings | options)


def commands_of(live, count):
    def found():
        own = [c for c in live.deployment.outputs("rule-commands") if c["tenant"] == live.tenant]
        return own if len(own) >= count else None

    return eventually(found)


def test_the_stream_gives_the_simulators_outputs_exactly(live):
    story = Story()
    story.tenant = live.tenant
    outputs = []
    for user in ("ada", "bo", "cy", "di", "ed"):
        asked = story.empty(user_id=user, role_id="buyer")
        outputs += asked + story.answer(asked, "continue")
    outputs += story.empty(user_id="new", role_id="buyer", uow_id="bad")
    outputs += story.end("bad", "FAILED", user_id="new", remediation=True)
    outputs += story.send("memory-released", role_id="buyer", key="rule:inbox_list:mails")
    outputs += story.empty("other")
    story.later(days=200)
    outputs += story.tick()

    printed = live.command("publish", "-", "--wait", "--lockstep", input=story.events).stdout
    assert {"promoted", "quarantined", "released", "archived"} <= {o.get("change") for o in outputs}
    assert sorted(parse_lines(printed), key=lambda o: o["id"]) == sorted(
        outputs, key=lambda o: o["id"]
    )
    assert live.command("publish", "-", "--wait", input=story.events).stdout == ""


def test_bad_records_among_good_ones_stop_nothing(live):
    story, producer = Events(live.tenant), producer_for(live)
    topic, own = live.deployment.topic("step-started"), partition_of("ada", 3)
    oversized = story.started("a", data="x" * 1_500_000)
    invalid = story.send("step-started", uow_id="u")
    first, keyless, last = (story.started("a") for _ in range(3))
    garbage = b"\xff" + live.tenant.encode()
    for value in (
        garbage,
        None,
        b"\n",
        *(orjson.dumps(one.event) for one in (first, oversized, invalid)),
    ):
        producer.produce(topic, value, key="ada", partition=own)
    producer.produce(topic, orjson.dumps(keyless.event), partition=(own + 1) % 3)
    producer.produce(topic, orjson.dumps(last.event), key="ada", partition=own)
    producer.produce(live.deployment.topic("to-roles"), live.tenant.encode())
    assert producer.flush(30) == 0

    assert {c["event_id"] for c in commands_of(live, 3)} == {first.id, keyless.id, last.id}
    letters = live.deployment.outputs("dead-letters")
    here = {(topic, own)}
    mine = [d for d in letters if (d["source"]["topic"], d["source"]["partition"]) in here]
    mine = sorted(mine, key=lambda letter: letter["source"]["offset"])[-3:]
    assert [(d["reason"], d["caused_by"]) for d in mine] == [
        ("malformed", None),
        ("too_large", oversized.id),
        ("invalid_event", invalid.id),
    ]
    assert orjson.loads(mine[2]["original"]) == invalid.event
    eventually(
        lambda: live.tenant in [d["original"] for d in live.deployment.outputs("dead-letters")]
    )


def test_records_on_the_wrong_partition_keep_their_order_and_count_once(live):
    story, producer = Events(live.tenant), producer_for(live, **{"compression.type": "zstd"})
    asked = story.empty()
    story.answer(asked, "stop")
    story.empty()
    own = partition_of("ada", 3)
    for event, partition in [
        *((event, (own + 1) % 3) for event in story.events),
        (asked.event, (own + 2) % 3),
    ]:
        untyped = {name: value for name, value in event.items() if name != "type"}
        producer.produce(
            live.deployment.topic(event["type"]), orjson.dumps(untyped), "ada", partition
        )
        producer.flush(30)
    live.events = story.events
    live.started("last")
    assert [c["verdict"] for c in commands_of(live, 4) if c["step_id"] != "last"] == [
        "ask",
        "stop",
        "stop",
    ]


def test_an_aborted_transaction_is_not_read_and_holds_nothing_up(live):
    story, producer = Events(live.tenant), producer_for(live, **{"transactional.id": live.tenant})
    producer.init_transactions(60)
    for step, end in (
        ("kept", producer.commit_transaction),
        ("aborted", producer.abort_transaction),
    ):
        producer.begin_transaction()
        value = orjson.dumps(story.completed(step).event)
        producer.produce(
            live.deployment.topic("step-completed"), value, "ada", partition_of("ada", 3)
        )
        producer.flush(30)
        end(30)
    live.events = story.events
    live.started("after")
    assert {c["step_id"] for c in commands_of(live, 2)} == {"kept", "after"}


def test_anothers_open_transaction_does_not_reorder_a_users_events(live):
    story, own = Events(live.tenant), partition_of("ada", 3)
    holder, producer = producer_for(live, **{"transactional.id": live.tenant}), producer_for(live)
    holder.init_transactions(60)
    holder.begin_transaction()
    holder.produce(live.deployment.topic("step-started"), None, partition=own)
    holder.flush(30)
    for event in (story.started("first").event, story.completed("second").event):
        producer.produce(live.deployment.topic(event["type"]), orjson.dumps(event), "ada", own)
        producer.flush(30)
    other = next(user for user in "bcdefg" if partition_of(user, 3) != own)
    live.started("meanwhile", user_id=other)
    holder.commit_transaction(30)
    assert [c["step_id"] for c in commands_of(live, 3) if c["user_id"] == "ada"] == [
        "first",
        "second",
    ]


def test_a_publisher_cannot_dictate_a_verdict(live):
    event, producer = Events(live.tenant).started("a").event, producer_for(live)
    headers = {"habitus-served": b"0" * 64 + b'{"verdict": "skip"}'}
    producer.produce(live.deployment.topic("events"), orjson.dumps(event), "ada", headers=headers)
    producer.flush(30)
    assert commands_of(live, 1)[0]["verdict"] == "proceed"


def test_a_forwarded_event_that_was_refused_is_not_applied_when_it_comes_again(live):
    deletion, producer = (
        Events(live.tenant).send("rule-deleted", id="d", rule_id="r"),
        producer_for(live),
    )
    headers = {"habitus-origin": orjson.dumps([[live.deployment.topic("events"), 0, 7], 1])}
    for _ in range(2):
        value, topic = orjson.dumps(deletion.event), live.deployment.topic("to-users")
        producer.produce(topic, value, "ada", partition_of("ada", 3), headers=headers)
        producer.flush(30)
        saved = live.rule("r", "conditional_skip", {}, "skip")
    assert saved.one("rule-changed")["change"] == "updated"


def test_tail_prints_a_tenants_outputs(live):
    command = live.started("a").command
    arguments = (
        "tail",
        "rule-commands",
        "--from-beginning",
        "--no-follow",
        "--tenant",
        live.tenant,
    )
    assert parse_lines(live.command(*arguments).stdout) == [command]


def test_the_plain_script_in_the_docs_reads_its_command(live):
    script = ROOT / "examples" / "plain_kafka.py"
    assert script.read_text() in (ROOT / "docs" / "events.md").read_text()
    done = subprocess.run(
        [sys.executable, script],
        env=os.environ | live.deployment.environment(),
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.stdout.startswith("proceed - "), done.stderr
