"""Where the open attempts of a step id are kept.

The first few are in `Starts.open`. Any further twins stand in lines, one for each state that an
event can tell apart, so that only the first of each line need be looked at.
"""

from habitus.memory import ordered
from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.tables import Record, Table
from habitus.memory.shards import shard_of, steps_of
from habitus.memory.uows import Start, Starts, Uow
from habitus.schemas.ids import derive

_MOST_IN_PLACE = 16
_MOST_ATTEMPTS = 8  # higher ones share a line


class Twin(Record):
    pass


TWINS = Table("twin", Twin)  # grouped by line, by the start's key


def count(starts: Starts) -> int:
    return len(starts.open) + sum(starts.lines.values())


def foremost(ctx: HandlerContext, uow: Uow, starts: Starts) -> list[Start]:
    """Oldest first. Each that is left out is like one of these, and came later."""
    if not starts.lines:
        return starts.open
    keys = sorted(filter(None, (ordered.first(ctx, TWINS, line) for line in starts.lines)))
    return [*starts.open, *filter(None, (shard_of(ctx, uow, key).twins.get(key) for key in keys))]


def find(ctx: HandlerContext, uow: Uow, step_id: str, key: str) -> Start | None:
    if (starts := steps_of(ctx, uow, step_id).starts.get(step_id)) is None:
        return None
    for start in starts.open:
        if start.key == key:
            return start
    return shard_of(ctx, uow, key).twins.get(key) if starts.lines else None


def of_waiter(ctx: HandlerContext, uow: Uow, step_id: str, key: str, name: str) -> Start:
    """One that began to wait under version 0.1 had none."""
    if (start := find(ctx, uow, step_id, key)) is None:
        add(ctx, uow, step_id, start := Start(key=key, name=name, attempt=0))
    return start


def add(ctx: HandlerContext, uow: Uow, step_id: str, start: Start) -> None:
    starts = steps_of(ctx, uow, step_id).starts.setdefault(step_id, Starts())
    if start.key and (starts.lines or len(starts.open) >= _MOST_IN_PLACE):
        shard_of(ctx, uow, start.key).twins[start.key] = start
        _join_line(ctx, starts, start, _line(uow, step_id, start))
    else:
        starts.open.append(start)


def changed(ctx: HandlerContext, uow: Uow, step_id: str, start: Start) -> None:
    """It has begun or ceased to wait, or to have a slot."""
    if start.line and (line := _line(uow, step_id, start)) != start.line:
        starts = steps_of(ctx, uow, step_id).starts.setdefault(step_id, Starts())
        _leave_line(ctx, starts, start)
        _join_line(ctx, starts, start, line)


def remove(ctx: HandlerContext, uow: Uow, starts: Starts, start: Start) -> None:
    if start.line:
        del shard_of(ctx, uow, start.key).twins[start.key]
        _leave_line(ctx, starts, start)
    else:
        starts.open.remove(start)


def forget(ctx: HandlerContext, uow: Uow, step_id: str, start: Start) -> None:
    """`remove`, and with the last one what is known of the id."""
    by_id = steps_of(ctx, uow, step_id).starts
    remove(ctx, uow, by_id[step_id], start)
    if not count(by_id[step_id]):
        del by_id[step_id]


def drop_twin(ctx: HandlerContext, start: Start) -> None:
    ctx.drop(TWINS, start.key, start.line)
    ordered.removed(ctx, TWINS, start.key, start.line)


def _line(uow: Uow, step_id: str, start: Start) -> str:
    assert uow.shards is not None
    state = (
        start.queue.partition(":")[0],
        min(start.attempt, _MOST_ATTEMPTS),
        start.needs_its_ending,
    )
    spare = sorted(start.slots.keys() - start.lent)
    return derive(uow.shards.group, step_id, *map(str, state), *spare)


def _join_line(ctx: HandlerContext, starts: Starts, start: Start, line: str) -> None:
    start.line, starts.lines[line] = line, starts.lines.get(line, 0) + 1
    ctx.put(TWINS, Twin(), start.key, line)
    ordered.added(ctx, TWINS, start.key, line)


def _leave_line(ctx: HandlerContext, starts: Starts, start: Start) -> None:
    drop_twin(ctx, start)
    if left := starts.lines.pop(start.line) - 1:
        starts.lines[start.line] = left
