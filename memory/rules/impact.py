"""Counting what each rule did, how that turned out, and what it saved."""

from collections.abc import Sequence

from msgspec.structs import replace

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.rules.case import FAILED, STARTED, Case, Decision
from habitus.memory.rules.index import Rule, RuleIndex, own_rules, rules_with
from habitus.memory.rules.lifecycle import amend, disable
from habitus.memory.rules.shared_counts import unsent_counts
from habitus.memory.rules.stats import DAYS_KEPT, Day, RuleCounts, edit_counts, profile_of
from habitus.memory.rules.triggers import empty_fields
from habitus.memory.rules.types import title
from habitus.memory.shards import shard_of
from habitus.memory.uows import Application, StepsCleared, Uow, UowEnded
from habitus.schemas.rules import ADMIN
from habitus.schemas.times import DAY


def count(ctx: HandlerContext, uow: Uow, case: Case, rules: RuleIndex, decision: Decision) -> None:
    """Count the rules that acted. A stop has thereby done its job, and counts as a success."""
    for key in decision.acted:
        rule = _live(ctx, rules, key)  # a served decision may name a rule that has gone since
        application = rule and _add_application(ctx, uow, case.step_id, rule)
        if rule and application and rule.verdict == "stop":
            _settle(ctx, rules, application, success=True)
    if (decision.verdict or decision.waived) and case.kind != FAILED:
        _credit(ctx, case, rules, decision)


def count_wait(ctx: HandlerContext, uow: Uow, step_id: str, key: str) -> None:
    """The rule made the step wait."""
    if rule := rules_with(ctx, key).live(key):
        _add_application(ctx, uow, step_id, rule)


def _live(ctx: HandlerContext, own: RuleIndex, key: str) -> Rule | None:
    return own.live(key) or rules_with(ctx, key).live(key)


def _counts(ctx: HandlerContext, rule: Rule) -> RuleCounts:
    """Ready to be added to."""
    return (edit_counts if rule.stored.scope == "user" else unsent_counts)(ctx, rule.key)


def _add_application(ctx: HandlerContext, uow: Uow, step_id: str, rule: Rule) -> Application | None:
    """None if the rule has acted on this step before."""
    stored, rule_id = rule.stored, rule.key
    steps = uow if uow.shards is None else shard_of(ctx, uow, step_id)
    applications = steps.applications.setdefault(step_id, [])
    if applications and any(a.rule_id == rule_id and a.era == stored.era for a in applications):
        return None
    application = Application(rule_id, stored.era, rule.type.SETTLES, rule.verdict == "retry")
    applications.append(application)
    counts = _counts(ctx, rule)
    counts.applied += 1
    counts.last_applied_at, counts.last_applied_uow = ctx.time, uow.id
    if counts.first_applied_at is None:
        counts.first_applied_at = ctx.time
    _today(ctx, counts).applications += 1
    return application


def settle_retries(
    ctx: HandlerContext, applications: list[Application], exhausted: Sequence[str] | None = None
) -> None:
    """Their step completed, or else the rules in `exhausted` ran out of attempts."""
    for application in applications:
        if application.retry and (exhausted is None or application.rule_id in exhausted):
            _settle(ctx, own_rules(ctx), application, success=exhausted is None)


def settle_with_uow(ctx: HandlerContext, ended: UowEnded | StepsCleared) -> None:
    if ended.status in ("COMPLETED", "FAILED"):
        rules, success = own_rules(ctx), ended.status == "COMPLETED"
        for steps in ended.steps:
            for applications in steps.applications.values():
                for application in applications:
                    _settle(ctx, rules, application, success=success)


def _settle(
    ctx: HandlerContext, rules: RuleIndex, application: Application, *, success: bool
) -> None:
    if not application.open:
        return
    application.open = False
    key = application.rule_id
    rule = rules.get(key) or rules_with(ctx, key).get(key)
    if rule is None or rule.stored.era != application.era:
        return
    counts = _counts(ctx, rule)
    if success:
        counts.successes += 1
        counts.errors_prevented += FAILED in rule.type.READS
    else:
        counts.failures += 1
    if rule.stored.status == "active" and rule.stored.scope == "user":
        review(ctx, rule, counts)


def review(ctx: HandlerContext, rule: Rule, counts: RuleCounts) -> None:
    """As the rule's owner, once an application of it has been settled."""
    stored, policy, adaptive = rule.stored, ctx.policy, rule.type.adaptive_threshold
    if counts.settled >= policy.auto_disable_settled and counts.score < policy.auto_disable_score:
        _act_on_low_score(ctx, rule, counts)
    elif (
        adaptive is not None
        and not stored.adapted
        and counts.settled >= adaptive.applications
        and counts.successes / counts.settled > adaptive.success_rate
    ):
        adapted = replace(stored, params=stored.params | adaptive.adjust, adapted=True)
        amend(ctx, adapted, "adapted", "learning")


def _act_on_low_score(ctx: HandlerContext, rule: Rule, counts: RuleCounts) -> None:
    stored = rule.stored
    score = f"{counts.failures} of {counts.settled} applications ended in failure."
    if stored.auto_disable and rule.type.TURNS_OFF and stored.scope == "user":
        disable(ctx, stored, "low_score")
        message = f"Rule {title(stored)} turned itself off: {score}"
        ctx.notify("rule_auto_disabled", message, rule_id=rule.id)
    elif not counts.review_asked:
        counts.review_asked = True
        message = f"Rule {title(stored)} stays on, but needs a look: {score}"
        ctx.notify("rule_needs_review", message, rule_id=rule.id, user_id=ctx.owner or ADMIN)


def _credit(ctx: HandlerContext, case: Case, rules: RuleIndex, decision: Decision) -> None:
    """Credit the rules with the questions and the run that they made needless."""
    empty = empty_fields(case)
    for rule in filter(None, [_live(ctx, rules, key) for key in decision.acted]):
        if rule.stored.action == "continue":
            _counts(ctx, rule).questions_spared += rule.trigger.field in empty
        elif decision.verdict is not None and rule.verdict == decision.verdict:
            counts = _counts(ctx, rule)
            unwaived = bool(empty) and any(field not in decision.waived for field in empty)
            counts.questions_spared += unwaived or case.needs_approval
            if case.kind == STARTED and _avoids_the_run(decision):
                _credit_run(ctx, counts, case.name)


def _avoids_the_run(decision: Decision) -> bool:
    if decision.verdict == "fallback":  # other steps have costs of their own
        return not decision.params.get("fallback_steps")
    return decision.verdict in ("use_cached", "skip", "skip_remaining")


def _credit_run(ctx: HandlerContext, counts: RuleCounts, step_name: str) -> None:
    counts.runs_avoided += 1
    if (profile := profile_of(ctx, step_name)) is None:
        return
    for metric, total in profile.totals.items():
        mean = total / profile.runs[metric]
        counts.saved[metric] = counts.saved.get(metric, 0) + mean
        if metric == "cost_usd":
            today = _today(ctx, counts)
            today.cost_usd = (today.cost_usd or 0) + mean


def _today(ctx: HandlerContext, counts: RuleCounts) -> Day:
    if (today := counts.days.get(number := ctx.stamp // DAY)) is None:
        today = counts.days[number] = Day()
        if len(counts.days) > DAYS_KEPT:
            del counts.days[min(counts.days)]
    return today
