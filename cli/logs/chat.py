"""Reads a run in OpenAI's chat format: the run is a case, and its tool calls are steps."""

import hashlib
import json
import re
from contextlib import suppress
from typing import Any

from habitus.cli.logs.model import DEFAULT_ROLE, SECOND, Ending, Log, Options, Sequel, Status, Step
from habitus.cli.logs.records import dig, error_of, text_at
from habitus.cli.logs.times import read_times
from habitus.schemas.errors import HabitusError

_MESSAGES = ("messages", "traj", "trajectory", "conversation")
_USUAL = {
    "case": ("id", "run_id"),
    "time": ("created", "created_at", "timestamp"),
    "actor": ("actor_id", "user_id", "user", "metadata.user_id", "info.task.user_id"),
    "role": ("role_id", "agent_id", "agent"),
}
_ERROR_TEXT = re.compile(r"\s*error\b(?:\W+(?:code\W+|http\W+)?([45]\d\d)\b)?", re.IGNORECASE)


def messages_in(record: Any) -> list[Any] | None:
    """The record's messages, if it is a run."""
    for messages in (record, *(dig(record, key) for key in _MESSAGES)):
        if isinstance(messages, list) and messages and dig(messages[0], "role"):
            return messages
    return None


def add_run(log: Log, run: Any, messages: list[Any], options: Options, place: str) -> None:
    fields = {}
    for need, usual in _USUAL.items():
        path = getattr(options, need)
        fields[need] = text_at(run, path) if path else text_at(run, *usual)
        if path and not fields[need]:
            raise HabitusError(f"{place}: the run has no {path!r} for --{need}")
    if not fields["actor"]:
        log.notes[
            "runs that name no user, and count as one actor unless --actor names a field"
        ] += 1
    actor = fields["actor"] or "assistant"
    case = _case(log, fields["case"], run)
    if fields["time"]:
        time = next(read_times([(1, fields["time"])], options, place))
    else:
        time = next(reversed(log.endings.values())).time + SECOND if log.endings else 0
    steps = _steps(messages, case, actor, fields["role"] or DEFAULT_ROLE, time)
    log.events += len(steps)
    log.cases.add(case)
    log.steps += steps
    log.endings[case] = Ending(_status(run), time, actor)


def _case(log: Log, given: str, run: Any) -> str:
    """A run with no id is named after its content, so that two files' first runs stay apart."""
    case = title = given or "run-" + hashlib.sha256(json.dumps(run).encode()).hexdigest()[:12]
    if case in log.endings:
        case = f"{title}#{len(log.endings) + 1}"
    return case


def _status(run: Any) -> Status:
    for key in ("success", "reward"):
        if isinstance(score := dig(run, key), int | float):
            return "COMPLETED" if score > 0 else "FAILED"
    return "FAILED" if text_at(run, "status").lower() in {"failed", "error"} else "COMPLETED"


def _steps(messages: list[Any], case: str, actor: str, role: str, time: int) -> list[Step]:
    steps: list[Step] = []
    # Models reuse call ids, so a result belongs to the latest turn's first unanswered call.
    unanswered: list[tuple[str, Step]] = []
    for message in messages:
        if calls := _calls(message):
            unanswered = []
        for call_id, name in calls:
            step = Step(case, name, actor, role, time)
            if steps and steps[-1].name == name and _failed(steps[-1]):
                step.attempt = steps[-1].attempt + 1
            steps.append(step)
            unanswered.append((call_id, step))
        if dig(message, "role") in ("tool", "function"):
            _answer(unanswered, message)
    return steps


def _calls(message: Any) -> list[tuple[str, str]]:
    calls = dig(message, "tool_calls")
    if not isinstance(calls, list) or not calls:
        calls = [dig(message, "function_call")]
    named = (
        (text_at(call, "id"), text_at(call, "function.name", "custom.name", "name"))
        for call in calls
    )
    return [(call_id, name) for call_id, name in named if name]


def _failed(step: Step) -> bool:
    return any(sequel.type == "step-failed" for sequel in step.sequels)


def _answer(unanswered: list[tuple[str, Step]], message: Any) -> None:
    answered = text_at(message, "tool_call_id")
    for place, (call_id, step) in enumerate(unanswered):
        if answered in (call_id, ""):
            error = _error(message)
            outcome = Sequel("step-completed", step.time, step.attempt)
            step.sequels = (
                outcome if error is None else outcome._replace(type="step-failed", error=error),
            )
            del unanswered[place]
            return


def _error(message: Any) -> dict[str, str] | None:
    """The format has no field for failure, so this goes by the habits of tools."""
    content = dig(message, "content")
    if isinstance(content, list) and content:
        content = dig(content[0], "text")
    if isinstance(content, str):
        if found := _ERROR_TEXT.match(content):
            return error_of(found[1] or "", text_at({"text": content[:1000]}, "text"))
        with suppress(ValueError, RecursionError):
            content = json.loads(content)
    if dig(content, "error") or dig(message, "is_error") or dig(message, "status") == "error":
        return error_of(text_at(content, "error.code"), text_at(content, "error.message", "error"))
    return None
