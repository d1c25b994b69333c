"""Who there is to choose from, so that nobody has to know an id."""

from habitus.memory.procedures.records import PROCEDURES, SHORTCUTS
from habitus.memory.recall.records import PROFILES
from habitus.memory.rules.insights.offers import INSIGHTS
from habitus.memory.rules.questions import QUESTIONS
from habitus.memory.rules.records import RULES
from habitus.memory.uows import UOWS
from habitus.service.session import Session

MOST_LISTED = 500
_OF_USERS = [t.kind for t in (RULES, QUESTIONS, INSIGHTS, UOWS, PROCEDURES, SHORTCUTS, PROFILES)]


async def tenants(session: Session) -> list[str]:
    if session.who.tenant is not None:
        return []
    rows = await session.backend.store.database.query("tenants", MOST_LISTED)
    return [tenant for (tenant,) in rows]


async def users(session: Session) -> list[str]:
    if session.who.user_id is not None:
        return [session.who.user_id]
    database = session.backend.store.database
    rows = await database.query("owners", session.tenant, _OF_USERS, MOST_LISTED)
    return [owner for (owner,) in rows]
