"""A user's rules: changing them, what they did and saved, and what others would have done.

A saving that was never measured is null.
"""

from typing import Annotated

from fastapi import Path, Query, Response
from pydantic import BaseModel, Field

from habitus.api.http import (
    USER,
    Caller,
    Document,
    JsonObject,
    Page,
    Paging,
    RuleId,
    UserId,
    id_router,
    takes,
)
from habitus.memory.rules import queries, reports, transfer
from habitus.schemas.envelope import Id, Json, Name
from habitus.schemas.errors import Refusal
from habitus.schemas.rules import EXAMPLE_RULE, Origin, Pattern, RuleStatus
from habitus.service import explain, rules
from habitus.service.rules import now

router = id_router("rules")

_MOST_BYTES = 16 << 20  # of events, which the server holds while it plays them
_RULES = f"{USER}/rules"
_RULE = f"{_RULES}/{{rule_id}}"


@router.get(f"{USER}/explain/{{event_id}}")
async def explain_event(caller: Caller, user_id: UserId, event_id: Annotated[Id, Path()]) -> Json:
    """Each rule as it stood then, why it did or did not match, and the winner's origin."""
    return await explain.explain_event(caller, event_id, user_id)


@router.post(f"{USER}/backtest", openapi_extra=takes({"rules": [EXAMPLE_RULE]}))
async def backtest(
    caller: Caller,
    user_id: UserId,
    rules: Document,
    since: Annotated[str, Query(max_length=100, description="A time, or a span: 24h.")] = "7d",
    limit: Annotated[int, Query(ge=0, le=1000, description="Differences to list.")] = 100,
) -> Json:
    """Play the user's past events with and without these rules. It changes nothing."""
    return await explain.backtest(
        caller, rules, since, user_id, listed=limit, most_bytes=_MOST_BYTES
    )


@router.get(f"{USER}/impact")
async def user_impact(caller: Caller, user_id: UserId) -> Json:
    """Totals, top rules and 30-day timelines, over the rules that the user has now."""
    return await caller.read(lambda reader: reports.user_impact(reader, user_id, now()))


@router.get(f"{USER}/rules/{{rule_id}}/impact")
async def rule_impact(caller: Caller, user_id: UserId, rule_id: RuleId) -> Json:
    """One rule's counts, savings, confidence level and 30-day timelines."""
    return await caller.read(lambda reader: reports.rule_impact(reader, user_id, rule_id, now()))


class Rollback(BaseModel, extra="forbid"):
    version: Annotated[int, Field(ge=1, le=2**53)]


class ShadowMode(BaseModel, extra="forbid"):
    enabled: bool


@router.get(_RULES)
async def list_rules(
    caller: Caller,
    user_id: UserId,
    paging: Paging,
    status: RuleStatus | None = None,
    rule_type: Name | None = None,
    created_from: Origin | None = None,
    agent_id: Name | None = None,
    step: Annotated[Pattern | None, Query(description="A step name that must fit.")] = None,
    text: Annotated[Name | None, Query(description="In the id, name or description.")] = None,
) -> Page[Json]:
    """In the order in which they are tried."""
    wanted = queries.RuleFilter(status, rule_type, created_from, agent_id, step, text)
    return await paging.read(caller, queries.list_rules, user_id, wanted)


@router.post(
    _RULES,
    status_code=201,
    openapi_extra=takes(EXAMPLE_RULE),
    responses={200: {"description": "It replaced the rule of that id"}},
)
async def create_rule(
    caller: Caller, user_id: UserId, rule: JsonObject, response: Response
) -> Json:
    """Save a rule. The answer is the whole rule, with its `conflicts`."""
    saved = await rules.save_rule(caller, user_id, rule)
    response.status_code = 201 if saved["change"] == "created" else 200
    return saved


@router.get(_RULE)
async def get_rule(caller: Caller, user_id: UserId, rule_id: RuleId) -> Json:
    """The rule, its counts and the conflicts that it has now."""
    return await caller.read(lambda r: queries.get_rule(r, user_id, rule_id, rules.now()))


@router.put(
    _RULE, openapi_extra=takes(EXAMPLE_RULE), responses={201: {"description": "It is a new rule"}}
)
async def replace_rule(
    caller: Caller, user_id: UserId, rule_id: RuleId, rule: JsonObject, response: Response
) -> Json:
    """Create or replace the rule of this id, keeping its counts."""
    if rule.get("id") is not None and str(rule["id"]) != rule_id:
        raise Refusal("invalid_rule", "rule.id: differs from the id in the path")
    return await create_rule(caller, user_id, rule | {"id": rule_id}, response)


@router.patch(_RULE, openapi_extra=takes({"status": "inactive"}))
async def edit_rule(caller: Caller, user_id: UserId, rule_id: RuleId, changes: JsonObject) -> Json:
    """Apply a JSON merge patch. `status` enables a rule, disables it or puts it in shadow."""
    return await rules.edit_rule(caller, user_id, rule_id, changes)


@router.delete(_RULE, status_code=204)
async def delete_rule(caller: Caller, user_id: UserId, rule_id: RuleId) -> None:
    """For 30 days a rollback can bring it back, without its counts."""
    await rules.delete_rule(caller, user_id, rule_id)


@router.get(f"{_RULE}/versions")
async def rule_versions(caller: Caller, user_id: UserId, rule_id: RuleId) -> Page[Json]:
    """The last 20 changes, newest first."""
    found = await caller.read(lambda reader: queries.rule_versions(reader, user_id, rule_id))
    return Page(items=found, next_offset=None)


@router.post(f"{_RULE}/rollback")
async def roll_back_rule(caller: Caller, user_id: UserId, rule_id: RuleId, to: Rollback) -> Json:
    """Save an earlier version again, as the newest."""
    return await rules.restore_rule(caller, user_id, rule_id, to.version)


@router.get(f"{USER}/rulebook")
async def export_rules(caller: Caller, user_id: UserId) -> Json:
    """All of the user's rules, as a document that can be imported."""
    return await caller.read(lambda reader: transfer.export_rules(reader, user_id))


@router.post(f"{USER}/rulebook", openapi_extra=takes({"rules": [EXAMPLE_RULE]}))
async def import_rules(caller: Caller, user_id: UserId, document: Document) -> Json:
    """Check every rule, and then save them all. The user's other rules stay."""
    return await rules.import_rules(caller, user_id, document)


@router.get("/v1/shadow-mode")
async def get_shadow_mode(caller: Caller) -> ShadowMode:
    return ShadowMode(enabled=await caller.read(queries.shadow_mode))


@router.put("/v1/shadow-mode")
async def set_shadow_mode(caller: Caller, mode: ShadowMode) -> ShadowMode:
    """While enabled, none of the tenant's rules changes an answer: they only report."""
    await rules.set_shadow_mode(caller, mode.enabled)
    return mode
