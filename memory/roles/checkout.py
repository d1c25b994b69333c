"""Checkout: the blueprint, overridden key by key by the actor's playbook, with nothing toxic."""

import heapq
from bisect import bisect_left, insort
from itertools import islice

from habitus.memory import pieces, uows
from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.roles import entries, outcomes, scratch
from habitus.memory.roles.messages import Checkout
from habitus.memory.roles.records import (
    BLUEPRINT,
    CHECKOUTS,
    ENTRIES,
    PATTERNS,
    CheckedOut,
    Entry,
    visible,
)
from habitus.schemas.envelope import Json
from habitus.schemas.outputs import MemoryView
from habitus.schemas.roles import UowCheckedOut

_Place = tuple[float, str, str]  # minus the confidence, the key, the group


class _Ranking:
    """A playbook or a blueprint in order of confidence, so that checkout reads only its top."""

    def __init__(self) -> None:
        self.places: list[_Place] = []
        self._by_key: dict[str, _Place] = {}

    def update(self, key: str, record: Entry | None) -> None:
        if (before := self._by_key.pop(key, None)) is not None:
            del self.places[bisect_left(self.places, before)]
        if record is not None:
            self._by_key[key] = (-record.confidence_score, record.key, record.group)
            insort(self.places, self._by_key[key])


def effective_memory(view: View, actor_id: str | None, limit: int) -> list[Entry]:
    """The most confident first. With no actor it is what a newcomer sees."""
    groups = (BLUEPRINT, actor_id) if actor_id else (BLUEPRINT,)
    ranked = heapq.merge(*(view.index(ENTRIES, _Ranking, group).places for group in groups))
    shown: list[Entry] = []
    while page := list(islice(ranked, min(limit - len(shown), view.policy.page_size))):
        found = view.get_many(ENTRIES, ((key, group) for _, key, group in page))
        view.state.prefetch(view.address(PATTERNS, entry.digest, entry.key) for entry in found)
        shown += [entry for entry in found if visible(view, actor_id, entry.key) is entry]
    return shown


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
    if uow.status is None:
        pieces.note_checkout(ctx, uow, event.actor, event.role_id)
        uow.traces.setdefault(event.role_id, [])  # so that the role hears of the end
        scratch.hand_to(ctx, uow.id, event.actor)
    limit = ctx.policy.checkout_limit if event.limit is None else event.limit
    message = Checkout(
        user_id=ctx.owner,
        uow_id=uow.id,
        actor_id=event.actor,
        limit=limit,
        is_open=uow.status is None,
    )
    ctx.send_to_role(event.role_id, message)


def show(ctx: HandlerContext, message: Checkout) -> None:
    shown = effective_memory(ctx, message.actor_id, message.limit)
    for entry in shown:
        entries.access(ctx, entry)
    if message.is_open:
        outcomes.note_checkout(ctx, message, shown)
    ctx.emit(
        MemoryView,
        user_id=message.user_id,
        uow_id=message.uow_id,
        role_id=ctx.owner,
        actor_id=message.actor_id,
        memory=show_memory(shown),
    )


def forget(ctx: HandlerContext, record: CheckedOut) -> None:
    ctx.delete(CHECKOUTS, record.key)
