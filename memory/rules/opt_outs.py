"""For how long a user stays out of a role's promoted rule.

Having dropped their own rule, for good. Having answered `once`, for `once_answer_days` after the
last such answer, and on from there for as long as a promoted rule would answer in their place.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.tables import UNDATED, R, Table
from habitus.memory.rules.index import key_of, own_rules
from habitus.memory.rules.records import OPT_OUTS, ROLE_RULES, VERSIONS, OptOut, StoredRule
from habitus.memory.rules.triggers import glob, unescape
from habitus.memory.values import may_be_cut

NEVER = 2**53  # later than any tick
_PREFIX = "rule:"
_DROPPERS = ("person", "low_score")


def keep_for_good(ctx: HandlerContext, key: str) -> None:
    ctx.put(OPT_OUTS, OptOut(key=key, due=NEVER), key)


def answer_once(ctx: HandlerContext, key: str, step_id: str | None) -> None:
    """It never shortens what is there."""
    if (before := ctx.get(OPT_OUTS, key)) is not None and before.due == UNDATED:
        _give_a_date(ctx, key)
    opt_out = ctx.get(OPT_OUTS, key) or OptOut(key=key)
    _renew(ctx, replace(opt_out, step_id=step_id or opt_out.step_id))


def lapse(ctx: HandlerContext, opt_out: OptOut) -> None:
    if opt_out.due == UNDATED:
        _give_a_date(ctx, opt_out.key)
    elif any(_may_answer(rule, opt_out) for rule in _promoted_rules(ctx, opt_out.key)):
        _renew(ctx, opt_out)
    else:
        ctx.delete(OPT_OUTS, opt_out.key)


def _renew(ctx: HandlerContext, opt_out: OptOut) -> None:
    due = max(ctx.after_days(ctx.policy.once_answer_days), opt_out.due or 0, UNDATED + 1)
    ctx.put(OPT_OUTS, replace(opt_out, due=due), opt_out.key)


def _give_a_date(ctx: HandlerContext, key: str) -> None:
    """An earlier release recorded neither why nor when, so its time begins now."""
    versions = _rows_holding(ctx, VERSIONS, '"skip_on_empty"')
    if any(rule.deactivated_by in _DROPPERS for rule in own_rules(ctx).about(key)) or any(
        version.change in ("disabled", "deleted")
        and version.by in _DROPPERS
        and key_of(version.rule) == key
        for version in versions
    ):
        keep_for_good(ctx, key)
    else:
        _renew(ctx, OptOut(key=key))


def _promoted_rules(ctx: HandlerContext, key: str) -> Iterator[StoredRule]:
    """Of every role. A field that JSON writes as it stands narrows the search."""
    field = key.rpartition(":")[2]
    return _rows_holding(ctx, ROLE_RULES, field if field.isidentifier() else "")


def _may_answer(rule: StoredRule, opt_out: OptOut) -> bool:
    """In doubt, as when the key was cut for its length, it may."""
    key, ending = opt_out.key, f":{rule.trigger['data_pattern']['field']}"
    if rule.id == key or may_be_cut(key):
        return True
    name = unescape(key.removeprefix(_PREFIX).removesuffix(ending))
    fits = glob(rule.trigger["step_pattern"]).matches
    return key.endswith(ending) and (fits(name) or fits(opt_out.step_id or name))


def _rows_holding(ctx: HandlerContext, table: Table[R], text: str) -> Iterator[R]:
    """The owner's rows in every group. Some that lack `text` may be among them."""
    start, size = ctx.address(table), ctx.policy.page_size
    while True:
        page = ctx.state.walk(ctx.lane, start, True, text, size + 1)
        wanted = [address for address, holds in page[:size] if holds]
        ctx.state.prefetch(wanted)
        yield from map(ctx.state.get, wanted)
        if len(page) <= size:
            return
        start = page[size][0]
