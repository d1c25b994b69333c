"""What each of a user's steps has cost, from the `metrics` of its completions."""

import msgspec

from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.kernel.messages import Signal
from habitus.memory.kernel.tables import Record, Table
from habitus.memory.rules.index import own_rules
from habitus.memory.rules.signals import StepAnswered
from habitus.memory.shards import steps_of
from habitus.schemas.steps import StepCompleted

METRICS = ("tokens", "cost_usd", "duration_ms")
_MOST_STEPS = 1000
_NOT_RUN = ("use_cached", "skip")


class Profile(Record, array_like=True):
    name: str
    totals: dict[str, float] = msgspec.field(default_factory=dict)  # by metric
    runs: dict[str, int] = msgspec.field(default_factory=dict)  # that reported each metric

    def mean(self, metric: str) -> float | None:
        return self.totals[metric] / self.runs[metric] if metric in self.runs else None


PROFILES = Table("step_profile", Profile)  # by step name


class RunMeasured(Signal):
    """A step really ran, and its profile has taken in its metrics."""

    answered: StepAnswered
    profile: Profile


def profile_of(view: View, name: str) -> Profile | None:
    return view.get(PROFILES, name)


def measure(ctx: HandlerContext, answered: StepAnswered) -> None:
    event, name = answered.event, answered.case.name
    if type(event) is not StepCompleted or event.metrics is None or _was_not_run(ctx, answered):
        return
    profile = ctx.edit(PROFILES, name)
    if profile is None:
        if ctx.count(PROFILES) >= _MOST_STEPS:
            return
        profile = ctx.put(PROFILES, Profile(name=name), name)
    for metric in METRICS:
        if (amount := getattr(event.metrics, metric)) is not None:
            profile.totals[metric] = profile.totals.get(metric, 0) + amount
            profile.runs[metric] = profile.runs.get(metric, 0) + 1
    keep_while_used(ctx, profile)
    ctx.announce(RunMeasured(answered, profile))


def keep_while_used(ctx: HandlerContext, record: Record) -> None:
    """Evidence about a step goes when the step has long been out of use."""
    if record.due is None or record.due < ctx.after_days(ctx.policy.uow_retention_days):
        # A day to spare, so that `due` and its index entry move once a day and not each run.
        record.due = ctx.after_days(ctx.policy.uow_retention_days + 1)


def _was_not_run(ctx: HandlerContext, answered: StepAnswered) -> bool:
    """An engine may report a cached or skipped step as completed, at next to no cost."""
    step_id = answered.case.step_id
    for application in steps_of(ctx, answered.uow, step_id).applications.get(step_id, ()):
        if application.rule_id not in answered.decision.acted:
            rule = own_rules(ctx).live(application.rule_id)
            if rule and rule.verdict in _NOT_RUN:
                return True
    return False


def forget(ctx: HandlerContext, profile: Profile) -> None:
    ctx.delete(PROFILES, profile.name)
