import io

import pytest

from habitus.schemas.errors import HabitusError
from habitus.service.importers.logs.columns import Columns
from habitus.service.importers.logs.model import Log, Options, Step
from habitus.service.importers.logs.xes import read_xes


def attributes(values):
    return "".join(f'<string key="{key}" value="{value}"/>' for key, value in values.items())


def event(name, second=None, inside=""):
    time = {} if second is None else {"time:timestamp": f"1970-01-01T01:00:0{second}+01:00"}
    return (
        f"<event>{attributes({'concept:name': name, 'org:resource': 'Zoë'} | time)}{inside}</event>"
    )


def trace(name, *events):
    return f"<trace>{''.join(events)}{attributes({'concept:name': name})}</trace>"


def xes(*parts, encoding="UTF-8"):
    return (
        f'<?xml version="1.0" encoding="{encoding}"?>\n<log xmlns="urn:xes">{"".join(parts)}</log>'
    )


ONE = trace("c1", event("a &amp; b", 1))
STEP = Step("c1", "a & b", "Zoë", "default", 1_000_000)


@pytest.mark.parametrize(
    ("declared", "actual"),
    [
        ("UTF-8", "utf-8-sig"),
        ("ISO-8859-1", "latin-1"),
        ("UTF-16", "utf-16"),
        ("UTF-8", "utf-16"),
        ("UTF-8", "cp1252"),
    ],
)
def test_the_encoding_need_not_be_the_declared_one(read, declared, actual):
    assert read(xes(ONE, encoding=declared).encode(actual)).steps == [STEP]


def test_tags_may_have_a_prefix(read):
    prefixed = ONE.replace("<", "<x:").replace("<x:/", "</x:")
    assert read(f'<x:log xmlns:x="urn:xes">{prefixed}</x:log>').steps == [STEP]


def test_globals_and_nested_attributes_are_not_the_events_own(read):
    defaults = f'<global scope="event">{attributes({"org:role": "UNKNOWN"})}</global>'
    nested = f'<string key="note" value="">{attributes({"concept:name": "inner"})}</string>'
    assert read(xes(defaults, trace("c1", event("a &amp; b", 1, nested)))).steps == [STEP]


def test_each_trace_is_a_case_whatever_its_name(read):
    log = read(xes(ONE, ONE, f"<trace>{event('a', 1)}</trace>"))
    assert [step.case for step in log.steps] == ["c1", "c1#2", "trace"]


def test_a_log_with_no_times_keeps_the_order_of_the_file(read):
    log = read(xes(trace("c2", event("b"), event("a")), trace("c1", event("c"))))
    assert [step.name for step in sorted(log.steps, key=lambda step: step.time)] == ["b", "a", "c"]


@pytest.mark.parametrize("key", ["office", "case:office"])
def test_an_option_may_name_an_attribute_of_the_trace(read, key):
    log = read(xes(trace("c1", event("a", 1), attributes({"office": "north"}))), role=key)
    assert log.steps[0].role == "north"


@pytest.mark.parametrize("key", [None, "concept:name", "case:concept:name"])
def test_no_attribute_of_an_event_displaces_the_name_of_its_trace(read, key):
    shadowing = event("a", 1, attributes({"case:concept:name": "other"}))
    assert read(xes(trace("c1", shadowing)), case=key).cases == {"c1"}


def test_the_case_may_be_an_attribute_of_the_events(read):
    assert read(xes(trace("c1", event("a", 1, attributes({"po": "7"})))), case="po").cases == {"7"}


def test_a_float_that_is_not_a_number_is_a_missing_value(read):
    inside = '<float key="org:role" value="nan"/>' + attributes({"org:group": "Nan"})
    assert read(xes(trace("c1", event("a", 1, inside)))).steps[0].role == "Nan"


def test_the_first_rows_come_before_the_file_is_read():
    source = io.BytesIO(xes(ONE * 20_000).encode())
    stream = io.BufferedReader(source)
    columns = Columns(Log(), Options(), "log")
    assert next(read_xes(stream, columns, Options(), "log")).case == "c1"
    assert source.tell() < len(source.getvalue()) / 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            f'<!DOCTYPE log [<!ENTITY e "x">]><log>{trace("&e;", event("a"))}</log>',
            "never expanded",
        ),
        ('<!DOCTYPE log SYSTEM "other.dtd"><log/>', "never expanded"),
        (xes(ONE)[:-20], "line 2: the file is cut short"),
        (xes(trace("a & b")), "line 2: not well-formed"),
        ("<html></html>", "not XES"),
        (xes("<a>" * 300), "nested more than"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(read, content, message):
    with pytest.raises(HabitusError, match=message):
        read(content)
