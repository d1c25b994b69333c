"""Deciding a step event here, with the core's own matcher, from a copy of its user's rules.

It loads a part of the core, so it is imported by the first step and not with the client.
"""

import os
import threading
from typing import NamedTuple

import msgspec

from habitus.client.copies import subject_of
from habitus.client.projection import FieldProjection, step_name
from habitus.client.transport import encode
from habitus.memory.rules import commands
from habitus.memory.rules.approvals import guards
from habitus.memory.rules.case import FAILED, STARTED, Case, Decision
from habitus.memory.rules.copies import FORMAT, Copies, RuleCopy
from habitus.memory.rules.index import RuleIndex
from habitus.memory.rules.match import Match, acting, matching
from habitus.memory.rules.records import ROLE_RULES, RULES, SHARED_RULES, definition
from habitus.memory.rules.triggers import empty_fields
from habitus.memory.rules.types import ParallelLimit
from habitus.schemas.decode import decode_event
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal
from habitus.schemas.policy import Policy
from habitus.schemas.steps import MOST_ACTED, ClientVerdict, StepEvent

_LIMITS = Policy()
_NAMING = ("id", "time", "type", "user_id", "uow_id", "agent_id", "role_id", "step")
_encode_verdict = msgspec.json.Encoder().encode
# An index compiles its rules as it is read, so a second thread could miss one.
_reading = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_reading.acquire, after_in_parent=_reading.release, after_in_child=_reading.release
    )


class Ruling(NamedTuple):
    """One that is not `is_final` holds only if habitus is away."""

    is_final: bool
    verdict: str | None
    reason: str
    decision: Decision
    raw: bytes  # the event as it is to be sent, with the verdict if that is to be recorded


class Bearing(NamedTuple):
    """What the rules that need habitus have to do with a start."""

    must_wait: bool  # for habitus, however long it is away
    is_protected: bool
    reserves: bool  # a slot or a moment, unless habitus is told that it has gone on
    is_guarded: bool
    needs_others: bool  # its own user's approval is not enough


class _Format(msgspec.Struct):
    format: int


def read_copies(answer: bytes) -> list[RuleCopy | None]:
    """Raises `Refusal` for those of a server that decides otherwise."""
    if msgspec.json.decode(answer, type=_Format).format != FORMAT:
        raise Refusal("not_found", "its rules are of another format")
    return msgspec.json.decode(answer, type=Copies).copies


def rule_on(
    copy: RuleCopy, fields: Json, *, attempt: int, excused: int, saw_start: bool, only_needed: bool
) -> Ruling | None:
    """None if the copy says nothing safe. `attempt` stands in if the event names none.

    The event is read back from the bytes that are sent, so the stream sees the very same one.
    """
    raw = encode(needs_of(copy, fields).cut(fields) if only_needed else fields)
    event = decode_event(raw, _LIMITS, time=0)
    assert isinstance(event, StepEvent)
    case = Case.of(event, event.attempt or attempt, None, copy.unknown_effect)
    case.excused = excused
    with _reading:
        matches = matching(copy.as_indexes, case)
    if not saw_start and commands.hangs_on_its_start(case, matches):
        return None
    decision = commands.decide_without_state(copy.as_indexes, matches, case, event.step)
    if decision.verdict not in commands.SELF_SERVED:
        return None
    can_report = len(decision.acted) <= MOST_ACTED and (case.kind != FAILED or event.attempt)
    asks = commands.needs_the_stream(event, case, matches)
    is_final = bool(can_report) and not (asks or commands.has_a_question(decision, case))
    verdict, reason = commands.outright(decision, case)
    if is_final or (can_report and (decision.verdict or _goes_round_the_gate(case, matches))):
        said = ClientVerdict(
            verdict=verdict,
            version=copy.version,
            rule_id=decision.rule_id,
            delay_ms=decision.delay_ms,
            acted=list(decision.acted) or None,
        )
        raw = b'%b,"client_verdict":%b}' % (raw[:-1], _encode_verdict(said))
    if decision.params:  # a rule's default is the caller's to change
        decision.params = msgspec.json.decode(_encode_verdict(decision.params))
    return Ruling(is_final, verdict if is_final else decision.verdict, reason, decision, raw)


def bearing_on(copy: RuleCopy, start: Json) -> Bearing:
    try:
        event = decode_event(encode(start), _LIMITS, time=0)
    except Refusal:  # habitus is going to refuse it too, which must be no way round a limit
        bare = {name: start[name] for name in _NAMING if name in start}
        event = decode_event(encode(bare), _LIMITS, time=0)
    assert isinstance(event, StepEvent)
    case = Case.of(event, event.attempt or 1, None, copy.unknown_effect)
    with _reading:
        matches = matching(copy.as_indexes, case)
    must_wait = commands.must_wait_for_habitus(matches)
    demands = [guards.demands(guard) for guard in guards.of(case, acting(matches))]
    return Bearing(
        must_wait,
        is_protected=case.protection is not None,
        reserves=_goes_round_the_gate(case, matches),
        is_guarded=bool(demands),
        needs_others=any(one.approvers is not None or one.quorum > 1 for one in demands),
    )


def _goes_round_the_gate(case: Case, matches: list[Match]) -> bool:
    """Whether habitus takes the word that this start went on, and then reserves nothing for it."""
    if case.kind != STARTED or case.needs_approval or commands.must_wait_for_habitus(matches):
        return False
    governing = [m.rule for m in matches if m.rule.type.GOVERNS and not m.shadow]
    if any(isinstance(r.type, ParallelLimit) and r.stored.scope == "user" for r in governing):
        return False
    return bool(governing or case.protection) and not any(empty_fields(case))


def needs_of(copy: RuleCopy, fields: Json) -> FieldProjection:
    step = fields["step"]
    groups = (RULES, ""), (SHARED_RULES, ""), (ROLE_RULES, subject_of(fields)[1] or "")
    indexes = (copy.as_indexes.index(table, RuleIndex, group) for table, group in groups)
    name, step_id = step_name(step), str(step.get("id"))
    with _reading:
        rules = [rule for index in indexes for rule in index.for_step(name, step_id)]
    return FieldProjection.of([definition(rule.stored) for rule in rules])
