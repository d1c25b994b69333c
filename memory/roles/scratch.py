"""Scratch notes: the memory of one UOW, open only to the actor who has it checked out."""

import msgspec
import orjson

from habitus.memory import uows
from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.kernel.tables import Record, Table
from habitus.memory.uows import UowEnded, UowForgotten
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal
from habitus.schemas.roles import ScratchWritten


class Scratch(Record):
    actor_id: str  # who checked the UOW out last
    notes: Json = msgspec.field(default_factory=dict)
    archived_at: int | None = None


SCRATCH = Table("scratch", Scratch)  # by UOW


class NotYours(Refusal):
    def __init__(self) -> None:
        super().__init__("invalid_event", "actor_id: another actor has this UOW checked out")


def open_to(view: View, uow_id: str, actor_id: str) -> Scratch:
    """The notes, if this actor may read and write them now. Otherwise raises `Refusal`."""
    scratch = view.get(SCRATCH, uow_id)
    if scratch is None:
        raise Refusal("not_found", "uow_id: nobody has this UOW checked out")
    if scratch.archived_at is not None:
        raise Refusal("not_found", "uow_id: this UOW has ended, and its notes are archived")
    if scratch.actor_id != actor_id:
        raise NotYours
    return scratch


def hand_to(ctx: HandlerContext, uow_id: str, actor_id: str) -> None:
    """The notes belong to the UOW, so they pass to whoever checks it out next."""
    scratch = ctx.get(SCRATCH, uow_id)
    ctx.put(SCRATCH, Scratch(actor_id=actor_id, notes=scratch.notes if scratch else {}), uow_id)


def write(ctx: HandlerContext, event: ScratchWritten) -> None:
    merged = open_to(ctx, event.uow_id, event.actor).notes | event.notes
    notes = {name: note for name, note in merged.items() if note is not None}
    if len(orjson.dumps(notes)) > (most := ctx.policy.max_scratch_bytes):
        raise Refusal("too_large", f"notes: a UOW's notes may take {most} bytes in all")
    uows.touch(ctx, event.uow_id)
    ctx.put(SCRATCH, Scratch(actor_id=event.actor, notes=notes), event.uow_id)


def archive(ctx: HandlerContext, ended: UowEnded) -> None:
    if ended.uow.checked_out_as and (scratch := ctx.edit(SCRATCH, ended.uow.id)):
        scratch.archived_at = ctx.time


def forget(ctx: HandlerContext, forgotten: UowForgotten) -> None:
    ctx.delete(SCRATCH, forgotten.uow.id)
