"""Counting what each rule did, and how that turned out."""

from msgspec.structs import replace

from habitus.memory.kernel.turn import Turn
from habitus.memory.kernel.wiring import on
from habitus.memory.rules import impact
from habitus.memory.rules.book import own_book
from habitus.memory.rules.case import FAILED
from habitus.memory.rules.lifecycle import amend, disable
from habitus.memory.rules.records import RuleCounts, edit_counts
from habitus.memory.rules.rule import Rule
from habitus.memory.rules.types.base import title
from habitus.memory.uows import Application, Uow, UowEnded


def count(turn: Turn, uow: Uow, step_id: str, rule_id: str) -> None:
    rule = own_book(turn).live(rule_id)
    if rule is None:  # a served decision may name a rule that has gone since
        return
    stored = rule.stored
    applications = uow.applications.setdefault(step_id, [])
    if applications and any(a.rule_id == rule_id and a.era == stored.era for a in applications):
        return
    application = Application(
        rule_id=rule_id, era=stored.era, open=rule.type.SETTLES, retry=stored.action == "retry"
    )
    applications.append(application)
    counts = edit_counts(turn, rule_id)
    counts.applied += 1
    counts.last_applied_at, counts.last_applied_uow = turn.time, uow.id
    impact.note_application(turn, counts)
    if stored.action == "stop":
        _settle(turn, application, success=True)


def settle_retries(turn: Turn, uow: Uow, step_id: str, exhausted: list[str] | None = None) -> None:
    """The step completed, or else the rules in `exhausted` ran out of attempts."""
    for application in uow.applications.get(step_id, ()):
        if application.retry and (exhausted is None or application.rule_id in exhausted):
            _settle(turn, application, success=exhausted is None)


def _settle_with_uow(turn: Turn, ended: UowEnded) -> None:
    if ended.status != "CANCELLED":
        for applications in ended.uow.applications.values():
            for application in applications:
                _settle(turn, application, success=ended.status == "COMPLETED")


def _settle(turn: Turn, application: Application, *, success: bool) -> None:
    was_open, application.open = application.open, False
    rule = own_book(turn).get(application.rule_id) if was_open else None
    if rule is None or rule.stored.era != application.era:
        return
    counts = edit_counts(turn, rule.id)
    counts.successes += success
    counts.failures += not success
    counts.errors_prevented += success and FAILED in rule.type.READS
    if rule.stored.status == "active":
        _review(turn, rule, counts)


def _review(turn: Turn, rule: Rule, counts: RuleCounts) -> None:
    stored, policy, adaptive = rule.stored, turn.policy, rule.type.adaptive_threshold
    if counts.settled >= policy.auto_disable_settled and counts.score < policy.auto_disable_score:
        _act_on_low_score(turn, rule, counts)
    elif (
        adaptive is not None
        and not stored.adapted
        and counts.settled >= adaptive.applications
        and counts.successes / counts.settled > adaptive.success_rate
    ):
        adapted = replace(stored, params=stored.params | adaptive.adjust, adapted=True)
        amend(turn, adapted, "adapted", "learning")


def _act_on_low_score(turn: Turn, rule: Rule, counts: RuleCounts) -> None:
    stored = rule.stored
    score = f"{counts.failures} of {counts.settled} applications ended in failure."
    if stored.auto_disable and rule.type.TURNS_OFF:
        disable(turn, stored, "low_score")
        message = f"Rule {title(stored)} turned itself off: {score}"
        turn.notify("rule_auto_disabled", message, rule_id=rule.id)
    elif not counts.review_asked:
        counts.review_asked = True
        message = f"Rule {title(stored)} stays on, but needs a look: {score}"
        turn.notify("rule_needs_review", message, rule_id=rule.id)


WIRING = [on(UowEnded, _settle_with_uow)]
