"""What a UOW was shown at its checkouts, and so which values its `used_memory` stands for."""

from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.kernel.tables import compound
from habitus.memory.roles import entries
from habitus.memory.roles.messages import Checkout, Outcome
from habitus.memory.roles.records import (
    BLUEPRINT,
    CHECKOUTS,
    ENTRIES,
    PATTERNS,
    RELIANCES,
    ActorView,
    CheckedOut,
    Entry,
    Reliance,
    Values,
    visible,
)
from habitus.memory.uows import Trace

# Beyond so many keys, earlier checkouts are moved out in pieces, so that the row stays small.
_KEYS_PER_PIECE = 256


def note_checkout(ctx: HandlerContext, message: Checkout, shown: list[Entry]) -> None:
    """A later checkout by the same actor overrides the earlier one key by key."""
    key = compound(message.user_id, message.uow_id)
    record = ctx.edit(CHECKOUTS, key) or ctx.put(CHECKOUTS, CheckedOut(key=key), key)
    # Only in case the `Outcome` goes to a worker that does not know this table.
    record.due = ctx.after_days(ctx.policy.uow_silence_days + ctx.policy.uow_retention_days)
    if sum(1 + len(sight.digests) for sight in record.sights.values()) > _KEYS_PER_PIECE:
        record.pieces += 1
        piece = CheckedOut(key=key, sights=record.sights, piece=record.pieces, due=record.due)
        ctx.put(CHECKOUTS, piece, key, str(piece.piece))
        record.sights = {}
    shown_to = record.sights[message.actor_id] = record.sights.pop(message.actor_id, ActorView())
    shown_to.digests |= {entry.key: entry.digest for entry in shown}
    shown_to.actions |= {entry.key: action for entry in shown if (action := _action(entry))}
    shown_to.whole = len(shown) < message.limit


def forget_checkout(ctx: HandlerContext, record: CheckedOut) -> None:
    ctx.drop(CHECKOUTS, record.key, str(record.piece or ""))


def forget_checkouts(ctx: HandlerContext, outcome: Outcome) -> None:
    if record := ctx.get(CHECKOUTS, compound(outcome.user_id, outcome.uow_id)):
        for piece in range(record.pieces + 1):
            ctx.drop(CHECKOUTS, record.key, str(piece or ""))


def note_use(ctx: HandlerContext, outcome: Outcome) -> Reliance:
    for key in outcome.used:
        entries.access(ctx, visible(ctx, outcome.actor_id, key))
    used = _resolve(ctx, (outcome.user_id, outcome.uow_id), outcome.actor_id, outcome.used)
    used.due = ctx.after_days(ctx.policy.uow_retention_days) + 1
    return ctx.put(RELIANCES, used, used.key)


def forget_use(ctx: HandlerContext, used: Reliance) -> None:
    ctx.delete(RELIANCES, used.key)


def _sights(view: View, key: str, actor_id: str) -> tuple[ActorView, dict[str, str]]:
    """What the actor was shown, and by key the digest that anyone was shown last."""
    records = view.get_many(CHECKOUTS, [(key, "")])
    pieces = range(1, records[0].pieces + 1) if records else ()
    own, anyone = ActorView(), dict[str, str]()
    for record in view.get_many(CHECKOUTS, [(key, str(piece)) for piece in pieces]) + records:
        for actor, sight in record.sights.items():
            anyone |= sight.digests
            if actor == actor_id:
                own.digests |= sight.digests
                own.actions |= sight.actions
                own.whole = sight.whole
    return own, anyone


def _resolve(view: View, uow: tuple[str, str], actor_id: str, keys: list[str]) -> Reliance:
    """For a UOW, named by its user and its id, that `actor_id` is ending now."""
    reliance = Reliance(key=compound(*uow), traces=[])
    own, anyone = _sights(view, reliance.key, actor_id)
    for key in keys:
        if key in own.digests:
            digest, action = own.digests[key], own.actions.get(key)
            reliance.traces.append(Trace(actor_id, key, digest, action))
            continue
        if entry := _entry_now(view, actor_id, key):
            reliance.traces.append(Trace(actor_id, key, entry.digest, _action(entry)))
        if key in anyone:
            reliance.shown_instead[key] = anyone[key]
        elif entry and own.whole:
            reliance.shown_instead[key] = None
    return reliance


def of(view: View, uow: tuple[str, str], actor_id: str, keys: list[str]) -> Reliance:
    """The same whether the UOW's own `Outcome` has reached this role or is still on its way."""
    return view.get(RELIANCES, compound(*uow)) or _resolve(view, uow, actor_id, keys)


def values_shown(view: View, reliance: Reliance) -> dict[str, Values]:
    """By key. One that showed nothing is left out."""
    digests = {trace.key: trace.digest for trace in reliance.traces} | reliance.shown_instead
    view.get_many(PATTERNS, [(digest, key) for key, digest in digests.items() if digest])
    return {key: standing(view, key, [digest]) for key, digest in digests.items() if digest}


def standing(view: View, key: str, digests: list[str]) -> Values:
    found = view.get_many(PATTERNS, ((digest, key) for digest in digests))
    return dict.fromkeys(digests, False) | {pattern.digest: pattern.is_toxic for pattern in found}


def _entry_now(view: View, actor_id: str, key: str) -> Entry | None:
    """If all that the actor could be shown is toxic, it was read before the quarantine."""
    return (
        visible(view, actor_id, key)
        or view.get(ENTRIES, key, actor_id)
        or view.get(ENTRIES, key, BLUEPRINT)
    )


def _action(entry: Entry) -> str | None:
    return entry.value["action"] if entry.key.startswith("rule:") else None
