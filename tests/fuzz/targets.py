"""Each target takes any bytes, and raises only if habitus is at fault."""

import json
import re
import tempfile
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import orjson
from aiokafka import ConsumerRecord

from habitus.engine.ordering import read_record
from habitus.engine.simulator import Simulator
from habitus.engine.topics import Topics
from habitus.memory.kernel.tables import TABLES, Lane, Row
from habitus.memory.procedures.expressions import parse_condition
from habitus.memory.rules.transfer import checked_rules
from habitus.memory.rules.triggers import ABSENT, Glob, escape
from habitus.schemas.catalog import OUTPUT_TYPES
from habitus.schemas.dead_letters import dead_letter, with_original
from habitus.schemas.errors import HabitusError, Refusal
from habitus.schemas.policy import Policy
from habitus.schemas.times import format_time, parse_time
from habitus.service.explain import parse_since
from habitus.service.importers.documents import read_document
from habitus.service.importers.events import read_events
from habitus.service.importers.learning.timeline import Timeline
from habitus.service.importers.logs.model import Options
from habitus.service.importers.logs.reading import read_log
from habitus.service.importers.logs.times import read_times
from tests.fuzz import naive
from tests.support.fuzzing import furnishing

POLICY, TOPICS = Policy(), Topics("")
_TOO_LONG = re.compile("at most [0-9]+ characters")
_VALUES = [ABSENT, None, 0, 7.5, "", "12", "text", True, [], [1, "a"], {"a": None}]
_ROLES_OWN = (
    "entry",
    "pattern",
    "holder",
    "child",
    "heir",
    "reliance",
    "archived",
    "catalogue",
    "checkout",
)


def events(data):
    """Lines of events, played on a tenant that has something of every kind."""
    simulator = _furnished()
    for number, line in enumerate(data.split(b"\n")[:12]):
        _check_outputs(simulator.feed(line, number))
    _check_state(simulator)


def records(data):
    """A Kafka record: its topic, lines of `name:value` headers, a blank line and its value."""
    head, _, value = data.partition(b"\n\n")
    topic, *lines = head.split(b"\n")
    headers = [(n.decode(errors="ignore"), v) for n, _, v in (x.partition(b":") for x in lines)]
    name = next((t for t in TOPICS.consumed if t.encode() == topic), TOPICS.events)
    record = ConsumerRecord(name, 0, 0, 1_772_445_600_000, 1, None, value, None, 0, 0, headers)
    if (arrival := read_record(record, TOPICS, POLICY)) is None:
        return
    simulator, refusal = Simulator(), arrival.refusal
    if arrival.event is not None:
        try:
            _check_outputs(simulator.apply(arrival.event))
            _check_state(simulator)
        except Refusal as error:
            refusal = error
    if refusal is not None:
        source = record.topic, record.partition, record.offset
        letter = dead_letter(refusal, value, {"at": source}, record.timestamp, arrival.headers)
        _check_outputs([with_original(letter, value)])


def globs(data):
    """Two patterns and a name, a line each."""
    ours, theirs, name, *_ = [*data.decode(errors="ignore").split("\n", 2), "", ""]
    assert Glob(escape(name)).matches(name)
    if naive.tokens(ours) is None or naive.tokens(theirs) is None:
        with suppress(ValueError):
            Glob(ours), Glob(theirs)
            raise AssertionError("a dangling backslash was accepted")
        return
    first, second = Glob(ours), Glob(theirs)
    assert first.matches(name) == naive.overlap(ours, escape(name))
    assert first.overlaps(second) == second.overlaps(first) == naive.overlap(ours, theirs)
    if first.matches(name):  # or the rule book's index would miss it
        assert name.startswith(first.prefix) and name.endswith(first.suffix)


