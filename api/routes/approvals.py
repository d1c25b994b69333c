"""An approver's inbox, and the record of approvals."""

from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Annotated

from fastapi import Depends, Query
from fastapi.responses import StreamingResponse

from habitus.api.http import USER, Caller, Page, Paging, UserId, id_router
from habitus.memory.rules.approvals.queries import ApprovalFilter, inbox, list_approvals
from habitus.memory.rules.approvals.records import Outcome
from habitus.schemas.envelope import Json, Name
from habitus.service.approval_exports import Format, export
from habitus.service.explain import parse_since, parse_until
from habitus.service.rules import now
from habitus.service.session import Session

router = id_router("approvals")

_Moment = Annotated[Name | None, Query(description="When it was asked: a time, or a span: 7d.")]
_MEDIA_TYPES = {"csv": "text/csv", "json": "application/json"}


async def _filter(
    person: Annotated[Name | None, Query(description="Who was asked.")] = None,
    rule_id: Name | None = None,
    outcome: Outcome | None = None,
    text: Annotated[Name | None, Query(description="In names, ids and comments.")] = None,
    since: _Moment = None,
    until: _Moment = None,
    before: Annotated[Name | None, Query(description="The last `id` of the page before.")] = None,
) -> ApprovalFilter:
    return ApprovalFilter(
        person=person,
        rule_id=rule_id,
        outcome=outcome,
        text=text,
        since=None if since is None else parse_since(since, now()),
        until=None if until is None else parse_until(until, now()),
        before=before,
    )


_Filter = Annotated[ApprovalFilter, Depends(_filter)]


async def _of_the_tenant(
    wanted: _Filter, user_id: Annotated[Name | None, Query(description="Whose steps.")] = None
) -> ApprovalFilter:
    return replace(wanted, user_id=user_id)


async def _of_a_user(
    wanted: _Filter,
    user_id: UserId,
    own: Annotated[bool, Query(description="Only this user's own steps.")] = False,
) -> ApprovalFilter:
    return replace(wanted, seen_by=user_id, user_id=user_id if own else None)


OfTheTenant = Annotated[ApprovalFilter, Depends(_of_the_tenant)]
OfAUser = Annotated[ApprovalFilter, Depends(_of_a_user)]


@router.get(f"{USER}/inbox")
async def list_inbox(caller: Caller, user_id: UserId, paging: Paging) -> Page[Json]:
    """The open approvals, of any user, that this person may answer. Oldest first."""
    return await paging.read(caller, inbox, user_id)


@router.get("/v1/approvals")
async def search_approvals(caller: Caller, wanted: OfTheTenant, paging: Paging) -> Page[Json]:
    """The record of the tenant's approvals, newest first."""
    return await paging.read(caller, list_approvals, wanted)


@router.get(f"{USER}/approvals")
async def search_own_approvals(caller: Caller, wanted: OfAUser, paging: Paging) -> Page[Json]:
    """Those of this user's steps, and an approver's part of those that asked them."""
    return await paging.read(caller, list_approvals, wanted)


@router.get("/v1/approvals/export")
async def export_approvals(
    caller: Caller, wanted: OfTheTenant, format: Format = "csv"
) -> StreamingResponse:
    """All that the search finds, as a file."""
    return await download(caller, wanted, format)


@router.get(f"{USER}/approvals/export")
async def export_own_approvals(
    caller: Caller, wanted: OfAUser, format: Format = "csv"
) -> StreamingResponse:
    """All that this user's search finds, as a file."""
    return await download(caller, wanted, format)


async def download(session: Session, wanted: ApprovalFilter, form: Format) -> StreamingResponse:
    """An outage gives 503 before the first page, and breaks the connection after it."""
    parts = export(session, wanted, form)
    first = await anext(parts)

    async def body() -> AsyncIterator[bytes]:
        yield first
        async for part in parts:
            yield part

    headers = {"Content-Disposition": f'attachment; filename="approvals.{form}"'}
    return StreamingResponse(body(), media_type=_MEDIA_TYPES[form], headers=headers)
