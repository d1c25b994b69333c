"""What is counted of a user's rules and steps. Nearly every event adds to it, so it is one row.

That row has room for a few rules and steps, which bounds what an event reads and writes. The rest
stay apart, each in a row of its own. Version 0.1 kept them all so, and they move in when next used.
"""

import msgspec

from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.kernel.prefetch import ReadSet
from habitus.memory.kernel.tables import Record, StoredStruct, Table, short

ROOM = 12  # for rules, and for steps
DAYS_KEPT = 30
_MOST_STEPS = 1000


class Day(StoredStruct, array_like=True):
    applications: int = 0
    cost_usd: float | None = None


class _CountsUpToDue(Record, array_like=True):
    applied: int = 0
    successes: int = 0
    failures: int = 0
    first_applied_at: int | None = None
    last_applied_at: int | None = None
    last_applied_uow: str | None = None

    errors_prevented: int = 0
    questions_spared: int = 0
    runs_avoided: int = 0
    saved: dict[str, float] = msgspec.field(default_factory=dict)  # by metric, if ever known
    days: dict[int, Day] = msgspec.field(default_factory=dict)  # by days since 1970


class RuleCounts(_CountsUpToDue, kw_only=True):
    review_asked: bool = False  # its owner has been told of its low score

    @property
    def settled(self) -> int:
        return self.successes + self.failures

    @property
    def score(self) -> float:
        if not self.settled:
            return 0.5
        return max(0.0, (self.successes - self.failures / 2) / self.settled)


class Profile(Record, array_like=True):
    """What a step has cost."""

    name: str
    totals: dict[str, float] = msgspec.field(default_factory=dict)  # by metric
    runs: dict[str, int] = msgspec.field(default_factory=dict)  # that reported each metric

    def add(self, metric: str, amount: float) -> None:
        self.totals[metric] = self.totals.get(metric, 0) + amount
        self.runs[metric] = self.runs.get(metric, 0) + 1

    def mean(self, metric: str) -> float | None:
        return self.totals[metric] / self.runs[metric] if metric in self.runs else None


class Streak(Record):
    failures: int


class Stats(Record):
    """It is due when the first of its profiles may be."""

    counts: dict[str, RuleCounts] = msgspec.field(default_factory=dict)  # by rule id
    profiles: dict[str, Profile] = msgspec.field(default_factory=dict)  # by step name
    # By rule id, shortened: the failures in a row, while there are any.
    streaks: dict[str, int] = msgspec.field(default_factory=dict)
    counts_apart: int = 0
    profiles_apart: int = 0


STATS = Table("stats", Stats, resident=True)
RULE_COUNTS = Table("rule_counts", RuleCounts)  # by rule id
PROFILES = Table("step_profile", Profile)  # by step name
STREAKS = Table("streak", Streak)  # by rule id, until the user has `Stats`


def counts_of(view: View, rule_id: str) -> RuleCounts | None:
    stats = view.get(STATS)
    if stats is not None and (rule_id in stats.counts or not stats.counts_apart):
        return stats.counts.get(rule_id)
    return view.get(RULE_COUNTS, rule_id)


def profile_of(view: View, name: str) -> Profile | None:
    stats = view.get(STATS)
    if stats is not None and (name in stats.profiles or not stats.profiles_apart):
        return stats.profiles.get(name)
    return view.get(PROFILES, name)


def streak_of(view: View, rule_id: str) -> int:
    if (stats := view.get(STATS)) is not None:
        return stats.streaks.get(short(rule_id), 0)
    return streak.failures if (streak := view.get(STREAKS, rule_id)) else 0


def has_streaks(view: View) -> bool:
    stats = view.get(STATS)
    return bool(view.count(STREAKS) if stats is None else stats.streaks)


def may_use_tokens(view: View) -> bool:
    stats = view.get(STATS)
    if stats is None or stats.profiles_apart:
        return True
    return any("tokens" in profile.runs for profile in stats.profiles.values())


def load_counts(view: View) -> None:
    """In one query, for a reader who is about to ask for many."""
    view.count(RULE_COUNTS)


