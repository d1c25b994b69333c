"""The benchmark's load is what its page says, and its checks can fail."""

from collections import Counter
from dataclasses import replace
from types import SimpleNamespace
from xml.etree import ElementTree

import orjson
import pytest

from benchmarks.speed import deciders, gate, ratios, report
from benchmarks.speed.calls import is_quick
from benchmarks.speed.check import BenchmarkError, check_commands, check_echoes
from benchmarks.speed.load import Answer, Load
from benchmarks.speed.rows import Run
from benchmarks.speed.steps import check_recorded
from habitus.engine.simulator import Simulator
from habitus.memory.rules.commands import decide_stateless
from habitus.schemas.decode import decode_event
from tests.support.following import Following

SMALL = Load(users=12, roles=2, open_uows=30)


@pytest.fixture(scope="module")
def played():
    simulator, traffic = Simulator(), SMALL.traffic(2500)
    assert {o["change"] for e in SMALL.setup() for o in simulator.send(e)} == {"created"}
    outputs = [output for event in traffic.events for output in simulator.send(event)]
    commands = [output for output in outputs if output["type"] == "rule-command"]
    return SimpleNamespace(simulator=simulator, traffic=traffic, outputs=outputs, commands=commands)


def test_the_load_has_its_stated_mix():
    traffic = Load().traffic(20_000)
    counts = Counter(event["type"] for event in traffic.events)
    assert {kind: count / counts.total() for kind, count in counts.items()} == pytest.approx(
        {
            "step-started": 0.52,
            "step-completed": 0.35,
            "step-failed": 0.022,
            "decision-made": 0.012,
            "uow-completed": 0.10,
        },
        rel=0.12,
    )
    assert traffic.matched / len(traffic.expected) == pytest.approx(0.40, abs=0.02)
    assert len({event["uow_id"] for event in traffic.events}) == counts["uow-completed"]
    assert len({event["role_id"] for event in traffic.events}) == 20
    assert set(Counter(event["user_id"] for event in SMALL.setup()).values()) == {50}


@pytest.mark.parametrize("hot", ["user", "role"])
def test_a_hot_user_or_role_has_half_of_the_load(hot):
    counts = Counter(event[f"{hot}_id"] for event in Load(hot=hot).traffic(6000).events)
    assert max(counts.values()) / counts.total() == pytest.approx(0.51, abs=0.06)


def test_a_part_is_always_the_same_and_shares_no_id_with_another():
    assert SMALL.traffic(100) == SMALL.traffic(100)
    parts = [SMALL.traffic(100, 1), SMALL.traffic(100, 2), SMALL.history(1), SMALL.history(2)]
    assert set(Counter(event["id"] for part in parts for event in part.events).values()) == {1}


def test_the_core_gives_the_expected_answers(played):
    check_commands(played.traffic.expected, played.commands + played.commands[:5])
    verdicts = {"proceed", "skip", "fallback", "retry", "fail", "ask", "approve", "reject"}
    assert {command["verdict"] for command in played.commands} == verdicts
    noticed = [o for o in played.outputs if o.get("kind") in ("alert", "completion")]
    acted = [c for c in played.commands if c["rule_id"] or c["delay_ms"]]
    assert len(noticed) + len(acted) == played.traffic.matched


@pytest.mark.parametrize(
    "spoil",
    [
        lambda first: [],
        lambda first: [first | {"verdict": "stop"}],
        lambda first: [first | {"rule_id": "another"}],
        lambda first: [first | {"delay_ms": 1}],
        lambda first: [first, first | {"id": "another"}],
        lambda first: [first, first | {"reason": "another"}],
        lambda first: [first, first | {"id": "another", "event_id": "stray"}],
    ],
)
def test_a_wrong_missing_or_further_command_is_caught(played, spoil):
    first, *others = played.commands
    with pytest.raises(BenchmarkError):
        check_commands(played.traffic.expected, spoil(first) + others)


