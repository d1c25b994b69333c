"""The second half of an erasure: each lane looks through its rows for the person.

No index leads from a person to their traces, since every event would pay for keeping one.
"""

import re

from msgspec.structs import replace

from habitus.memory.erasure import tombstones
from habitus.memory.erasure.messages import EraseTraces, PlantTombstone
from habitus.memory.erasure.scrubbing import SEARCHES, Search
from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.tables import Address, encode
from habitus.memory.roles import backlog

_PAGES_SEEN = 10  # one message looks through so many pages of rows, and changes one


def store_tombstone(ctx: HandlerContext, message: PlantTombstone) -> None:
    tombstones.store(ctx, message.digest, message.stone)
    if ctx.lane.side == "user":
        ctx.resume(message, to="role_lane")


def search_page(ctx: HandlerContext, message: EraseTraces) -> None:
    for number, search in list(enumerate(SEARCHES[ctx.lane.side]))[message.search :]:
        if search.applies(message) and (rest := _scrub_page(ctx, message, search)) is not None:
            ctx.resume(replace(message, search=number, start=rest[2:]))
            return
        message.start = None
    for role_id in message.roles:
        again = EraseTraces(person=message.person, one_role=True)
        ctx.child(f"{ctx.lane.name}/{role_id}").send_to_role(role_id, again)
    if ctx.lane.side == "user":
        ctx.resume(EraseTraces(person=message.person), to="role_lane")


def _scrub_page(ctx: HandlerContext, message: EraseTraces, search: Search) -> Address | None:
    """Where the next page starts. That depends on the rows alone, not on which are cached."""
    owner = ctx.owner if message.one_role else ""
    start = (search.table.kind, ctx.tenant, *(message.start or (owner, "", "")))
    text = _as_stored(message.person) if search.text is None else search.text
    most = ctx.policy.page_size * _PAGES_SEEN
    room = ctx.policy.page_size if ctx.lane.side == "user" else backlog.page_size(ctx.policy)
    rows = ctx.state.walk(ctx.lane, start, message.one_role, text, most + 1)
    named = [address for address, holds in rows if holds]
    ctx.state.prefetch(named)
    search.load(ctx, [(one, record) for one in named[:room] if (record := ctx.state.get(one))])
    for place, (address, holds) in enumerate(rows):
        if place == most or not room:
            return address
        if holds and (record := ctx.state.get(address)) is not None:
            about = ctx.child("\x00".join(address), owner=address[2])
            room -= search.scrub(about, message, address, record)
    return None


def _as_stored(person: str) -> str:
    """A piece of the name that every row that names it holds, even within a `compound` key."""
    return encode(max(re.split("[/%]", person), key=len)).decode()[1:-1]
