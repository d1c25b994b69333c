"""Lineage across roles: an heir asks the parent's role what a teacher was shown there."""

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.roles import lineage, quarantine, reliance, standing
from habitus.memory.roles.messages import Disinherited, Inherited, ParentQuarantined
from habitus.memory.roles.records import (
    HEIRS,
    PATTERNS,
    Heir,
    Pattern,
    Values,
    is_only_toxic,
    parent_id,
)


def answer_heir(ctx: HandlerContext, message: Inherited) -> None:
    if not message.keys:
        ctx.send_to_role(message.role_id, ParentQuarantined(parent="", values={}))
        return
    shown = {key: reliance.standing(ctx, key, digests) for key, digests in message.digests.items()}
    if message.ending is not None and message.actor_id is not None:
        used = reliance.of(ctx, message.ending, message.actor_id, message.keys)
        found = reliance.values_shown(ctx, used)
        shown = {key: found.get(key, {}) for key in message.keys}
    for key in message.keys:
        ctx.put(HEIRS, Heir(role_id=message.role_id), message.role_id, key)
        if key not in shown and is_only_toxic(ctx, message.actor_id, key):
            reply = ParentQuarantined(parent=parent_id(ctx.owner, key), child=message.child)
            ctx.send_to_role(message.role_id, reply)
    if shown:
        by_parent = {parent_id(ctx.owner, key): values for key, values in shown.items()}
        toxic = next((p for p, values in by_parent.items() if lineage.all_toxic(values)), "")
        reply = ParentQuarantined(
            parent=toxic, child=message.child, shown=by_parent, more=message.more
        )
        ctx.send_to_role(message.role_id, reply)


def follow_parent(ctx: HandlerContext, message: ParentQuarantined) -> None:
    if message.values is not None:
        quarantine.spread_from_abroad(ctx, message.values, more=message.more)
    elif message.child is None:
        digests = [] if message.digest is None else [message.digest]
        quarantine.spread_from_abroad(ctx, {message.parent: digests})
    elif child := ctx.edit(PATTERNS, message.child[1], message.child[0]):
        if message.shown:
            _take_answer(ctx, child, message.shown, more=message.more)
        elif message.parent in child.parents:
            _take(ctx, child, [message.parent])


def _take(
    ctx: HandlerContext, child: Pattern, toxic_parents: list[str], *, more: bool = False
) -> None:
    if standing.hide(ctx, child, toxic_parents):
        quarantine.spread(ctx, [child], [], more=more)


def _take_answer(
    ctx: HandlerContext, child: Pattern, shown: dict[str, Values], *, more: bool
) -> None:
    """A quarantine may have overtaken the answer, which then has the last word."""
    lineage.add_values(ctx, child, shown)
    answered = [p for p in shown if p in child.shown or p not in child.parents]
    toxic = [parent for parent in answered if lineage.all_toxic(child.shown.get(parent, {}))]
    if toxic:
        _take(ctx, child, toxic, more=more)
    if cleared := set(child.toxic_parents).intersection(answered).difference(toxic):
        child.toxic_parents = [parent for parent in child.toxic_parents if parent not in cleared]
        if not (child.blamed or child.toxic_parents):
            quarantine.release_unless_held(ctx, child)


def forget_heir(ctx: HandlerContext, message: Disinherited) -> None:
    ctx.delete(HEIRS, message.role_id, message.key)
