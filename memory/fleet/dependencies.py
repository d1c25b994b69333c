"""A dependency as the tenant's lane keeps it, and what the endings of its calls do to it."""

import msgspec

from habitus.memory.fleet import breaker
from habitus.memory.fleet.breaker import Call, Outage
from habitus.memory.fleet.health import Health, HealthChanged
from habitus.memory.fleet.messages import Calls
from habitus.memory.fleet.pace import Pace, begin_pace
from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.tables import Record, Table
from habitus.memory.rules.records import is_shared_key
from habitus.memory.uows import Permit
from habitus.schemas.dependencies import DependencyChanged, DependencyState
from habitus.schemas.times import HOUR, SECOND

_CALM = 60 * SECOND  # with no 429 for this long, and nobody waiting, it is healthy again
_LONGEST_RETRY_AFTER = HOUR  # that one caller's word holds the others for
_BREATH = SECOND // 2  # for the calls that went before there was a pace
_METER_MS = 10 * SECOND
_STALE = 2 * SECOND  # successes that come as a sum may be older than the failures before them
_FAILURES_IN_A_ROW, _MOST_FAILING = 4, 32
_DAYS_KEPT = 30


class Dependency(Record):
    plugin: str
    since: int  # when it came into its state
    state: DependencyState = "healthy"  # and `only`: as the users' lanes were last told
    only: str = ""
    is_paused: bool = False
    outage: Outage | None = None
    pace: Pace | None = None
    not_before: int = 0  # by a `Retry-After`
    learned_pace: float | None = None  # calls a second, as it stood at last after a 429
    held: int = 0
    rule: str = ""  # the key of the shared rule under which a call last ended

    recent: list[Call] = msgspec.field(default_factory=list)
    successes: float = 0  # fading with their age, as of `metered_at`
    metered_at: int = 0
    failing: dict[str, int] = msgspec.field(default_factory=dict)  # by caller: calls in a row

    def keeps_failing(self, caller: str) -> bool:
        return self.failing.get(caller, 0) >= _FAILURES_IN_A_ROW


DEPENDENCIES = Table("dependency", Dependency)  # by plugin


def edit_dependency(ctx: HandlerContext, plugin: str) -> Dependency:
    """Whoever changes it ends with `publish`."""
    known = ctx.edit(DEPENDENCIES, plugin)
    return known or ctx.put(DEPENDENCIES, Dependency(plugin=plugin, since=ctx.stamp), plugin)


def learn(
    dependency: Dependency, calls: Calls, permit: Permit | None, now: int, next_number: int
) -> None:
    """`permit` is the last call's, and `next_number` that of the permit to be given next."""
    dependency.rule = calls.rule if is_shared_key(calls.rule) else dependency.rule
    if calls.successes:
        _note_successes(dependency, calls, now)
    outcome, outage = calls.outcome, dependency.outage
    if outcome is None or outcome == "unknown":
        return
    breaker.note(dependency.recent, Call(outcome, calls.caller, now))
    if calls.retry_after_ms and outcome != "answered":
        until = now + min(calls.retry_after_ms, _LONGEST_RETRY_AFTER)
        dependency.not_before = max(dependency.not_before, until)
    _count_in_a_row(dependency, calls.caller, failed=outcome != "answered")
    if outcome == "failed":
        _note_failure(dependency, calls, permit, now, next_number)
    elif outage is not None and (_has_probed(outage, permit) or not outage.concerns(calls.caller)):
        recover(dependency, now, next_number)
    if outcome == "answered":
        _meter(dependency, 1, now)
        if dependency.pace is not None and permit is not None:
            dependency.pace.rise(permit.number, next_number)
    elif dependency.outage is None and (outcome == "throttled" or calls.retry_after_ms):
        _slow_down(dependency, calls, permit, now, next_number)


def recover(dependency: Dependency, now: int, next_number: int) -> None:
    """A vendor that has just come back may take less than it did, so the pace starts low."""
    if not (dependency.outage and dependency.outage.only):
        dependency.failing = {}
    dependency.outage, dependency.recent = None, dependency.recent[-1:]
    dependency.pace = begin_pace(0, now, next_number)


