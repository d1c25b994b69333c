"""Lineage across roles: an heir asks the parent's role what a teacher was shown there."""

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.roles import entries, lineage, outcomes, quarantine
from habitus.memory.roles.messages import Disinherited, Inherited, ParentQuarantined
from habitus.memory.roles.records import HEIRS, PATTERNS, Heir, Values, is_only_toxic, parent_id


def answer_heir(ctx: HandlerContext, message: Inherited) -> None:
    shown = {key: outcomes.standing(ctx, key, digests) for key, digests in message.digests.items()}
    if message.ending is not None and message.actor_id is not None:
        used = outcomes.reliance_of(ctx, message.ending, message.actor_id, message.keys)
        found = outcomes.values_shown(ctx, used)
        shown = {key: found.get(key, {}) for key in message.keys}
    for key in message.keys:
        ctx.put(HEIRS, Heir(role_id=message.role_id), message.role_id, key)
        if key not in shown and is_only_toxic(ctx, message.actor_id, key):
            reply = ParentQuarantined(parent=parent_id(ctx.owner, key), child=message.child)
            ctx.send_to_role(message.role_id, reply)
    if shown:
        by_parent = {parent_id(ctx.owner, key): values for key, values in shown.items()}
        toxic = next((p for p, values in by_parent.items() if lineage.all_toxic(values)), "")
        reply = ParentQuarantined(parent=toxic, child=message.child, shown=by_parent)
        ctx.send_to_role(message.role_id, reply)


def follow_parent(ctx: HandlerContext, message: ParentQuarantined) -> None:
    if message.digest is not None:
        quarantine.spread(ctx, {message.parent: {message.digest}})
    elif message.child is not None and message.shown:
        _take_answer(ctx, *message.child, message.shown)
    else:
        for stored in lineage.children(ctx, message.parent):
            if message.child in (None, (stored.key, stored.digest)):
                child = entries.editable(ctx, stored.key, stored.digest)
                quarantine.quarantine(ctx, child, [message.parent])


def _take_answer(ctx: HandlerContext, key: str, digest: str, shown: dict[str, Values]) -> None:
    """A quarantine may have overtaken the answer, which then has the last word."""
    if (child := ctx.edit(PATTERNS, digest, key)) is None:
        return
    lineage.add_values(ctx, child, shown)
    answered = [p for p in shown if p in child.shown or p not in child.parents]
    toxic = [parent for parent in answered if lineage.all_toxic(child.shown.get(parent, {}))]
    if toxic:
        quarantine.quarantine(ctx, child, toxic)
    if cleared := set(child.toxic_parents).intersection(answered).difference(toxic):
        child.toxic_parents = [parent for parent in child.toxic_parents if parent not in cleared]
        if not (child.blamed or child.toxic_parents):
            quarantine.lift(ctx, [child])


def forget_heir(ctx: HandlerContext, message: Disinherited) -> None:
    ctx.delete(HEIRS, message.role_id, message.key)
