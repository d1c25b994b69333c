"""What a UOW knows of its steps: in its own row while that is little, and else in shards.

The shards are a linear hash table. It gains one whenever a step finds its own too full, so an
event reads and writes a few small rows, however large its UOW is.
"""

from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.kernel.messages import Signal
from habitus.memory.uows import SHARDS, UOWS, Shard, Shards, Steps, Uow
from habitus.schemas.ids import derive

MOST_IN_A_UOW, _MOST_IN_A_SHARD = 48, 16  # entries
_WEIGHED_EVERY = 8  # step events
_ENTRIES = [name for name in Shard.__struct_fields__ if name != "due"]
_OF_A_UOW = [name for name in _ENTRIES if name in Uow.__struct_fields__]


class UowSharded(Signal):
    """All of its entries have moved out, but for `waiting`."""

    uow: Uow


def steps_of(ctx: HandlerContext, uow: Uow, step_id: str) -> Steps:
    """The record with this step's entries, ready to be changed.

    Ask again after a call that may make room, as a step's release does. The entries' values stay.
    What every event runs writes this out, to save the call.
    """
    return uow if uow.shards is None else shard_of(ctx, uow, step_id)


def shard_of(ctx: HandlerContext, uow: Uow, key: str) -> Shard:
    """As `steps_of`, for an entry that only a shard can hold."""
    shards = uow.shards or _spread(ctx, uow)
    return _edit(ctx, shards, _number(shards, key))


def read_shard(view: View, shards: Shards, key: str) -> Shard:
    return view.get(SHARDS, *_place(shards, key)) or Shard()


def load(view: View, wanted: list[tuple[str, str]]) -> None:
    """Load together the rows with these entries, each given by its UOW's id and its key."""
    uows = view.get_many(UOWS, {(uow_id, "") for uow_id, _ in wanted})
    large = {uow.id: uow.shards for uow in uows if uow.shards}
    view.get_many(SHARDS, {_place(large[uow], key) for uow, key in wanted if uow in large})


def make_room(ctx: HandlerContext, uow: Uow, step_id: str) -> Steps:
    """`steps_of`, before an event adds to them."""
    if uow.shards is None:
        uow.unweighed -= 1
        if uow.unweighed >= 0:
            return uow
        uow.unweighed = _WEIGHED_EVERY - 1
        if _size_of_uow(uow) <= MOST_IN_A_UOW:
            return uow
    elif size_of_shard(shard_of(ctx, uow, step_id)) > _MOST_IN_A_SHARD:
        _split(ctx, uow.shards)
    return shard_of(ctx, uow, step_id)


def spread_if_large(ctx: HandlerContext, uow: Uow) -> None:
    """Version 0.1 kept a UOW of any size in one row."""
    if _size_of_uow(uow) > MOST_IN_A_UOW and uow.shards is None:
        _spread(ctx, uow)


def carry_over(ctx: HandlerContext, uow: Uow, remains: Shards, step_id: str) -> None:
    """Take from the UOW's remains whether the step is a write that has yet to complete."""
    if old := ctx.edit(SHARDS, *_place(remains, step_id)):
        if unfinished := old.approval_steps.pop(step_id, 0):
            steps_of(ctx, uow, step_id).approval_steps[step_id] = unfinished
        if unfinished := old.write_steps.pop(step_id, 0):
            steps_of(ctx, uow, step_id).write_steps[step_id] = unfinished
        if cover := old.covers.pop(step_id, None):
            steps_of(ctx, uow, step_id).covers[step_id] = cover


def size_of_shard(shard: Shard) -> int:
    return sum([len(getattr(shard, name)) for name in _ENTRIES])


def _size_of_uow(uow: Uow) -> int:
    """Written out, since every step event asks."""
    return (
        len(uow.failures)
        + len(uow.applications)
        + len(uow.slots)
        + len(uow.cache_keys)
        + len(uow.starts)
        + len(uow.approval_steps)
        + len(uow.write_steps)
        + len(uow.ambiguous_steps)
        + len(uow.protected)
        + len(uow.covers)
        + len(uow.waiting)
    )


def _place(shards: Shards, key: str) -> tuple[str, str]:
    return str(_number(shards, key)), shards.group


def _number(shards: Shards, key: str) -> int:
    room = 1 << (shards.count - 1).bit_length()
    number = int(derive(key)[:8], 16) % room
    return number if number < shards.count else number - room // 2


def _edit(ctx: HandlerContext, shards: Shards, number: int) -> Shard:
    """A row is missing only while its user is being erased."""
    key, group = str(number), shards.group
    return ctx.edit(SHARDS, key, group) or ctx.put(SHARDS, Shard(), key, group)


def _spread(ctx: HandlerContext, uow: Uow) -> Shards:
    # A group of its own, since those of an earlier UOW of this id may still be being cleared.
    group = derive(ctx.scope, str(ctx.stamp), uow.id, uow.status or "")
    count = 2 * (_size_of_uow(uow) + 2 * len(uow.waiting)) // _MOST_IN_A_SHARD + 1
    shards = uow.shards = Shards(group=group, count=count)
    made = [ctx.put(SHARDS, Shard(), str(number), group) for number in range(count)]
    for name in _OF_A_UOW:
        for key, entry in getattr(uow, name).items():
            getattr(made[_number(shards, key)], name)[key] = entry
        setattr(uow, name, {})
    ctx.announce(UowSharded(uow))
    return shards


def _split(ctx: HandlerContext, shards: Shards) -> None:
    number = shards.count
    full = _edit(ctx, shards, number - (1 << number.bit_length() - 1))
    new = ctx.put(SHARDS, Shard(), str(number), shards.group)
    shards.count += 1
    for name in _ENTRIES:
        entries = getattr(full, name)
        for key in [key for key in entries if _number(shards, key) == number]:
            getattr(new, name)[key] = entries.pop(key)
