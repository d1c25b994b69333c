"""One pattern going into quarantine, out of it, or away for good."""

from habitus.memory.guidance.examples import path_id
from habitus.memory.guidance.messages import PathStanding
from habitus.memory.guidance.records import QUARANTINED_PATHS
from habitus.memory.kernel.context import HandlerContext
from habitus.memory.roles import backlog, entries, notices, ranking
from habitus.memory.roles.messages import RuleStanding, Standing
from habitus.memory.roles.records import (
    ARCHIVE,
    BLUEPRINT,
    ENTRIES,
    HOLDERS,
    Entry,
    Pattern,
    blueprint_copy,
    keys_after,
)
from habitus.memory.uows import PATH


def blame(ctx: HandlerContext, pattern: Pattern) -> bool:
    """As `hide`, on the pattern's own account. A release that is still waiting came before this."""
    pattern.blamed_after = backlog.last_job(ctx)
    return hide(ctx, pattern, [])


def hide(ctx: HandlerContext, pattern: Pattern, toxic_parents: list[str]) -> bool:
    """The pattern must be editable. Whether it was healthy: then a job must follow it up."""
    if toxic_parents:
        pattern.toxic_parents = sorted({*pattern.toxic_parents, *toxic_parents})
    else:
        pattern.blamed = True
    if pattern.is_toxic:
        return False
    pattern.quarantined_at, pattern.due = ctx.stamp, ctx.after_days(ctx.policy.purge_days)
    _broadcast(ctx, pattern, "quarantined")
    return True


def restore(ctx: HandlerContext, pattern: Pattern) -> None:
    pattern.quarantined_at = pattern.due = pattern.toxic_uow = None
    pattern.taken_by = pattern.blamed_after = None
    pattern.blamed, pattern.strikes, pattern.toxic_parents = False, 0, []
    _broadcast(ctx, pattern, "released")


def mark(ctx: HandlerContext, entry: Entry, cause: str, *, toxic: bool) -> None:
    """Bring an editable entry into line with its pattern."""
    before = ranking.place_of(entry)
    entry.is_toxic, entry.due = toxic, None if toxic else entries.decay_due(ctx)
    ranking.move(ctx, entry, before)
    entries.publish(ctx, "quarantined" if toxic else "released", entry)
    if not toxic:
        entries.access(ctx, entry)
    elif entry.context_type == "ACTOR":
        notices.note(ctx, cause, entry)


def purge_some(ctx: HandlerContext, pattern: Pattern, after: str, most: int) -> str | None:
    """Delete up to `most` entries of an editable pattern, or else look through as many in the
    archive. Returns the `after` to go on from, or None once the pattern itself has gone."""
    holders = keys_after(ctx, HOLDERS, pattern.id, "", most)
    page = ctx.get_many(ENTRIES, [(pattern.key, holder) for holder in holders])
    page += filter(None, [blueprint_copy(ctx, pattern)])
    ranking.load_for(ctx, page)
    for entry in page:
        entries.publish(ctx, "purged", entry)
    for entry in page:
        entries.remove(ctx, entry)
    if pattern.holders:
        return after
    groups = keys_after(ctx, ARCHIVE, pattern.key, after, most)
    for archived in ctx.get_many(ARCHIVE, [(group, pattern.key) for group in (BLUEPRINT, *groups)]):
        if archived.entry.digest == pattern.digest:
            ctx.drop(ARCHIVE, archived.entry.group, pattern.key)
    if len(groups) == most:
        return groups[-1]
    _broadcast(ctx, pattern, "purged")
    pattern.quarantined_at = None
    entries.forget(ctx, pattern)
    return None


def _broadcast(ctx: HandlerContext, pattern: Pattern, standing: Standing) -> None:
    """A `rule:` pattern's standing decides whether users' own rules may answer, and a
    path's whether workflows advise its steps."""
    if pattern.key.startswith(PATH):
        _tell_workflows(ctx, pattern, standing)
    elif pattern.key.startswith("rule:"):
        if blueprint_copy(ctx, pattern):
            entries.share_rule(ctx, pattern)
        ctx.broadcast(RuleStanding(use=entries.rule_use(ctx, pattern), standing=standing))


def repeat_quarantine(ctx: HandlerContext, pattern: Pattern) -> None:
    """Of a path that has just been taken again. Version 0.1.0 told no workflow of it."""
    is_barred = pattern.is_toxic and pattern.key.startswith(PATH)
    if is_barred and ctx.get(QUARANTINED_PATHS, path_id(ctx.owner, pattern.key)) is None:
        _tell_workflows(ctx, pattern, "quarantined")


def _tell_workflows(ctx: HandlerContext, pattern: Pattern, standing: Standing) -> None:
    told = PathStanding(path_id(ctx.owner, pattern.key), standing == "quarantined")
    ctx.child(f"{standing} {told.path_id}").broadcast(told, to="every_role_lane")
