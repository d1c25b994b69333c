"""Adding, counting and removing entries, with their pattern's sums kept true."""

from collections.abc import Iterable

from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.kernel.tables import Address
from habitus.memory.roles import backlog, lineage, ranking
from habitus.memory.roles.messages import RulePromoted, RuleWithdrawn
from habitus.memory.roles.ranking import RANKINGS
from habitus.memory.roles.records import (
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
from habitus.memory.uows import RuleUse
from habitus.schemas.outputs import MemoryChange, MemoryChanged


def publish(ctx: HandlerContext, change: MemoryChange, entry: Entry) -> None:
    ctx.emit(MemoryChanged, change=change, **show_entry(ctx.owner, entry))


def editable(ctx: HandlerContext, key: str, digest: str) -> Pattern:
    """The pattern, made if need be. One that ends up unused is for `tidy` to remove."""
    found = ctx.edit(PATTERNS, digest, key)
    return found or ctx.put(PATTERNS, Pattern(key=key, digest=digest), digest, key)


def add(
    ctx: HandlerContext,
    pattern: Pattern,
    actor_id: str | None,
    *,
    successes: int = 0,
    failures: int = 0,
) -> Entry:
    """A new entry: an actor's, with these counts, or else the blueprint's, with the sums."""
    entry = Entry(
        context_type="GLOBAL" if actor_id is None else "ACTOR",
        context_id=GLOBAL if actor_id is None else actor_id,
        key=pattern.key,
        value=pattern.value,
        digest=pattern.digest,
        created_at=ctx.time,
        last_accessed_at=ctx.stamp,
        successes=pattern.successes if actor_id is None else successes,
        failures=pattern.failures if actor_id is None else failures,
        due=decay_due(ctx),
    )
    shared = ctx.edit(ENTRIES, pattern.key, BLUEPRINT)
    ctx.put(ENTRIES, entry, entry.key, entry.group)
    if actor_id is None:
        ranking.move(ctx, entry, ranking.place_of(shared) if shared else None)
        return entry
    ranking.move(ctx, entry, None)
    pattern.holders += 1
    ctx.put(HOLDERS, Holder(actor_id=actor_id), actor_id, pattern.id)
    count(ctx, pattern, None, successes=successes, failures=failures)
    if shared is not None and shared.digest != pattern.digest and shared.rival_holders is not None:
        shared.rival_holders = max(shared.rival_holders, pattern.holders)
    return entry


def load_for_removal(view: View, found: Iterable[tuple[Address, Entry]]) -> None:
    """Load together what `remove` reads. The entries may be of any roles."""
    roles: dict[tuple[str, str], list[Entry]] = {}
    for address, entry in found:
        roles.setdefault(address[1:3], []).append(entry)
    views = [(View(view.state, view.policy, view.lane, *role), roles[role]) for role in roles]
    view.state.prefetch(
        address
        for role, some in views
        for entry in some
        for address in (
            role.address(PATTERNS, entry.digest, entry.key),
            role.address(ENTRIES, entry.key, BLUEPRINT),
            role.address(RANKINGS, "", entry.group),
            role.address(RANKINGS, "", BLUEPRINT),
            role.address(backlog.BACKLOG),
        )
    )
    for role, some in views:
        shared = role.get_many(ENTRIES, {(entry.key, BLUEPRINT) for entry in some})
        ranking.load_for(role, some + shared)


def remove(ctx: HandlerContext, entry: Entry) -> Pattern:
    pattern = editable(ctx, entry.key, entry.digest)
    ctx.delete(ENTRIES, entry.key, entry.group)
    ranking.remove(ctx, entry.group, ranking.place_of(entry))
    if entry.context_type == "GLOBAL":
        share_rule(ctx, pattern)
    else:
        ctx.drop(HOLDERS, entry.context_id, pattern.id)
        pattern.holders -= 1
        pattern.voters -= entry.votes > 0
        pattern.votes -= entry.votes
        count(ctx, pattern, None, successes=-entry.successes, failures=-entry.failures)
        if pattern.review == "pending" and not pattern.has_reached_threshold(ctx.policy):
            pattern.review = None
    return pattern


def count(
    ctx: HandlerContext,
    pattern: Pattern,
    entry: Entry | None,
    *,
    successes: int = 0,
    failures: int = 0,
) -> Entry | None:
    """Both records must be editable. `entry` is None if the actor does not hold the pattern.

    Returns the blueprint's copy, editable, if there is one.
    """
    pattern.successes += successes
    pattern.failures += failures
    if entry is not None:
        _score(ctx, entry, entry.successes + successes, entry.failures + failures)
    shared = ctx.edit(ENTRIES, pattern.key, BLUEPRINT)
    if shared is None or shared.digest != pattern.digest:
        return None
    _score(ctx, shared, pattern.successes, pattern.failures)
    return shared


def _score(ctx: HandlerContext, entry: Entry, successes: int, failures: int) -> None:
    before = ranking.place_of(entry) if ctx.get(RANKINGS, "", entry.group) else None
    entry.successes, entry.failures = successes, failures
    if before is not None:
        ranking.move(ctx, entry, before)


def vote(pattern: Pattern, entry: Entry, votes: int = 1) -> None:
    pattern.voters += entry.votes == 0 and votes > 0
    pattern.votes += votes
    entry.votes += votes


def access(ctx: HandlerContext, entry: Entry | None) -> None:
    if entry is not None and entry.last_accessed_at < ctx.stamp:
        (ctx.edit(ENTRIES, entry.key, entry.group) or entry).last_accessed_at = ctx.stamp


def decay_due(ctx: HandlerContext) -> int:
    return ctx.after_days(ctx.policy.decay_days) + 1


def tidy(ctx: HandlerContext, pattern: Pattern) -> None:
    """Forget a pattern that nobody holds, unless it is promoted or in quarantine."""
    if pattern.holders or pattern.is_toxic or blueprint_copy(ctx, pattern):
        return
    if pattern.parents and backlog.is_spreading(ctx):
        pattern.due = ctx.stamp + 1  # a quarantine may have to pass through it; a tick looks again
    else:
        forget(ctx, pattern)


def forget(ctx: HandlerContext, pattern: Pattern) -> None:
    lineage.set_parents(ctx, pattern, [])
    ctx.drop(PATTERNS, pattern.digest, pattern.key)


def rule_use(ctx: HandlerContext, pattern: Pattern) -> RuleUse:
    return RuleUse(role_id=ctx.owner, key=pattern.key, action=pattern.value["action"])


def share_rule(ctx: HandlerContext, pattern: Pattern) -> None:
    """Tell the user lanes whether this pattern, which is or was promoted, answers for the role."""
    if pattern.question is None:
        return
    if blueprint_copy(ctx, pattern) and not pattern.is_toxic:
        step_pattern, field = pattern.question
        use = rule_use(ctx, pattern)
        ctx.broadcast(RulePromoted(use=use, step_pattern=step_pattern, field=field))
    else:
        ctx.broadcast(RuleWithdrawn(role_id=ctx.owner, key=pattern.key))
