"""The rules of its roles that a UOW has used or taught. Many of them move out in pieces."""

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.tables import compound
from habitus.memory.shards import shard_of
from habitus.memory.uows import RULE_PIECES, RulePiece, RuleUse, Uow

_RULES_PER_PIECE = 32


def use_key(use: RuleUse) -> str:
    return compound(use.role_id, use.key, use.action)


def note_used(ctx: HandlerContext, uow: Uow, use: RuleUse) -> bool:
    """False if the UOW has used it before."""
    if use in uow.rules_used:
        return False
    if uow.shards is not None and use_key(use) in shard_of(ctx, uow, use_key(use)).uses:
        return False
    uow.rules_used.append(use)
    _move_out_if_many(ctx, uow)
    return True


def note_taught(ctx: HandlerContext, uow: Uow, use: RuleUse) -> None:
    uow.rules_taught.append(use)
    _move_out_if_many(ctx, uow)


def gather(ctx: HandlerContext, uow: Uow) -> None:
    """Bring them all back, for the UOW's end."""
    pieces = ctx.scan(RULE_PIECES, uow.id)
    uow.rules_used[:0] = [use for piece in pieces for use in piece.used]
    uow.rules_taught[:0] = [use for piece in pieces for use in piece.taught]
    ctx.delete_group(RULE_PIECES, uow.id)


def _move_out_if_many(ctx: HandlerContext, uow: Uow) -> None:
    if len(uow.rules_used) + len(uow.rules_taught) < _RULES_PER_PIECE:
        return
    for key in map(use_key, uow.rules_used):
        shard_of(ctx, uow, key).uses[key] = True
    if uow.status is None:
        piece = RulePiece(used=uow.rules_used, taught=uow.rules_taught)
        ctx.put(RULE_PIECES, piece, f"{uow.rule_pieces:012}", uow.id)
        uow.rule_pieces += 1
    uow.rules_used, uow.rules_taught = [], []
