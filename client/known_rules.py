"""What the rules that the client last knew say of a step's events, with habitus there or away."""

import logging
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING

from habitus.client.calls import Call, Progress
from habitus.client.copies import subject_of
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal

if TYPE_CHECKING:
    from habitus.client.deciding import Bearing, Ruling

log = logging.getLogger("habitus.client")
APPROVAL = "human_approval"
AWAY = "away"  # in place of a verdict: the event is in the buffer
ENFORCED = {"enforced": True}
_WENT_ON = {"verdict": "proceed", "version": 0}  # by no rule of the user's own


class KnownRules:
    """For one call. It `is_enforced` once a `wait` has said so, whatever any copy says."""

    def __init__(self, call: Call) -> None:
        self._call, self._connection = call, call.habitus.connection
        self._settings = self._connection.settings
        self.is_enforced = self._said_write = False

    def without_habitus(
        self, event: Json, sent: Json, attempt: int
    ) -> tuple[Progress, bytes | None]:
        """Also the event as it is to be buffered, if that is not as it is. For any thread."""
        ruling, _ = self.rule_on(event, attempt)
        raw = ruling.raw if ruling else None
        if ruling is not None and ruling.verdict not in (None, "proceed"):
            return ruled(sent, ruling), raw
        if self.only_habitus_approves(event):
            return awaiting_approval(Progress(sent), sent["id"]), raw
        if needs_approval(sent):
            return Progress(sent, AWAY), raw
        if self.must_wait(event):
            return Progress(sent, "wait", ENFORCED), raw
        if ruling is not None:
            return ruled(sent, ruling), raw
        if (bearing := self._bearing(event)) and bearing.reserves:
            raw = self._connection.encoded(event | {"client_verdict": _WENT_ON})
        return Progress(sent), raw

    def _bearing(self, event: Json) -> "Bearing | None":
        """By the last known rules. None if there are none, or the event is no start."""
        copies, subject = self._connection.copies, subject_of(event)
        copy = copies.covering(*subject) if self._settings.local_decisions else None
        copy = copy or copies.shared_for(subject[1])
        if copy is None or not is_a_start(event) or "tenant" in event:
            return None
        try:
            bearing: Bearing = _deciding().bearing_on(copy, event)
        except Exception:  # as for a type of rule that is newer than this client
            log.debug("the rules of %s cannot be read here", self._call.step.name, exc_info=True)
            return None
        return bearing

    def must_wait(self, event: Json) -> bool:
        """Whether it is a start that may go on only by habitus's word."""
        if not is_a_start(event):
            return False
        bearing = self._bearing(event)
        is_bound = self.is_enforced or (bearing is not None and bearing.must_wait)
        return is_bound or self._lacks_rules(event, bearing)

    def lacks_rules(self, event: Json) -> bool:
        """Whether `without_rules` holds it."""
        return self._lacks_rules(event, self._bearing(event))

    def _lacks_rules(self, event: Json, bearing: "Bearing | None") -> bool:
        shared = self._connection.copies.shared
        is_known = bearing is not None and shared is not None and shared.knows(subject_of(event)[1])
        return self._settings.without_rules == "hold" and not is_known

    def is_guarded(self, event: Json) -> bool:
        bearing = self._bearing(event)
        return bearing is not None and bearing.is_guarded

    def only_habitus_approves(self, event: Json) -> bool:
        """Whether a guard holds the start while habitus is away, whatever its user says."""
        if (bearing := self._bearing(event)) is None or not bearing.is_guarded:
            return False
        return self.must_wait(event) or (bearing.needs_others and needs_approval(event))

    def is_protected(self, start: Json) -> bool:
        bearing = self._bearing(start)
        return self._call.excused > 0 or (bearing is not None and bearing.is_protected)

    def rule_on(self, event: Json, attempt: int) -> "tuple[Ruling | None, bool]":
        """What the last known rules say, and whether those are current."""
        if not self._settings.local_decisions or "tenant" in event:  # the copies are of one tenant
            return None, False
        deciding, call = _deciding(), self._call
        effect = event["step"].get("effect")
        # habitus remembers that an earlier attempt was a write, and only this call's are known.
        saw_start = call.is_first and not (self._said_write and effect is None)
        self._said_write |= effect == "write"
        found = self._connection.copies.find(*subject_of(event))
        if found is None or (call.repeated and "error" in event and "attempt" not in event):
            return None, False
        try:
            ruling = deciding.rule_on(
                found[0],
                event,
                attempt=attempt,
                excused=call.excused,
                saw_start=saw_start,
                only_needed=self._settings.send == "needed",
            )
        except Refusal:  # habitus is going to say why
            return None, False
        except Exception:  # as for a type of rule that is newer than this client
            log.debug("%s cannot be decided here", call.step.name, exc_info=True)
            return None, False
        return ruling, found[1]


@cache
def _deciding() -> ModuleType:
    """On the step's own thread: on the link's, the import would use up other steps' deadlines."""
    from habitus.client import deciding

    return deciding


def ruled(event: Json, ruling: "Ruling") -> Progress:
    decision = ruling.decision
    return Progress(event, ruling.verdict, decision.params, ruling.reason, decision.delay_ms, 1)


def awaiting_approval(now: Progress, request_id: str) -> Progress:
    """For a guard's question that nobody here is to be asked, or asked again."""
    params = {"request_id": request_id, "kind": "approval"} | (now.params or {})
    return now._replace(verdict="wait", params=params, is_guarded=True)


def is_a_start(event: Json | None) -> bool:
    return event is not None and event["type"] == "step-started"


def needs_approval(event: Json) -> bool:
    return bool(event["step"].get("type") == APPROVAL)
