"""The role's side of an ended UOW: what it taught or what failed, a page at a time."""

from msgspec.structs import replace

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.kernel.tables import compound
from habitus.memory.roles import backlog, deferring, entries, harvest, reliance, standing
from habitus.memory.roles.ancestry import Foresight
from habitus.memory.roles.lineage import Sources
from habitus.memory.roles.messages import Flag, Inherited, Lesson, Outcome
from habitus.memory.roles.records import (
    BLUEPRINT,
    ENTRIES,
    PATTERNS,
    RELIANCES,
    Pattern,
    Reliance,
    Values,
    blueprint_copy,
    parent_id,
)
from habitus.memory.roles.signals import LearnedFromToxic, ToxicUowTraced
from habitus.memory.uows import Trace
from habitus.memory.values import digest
from habitus.schemas.policy import Policy

_INDEPENDENT = Sources()
_LINKS_PER_LESSON = 4  # so many rows of lineage cost as much as the lesson itself
_MOST_PAGES_AT_ONCE = 8


def next_lessons(policy: Policy, outcome: Outcome) -> list[Lesson]:
    """Only a very large ending is paged, since its user's next events may overtake its pages."""
    size = backlog.page_size(policy) // (1 + len(outcome.used) // _LINKS_PER_LESSON) or 1
    if len(outcome.lessons) <= size * _MOST_PAGES_AT_ONCE and outcome.deferral is None:
        return outcome.lessons
    return outcome.lessons[:size]


def take_outcome(ctx: HandlerContext, outcome: Outcome) -> None:
    uses = bool(outcome.used) and outcome.used_in == ctx.owner
    if outcome.deferral is not None:
        used = ctx.get(RELIANCES, compound(outcome.user_id, outcome.uow_id)) if uses else None
        _go_on(ctx, outcome, used)
        return
    used = reliance.note_use(ctx, outcome) if uses else None
    if outcome.checked_out:
        reliance.forget_checkouts(ctx, outcome)
    if outcome.status == "FAILED":
        traces = (used.traces if used else []) + outcome.relied_on
        flag = Flag(outcome.user_id, outcome.uow_id, traces, counted=False, toxic=outcome.toxic)
        _blame(ctx, flag)
    elif outcome.lessons:
        _learn(ctx, outcome, used, next_lessons(ctx.policy, outcome))


def _go_on(ctx: HandlerContext, outcome: Outcome, used: Reliance | None) -> None:
    if waiting := deferring.still_waiting(ctx, outcome.deferral):
        ctx.send_to_role(ctx.owner, replace(outcome, deferral=waiting))
        return
    page = next_lessons(ctx.policy, outcome)
    people = [outcome.user_id, *(lesson.actor_id for lesson in page)]
    erased = deferring.erased(ctx, outcome.deferral, people)
    if outcome.user_id in erased:
        outcome.lessons = page = []
    elif erased:
        outcome.lessons = [lesson for lesson in outcome.lessons if lesson.actor_id not in erased]
        page = [lesson for lesson in page if lesson.actor_id not in erased]
    _learn(ctx, outcome, used, page)


def _learn(
    ctx: HandlerContext, outcome: Outcome, used: Reliance | None, page: list[Lesson]
) -> None:
    deferred = outcome.deferral
    sources = _sources(ctx, outcome, used) if outcome.used else _INDEPENDENT
    recalled = set(outcome.used) if used else ()
    foresight = Foresight(ctx, thorough=deferring.is_out_of_patience(deferred))
    born_toxic: list[Pattern] = []
    taught = 0
    for lesson in page:
        lesson.digest = lesson.digest or digest(lesson.value)
        known = ctx.get(PATTERNS, lesson.digest, lesson.key)
        if known is not None and foresight.hides(known):
            if foresight.unsure:
                break
            standing.repeat_quarantine(ctx, known)
        elif deferred is None or not _is_superseded(ctx, lesson):
            pattern = harvest.teach(ctx, lesson, sources, votes=lesson.key not in recalled)
            if pattern.is_toxic:
                born_toxic.append(pattern)
        taught += 1
    if more := taught < len(outcome.lessons):
        defer = deferring.behind_the_backlog if foresight.unsure else deferring.for_next_page
        rest = replace(outcome, lessons=outcome.lessons[taught:], deferral=defer(ctx, deferred))
        ctx.send_to_role(ctx.owner, rest)
    if sources.more:
        if not more:  # its answer comes behind those for the lessons
            last = Inherited(role_id=ctx.owner, actor_id=None, keys=[], child=("", ""))
            ctx.send_to_role(outcome.used_in, last)
    elif born_toxic or (deferred is not None and not more):
        ctx.announce(LearnedFromToxic(born_toxic, more))


