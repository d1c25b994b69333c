"""Tells a log's format by its content and hands it to that format's reader."""

import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from operator import attrgetter
from pathlib import Path
from typing import Any

from habitus.schemas.errors import HabitusError
from habitus.schemas.recall import ConversationTurn
from habitus.service.importers.files import as_text, as_utf8, label, open_bytes
from habitus.service.importers.logs import outcomes
from habitus.service.importers.logs.attributes import choose
from habitus.service.importers.logs.calls import is_message
from habitus.service.importers.logs.chat import (
    Transcript,
    add_run,
    is_response,
    messages_in,
    read_transcript,
    runs_of,
)
from habitus.service.importers.logs.columns import Columns
from habitus.service.importers.logs.folders import files_in
from habitus.service.importers.logs.formats import (
    SQLITE,
    is_ocel_json,
    not_understood,
    ocel_error,
    refuse_sqlite,
    tracer_of,
)
from habitus.service.importers.logs.model import (
    NOBODY,
    CutShort,
    Log,
    Options,
    dig,
    json_values,
    listed,
)
from habitus.service.importers.logs.parquet import PARQUET, parts_in, read_parquet, read_parts
from habitus.service.importers.logs.rows import Row, add_rows, skip_unowned
from habitus.service.importers.logs.table import read_table
from habitus.service.importers.logs.temporal import Run, add_histories, history_in, read_history
from habitus.service.importers.logs.traces import Traces, is_protobuf
from habitus.service.importers.logs.xes import read_xes

_XML = re.compile(rb"\s*<")
_JSON = re.compile(rb"\s*(\{|\[\s*([\[\]{]|$))")
# Among a program's own output, traces are no table: the JSON reader names the line in the way.
_TRACE_LINE = re.compile(rb'\n\{( ?"(resourceSpans|eventTime|eventType)":|\n +"name":)')

Watch = Callable[[Iterator[Row]], Iterable[Row]]


def read_log(paths: list[str], options: Options, watch: Watch = iter) -> Log:
    """The files as one log. `watch` wraps the rows of tables and XES, to show progress."""
    log = Log()
    records, fruitless = _Records(log, options), []
    attempts: list[outcomes.Attempt] = []
    for path, parts in _sources(paths, log):
        name, before, has_steps = label(path), len(log.steps), False
        columns, rows = Columns(log, options, name), None
        with ExitStack() as stack:
            if parts:
                rows = read_parts(parts, log, columns, options, name)
            elif (stream := stack.enter_context(open_bytes(path))).peek().startswith(PARQUET):
                rows = read_parquet(stream, log, columns, options, name)
            elif is_protobuf(stream.peek()):
                _refuse_outcomes(options, name)
                has_steps = records.traces.read_protobuf(stream, name)
            elif (head := (stream := as_utf8(stream, name)).peek()).startswith(SQLITE):
                refuse_sqlite(stream, name)
            elif _XML.match(head):
                _refuse_outcomes(options, name)
                rows = read_xes(stream, columns, options, name)
            elif _JSON.match(head) or _TRACE_LINE.search(head):
                _refuse_outcomes(options, name)
                has_steps = records.read(stream, name)
            else:
                rows = read_table(stream, log, columns, options, name)
            if rows is not None:
                attempts += add_rows(log, watch(rows), columns, options, name)
        if not has_steps and len(log.steps) == before:
            fruitless.append(name)
    records.finish()
    outcomes.settle(log, _with_actors_if_any(log, attempts))
    if not log.events and not log.cases:
        raise not_understood(f"{_named(paths)}: there are no events to learn from")
    if fruitless:
        log.notes[f"files that gave no step, such as {fruitless[0]}"] = len(fruitless)
    _note_case_variants(log)
    choose(log, options, _named(paths))
    return log


def require_steps(log: Log, paths: list[str]) -> None:
    """Refuse a log that gave no step, with what became of its events."""
    if log.steps:
        return
    skipped = ", ".join(f"{number:,} {reason}" for reason, number in log.skipped.most_common(3))
    cause = f"all events were skipped: {skipped}" if skipped else "no run has a tool call"
    raise not_understood(f"{_named(paths)}: found no step to learn from ({cause})")


def _sources(paths: list[str], log: Log) -> Iterator[tuple[str, list[Path]]]:
    """Each file to read, or a folder with its Parquet parts. Any other stands for its files."""
    for path in paths:
        if (parts := parts_in(path, log)) or path == "-" or not Path(path).is_dir():
            yield path, parts
        # An exporter that has just rotated its file leaves an empty one.
        elif files := [file for file in files_in(path) if file.stat().st_size]:
            yield from ((str(file), []) for file in files)
        else:
            raise HabitusError(f"{path} is a directory with no file to read")


