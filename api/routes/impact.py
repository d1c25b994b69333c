"""What rules have done and saved. A saving that was never measured is null."""

from habitus.api.http import USER, Caller, RuleId, UserId, id_router
from habitus.memory.rules import reports
from habitus.schemas.envelope import Json
from habitus.service.rules import now

router = id_router("rules")


@router.get(f"{USER}/impact")
async def user_impact(caller: Caller, user_id: UserId) -> Json:
    """Totals, top rules and 30-day timelines, over the rules that the user has now."""
    return await caller.read(lambda reader: reports.user_impact(reader, user_id, now()))


@router.get(f"{USER}/rules/{{rule_id}}/impact")
async def rule_impact(caller: Caller, user_id: UserId, rule_id: RuleId) -> Json:
    """One rule's counts, savings, confidence level and 30-day timelines."""
    return await caller.read(lambda reader: reports.rule_impact(reader, user_id, rule_id, now()))
