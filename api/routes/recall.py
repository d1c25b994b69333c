"""Searching a user's conversations."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import APIRouter, FastAPI, Request

from habitus.api.http import Caller
from habitus.api.routes.nightly import nightly_settings
from habitus.schemas.nightly import RecallReply, RecallRequest
from habitus.service.nightly.recall import Recaller


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    app.state.recaller = Recaller(nightly_settings())
    yield


router = APIRouter(tags=["recall"], lifespan=_lifespan)


@router.post("/v1/recall", response_model_exclude_none=True)
async def recall(request: Request, caller: Caller, body: RecallRequest) -> RecallReply:
    """The memories that best answer a query. Send `recall-feedback` to say what came of them."""
    caller.who.check_user(body.user_id)
    recaller: Recaller = request.app.state.recaller
    return await recaller.recall(caller, body)
