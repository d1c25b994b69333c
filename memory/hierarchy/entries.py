"""Adding, counting and removing entries, with their pattern's sums kept true."""

from habitus.memory.hierarchy import lineage
from habitus.memory.hierarchy.letters import RulePromoted, RuleWithdrawn
from habitus.memory.hierarchy.records import (
    BLUEPRINT,
    ENTRIES,
    GLOBAL,
    HOLDERS,
    PATTERNS,
    Entry,
    Holder,
    Pattern,
    blueprint_copy,
    show_entry,
)
from habitus.memory.kernel.turn import Turn
from habitus.memory.uows import RuleUse
from habitus.schemas.outputs import MemoryChange, MemoryChanged


def publish(turn: Turn, change: MemoryChange, entry: Entry) -> None:
    turn.emit(MemoryChanged, change=change, **show_entry(turn.owner, entry))


def editable(turn: Turn, key: str, digest: str) -> Pattern:
    """The pattern, made if need be. One that ends up unused is for `tidy` to remove."""
    found = turn.edit(PATTERNS, digest, key)
    return found or turn.put(PATTERNS, Pattern(key=key, digest=digest), digest, key)


def add(turn: Turn, pattern: Pattern, actor_id: str | None) -> Entry:
    """A new entry: an actor's, with no counts yet, or else the blueprint's, with the sums."""
    entry = Entry(
        context_type="GLOBAL" if actor_id is None else "ACTOR",
        context_id=GLOBAL if actor_id is None else actor_id,
        key=pattern.key,
        value=pattern.value,
        digest=pattern.digest,
        created_at=turn.time,
        last_accessed_at=turn.stamp,
        due=decay_due(turn),
    )
    if actor_id is None:
        entry.successes, entry.failures = pattern.successes, pattern.failures
    else:
        pattern.holders += 1
        turn.put(HOLDERS, Holder(actor_id=actor_id), actor_id, pattern.id)
    return turn.put(ENTRIES, entry, entry.key, entry.group)


def remove(turn: Turn, entry: Entry) -> Pattern:
    pattern = editable(turn, entry.key, entry.digest)
    turn.delete(ENTRIES, entry.key, entry.group)
    if entry.context_type == "GLOBAL":
        share_rule(turn, pattern)
    else:
        turn.drop(HOLDERS, entry.context_id, pattern.id)
        pattern.holders -= 1
        pattern.voters -= entry.votes > 0
        pattern.votes -= entry.votes
        count(turn, pattern, None, successes=-entry.successes, failures=-entry.failures)
        if pattern.review == "pending" and not pattern.has_reached_threshold(turn.policy):
            pattern.review = None
    return pattern


def count(
    turn: Turn, pattern: Pattern, entry: Entry | None, *, successes: int = 0, failures: int = 0
) -> None:
    """Both records must be editable. `entry` is None if the actor does not hold the pattern."""
    pattern.successes += successes
    pattern.failures += failures
    if entry is not None:
        _score(turn, entry, entry.successes + successes, entry.failures + failures)
    if blueprint_copy(turn, pattern) and (shared := turn.edit(ENTRIES, pattern.key, BLUEPRINT)):
        _score(turn, shared, pattern.successes, pattern.failures)


def _score(turn: Turn, entry: Entry, successes: int, failures: int) -> None:
    entry.successes, entry.failures = successes, failures
    turn.put(ENTRIES, entry, entry.key, entry.group)  # so that checkout's ranking follows


def vote(pattern: Pattern, entry: Entry, votes: int = 1) -> None:
    pattern.voters += entry.votes == 0 and votes > 0
    pattern.votes += votes
    entry.votes += votes


def access(turn: Turn, entry: Entry | None) -> None:
    if entry is not None and entry.last_accessed_at < turn.stamp:
        (turn.edit(ENTRIES, entry.key, entry.group) or entry).last_accessed_at = turn.stamp


def decay_due(turn: Turn) -> int:
    return turn.after_days(turn.policy.decay_days) + 1


def tidy(turn: Turn, pattern: Pattern) -> None:
    """Forget a pattern that nobody holds, unless it is promoted or in quarantine."""
    if not (pattern.holders or pattern.is_toxic or blueprint_copy(turn, pattern)):
        lineage.set_parents(turn, pattern, [])
        turn.delete(PATTERNS, pattern.digest, pattern.key)


def rule_use(turn: Turn, pattern: Pattern) -> RuleUse:
    return RuleUse(role_id=turn.owner, key=pattern.key, action=pattern.value["action"])


def share_rule(turn: Turn, pattern: Pattern) -> None:
    """Tell the user lanes whether this pattern, which is or was promoted, answers for the role."""
    if pattern.question is None:
        return
    if blueprint_copy(turn, pattern) and not pattern.is_toxic:
        step_pattern, field = pattern.question
        use = rule_use(turn, pattern)
        turn.tell_every_lane(RulePromoted(use=use, step_pattern=step_pattern, field=field))
    else:
        turn.tell_every_lane(RuleWithdrawn(role_id=turn.owner, key=pattern.key))
