"""Tells a log's format by its content and hands it to that format's reader."""

import io
import re
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Any

from habitus.cli.files.text import label, open_utf8
from habitus.cli.logs.chat import add_run, messages_in
from habitus.cli.logs.model import Log, Options
from habitus.cli.logs.records import dig, json_values
from habitus.cli.logs.rows import Row, add_rows
from habitus.cli.logs.table import read_table
from habitus.cli.logs.temporal import add_history, history_in
from habitus.cli.logs.xes import read_xes
from habitus.schemas.errors import HabitusError

_XML = re.compile(rb"\s*<")
_JSON = re.compile(rb"\s*(\{|\[\s*([\[\]{]|$))")

Watch = Callable[[Iterator[Row]], Iterable[Row]]


def read_log(paths: list[str], options: Options, watch: Watch = iter) -> Log:
    """The files as one log. `watch` wraps the rows of CSV and XES, to show progress."""
    log = Log()
    for path in paths:
        name = label(path)
        with open_utf8(path) as stream:
            head = stream.peek()
            if _XML.match(head):
                add_rows(log, watch(read_xes(stream, options, name)), options, name)
            elif _JSON.match(head):
                _add_json(log, stream, options, name)
            else:
                add_rows(log, watch(read_table(stream, log, options, name)), options, name)
    if not log.events and not log.cases:
        raise HabitusError(f"{', '.join(map(label, paths))}: there are no events to learn from")
    _note_near_twins(log)
    return log


def _note_near_twins(log: Log) -> None:
    for kind, field in (("step", "name"), ("actor", "actor"), ("role", "role")):
        spellings: dict[str, str] = {}
        twins = [
            (first, name)
            for name in sorted(set(map(attrgetter(field), log.steps)))
            if (first := spellings.setdefault(name.casefold(), name)) != name
        ]
        if twins:
            example = " and ".join(map(repr, twins[0]))
            log.notes[f"{kind}s kept apart by capitals alone, such as {example}"] = len(twins)


def _add_json(log: Log, stream: io.BufferedReader, options: Options, name: str) -> None:
    if options.step or options.lifecycle:
        raise HabitusError(f"{name} is JSON, and --step and --lifecycle are for CSV and XES")
    for number, record in enumerate(_records(stream, name), 1):
        place = f"{name}, record {number}"
        if events := history_in(record):
            add_history(log, events, options, place)
        elif messages := messages_in(record):
            add_run(log, record, messages, options, place)
        elif dig(record, "type") and dig(record, "user_id"):
            raise HabitusError(f"{name} holds events, not a log: play it with `habitus simulate`")
        else:
            raise HabitusError(f"{place}: neither a Temporal history nor a run of chat messages")


def _records(stream: io.BufferedReader, name: str) -> Iterator[Any]:
    for value in json_values(stream.read().decode(), name):
        if isinstance(value, list) and not history_in(value) and not _is_bare_run(value):
            yield from value
        else:
            yield value


def _is_bare_run(value: list[Any]) -> bool:
    return messages_in(value) is not None and messages_in(value[0]) is None
