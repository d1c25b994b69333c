"""Saving and deleting a user's procedures."""

from collections import defaultdict
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.procedures.records import PROCEDURES, USAGE, Plan, Usage
from habitus.memory.procedures.validate import parse_procedure, review
from habitus.schemas.errors import Refusal
from habitus.schemas.policy import Policy
from habitus.schemas.procedures import ProcedureChanged, ProcedureDeleted, ProcedureSaved


def save(ctx: HandlerContext, event: ProcedureSaved) -> None:
    procedure, warnings = parse_procedure(event.procedure, ctx.time)
    name, before = procedure.name, ctx.get(PROCEDURES, procedure.name)
    others = [other for other in ctx.scan(PROCEDURES) if other.name != name]
    if before is not None and not event.replace:
        raise Refusal("invalid_procedure", f"procedure.name: {name!r} is in use")
    if before is None and len(others) >= ctx.policy.max_procedures_per_user:
        raise Refusal("too_large", f"a user has at most {len(others)} procedures")
    check_composition(procedure.plan, {o.name: o.plan.callees for o in others}, ctx.policy)
    if before is None:
        ctx.put(USAGE, Usage(), name)
    else:
        procedure.created_at = before.created_at
    ctx.put(PROCEDURES, procedure, name)
    ctx.emit(
        ProcedureChanged,
        user_id=ctx.owner,
        change="created" if before is None else "updated",
        name=name,
        warnings=warnings + review(procedure, others),
    )


def delete(ctx: HandlerContext, event: ProcedureDeleted) -> None:
    if ctx.get(PROCEDURES, event.name) is None:
        raise Refusal("not_found", f"name: this user has no procedure {event.name!r}")
    ctx.delete(PROCEDURES, event.name)
    ctx.delete(USAGE, event.name)
    ctx.emit(ProcedureChanged, user_id=ctx.owner, change="deleted", name=event.name, warnings=[])


def check_composition(plan: Plan, others: Mapping[str, list[str]], policy: Policy) -> None:
    """Refuses a cycle of calls, and a chain of them through `plan` that is too long."""
    calls = {**others, plan.name: plan.callees}
    try:
        order = list(TopologicalSorter(calls).static_order())
    except CycleError as error:
        cycle = " -> ".join(reversed(error.args[1]))
        raise Refusal("invalid_procedure", f"procedure: calls form a cycle: {cycle}") from None
    below: dict[str, int] = {}
    above: defaultdict[str, int] = defaultdict(int)
    for name in order:
        below[name] = 1 + max((below[callee] for callee in calls.get(name, ())), default=0)
    for name in reversed(order):
        for callee in calls.get(name, ()):
            above[callee] = max(above[callee], above[name] + 1)
    if (depth := above[plan.name] + below[plan.name]) > policy.max_procedure_depth:
        raise Refusal(
            "invalid_procedure",
            f"procedure: calls would nest {depth} procedures deep; "
            f"the limit is {policy.max_procedure_depth}",
        )
