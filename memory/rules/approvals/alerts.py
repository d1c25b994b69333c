"""Telling whoever can change a guard that one of its approvals is going wrong."""

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.rules.approvals.records import Approval
from habitus.schemas.rules import ADMIN


def if_out_of_reach(ctx: HandlerContext, approval: Approval) -> None:
    if approval.terms.is_out_of_reach:
        why = f"needs {approval.terms.quorum} to approve, and too few may answer. It will time out"
        _alert(ctx, approval, "approval_out_of_reach", why)


def bypassed(ctx: HandlerContext, approval: Approval) -> None:
    _alert(ctx, approval, "approval_bypassed", "ran without its approval")


def _alert(ctx: HandlerContext, approval: Approval, kind: str, what: str) -> None:
    if (guard := approval.terms.rule) is not None:
        ctx.notify(
            kind,
            f'Under the guard "{guard.name or guard.id}", {approval.step_name} {what}.',
            user_id=ctx.owner if guard.scope == "user" else ADMIN,
            rule_id=guard.id,
            severity="high",
            approval_id=approval.id,
        )
