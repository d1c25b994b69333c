"""The second half of an erasure: each lane looks through its rows for the person.

No index leads from a person to their traces, since every event would pay for keeping one.
"""

import re

from msgspec.structs import replace

from habitus.memory.erasure.messages import EraseTraces, PlantTombstone
from habitus.memory.erasure.scrubbing import SEARCHES, Search
from habitus.memory.erasure.tombstones import plant
from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.tables import Address, encode
from habitus.memory.kernel.wiring import on

_PAGES_SEEN = 10  # a turn looks through so many pages of rows, and changes one


def _plant(ctx: HandlerContext, letter: PlantTombstone) -> None:
    plant(ctx, letter.digest, letter.stone)
    if ctx.lane.side == "user":
        ctx.resume(letter, to="role_lane")


def _search(ctx: HandlerContext, letter: EraseTraces) -> None:
    for number, search in list(enumerate(SEARCHES[ctx.lane.side]))[letter.search :]:
        if search.applies(letter) and (rest := _scrub_page(ctx, letter, search)) is not None:
            ctx.resume(replace(letter, search=number, start=rest[2:]))
            return
        letter.start = None
    for role_id in letter.roles:
        again = EraseTraces(person=letter.person, one_role=True)
        ctx.about(f"{ctx.lane.name}/{role_id}").tell_role(role_id, again)
    if ctx.lane.side == "user":
        ctx.resume(EraseTraces(person=letter.person), to="role_lane")


def _scrub_page(ctx: HandlerContext, letter: EraseTraces, search: Search) -> Address | None:
    """Where the next page starts. That depends on the rows alone, not on which are cached."""
    owner = ctx.owner if letter.one_role else ""
    start = (search.table.kind, ctx.tenant, *(letter.start or (owner, "", "")))
    text = _as_stored(letter.person) if search.text is None else search.text
    room = ctx.policy.page_size
    most = room * _PAGES_SEEN
    rows = ctx.state.walk(ctx.lane, start, letter.one_role, text, most + 1)
    ctx.state.prefetch(address for address, holds in rows if holds)
    for place, (address, holds) in enumerate(rows):
        if place == most or not room:
            return address
        if holds and (record := ctx.state.get(address)) is not None:
            about = ctx.about("\x00".join(address), owner=address[2])
            room -= search.scrub(about, letter, address, record)
    return None


def _as_stored(person: str) -> str:
    """A piece of the name that every row that names it holds, even within a `compound` key."""
    return encode(max(re.split("[/%]", person), key=len)).decode()[1:-1]


WIRING = [on(PlantTombstone, _plant), on(EraseTraces, _search)]
