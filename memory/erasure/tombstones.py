"""What is kept of an erasure, on every lane: a keyed hash of the name, and a time."""

import hmac
from collections.abc import Collection

import msgspec
import orjson

from habitus.memory.kernel.context import HandlerContext, Reader, View
from habitus.memory.kernel.messages import CLOCK, Backdated, Clock
from habitus.memory.kernel.tables import Record, Table
from habitus.schemas.dependencies import DependencyPaused, DependencyResumed
from habitus.schemas.envelope import Event
from habitus.schemas.erasure import UserErased
from habitus.schemas.errors import Refusal
from habitus.schemas.policy import Policy
from habitus.schemas.rules import InsightApplied, RuleEvent, RuleSaved
from habitus.schemas.steps import DecisionMade, UowCompleted
from habitus.schemas.times import format_time

_EVER = 2**62


class Tombstone(Record):
    at: int
    requests: list[str] = msgspec.field(default_factory=list)  # hashes of the events that asked


class Horizon(Record):
    """All of a lane's erasures at a glance."""

    latest: int
    count: int = 0
    under_way: list[str] = msgspec.field(default_factory=list)  # whose own rows are half gone

    @property
    def wary_until(self) -> int:
        """An event that is dated earlier may be refused."""
        return _EVER if self.under_way else self.latest


TOMBSTONES = Table("erasure", Tombstone, per_lane=True)  # by `pseudonym`
HORIZON = Table("erasure_horizon", Horizon, per_lane=True, in_rule_cache=True)


def pseudonym(policy: Policy, tenant: str, name: str) -> str:
    """Without the hash key it cannot be tried against guesses."""
    key = policy.hash_key.get_secret_value().encode()
    return hmac.digest(key, orjson.dumps(["erased", tenant, name]), "sha256")[:16].hex()


def people_in(event: Event) -> list[str]:
    """Its user, and then whoever it names as an actor, or as the one who decided."""
    insights = event.insights or () if isinstance(event, UowCompleted) else ()
    decider = event.decided_by if isinstance(event, DecisionMade) else None
    named = (event.user_id, event.actor_id, decider, *(insight.actor_id for insight in insights))
    return list(dict.fromkeys(filter(None, named)))


def outlasts_its_author(event: Event) -> bool:
    """Whether it changes a shared rule or a pause, which belong to the tenant and name nobody."""
    kinds = (RuleSaved, RuleEvent, InsightApplied, DependencyPaused, DependencyResumed)
    return isinstance(event, kinds) and event.home[0] == "role"


def erased_at(reader: Reader, people: Collection[str]) -> dict[str, int]:
    """When each of those who have been erased last was."""
    views = {name: reader.view(name) for name in people}
    places = {
        name: view.address(TOMBSTONES, pseudonym(view.policy, view.tenant, name))
        for name, view in views.items()
    }
    state = reader.view("").state
    state.prefetch(places.values())
    return {name: tombstone.at for name, place in places.items() if (tombstone := state.get(place))}


def covers(view: View, name: str, time: int) -> bool:
    """Whether what this user did at that time has been erased, or is being."""
    if (horizon := view.get(HORIZON)) is None or time >= horizon.wary_until:
        return False
    tombstone = view.get(TOMBSTONES, digest := pseudonym(view.policy, view.tenant, name))
    return digest in horizon.under_way or (tombstone is not None and time < tombstone.at)


def store(ctx: HandlerContext, digest: str, tombstone: Tombstone) -> None:
    before = ctx.get(TOMBSTONES, digest) or tombstone
    requests = sorted({*before.requests, *tombstone.requests})
    ctx.put(TOMBSTONES, Tombstone(at=max(before.at, tombstone.at), requests=requests), digest)
    horizon = ctx.edit(HORIZON) or ctx.put(HORIZON, Horizon(latest=tombstone.at))
    horizon.latest, horizon.count = max(horizon.latest, tombstone.at), horizon.count + 1
    _copy_to_clock(ctx, horizon)


def set_under_way(ctx: HandlerContext, digest: str, under_way: bool) -> None:
    horizon = ctx.edit(HORIZON) or ctx.put(HORIZON, Horizon(latest=ctx.stamp))
    others = [other for other in horizon.under_way if other != digest]
    horizon.under_way = [*others, digest] if under_way else others
    _copy_to_clock(ctx, horizon)


def _copy_to_clock(ctx: HandlerContext, horizon: Horizon) -> None:
    """Every event reads the clock anyway, so one dated after all erasures reads nothing more."""
    clock = ctx.get(CLOCK) or Clock(latest_tick=-_EVER)
    ctx.put(CLOCK, msgspec.structs.replace(clock, wary_until=horizon.wary_until))


def refuse_if_erased(ctx: HandlerContext, backdated: Backdated) -> None:
    event, horizon = backdated.event, ctx.get(HORIZON)
    # A restore may carry an erasure out before it comes to the rules that the person had shared.
    is_exempt = isinstance(event, UserErased) or outlasts_its_author(event)
    for name in () if is_exempt else people_in(event):
        digest, who = pseudonym(ctx.policy, ctx.tenant, name), "an actor"
        if name == event.user_id:
            who = "its user"
            if horizon is not None and digest in horizon.under_way:
                raise Refusal("invalid_event", "user_id: is being erased; send the event again")
        if (tombstone := ctx.get(TOMBSTONES, digest)) is not None and event.time < tombstone.at:
            when = format_time(tombstone.at)
            raise Refusal("invalid_event", f"time: is before {when}, when {who} was erased")
