"""The first half of an erasure: every row that the user owns, a page at a time."""

from msgspec.structs import replace

from habitus.memory.erasure.letters import EraseRows, EraseTraces, PlantTombstone
from habitus.memory.erasure.tombstones import (
    TOMBSTONES,
    Tombstone,
    plant,
    pseudonym,
    set_under_way,
)
from habitus.memory.kernel.tables import TABLES, Address, Record
from habitus.memory.kernel.turn import Turn
from habitus.memory.kernel.wiring import on
from habitus.memory.rules.records import StoredRule
from habitus.memory.rules.teaching import TEACHERS, use_key
from habitus.memory.rules.waiters import WAITERS, Waiter
from habitus.memory.uows import UOWS, Uow
from habitus.schemas.erasure import UserErased
from habitus.schemas.ids import command_id
from habitus.schemas.outputs import RuleCommand


def _begin(turn: Turn, event: UserErased) -> None:
    request = pseudonym(turn.policy, turn.tenant, event.id)
    before = turn.get(TOMBSTONES, pseudonym(turn.policy, turn.tenant, turn.owner))
    # However late it comes again, it must not take what the user has done since.
    if before is None or request not in before.requests:
        _erase_page(turn, EraseRows(stone=Tombstone(at=turn.stamp, requests=[request])))


def _erase_page(turn: Turn, letter: EraseRows) -> None:
    digest, page = pseudonym(turn.policy, turn.tenant, turn.owner), turn.about(str(letter.page))
    if letter.page == 0:
        plant(turn, digest, letter.stone)
    addresses = _next_rows(turn)
    turn.state.prefetch(addresses)
    for address in addresses:
        _let_go(page, turn.state.get(address), letter.roles)
        turn.state.put(address, turn.lane, None)
    more = len(addresses) == turn.policy.page_size
    set_under_way(turn, digest, more)
    if more:
        turn.resume(replace(letter, page=letter.page + 1))
        return
    page.notify("user_erased", "This user has been erased.")
    page.tell_every_lane(PlantTombstone(digest=digest, stone=letter.stone))
    page.tell_every_lane(EraseTraces(person=turn.owner))
    # Only a letter from this lane is sure to arrive after the lessons that it has sent.
    for role_id, toxic in letter.roles.items():
        page.tell_role(role_id, EraseTraces(person=turn.owner, one_role=True, toxic_uows=toxic))


def _next_rows(turn: Turn) -> list[Address]:
    """Every page starts at the top, so it also finds what a tick wrote since the last.

    Waiters go first and UOWs last, since a tick that meets a waiter needs its UOW.
    """
    kinds = sorted(kind for kind, table in TABLES.items() if not table.per_lane)
    found: list[Address] = []
    for kind in sorted(kinds, key=lambda kind: (kind != WAITERS.kind, kind == UOWS.kind)):
        if room := turn.policy.page_size - len(found):
            start = (kind, turn.tenant, turn.owner, "", "")
            found += [address for address, _ in turn.state.walk(turn.lane, start, True, "", room)]
    return found


def _let_go(turn: Turn, record: Record, roles: dict[str, list[str]]) -> None:
    if isinstance(record, Uow):
        for role_id in record.traces:
            roles.setdefault(role_id, []).extend([record.id] if record.toxic else [])
    elif isinstance(record, StoredRule) and record.teaches is not None:
        turn.delete(TEACHERS, turn.owner, use_key(record.teaches))
        roles.setdefault(record.teaches.role_id, [])
    elif isinstance(record, Waiter):
        turn.emit(
            RuleCommand,
            id=command_id(turn.tenant, turn.owner, record.event_id, record.commands + 1),
            event_id=record.event_id,
            user_id=turn.owner,
            uow_id=record.uow_id,
            step_id=record.step_id,
            verdict="stop",
            rule_id=None,
            delay_ms=0,
            params={},
            reason="The user was erased.",
        )


WIRING = [on(UserErased, _begin), on(EraseRows, _erase_page)]
