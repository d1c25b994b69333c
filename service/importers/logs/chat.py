"""Reads a model's run: the run is a case, and its tool calls are steps."""

import hashlib
import json
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from habitus.schemas.errors import HabitusError
from habitus.service.importers.logs.attributes import attributes_at, give
from habitus.service.importers.logs.calls import (
    Call,
    Piece,
    Result,
    is_message,
    pieces_of,
    unread_calls,
)
from habitus.service.importers.logs.model import (
    DEFAULT_ROLE,
    SECOND,
    Ending,
    Log,
    Options,
    Status,
    Step,
    StepEvent,
    dig,
    text_at,
)
from habitus.service.importers.logs.times import read_times

_MESSAGES = ("messages", "traj", "trajectory", "conversation", "items", "input")
_USUAL = {
    "case": ("id", "run_id"),
    "time": ("created", "created_at", "timestamp"),
    "actor": (
        *("actor_id", "user_id", "user", "metadata.user_id", "info.task.user_id"),
        "safety_identifier",
    ),
    "role": ("role_id", "agent_id", "agent"),
}
_OUTCOMES = frozenset({"success", "reward", "status"})
_UNFINISHED_RESPONSES: dict[str, Status | None] = {
    "cancelled": "CANCELLED",
    "incomplete": "CANCELLED",
    "in_progress": None,
    "queued": None,
}


class Transcript(NamedTuple):
    """A record of a run or of a part of one, with the calls and results of each of its turns."""

    record: Any
    place: str
    turns: list[list[Piece]]

    def has_calls(self) -> bool:
        return any(isinstance(piece, Call) for turn in self.turns for piece in turn)


def messages_in(record: Any) -> list[Any] | None:
    """The record's messages, if it is a run."""
    given = list(filter(_are_messages, (record, *(dig(record, key) for key in _MESSAGES))))
    # `input` may hold only the request, beside another list with what came of it.
    messages: list[Any] = max(given, key=lambda each: any(map(pieces_of, each)), default=[])
    output = dig(record, "output")
    if _are_messages(output) and messages[-len(output) :] != output:
        messages = messages + output
    return messages if messages or dig(record, "object") == "response" else None


def read_transcript(log: Log, record: Any, messages: list[Any], place: str) -> Transcript:
    turns: list[list[Piece]] = []
    for message in messages:
        if not (pieces := pieces_of(message)):
            continue
        # In Responses, the calls of one turn are items in a row, and have no role.
        if turns and not dig(message, "role") and isinstance(turns[-1][-1], Call):
            turns[-1] += pieces
        else:
            turns.append(pieces)
    for shape in unread_calls(record, [piece for turn in turns for piece in turn]):
        log.events += 1
        log.skipped[f"with a tool call in a shape or a place that is not read ({shape})"] += 1
    return Transcript(record, place, turns)


def add_run(log: Log, run: list[Transcript], options: Options) -> None:
    first, fields = run[0], {}
    for need, usual in _USUAL.items():
        path = getattr(options, need)
        found = (text_at(part.record, *([path] if path else usual)) for part in run)
        fields[need] = next(filter(None, found), "")
        if path and not fields[need]:
            raise HabitusError(f"{first.place}: the run has no {path!r} for --{need}")
    for path in options.attributes or ():
        if path.rpartition(".")[2] in _OUTCOMES:
            raise HabitusError(f"--attribute {path} is how a run ended, not known at its start")
    if not fields["actor"]:
        log.notes[
            "runs that name no user, and count as one actor unless --actor names a field"
        ] += 1
    actor = fields["actor"] or "assistant"
    case = _case(log, fields["case"], first.record)
    if fields["time"]:
        time = next(read_times([(1, fields["time"])], options, first.place))
    else:
        time = next(reversed(log.endings.values())).time + SECOND if log.endings else 0
    turns = [turn for part in run for turn in part.turns]
    steps = _steps(log, turns, Step(case, "", actor, fields["role"] or DEFAULT_ROLE, time))
    log.events += len(steps)
    log.cases.add(case)
    log.steps += steps
    for part in reversed(run):
        give(log, case, attributes_at(part.record, options))
    log.endings[case] = Ending(status := _status(run[-1].record), time, actor)
    if status is None:
        log.notes["responses that have not ended, and so teach nothing"] += 1


def _are_messages(value: Any) -> bool:
    return isinstance(value, list) and any(map(is_message, value))


