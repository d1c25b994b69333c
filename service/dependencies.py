"""Watching, pausing and resuming dependencies, for routes, commands and the console alike."""

from habitus.memory.fleet import queries
from habitus.memory.fleet.queries import Report, Standing
from habitus.schemas.clock import wall_clock
from habitus.schemas.dependencies import DependencyPaused, DependencyResumed
from habitus.schemas.parsing import clean_text
from habitus.service.rules import OPERATOR
from habitus.service.session import Session

USUAL_MINUTES = 180


async def report(session: Session, plugin: str, minutes: int) -> Report:
    return await session.read(
        lambda reader: queries.report_on(reader, clean_text(plugin), wall_clock(), minutes)
    )


async def pause(session: Session, plugin: str) -> Standing:
    """It need not have been called yet."""
    return await _change(session, DependencyPaused.TYPE, clean_text(plugin))


async def resume(session: Session, plugin: str) -> Standing:
    await _standing(session, clean_text(plugin))  # one that is unknown is refused, and not audited
    return await _change(session, DependencyResumed.TYPE, clean_text(plugin))


async def _change(session: Session, event_type: str, plugin: str) -> Standing:
    await session.write({"type": event_type, "user_id": OPERATOR, "plugin": plugin})
    return await _standing(session, plugin)


async def _standing(session: Session, plugin: str) -> Standing:
    return await session.read(lambda reader: queries.get_dependency(reader, plugin, wall_clock()))
