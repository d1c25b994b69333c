import json
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator, Draft202012Validator

from habitus.cli.main import run
from habitus.engine.simulator import Simulator
from habitus.engine.topics import Topics
from habitus.schemas.catalog import EVENT_TYPES, OUTPUT_TYPES
from habitus.schemas.documents import TYPES, json_schema
from habitus.streams.asyncapi import asyncapi
from tests.support.fuzzing import PROCEDURE, RULE, furnishing

KEPT = Path(__file__).parents[3] / "docs" / "asyncapi.yaml"
STEP = {"id": "e1", "type": "step-started", "user_id": "ada", "uow_id": "u", "step": {"id": "a"}}
ENDING = {**STEP, "type": "uow-completed", "status": "COMPLETED"}
DOCUMENT = asyncapi("habitus.")


def fits(message):
    return Draft202012Validator(json_schema(message["type"])).is_valid(message)


def types_on(channel, message):
    """The types of this topic's messages that the payload fits."""
    found = []
    for name, kind in DOCUMENT["channels"][channel]["messages"].items():
        payload = kind.get("payload") or DOCUMENT["components"]["messages"][name]["payload"]
        schema = {"allOf": [payload], "components": DOCUMENT["components"]}
        found += [name] if Draft7Validator(schema).is_valid(message) else []
    return found


def is_taken(event):
    return all(output["type"] != "dead-letter" for output in Simulator().send(event))


@pytest.mark.parametrize("name", TYPES)
def test_each_type_has_a_valid_schema_that_names_it(name):
    schema = json_schema(name)
    Draft202012Validator.check_schema(schema)
    assert schema["properties"]["type"]["const"] == name and "type" in schema["required"]


def test_real_events_and_all_that_they_cause_fit_their_schemas_and_topics():
    simulator, events = Simulator(), furnishing()
    outputs = [output for event in [*events, {"type": "?"}] for output in simulator.send(event)]
    assert {OUTPUT_TYPES[output["type"]].TOPIC for output in outputs} == set(Topics("").outputs)
    for message in [*events, *outputs]:
        name = message["type"]
        assert fits(message), message
        channel = "events" if name in EVENT_TYPES else OUTPUT_TYPES[name].TOPIC
        assert types_on(channel, message) == [name]


@pytest.mark.parametrize(
    ("event", "good"),
    [
        (STEP, True),
        (STEP | {"time": 1772445600, "unknown": 1}, True),
        (STEP | {"id": 7, "user_id": 8, "step": {"id": 9}}, True),
        (STEP | {"type": "step-failed", "error": {"code": 429}}, True),
        ({"id": "t", "type": "tick"}, True),
        (STEP | {"step": {}}, False),
        (STEP | {"user_id": ""}, False),
        (STEP | {"attempt": 0}, False),
        (STEP | {"type": "decision-made", "choice": "stop", "field": "f"}, True),
        (STEP | {"type": "decision-made", "choice": "stop"}, False),
        (ENDING | {"insights": [{"key": "tax", "value": 1}]}, True),
        (ENDING | {"insights": [{"key": "rule:tax", "value": 1}]}, False),
        (STEP | {"type": "rule-saved", "rule": RULE | {"applied_count": 3}}, True),
        (STEP | {"type": "rule-saved", "rule": RULE | {"trigger_condition": {"stp": "a"}}}, False),
        (STEP | {"type": "rule-saved", "rule": {}}, False),
        (STEP | {"type": "procedure-saved", "procedure": PROCEDURE | {"workflow": {}}}, False),
    ],
)
def test_the_schemas_and_the_core_agree(event, good):
    assert (fits(event), bool(types_on("events", event)), is_taken(event)) == (good, good, good)


def test_the_type_may_be_left_out_only_on_its_own_topic():
    untyped = {name: value for name, value in STEP.items() if name != "type"}
    assert types_on("step-started", untyped) == ["step-started"]
    assert types_on("events", untyped) == []


def test_the_channels_are_the_topics_that_engines_use():
    topics = Topics("acme.")
    addresses = [channel["address"] for channel in asyncapi("acme.")["channels"].values()]
    assert sorted(addresses) == sorted(topics.inputs + topics.outputs)


def test_the_document_in_the_manual_is_current():
    renew = "run: .venv/bin/habitus schemas --yaml > docs/asyncapi.yaml"
    is_current = yaml.safe_load(KEPT.read_text()) == DOCUMENT
    assert is_current, renew


def test_the_command_prints_one_schema_or_writes_them_all(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("HABITUS_HOME", str(tmp_path))
    assert run(["schemas", "tick"]) == 0
    assert json.loads(capsys.readouterr().out) == json_schema("tick")
    assert run(["schemas", "--into", str(tmp_path / "out")]) == 0
    assert {path.stem for path in (tmp_path / "out").iterdir()} == {"asyncapi", *TYPES}
    assert run(["schemas", "tock"]) == 2
    assert "'tock' is not the type" in capsys.readouterr().err
