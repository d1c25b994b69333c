"""What a UOW gathers for its end: the role's rules that it used or taught, and its checkouts.

Like the steps of its path, they move out in pieces once they are many.
"""

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.tables import compound
from habitus.memory.shards import shard_of
from habitus.memory.uows import PATH_PIECES, PathPiece, RuleUse, Uow

_MOST_IN_PLACE = 32


def use_key(use: RuleUse) -> str:
    return compound(use.role_id, use.key, use.action)


def note_used(ctx: HandlerContext, uow: Uow, use: RuleUse) -> bool:
    """False if the UOW has used it before."""
    if use in uow.rules_used:
        return False
    if uow.shards is not None and use_key(use) in shard_of(ctx, uow, use_key(use)).uses:
        return False
    uow.rules_used.append(use)
    if len(uow.rules_used) >= _MOST_IN_PLACE:
        for key in map(use_key, uow.rules_used):
            shard_of(ctx, uow, key).uses[key] = True
        _move_out(ctx, uow, PathPiece(steps=[], rules_used=uow.rules_used))
        uow.rules_used = []
    return True


def note_taught(ctx: HandlerContext, uow: Uow, use: RuleUse) -> None:
    uow.rules_taught.append(use)
    if len(uow.rules_taught) >= _MOST_IN_PLACE:
        _move_out(ctx, uow, PathPiece(steps=[], rules_taught=uow.rules_taught))
        uow.rules_taught = []


def note_checkout(ctx: HandlerContext, uow: Uow, actor_id: str, role_id: str) -> None:
    if len(uow.checked_out_as) >= _MOST_IN_PLACE:
        _move_out(ctx, uow, PathPiece(steps=[], checked_out_as=uow.checked_out_as))
        uow.checked_out_as = {}
    uow.checked_out_as[actor_id] = role_id


def gather(ctx: HandlerContext, uow: Uow) -> None:
    """Bring them all back, for the UOW's end."""
    parts: list[PathPiece | Uow] = [*ctx.scan(PATH_PIECES, uow.id), uow]
    uow.rules_used = [use for part in parts for use in part.rules_used]
    uow.rules_taught = [use for part in parts for use in part.rules_taught]
    uow.checked_out_as = dict(pair for part in parts for pair in part.checked_out_as.items())


def _move_out(ctx: HandlerContext, uow: Uow, piece: PathPiece) -> None:
    if uow.status is None:
        ctx.put(PATH_PIECES, piece, f"other{uow.other_pieces:012}", uow.id)
        uow.other_pieces += 1
