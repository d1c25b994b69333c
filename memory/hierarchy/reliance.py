"""Which values the keys in a UOW's `used_memory` stood for."""

from habitus.memory.hierarchy.letters import Checkout
from habitus.memory.hierarchy.records import (
    BLUEPRINT,
    CHECKOUTS,
    ENTRIES,
    PATTERNS,
    RELIANCES,
    CheckedOut,
    Entry,
    Reliance,
    Sight,
    Values,
    visible,
)
from habitus.memory.kernel.tables import compound
from habitus.memory.kernel.turn import Turn
from habitus.memory.kernel.view import View
from habitus.memory.uows import Trace


def note_checkout(turn: Turn, letter: Checkout, shown: list[Entry]) -> None:
    """A later checkout by the same actor overrides the earlier one key by key."""
    key = compound(letter.user_id, letter.uow_id)
    record = turn.edit(CHECKOUTS, key) or turn.put(CHECKOUTS, CheckedOut(key=key), key)
    # Only in case the `Outcome` goes to a worker that does not know this table.
    record.due = turn.after_days(turn.policy.uow_silence_days + turn.policy.uow_retention_days)
    sight = record.sights[letter.actor_id] = record.sights.pop(letter.actor_id, Sight())
    sight.digests |= {entry.key: entry.digest for entry in shown}
    sight.actions |= {entry.key: action for entry in shown if (action := _action(entry))}
    sight.whole = len(shown) < letter.limit


def resolve(view: View, uow: tuple[str, str], actor_id: str, keys: list[str]) -> Reliance:
    """For a UOW, named by its user and its id, that `actor_id` is ending now."""
    reliance = Reliance(key=compound(*uow), traces=[])
    record = view.get(CHECKOUTS, reliance.key)
    sights = record.sights if record else {}
    own = sights.get(actor_id, Sight())
    for key in keys:
        if key in own.digests:
            digest, action = own.digests[key], own.actions.get(key)
            reliance.traces.append(Trace(actor_id, key, digest, action))
            continue
        if entry := _entry_now(view, actor_id, key):
            reliance.traces.append(Trace(actor_id, key, entry.digest, _action(entry)))
        if to_others := [sight.digests[key] for sight in sights.values() if key in sight.digests]:
            reliance.shown_instead[key] = to_others[-1]
        elif entry and own.whole:
            reliance.shown_instead[key] = None
    return reliance


def recall(view: View, uow: tuple[str, str], actor_id: str, keys: list[str]) -> Reliance:
    """The same whether the UOW's own `Outcome` has reached this role or is still on its way."""
    return view.get(RELIANCES, compound(*uow)) or resolve(view, uow, actor_id, keys)


def values_shown(view: View, reliance: Reliance) -> dict[str, Values]:
    """By key. One that showed nothing is left out."""
    digests = {trace.key: trace.digest for trace in reliance.traces} | reliance.shown_instead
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
