"""What each of a user's steps has cost, from the `metrics` of its completions."""

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.messages import Signal
from habitus.memory.kernel.tables import Record
from habitus.memory.rules.signals import CompletionAnswered
from habitus.memory.rules.stats import Profile, edit_profile
from habitus.memory.shards import shard_of
from habitus.memory.uows import Application
from habitus.schemas.times import DAY

_NOT_RUN = ("use_cached", "skip")


class TokensMeasured(Signal):
    """A step that uses tokens really ran, and its profile has taken in its metrics."""

    answered: CompletionAnswered
    profile: Profile


def measure(ctx: HandlerContext, answered: CompletionAnswered) -> None:
    if (metrics := answered.event.metrics) is None:
        return
    case, uow = answered.case, answered.uow
    steps = uow if uow.shards is None else shard_of(ctx, uow, case.step_id)
    if (applied := steps.applications.get(case.step_id)) and _was_not_run(answered, applied):
        return
    if (profile := edit_profile(ctx, case.name)) is None:
        return
    if metrics.tokens is not None:
        profile.add("tokens", metrics.tokens)
    if metrics.cost_usd is not None:
        profile.add("cost_usd", metrics.cost_usd)
    if metrics.duration_ms is not None:
        profile.add("duration_ms", metrics.duration_ms)
    keep_while_used(ctx, profile)
    if "tokens" in profile.runs:
        ctx.announce(TokensMeasured(answered, profile))


def keep_while_used(ctx: HandlerContext, record: Record) -> None:
    """Evidence about a step goes when the step has long been out of use."""
    due = ctx.after_days(ctx.policy.uow_retention_days)
    if record.due is None or record.due < due:
        record.due = due + DAY  # so that it and its index entry move once a day and not each run


def _was_not_run(answered: CompletionAnswered, applied: list[Application]) -> bool:
    """An engine may report a cached or skipped step as completed, at next to no cost."""
    for application in applied:
        if application.rule_id not in answered.decision.acted:
            rule = answered.rules.live(application.rule_id)
            if rule and rule.verdict in _NOT_RUN:
                return True
    return False
