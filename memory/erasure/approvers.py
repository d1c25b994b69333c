"""An erased person in guards and approvals. They are struck from each list; the quorum stands."""

from functools import reduce

from msgspec.structs import replace

from habitus.memory.erasure.messages import ApprovalKept, EraseTraces
from habitus.memory.erasure.tombstones import TOMBSTONES, pseudonym
from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.tables import Address
from habitus.memory.rules import lifecycle
from habitus.memory.rules.approvals import alerts, records
from habitus.memory.rules.approvals.records import APPROVAL_RECORDS, AWAITED, Approval
from habitus.memory.rules.approvals.terms import Terms
from habitus.memory.rules.records import TENANT, RuleVersion, StoredRule
from habitus.memory.rules.types import RequireApproval
from habitus.memory.rules.waiters import Waiter


def _lists(rule: StoredRule) -> dict[str, list[str]]:
    names = RequireApproval.PEOPLE if rule.rule_type == RequireApproval.NAME else ()
    return {name: rule.params[name] for name in names if rule.params.get(name)}


def _without(people: list[str], person: str) -> list[str]:
    return [other for other in people if other != person]


def struck(rule: StoredRule, person: str) -> StoredRule:
    lists = {name: _without(people, person) for name, people in _lists(rule).items()}
    return replace(rule, params=rule.params | lists)


def without_those_erased_since(ctx: HandlerContext, rule: StoredRule) -> StoredRule:
    """A restore may carry an erasure out before it comes to a guard that was saved earlier."""
    named = [person for people in _lists(rule).values() for person in people]
    return reduce(struck, _erased_since(ctx, named, ctx.time), rule)


def _erased_since(ctx: HandlerContext, people: list[str], time: int) -> list[str]:
    stones = {who: ctx.get(TOMBSTONES, pseudonym(ctx.policy, ctx.tenant, who)) for who in people}
    return [person for person, stone in stones.items() if stone and time < stone.at]


def from_rule(ctx: HandlerContext, message: EraseTraces, _: Address, rule: StoredRule) -> bool:
    if changed := (after := struck(rule, message.person)) != rule:
        lifecycle.amend(ctx, after, "updated", "erasure")
    return changed


def from_version(version: RuleVersion, person: str) -> RuleVersion:
    return replace(version, rule=struck(version.rule, person))


def _from_terms(terms: Terms, person: str) -> Terms:
    approvers, later = _without(terms.approvers, person), _without(terms.escalate_to, person)
    return replace(terms, approvers=approvers, escalate_to=later)


def from_waiter(waiter: Waiter, person: str) -> Waiter:
    params = waiter.params
    if params and "decided_by" in params:
        params = params | {"decided_by": _without(params["decided_by"], person)}
    return replace(
        waiter,
        params=params,
        terms=[_from_terms(terms, person) for terms in waiter.terms],
        actor_id=None if waiter.actor_id == person else waiter.actor_id,
    )


def _anonymised(approval: Approval, person: str) -> Approval:
    """That somebody answered stays on record, but counts toward no quorum."""
    return replace(
        approval,
        terms=_from_terms(approval.terms, person),
        answers=[
            replace(a, by="", comment=None) if a.by == person else a for a in approval.answers
        ],
        actor_id=None if approval.actor_id == person else approval.actor_id,
    )


def from_approval(
    ctx: HandlerContext, message: EraseTraces, _: Address, approval: Approval
) -> bool:
    after = _anonymised(approval, message.person)
    if changed := after != approval and ctx.owner != message.person:
        ctx.put(APPROVAL_RECORDS, after, *after.place)
        ctx.delete(AWAITED, approval.id, message.person)
        if approval.outcome == "open" and not approval.terms.is_out_of_reach:
            alerts.if_out_of_reach(ctx, after)
    return changed


def hand_to_tenant(ctx: HandlerContext, approval: Approval) -> None:
    """Or a user could destroy the record of a shared guard by erasing themself."""
    if approval.terms.rule is None or approval.terms.rule.scope == "user":
        return
    blank = dict.fromkeys(("request_id", "event_id", "uow_id", "step_id"), "")
    kept = replace(_anonymised(approval, ctx.owner), agent_id=None, actor_id=None, **blank)
    if kept.outcome == "open":
        records.end(ctx, kept, "withdrawn")
    ctx.send_to_role(TENANT, ApprovalKept(approval=kept))


def keep(ctx: HandlerContext, message: ApprovalKept) -> None:
    """Another erasure may have searched this lane while the record was on its way."""
    approval, terms = message.approval, message.approval.terms
    erased = _erased_since(ctx, [*terms.approvers, *terms.escalate_to], approval.asked_at)
    ctx.put(APPROVAL_RECORDS, reduce(_anonymised, erased, approval), *approval.place)
