"""The user's side of a role's memory: what an ended UOW tells the roles that took part."""

from msgspec.structs import replace

from habitus.memory import uows
from habitus.memory.kernel.context import HandlerContext
from habitus.memory.roles.messages import Flag, Lesson, Outcome
from habitus.memory.uows import UOWS, RuleUse, Trace, Uow, UowEnded
from habitus.memory.values import digest, memory_key
from habitus.schemas.envelope import label_text
from habitus.schemas.errors import Refusal
from habitus.schemas.roles import ResultFlagged
from habitus.schemas.steps import UowCompleted
from habitus.schemas.times import DAY

Paths = dict[tuple[str, str], list[str]]

_MOST_LINKS = 100_000  # each is a row of lineage, and one message writes them all


def report_outcome(ctx: HandlerContext, ended: UowEnded) -> None:
    uow, event = ended.uow, ended.event
    paths, checked_out_in = uows.paths(ctx, uow), set(uow.traces)
    actor_id = event.actor if event else ctx.owner
    role_id = (event and event.role_id) or _only_role(uow, paths, actor_id)
    named = None if event is None else event.used_memory
    used = list(dict.fromkeys(map(memory_key, named or ())))

    relied_on = [(use.role_id, _rule_trace(ctx, use)) for use in uow.rules_used]
    walked = _path_lessons(paths)
    if named is None:
        relied_on += [(role, _trace(lesson)) for role, lesson in walked]
    lessons = []
    if event and ended.status == "COMPLETED":
        lessons = walked + _stated_lessons(event, paths, role_id)
    if len(used) * len(lessons) > _MOST_LINKS:
        detail = f"{len(used)} keys for each of {len(lessons)} lessons is over {_MOST_LINKS} links"
        raise Refusal("too_large", f"used_memory: {detail}")
    untraced = lessons if named is not None else lessons[len(walked) :]
    taught = [(role, _trace(lesson)) for role, lesson in untraced]
    taught += [(use.role_id, _rule_trace(ctx, use)) for use in uow.rules_taught]
    for role, trace in dict.fromkeys(relied_on + taught):
        uow.traces.setdefault(role, []).append(trace)
    # An ending that leaves its role open may have used these keys in any that took part.
    users = [role_id] if role_id else list(dict.fromkeys(role for role, _ in paths))
    for role in users if used else ():
        uow.traces.setdefault(role, [])

    uow.blamed = ended.status == "FAILED"
    uow.toxic = uow.blamed and event is not None and event.remediation
    for role in uow.traces:
        outcome = Outcome(
            user_id=ctx.owner,
            uow_id=uow.id,
            actor_id=actor_id,
            status=ended.status,
            toxic=uow.toxic,
            lessons=[lesson for to, lesson in lessons if to == role],
            relied_on=[trace for to, trace in relied_on if to == role and uow.blamed],
            used=used,
            used_in=role_id or role,
        )
        if outcome.lessons or outcome.relied_on or (used and role in users):
            ctx.send_to_role(role, outcome)
        elif role in checked_out_in:  # which only has to forget what it showed
            ctx.send_to_role(role, replace(outcome, used=[]))


def flag_result(ctx: HandlerContext, event: ResultFlagged) -> None:
    uow, days = ctx.edit(UOWS, event.uow_id), ctx.policy.uow_retention_days
    if uow is None or uow.status is None or ctx.stamp - uow.active_at > days * DAY:
        detail = f"uow_id: no UOW of this user with this id ended in the last {days:g} days"
        raise Refusal("not_found", detail)
    for role, traces in uow.traces.items():
        flag = Flag(
            user_id=ctx.owner,
            uow_id=uow.id,
            traces=traces,
            counted=uow.blamed,
            was_toxic=uow.toxic,
        )
        ctx.send_to_role(role, flag)
    uow.blamed = uow.toxic = True


def _only_role(uow: Uow, paths: Paths, actor_id: str) -> str | None:
    """The role that an ending with no `role_id` can only have meant."""
    roles = {role for role, actor in paths if actor == actor_id} or {role for role, _ in paths}
    return uow.checked_out_as.get(actor_id) or (roles.pop() if len(roles) == 1 else None)


def _path_lessons(paths: Paths) -> list[tuple[str, Lesson]]:
    return [
        (
            role,
            Lesson(
                actor_id=actor, key=memory_key("path:" + " > ".join(steps)), value={"steps": steps}
            ),
        )
        for (role, actor), steps in paths.items()
        if len(steps) >= 2
    ]


def _stated_lessons(
    event: UowCompleted, paths: Paths, role_id: str | None
) -> list[tuple[str, Lesson]]:
    """From its attributes and insights. Neither can have a path's key."""
    lessons = []
    if event.attributes:
        labels = (
            f"{name}={label_text(event.attributes[name])}" for name in sorted(event.attributes)
        )
        key = memory_key("when:" + "&".join(labels))
        for (role, actor), steps in paths.items():
            lessons.append((role, Lesson(actor_id=actor, key=key, value={"steps": steps})))
    for insight in event.insights or ():
        if to := insight.role_id or role_id:
            actor = insight.actor_id or event.actor
            lessons.append(
                (to, Lesson(actor_id=actor, key=memory_key(insight.key), value=insight.value))
            )
    # One UOW teaches an actor's key once.
    return list({(to, one.actor_id, one.key): (to, one) for to, one in lessons}.values())


def _trace(lesson: Lesson) -> Trace:
    return Trace(actor_id=lesson.actor_id, key=lesson.key, digest=digest(lesson.value))


def _rule_trace(ctx: HandlerContext, use: RuleUse) -> Trace:
    return Trace(
        actor_id=ctx.owner, key=use.key, digest=digest({"action": use.action}), action=use.action
    )
