"""The user's side of guidance: what a UOW tells its workflow, at a checkout and at its end."""

from msgspec.structs import replace

from habitus.memory import uows
from habitus.memory.guidance.examples import (
    MOST_STEPS,
    Course,
    Example,
    example_id,
    packed,
    usable,
)
from habitus.memory.guidance.messages import ExampleGiven, ExampleRetracted, Situation
from habitus.memory.kernel.context import HandlerContext
from habitus.memory.uows import UOWS, Uow, UowEnded
from habitus.schemas.roles import ResultFlagged, UowCheckedOut
from habitus.schemas.steps import Status


def situation(ctx: HandlerContext, uow: Uow, event: UowCheckedOut) -> Situation:
    """The UOW keeps the attributes, for its later checkouts and for its end."""
    attributes = usable(uow.attributes | (event.attributes or {}))
    workflow = event.agent_id or uow.agent_id or uow.workflow or ""
    if uow.status is None:
        uow.attributes, uow.workflow = attributes, workflow or None
    steps, approvals = uows.stretch(ctx, uow, uow.path_length - MOST_STEPS, uow.path_length)
    return Situation(workflow, Course(steps, approvals, attributes), bool(event.attributes))


def give_example(ctx: HandlerContext, ended: UowEnded) -> None:
    """Not of a toxic UOW, nor of one that fell silent, since nobody knows how that went."""
    uow, event = ended.uow, ended.event
    workflow, uow.workflow = uow.workflow, None
    if event is None or uow.toxic:
        return
    attributes = usable(uow.attributes | event.attributes) if event.attributes else uow.attributes
    if not (uow.path_length or attributes):
        return
    course = Course(*uows.stretch(ctx, uow, 0, MOST_STEPS), attributes)
    identity = example_id(ctx.owner, uow.id, ctx.stamp)
    example = packed(Example(identity, ctx.stamp, ctx.owner, ended.status, course))
    uow.workflow = event.agent_id or uow.agent_id or workflow or ""
    given = ExampleGiven(example, uow.began_at, has_facts=bool(course.facts()))
    if uow.workflow != (uow.agent_id or "") and any(step.bound for step in course.steps):
        given = replace(given, is_unmarked=True)
    ctx.send_to_role(uow.workflow, given)


def revise_example(
    ctx: HandlerContext, uow: Uow, workflow: str, status: Status, course: Course
) -> None:
    """More has become known of a UOW that has ended."""
    if not uow.toxic:
        _retract(ctx, uow)
        identity, uow.workflow = example_id(ctx.owner, uow.id, uow.active_at), workflow
        example = packed(Example(identity, uow.active_at, ctx.owner, status, course))
        given = ExampleGiven(example, uow.active_at, has_facts=bool(course.facts()))
        ctx.send_to_role(workflow, given)


def retract_example(ctx: HandlerContext, event: ResultFlagged) -> None:
    if uow := ctx.edit(UOWS, event.uow_id):
        _retract(ctx, uow)


def _retract(ctx: HandlerContext, uow: Uow) -> None:
    if uow.workflow is not None:
        retracted = ExampleRetracted(example_id(ctx.owner, uow.id, uow.active_at))
        ctx.send_to_role(uow.workflow, retracted)
        uow.workflow = None