def _is_superseded(ctx: HandlerContext, lesson: Lesson) -> bool:
    """A later UOW has overtaken this page, and taught the actor another value."""
    held = ctx.get(ENTRIES, lesson.key, lesson.actor_id)
    return held is not None and held.digest != lesson.digest and held.created_at > ctx.time


def _sources(ctx: HandlerContext, outcome: Outcome, used: Reliance | None) -> Sources:
    """`used` is None if the keys are another role's."""
    by_key: dict[str, Values] = (
        reliance.values_shown(ctx, used) if used else {key: {} for key in outcome.used}
    )
    shown = {parent_id(outcome.used_in, key): values for key, values in by_key.items()}
    several = len(outcome.lessons) > 1 or outcome.deferral is not None
    ending, more = (outcome.user_id, outcome.uow_id), several and outcome.used_in != ctx.owner
    return Sources(list(shown), shown, outcome.actor_id, ending, more)


def take_flag(ctx: HandlerContext, flag: Flag) -> None:
    if flag.deferral is not None:
        if deferring.erased(ctx, flag.deferral, [flag.user_id]):
            flag = replace(flag, uow_id="")
    elif used := ctx.get(RELIANCES, compound(flag.user_id, flag.uow_id)):
        flag = replace(flag, traces=used.traces + flag.traces)
    _blame(ctx, flag)


def _blame(ctx: HandlerContext, flag: Flag) -> None:
    found, size = _by_pattern(flag.traces), backlog.page_size(ctx.policy)
    if len(found) > size:  # no foresight covers a rule, which answers on the users' lanes
        found.sort(key=lambda traces: traces[0].action is None)
    page, rest = found[:size], found[size:]
    ctx.get_many(PATTERNS, [(traces[0].digest, traces[0].key) for traces in page])
    if not flag.counted:
        actors = [(trace.key, trace.actor_id) for traces in page for trace in traces]
        ctx.get_many(ENTRIES, actors + [(traces[0].key, BLUEPRINT) for traces in page])
        for traces in page:
            _count_failure(ctx, traces)
    if rest:
        left, deferral = [t for traces in rest for t in traces], flag.deferral
        ctx.send_to_role(
            ctx.owner, replace(flag, traces=left, deferral=deferring.for_next_page(ctx, deferral))
        )
    if flag.toxic:
        traced = ToxicUowTraced(
            traces=[traces[0] for traces in page],
            uow_id=flag.uow_id,
            again=flag.was_toxic,
            paged=bool(rest or flag.deferral),
            more=bool(rest),
            later=[] if flag.deferral else [traces[0] for traces in rest],
        )
        ctx.announce(traced)


def _by_pattern(traces: list[Trace]) -> list[list[Trace]]:
    found: dict[tuple[str, str], list[Trace]] = {}
    for trace in dict.fromkeys(traces):
        found.setdefault((trace.key, trace.digest), []).append(trace)
    return list(found.values())


def _count_failure(ctx: HandlerContext, traces: list[Trace]) -> None:
    """Once for each of the actors who holds the pattern or, if none does, on the blueprint."""
    pattern = ctx.edit(PATTERNS, traces[0].digest, traces[0].key)
    if pattern is None:
        return
    own = [ctx.edit(ENTRIES, pattern.key, trace.actor_id) for trace in traces]
    held = [entry for entry in own if entry is not None and entry.digest == pattern.digest]
    for entry in held:
        entries.count(ctx, pattern, entry, failures=1)
    if not held and blueprint_copy(ctx, pattern):
        entries.count(ctx, pattern, None, failures=1)