def prefetch(reads: ReadSet, _: object) -> None:
    for user in reads.users:
        reads.row(STATS, user.tenant, user.owner)


def prefetch_apart(reads: ReadSet, _: object) -> None:
    """For the round after the users' `Stats`."""
    for user in reads.users:
        stats = user.get(STATS)
        if stats is None or stats.counts_apart:
            reads.group(RULE_COUNTS, user.tenant, user.owner)
        if stats is None or stats.profiles_apart:
            reads.group(PROFILES, user.tenant, user.owner)
        if stats is None:
            reads.group(STREAKS, user.tenant, user.owner)


def edit_stats(ctx: HandlerContext) -> Stats:
    return ctx.edit(STATS) or _begin(ctx)


def edit_counts(ctx: HandlerContext, rule_id: str) -> RuleCounts:
    stats = ctx.edit(STATS) or _begin(ctx)
    if (counts := stats.counts.get(rule_id)) is not None:
        return counts
    apart = ctx.edit(RULE_COUNTS, rule_id) if stats.counts_apart else None
    if len(stats.counts) >= ROOM:
        stats.counts_apart += apart is None
        return apart or ctx.put(RULE_COUNTS, RuleCounts(), rule_id)
    if apart is not None:
        ctx.drop(RULE_COUNTS, rule_id)
        stats.counts_apart -= 1
    return stats.counts.setdefault(rule_id, apart or RuleCounts())


def edit_profile(ctx: HandlerContext, name: str) -> Profile | None:
    """None if the user has too many steps. The caller gives a new one its `due`."""
    stats = ctx.edit(STATS) or _begin(ctx)
    if (profile := stats.profiles.get(name)) is not None:
        return profile
    apart = ctx.edit(PROFILES, name) if stats.profiles_apart else None
    if apart is None and len(stats.profiles) + stats.profiles_apart >= _MOST_STEPS:
        return None
    if len(stats.profiles) >= ROOM:
        stats.profiles_apart += apart is None
        return apart or ctx.put(PROFILES, Profile(name=name), name)
    if apart is not None:
        ctx.drop(PROFILES, name)
        stats.profiles_apart -= 1
    if stats.due is None:
        stats.due = ctx.after_days(ctx.policy.uow_retention_days)
    return stats.profiles.setdefault(name, apart or Profile(name=name))


def drop_counts(ctx: HandlerContext, rule_id: str) -> None:
    if counts_of(ctx, rule_id) is not None:
        stats = edit_stats(ctx)
        if stats.counts.pop(rule_id, None) is None:
            ctx.drop(RULE_COUNTS, rule_id)
            stats.counts_apart -= 1
        _drop_if_empty(ctx, stats)


def end_streak(ctx: HandlerContext, rule_id: str) -> None:
    if streak_of(ctx, rule_id):
        stats = edit_stats(ctx)
        del stats.streaks[short(rule_id)]
        _drop_if_empty(ctx, stats)


def forget_profile(ctx: HandlerContext, profile: Profile) -> None:
    ctx.drop(PROFILES, profile.name)
    if stats := ctx.edit(STATS):
        stats.profiles_apart = ctx.count(PROFILES)  # version 0.1 may have added some since
        _drop_if_empty(ctx, stats)


def forget_unused_profiles(ctx: HandlerContext, _: Stats) -> None:
    stats = edit_stats(ctx)
    stats.profiles = {name: p for name, p in stats.profiles.items() if p.due and p.due > ctx.time}
    stats.due = min((p.due for p in stats.profiles.values() if p.due), default=None)
    _drop_if_empty(ctx, stats)


def _begin(ctx: HandlerContext) -> Stats:
    stats = Stats(counts_apart=ctx.count(RULE_COUNTS), profiles_apart=ctx.count(PROFILES))
    for key in ctx.keys(STREAKS):
        stats.streaks[key] = streak_of(ctx, key)
        ctx.drop(STREAKS, key)
    return ctx.put(STATS, stats)


def _drop_if_empty(ctx: HandlerContext, stats: Stats) -> None:
    if not (stats.counts or stats.profiles or stats.streaks):
        ctx.drop(STATS)  # `_begin` counts those that are apart again
