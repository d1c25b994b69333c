"""Learning a retry rule from repeated errors that are safe to try again."""

import msgspec
from msgspec.structs import replace

from habitus.memory.kernel.tables import Record, Table, compound
from habitus.memory.kernel.turn import Turn
from habitus.memory.kernel.wiring import on, when_due
from habitus.memory.rules import safety
from habitus.memory.rules.book import own_book
from habitus.memory.rules.case import Case
from habitus.memory.rules.decide import Match
from habitus.memory.rules.lifecycle import RuleChanged, enable, has_room, save
from habitus.memory.rules.records import RULES
from habitus.memory.rules.triggers.globs import escape
from habitus.memory.rules.types.auto_retry import LEARNED_JITTER, AutoRetry
from habitus.memory.rules.validate import build_rule
from habitus.schemas.ids import derive
from habitus.schemas.steps import Step
from habitus.schemas.times import HOUR

# These say that the service is busy, and that waiting helps.
BUSY_CODES = ("429", "503", "529")
_BACKOFF = {
    "max_attempts": 5,
    "backoff_ms": 2000,
    "backoff_multiplier": 2,
    "max_backoff_ms": 30000,
    "jitter": LEARNED_JITTER,
}


class ErrorWatch(Record):
    key: str
    times: list[int] = msgspec.field(default_factory=list)
    unwanted: bool = False  # a person disabled or deleted the rule


ERROR_WATCHES = Table("error_watch", ErrorWatch)


def may_teach(case: Case, matches: list[Match]) -> bool:
    if case.error is None or case.error.code not in BUSY_CODES or not safety.may_teach(case):
        return False
    rules = (match.rule.stored for match in matches)
    return not any(rule.rule_type == AutoRetry.NAME and rule.status == "active" for rule in rules)


def learn(turn: Turn, step: Step, case: Case, matches: list[Match]) -> bool:
    """Count the failure. True if it made a rule."""
    if case.error is None or not may_teach(case, matches):
        return False
    subject, pattern = _subject(step)
    key = compound(pattern, case.error.code or "")
    rule_id = derive("retry", turn.tenant, turn.owner, key)
    if not _is_repeated(turn, key) or not _may_make(turn, rule_id):
        return False
    written = {
        "name": f"Retry {subject} after {case.error.code}",
        "rule_type": AutoRetry.NAME,
        "trigger_condition": {"step_pattern": pattern, "error_pattern": case.error.code},
        "action": {"type": "retry", "params": dict(_BACKOFF)},
        "priority": 200,
        "created_from": "shadow_agent",
    }
    save(turn, replace(build_rule(written, rule_id), learned_from_errors=key), "learning")
    turn.delete(ERROR_WATCHES, key)
    return True


def revive(turn: Turn, step: Step) -> None:
    """The step completed, so the outage in which its plugin's retries turned off is over."""
    book = own_book(turn)
    for rule in filter(None, map(book.get, sorted(book.resting))):
        key = rule.stored.learned_from_errors or ""
        if key.startswith(compound(_subject(step)[1], "")):
            watch = turn.get(ERROR_WATCHES, key)
            if watch is None or not watch.unwanted:
                enable(turn, rule.stored, "learning")


def _subject(step: Step) -> tuple[str, str]:
    """What a learned retry is about, and its step pattern."""
    if step.plugin and step.action:
        return step.plugin, f"{escape(step.plugin)}_*"
    return step.name, escape(step.name)  # `<plugin>_*` would not match a step named by its id


def _is_repeated(turn: Turn, key: str) -> bool:
    watch = turn.edit(ERROR_WATCHES, key) or turn.put(ERROR_WATCHES, ErrorWatch(key=key), key)
    if watch.unwanted:
        return False
    window, needed = round(turn.policy.retry_learn_hours * HOUR), turn.policy.retry_learn_failures
    times = sorted([*watch.times, turn.time])
    # The nearest are kept, so that one wrongly dated failure cannot crowd out the others.
    watch.times = sorted(times, key=lambda time: abs(time - turn.time))[: 2 * needed]
    watch.due = turn.stamp + window + 1
    spans = zip(times, times[needed - 1 :], strict=False)
    return any(first <= turn.time <= last <= first + window for first, last in spans)


def _may_make(turn: Turn, rule_id: str) -> bool:
    before = turn.get(RULES, rule_id)
    if before is None:
        return has_room(turn)
    rested = turn.time - (before.deactivated_at or 0) >= turn.policy.retry_relearn_hours * HOUR
    return before.deactivated_by == "low_score" and rested


def _follow_rule(turn: Turn, changed: RuleChanged) -> None:
    key = changed.rule.learned_from_errors
    if key is None or changed.by != "person":
        return
    if changed.after is not None and changed.after.status == "active":
        turn.delete(ERROR_WATCHES, key)
    else:
        turn.put(ERROR_WATCHES, ErrorWatch(key=key, unwanted=True), key)


WIRING = [
    on(RuleChanged, _follow_rule),
    when_due(ERROR_WATCHES, lambda turn, watch: turn.delete(ERROR_WATCHES, watch.key)),
]
