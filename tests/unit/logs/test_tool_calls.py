"""Anthropic's Messages and OpenAI's Responses. Each shape is first checked by its SDK's type."""

import json
from itertools import permutations

import pytest
from anthropic.types.beta import BetaContentBlock, BetaToolResultBlockParam
from openai.types.responses import ResponseInputItem
from pydantic import TypeAdapter

from habitus.service.importers.logs.model import Options
from habitus.service.importers.logs.reading import read_log

ASK = {"role": "user", "content": "Where is my parcel?"}
DONE, OPEN = "done", "open"
BLOCK, RESULT = TypeAdapter(BetaContentBlock), TypeAdapter(BetaToolResultBlockParam)
ITEM = TypeAdapter(ResponseInputItem)


def checked(adapter, **fields):
    adapter.validate_python(fields)
    return fields


def use(name, id, type="tool_use", **more):
    return checked(BLOCK, type=type, id=id, name=name, input={}, **more)


def result(id, content="fine", **more):
    return checked(RESULT, type="tool_result", tool_use_id=id, content=content, **more)


def model(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def call(name, id):
    return checked(ITEM, type="function_call", call_id=id, name=name, arguments="{}")


def output(id, text="fine"):
    return checked(ITEM, type="function_call_output", call_id=id, output=text)


def response(id, *items, **more):
    return {"object": "response", "id": id, "status": "completed", "output": list(items), **more}


def told(log):
    return [
        (
            step.name,
            step.attempt,
            (step.later_events[0].error or DONE) if step.later_events else OPEN,
        )
        for step in log.steps
    ]


def test_parallel_results_find_their_calls_and_begin_no_new_case(read):
    messages = [
        ASK,
        model({"type": "text", "text": "Looking."}, use("find", "a"), use("track", "b")),
        user(result("b", "429 Too Many Requests", is_error=True), result("a")),
        model(use("track", "c")),
        user(result("c"), {"type": "text", "text": "Thanks."}),
    ]
    log = read(json.dumps({"metadata": {"user_id": "ada"}, "messages": messages}))
    assert told(log) == [
        ("find", 1, DONE),
        ("track", 1, {"code": "429", "message": "429 Too Many Requests"}),
        ("track", 2, DONE),
    ]
    assert (len(log.cases), log.events, log.steps[0].actor) == (1, 3, "ada")
    assert not log.skipped + log.notes


@pytest.mark.parametrize(
    ("fields", "outcome"),
    [
        ({"content": [{"type": "text", "text": "gone"}], "is_error": True}, {"message": "gone"}),
        ({"content": "gone", "status": "failed"}, {"message": "gone"}),
        ({"content": "Error: 503"}, {"code": "503", "message": "Error: 503"}),
        ({"content": "Error: a line that grep found", "is_error": False}, DONE),
        ({"status": "running"}, OPEN),
    ],
)
def test_what_a_result_says_of_itself_goes_before_its_text(read, fields, outcome):
    log = read(json.dumps([ASK, model(use("find", "a")), user(result("a", **fields))]))
    assert told(log) == [("find", 1, outcome)]


def test_a_slow_tool_answers_turns_later(read):
    messages = [
        model(use("build", "a")),
        user(result("a", status="running")),
        model(use("lint", "b")),
        user(result("b"), result("a", "broken", status="failed")),
    ]
    assert told(read(json.dumps(messages))) == [
        ("build", 1, {"message": "broken"}),
        ("lint", 1, DONE),
    ]


def test_server_and_mcp_tools_are_answered_within_the_models_message(read):
    refused = {"type": "web_search_tool_result_error", "error_code": "unavailable"}
    message = model(
        use("web_search", "a", "server_tool_use"),
        checked(BLOCK, type="web_search_tool_result", tool_use_id="a", content=refused),
        use("web_search", "b", "server_tool_use"),
        checked(BLOCK, type="web_search_tool_result", tool_use_id="b", content=[]),
        use("track", "c", "mcp_tool_use", server_name="post"),
        checked(BLOCK, type="mcp_tool_result", tool_use_id="c", content="lost", is_error=True),
    )
    usage = {"server_tool_use": {"web_search_requests": 2}}
    log = read(json.dumps(message | {"type": "message", "usage": usage}))
    assert told(log) == [
        ("web_search", 1, {"code": "unavailable"}),
        ("web_search", 2, DONE),
        ("track", 1, {"message": "lost"}),
    ]
    assert not log.skipped


def test_a_call_that_is_written_in_two_formats_counts_once(read):
    both = model(use("find", "a")) | {"tool_calls": [{"id": "a", "name": "find", "args": {}}]}
    log = read(json.dumps([ASK, both]))
    assert (told(log), log.events) == ([("find", 1, OPEN)], 1)


@pytest.mark.parametrize(
    "write",
    [
        json.dumps,
        lambda items: "\n".join(map(json.dumps, items)),
        lambda items: json.dumps({"input": items}),
        lambda items: json.dumps({"items": items}),
        lambda items: json.dumps({"messages": items}),
        lambda items: json.dumps([{"input": "Where is it?", "output": items}]),
        lambda items: json.dumps({"input": items[:4], "output": items[4:]}),
        lambda items: json.dumps({"input": [ASK], "items": items, "output": items[-2:]}),
    ],
)
def test_the_items_of_responses_are_read_wherever_they_stand(read, write):
    items = [
        checked(ITEM, type="reasoning", id="r", summary=[]),
        call("find", "a"),
        call("track", "b"),
        output("b", '{"error": {"code": 503, "message": "down"}}'),
        output("a"),
        call("track", "c"),
        output("c", [{"type": "input_text", "text": "in Oslo"}]),
    ]
    log = read(write(items))
    assert told(log) == [
        ("find", 1, DONE),
        ("track", 1, {"code": "503", "message": "down"}),
        ("track", 2, DONE),
    ]
    assert (len(log.cases), log.events) == (1, 3)


def test_the_other_calls_of_responses_are_steps_too(read):
    mcp = {"type": "mcp_call", "name": "track", "server_label": "post", "arguments": "{}"}
    timeout = {"stdout": "", "stderr": "", "outcome": {"type": "timeout"}}
    patch = {"type": "delete_file", "path": "x"}
    raised = "An error occurred while running the tool. Please try again."
    items = [
        {"type": "file_search_call", "id": "a", "queries": [], "status": "completed"},
        {"type": "file_search_call", "id": "b", "queries": [], "status": "searching"},
        mcp | {"id": "c", "error": {"type": "http_error", "code": 502, "message": "bad gateway"}},
        mcp | {"id": "d", "output": "Error codes: none"},
        {"type": "mcp_list_tools", "id": "e", "server_label": "post", "tools": []},
        {"type": "custom_tool_call", "call_id": "f", "name": "sql", "input": ""},
        {"type": "custom_tool_call_output", "call_id": "f", "output": raised},
        {"type": "shell_call", "call_id": "g", "action": {"commands": ["ls"]}},
        {"type": "shell_call_output", "call_id": "g", "output": [timeout]},
        {"type": "apply_patch_call", "call_id": "h", "operation": patch, "status": "completed"},
        {"type": "apply_patch_call_output", "call_id": "h", "status": "failed", "output": "no x"},
    ]
    log = read(json.dumps([checked(ITEM, **item) for item in items]))
    assert told(log) == [
        ("file_search", 1, DONE),
        ("file_search", 1, OPEN),
        ("track", 1, {"code": "502", "message": "bad gateway"}),
        ("track", 2, DONE),
        ("sql", 1, {"message": raised}),
        ("shell", 1, {"code": "timeout"}),
        ("apply_patch", 1, {"message": "no x"}),
    ]
    assert not log.skipped


@pytest.mark.parametrize(
    ("status", "ending"),
    [
        ("completed", "COMPLETED"),
        ("failed", "FAILED"),
        ("cancelled", "CANCELLED"),
        ("in_progress", None),
    ],
)
def test_a_stored_response_tells_who_when_and_how_it_ended(read, status, ending):
    stored = response("r", call("find", "a"), status=status, created_at=1.7e9, user="ada")
    assert read(json.dumps(stored)).endings == {"r": (ending, 1_700_000_000_000_000, "ada")}


def test_responses_that_follow_each_other_are_one_run_in_any_order_of_files(tmp_path):
    chain = [
        response("r1", call("find", "a")),
        response("r2", call("track", "b"), previous_response_id="r1", input=[output("a")]),
        response("r3", previous_response_id="r2", status="failed"),
    ]
    for part in chain:
        (tmp_path / part["id"]).write_text(json.dumps(part))
    for paths in permutations(map(str, tmp_path.iterdir())):
        log = read_log(list(paths), Options())
        assert told(log) == [("find", 1, DONE), ("track", 1, OPEN)]
        assert {case: ending.status for case, ending in log.endings.items()} == {"r1": "FAILED"}


@pytest.mark.parametrize(
    ("links", "cases"),
    [
        ([{"conversation": {"id": "c"}}, {}, {"conversation": "c"}], {"0": "02", "1": "1"}),
        ([{}, {"previous_response_id": "0"}, {"previous_response_id": "0"}], {"0": "01", "2": "2"}),
        ([{"previous_response_id": "1"}, {"previous_response_id": "0"}], {"0": "01"}),
    ],
    ids=["a conversation", "a fork", "a circle"],
)
def test_every_response_is_in_one_run(read, links, cases):
    stored = [response(str(n), call(str(n), "a"), **link) for n, link in enumerate(links)]
    log = read(json.dumps(stored))
    assert {c: "".join(s.name for s in log.steps if s.case == c) for c in log.cases} == cases


@pytest.mark.parametrize(
    ("unread", "shape"),
    [
        ({"role": "model", "parts": [{"functionCall": {"name": "pay"}}]}, "functionCall"),
        (model({"toolUse": {"toolUseId": "z", "name": "pay"}}), "toolUse"),
        (model({"type": "tool-call", "toolName": "pay"}), "tool-call"),
        (model({"type": "tool_use", "id": "z"}), "tool_use"),
        ({"role": "assistant", "tool_calls": [{"tool": "pay"}]}, "tool_calls"),
        ({"role": "assistant", "content": '<tool_call>{"name": "pay"}</tool_call>'}, "<tool_call>"),
        ({"type": "teleport_call", "id": "z"}, "teleport_call"),
    ],
)
def test_a_call_in_another_shape_is_counted_as_skipped(read, unread, shape):
    declared = {"tools": [{"type": "function", "name": "find"}], "parallel_tool_calls": True}
    log = read(json.dumps({"messages": [ASK, call("find", "a"), unread], **declared}))
    assert (len(log.steps), log.events) == (1, 2)
    assert log.skipped == {f"with a tool call in a shape or a place that is not read ({shape})": 1}


def test_a_result_with_no_call_is_noted(read):
    log = read(json.dumps({"user": "ada", "input": [output("gone"), call("find", "a")]}))
    assert log.notes == {"tool results that answer no call that was read": 1}
