"""The first half of an erasure: every row that the user owns, a page at a time."""

from msgspec.structs import replace

from habitus.memory.backlog import BACKLOG
from habitus.memory.erasure import approvers, tombstones
from habitus.memory.erasure.messages import EraseRows, EraseTraces, PlantTombstone
from habitus.memory.erasure.tombstones import (
    TOMBSTONES,
    Tombstone,
    pseudonym,
    set_under_way,
)
from habitus.memory.fleet.messages import RequestWithdrawn
from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.tables import TABLES, Address, Record
from habitus.memory.ordered import NODES
from habitus.memory.recall.backlog import INDEX_BACKLOG
from habitus.memory.rules.approvals.records import Approval
from habitus.memory.rules.permits import send_back
from habitus.memory.rules.records import TENANT, StoredRule
from habitus.memory.rules.teaching import TEACHERS, use_key
from habitus.memory.rules.types import EMPTYING
from habitus.memory.rules.waiters import WAITERS, Waiter, ticket_of
from habitus.memory.uows import SHARDS, UOWS, Shard, Uow
from habitus.schemas.erasure import UserErased
from habitus.schemas.ids import command_id
from habitus.schemas.outputs import RuleCommand

_TURNS = {
    BACKLOG.kind: -3,
    NODES.kind: -2,
    WAITERS.kind: -1,
    UOWS.kind: 1,
    SHARDS.kind: 2,
    EMPTYING.kind: 3,
}


def begin(ctx: HandlerContext, event: UserErased) -> None:
    request = pseudonym(ctx.policy, ctx.tenant, event.id)
    before = ctx.get(TOMBSTONES, pseudonym(ctx.policy, ctx.tenant, ctx.owner))
    # However late it comes again, it must not take what the user has done since.
    if before is None or request not in before.requests:
        erase_page(ctx, EraseRows(stone=Tombstone(at=ctx.stamp, requests=[request])))


def erase_page(ctx: HandlerContext, message: EraseRows) -> None:
    digest, page = pseudonym(ctx.policy, ctx.tenant, ctx.owner), ctx.child(str(message.page))
    if message.page == 0:
        tombstones.store(ctx, digest, message.stone)
        ctx.delete(INDEX_BACKLOG, ctx.owner)
    addresses = _next_rows(ctx)
    ctx.state.prefetch(addresses)
    for address in addresses:
        _release(page, ctx.state.get(address), message.roles)
        ctx.state.put(address, ctx.lane, None)
    more = len(addresses) == ctx.policy.page_size
    set_under_way(ctx, digest, more)
    if more:
        ctx.resume(replace(message, page=message.page + 1))
        return
    page.notify("user_erased", "This user has been erased.")
    page.broadcast(PlantTombstone(digest=digest, stone=message.stone))
    page.broadcast(EraseTraces(person=ctx.owner))
    # Only a message from this lane is sure to arrive after the lessons that it has sent.
    for role_id, toxic in message.roles.items():
        page.send_to_role(role_id, EraseTraces(person=ctx.owner, one_role=True, toxic_uows=toxic))


def _next_rows(ctx: HandlerContext) -> list[Address]:
    """Every page starts at the top, so it also finds what a tick wrote since the last.

    A tick between two pages must find what each row needs. So the backlog and the trees go before
    the rows that they lead to, then the waiters, and the UOWs and their shards last.
    What hides a cache's old outputs goes after them.
    """
    kinds = sorted(kind for kind, table in TABLES.items() if not table.per_lane)
    found: list[Address] = []
    for kind in sorted(kinds, key=lambda kind: _TURNS.get(kind, 0)):
        if room := ctx.policy.page_size - len(found):
            start = (kind, ctx.tenant, ctx.owner, "", "")
            found += [address for address, _ in ctx.state.walk(ctx.lane, start, True, "", room)]
    return found


def _release(ctx: HandlerContext, record: Record, roles: dict[str, list[str]]) -> None:
    if isinstance(record, Uow | Shard):
        starts = [start for twins in record.starts.values() for start in twins.open]
        for start in (*starts, *(record.twins.values() if isinstance(record, Shard) else ())):
            send_back(ctx, start.permit)
    if isinstance(record, Uow):
        if record.workflow is not None:
            roles.setdefault(record.workflow, [])
        for role_id in record.traces:
            roles.setdefault(role_id, []).extend([record.id] if record.toxic else [])
    elif isinstance(record, StoredRule) and record.teaches is not None:
        ctx.delete(TEACHERS, ctx.owner, use_key(record.teaches))
        roles.setdefault(record.teaches.role_id, [])
    elif isinstance(record, Approval):
        approvers.hand_to_tenant(ctx, record)
    elif isinstance(record, Waiter):
        if record.due is not None:  # it is at the gate
            ctx.send_to_role(TENANT, RequestWithdrawn(ticket=ticket_of(ctx, record.key)))
        ctx.emit(
            RuleCommand,
            id=command_id(ctx.tenant, ctx.owner, record.event_id, record.commands + 1),
            event_id=record.event_id,
            user_id=ctx.owner,
            uow_id=record.uow_id,
            step_id=record.step_id,
            verdict="stop",
            rule_id=None,
            delay_ms=0,
            params={},
            reason="The user was erased.",
        )
