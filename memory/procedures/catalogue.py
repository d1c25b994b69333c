"""The procedures that a tenant's users share with one another, and their votes."""

from habitus.memory.kernel.context import HandlerContext, Reader
from habitus.memory.kernel.tables import Record, Table
from habitus.memory.procedures.saving import check_composition
from habitus.memory.procedures.validate import parse_procedure
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal
from habitus.schemas.ids import derive
from habitus.schemas.procedures import ProcedurePublished, ProcedureVoted, ProcedureWithdrawn
from habitus.schemas.times import format_time


class Listing(Record):
    name: str
    author: str
    definition: Json
    actions: list[str]
    published_at: int
    version: int = 1
    votes: int = 0


class Ballot(Record):
    vote: int


LISTINGS = Table("catalogue_listing", Listing)  # by name
BALLOTS = Table("catalogue_ballot", Ballot)  # by a hash of the voter, grouped by the listing's name


def search(reader: Reader, words: str = "", category: str | None = None) -> list[Json]:
    """The listings that hold every word, best liked first."""
    wanted = words.casefold().split()
    found = [
        listing
        for listing in reader.view("").scan(LISTINGS)
        if all(word in _text_of(listing) for word in wanted)
        and (not category or category.casefold() == _field(listing, "category").casefold())
    ]
    return [_show(listing) for listing in sorted(found, key=lambda one: (-one.votes, one.name))]


def listing_named(reader: Reader, name: str) -> Json:
    return _show(_existing(reader.view("").get(LISTINGS, name), name))


def _show(listing: Listing) -> Json:
    return {
        "name": listing.name,
        "author": listing.author,
        "version": listing.version,
        "votes": listing.votes,
        "published_at": format_time(listing.published_at),
        "procedure": listing.definition,
    }


def _field(listing: Listing, name: str) -> str:
    return str(listing.definition.get(name) or "")


def _text_of(listing: Listing) -> str:
    fields = (_field(listing, name) for name in ("name", "description", "category", "examples"))
    return " ".join([*fields, *listing.actions]).casefold()


def _existing(listing: Listing | None, name: str) -> Listing:
    if listing is None:
        raise Refusal("not_found", f"name: the catalogue has no procedure {name!r}")
    return listing


def _check_author(listing: Listing, user_id: str) -> None:
    if listing.author != user_id:
        raise Refusal("invalid_procedure", f"name: {listing.name!r} belongs to {listing.author}")


def publish(ctx: HandlerContext, event: ProcedurePublished) -> None:
    procedure, _ = parse_procedure(event.procedure, ctx.time)
    check_composition(procedure.plan, {}, ctx.policy)
    listing = Listing(
        name=procedure.name,
        author=event.user_id,
        definition=procedure.definition,
        actions=[action for step in procedure.plan.steps for action in step.actions()],
        published_at=ctx.time,
    )
    if before := ctx.get(LISTINGS, procedure.name):
        _check_author(before, event.user_id)
        listing.version, listing.votes = before.version + 1, before.votes
    ctx.put(LISTINGS, listing, listing.name)


def withdraw(ctx: HandlerContext, event: ProcedureWithdrawn) -> None:
    _check_author(_existing(ctx.get(LISTINGS, event.name), event.name), event.user_id)
    ctx.delete(LISTINGS, event.name)
    ctx.delete_group(BALLOTS, event.name)


def vote(ctx: HandlerContext, event: ProcedureVoted) -> None:
    listing = _existing(ctx.edit(LISTINGS, event.name), event.name)
    voter = derive(ctx.tenant, event.name, event.user_id)
    before = ctx.get(BALLOTS, voter, event.name)
    listing.votes += event.vote - (before.vote if before else 0)
    if event.vote:
        ctx.put(BALLOTS, Ballot(vote=event.vote), voter, event.name)
    else:
        ctx.delete(BALLOTS, voter, event.name)
