"""Lineage across roles: an heir asks the parent's role what a teacher was shown there."""

from habitus.memory.hierarchy import entries, lineage, quarantine, release, reliance
from habitus.memory.hierarchy.letters import Disinherited, Inherited, ParentQuarantined
from habitus.memory.hierarchy.records import HEIRS, PATTERNS, Heir, Values, is_spoiled, parent_id
from habitus.memory.kernel.turn import Turn
from habitus.memory.kernel.wiring import on


def _answer_heir(turn: Turn, letter: Inherited) -> None:
    shown = {key: reliance.standing(turn, key, digests) for key, digests in letter.digests.items()}
    if letter.ending is not None and letter.actor_id is not None:
        used = reliance.recall(turn, letter.ending, letter.actor_id, letter.keys)
        found = reliance.values_shown(turn, used)
        shown = {key: found.get(key, {}) for key in letter.keys}
    for key in letter.keys:
        turn.put(HEIRS, Heir(role_id=letter.role_id), letter.role_id, key)
        if key not in shown and is_spoiled(turn, letter.actor_id, key):
            reply = ParentQuarantined(parent=parent_id(turn.owner, key), child=letter.child)
            turn.tell_role(letter.role_id, reply)
    if shown:
        by_parent = {parent_id(turn.owner, key): values for key, values in shown.items()}
        toxic = next((p for p, values in by_parent.items() if lineage.all_toxic(values)), "")
        reply = ParentQuarantined(parent=toxic, child=letter.child, shown=by_parent)
        turn.tell_role(letter.role_id, reply)


def _follow_parent(turn: Turn, letter: ParentQuarantined) -> None:
    if letter.digest is not None:
        quarantine.spread(turn, {letter.parent: {letter.digest}})
    elif letter.child is not None and letter.shown:
        _take_answer(turn, *letter.child, letter.shown)
    else:
        for stored in lineage.children(turn, letter.parent):
            if letter.child in (None, (stored.key, stored.digest)):
                child = entries.editable(turn, stored.key, stored.digest)
                quarantine.quarantine(turn, child, [letter.parent])


def _take_answer(turn: Turn, key: str, digest: str, shown: dict[str, Values]) -> None:
    """A quarantine may have overtaken the answer, which then has the last word."""
    if (child := turn.edit(PATTERNS, digest, key)) is None:
        return
    lineage.add_values(turn, child, shown)
    answered = [p for p in shown if p in child.shown or p not in child.parents]
    toxic = [parent for parent in answered if lineage.all_toxic(child.shown.get(parent, {}))]
    if toxic:
        quarantine.quarantine(turn, child, toxic)
    if cleared := set(child.toxic_parents).intersection(answered).difference(toxic):
        child.toxic_parents = [parent for parent in child.toxic_parents if parent not in cleared]
        if not (child.blamed or child.toxic_parents):
            release.lift(turn, [child])


WIRING = [
    on(Inherited, _answer_heir),
    on(ParentQuarantined, _follow_parent),
    on(Disinherited, lambda turn, letter: turn.delete(HEIRS, letter.role_id, letter.key)),
]