def test_protection_changes_no_answer_to_the_healthy_load_and_the_gate_gives_what_is_owed():
    simulator, parts = Simulator(), [replace(SMALL, healthy=True).traffic(1000)]
    parts += gate.traffic(20) + gate.traffic(20, "own_limit", users=1)
    for event in (*SMALL.setup(), gate.protection(), *gate.limits()):
        simulator.send(event)
    for part in parts:
        outputs = [output for event in part.events for output in simulator.send(event)]
        check_commands(part.expected, [one for one in outputs if one["type"] == "rule-command"])


def test_a_peer_owes_every_event_a_reply():
    events = [{"id": "a"}, {"id": "b"}]
    check_echoes(events, [{"event_id": "b"}, {"event_id": "a"}])
    with pytest.raises(BenchmarkError, match="such as b"):
        check_echoes(events, [{"event_id": "a"}, {"event_id": "a"}])


def test_the_quick_calls_are_those_that_the_mirror_can_answer(played):
    for event in (event for event in played.traffic.events[::5] if "step" in event):
        view = played.simulator.read("default", lambda reader, e=event: reader.view(e["user_id"]))
        decoded = decode_event(orjson.dumps(event), played.simulator.policy, time=0)
        assert (decide_stateless(view, decoded) is not None) == is_quick(event)


def test_a_decision_in_process_is_checked_before_it_is_timed():
    traffic, decider = Load(users=1).traffic(300), deciders.ours(50)
    assert set(deciders.decision_cost(decider, traffic)) == {"cpu_us"}
    traffic.expected[traffic.events[0]["id"]] = [Answer("stop")]
    with pytest.raises(BenchmarkError, match="should get"):
        deciders.decision_cost(decider, traffic)


def test_a_row_that_fails_leaves_the_others_reported(tmp_path, monkeypatch):
    def absent(rules):
        raise ImportError("no zen here")

    monkeypatch.setattr(deciders, "zen", absent)
    monkeypatch.setattr(deciders, "ours", lambda rules: rules)
    monkeypatch.setattr(deciders, "decision_cost", lambda rules, traffic: {"cpu_us": rules})
    options = SimpleNamespace(repeats=3, events=1, seconds=1, folder=tmp_path)
    run = Run(SimpleNamespace(options=options, dismiss=lambda *names: None))
    run.measure(["zen", "rules_5000"])
    assert run.failures == {"decision/zen": "no zen here"}
    assert "**100** (100 to 100) | ≤ 2 | **no**" in report.write(run, tmp_path / "bench.json")
    assert orjson.loads((tmp_path / "bench.json").read_bytes()) == {"rules_5000": 100}
    assert "100 misses" in ElementTree.parse(tmp_path / "speed.svg").getroot().itertext()


def test_a_ratio_is_the_median_of_its_repeats_and_scale_is_the_worst_of_three():
    def costs(*values):
        return [{"worker_cpu_us": value - 10, "postgres_cpu_us": 10} for value in values]

    samples = {
        "scale": {"base": costs(100, 200, 100), "tenfold": costs(110, 240, 900)},
        "skew": {"base": costs(100), "hot_user": costs(125), "hot_role": costs(90)},
    }
    found = ratios.results(samples)
    assert found["tenfold"].ratio == (1.2, 1.1, 9)
    assert ratios.headline(found) == {"scale_10x": 1.25}
    del samples["skew"]["hot_role"]
    assert ratios.headline(ratios.results(samples)) == {}


def test_a_step_counts_only_if_it_was_decided_as_claimed_and_recorded():
    with Following() as habitus:
        habitus.warm_up()
        habitus.step("crm", "nothing")(list)()
        events, commands = habitus.events()[3:], habitus.outputs("rule-command")[2:]
    check_recorded(events, commands, 1, local=True)
    refuted = [command | {"client_verdict": {}} for command in commands]
    for wrong in ((events[1:], commands), (events, commands[1:]), (events, refuted)):
        with pytest.raises(BenchmarkError):
            check_recorded(*wrong, 1, local=True)
    with pytest.raises(BenchmarkError, match="decided in the client"):
        check_recorded(events, commands, 1, local=False)
