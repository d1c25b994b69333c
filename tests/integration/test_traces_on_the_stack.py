"""Traces that gather on real workers, through restarts, a restore, a move and more partitions."""

from datetime import UTC, datetime, timedelta

import orjson

from habitus.engine.simulator import Simulator
from habitus.memory.roles.records import ENTRIES
from habitus.memory.traces.queries import list_traces
from habitus.schemas.partitions import partition_of, role_key
from tests.integration.test_repartition import misplaced
from tests.support.deployment import Deployment, eventually
from tests.support.file_commands import File
from tests.support.maintenance import (
    habitus,
    lose_the_database,
    names,
    publish,
    settled,
    state_of,
    stop,
)
from tests.support.rules import on_step, written
from tests.support.traced_story import Unplayed, examples_in, spans_of

IDS = [f"trace-{number}" for number in range(6)]


def learned(reader):
    entries = sorted((role, one.context_id, one.key) for role, one in reader.rows(ENTRIES))
    return examples_in(reader), entries, list_traces(reader, limit=100)


def in_stages(story):
    """Each trace comes in three parts, of which the second names its user and the last is late."""
    paths = ["plan crm_get!503 crm_get mail_send " + "kb_find " * 130 * (n == 0) for n in range(6)]
    traces = {name: spans_of(story.now, path) for name, path in zip(IDS, paths, strict=True)}
    for stage, status in enumerate((None, "COMPLETED", "FAILED")):
        first = len(story.events)
        for number, (name, (late, *calls, root)) in enumerate(traces.items()):
            person = f"user{number % 2}" if stage == 1 else None
            story.spans(name, *(calls, [root], [late])[stage], person=person)
        for run_id in ("dag", "read", "load"):
            story.job(run_id, status, "dag" if stage == 0 else None)
        yield story.events[first:]
        yield [story.settle().event]


def test_they_go_on_gathering_whatever_is_done_to_the_stack_between_their_spans(
    deployment, tmp_path
):
    assert len({partition_of(role_key("default", name), 3) for name in IDS}) > 1
    story, simulator = Unplayed(), Simulator(deployment.settings)
    story.now = datetime.now(UTC) - timedelta(minutes=30)
    calls, early, roots, first, late, last = stages = list(in_stages(story))
    wanted = [[one for event in stage for one in simulator.send(event)] for stage in stages]

    with File(tmp_path / "habitus.db") as file:
        assert file.send(*calls) == []
        worker = deployment.start_worker()
        habitus(deployment, "move", file.path)
    assert publish(deployment, early + roots[:3]) == []
    habitus(deployment, "backup", backup := tmp_path / "gathering.backup")
    assert publish(deployment, roots[3:]) == []
    stop(worker)
    lose_the_database(deployment)
    habitus(deployment, "restore", backup)
    habitus(deployment, "repartition", 5)
    assert not misplaced(deployment, 5)
    habitus(deployment, "backup", backup := tmp_path / "repartitioned.backup")

    deployment.start_worker()
    outputs = [publish(deployment, stage) for stage in (first, late, last)]
    for found, simulated in zip(outputs, wanted[3:], strict=True):
        assert sorted(map(essence, found)) == sorted(map(essence, simulated))
    assert {one["type"] for one in outputs[0]} >= {"memory-changed", "rule-changed"}
    examples, *_ = found = deployment.read(learned)
    assert found == simulator.read("default", learned)
    assert examples[0] == "dag etl FAILED: read! load!" and len(examples) == 7
    settled(deployment)
    assert habitus(deployment, "replay", "--snapshot", backup, "--json").json["exact"]


def essence(output):
    return output["type"], output["change"], output.get("user_id", ""), output.get("key", "")


def test_with_the_clock_on_they_settle_by_themselves_however_they_are_dated(services, tmp_path):
    settings = {"clock_enabled": True, "tick_seconds": 0.3, "trace_settle_seconds": 0.5}
    story = Unplayed()
    for number, year in enumerate((1999, 2200, 2020)):
        spans = spans_of(story.now.replace(year=year), "plan crm_get!503")
        story.spans(IDS[number], *spans, person="ada", time=f"{year}-01-01T00:00:00Z")
    *calls, root = spans_of(story.now, "crm_get")
    story.spans("hers", *calls)
    story.spans("hers", root | {"parent_id": "lost"}, person="zenobia")  # it goes on gathering
    with Deployment(services, tmp_path, **settings) as deployment:
        worker = deployment.start_worker()
        publish(deployment, story.events)
        examples = ["support ada COMPLETED: plan crm_get!"] * 3
        eventually(lambda: deployment.read(examples_in) == examples)
        habitus(deployment, "backup", backup := tmp_path / "before.backup")
        assert names(deployment, "zenobia")
        habitus(deployment, "erase", "zenobia", "--yes")
        assert not names(deployment, "zenobia")

        rules = tmp_path / "rules.json"
        rules.write_bytes(
            orjson.dumps([written("r", "conditional_skip", on_step("crm_*"), "skip")])
        )
        report = habitus(deployment, "backtest", rules, "--since", "1h", "--json").json
        assert sorted(one["uow_id"] for one in report["differences"]) == IDS[:3]

        stop(worker)
        found = habitus(deployment, "replay", "--verify", "--json").json
        assert (found["differences"], found["exact"]) == ([], True)
        habitus(deployment, "restore", backup, "--replace")
        assert state_of(deployment) and not names(deployment, "zenobia")
