"""Remembering turns, and logging recalls with what came of them."""

from habitus.memory.kernel.turn import Turn
from habitus.memory.playbooks.records import (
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
from habitus.schemas.conversations import ConversationTurn, RecallFeedback, RecallServed
from habitus.schemas.errors import Refusal
from habitus.schemas.ids import derive
from habitus.schemas.policy import Policy
from habitus.schemas.times import SECOND

MACHINE_ROLES = frozenset({"assistant", "system", "developer", "tool", "function", "ai", "model"})
_MOST_AWAITING = 20


def pause(policy: Policy) -> int:
    """The silence after which a conversation counts as abandoned."""
    return round(policy.conversation_pause_minutes * 60 * SECOND)


def remember(turn: Turn, event: ConversationTurn) -> None:
    if turn.get(PLACES, event.id) is not None:
        return
    profile = _profile(turn)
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
    turn.put(MEMORIES, memory, ordinal(memory.place))
    turn.put(PLACES, Place(place=memory.place), event.id)
    profile.turns += 1
    profile.latest_turn = max(event.time, profile.latest_turn or event.time)
    if event.role not in MACHINE_ROLES:
        _note_that_it_went_on(turn, profile)


def log_recall(turn: Turn, event: RecallServed) -> None:
    profile, due = _profile(turn), turn.after_days(turn.policy.recall_log_days)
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
    if oldest := turn.get(SLOTS, slot_key(turn.policy, recall.number)):
        turn.delete(RECALLS, oldest.recall_id)
    turn.put(SLOTS, Slot(recall_id=event.id), slot_key(turn.policy, recall.number))
    turn.put(RECALLS, recall, event.id)
    profile.recalls += 1
    profile.signals += 1
    profile.awaiting.append(Awaiting(recall_id=event.id, stamp=turn.stamp))
    del profile.awaiting[:-_MOST_AWAITING]


def take_feedback(turn: Turn, event: RecallFeedback) -> None:
    """Later feedback adds to earlier. Ids that name no memory are left out."""
    recall = turn.edit(RECALLS, event.recall_id)
    if recall is None:
        raise Refusal("not_found", "recall_id: this user has no such recall, or it has expired")
    used, harmful = _mark(turn, event.used), _mark(turn, event.harmful)
    recall.harmful = _joined([i for i in recall.harmful if i not in used], harmful)
    recall.used = [i for i in _joined(recall.used, used) if i not in recall.harmful]
    recall.outcome = event.outcome or recall.outcome
    recall.reflected = False
    _profile(turn).signals += 1


def expire(turn: Turn, recall: Recall) -> None:
    turn.delete(RECALLS, recall.id)
    slot = turn.get(SLOTS, slot_key(turn.policy, recall.number))
    if slot is not None and slot.recall_id == recall.id:
        turn.delete(SLOTS, slot_key(turn.policy, recall.number))


def slot_key(policy: Policy, number: int) -> str:
    return ordinal(number % policy.recall_log_size)


def _profile(turn: Turn) -> Profile:
    return turn.edit(PROFILES) or turn.put(
        PROFILES, Profile(born=derive(turn.cause.id, str(turn.stamp)), since=turn.time)
    )


def _note_that_it_went_on(turn: Turn, profile: Profile) -> None:
    for waiting in profile.awaiting:
        in_time = turn.stamp - waiting.stamp <= pause(turn.policy)
        if in_time and (recall := turn.edit(RECALLS, waiting.recall_id)):
            recall.went_on = True
    profile.awaiting = []


def _mark(turn: Turn, memory_ids: list[str]) -> list[str]:
    known = []
    for memory_id in memory_ids:
        found = turn.get(PLACES, memory_id)
        if found and (memory := turn.edit(MEMORIES, ordinal(found.place))):
            memory.marked = True
            known.append(memory_id)
    return known


def _joined(earlier: list[str], later: list[str]) -> list[str]:
    return list(dict.fromkeys([*earlier, *later]))[-1000:]
