"""What a paused run must know when it is resumed, kept in its `RunState`.

The SDK has no place for others' data. But it copies and serializes its records of approvals, also
those of a nested run, so the journal is such a record, under a name that no tool can have.
"""

import json
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from agents import RunContextWrapper
from agents.run_context import _ApprovalRecord

from habitus.client.calls import Progress
from habitus.client.questions import Question
from habitus.schemas.envelope import Json

_NAME = "habitus:journal"
_RUN = "run"


class Held(NamedTuple):
    """A call that waits for habitus's word. Under a guard, `request_id` names its question."""

    step_name: str
    reason: str
    request_id: str | None


@dataclass
class Pause:
    """Where a call stood when it interrupted its run."""

    key: str  # of its step's id
    inputs: Json
    is_marked: bool  # by the SDK's `needs_approval`
    progress: Json
    is_withdrawn: bool = False  # the start that `progress` is about has been given up
    # One of these three says why. With none, it is an agent whose own run is paused.
    question: Json | None = None
    held: Json | None = None
    output: Json | None = None  # it has run, and `question` is about this
    answer: Json | None = None  # one that says more than the SDK's yes or no

    @property
    def now(self) -> Progress:
        return Progress(**self.progress)

    @property
    def event(self) -> Json:
        event: Json = self.progress["event"]
        return event

    @property
    def reason(self) -> Question | Held | None:
        if self.question is not None:
            return Question(**self.question)
        return None if self.held is None else Held(**self.held)

    def is_open_in(self, uow_id: str) -> bool:
        return not self.is_withdrawn and self.event["uow_id"] == uow_id


class Journal:
    def __init__(self, context: RunContextWrapper[Any]) -> None:
        self._approvals = context._approvals

    @property
    def run(self) -> Json:
        return self._read(_RUN) or {}

    def note_run(self, **fields: Any) -> None:
        self._write(_RUN, fields)

    def pause_of(self, call_id: str | None) -> Pause | None:
        saved = self._read(f"call:{call_id}")
        return None if saved is None else Pause(**saved)

    def keep(self, call_id: str, pause: Pause) -> None:
        self._write(f"call:{call_id}", asdict(pause))

    def forget(self, call_id: str) -> None:
        if record := self._approvals.get(_NAME):
            record.rejection_messages.pop(f"call:{call_id}", None)

    def take_back_approval(self, call_id: str) -> None:
        """It has answered a question, and is no answer to the next."""
        for record in self._approvals.values():
            record.approved = [other for other in record.approved if other != call_id]
            record.live_mcp_grants.discard(call_id)

    def _read(self, name: str) -> Json | None:
        record = self._approvals.get(_NAME)
        text = record.rejection_messages.get(name) if record else None
        return None if text is None else dict(json.loads(text))

    def _write(self, name: str, value: Json) -> None:
        record = self._approvals.setdefault(_NAME, _ApprovalRecord())
        record.rejection_messages[name] = json.dumps(value)
