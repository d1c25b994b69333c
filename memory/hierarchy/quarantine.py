"""Quarantine: a pattern that led to failure is hidden, with all that was learned from it."""

from habitus.memory.hierarchy import entries, lineage
from habitus.memory.hierarchy.letters import ParentQuarantined, RuleStanding, Standing
from habitus.memory.hierarchy.records import (
    ENTRIES,
    HEIRS,
    HOLDERS,
    PATTERNS,
    Entry,
    Pattern,
    blueprint_copy,
    parent_id,
    patterns_named,
)
from habitus.memory.kernel.letters import Letter
from habitus.memory.kernel.turn import Turn
from habitus.memory.kernel.wiring import on
from habitus.schemas.hierarchy import MemoryQuarantined


class MarkEntries(Letter):
    """The next page of a pattern's entries."""

    key: str
    digest: str
    after: str


def quarantine(turn: Turn, pattern: Pattern, toxic_parents: list[str] | None = None) -> None:
    """The pattern must be editable. With no `toxic_parents` it is itself to blame."""
    was_toxic = pattern.is_toxic
    _hide(turn, pattern, toxic_parents)
    if not was_toxic:
        spread(turn, lineage.digests_of(turn.owner, [pattern]))


def spread(turn: Turn, start: lineage.Digests) -> None:
    """Hide what was learned from these values, which are in quarantine."""
    toxic: lineage.Digests = {}
    for parent, stored, falls in lineage.descent(turn, start, toxic):
        child = entries.editable(turn, stored.key, stored.digest)
        values = child.shown.get(parent, {})
        values |= {digest: True for digest in values if digest in toxic[parent]}
        if falls:
            _hide(turn, child, [parent])


def _hide(turn: Turn, pattern: Pattern, toxic_parents: list[str] | None) -> None:
    pattern.blamed = pattern.blamed or not toxic_parents
    pattern.toxic_parents = sorted({*pattern.toxic_parents, *(toxic_parents or ())})
    if not pattern.is_toxic:
        pattern.quarantined_at, pattern.due = turn.stamp, turn.after_days(turn.policy.purge_days)
        announce_standing(turn, pattern, "quarantined")
        mark_entries(turn, pattern)
        letter = ParentQuarantined(parent=parent_id(turn.owner, pattern.key), digest=pattern.digest)
        for heir in turn.scan(HEIRS, pattern.key):
            turn.tell_role(heir.role_id, letter)


def announce_standing(turn: Turn, pattern: Pattern, standing: Standing) -> None:
    """A `rule:` pattern's standing decides whether users' own rules may answer."""
    if pattern.key.startswith("rule:"):
        if blueprint_copy(turn, pattern):
            entries.share_rule(turn, pattern)
        turn.tell_every_lane(RuleStanding(use=entries.rule_use(turn, pattern), standing=standing))


def page_of_entries(
    turn: Turn, pattern: Pattern, after: str = ""
) -> tuple[list[Entry], str | None]:
    """Some of the pattern's entries, and the `after` of the next page if there is one."""
    keys = [key for key in turn.keys(HOLDERS, pattern.id) if key > after]
    page = keys[: turn.policy.page_size]
    found = turn.get_many(ENTRIES, ((pattern.key, holder) for holder in page))
    if not after and (shared := blueprint_copy(turn, pattern)):
        found.append(shared)
    return found, page[-1] if len(keys) > len(page) else None


def mark_entries(turn: Turn, pattern: Pattern, after: str = "") -> None:
    """Bring the entries into line with their pattern, whichever way it has changed."""
    page, more = page_of_entries(turn, pattern, after)
    for stored in page:
        if stored.is_toxic != pattern.is_toxic and (
            entry := turn.edit(ENTRIES, stored.key, stored.group)
        ):
            mark(turn, entry, toxic=pattern.is_toxic)
    if more is not None:
        turn.tell_role(turn.owner, MarkEntries(key=pattern.key, digest=pattern.digest, after=more))


def mark(turn: Turn, entry: Entry, *, toxic: bool) -> None:
    """The entry must be editable."""
    entry.is_toxic, entry.due = toxic, None if toxic else entries.decay_due(turn)
    entries.publish(turn, "quarantined" if toxic else "released", entry)
    if not toxic:
        entries.access(turn, entry)
    elif entry.context_type == "ACTOR":
        message = f'"{entry.key}" is linked to a failure, and is in quarantine for {turn.owner}.'
        turn.notify(
            "memory_quarantined",
            message,
            user_id=entry.context_id,
            role_id=turn.owner,
            key=entry.key,
        )


def _mark_next_page(turn: Turn, letter: MarkEntries) -> None:
    if pattern := turn.get(PATTERNS, letter.digest, letter.key):
        mark_entries(turn, pattern, letter.after)


def _quarantine_by_hand(turn: Turn, event: MemoryQuarantined) -> None:
    for pattern in patterns_named(turn, event.key, event.digest):
        quarantine(turn, entries.editable(turn, pattern.key, pattern.digest))


WIRING = [on(MemoryQuarantined, _quarantine_by_hand), on(MarkEntries, _mark_next_page)]
