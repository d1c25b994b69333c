"""Acting on memory, for routes and commands alike. Each write is an event."""

from dataclasses import dataclass

from habitus.memory.kernel.context import Reader
from habitus.memory.kernel.tables import R, Table
from habitus.memory.roles import scratch
from habitus.memory.roles.promotion import ADMIN
from habitus.memory.uows import UOWS
from habitus.schemas.envelope import Event, Json, RoleEvent
from habitus.schemas.errors import Refusal
from habitus.schemas.outputs import MemoryView
from habitus.schemas.roles import ResultFlagged, ScratchWritten, UowCheckedOut
from habitus.schemas.times import format_time
from habitus.service.session import Session


@dataclass(frozen=True, slots=True)
class Notes:
    uow_id: str
    user_id: str
    actor_id: str
    notes: Json
    archived_at: str | None


async def govern(
    session: Session, event: type[RoleEvent], role_id: str, **fields: str | None
) -> list[Json]:
    """Quarantine, release, restore, approve or reject. Returns all that it caused."""
    return await _write(session, event, user_id=ADMIN, role_id=role_id, **fields)


async def flag(session: Session, uow_id: str, user_id: str | None) -> list[Json]:
    user_id = user_id or await session.read(lambda reader: _user_of(reader, UOWS, uow_id))
    return await _write(session, ResultFlagged, user_id=user_id, uow_id=uow_id)


async def check_out(session: Session, **fields: object) -> Json:
    """`fields` are those of the event. Returns its view."""
    outputs = await _write(session, UowCheckedOut, **fields)
    return next(output for output in outputs if output["type"] == MemoryView.TYPE)


async def read_notes(session: Session, uow_id: str, user_id: str | None, actor_id: str) -> Notes:
    def query(reader: Reader) -> Notes:
        owner = user_id or _user_of(reader, scratch.SCRATCH, uow_id)
        found = scratch.open_to(reader.view(owner), uow_id, actor_id)
        return Notes(uow_id, owner, found.actor_id, found.notes, None)

    return await session.read(query)


async def write_notes(
    session: Session, uow_id: str, user_id: str | None, actor_id: str, notes: Json
) -> Notes:
    before = await read_notes(session, uow_id, user_id, actor_id)
    who = {"user_id": before.user_id, "actor_id": actor_id}
    await _write(session, ScratchWritten, uow_id=uow_id, notes=notes, **who)
    return await read_notes(session, uow_id, before.user_id, actor_id)


async def archived_notes(session: Session, uow_id: str, user_id: str | None) -> Notes:
    def query(reader: Reader) -> Notes:
        owner = user_id or _user_of(reader, scratch.SCRATCH, uow_id)
        found = reader.view(owner).get(scratch.SCRATCH, uow_id)
        if found is None or found.archived_at is None:
            raise Refusal("not_found", "uow_id: no notes of this UOW are archived")
        return Notes(uow_id, owner, found.actor_id, found.notes, format_time(found.archived_at))

    return await session.read(query)


def _user_of(reader: Reader, table: Table[R], uow_id: str) -> str:
    owners = [owner for owner, _ in reader.rows(table, key=uow_id, limit=2)]
    if not owners:
        kept = "is remembered" if table is UOWS else "has been checked out"
        raise Refusal("not_found", f"uow_id: no UOW of this id {kept}")
    if len(owners) > 1:
        raise Refusal("invalid_event", "user_id: required, as several users have a UOW of this id")
    return owners[0]


async def _write(session: Session, event: type[Event], **fields: object) -> list[Json]:
    given = {name: value for name, value in fields.items() if value is not None}
    return await session.write({"type": event.TYPE, **given})