def conditions(data):
    text = data.decode(errors="ignore")
    try:
        condition = parse_condition(text, ("item",))
    except ValueError as error:
        assert type(error) is ValueError and str(error)
        return
    denied = None
    with suppress(ValueError):  # it begins with `if`, or is now too deep
        denied = parse_condition(f"not ({text})", ("item",))
    for shift in range(len(_VALUES)):
        values = dict(zip(condition.references, _VALUES[shift:] + _VALUES * 999, strict=False))
        holds = condition.holds(values.__getitem__)
        assert type(holds) is bool
        assert denied is None or denied.holds(values.__getitem__) is not holds


def times(data):
    """One time a line, as an event, `--since` and a log's column would have it."""
    lines = data.decode(errors="ignore").split("\n")[:4]
    for text in lines:
        with suppress(HabitusError):
            format_time(max(0, parse_since(text, 1_772_445_600_000)))
        try:
            time = parse_time(text)
        except ValueError:
            continue
        assert parse_time(format_time(time)) == time
    for options in (Options(), Options(day_first=True), Options(time_format=lines[-1])):
        with suppress(HabitusError):
            found = list(read_times(list(enumerate(lines)), options, "log"))
            assert [type(time) for time in found] == [int] * len(lines)


def documents(data):
    """A file of rules, as `habitus rules import` reads it."""
    with _file(data) as path, suppress(HabitusError):
        document = read_document(path)
        json.dumps(document, allow_nan=False)
        simulator = Simulator()
        for number, rule in enumerate(checked_rules(document, POLICY)):
            event = {"id": str(number), "type": "rule-saved", "user_id": "ada", "rule": rule}
            _check_outputs(simulator.feed(json.dumps(event).encode(), number))


def event_files(data):
    found = None
    with _file(data) as path, suppress(HabitusError):
        found = [text for _, text in read_events(path)]
    if (expected := naive.events_in(data)) is not None:
        assert found is not None and list(map(orjson.loads, found)) == expected


def logs(data):
    """A log of any format. The core must take all that is read of it, but for too long a name."""
    try:
        with _file(data) as path:
            timeline = Timeline(read_log([path], Options()))
    except HabitusError:
        return
    simulator = Simulator()
    for event in timeline.events("default"):
        outputs = simulator.send(event)
        _check_outputs(outputs)
        for output in outputs:
            assert output["type"] != "dead-letter" or _TOO_LONG.search(output["detail"]), output[
                "detail"
            ]


def _check_outputs(outputs):
    for output in orjson.loads(orjson.dumps(outputs)):
        OUTPUT_TYPES[output["type"]].model_validate(output)
        assert output.get("reason") != "internal_error", output["detail"]


def _check_state(simulator):
    """Postgres must take every row, and the core must be able to read it back."""
    for bucket, bodies in simulator.rows().items():
        for key, body in bodies.items():
            if _furniture().get(bucket, {}).get(key) is not body:
                address = "".join((*bucket, key)).encode()
                assert b"\x00" not in address and len(address) < 2600, bucket[0]
                assert -(2**63) <= (TABLES[bucket[0]].decode(body).due or 0) < 2**63


@cache
def _furniture():
    simulator = Simulator()
    for event in furnishing():
        simulator.send(event)
    return simulator.rows()


def _furnished():
    simulator = Simulator()
    simulator.source.store(_furniture_rows())
    return simulator


@cache
def _furniture_rows():
    return [
        Row(
            (*bucket, key),
            Lane("role" if bucket[0].startswith(_ROLES_OWN) else "user", 0),
            body,
            TABLES[bucket[0]].decode(body).due,
        )
        for bucket, bodies in _furniture().items()
        for key, body in bodies.items()
    ]


@contextmanager
def _file(data):
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(data)
        yield file.name


TARGETS = {
    "events": events,
    "triggers": events,
    "procedures": events,
    "records": records,
    "globs": globs,
    "conditions": conditions,
    "times": times,
    "documents": documents,
    "event_files": event_files,
    "csv": logs,
    "xes": logs,
    "temporal": logs,
    "chat": logs,
}
