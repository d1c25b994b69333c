"""`cache:<step>`: a costly step that keeps giving the same output for the same input."""

import re
from typing import Any

import msgspec

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.tables import Record, Table
from habitus.memory.rules.case import Case
from habitus.memory.rules.index import own_rules
from habitus.memory.rules.insights.offers import Insight, offer
from habitus.memory.rules.profiles import TokensMeasured, keep_while_used
from habitus.memory.rules.signals import CompletionAnswered, StartAnswered
from habitus.memory.rules.stats import Profile, profile_of
from habitus.memory.rules.triggers import escape
from habitus.memory.rules.types import CacheResult
from habitus.memory.values import keyed_hash

_INPUTS_KEPT = 128
_RUNNING_STEPS = 32  # an engine may never report completions
_MOST_FIELDS = 32
# Keys that look otherwise may be data themselves, as in a map from addresses to messages.
_FIELD_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


class Repeats(Record):
    name: str
    outputs: dict[str, str] = msgspec.field(default_factory=dict)  # keyed hashes, by input's
    repeats: int = 0
    fields: list[str] = msgspec.field(default_factory=list)
    irregular: bool = False  # no one list of fields describes its inputs
    done: bool = False


REPEATS = Table("repeats", Repeats)  # by step name


def note_input(ctx: HandlerContext, answered: StartAnswered) -> None:
    case, running = answered.case, answered.uow.inputs
    if running:
        running.pop(case.step_id, None)
    if answered.decision.verdict is not None or case.is_write or case.data is None:
        return  # no cache is for those
    profile = profile_of(ctx, case.name)
    if profile is not None and "tokens" not in profile.runs:
        return
    running[case.step_id] = _hash(ctx, [case.data, case.variant] if case.variant else case.data)
    if len(running) > _RUNNING_STEPS:
        del running[next(iter(running))]
    if _is_costly(ctx, profile):
        _note_fields(ctx, case)


def forget_input(ctx: HandlerContext, answered: CompletionAnswered) -> None:
    if running := answered.uow.inputs:
        running.pop(answered.case.step_id, None)


def _hash(ctx: HandlerContext, value: Any) -> str:
    return keyed_hash(ctx, value)[:16]


def _is_costly(ctx: HandlerContext, profile: Profile | None) -> bool:
    return profile is not None and (profile.mean("tokens") or 0) >= ctx.policy.insight_cache_tokens


def _note_fields(ctx: HandlerContext, case: Case) -> None:
    known = ctx.get(REPEATS, case.name)
    if known is None or known.done or known.irregular:
        return
    fields = sorted(case.data) if isinstance(case.data, dict) else []
    if (fields and fields == known.fields) or (seen := ctx.edit(REPEATS, case.name)) is None:
        return
    plain = 0 < len(fields) <= _MOST_FIELDS and all(map(_FIELD_NAME.fullmatch, fields))
    seen.irregular = bool(seen.fields) or not plain
    seen.fields = [] if seen.irregular else fields


def count_run(ctx: HandlerContext, run: TokensMeasured) -> None:
    case, profile = run.answered.case, run.profile
    given = run.answered.uow.inputs.get(case.step_id)
    if given is None and not ctx.get(REPEATS, case.name):
        return
    seen = ctx.edit(REPEATS, case.name) or ctx.put(REPEATS, Repeats(name=case.name), case.name)
    keep_while_used(ctx, seen)
    if seen.done:
        return
    if given is not None:
        _compare(seen, given, _hash(ctx, case.data))
    if _is_worth_caching(ctx, profile, seen) and not _is_cached(ctx, case):
        offer(ctx, _insight(profile, seen))
        seen.done, seen.outputs = True, {}


def _compare(seen: Repeats, given: str, returned: str) -> None:
    seen.repeats += seen.outputs.pop(given, None) == returned
    seen.outputs[given] = returned
    if len(seen.outputs) > _INPUTS_KEPT:
        del seen.outputs[next(iter(seen.outputs))]


def _is_worth_caching(ctx: HandlerContext, profile: Profile, seen: Repeats) -> bool:
    return (
        profile.runs["tokens"] >= ctx.policy.insight_cache_runs
        and seen.repeats >= ctx.policy.insight_cache_repeats
        and _is_costly(ctx, profile)
    )


def _is_cached(ctx: HandlerContext, case: Case) -> bool:
    return any(
        isinstance(rule.type, CacheResult) and rule.in_force(case.agent_id, case.time)
        for rule in own_rules(ctx).for_step(case.name, case.step_id)
    )


def _insight(profile: Profile, seen: Repeats) -> Insight:
    runs, tokens = profile.runs["tokens"], round(profile.mean("tokens") or 0)
    params = {"ttl_seconds": 300} | ({"cache_key_fields": seen.fields} if seen.fields else {})
    return Insight(
        id=f"cache:{seen.name}",
        insight_type="cost_optimization",
        title=f"Cache {seen.name}",
        description=(
            f"It takes {tokens:,} tokens a run, and {seen.repeats} of {runs} runs repeated "
            "an earlier input and gave the same output."
        ),
        rule={
            "rule_type": CacheResult.NAME,
            "trigger_condition": {"step_pattern": escape(seen.name)},
            "action": {"type": "cache", "params": params},
            "priority": 50,
        },
        metrics={"occurrences": runs, "repeats": seen.repeats, "mean_tokens": tokens},
    )


def forget(ctx: HandlerContext, seen: Repeats) -> None:
    ctx.delete(REPEATS, seen.name)
