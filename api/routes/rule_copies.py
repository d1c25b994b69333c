"""Copies of users' rules, for clients that decide by themselves."""

from functools import partial

from fastapi import APIRouter, Request, Response

from habitus.api.http import Caller, JsonObject, takes
from habitus.memory.kernel.tables import encode
from habitus.memory.rules.copies import FORMAT, Copies, changed_copies
from habitus.schemas.copies import CopiesWanted
from habitus.schemas.errors import Refusal
from habitus.schemas.normalise import read_model
from habitus.service.rule_feed import RuleFeed

router = APIRouter(tags=["events"])


@router.post("/v1/rule-copies", openapi_extra=takes({"users": [{"user_id": "ada"}]}))
async def copy_rules(request: Request, caller: Caller, body: JsonObject) -> Response:
    """For each of `users`, a copy of their rules, or null if the `tag` given is still theirs.

    If all are, it waits up to `wait` seconds for one to change.
    """
    try:
        asked = read_model(CopiesWanted, body)
    except ValueError as error:
        raise Refusal("invalid_event", str(error)) from None
    assert isinstance(asked, CopiesWanted)
    for one in asked.users:
        caller.who.check_user(one.user_id)
    if asked.wait and all(one.tag for one in asked.users):
        feed: RuleFeed = request.app.state.rule_feed
        if not await feed.until_changed(caller.tenant, asked.users, asked.wait, request.receive):
            return _json(Copies(FORMAT, [None] * len(asked.users)))
        await request.state.identify_again()  # its key may have been revoked meanwhile
    timeline = await caller.backend.timeline({one.user_id for one in asked.users})
    return _json(await caller.read(partial(changed_copies, wanted=asked.users, timeline=timeline)))


def _json(copies: Copies) -> Response:
    return Response(encode(copies), media_type="application/json")
