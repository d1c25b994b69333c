"""Lineage across roles: an heir asks the parent's role what a teacher was shown there."""

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.wiring import on
from habitus.memory.roles import entries, lineage, outcomes, quarantine
from habitus.memory.roles.messages import Disinherited, Inherited, ParentQuarantined
from habitus.memory.roles.records import HEIRS, PATTERNS, Heir, Values, is_spoiled, parent_id


def _answer_heir(ctx: HandlerContext, letter: Inherited) -> None:
    shown = {key: outcomes.standing(ctx, key, digests) for key, digests in letter.digests.items()}
    if letter.ending is not None and letter.actor_id is not None:
        used = outcomes.recall(ctx, letter.ending, letter.actor_id, letter.keys)
        found = outcomes.values_shown(ctx, used)
        shown = {key: found.get(key, {}) for key in letter.keys}
    for key in letter.keys:
        ctx.put(HEIRS, Heir(role_id=letter.role_id), letter.role_id, key)
        if key not in shown and is_spoiled(ctx, letter.actor_id, key):
            reply = ParentQuarantined(parent=parent_id(ctx.owner, key), child=letter.child)
            ctx.tell_role(letter.role_id, reply)
    if shown:
        by_parent = {parent_id(ctx.owner, key): values for key, values in shown.items()}
        toxic = next((p for p, values in by_parent.items() if lineage.all_toxic(values)), "")
        reply = ParentQuarantined(parent=toxic, child=letter.child, shown=by_parent)
        ctx.tell_role(letter.role_id, reply)


def _follow_parent(ctx: HandlerContext, letter: ParentQuarantined) -> None:
    if letter.digest is not None:
        quarantine.spread(ctx, {letter.parent: {letter.digest}})
    elif letter.child is not None and letter.shown:
        _take_answer(ctx, *letter.child, letter.shown)
    else:
        for stored in lineage.children(ctx, letter.parent):
            if letter.child in (None, (stored.key, stored.digest)):
                child = entries.editable(ctx, stored.key, stored.digest)
                quarantine.quarantine(ctx, child, [letter.parent])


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


WIRING = [
    on(Inherited, _answer_heir),
    on(ParentQuarantined, _follow_parent),
    on(Disinherited, lambda ctx, letter: ctx.delete(HEIRS, letter.role_id, letter.key)),
]
