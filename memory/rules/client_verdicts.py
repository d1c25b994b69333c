"""Checking a verdict that a client gave itself. Its word is only a hint at which rules to try.

The rules decide again, as they are and, if need be, as they were in the client's copy. Whatever is
counted or taught comes from that decision, and nothing of it from the client. Alerts and
escalations need no obeying, so they follow the rules as they are, whatever the client says.
"""

from typing import NamedTuple

from msgspec.structs import replace

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.rules.case import Case, Decision
from habitus.memory.rules.commands import (
    SELF_SERVED,
    decide_without_state,
    has_a_question,
    must_wait_for_habitus,
    outright,
)
from habitus.memory.rules.index import Rule, own_rules
from habitus.memory.rules.lifecycle import last_change, rule_at
from habitus.memory.rules.match import Match, decide_step, in_shadow_mode
from habitus.memory.rules.records import is_shared_key
from habitus.schemas.envelope import Json
from habitus.schemas.outputs import Standing
from habitus.schemas.steps import ClientVerdict, Step

_GRACE_MS = 2000  # for a change to reach a client, and for the two clocks to differ


class Checked(NamedTuple):
    standing: Standing
    matches: list[Match]
    decision: Decision


def check(
    ctx: HandlerContext, said: ClientVerdict, step: Step, case: Case, matches: list[Match]
) -> Checked:
    decision, latest = decide_step(own_rules(ctx), matches, case, step), last_change(ctx)
    may_wait = must_wait_for_habitus(matches) or not all(map(is_shared_key, decision.limits))
    holds_now = _is_borne_out(said, decision, case, may_wait=may_wait)
    if holds_now and said.version == latest:
        return Checked("current", matches, decision)
    if said.version <= latest:
        earlier, just_changed = _matching_then(ctx, said, case, matches)
        then = decide_without_state(ctx, earlier, case, step)
        if _is_borne_out(said, then, case, may_wait=_had_to_ask(earlier, case)):
            if holds_now:
                return Checked("current", matches, decision)
            return Checked("outdated", earlier, _credited(then, decision, matches, just_changed))
    return Checked("refuted", matches, _uncredited(decision, said))


def show(said: ClientVerdict, standing: Standing) -> Json:
    return {
        "standing": standing,
        "verdict": said.verdict,
        "rule_id": said.rule_id,
        "version": said.version,
    }


def _is_borne_out(said: ClientVerdict, decision: Decision, case: Case, *, may_wait: bool) -> bool:
    if decision.verdict not in SELF_SERVED or has_a_question(decision, case):
        return False
    if decision.verdict is None and may_wait and case.error is None:
        return False
    given = outright(decision, case)[0], decision.rule_id, decision.delay_ms
    return given == (said.verdict, said.rule_id, said.delay_ms)


def _had_to_ask(matches: list[Match], case: Case) -> bool:
    own = (match.rule for match in matches if match.rule.stored.scope == "user")
    return must_wait_for_habitus(matches) or any(rule.type.needs_state(case) for rule in own)


def _matching_then(
    ctx: HandlerContext, said: ClientVerdict, case: Case, matches: list[Match]
) -> tuple[list[Match], set[str]]:
    """Also the ids of those that the client cannot yet have known to be changed.

    Only rules that fit the step now, or that the client names, are looked up, so the cost is
    bounded. What a role has promoted and shadow mode have no history, and count as they are. So do
    shared rules, but for one that is not enforced and has only just been saved.
    """
    fitting = {r.id: r for r in own_rules(ctx).for_step(case.name, case.step_id, case.kind)}
    rules, just_changed = [], set()
    for rule_id in {*fitting, *(said.acted or ())}:
        stored, changed_at = rule_at(ctx, rule_id, said.version)
        if stored is None or stored.status not in ("active", "shadow"):
            continue
        rule = (changed_at is None and fitting.get(rule_id)) or Rule(stored)
        fits = case.kind in rule.type.READS and rule.trigger.fits_step(case.name, case.step_id)
        if fits and rule.holds(case):
            rules.append(rule)
            if changed_at is not None and case.time <= changed_at + _GRACE_MS:
                just_changed.add(rule_id)
    shadow = in_shadow_mode(ctx)
    own = [Match(r, False, shadow or r.shadow) for r in sorted(rules, key=lambda r: r.order)]
    shared = [m for m in matches if m.rule.stored.scope != "user" and was_known(m.rule, case)]
    ordered = sorted(own + shared, key=lambda match: match.rule.order)
    return ordered + [match for match in matches if match.promoted], just_changed


def was_known(rule: Rule, case: Case) -> bool:
    return rule.stored.enforced or case.time > rule.stored.updated_at + _GRACE_MS


def _credited(
    then: Decision, now: Decision, matches: list[Match], just_changed: set[str]
) -> Decision:
    """Naming an old version must not bring back a rule that a person or a quarantine took away."""
    standing = [match.rule for match in matches if not match.shadow]
    credited = just_changed | {rule.key for rule in standing}
    return replace(
        then,
        rules_version="",
        shared_version=now.shared_version,
        acted=tuple(rule_id for rule_id in then.acted if rule_id in credited),
        exhausted=tuple(rule_id for rule_id in then.exhausted if rule_id in credited),
        notices=now.notices,
        counted=now.counted,
        uses=tuple(
            use for use in then.uses if any(rule.stored.teaches == use for rule in standing)
        ),
    )


def _uncredited(decision: Decision, said: ClientVerdict) -> Decision:
    """The rules' own answer stands, so a lie opens no door. But the client did not obey them."""
    if decision.verdict == "approve":  # nobody would be told of it, so a person is asked
        decision = replace(decision, verdict=None, rule_id=None, reason="", params={})
    note = f"The client reported {said.verdict}, which its rules could not have given."
    reason = f"{decision.reason} {note}".lstrip()
    return replace(decision, reason=reason, acted=(), exhausted=(), uses=())
