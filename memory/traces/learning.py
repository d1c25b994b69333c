"""The user's side of a trace: its run is learned from as if its engine had reported it."""

from msgspec.structs import replace

from habitus.memory import endings, uows
from habitus.memory.erasure import tombstones
from habitus.memory.guidance import reporting
from habitus.memory.guidance.examples import MOST_STEPS, Course, usable
from habitus.memory.kernel.context import HandlerContext
from habitus.memory.rules.observing import observe_step
from habitus.memory.traces.records import RunObserved
from habitus.memory.traces.runs import ObservedRun
from habitus.memory.uows import UOWS, PathStep


def learn_from_run(ctx: HandlerContext, observed: RunObserved) -> None:
    run, known = observed.run, ctx.get(UOWS, observed.run.id)
    if observed.revises:
        is_due = known is not None and known.is_observed
    else:  # or its engine has reported it, or it has been imported from a file
        is_due = known is None or (known.status is None and not uows.is_live(known))
    if not is_due or tombstones.covers(ctx, ctx.owner, run.start // 1000):
        return
    news = set(observed.news)
    for attempt, event in run.events(ctx.tenant):
        if not observed.revises or attempt.span_id in news:
            time = min(event.time, ctx.time)
            then = ctx.on_behalf_of(ctx.cause.root, time, ctx.stamp, event.id)
            observe_step(then, replace(event, time=time))
    uow = uows.touch(ctx, run.id)
    if not observed.revises:
        uow.attributes = usable(run.attributes)
        if ending := run.ending(ctx.tenant):
            endings.complete(ctx, ending)
        else:
            endings.give_up(ctx, uow)
    elif run.status is not None:
        reporting.revise_example(ctx, uow, run.workflow, run.status, _course(run))


def _course(run: ObservedRun) -> Course:
    steps = [
        PathStep(step.role, run.user_id, step.name, step.attempts[-1].status == "FAILED")
        for step in run.steps[:MOST_STEPS]
    ]
    return Course(steps, {}, usable(run.attributes))
