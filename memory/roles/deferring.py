"""A message that the role sends itself again: for its next page, or to wait for a quarantine."""

from collections.abc import Iterable

from msgspec.structs import replace

from habitus.memory.erasure.tombstones import HORIZON, TOMBSTONES, pseudonym
from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.roles import backlog
from habitus.memory.roles.messages import Deferral


def for_next_page(view: View, before: Deferral | None) -> Deferral:
    return Deferral(erasures=_erasures(view) if before is None else before.erasures)


def behind_the_backlog(view: View, before: Deferral | None) -> Deferral:
    rounds = 0 if before is None else before.rounds + 1
    return replace(for_next_page(view, before), behind=backlog.last_job(view), rounds=rounds)


def still_waiting(view: View, deferral: Deferral | None) -> Deferral | None:
    """For one more round, if the job that it waits for is not done."""
    if deferral is None or is_out_of_patience(deferral):
        return None
    waits = deferral.behind in backlog.unfinished(view)
    return replace(deferral, rounds=deferral.rounds + 1) if waits else None


def is_out_of_patience(deferral: Deferral | None) -> bool:
    return deferral is not None and deferral.rounds >= backlog.MOST_ROUNDS


def erased(ctx: HandlerContext, deferral: Deferral | None, people: Iterable[str]) -> set[str]:
    """Those whose erasure may have overtaken the message, which must not bring them back."""
    if deferral is None or not (count := _erasures(ctx)):
        return set()
    digests = {name: pseudonym(ctx.policy, ctx.tenant, name) for name in set(people)}
    ctx.get_many(TOMBSTONES, [(digest, "") for digest in digests.values()])
    return {
        name
        for name, digest in digests.items()
        if (stone := ctx.get(TOMBSTONES, digest))
        and (ctx.time < stone.at or count != deferral.erasures)
    }


def _erasures(view: View) -> int:
    horizon = view.get(HORIZON)
    return 0 if horizon is None else horizon.count
