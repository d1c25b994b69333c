"""Entries and patterns as routes and commands show them."""

from dataclasses import dataclass
from typing import Any, Literal

from habitus.memory.roles.records import Entry, Pattern, split_parent
from habitus.schemas.outputs import ContextType
from habitus.schemas.policy import Policy
from habitus.schemas.times import format_time

PatternStatus = Literal["learning", "pending", "rejected", "promoted", "quarantined"]


@dataclass(frozen=True, slots=True)
class ShownEntry:
    role_id: str
    context_type: ContextType
    context_id: str
    key: str
    value: Any
    digest: str
    confidence_score: float
    successes: int
    failures: int
    is_toxic: bool
    created_at: str
    last_accessed_at: str
    archived_at: str | None


@dataclass(frozen=True, slots=True)
class RoleKey:
    role_id: str
    key: str


@dataclass(frozen=True, slots=True)
class RoleValue(RoleKey):
    digest: str


@dataclass(frozen=True, slots=True)
class ShownQuarantine:
    since: str
    purge_at: str | None  # None once the purge has begun
    uow_id: str | None  # the latest toxic UOW that was traced to it
    through: list[RoleKey]  # the quarantined keys that it was derived from


@dataclass(frozen=True, slots=True)
class ShownPattern:
    """`actors` and `executions` count toward promotion, and `progress` is 1 at the threshold."""

    role_id: str
    key: str
    value: Any
    digest: str
    status: PatternStatus
    holders: int
    actors: int
    executions: int
    progress: float
    derived_from: list[RoleKey]
    derived_from_values: list[RoleValue]  # those of these keys that its teachers were shown
    quarantine: ShownQuarantine | None


def entry_shown(
    role_id: str, entry: Entry, *, is_toxic: bool = False, archived_at: int | None = None
) -> ShownEntry:
    return ShownEntry(
        role_id=role_id,
        context_type=entry.context_type,
        context_id=entry.context_id,
        key=entry.key,
        value=entry.value,
        digest=entry.digest,
        confidence_score=entry.confidence_score,
        successes=entry.successes,
        failures=entry.failures,
        is_toxic=is_toxic,
        created_at=format_time(entry.created_at),
        last_accessed_at=format_time(entry.last_accessed_at),
        archived_at=None if archived_at is None else format_time(archived_at),
    )


def pattern_shown(
    policy: Policy, role_id: str, pattern: Pattern, *, promoted: bool
) -> ShownPattern:
    return ShownPattern(
        role_id=role_id,
        key=pattern.key,
        value=pattern.value,
        digest=pattern.digest,
        status=status_of(pattern, promoted=promoted),
        holders=pattern.holders,
        actors=pattern.voters,
        executions=pattern.votes,
        progress=progress(policy, pattern),
        derived_from=_role_keys(pattern.parents),
        derived_from_values=[
            RoleValue(*split_parent(parent), digest)
            for parent, values in pattern.shown.items()
            for digest in values
        ],
        quarantine=_quarantine_shown(pattern),
    )


def status_of(pattern: Pattern, *, promoted: bool) -> PatternStatus:
    if pattern.is_toxic:
        return "quarantined"
    return "promoted" if promoted else pattern.review or "learning"


def progress(policy: Policy, pattern: Pattern) -> float:
    """How far it has come along the nearer of the two ways to promotion."""
    by_executions = min(
        pattern.votes / policy.promotion_executions, pattern.voters / policy.promotion_min_actors
    )
    return min(1.0, max(pattern.voters / policy.promotion_actors, by_executions))


def _role_keys(parents: list[str]) -> list[RoleKey]:
    return [RoleKey(*split_parent(parent)) for parent in parents]


def _quarantine_shown(pattern: Pattern) -> ShownQuarantine | None:
    if pattern.quarantined_at is None:
        return None
    return ShownQuarantine(
        since=format_time(pattern.quarantined_at),
        purge_at=None if pattern.due is None else format_time(pattern.due),
        uow_id=pattern.toxic_uow,
        through=_role_keys(pattern.toxic_parents),
    )
