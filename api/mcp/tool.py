"""What a tool is made of, and who a model acts as, which no argument of a tool can change."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, get_type_hints

import mcp.types
from pydantic import ConfigDict, Field

from habitus.api.mcp.person import Person
from habitus.memory.kernel.context import Reader
from habitus.memory.uows import UOWS, Uow
from habitus.schemas.documents import Plain
from habitus.schemas.envelope import Event, Json, Model, Name
from habitus.schemas.errors import HabitusError
from habitus.schemas.ids import derive
from habitus.service.nightly.recall import Recaller
from habitus.service.session import Session

TaskId = Annotated[Name, Field(description="From check_out_memory or run_procedure.")]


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


class Arguments(Model):
    # Whatever a tool does not name, such as `actor_id` or `type`, is refused.
    model_config = ConfigDict(extra="forbid")


@dataclass(frozen=True)
class Call:
    ctx: ToolContext
    person: Person


@dataclass(frozen=True)
class Tool:
    run: Callable[[Call, Any], Awaitable[Model]]
    title: str
    read_only: bool = False

    @property
    def name(self) -> str:
        return self.run.__name__

    @cached_property
    def arguments(self) -> type[Arguments]:
        model: type[Arguments] = get_type_hints(self.run)["given"]
        return model

    @cached_property
    def listing(self) -> mcp.types.Tool:
        return mcp.types.Tool(
            name=self.name,
            title=self.title,
            description=inspect.getdoc(self.run),
            input_schema=_schema(self.arguments),
            output_schema=_schema(get_type_hints(self.run)["return"]),
            annotations=mcp.types.ToolAnnotations(
                read_only_hint=self.read_only, destructive_hint=False, open_world_hint=False
            ),
        )


def first_of(outputs: list[Json], output_type: str, **fields: Any) -> Json | None:
    wanted = {"type": output_type, **fields}.items()
    return next((output for output in outputs if wanted <= output.items()), None)


def _schema(model: type[Model]) -> Json:
    return model.model_json_schema(schema_generator=Plain)
