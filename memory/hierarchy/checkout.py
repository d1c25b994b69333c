"""Checkout: the blueprint, overridden key by key by the actor's playbook, with nothing toxic."""

from habitus.memory import uows
from habitus.memory.hierarchy import entries
from habitus.memory.hierarchy.letters import Checkout
from habitus.memory.hierarchy.records import BLUEPRINT, ENTRIES, PATTERNS, Entry, pattern_of
from habitus.memory.kernel.turn import Turn
from habitus.memory.kernel.view import View
from habitus.memory.kernel.wiring import on
from habitus.schemas.envelope import Json
from habitus.schemas.hierarchy import UowCheckedOut
from habitus.schemas.outputs import MemoryView


def visible(view: View, actor_id: str, key: str) -> Entry | None:
    for group in (actor_id, BLUEPRINT):
        entry = view.get(ENTRIES, key, group)
        if entry is not None and not pattern_of(view, entry).is_toxic:
            return entry
    return None


def effective_memory(view: View, actor_id: str | None, limit: int | None = None) -> list[Entry]:
    """The most confident first. With no actor it is what a newcomer sees."""
    found = view.scan(ENTRIES, BLUEPRINT) + (view.scan(ENTRIES, actor_id) if actor_id else [])
    patterns = view.get_many(PATTERNS, [(entry.digest, entry.key) for entry in found])
    merged = {e.key: e for e, pattern in zip(found, patterns, strict=True) if not pattern.is_toxic}
    return sorted(merged.values(), key=lambda entry: (-entry.confidence_score, entry.key))[:limit]


def show_memory(shown: list[Entry]) -> Json:
    return {
        entry.key: {
            "value": entry.value,
            "context_type": entry.context_type,
            "confidence_score": entry.confidence_score,
        }
        for entry in shown
    }


def _check_out(turn: Turn, event: UowCheckedOut) -> None:
    uow = uows.touch(turn, event.uow_id)
    if uow.status is None:
        uow.checked_out_as[event.actor] = event.role_id
    limit = turn.policy.checkout_limit if event.limit is None else event.limit
    letter = Checkout(user_id=turn.owner, uow_id=uow.id, actor_id=event.actor, limit=limit)
    turn.tell_role(event.role_id, letter)


def _show(turn: Turn, letter: Checkout) -> None:
    shown = effective_memory(turn, letter.actor_id, letter.limit)
    for entry in shown:
        entries.access(turn, entry)
    turn.emit(
        MemoryView,
        user_id=letter.user_id,
        uow_id=letter.uow_id,
        role_id=turn.owner,
        actor_id=letter.actor_id,
        memory=show_memory(shown),
    )


WIRING = [on(UowCheckedOut, _check_out), on(Checkout, _show)]