def _refuse_outcomes(options: Options, name: str) -> None:
    for need in outcomes.HEADERS:
        if getattr(options, need):
            raise HabitusError(f"{name} is no table, and --{need} is for CSV and Parquet")


def _with_actors_if_any(log: Log, attempts: list[outcomes.Attempt]) -> list[outcomes.Attempt]:
    """A file that names no actor is read only if no other names one."""
    if not log.is_anonymous():
        skipped = skip_unowned(log, log.steps)
        log.steps = [step for step in log.steps if id(step) not in skipped]
        return [attempt for attempt in attempts if id(attempt.step) not in skipped]
    if log.steps:
        log.warnings.append(
            f"no event names an actor, so all cases are those of one user, {NOBODY!r}, and no "
            f"path is learned. --actor names a column (it has: {listed(log.columns)})"
        )
    return attempts


def _named(paths: list[str]) -> str:
    more = f" and {len(paths) - 3:,} more" if len(paths) > 3 else ""
    return ", ".join(map(label, paths[:3])) + more


def _note_case_variants(log: Log) -> None:
    for kind, field in (("step", "name"), ("actor", "actor"), ("role", "role")):
        spellings: dict[str, str] = {}
        variants = [
            (first, name)
            for name in sorted(set(map(attrgetter(field), log.steps)))
            if (first := spellings.setdefault(name.casefold(), name)) != name
        ]
        if variants:
            example = " and ".join(map(repr, variants[0]))
            log.notes[f"{kind}s kept apart by capitals alone, such as {example}"] = len(variants)


class _Records:
    """Reads JSON files. Histories, responses and traces wait for the last, which may have more."""

    def __init__(self, log: Log, options: Options) -> None:
        self._log, self._options = log, options
        self._histories: list[Run] = []
        self._responses: list[Transcript] = []
        self.traces = Traces(log, options)

    def read(self, stream: io.BufferedReader, name: str) -> bool:
        """Whether the file has a step."""
        has_steps, traced = False, self.traces.records
        try:
            for number, record in enumerate(self._records(stream, name), 1):
                if is_ocel_json(record) and not history_in(record) and messages_in(record) is None:
                    raise ocel_error(name, "JSON")
                if self._options.step or self._options.lifecycle:
                    raise HabitusError(
                        f"{name} is JSON, and --step and --lifecycle are for CSV and XES"
                    )
                has_steps |= self._add(record, name, f"{name}, record {number}")
        except CutShort:
            # Exporters append to their files, which are copied while they do.
            if self.traces.records == traced:
                raise
            self._log.warnings.append(f"{name}: its last line is cut short, and is passed over")
        return has_steps

    def finish(self) -> None:
        self.traces.finish()
        add_histories(self._log, self._histories)
        for run in runs_of(self._responses):
            add_run(self._log, run, self._options)

    def _add(self, record: Any, name: str, place: str) -> bool:
        if self.traces.add(record, place):
            return True
        if events := history_in(record):
            self._histories.append(read_history(events, self._options, place))
            return bool(self._histories[-1].steps)
        if (messages := messages_in(record)) is not None:
            transcript = read_transcript(self._log, record, messages, place)
            if is_response(transcript):
                self._responses.append(transcript)
            else:
                add_run(self._log, [transcript], self._options)
            return transcript.has_calls()
        if dig(record, "type") and dig(record, "user_id"):
            raise HabitusError(f"{name} holds events, not a log: play it with `habitus simulate`")
        if tracer := tracer_of(record):
            raise not_understood(f"{name} is in {tracer}'s own format: export the traces as OTLP")
        raise not_understood(f"{place}: neither a Temporal history nor a run of chat messages")

    def _records(self, stream: io.BufferedReader, name: str) -> Iterator[Any]:
        values = json_values(as_text(stream.read(), name), name)
        for value in values:
            if _is_bare_message(value):
                messages = [value, *values]
                if not _is_bare_run(messages):
                    raise not_understood(f"{name} mixes single messages with whole runs")
                self._log.notes["files of single messages, each of which is read as one run"] += 1
                yield messages
            elif isinstance(value, list) and not history_in(value) and not _is_bare_run(value):
                yield from value
            else:
                yield value


def _is_bare_message(value: Any) -> bool:
    """Our own `conversation-turn` has a role too."""
    is_ours = dig(value, "type") == ConversationTurn.TYPE
    return is_message(value) and not is_ours and messages_in(value) is None


def _is_bare_run(values: list[Any]) -> bool:
    return any(map(_is_bare_message, values)) and all(messages_in(v) is None for v in values)
