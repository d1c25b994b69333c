"""What a tool is made of: typed arguments, a typed result, and a docstring for the model."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, get_type_hints

import mcp.types
from pydantic import ConfigDict, Field

from habitus.api.mcp.identity import ToolContext
from habitus.api.mcp.person import Person
from habitus.schemas.documents import Plain
from habitus.schemas.envelope import Json, Model, Name

TaskId = Annotated[Name, Field(description="From check_out_memory or run_procedure.")]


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
