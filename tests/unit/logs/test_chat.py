import json

import pytest

from habitus.schemas.errors import HabitusError

ASK = {"role": "user", "content": "Move my flight."}


def call(*names):
    calls = [{"id": "same", "function": {"name": name, "arguments": "{}"}} for name in names]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def result(content):
    return {"role": "tool", "tool_call_id": "same", "content": content}


def test_results_find_their_calls_though_ids_are_reused(read):
    messages = [
        ASK,
        call("find", "book"),
        result("[]"),
        result("Error: 429 busy"),
        call("book"),
        result("ok"),
    ]
    log = read(json.dumps({"user": "ada", "messages": messages}))
    assert [(s.name, s.actor, s.attempt, s.later_events[0].error) for s in log.steps] == [
        ("find", "ada", 1, None),
        ("book", "ada", 1, {"code": "429", "message": "Error: 429 busy"}),
        ("book", "ada", 2, None),
    ]


@pytest.mark.parametrize(
    ("content", "error"),
    [
        ('{"error": {"code": 503, "message": "down"}}', {"code": "503", "message": "down"}),
        ([{"type": "text", "text": "Error: no seat"}], {"message": "Error: no seat"}),
        ('{"error": null}', None),
        ("Errors found: 0", None),
    ],
)
def test_a_failure_is_told_by_its_result(read, content, error):
    assert (
        read(json.dumps([ASK, call("book"), result(content)])).steps[0].later_events[0].error
        == error
    )


@pytest.mark.parametrize("write", [json.dumps, lambda runs: "\n".join(map(json.dumps, runs))])
@pytest.mark.parametrize("wrap", [list, lambda messages: {"traj": messages}])
def test_each_run_is_a_case_even_a_repeat_or_one_with_no_calls(read, write, wrap):
    log = read(write([wrap([ASK, call("find")]), wrap([ASK, call("find")]), wrap([ASK])]))
    assert (len(log.cases), log.events) == (3, 2)


def test_a_run_with_no_reward_failed(read):
    runs = [{"reward": reward, "messages": [ASK]} for reward in (0.0, 1.0)]
    assert [ending.status for ending in read(json.dumps(runs)).endings.values()] == [
        "FAILED",
        "COMPLETED",
    ]


@pytest.mark.parametrize("score", [{"reward": "0.0"}, {"success": "False"}])
def test_a_score_may_be_written_as_text(read, score):
    (ending,) = read(json.dumps({"messages": [ASK], **score})).endings.values()
    assert ending.status == "FAILED"


def test_options_are_dotted_paths(read):
    run = json.dumps({"meta": {"desk": 7}, "messages": [ASK, call("find")]})
    assert read(run, actor="meta.desk").steps[0].actor == "7"
    with pytest.raises(HabitusError, match=r"record 1: the run has no 'meta\.team' for --role"):
        read(run, role="meta.team")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"messages": [\n', "line 2: not JSON"),
        ('{"type": "tick", "user_id": "u"}', "habitus simulate"),
        ('[{"colour": "red"}]', "neither a Temporal history nor a run"),
    ],
)
def test_other_json_is_refused_with_its_cause(read, content, message):
    with pytest.raises(HabitusError, match=message):
        read(content)
