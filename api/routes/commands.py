"""The further commands of a step that was told to `ask` or `wait`, for engines with no Kafka."""

from typing import Annotated

from fastapi import Query, Request, Response

from habitus.api.http import USER, Caller, UserId, id_router
from habitus.schemas.envelope import Id
from habitus.schemas.outputs import RuleCommand
from habitus.service.decide import next_command

router = id_router("events")


@router.get(
    f"{USER}/commands",
    response_model=RuleCommand,
    responses={204: {"description": "It has not come yet: ask again"}},
)
async def await_command(
    request: Request,
    caller: Caller,
    user_id: UserId,
    uow_id: Annotated[Id, Query()],
    event_id: Annotated[Id, Query(description="The id of the step event.")],
    number: Annotated[int, Query(ge=1, le=10_000, description="`/v1/decide` gave the first.")] = 2,
    wait: Annotated[float, Query(ge=0, le=30, description="Seconds to wait for it.")] = 0,
) -> Response:
    """A step event's second, third, ... command. 404 if its UOW ended and none will come.

    It is answered as soon as the command is published.
    """
    command = await next_command(
        caller, user_id, uow_id, event_id, number, wait, request.is_disconnected
    )
    if command is None:
        return Response(status_code=204)
    return Response(command, media_type="application/json")
