"""Who a model acts as. The operator chooses that, and no argument of a tool can change it."""

from dataclasses import dataclass
from typing import Any

from habitus.memory.kernel.context import Reader
from habitus.memory.uows import UOWS, Uow
from habitus.schemas.envelope import Event, Json, Model, Name
from habitus.schemas.errors import HabitusError
from habitus.schemas.ids import derive
from habitus.service.nightly.recall import Recaller
from habitus.service.session import Session


class Identity(Model):
    user_id: Name
    actor_id: Name | None = None
    role_id: Name | None = None
    agent_id: Name | None = None


@dataclass(frozen=True)
class ToolContext:
    session: Session
    identity: Identity
    recaller: Recaller

    @property
    def user_id(self) -> str:
        return self.identity.user_id

    def uow_id(self, task_id: str) -> str:
        """A model cannot name an engine's UOW, whose ending would teach other actors' playbooks."""
        who = self.identity
        owner = derive(who.actor_id or who.user_id, who.role_id or "", who.agent_id or "")
        return f"mcp-{owner[:12]}-{task_id}"

    def open_task(self, reader: Reader, task_id: str) -> Uow | None:
        """None if nothing has happened in it yet."""
        uow = reader.view(self.user_id).get(UOWS, self.uow_id(task_id))
        if uow is not None and uow.status is not None:
            raise HabitusError(f"task_id: this task has already ended {uow.status}; start another")
        return uow

    async def write(self, event: type[Event], **fields: Any) -> list[Json]:
        return await self.session.write({**fields, **dict(self.identity), "type": event.TYPE})
