"""The rules of a user, a role or the tenant: changing them, what they did and saved, and what
others would have done.

A saving that was never measured is null.
"""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Annotated

from fastapi import Depends, Path, Query, Response
from pydantic import BaseModel, Field

from habitus.api.http import (
    USER,
    Caller,
    Document,
    JsonObject,
    Page,
    Paging,
    RoleId,
    RuleId,
    UserId,
    id_router,
    takes,
)
from habitus.memory.rules import queries, reports, transfer
from habitus.memory.rules.rulebooks import Rulebook
from habitus.schemas.envelope import Id, Json, Name
from habitus.schemas.errors import Refusal
from habitus.schemas.rules import ADMIN, EXAMPLE_RULE, Origin, Pattern, RuleStatus
from habitus.service import explain, rules
from habitus.service.rules import now

router = id_router("rules")

_MOST_BYTES = 16 << 20  # of events, which the server holds while it plays them
_ROLE = "/v1/roles/{role_id}"


class Rollback(BaseModel, extra="forbid"):
    version: Annotated[int, Field(ge=1, le=2**53)]


class ShadowMode(BaseModel, extra="forbid"):
    enabled: bool


@router.get(f"{USER}/explain/{{event_id}}")
async def explain_event(caller: Caller, user_id: UserId, event_id: Annotated[Id, Path()]) -> Json:
    """Each rule as it stood then, why it did or did not match, and the winner's origin."""
    return await explain.explain_event(caller, event_id, user_id)


async def _filter(
    status: RuleStatus | None = None,
    rule_type: Name | None = None,
    created_from: Origin | None = None,
    agent_id: Name | None = None,
    step: Annotated[Pattern | None, Query(description="A step name that must fit.")] = None,
    text: Annotated[Name | None, Query(description="In the id, name or description.")] = None,
) -> queries.RuleFilter:
    return queries.RuleFilter(status, rule_type, created_from, agent_id, step, text)


Wanted = Annotated[queries.RuleFilter, Depends(_filter)]


@router.get(f"{USER}/rules")
async def list_rules(
    caller: Caller,
    user_id: UserId,
    paging: Paging,
    wanted: Wanted,
    role_id: Annotated[Name | None, Query(description="Leaves out other roles' rules.")] = None,
) -> Page[Json]:
    """In the order in which they are tried. With `step`, the shared rules that fit are there."""
    wanted, shared = replace(wanted, role_id=role_id), wanted.step is not None
    return await paging.read(caller, queries.list_rules, user_id, wanted, with_shared=shared)


@router.get(f"{_ROLE}/rules")
async def list_role_rules(
    caller: Caller, role_id: RoleId, paging: Paging, wanted: Wanted
) -> Page[Json]:
    """In the order in which they are tried."""
    return await paging.read(caller, queries.list_rules, Rulebook.shared(role_id), wanted)


@router.get("/v1/rules")
async def list_tenant_rules(
    caller: Caller,
    paging: Paging,
    wanted: Wanted,
    roles: Annotated[bool, Query(description="Adds the rules of every role.")] = False,
) -> Page[Json]:
    """In the order in which they are tried."""
    book = Rulebook.shared()
    return await paging.read(caller, queries.list_rules, book, wanted, with_shared=roles)


