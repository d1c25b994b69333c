"""Trying a plan of rules on past events, and carrying it out."""

import uuid
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

from habitus.memory.kernel.context import Reader
from habitus.memory.rules.plan import APPLIED, Change
from habitus.memory.rules.records import RULES
from habitus.memory.rules.transfer import as_written
from habitus.schemas.envelope import Json
from habitus.schemas.errors import HabitusError, Refusal
from habitus.schemas.rules import ADMIN, RuleDeleted, RuleSaved
from habitus.service import explain
from habitus.service.session import Session

MOST_BYTES = 512 << 20  # of events, which are held while they are played
_SPANS, _QUICK_BYTES = ("24h", "1h", "5m", "30s"), 16 << 20
_LISTED = 10


async def backtest(session: Session, changes: list[Change], since: str | None) -> Json | None:
    """With no `since`, over the longest of `_SPANS` that is quick to play. None if none is."""
    tried = partial(explain.try_change, session, list(map(_as_tried, changes)), listed=_LISTED)
    if since is not None:
        return {"since": since, **await tried(since, None, most_bytes=MOST_BYTES)}
    for span in _SPANS:
        with suppress(Refusal):
            return {"since": span, **await tried(span, None, most_bytes=_QUICK_BYTES)}
    return None


def _as_tried(change: Change) -> Json:
    """A rule in shadow will change no answer, just as a deleted one."""
    acts = change.after is not None and change.after.status == "active"
    status = "active" if acts else "inactive"
    return as_written(change.rule) | {"status": status, "user_id": change.book.user_id}


async def carry_out(session: Session, changes: list[Change]) -> AsyncIterator[Change]:
    """Yields each change once every worker has it, and only then makes the next.

    It stops at one that fails, so that a guard is never removed without its replacement.
    """
    for change in changes:
        book, rule = change.book, change.rule
        if await session.read(partial(_has_moved, change)):
            raise HabitusError(f"the rule {rule.id} was changed after the plan was made")
        event: Json = {"id": APPLIED + uuid.uuid4().hex, "user_id": book.user_id or ADMIN}
        if change.after is None:
            await session.write(
                event | book.fields | {"type": RuleDeleted.TYPE, "rule_id": rule.id}
            )
        else:
            await session.write(event | {"type": RuleSaved.TYPE, "rule": as_written(rule)})
        yield change


def _has_moved(change: Change, reader: Reader) -> bool:
    stored = reader.view(change.book.owner).get(RULES, change.rule.key)
    return (stored and stored.version) != (change.before and change.before.version)
