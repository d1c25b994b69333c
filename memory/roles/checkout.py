"""Checkout: the blueprint, overridden key by key by the actor's playbook, with nothing toxic."""

import heapq
import math
from itertools import islice

import msgspec
from msgspec.structs import replace

from habitus.memory import pieces, uows
from habitus.memory.guidance import advice, reporting
from habitus.memory.guidance.messages import Advice
from habitus.memory.guidance.prediction import Asker
from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.kernel.tables import encode
from habitus.memory.roles import backlog, deferring, entries, ranking, reliance, scratch
from habitus.memory.roles.ancestry import Foresight
from habitus.memory.roles.messages import AdviceWanted, Checkout
from habitus.memory.roles.records import BLUEPRINT, ENTRIES, PATTERNS, Entry, pattern_of
from habitus.schemas.envelope import Json
from habitus.schemas.outputs import MemoryView
from habitus.schemas.roles import UowCheckedOut

_MOST_HIDDEN = 64  # that a checkout reads past, before it leaves them to their quarantine's pages
_MOST_CARRIED = 256 * 1024  # bytes of memory, to the workflow


def effective_memory(view: View, actor_id: str | None, limit: int) -> list[Entry]:
    """The most confident first. With no actor it is what a newcomer sees."""
    return _top(view, actor_id, limit, Foresight(view, thorough=True), math.inf) or []


def _top(
    view: View, actor_id: str | None, limit: int, foresight: Foresight, most_hidden: float
) -> list[Entry] | None:
    """None if a quarantine that is under way makes that too dear to work out."""

    def is_healthy(entry: Entry | None) -> bool:
        return not (entry is None or entry.is_toxic or foresight.hides(pattern_of(view, entry)))

    # While a quarantine spreads, an entry that is not yet marked may override nothing.
    rival = None if backlog.is_spreading(view) else actor_id
    playbook = ranking.healthy(view, actor_id) if actor_id else ()
    ranked = heapq.merge(ranking.healthy(view, BLUEPRINT, rival), playbook)
    shown: list[Entry] = []
    hidden, size = 0, min(limit, view.policy.page_size)
    while len(shown) < limit and (page := list(islice(ranked, size))):
        places = [(key, group) for _, key, group in page]
        overrides = [(key, actor_id) for key, group in places if actor_id and group == BLUEPRINT]
        found = view.get_many(ENTRIES, places + overrides)
        view.state.prefetch([view.address(PATTERNS, entry.digest, entry.key) for entry in found])
        for key, group in places:
            if not is_healthy(entry := view.get(ENTRIES, key, group)):
                hidden += 1
            elif group or not (actor_id and is_healthy(view.get(ENTRIES, key, actor_id))):
                shown += filter(None, [entry])
        if foresight.unsure or hidden > most_hidden:
            return None
        size = min(2 * size, view.policy.page_size)
    return shown[:limit]


def show_memory(shown: list[Entry]) -> Json:
    return {
        entry.key: {
            "value": entry.value,
            "context_type": entry.context_type,
            "confidence_score": entry.confidence_score,
        }
        for entry in shown
    }


def check_out(ctx: HandlerContext, event: UowCheckedOut) -> None:
    uow = uows.touch(ctx, event.uow_id)
    role_id = None if event.guidance_only else event.role_id
    if role_id and uow.status is None:
        pieces.note_checkout(ctx, uow, event.actor, role_id)
        uow.traces.setdefault(role_id, [])  # so that the role hears of the end
        scratch.hand_to(ctx, uow.id, event.actor)
    limit = ctx.policy.checkout_limit if event.limit is None else event.limit
    message = Checkout(
        user_id=ctx.owner,
        uow_id=uow.id,
        actor_id=event.actor,
        limit=limit,
        is_open=uow.status is None,
        situation=(situation := reporting.situation(ctx, uow, event)),
    )
    if role_id:
        ctx.send_to_role(role_id, message)
    else:
        wanted = AdviceWanted(message, event.role_id or "", ctx.new_id(), msgspec.Raw(b"{}"))
        ctx.send_to_role(situation.workflow, wanted)


def show(ctx: HandlerContext, message: Checkout) -> None:
    """It waits for a quarantine's pages only if it cannot soon tell what they will leave."""
    actor_id, limit, deferral = message.actor_id, message.limit, message.deferral
    if waiting := deferring.still_waiting(ctx, deferral):
        ctx.send_to_role(ctx.owner, replace(message, deferral=waiting))
        return
    if deferring.erased(ctx, deferral, [message.user_id, actor_id]):
        limit, message.is_open = 0, False
    for group in (BLUEPRINT, actor_id):
        ranking.store_if_large(ctx, group)
    if deferring.is_out_of_patience(deferral) or not backlog.is_spreading(ctx):
        shown = effective_memory(ctx, actor_id, limit)
    elif (found := _top(ctx, actor_id, limit, Foresight(ctx), _MOST_HIDDEN)) is not None:
        shown = found
    else:
        later = replace(message, deferral=deferring.behind_the_backlog(ctx, deferral))
        ctx.send_to_role(ctx.owner, later)
        return
    for entry in shown:
        entries.access(ctx, entry)
    if message.is_open:
        reliance.note_checkout(ctx, message, shown)
    memory = show_memory(shown)
    if message.situation is None:
        _publish(ctx, message, ctx.owner, memory, message.advice or Advice())
    else:
        body = encode(memory)
        carried = msgspec.Raw(body if len(body) <= _MOST_CARRIED else b"null")
        wanted = AdviceWanted(message, ctx.owner, ctx.new_id(), carried)
        ctx.send_to_role(message.situation.workflow, wanted)


def add_advice(ctx: HandlerContext, wanted: AdviceWanted) -> None:
    """On the workflow's lane. The role goes first: it must see a checkout before the ending."""
    message = wanted.checkout
    assert message.situation is not None
    asker = Asker(message.user_id, message.actor_id)
    given = advice.advise(ctx, message.situation, asker, is_open=message.is_open)
    if (memory := msgspec.json.decode(wanted.memory)) is not None:
        _publish(ctx, message, wanted.role_id, memory, given)["id"] = wanted.view_id
    else:
        again = replace(message, is_open=False, situation=None, advice=given)
        ctx.send_to_role(wanted.role_id, again)


def _publish(
    ctx: HandlerContext, message: Checkout, role_id: str, memory: Json, given: Advice
) -> Json:
    return ctx.emit(
        MemoryView,
        user_id=message.user_id,
        uow_id=message.uow_id,
        role_id=role_id,
        actor_id=message.actor_id,
        memory=memory,
        next=given.next,
        guidance=given.guidance,
    )
