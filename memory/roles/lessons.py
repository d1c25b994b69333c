"""The user's side of a role's memory: what an ended UOW tells the roles that took part."""

from typing import Any, TypeVar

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

T = TypeVar("T")
Paths = dict[tuple[str, str], list[str]]

_MOST_LINKS = 100_000  # each is a row of lineage


def report_outcome(ctx: HandlerContext, ended: UowEnded) -> None:
    uow, event = ended.uow, ended.event
    paths, checked_out_in = uows.paths(ctx, uow), set(uow.traces)
    actor_id = event.actor if event else ctx.owner
    role_id = (event and event.role_id) or _only_role(uow, paths, actor_id)
    named = None if event is None else event.used_memory
    used = list(dict.fromkeys(map(memory_key, named))) if named else []
    uow.blamed = ended.status == "FAILED"
    uow.toxic = uow.blamed and event is not None and event.remediation

    walked = _path_lessons(paths)
    relied_on = [(use.role_id, _rule_trace(ctx, use)) for use in uow.rules_used]
    if named is None:
        relied_on += [(role, _trace(lesson)) for role, lesson in walked]
    lessons, taught = [], []
    if event and ended.status == "COMPLETED":
        stated = (
            _stated_lessons(event, paths, role_id) if event.attributes or event.insights else []
        )
        lessons = walked + stated
        taught = [(role, _trace(one)) for role, one in (stated if named is None else lessons)]
    if len(used) * len(lessons) > _MOST_LINKS:
        detail = f"{len(used)} keys for each of {len(lessons)} lessons is over {_MOST_LINKS} links"
        raise Refusal("too_large", f"used_memory: {detail}")
    if uow.rules_taught:
        taught += [(use.role_id, _rule_trace(ctx, use)) for use in uow.rules_taught]
    for role, trace in dict.fromkeys(relied_on + taught):
        uow.traces.setdefault(role, []).append(trace)
    # An ending that leaves its role open may have used these keys in any that took part.
    users = dict.fromkeys([role_id] if role_id else [role for role, _ in paths]) if used else {}
    for role in users:
        uow.traces.setdefault(role, [])

    lessons_of, blame_of = _by_role(lessons), _by_role(relied_on) if uow.blamed else {}
    for role in uow.traces:
        concerned = role in lessons_of or role in blame_of or role in users
        if concerned or role in checked_out_in:  # which only has to forget what it showed
            outcome = Outcome(
                user_id=ctx.owner,
                uow_id=uow.id,
                actor_id=actor_id,
                status=ended.status,
                toxic=uow.toxic,
                lessons=lessons_of.get(role, []),
                relied_on=blame_of.get(role, []),
                used=used if concerned else [],
                used_in=role_id or role,
                checked_out=role in checked_out_in,
            )
            ctx.send_to_role(role, outcome)


def _by_role(pairs: list[tuple[str, T]]) -> dict[str, list[T]]:
    found: dict[str, list[T]] = {}
    for role, one in pairs:
        found.setdefault(role, []).append(one)
    return found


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


def _lesson(actor_id: str, key: str, value: Any) -> Lesson:
    return Lesson(actor_id, memory_key(key), value, digest(value))


def _path_lessons(paths: Paths) -> list[tuple[str, Lesson]]:
    return [
        (role, _lesson(actor, uows.path_key(steps), {"steps": steps}))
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
        key = "when:" + "&".join(labels)
        for (role, actor), steps in paths.items():
            lessons.append((role, _lesson(actor, key, {"steps": steps})))
    for insight in event.insights or ():
        if to := insight.role_id or role_id:
            actor = insight.actor_id or event.actor
            lessons.append((to, _lesson(actor, insight.key, insight.value)))
    # One UOW teaches an actor's key once.
    return list({(to, one.actor_id, one.key): (to, one) for to, one in lessons}.values())


def _trace(lesson: Lesson) -> Trace:
    return Trace(lesson.actor_id, lesson.key, lesson.digest)


def _rule_trace(ctx: HandlerContext, use: RuleUse) -> Trace:
    return Trace(
        actor_id=ctx.owner, key=use.key, digest=digest({"action": use.action}), action=use.action
    )
