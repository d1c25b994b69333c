import io
import json
import os
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from habitus.schemas.errors import HabitusError
from habitus.service.importers.events import read_events, split_values


def split(text, limit=1000):
    stream = io.BufferedReader(io.BytesIO(text.encode()))
    return [(line, value.decode()) for line, value in split_values(stream, "file", limit)]


def test_lines_are_numbered_and_blank_ones_skipped():
    assert split('{"a": 1}\r\n\r\n  \n{"b": "x\u2028y"}') == [
        (1, '{"a": 1}'),
        (4, '{"b": "x\u2028y"}'),
    ]


@pytest.mark.parametrize(
    "garbage",
    ["not json", '{"id": "a", "ty', '{"id":', '{"id": [', "{", "[1, 2]", "[INFO] {up}", "[" * 50],
)
def test_a_garbage_line_costs_only_itself(garbage):
    lines = [garbage, '{"a": 1}', garbage, garbage, '{"b": 2}', garbage]
    assert split("\n".join(lines)) == list(enumerate(lines, 1))


@pytest.mark.parametrize("array", ['[\n{"a": 1},\n{"b": 2}\n]', '[{"a": 1}, {"b": 2}]'])
def test_a_title_above_an_array_costs_only_itself(array):
    assert [text for _, text in split(f"March\n\n{array}")] == ["March", '{"a": 1}', '{"b": 2}']


def test_values_reach_the_caller_as_they_were_written():
    event = '{"id": 123456789012345678901234567890, "note": "\\ud800 ],"}'
    assert split(f"[{event},\n 7]") == [(1, event), (2, "7")]


def test_a_pretty_object_is_numbered_by_its_first_line():
    assert [line for line, _ in split('{\n "a": {\n }\n}\n\n{"b": 1,\n "c": 2}\n{}')] == [1, 6, 8]


def test_an_unclosed_pretty_object_does_not_swallow_the_next():
    assert split('{\n "a": 1,\n{\n "b": 2\n}') == [(1, '{\n "a": 1,'), (3, '{\n "b": 2\n}')]


@pytest.mark.parametrize("layout", ["{}\n{}\n", "[{},\n{}]"])
def test_an_oversized_event_is_cut_but_stays_oversized(layout):
    (_, big), small = split(layout.format(json.dumps({"a": "x" * 900}), '{"b": 1}'), limit=50)
    assert 50 < len(big) < 60
    assert small == (2, '{"b": 1}')


def test_an_array_that_is_cut_short_is_reported():
    with pytest.raises(HabitusError, match="array on line 1 is never closed"):
        split('[{"a": 1},\n{"b": ')


def test_events_arrive_while_the_pipe_is_open(monkeypatch):
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as source, os.fdopen(writing, "wb", buffering=0) as sink:
        monkeypatch.setattr("sys.stdin", SimpleNamespace(buffer=source))
        events = read_events("-")
        for number in (1, 2):
            sink.write(b"{}\n")
            assert next(events) == (number, b"{}")


awkward = st.text('{}[],"\\ é\n', max_size=4)
objects = st.dictionaries(
    awkward,
    awkward | st.lists(st.dictionaries(awkward, awkward, max_size=1), max_size=2),
    max_size=2,
)


@settings(derandomize=True, deadline=None)
@given(st.lists(objects, max_size=20), st.sampled_from([None, 0, 2, "\t"]), st.booleans())
def test_every_layout_gives_the_same_events(events, indent, as_array):
    values = [events] if as_array else events
    text = "\n".join(json.dumps(value, indent=indent) for value in values)
    longest = max((len(json.dumps([event], indent=indent)) for event in events), default=2)
    assert [json.loads(value) for _, value in split(text, longest)] == events
