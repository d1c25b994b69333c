"""Remembering turns, logging recalls with what came of them, and merging old memories."""

from collections.abc import Iterable

from habitus.memory.kernel.context import HandlerContext
from habitus.memory.recall.backlog import index_latest
from habitus.memory.recall.index import index_more, reindex
from habitus.memory.recall.records import (
    MEMORIES,
    PLACES,
    PROFILES,
    RECALLS,
    SLOTS,
    Awaiting,
    Memory,
    Place,
    Profile,
    Recall,
    Slot,
    labels_of,
    ordinal,
)
from habitus.schemas.errors import Refusal
from habitus.schemas.ids import derive
from habitus.schemas.policy import Policy
from habitus.schemas.recall import (
    CompressionApplied,
    ConversationTurn,
    DailyDigest,
    DayDigested,
    MemoriesCompressed,
    Merge,
    RecallFeedback,
    RecallServed,
)
from habitus.schemas.times import SECOND

MACHINE_ROLES = frozenset({"assistant", "system", "developer", "tool", "function", "ai", "model"})
_MOST_AWAITING = 20


def pause(policy: Policy) -> int:
    """The silence after which a conversation counts as abandoned."""
    return round(policy.conversation_pause_minutes * 60 * SECOND)


def remember(ctx: HandlerContext, event: ConversationTurn) -> None:
    if ctx.get(PLACES, event.id) is not None:
        return
    profile = _profile(ctx)
    memory = Memory(
        id=event.id,
        place=profile.turns,
        conversation_id=event.conversation_id,
        role=event.role,
        text=event.text,
        time=event.time,
        speaker=event.speaker,
        labels=labels_of(event.context),
    )
    ctx.put(MEMORIES, memory, ordinal(memory.place))
    ctx.put(PLACES, Place(place=memory.place), event.id)
    profile.turns += 1
    index_latest(ctx, profile)
    profile.latest_turn = max(event.time, profile.latest_turn or event.time)
    if event.role not in MACHINE_ROLES:
        _note_that_it_went_on(ctx, profile)


def log_recall(ctx: HandlerContext, event: RecallServed) -> None:
    profile, due = _profile(ctx), ctx.after_days(ctx.policy.recall_log_days)
    recall = Recall(
        id=event.id,
        number=profile.recalls,
        time=event.time,
        query=event.query,
        k=event.k,
        horizon=event.horizon,
        labels=labels_of(event.context),
        served=event.served,
        bullets=event.bullets,
        due=due,
    )
    if oldest := ctx.get(SLOTS, slot_key(ctx.policy, recall.number)):
        ctx.delete(RECALLS, oldest.recall_id)
    ctx.put(SLOTS, Slot(recall_id=event.id), slot_key(ctx.policy, recall.number))
    ctx.put(RECALLS, recall, event.id)
    profile.recalls += 1
    profile.signals += 1
    profile.awaiting.append(Awaiting(recall_id=event.id, stamp=ctx.stamp))
    del profile.awaiting[:-_MOST_AWAITING]
    index_more(ctx, profile)  # a history that is in use catches up, even with no background task


def take_feedback(ctx: HandlerContext, event: RecallFeedback) -> None:
    """Later feedback adds to earlier. Ids that name no memory are left out."""
    recall = ctx.edit(RECALLS, event.recall_id)
    if recall is None:
        raise Refusal("not_found", "recall_id: this user has no such recall, or it has expired")
    used, harmful = _mark(ctx, event.used), _mark(ctx, event.harmful)
    recall.harmful = _joined([i for i in recall.harmful if i not in used], harmful)
    recall.used = [i for i in _joined(recall.used, used) if i not in recall.harmful]
    recall.outcome = event.outcome or recall.outcome
    recall.reflected = False
    _profile(ctx).signals += 1


def expire(ctx: HandlerContext, recall: Recall) -> None:
    ctx.delete(RECALLS, recall.id)
    slot = ctx.get(SLOTS, slot_key(ctx.policy, recall.number))
    if slot is not None and slot.recall_id == recall.id:
        ctx.delete(SLOTS, slot_key(ctx.policy, recall.number))


def slot_key(policy: Policy, number: int) -> str:
    return ordinal(number % policy.recall_log_size)


def _profile(ctx: HandlerContext) -> Profile:
    return ctx.edit(PROFILES) or ctx.put(
        PROFILES, Profile(born=derive(ctx.cause.id, str(ctx.stamp)), since=ctx.time)
    )


def _note_that_it_went_on(ctx: HandlerContext, profile: Profile) -> None:
    for waiting in profile.awaiting:
        in_time = ctx.stamp - waiting.stamp <= pause(ctx.policy)
        if in_time and (recall := ctx.edit(RECALLS, waiting.recall_id)):
            recall.went_on = True
    profile.awaiting = []


def _mark(ctx: HandlerContext, memory_ids: list[str]) -> list[str]:
    known = []
    for memory_id in memory_ids:
        found = ctx.get(PLACES, memory_id)
        if found and (memory := ctx.edit(MEMORIES, ordinal(found.place))):
            memory.marked = True
            known.append(memory_id)
    return known


def _joined(earlier: list[str], later: list[str]) -> list[str]:
    return list(dict.fromkeys([*earlier, *later]))[-1000:]


def publish_digest(ctx: HandlerContext, event: DayDigested) -> None:
    highlights = [highlight.model_dump() for highlight in event.highlights]
    ctx.emit(DailyDigest, user_id=ctx.owner, date=event.date, highlights=highlights)


def fingerprint(memories: Iterable[Memory]) -> str:
    return derive(*(part for m in memories for part in (m.id, m.text, str(len(m.sources)))))


def compress(ctx: HandlerContext, event: MemoriesCompressed) -> None:
    ctx.get_many(MEMORIES, ((ordinal(p), "") for merge in event.merges for p in merge.places))
    changed = [place for merge in event.merges for place in _merge(ctx, merge)]
    if changed and (profile := ctx.edit(PROFILES)):
        profile.rewrites += 1
        reindex(ctx, changed)
    ctx.emit(CompressionApplied, user_id=ctx.owner, compressed=len(changed))


def _merge(ctx: HandlerContext, merge: Merge) -> list[int]:
    """Returns the places that it changed."""
    memories = ctx.get_many(MEMORIES, ((ordinal(p), "") for p in dict.fromkeys(merge.places)))
    if fingerprint(memories) != merge.digest or any(memory.marked for memory in memories):
        return []
    kept = ctx.edit(MEMORIES, ordinal(merge.places[0]))
    if kept is None:
        return []
    in_order = sorted(memories, key=lambda memory: memory.place)
    kept.sources = [source for memory in in_order for source in memory.sources or [memory.id]]
    kept.text = merge.text
    for absorbed in memories[1:]:
        ctx.delete(MEMORIES, ordinal(absorbed.place))
        for source in absorbed.sources or [absorbed.id]:
            ctx.put(PLACES, Place(place=kept.place), source)
    return [memory.place for memory in memories]
