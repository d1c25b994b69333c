"""A reader that finds nothing says so."""

import gzip
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from habitus.cli.main import run

EXAMPLES = Path(__file__).parents[3] / "examples"
FORMATS = ("CSV", "XES", "Temporal", "OpenAI chat", "OpenAI Responses", "Anthropic")
TALK = json.dumps({"messages": [{"role": "user", "content": "Hello"}]})
START = {
    "eventType": "WorkflowExecutionStarted",
    "eventTime": "2025-01-01T00:00:00Z",
    "workflowExecutionStartedEventAttributes": {},
}
OCEL_TABLE = "ocel:eid,ocel:activity,ocel:timestamp,ocel:type:order,user\n1,pay,2025-01-01,{},ada\n"


def database(schema):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute(schema)
        return connection.serialize()


@pytest.fixture
def learn(tmp_path, capsys):
    def learn(content, *options, status=2):
        (tmp_path / "log").write_bytes(content if isinstance(content, bytes) else content.encode())
        assert run(["learn", str(tmp_path / "log"), *options]) == status
        output, errors = capsys.readouterr()
        if status:
            assert (output, errors.count("\n")) == ("", 1)
        return errors if status else output + errors

    return learn


@pytest.mark.parametrize("options", [[], ["--json"], ["--emit"], ["--publish"]])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TALK, "no run has a tool call"),
        ('[{"role": "model", "parts": [{"functionCall": {"name": "a"}}]}]', "functionCall"),
        (json.dumps({"events": [START]}), "1 that start no activity"),
        ("case,activity,time,resource\n1,,1,ada\n", "1 with no step"),
        ("<log><trace/></log>", "no events"),
        ("[]", "no events"),
        ('{"colour": "red"}', "neither a Temporal history"),
        ("<html/>", "not XES"),
        ("Dear reader, hello\n", "no column known"),
        ("", "is empty"),
        pytest.param(database("CREATE TABLE t (x)"), "a SQLite database", id="SQLite"),
    ],
)
def test_a_log_that_gives_no_step_is_an_error_that_names_the_formats(
    learn, content, cause, options
):
    message = learn(content, *options)
    assert all(word in message for word in (cause, *FORMATS))
    assert "OCEL" not in message


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("content", "form"),
    [
        (b'{"ocel:global-log": {}, "ocel:events": {}, "ocel:objects": {}}', "JSON"),
        (b'{"eventTypes": [], "objectTypes": [], "events": [{"type": "pay"}]}', "JSON"),
        (b'<log><global scope="log"/><events><event/></events><objects/></log>', "XML"),
        (b'<?xml version="1.0"?><log><object-types/><event-types/></log>', "XML"),
        pytest.param(database("CREATE TABLE event (ocel_id, ocel_type)"), "SQLite", id="2.0"),
        pytest.param(database('CREATE TABLE EVENTS ("ocel:eid")'), "SQLite", id="1.0"),
        (OCEL_TABLE.format("['o1']").encode(), "CSV"),
    ],
)
def test_an_ocel_file_is_named_with_what_to_do(learn, content, form, pack):
    assert f"(OCEL, as {form}), which has no cases: flatten it" in learn(pack(content))


def test_an_ocel_table_is_read_if_each_event_has_one_object_of_the_case(learn):
    options = "--case", "ocel:type:order"
    assert "Read 1 case and 1 event" in learn(OCEL_TABLE.format("['o1']"), *options, status=0)
    assert "several objects on line 2" in learn(OCEL_TABLE.format("\"['o1', 'o2']\""), *options)


def test_a_file_that_adds_nothing_to_the_others_is_named(learn, tmp_path):
    said = learn(TALK, str(EXAMPLES / "logs" / "refunds.csv"), status=0)
    assert f"files that gave no step, such as {tmp_path / 'log'}: 1" in said


def test_a_file_of_our_own_turns_is_not_taken_for_a_chat(learn):
    turn = {"type": "conversation-turn", "user_id": "ada", "role": "user", "text": "Hello"}
    assert "habitus simulate" in learn(json.dumps([turn]))


@pytest.mark.parametrize("whose", ["user", "tenant"])
def test_a_backtest_that_would_play_no_step_is_an_error(whose, capsys):
    rules, events = (str(EXAMPLES / "rules" / n) for n in ("small-claims.yaml", "claims.jsonl"))
    assert run(["backtest", rules, "--events", events, f"--{whose}", "nobody"]) == 2
    assert f"holds no step events of the {whose} 'nobody'" in capsys.readouterr().err