def _add_routes(
    base: str,
    book_in_path: Callable[..., Awaitable[Rulebook]],
    author_in_query: Callable[..., Awaitable[str]],
) -> None:
    """What every rulebook offers alike."""
    in_path, in_query = Depends(book_in_path), Depends(author_in_query)
    one, example = f"{base}/rules/{{rule_id}}", takes(EXAMPLE_RULE)

    @router.post(
        f"{base}/rules",
        status_code=201,
        openapi_extra=example,
        responses={200: {"description": "It replaced the rule of that id"}},
    )
    async def create_rule(
        caller: Caller,
        rule: JsonObject,
        response: Response,
        book: Rulebook = in_path,
        author: str = in_query,
    ) -> Json:
        """Save a rule. The answer is the whole rule, with its `conflicts`."""
        saved = await rules.save_rule(caller, book, rule, author)
        response.status_code = 201 if saved["change"] == "created" else 200
        return saved

    @router.get(one)
    async def get_rule(caller: Caller, rule_id: RuleId, book: Rulebook = in_path) -> Json:
        """The rule, its counts and the conflicts that it has now."""
        return await caller.read(lambda reader: queries.get_rule(reader, book, rule_id, now()))

    @router.put(one, openapi_extra=example, responses={201: {"description": "It is a new rule"}})
    async def replace_rule(
        caller: Caller,
        rule_id: RuleId,
        rule: JsonObject,
        response: Response,
        book: Rulebook = in_path,
        author: str = in_query,
    ) -> Json:
        """Create or replace the rule of this id, keeping its counts."""
        if rule.get("id") is not None and str(rule["id"]) != rule_id:
            raise Refusal("invalid_rule", "rule.id: differs from the id in the path")
        return await create_rule(caller, rule | {"id": rule_id}, response, book, author)

    @router.patch(one, openapi_extra=takes({"status": "inactive"}))
    async def edit_rule(
        caller: Caller,
        rule_id: RuleId,
        changes: JsonObject,
        book: Rulebook = in_path,
        author: str = in_query,
    ) -> Json:
        """Apply a JSON merge patch. `status` enables a rule, disables it or puts it in shadow."""
        return await rules.edit_rule(caller, book, rule_id, changes, author)

    @router.delete(one, status_code=204)
    async def delete_rule(
        caller: Caller, rule_id: RuleId, book: Rulebook = in_path, author: str = in_query
    ) -> None:
        """For 30 days a rollback can bring it back, without its counts."""
        await rules.delete_rule(caller, book, rule_id, author)

    @router.get(f"{one}/versions")
    async def rule_versions(
        caller: Caller, rule_id: RuleId, book: Rulebook = in_path
    ) -> Page[Json]:
        """The last 20 changes, newest first."""
        found = await caller.read(lambda reader: queries.rule_versions(reader, book, rule_id))
        return Page(items=found, next_offset=None)

    @router.post(f"{one}/rollback")
    async def roll_back_rule(
        caller: Caller,
        rule_id: RuleId,
        to: Rollback,
        book: Rulebook = in_path,
        author: str = in_query,
    ) -> Json:
        """Save an earlier version again, as the newest."""
        return await rules.restore_rule(caller, book, rule_id, to.version, author)

    @router.get(f"{one}/impact")
    async def rule_impact(caller: Caller, rule_id: RuleId, book: Rulebook = in_path) -> Json:
        """One rule's counts, savings, confidence level and 30-day timelines."""
        return await caller.read(lambda reader: reports.rule_impact(reader, book, rule_id, now()))

    @router.get(f"{base}/impact")
    async def user_impact(caller: Caller, book: Rulebook = in_path) -> Json:
        """Totals, top rules and 30-day timelines, over the rules that are there now."""
        return await caller.read(lambda reader: reports.user_impact(reader, book, now()))

    @router.post(f"{base}/backtest", openapi_extra=takes({"rules": [EXAMPLE_RULE]}))
    async def backtest(
        caller: Caller,
        rules: Document,
        since: Annotated[str, Query(max_length=100, description="A time, or a span: 24h.")] = "7d",
        limit: Annotated[int, Query(ge=0, le=1000, description="Differences to list.")] = 100,
        book: Rulebook = in_path,
    ) -> Json:
        """Play the user's or everyone's past events with and without these rules, saving none."""
        shared = None if book.user_id else book  # a user may try a shared rule on their events
        return await explain.backtest(
            caller, rules, since, book.user_id, listed=limit, most_bytes=_MOST_BYTES, book=shared
        )

    @router.get(f"{base}/rulebook")
    async def export_rules(caller: Caller, book: Rulebook = in_path) -> Json:
        """All of the rules, as a document that can be imported."""
        return await caller.read(lambda reader: transfer.export_rules(reader, book))

    @router.post(f"{base}/rulebook", openapi_extra=takes({"rules": [EXAMPLE_RULE]}))
    async def import_rules(
        caller: Caller, document: Document, book: Rulebook = in_path, author: str = in_query
    ) -> Json:
        """Check every rule, and then save them all. The other rules stay."""
        return await rules.import_rules(caller, book, document, author)


async def _of_user(user_id: UserId) -> Rulebook:
    return Rulebook.of(user_id)


async def _of_role(role_id: RoleId) -> Rulebook:
    return Rulebook.shared(role_id)


async def _of_tenant() -> Rulebook:
    return Rulebook.shared()


async def _owner(user_id: UserId) -> str:
    return user_id


async def _author(
    author: Annotated[Name, Query(description="The user who is named for the change.")] = ADMIN,
) -> str:
    return author


_add_routes(USER, _of_user, _owner)
_add_routes(_ROLE, _of_role, _author)
_add_routes("/v1", _of_tenant, _author)


@router.get("/v1/shadow-mode")
async def get_shadow_mode(caller: Caller) -> ShadowMode:
    return ShadowMode(enabled=await caller.read(queries.shadow_mode))


@router.put("/v1/shadow-mode")
async def set_shadow_mode(caller: Caller, mode: ShadowMode) -> ShadowMode:
    """While enabled, none of the tenant's rules changes an answer: they only report."""
    await rules.set_shadow_mode(caller, mode.enabled)
    return mode