def reset(dependency: Dependency) -> None:
    """Nothing protects it any longer."""
    dependency.outage = dependency.pace = None
    dependency.recent, dependency.failing, dependency.not_before = [], {}, 0


def publish(ctx: HandlerContext, dependency: Dependency) -> None:
    pace, outage = dependency.pace, dependency.outage
    if pace is not None and pace.is_learned:
        dependency.learned_pace = pace.per_second
    if pace is not None and not dependency.held and ctx.stamp >= pace.calm_at:
        pace = dependency.pace = None
    state: DependencyState = "down" if outage else "throttled" if pace else "healthy"
    state, only = ("paused", "") if dependency.is_paused else (state, outage.only if outage else "")
    if state != dependency.state:
        dependency.since = ctx.stamp
        ctx.emit(DependencyChanged, plugin=dependency.plugin, state=state)
    if (state, only) != (dependency.state, dependency.only):
        dependency.state, dependency.only = state, only
        ctx.broadcast(
            HealthChanged(health=Health(plugin=dependency.plugin, state=state, only=only))
        )
    dependency.due = None if dependency.is_paused else ctx.after_days(_DAYS_KEPT)


def _note_successes(dependency: Dependency, calls: Calls, now: int) -> None:
    _meter(dependency, calls.successes, now)
    _count_in_a_row(dependency, calls.succeeded_for, failed=False)
    recent = dependency.recent
    if dependency.outage is None and not (recent and calls.succeeded_at + _STALE < recent[-1].time):
        call = Call("answered", calls.succeeded_for, calls.succeeded_at)
        breaker.note(recent, call, calls.successes)


def _count_in_a_row(dependency: Dependency, caller: str, *, failed: bool) -> None:
    before = dependency.failing.pop(caller, 0)
    if failed:
        dependency.failing[caller] = before + 1
    if len(dependency.failing) > _MOST_FAILING:
        del dependency.failing[next(iter(dependency.failing))]


def _has_probed(outage: Outage, permit: Permit | None) -> bool:
    """Also a probe that was so slow that another has taken its place."""
    return permit is not None and permit.plugin is not None and permit.number >= outage.probes_from


def _note_failure(
    dependency: Dependency, calls: Calls, permit: Permit | None, now: int, next_number: int
) -> None:
    outage, down_for = dependency.outage, breaker.down_for(dependency.recent)
    if outage is not None:
        outage.only = "" if down_for == "" else outage.only
        if permit is not None and outage.probe == permit.ticket:
            outage.end_probe(now, failed=True)
            if calls.is_lost:
                outage.spare_writes(now)
    elif down_for is not None:
        dependency.outage, dependency.pace = breaker.begin_outage(now, down_for, next_number), None


def _slow_down(
    dependency: Dependency, calls: Calls, permit: Permit | None, now: int, next_number: int
) -> None:
    caller, recent = calls.caller, dependency.recent
    is_alone = dependency.keeps_failing(caller) and breaker.others_succeed(recent, caller)
    if is_alone and not calls.retry_after_ms:  # as with a lower limit on its own key
        return
    if (pace := dependency.pace) is None:
        _meter(dependency, 0, now)
        per_second = dependency.successes * SECOND / _METER_MS
        pace = dependency.pace = begin_pace(per_second / 2, now + _BREATH, next_number)
    elif permit is not None and calls.outcome == "throttled" and not is_alone:
        pace.cut(permit.number, next_number)
    pace.is_learned |= calls.outcome == "throttled"
    calm_at = now + _CALM if calls.outcome == "throttled" else 0
    pace.calm_at = max(pace.calm_at, calm_at, dependency.not_before)


def _meter(dependency: Dependency, successes: int, now: int) -> None:
    kept = max(1 - max(now - dependency.metered_at, 0) / _METER_MS, 0)
    dependency.successes = dependency.successes * kept + successes
    dependency.metered_at = max(now, dependency.metered_at)
