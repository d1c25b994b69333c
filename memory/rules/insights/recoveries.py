"""`retry:<step>:<code>`: an error that goes away when the step is tried again."""

import msgspec
import re2

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.tables import Record, Table, compound
from habitus.memory.rules import safety
from habitus.memory.rules.insights.offers import Insight, offer, was_offered
from habitus.memory.rules.learn import BUSY_CODES
from habitus.memory.rules.profiles import keep_while_used
from habitus.memory.rules.signals import CompletionAnswered, FailureAnswered
from habitus.memory.rules.triggers import escape
from habitus.memory.rules.types import LEARNED_JITTER, AutoRetry
from habitus.memory.uows import StepsCleared, UowEnded

_LONGEST_CODE = 100  # a longer one is a message in the wrong field
_MOST_CODES = 16


class FailedStep(Record):
    key: str
    codes: dict[str, int] = msgspec.field(default_factory=dict)


class Recoveries(Record):
    insight_id: str
    count: int = 0


FAILED_STEPS = Table("failed_step", FailedStep)  # by UOW and step id
RECOVERIES = Table("recoveries", Recoveries)  # by insight id


def note_failure(ctx: HandlerContext, answered: FailureAnswered) -> None:
    if code := _unhandled_code(answered):
        key = compound(answered.uow.id, answered.case.step_id)
        step = ctx.edit(FAILED_STEPS, key) or ctx.put(FAILED_STEPS, FailedStep(key=key), key)
        if code in step.codes or len(step.codes) < _MOST_CODES:
            step.codes[code] = step.codes.get(code, 0) + 1
        keep_while_used(ctx, step)


def count_recovery(ctx: HandlerContext, answered: CompletionAnswered) -> None:
    if answered.failures:
        key = compound(answered.uow.id, answered.case.step_id)
        if failed := ctx.get(FAILED_STEPS, key):
            ctx.delete(FAILED_STEPS, key)
            for code, failures in failed.codes.items():
                _count(ctx, answered.case.name, code, failures)


def _unhandled_code(answered: FailureAnswered) -> str | None:
    code = answered.case.error.code if answered.case.error else None
    if not code or code in BUSY_CODES or len(code) > _LONGEST_CODE:
        return None
    if not safety.may_teach(answered.case):
        return None
    retried = any(isinstance(match.rule.type, AutoRetry) for match in answered.matches)
    return None if retried else code


def _count(ctx: HandlerContext, name: str, code: str, failures: int) -> None:
    key = f"retry:{name}:{code}"
    if was_offered(ctx, key):
        return
    seen = ctx.edit(RECOVERIES, key) or ctx.put(RECOVERIES, Recoveries(insight_id=key), key)
    seen.count += failures
    keep_while_used(ctx, seen)
    if seen.count >= ctx.policy.insight_retry_recoveries:
        offer(ctx, _insight(seen, name, code))
        ctx.delete(RECOVERIES, key)


def _insight(seen: Recoveries, name: str, code: str) -> Insight:
    return Insight(
        id=seen.insight_id,
        insight_type="reliability",
        title=f"Retry {name} after {code}",
        description=(
            f"{seen.count} such failures were followed by a completion. "
            "Apply this only if the step is safe to run twice."
        ),
        rule={
            "rule_type": AutoRetry.NAME,
            "trigger_condition": {"step_pattern": escape(name), "error_pattern": re2.escape(code)},
            "action": {
                "type": "retry",
                "params": {"max_attempts": 3, "backoff_ms": 1000, "jitter": LEARNED_JITTER},
            },
            "priority": 200,
        },
        metrics={"occurrences": seen.count},
    )


def drop_failures(ctx: HandlerContext, ended: UowEnded | StepsCleared) -> None:
    for steps in ended.steps:
        if steps.failures:
            places = [(compound(ended.uow_id, step_id), "") for step_id in steps.failures]
            for failed in ctx.get_many(FAILED_STEPS, places):
                ctx.drop(FAILED_STEPS, failed.key)


def forget_failure(ctx: HandlerContext, step: FailedStep) -> None:
    ctx.delete(FAILED_STEPS, step.key)


def forget(ctx: HandlerContext, seen: Recoveries) -> None:
    ctx.delete(RECOVERIES, seen.insight_id)
