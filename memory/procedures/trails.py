"""The step names of each user's latest UOWs, which discovery reads. Nothing else of them is kept.

Trails fill a page, and full pages overwrite one another in a ring. So an ending touches one row,
or two when it fills the page, and a user's rows never outgrow `discovery_window`.
"""

import msgspec

from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.kernel.tables import Record, StoredStruct, Table, encode
from habitus.memory.rules.case import Case
from habitus.memory.rules.profiles import keep_while_used
from habitus.memory.rules.signals import StartAnswered, StepAnswered
from habitus.memory.uows import UowEnded

_LONGEST_TRAIL = 64
_LONGEST_NAME = 255  # of a procedure's action
_TRAILS_PER_PAGE = 16


class Trail(StoredStruct, array_like=True):
    completed: bool
    steps: list[str]


class Page(Record):
    key: str = ""  # "" is the page being filled
    number: int = 0
    trails: list[msgspec.Raw] = msgspec.field(default_factory=list)  # only discovery decodes them


PAGES = Table("trail_page", Page)
_decode_trail = msgspec.json.Decoder(Trail).decode


def latest(view: View) -> list[Trail]:
    pages = sorted(view.scan(PAGES), key=lambda page: (not page.key, page.number))
    trails = [trail for page in pages for trail in page.trails]
    return list(map(_decode_trail, trails[-view.policy.discovery_window :]))


def note_start(ctx: HandlerContext, answered: StartAnswered) -> None:
    uow = answered.uow
    if uow.status is None and not uow.runs_procedure:
        uow.trail_of_starts = True
        _extend(uow.trail, answered.case)


def note_result(ctx: HandlerContext, answered: StepAnswered) -> None:
    """Results make the trail only if the engine reports no starts."""
    uow = answered.uow
    if not uow.trail_of_starts and uow.status is None and not uow.runs_procedure:
        _extend(uow.trail, answered.case)


def _extend(trail: list[str], case: Case) -> None:
    """A step that comes several times in a row is noted twice, which marks it as a loop."""
    if case.attempt == 1 and len(trail) < _LONGEST_TRAIL:
        name = case.name[:_LONGEST_NAME]
        if name not in trail or trail[-2:] != [name, name]:
            trail.append(name)


def store(ctx: HandlerContext, ended: UowEnded) -> None:
    if ended.status == "CANCELLED" or not ended.uow.trail:
        return
    page = ctx.edit(PAGES) or ctx.put(PAGES, Page())
    page.trails.append(msgspec.Raw(encode(Trail(ended.status == "COMPLETED", ended.uow.trail))))
    keep_while_used(ctx, page)
    if len(page.trails) == _TRAILS_PER_PAGE:
        key = str(page.number % -(-ctx.policy.discovery_window // _TRAILS_PER_PAGE))
        ctx.put(PAGES, msgspec.structs.replace(page, key=key), key)
        page.number, page.trails = page.number + 1, []


def forget_page(ctx: HandlerContext, page: Page) -> None:
    ctx.delete(PAGES, page.key)
