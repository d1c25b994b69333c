"""Every change to a playbook: checked, given ids, and kept as a new version."""

from collections import Counter
from collections.abc import Iterable, Sequence

from habitus.memory.kernel.context import HandlerContext, View
from habitus.memory.recall.conversations import slot_key
from habitus.memory.recall.records import (
    LAST_RUN,
    PROFILES,
    RECALLS,
    SLOTS,
    VERSIONS,
    Profile,
    Run,
    Version,
    ordinal,
)
from habitus.schemas.errors import Refusal
from habitus.schemas.recall import (
    Bullet,
    BulletDeleted,
    Evidence,
    Operation,
    PlaybookChanged,
    PlaybookEvolved,
    PlaybookRolledBack,
)

_PREFIXES = {
    "retrieval_strategies": "ret",
    "context_engineering_rules": "ctx",
    "common_mistakes": "mistake",
}
_TOKENS_AROUND_A_BULLET = 8


def tokens(bullets: Iterable[Bullet]) -> int:
    """What bullets cost in a prompt, at four bytes a token."""
    texts = (f"{bullet.condition}{bullet.words}{bullet.correction or ''}" for bullet in bullets)
    return sum(_TOKENS_AROUND_A_BULLET + (len(text.encode()) + 3) // 4 for text in texts)


def bullets_at(view: View, version: int) -> list[Bullet] | None:
    """Version 0 is the empty playbook. None if there is no such version, or not any more."""
    if version == 0:
        return []
    stored = view.get(VERSIONS, ordinal(version))
    return None if stored is None else [Bullet.model_validate(b) for b in stored.bullets]


def difference(before: Sequence[Bullet], after: Sequence[Bullet]) -> list[Operation]:
    old, kept = {bullet.id: bullet for bullet in before}, {bullet.id for bullet in after}
    return [Operation(op="REMOVE", bullet=b) for b in before if b.id not in kept] + [
        Operation(op="UPDATE" if bullet.id in old else "ADD", bullet=bullet)
        for bullet in after
        if old.get(bullet.id) != bullet
    ]


def _tally(operations: Iterable[Operation]) -> dict[str, int]:
    counts = Counter(operation.op for operation in operations)
    return {"added": counts["ADD"], "updated": counts["UPDATE"], "removed": counts["REMOVE"]}


def adopt(ctx: HandlerContext, event: PlaybookEvolved) -> None:
    profile, evidence = _profile(ctx), event.evidence
    if not event.failed:
        if event.base_version != profile.version:
            fault = f"the playbook has moved on to version {profile.version}"
            raise Refusal("invalid_event", f"base_version: {fault}")
        _publish(ctx, profile, _carry_out(ctx, profile, event.operations), "evolved", evidence)
        _mark_reflected(ctx, event.reflected)
        profile.evolved_at, profile.signals_evolved = ctx.time, event.signals
    status = "failed" if event.failed else "completed"
    run = Run(time=ctx.time, status=status, version=profile.version, evidence=evidence.model_dump())
    ctx.put(LAST_RUN, run)


def roll_back(ctx: HandlerContext, event: PlaybookRolledBack) -> None:
    profile, bullets = _profile(ctx), bullets_at(ctx, event.version)
    if bullets is None:
        raise Refusal("not_found", f"version: the playbook has no version {event.version}")
    evidence = Evidence(note=f"The bullets of version {event.version}.")
    _publish(ctx, profile, bullets, "rolled_back", evidence)


def delete_bullet(ctx: HandlerContext, event: BulletDeleted) -> None:
    profile = _profile(ctx)
    before = bullets_at(ctx, profile.version) or []
    after = [bullet for bullet in before if bullet.id != event.bullet_id]
    if len(after) == len(before):
        raise Refusal("not_found", "bullet_id: the playbook has no such bullet")
    _publish(ctx, profile, after, "edited", Evidence(note=f"{event.bullet_id} was deleted."))


def _profile(ctx: HandlerContext) -> Profile:
    profile = ctx.edit(PROFILES)
    if profile is None:
        raise Refusal("not_found", "user_id: this user has no conversations")
    return profile


def _carry_out(ctx: HandlerContext, profile: Profile, operations: list[Operation]) -> list[Bullet]:
    bullets = {bullet.id: bullet for bullet in bullets_at(ctx, profile.version) or []}
    for place, operation in enumerate(operations):
        bullet = operation.bullet
        if operation.op == "ADD":
            prefix = _PREFIXES[bullet.section]
            number = profile.bullets_issued[prefix] = profile.bullets_issued.get(prefix, 0) + 1
            bullet = bullet.model_copy(update={"id": f"{prefix}-{number:05}"})
        elif bullet.id not in bullets or bullets[bullet.id].section != bullet.section:
            raise Refusal("not_found", f"operations.{place}: the section has no such bullet")
        if operation.op == "REMOVE":
            del bullets[bullet.id]
        else:
            bullets[bullet.id] = bullet
    return list(bullets.values())


def _publish(
    ctx: HandlerContext, profile: Profile, bullets: list[Bullet], change: str, evidence: Evidence
) -> None:
    operations = difference(bullets_at(ctx, profile.version) or [], bullets)
    if not operations:
        return
    if (cost := tokens(bullets)) > ctx.policy.playbook_tokens:
        fault = f"would take {cost} tokens; the budget is {ctx.policy.playbook_tokens}"
        raise Refusal("too_large", f"the playbook {fault}")
    profile.version += 1
    version = Version(
        number=profile.version,
        time=ctx.time,
        change=change,
        bullets=[bullet.model_dump(mode="json") for bullet in bullets],
        evidence=evidence.model_dump(),
    )
    ctx.put(VERSIONS, version, ordinal(version.number))
    ctx.delete(VERSIONS, ordinal(version.number - ctx.policy.playbook_versions_kept))
    ctx.emit(
        PlaybookChanged,
        user_id=ctx.owner,
        change=change,
        version=version.number,
        operations=_tally(operations),
    )


def _mark_reflected(ctx: HandlerContext, numbers: list[int]) -> None:
    slots = ctx.get_many(SLOTS, ((slot_key(ctx.policy, number), "") for number in numbers))
    wanted = set(numbers)
    for found in ctx.get_many(RECALLS, ((slot.recall_id, "") for slot in slots)):
        if found.number in wanted and (recall := ctx.edit(RECALLS, found.id)):
            recall.reflected = True
