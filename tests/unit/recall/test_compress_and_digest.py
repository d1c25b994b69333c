import pytest

from habitus.memory.recall.compress import plan
from habitus.schemas.nightly import DigestRequest
from habitus.service.nightly.jobs import digest
from tests.support.recall_story import RecallStory, made_up_words


def texts(story):
    return [memory.text for memory in story.memories()]


async def test_repeats_merge_into_the_latest_which_lists_its_sources(story):
    said = [story.say(text, text) for text in ("I like green tea.", "I really like green tea!")]
    assert len(await story.found("tea")) == 2
    story.later(days=31)
    await story.compress()
    (memory,) = (await story.recall("tea")).memories
    assert (memory.id, memory.sources) == (said[1], said)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("I like tea", "I don't like tea"),
        ("We meet at 3", "We meet at 4"),
        ("Ann owes Bob", "Bob owes Ann"),
        ("It was -5 outside", "It was 5 outside"),
        ("It cost $20", "It cost €20"),
    ],
)
async def test_turns_that_only_look_alike_stay_apart(story, one, other):
    story.say(one, "a"), story.say(other, "b")
    story.later(days=31)
    assert (await story.compress()).compressedCount == 0
    assert texts(story) == [one, other]


async def test_a_conversation_loses_its_small_talk_and_keeps_its_facts(story):
    said = [
        story.say("Hi there! How are you?"),
        story.say("Thanks! Dr. Okafor moved my appointment to 14 March. That's great."),
        story.say("I am allergic to penicillin."),
    ]
    story.later(days=31)
    await story.compress()
    (memory,) = story.memories()
    assert (
        memory.text == "Dr. Okafor moved my appointment to 14 March. I am allergic to penicillin."
    )
    assert (memory.id, memory.sources) == (said[1], said)


@pytest.mark.parametrize("answer", ["Yes.", "Yes, I am.", "No, never.", "Slightly."])
@pytest.mark.parametrize("conversations", ["aa", "ab"])
async def test_a_short_answer_stays_beside_its_own_question(story, answer, conversations):
    questions = ["Are you allergic to nuts?", "Are you fond of jazz?"]
    for question, conversation in zip(questions, conversations, strict=True):
        story.say(question, conversation, role="assistant"), story.say(answer, conversation)
    story.later(days=31)
    await story.compress()
    assert texts(story) == [questions[0], answer, questions[1], answer]


async def test_what_was_said_months_apart_keeps_its_own_date(story):
    story.say("I moved to Oslo.", time="2025-01-10T10:00:00Z")
    story.say("Hello! I got a cat.", time="2025-06-10T10:00:00Z")
    story.say("It is called Tom.", time="2025-06-10T10:05:00Z")
    await story.compress()
    assert await highlights(story, date="2025-01-10") == ["I moved to Oslo."]
    assert await highlights(story, date="2025-06-10") == ["I got a cat. It is called Tom."]


async def test_used_and_recent_memories_are_kept_and_a_dry_run_counts_the_same(story):
    used = story.say("Hello! My locker is 12.")
    story.say("Hello! My desk is 7."), story.say("Wow. My floor is 3.")
    await story.teach([("locker", used)])
    story.later(days=31)
    story.say("Hello! My bus is 9.")
    before, dry = story.memories(), await story.compress(dry_run=True)
    assert story.memories() == before
    real = await story.compress()
    assert (dry.compressedCount, dry.retainedCount) == (2, 2)
    assert (real.compressedCount, real.retainedCount) == (2, 2)
    assert texts(story) == [before[0].text, "My desk is 7. My floor is 3.", before[3].text]
    assert (await story.compress()).compressedCount == 0


async def test_a_merge_is_dropped_if_feedback_named_its_memory_meanwhile(story):
    first, _ = story.say("green tea", "a"), story.say("green tea", "b")
    merges = [merge.model_dump() for merge in plan(story.memories(), story.time + 1, 400)]
    await story.teach([("tea", first)])
    applied = story.send("memories-compressed", merges=merges).one("compression-applied")
    assert (len(merges), applied["compressed"], len(texts(story))) == (1, 0, 2)


async def test_feedback_may_name_a_turn_that_was_merged_away(story):
    first, _ = story.say("green tea", "a"), story.say("green tea", "b")
    await story.compress(days=0), story.later(days=1), await story.compress(days=0)
    await story.teach([("tea", first)])
    assert [memory.marked for memory in story.memories()] == [True]


async def test_a_large_result_is_split_into_events_that_fit():
    story = RecallStory(max_event_bytes=2000)
    for word in made_up_words(60):
        story.say(f"Hello! My word is {word}.", word)
    story.later(days=31)
    assert (await story.compress()).compressedCount == 60
    assert sum(event["type"] == "memories-compressed" for event in story.events) > 1


async def highlights(story, **fields):
    reply = await digest(story.user, DigestRequest(**fields), story.time)
    return [highlight.text for highlight in reply.highlights]


async def test_the_digest_passes_over_small_talk_and_repeats(story):
    news = ["My sister had twins", "I quit my job at the bank"]
    for text in ("hi", news[0], "ok thanks", news[1], news[0], "bye"):
        story.say(text)
    assert await highlights(story) == news


async def test_a_day_is_the_users_own_even_when_it_has_25_hours(story):
    story.say("early swim", time="2026-10-24T22:00:00Z")
    story.say("late supper", time="2026-10-25T22:59:59Z")
    story.say("next morning", time="2026-10-25T23:00:00Z")
    in_berlin = await highlights(story, date="2026-10-25", timezone="Europe/Berlin")
    assert in_berlin == ["early swim", "late supper"]
    assert await highlights(story, date="2026-10-25") == ["late supper", "next morning"]
    assert await highlights(story, date="2026-10-23") == []
