"""The user's side of a trace: its run is learned from as if its engine had reported it."""

from habitus.memory import endings, uows
from habitus.memory.erasure import tombstones
from habitus.memory.guidance import reporting
from habitus.memory.guidance.examples import MOST_STEPS, Course, usable
from habitus.memory.kernel.context import HandlerContext
from habitus.memory.rules.observing import learn_from_step
from habitus.memory.traces.records import RunObserved
from habitus.memory.traces.runs import ObservedRun
from habitus.memory.uows import UOWS, PathStep, Uow


def learn_from_run(ctx: HandlerContext, observed: RunObserved) -> None:
    run, uow = observed.run, _uow_of(ctx, observed)
    if uow is None:
        return
    news = set(observed.news)
    for attempt, event in run.events(ctx.tenant):
        if not observed.revises or attempt.span_id in news:
            event.time = min(event.time, ctx.time)
            then = ctx.on_behalf_of(ctx.cause.root, event.time, ctx.stamp, event.id)
            learn_from_step(then, uow, event)
    if observed.revises:
        uow.status = run.status or uow.status
        reporting.revise_example(ctx, uow, run.workflow, run.status, _course(run))
    else:
        uow.attributes = usable(run.attributes)
        uow.began_at = uow.traced_since = observed.first_seen
        endings.end(ctx, uow, run.ending(ctx.tenant))


def _uow_of(ctx: HandlerContext, observed: RunObserved) -> Uow | None:
    """None if its user has been erased, or if the run is known in another way: from its engine,
    from a file, or from an earlier gathering of its spans."""
    run, known = observed.run, ctx.get(UOWS, observed.run.id)
    if tombstones.covers(ctx, ctx.owner, min(run.start // 1000, observed.first_seen)):
        return None
    if not observed.revises:
        return uows.touch_observed(ctx, run.id) if known is None else None
    return ctx.edit(UOWS, run.id) if known and known.traced_since == observed.first_seen else None


def _course(run: ObservedRun) -> Course:
    steps = [
        PathStep(step.role, run.user_id, step.name, step.attempts[-1].status == "FAILED")
        for step in run.steps[:MOST_STEPS]
    ]
    return Course(steps, {}, usable(run.attributes))
