"""The end of a UOW, and the end of its retention.

A large UOW lets go of its shards at once, so none of their steps waits or runs any longer. They are
then cleared in pages.
"""

from msgspec.structs import replace

from habitus.memory import backlog, pieces
from habitus.memory.backlog import Clear, PageDue
from habitus.memory.kernel.context import HandlerContext
from habitus.memory.shards import size_of_shard, spread_if_large
from habitus.memory.uows import (
    PATH_PIECES,
    SHARDS,
    UOWS,
    Shard,
    Steps,
    StepsCleared,
    Uow,
    UowEnded,
    UowForgotten,
    is_live,
    touch,
)
from habitus.schemas.steps import Status, UowCompleted
from habitus.schemas.times import DAY


def complete(ctx: HandlerContext, event: UowCompleted) -> None:
    known = ctx.get(UOWS, event.uow_id)
    if known is None or (known.status is None and not (event.observed and is_live(known))):
        _end(ctx, touch(ctx, event.uow_id), event.status, event)


def give_up(ctx: HandlerContext, uow: Uow) -> None:
    """Nobody is going to say how it ended."""
    _end(ctx, uow, "CANCELLED", None)


def review(ctx: HandlerContext, stored: Uow) -> None:
    uow = ctx.edit(UOWS, stored.id) or stored
    silent_at = uow.active_at + round(ctx.policy.uow_silence_days * DAY)
    if uow.status is not None:
        _forget(ctx, uow)
    elif silent_at > ctx.time:
        # `due` is not moved by each event, so that the row's index entry stays put.
        uow.due = silent_at
    else:
        give_up(ctx, uow)


def clear_page(ctx: HandlerContext, page: PageDue) -> None:
    if isinstance(work := page.work, Clear):
        ctx.announce(StepsCleared(work.uow_id, work.status, _take_page(ctx, work)))


def _end(ctx: HandlerContext, uow: Uow, status: Status, event: UowCompleted | None) -> None:
    spread_if_large(ctx, uow)
    remains, uow.shards, uow.status = uow.shards, None, status
    steps: list[Steps] = [uow]
    if remains is not None:
        work = Clear(uow_id=uow.id, shards=replace(remains), status=status, forgotten=False)
        steps += _take_page(ctx, work, when_due=event is None)
    if uow.other_pieces:
        pieces.gather(ctx, uow)
    ctx.announce(UowEnded(uow, status, event, steps, uow.id))
    if uow.other_pieces or uow.path_length > len(uow.latest_steps):
        ctx.delete_group(PATH_PIECES, uow.id)
    due = ctx.after_days(ctx.policy.uow_retention_days) + 1
    ended = Uow(id=uow.id, active_at=ctx.stamp, status=status, due=due, remains=remains)
    ended.traces, ended.blamed, ended.toxic = uow.traces, uow.blamed, uow.toxic
    ended.workflow, ended.is_observed = uow.workflow, uow.is_observed
    _keep_writes(uow, ended)
    ctx.put(UOWS, ended, uow.id)


def _forget(ctx: HandlerContext, uow: Uow) -> None:
    spread_if_large(ctx, uow)
    shards, uow.shards = uow.shards, None
    steps: list[Steps] = [uow]
    if shards is not None:
        work = Clear(uow_id=uow.id, shards=shards, status=None, forgotten=True)
        steps += _take_page(ctx, work, when_due=True)
    if uow.remains is not None:
        _defer(ctx, Clear(uow_id=uow.id, shards=uow.remains, status=uow.status, forgotten=True))
    ctx.announce(UowForgotten(uow, steps, uow.id))
    ctx.delete(UOWS, uow.id)


def _keep_writes(steps: Steps, kept: Steps) -> None:
    """A payment may fail after its run was given up."""
    if steps.approval_steps:
        kept.approval_steps = {step: n for step, n in steps.approval_steps.items() if n}
    if steps.covers:
        kept.covers = {step: one for step, one in steps.covers.items() if one.state == "asked"}
    if steps.write_steps:
        kept.write_steps = dict(steps.write_steps)


def _take_page(ctx: HandlerContext, work: Clear, *, when_due: bool = False) -> list[Shard]:
    """Take the next shards out of the state, and defer the rest. A sweep has time for one."""
    room, group, taken = 1 if when_due else backlog.page_size(ctx), work.shards.group, []
    numbers = range(work.start, min(work.start + room // 2 + 1, work.shards.count))
    ctx.state.prefetch(ctx.address(SHARDS, str(number), group) for number in numbers)
    for number in numbers:
        if shard := ctx.edit(SHARDS, str(number), group):
            taken.append(shard)
            room -= _count_steps(shard)
            _keep_writes(shard, kept := Shard())
            if size_of_shard(kept) and not work.forgotten:
                ctx.put(SHARDS, kept, str(number), group)
            else:
                ctx.drop(SHARDS, str(number), group)
        if room <= 0:
            break
    if number + 1 < work.shards.count:
        _defer(ctx, replace(work, start=number + 1))
    return taken


def _count_steps(shard: Shard) -> int:
    """Roughly, since a step may have an entry of each kind."""
    followed = len(shard.twins) + sum(len(starts.open) for starts in shard.starts.values())
    return max(followed, len(shard.waiting_events), len(shard.applications), len(shard.failures))


def _defer(ctx: HandlerContext, work: Clear) -> None:
    backlog.defer(ctx, f"{'forget' if work.forgotten else 'end'}:{work.shards.group}", work)
