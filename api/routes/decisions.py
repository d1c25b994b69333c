"""The questions that wait for a user's answer."""

from typing import Annotated

from fastapi import Path

from habitus.api.http import USER, Caller, JsonObject, Page, Paging, UserId, id_router, takes
from habitus.memory.rules.queries import list_questions
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal
from habitus.service import approvals

router = id_router("decisions")

_ANSWER = ("choice", "remember", "when", "step_pattern", "decided_by", "comment")


@router.get(f"{USER}/decisions")
async def list_decisions(caller: Caller, user_id: UserId, paging: Paging) -> Page[Json]:
    """The open questions, oldest first."""
    return await paging.read(caller, list_questions, user_id)


@router.post(f"{USER}/decisions/{{request_id}}", openapi_extra=takes({"choice": "continue"}))
async def answer_decision(
    caller: Caller,
    user_id: UserId,
    request_id: Annotated[str, Path(max_length=1100)],
    answer: JsonObject,
) -> Json:
    """Answer with `choice`, and maybe `decided_by`, `comment`, `remember`, `when` or
    `step_pattern`. `result` and `message` say what became of the answer."""
    if unknown := sorted(answer.keys() - _ANSWER):
        raise Refusal("invalid_event", f"{unknown[0][:80]}: not one of {', '.join(_ANSWER)}")
    answered = await approvals.answer(caller, user_id, request_id, **answer)
    if answered.result == "late":
        raise Refusal("unknown_request", answered.message)
    return answered.show()
