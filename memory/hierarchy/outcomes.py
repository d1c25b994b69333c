"""The role's side of an ended UOW: what it used, and then what it taught or what it spoiled."""

from habitus.memory.hierarchy import entries, harvest, quarantine, reliance
from habitus.memory.hierarchy.letters import Flag, Outcome
from habitus.memory.hierarchy.lineage import Sources
from habitus.memory.hierarchy.records import (
    CHECKOUTS,
    ENTRIES,
    PATTERNS,
    RELIANCES,
    Pattern,
    Reliance,
    Values,
    blueprint_copy,
    parent_id,
    visible,
)
from habitus.memory.kernel.tables import compound
from habitus.memory.kernel.turn import Turn
from habitus.memory.kernel.wiring import on, when_due
from habitus.memory.uows import Trace


def take_outcome(turn: Turn, outcome: Outcome) -> None:
    used = _take_used(turn, outcome) if outcome.used and outcome.used_in == turn.owner else None
    turn.delete(CHECKOUTS, compound(outcome.user_id, outcome.uow_id))
    if outcome.status == "FAILED":
        for traces in _by_pattern((used.traces if used else []) + outcome.relied_on):
            _count_failure(turn, traces)
            if outcome.toxic:
                _strike(turn, traces[0], outcome.uow_id, again=False)
    if outcome.lessons:
        sources, recalled = _sources(turn, outcome, used), set(outcome.used if used else ())
        for lesson in outcome.lessons:
            harvest.teach(turn, lesson, sources, votes=lesson.key not in recalled)


def take_flag(turn: Turn, flag: Flag) -> None:
    used = turn.get(RELIANCES, compound(flag.user_id, flag.uow_id))
    for traces in _by_pattern((used.traces if used else []) + flag.traces):
        if not flag.counted:
            _count_failure(turn, traces)
        _strike(turn, traces[0], flag.uow_id, again=flag.was_toxic)


def _take_used(turn: Turn, outcome: Outcome) -> Reliance:
    for key in outcome.used:
        entries.access(turn, visible(turn, outcome.actor_id, key))
    used = reliance.resolve(turn, (outcome.user_id, outcome.uow_id), outcome.actor_id, outcome.used)
    used.due = turn.after_days(turn.policy.uow_retention_days) + 1
    return turn.put(RELIANCES, used, used.key)


def _sources(turn: Turn, outcome: Outcome, used: Reliance | None) -> Sources:
    """`used` is None if the keys are another role's."""
    by_key: dict[str, Values] = (
        reliance.values_shown(turn, used) if used else {key: {} for key in outcome.used}
    )
    shown = {parent_id(outcome.used_in, key): values for key, values in by_key.items()}
    return Sources(list(shown), shown, outcome.actor_id, (outcome.user_id, outcome.uow_id))


def _by_pattern(traces: list[Trace]) -> list[list[Trace]]:
    found: dict[tuple[str, str], list[Trace]] = {}
    for trace in dict.fromkeys(traces):
        found.setdefault((trace.key, trace.digest), []).append(trace)
    return list(found.values())


def _count_failure(turn: Turn, traces: list[Trace]) -> None:
    """Once for each of the actors who holds the pattern or, if none does, on the blueprint."""
    pattern = turn.edit(PATTERNS, traces[0].digest, traces[0].key)
    if pattern is None:
        return
    own = [turn.edit(ENTRIES, pattern.key, trace.actor_id) for trace in traces]
    held = [entry for entry in own if entry is not None and entry.digest == pattern.digest]
    for entry in held:
        entries.count(turn, pattern, entry, failures=1)
    if not held and blueprint_copy(turn, pattern):
        entries.count(turn, pattern, None, failures=1)


def _strike(turn: Turn, trace: Trace, uow_id: str, *, again: bool) -> None:
    # A pattern that nobody holds yet is quarantined too: its lessons may be on their way.
    pattern = entries.editable(turn, trace.key, trace.digest)
    if trace.action is not None:
        pattern.value = {"action": trace.action}
    pattern.strikes = max(pattern.strikes, 1) if again else pattern.strikes + 1
    pattern.toxic_uow = uow_id
    if pattern.is_toxic or not _survives(turn, pattern):
        quarantine.quarantine(turn, pattern)


def _survives(turn: Turn, pattern: Pattern) -> bool:
    promoted = blueprint_copy(turn, pattern) is not None
    return promoted and pattern.strikes <= turn.policy.toxic_failures_survived


WIRING = [
    on(Outcome, take_outcome),
    on(Flag, take_flag),
    when_due(RELIANCES, lambda turn, used: turn.delete(RELIANCES, used.key)),
]
