"""The role's side of an ended UOW: what it used, and then what it taught or what it spoiled."""

from habitus.memory.hierarchy import entries, harvest, quarantine
from habitus.memory.hierarchy.letters import Flag, Outcome
from habitus.memory.hierarchy.records import (
    BLUEPRINT,
    ENTRIES,
    PATTERNS,
    RELIANCES,
    Pattern,
    Reliance,
    blueprint_copy,
    is_spoiled,
    parent_id,
    visible,
)
from habitus.memory.kernel.tables import compound
from habitus.memory.kernel.turn import Turn
from habitus.memory.kernel.wiring import on, when_due
from habitus.memory.uows import Trace


def take_outcome(turn: Turn, outcome: Outcome) -> None:
    used, spoiled = _resolve(turn, outcome) if outcome.used_in == turn.owner else ([], [])
    if outcome.status == "FAILED":
        for traces in _by_pattern(used + outcome.relied_on):
            _count_failure(turn, traces)
            if outcome.toxic:
                _strike(turn, traces[0], outcome.uow_id, again=False)
    sources = harvest.Sources(
        actor_id=outcome.actor_id,
        used=[parent_id(outcome.used_in, key) for key in outcome.used],
        spoiled=[parent_id(turn.owner, key) for key in spoiled],
    )
    for lesson in outcome.lessons:
        harvest.teach(turn, lesson, sources)


def take_flag(turn: Turn, flag: Flag) -> None:
    reliance = turn.get(RELIANCES, compound(flag.user_id, flag.uow_id))
    for traces in _by_pattern((reliance.traces if reliance else []) + flag.traces):
        if not flag.counted:
            _count_failure(turn, traces)
        _strike(turn, traces[0], flag.uow_id, again=flag.was_toxic)


def _resolve(turn: Turn, outcome: Outcome) -> tuple[list[Trace], list[str]]:
    """The patterns that `used_memory` named, and the keys that have only a toxic value."""
    used, spoiled, actor_id = [], [], outcome.actor_id
    for key in outcome.used:
        entry = visible(turn, actor_id, key)
        entries.access(turn, entry)
        if is_spoiled(turn, actor_id, key):
            spoiled.append(key)
            # It was checked out before the quarantine, and has been relied on all the same.
            entry = turn.get(ENTRIES, key, actor_id) or turn.get(ENTRIES, key, BLUEPRINT)
        if entry is not None:
            action = entry.value["action"] if key.startswith("rule:") else None
            used.append(Trace(actor_id=actor_id, key=key, digest=entry.digest, action=action))
    if used:
        key = compound(outcome.user_id, outcome.uow_id)
        due = turn.after_days(turn.policy.uow_retention_days) + 1
        turn.put(RELIANCES, Reliance(key=key, traces=used, due=due), key)
    return used, spoiled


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
    when_due(RELIANCES, lambda turn, reliance: turn.delete(RELIANCES, reliance.key)),
]
