"""Where a person is named outside their own rows, and how each such row forgets them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from habitus.memory.erasure import approvers
from habitus.memory.erasure.messages import EraseTraces
from habitus.memory.guidance import window
from habitus.memory.guidance.records import EXAMPLE_PAGES, Page
from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.kernel.tables import Address, Record, Table, compound
from habitus.memory.procedures.catalogue import BALLOTS, LISTINGS, Listing
from habitus.memory.roles import entries, harvest
from habitus.memory.roles.notices import NOTICES, Notice
from habitus.memory.roles.records import (
    ARCHIVE,
    CHECKOUTS,
    ENTRIES,
    PATTERNS,
    RELIANCES,
    ArchivedEntry,
    CheckedOut,
    Entry,
    Pattern,
    Reliance,
    blueprint_copy,
)
from habitus.memory.roles.scratch import SCRATCH, Scratch
from habitus.memory.rules.approvals.records import APPROVAL_RECORDS
from habitus.memory.rules.records import RULES, SHARED_RULES, VERSIONS
from habitus.memory.rules.waiters import WAITERS
from habitus.memory.traces import gathering
from habitus.memory.traces.records import TRACES, StoredTrace
from habitus.memory.uows import PATH_PIECES, UOWS, PathPiece, Uow
from habitus.schemas.envelope import Side
from habitus.schemas.ids import derive


@dataclass(frozen=True, slots=True)
class Search:
    """`scrub` is shown at least the rows that hold `text`, and says if it changed anything."""

    table: Table[Any]
    scrub: Callable[[HandlerContext, EraseTraces, Address, Any], bool]
    text: str | None = None  # by default the person's name
    applies: Callable[[EraseTraces], bool] = lambda _: True
    load: Callable[[View, list[tuple[Address, Any]]], None] = lambda *_: None  # what `scrub` reads


def _anonymised(parts: list[Any], person: str) -> list[Any]:
    """Steps and traces keep their places, with an actor of "", which teaches nobody."""
    return [replace(part, actor_id="") if part.actor_id == person else part for part in parts]


def _store(ctx: HandlerContext, address: Address, before: Record, after: Record | None) -> bool:
    if changed := after != before:
        ctx.state.put(address, ctx.lane, after)
    return changed


def _uow(ctx: HandlerContext, message: EraseTraces, address: Address, uow: Uow) -> bool:
    person = message.person
    if ctx.owner == person:  # begun since their own rows went
        return False
    traces = {role: _anonymised(found, person) for role, found in uow.traces.items()}
    taught = [role for role in traces if traces[role] != uow.traces[role]]
    # Their checkout may still be on its way to one of the roles.
    asked = traces if person in uow.checked_out_as else ()
    message.roles = sorted({*message.roles, *taught, *asked})
    scrubbed = replace(
        uow,
        latest_steps=_anonymised(uow.latest_steps, person),
        checked_out_as={actor: r for actor, r in uow.checked_out_as.items() if actor != person},
        traces=traces,
    )
    return _store(ctx, address, uow, scrubbed)


def _piece(ctx: HandlerContext, message: EraseTraces, address: Address, piece: PathPiece) -> bool:
    person = message.person
    if ctx.owner == person:
        return False
    if person in piece.checked_out_as and (uow := ctx.get(UOWS, address[3])):
        message.roles = sorted({*message.roles, *uow.traces})
    others = {actor: role for actor, role in piece.checked_out_as.items() if actor != person}
    scrubbed = replace(piece, steps=_anonymised(piece.steps, person), checked_out_as=others)
    return _store(ctx, address, piece, scrubbed)


def _scratch(ctx: HandlerContext, message: EraseTraces, address: Address, scratch: Scratch) -> bool:
    return scratch.actor_id == message.person != ctx.owner and _store(ctx, address, scratch, None)


def _entry(ctx: HandlerContext, message: EraseTraces, _: Address, entry: Entry) -> bool:
    """No `memory-changed` tells of it: that would be a new copy of what is being erased."""
    if entry.group != message.person:
        return False
    pattern = entries.remove(ctx, entry)
    if not (pattern.holders or blueprint_copy(ctx, pattern) or pattern.key.startswith("rule:")):
        pattern.value = None  # a quarantine outlives its entries, and needs only the digest
    harvest.after_losing_a_teacher(ctx, pattern)
    return True


def _archived(
    ctx: HandlerContext, message: EraseTraces, address: Address, old: ArchivedEntry
) -> bool:
    return old.entry.group == message.person and _store(ctx, address, old, None)


def _reliance(
    ctx: HandlerContext, message: EraseTraces, address: Address, reliance: Reliance
) -> bool:
    if reliance.key.startswith(compound(message.person, "")):
        return _store(ctx, address, reliance, None)
    scrubbed = replace(reliance, traces=_anonymised(reliance.traces, message.person))
    return _store(ctx, address, reliance, scrubbed)


def _checkout(
    ctx: HandlerContext, message: EraseTraces, address: Address, record: CheckedOut
) -> bool:
    if record.key.startswith(compound(message.person, "")):
        return _store(ctx, address, record, None)
    sights = {actor: shown for actor, shown in record.sights.items() if actor != message.person}
    return _store(ctx, address, record, replace(record, sights=sights))


def _notice(ctx: HandlerContext, message: EraseTraces, address: Address, notice: Notice) -> bool:
    return notice.actor_id == message.person and _store(ctx, address, notice, None)


def _pattern(ctx: HandlerContext, message: EraseTraces, address: Address, pattern: Pattern) -> bool:
    theirs = pattern.toxic_uow in message.toxic_uows
    return theirs and _store(ctx, address, pattern, replace(pattern, toxic_uow=None))


def _listing(ctx: HandlerContext, message: EraseTraces, address: Address, listing: Listing) -> bool:
    if listing.author == message.person:
        ctx.delete_group(BALLOTS, listing.name)
        return _store(ctx, address, listing, None)
    voter = derive(ctx.tenant, listing.name, message.person)
    if (ballot := ctx.get(BALLOTS, voter, listing.name)) is None:
        return False
    ctx.delete(BALLOTS, voter, listing.name)
    return _store(ctx, address, listing, replace(listing, votes=listing.votes - ballot.vote))


def _examples(ctx: HandlerContext, message: EraseTraces, _: Address, page: Page) -> bool:
    return window.erase(ctx, page, message.person)


def _trace(ctx: HandlerContext, message: EraseTraces, _: Address, trace: StoredTrace) -> bool:
    return gathering.erase(ctx, trace, message.person)


def _rewriting(
    without: Callable[[Any, str], Record],
) -> Callable[[HandlerContext, EraseTraces, Address, Any], bool]:
    def scrub(ctx: HandlerContext, message: EraseTraces, address: Address, record: Record) -> bool:
        is_new = ctx.owner == message.person  # begun since their own rows went
        return not is_new and _store(ctx, address, record, without(record, message.person))

    return scrub


def _everywhere(message: EraseTraces) -> bool:
    return not message.one_role


_GUARDS = [
    Search(RULES, approvers.from_rule, applies=_everywhere),
    Search(VERSIONS, _rewriting(approvers.from_version), applies=_everywhere),
]
_WAITERS = Search(WAITERS, _rewriting(approvers.from_waiter))
_APPROVALS = Search(APPROVAL_RECORDS, approvers.from_approval, applies=_everywhere)

# A message names its search by place, so a new one goes at the end.
SEARCHES: dict[Side, list[Search]] = {
    # Between pages, steps may move from a UOW to a piece, and at its end from there to its traces.
    "user": [
        Search(PATH_PIECES, _piece),
        Search(UOWS, _uow),
        Search(PATH_PIECES, _piece),
        Search(SCRATCH, _scratch),
        # A name moves from a guard to a waiter, to a record, and back to the waiter.
        Search(SHARED_RULES, _rewriting(approvers.struck)),
        *_GUARDS,
        _WAITERS,
        _APPROVALS,
        _WAITERS,
    ],
    # A tick moves an entry to the archive, and an admin may bring it back.
    "role": [
        Search(ARCHIVE, _archived),
        Search(ENTRIES, _entry, load=entries.load_for_removal),
        Search(ARCHIVE, _archived),
        Search(RELIANCES, _reliance),
        Search(LISTINGS, _listing, text=""),
        Search(PATTERNS, _pattern, '"toxic_uow"', applies=lambda message: bool(message.toxic_uows)),
        Search(CHECKOUTS, _checkout),
        Search(NOTICES, _notice),
        *_GUARDS,
        _APPROVALS,
        Search(EXAMPLE_PAGES, _examples),
        Search(TRACES, _trace, applies=_everywhere),
    ],
}
