"""The role's side of an ended UOW: what it used, and then what it taught or what it spoiled."""

from habitus.memory.hierarchy import entries, harvest, quarantine
from habitus.memory.hierarchy.checkout import visible
from habitus.memory.hierarchy.letters import Flag, Outcome
from habitus.memory.hierarchy.records import (
    BLUEPRINT,
    ENTRIES,
    HEIRS,
    PATTERNS,
    RELIANCES,
    Heir,
    Reliance,
    blueprint_copy,
    parent_id,
)
from habitus.memory.kernel.tables import compound
from habitus.memory.kernel.turn import Turn
from habitus.memory.kernel.wiring import on, when_due
from habitus.memory.uows import Trace


def take_outcome(turn: Turn, outcome: Outcome) -> None:
    used, spoiled = _resolve(turn, outcome) if outcome.used_in == turn.owner else ([], [])
    if outcome.status == "FAILED":
        _blame(turn, used + outcome.relied_on, count=True, toxic=outcome.toxic)
    for lesson in outcome.lessons:
        parents = [key for key in outcome.used if key != lesson.key] if outcome.used_in else []
        harvest.teach(
            turn,
            lesson,
            votes=lesson.key not in outcome.used,
            parents=[parent_id(outcome.used_in or "", key) for key in parents],
            toxic_parents=[parent_id(turn.owner, key) for key in spoiled if key != lesson.key],
        )
    if outcome.used_in == turn.owner:
        _tell_heirs(turn, outcome, spoiled)


def take_flag(turn: Turn, flag: Flag) -> None:
    reliance = turn.get(RELIANCES, compound(flag.user_id, flag.uow_id))
    _blame(
        turn,
        (reliance.traces if reliance else []) + flag.traces,
        count=not flag.counted,
        toxic=True,
    )


def _resolve(turn: Turn, outcome: Outcome) -> tuple[list[Trace], list[str]]:
    """The patterns that `used_memory` named, and the keys that have only a toxic value."""
    used, spoiled = [], []
    for key in outcome.used:
        entry = visible(turn, outcome.actor_id, key)
        entries.access(turn, entry)
        if entry is None and quarantine.has_toxic_value(turn, key):
            spoiled.append(key)
            # It was checked out before the quarantine, and has been relied on all the same.
            entry = turn.get(ENTRIES, key, outcome.actor_id) or turn.get(ENTRIES, key, BLUEPRINT)
        if entry is not None:
            used.append(Trace(actor_id=outcome.actor_id, key=key, digest=entry.digest))
    if used:
        key, due = (
            compound(outcome.user_id, outcome.uow_id),
            turn.after_days(turn.policy.uow_retention_days),
        )
        turn.put(RELIANCES, Reliance(key=key, traces=used, due=due + 1), key)
    return used, spoiled


def _tell_heirs(turn: Turn, outcome: Outcome, spoiled: list[str]) -> None:
    for role_id in outcome.other_roles:
        for key in outcome.used:
            turn.put(HEIRS, Heir(role_id=role_id), role_id, key)
        for key in spoiled:
            turn.tell_role(role_id, quarantine.ParentQuarantined(parent=parent_id(turn.owner, key)))


def _blame(turn: Turn, traces: list[Trace], *, count: bool, toxic: bool) -> None:
    first_of_each = {(trace.key, trace.digest): trace for trace in reversed(traces)}
    for trace in reversed(first_of_each.values()):
        if not toxic and turn.get(PATTERNS, trace.digest, trace.key) is None:
            continue
        # A pattern that nobody holds yet is quarantined too: its lessons may be on their way.
        pattern = entries.editable(turn, trace.key, trace.digest)
        if trace.action is not None:
            pattern.value = {"action": trace.action}
        if count:
            own = turn.edit(ENTRIES, trace.key, trace.actor_id)
            entries.count(
                turn, pattern, own if own and own.digest == trace.digest else None, failures=1
            )
        if toxic:
            pattern.strikes += 1
            survives = pattern.strikes <= turn.policy.toxic_failures_survived
            if pattern.is_toxic or not (survives and blueprint_copy(turn, pattern)):
                quarantine.quarantine(turn, pattern)


WIRING = [
    on(Outcome, take_outcome),
    on(Flag, take_flag),
    when_due(RELIANCES, lambda turn, reliance: turn.delete(RELIANCES, reliance.key)),
]