def _case(log: Log, given: str, run: Any) -> str:
    """A run with no id is named after its content, so that two files' first runs stay apart."""
    case = title = given or "run-" + hashlib.sha256(json.dumps(run).encode()).hexdigest()[:12]
    if case in log.endings:
        case = f"{title}#{len(log.endings) + 1}"
    return case


def _status(run: Any) -> Status | None:
    for key in ("success", "reward"):
        score = dig(run, key)
        if isinstance(score, str):
            with suppress(ValueError, RecursionError):
                score = json.loads(score.lower())
        if isinstance(score, int | float):
            return "COMPLETED" if score > 0 else "FAILED"
    status = text_at(run, "status").lower()
    if dig(run, "object") == "response" and status in _UNFINISHED_RESPONSES:
        return _UNFINISHED_RESPONSES[status]
    return "FAILED" if status in {"failed", "error"} else "COMPLETED"


def _steps(log: Log, turns: list[list[Piece]], like: Step) -> list[Step]:
    steps: list[Step] = []
    unanswered = _Unanswered()
    for turn in turns:
        if any(isinstance(piece, Call) for piece in turn):
            unanswered.begin_turn()
        for piece in turn:
            if isinstance(piece, Call):
                step = replace(like, name=piece.name, digest=piece.digest())
                if steps and steps[-1].name == step.name and _failed(steps[-1]):
                    step.attempt = steps[-1].attempt + 1
                steps.append(step)
                unanswered.add(piece.id, step)
            elif answered := unanswered.take(piece):
                answered.later_events = (_outcome(answered, piece),)
            else:
                log.notes["tool results that answer no call that was read"] += 1
    return steps


def _failed(step: Step) -> bool:
    return any(later_event.type == "step-failed" for later_event in step.later_events)


def _outcome(step: Step, result: Result) -> StepEvent:
    outcome = StepEvent("step-completed", step.time, step.attempt, is_timed=False)
    if result.error is None:
        return outcome._replace(result=result.digest())
    return outcome._replace(type="step-failed", error=result.error)


class _Unanswered:
    """Models reuse call ids, so a result belongs to the first such call of the latest turn.

    A slow tool may also answer turns later, unless its id has been used again.
    """

    def __init__(self) -> None:
        self._latest: list[tuple[str, Step]] = []
        self._earlier: dict[str, Step] = {}

    def begin_turn(self) -> None:
        self._earlier.update(call for call in self._latest if call[0])
        self._latest = []

    def add(self, call_id: str, step: Step) -> None:
        self._earlier.pop(call_id, None)
        self._latest.append((call_id, step))

    def take(self, result: Result) -> Step | None:
        for place, (call_id, step) in enumerate(self._latest):
            if call_id == result.call_id if result.call_id else step.name == result.name:
                return self._latest.pop(place)[1]
        if self._latest and not result.call_id:
            return self._latest.pop(0)[1]
        return self._earlier.pop(result.call_id, None)


def is_response(transcript: Transcript) -> bool:
    record = transcript.record
    return isinstance(dig(record, "output"), list) or bool(dig(record, "previous_response_id"))


def runs_of(responses: list[Transcript]) -> Iterator[list[Transcript]]:
    """Those of one conversation, or that follow each other by `previous_response_id`."""
    conversations: defaultdict[str, list[Transcript]] = defaultdict(list)
    loose = []
    for response in sorted(responses, key=_created):
        if conversation := text_at(response.record, "conversation.id", "conversation"):
            conversations[conversation].append(response)
        else:
            loose.append(response)
    yield from conversations.values()
    yield from _chains(loose)


def _chains(responses: list[Transcript]) -> Iterator[list[Transcript]]:
    """Where a chain forks, the first branch goes on and each other is a run of its own."""
    followers: defaultdict[str, deque[int]] = defaultdict(deque)
    for number, response in enumerate(responses):
        if previous := text_at(response.record, "previous_response_id"):
            followers[previous].append(number)
    following = {
        number: waiting.popleft()
        for number, response in enumerate(responses)
        if (waiting := followers.get(text_at(response.record, "id")))
    }
    left, followed = dict(enumerate(responses)), set(following.values())
    # What is left after the chains that have a beginning can only be a circle.
    for number in sorted(left, key=followed.__contains__):
        chain = []
        while number in left:
            chain.append(left.pop(number))
            number = following.get(number, -1)
        if chain:
            yield chain


def _created(response: Transcript) -> float:
    try:
        return float(text_at(response.record, "created_at"))
    except ValueError:
        return 0
