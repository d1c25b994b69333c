import random

import pytest

from habitus.memory.recall.evolve.cases import is_held_out
from habitus.memory.recall.records import Recall
from tests.support.recall_story import made_up_words

SAD, GLAD = {"emotion": "sadness"}, {"emotion": "joy"}


def held_out(number):
    return is_held_out(Recall(id="", number=number, time=0, query="", k=1, horizon=0))


async def share_found(story, lessons, **fields):
    hits = [needed in await story.found(query, **fields) for query, needed in lessons]
    return sum(hits) / len(hits)


async def test_a_user_whose_answers_follow_the_match_gets_the_next_turn(story):
    lessons = story.prompts_and_answers()
    await story.teach(lessons[:20])
    assert await share_found(story, lessons[20:], k=2) == 0
    assert (await story.evolve()).newVersion == 1
    assert await share_found(story, lessons[20:], k=2) == 1
    (bullet,) = story.bullets("next")
    assert bullet["bulletId"] in (await story.recall(lessons[25][0])).bullets
    assert (bullet["helpful"], bullet["harmful"]) == (20, 0)


async def test_feedback_against_the_named_speaker_teaches_the_opposite_of_a_boost(story):
    _, bob = story.two_speakers()
    await story.teach(bob[:20])
    await story.evolve()
    assert await share_found(story, bob[20:], k=1) == 1
    assert all(b["effect"]["weight"] < 0 for b in story.bullets("named_speaker"))


async def test_each_context_gets_the_strategy_that_its_own_feedback_supports(story):
    ann, bob = story.two_speakers(40)
    await story.teach(ann[:30], context=SAD)
    await story.teach(bob[:30], context=GLAD)
    await story.evolve()
    assert await share_found(story, ann[30:], k=1, context=SAD) == 1
    assert await share_found(story, bob[30:], k=1, context=GLAD) == 1


async def test_a_word_is_expanded_to_the_one_that_needed_memories_use(story):
    for word in made_up_words(60):
        story.say(word, word)
    about = [story.say(f"Rex {word}", word) for word in made_up_words(9, seed=3)]
    await story.teach([("how is my dog", needed) for needed in about[:8]])
    await story.evolve()
    assert about[8] in await story.found("the dog")
    assert await story.found("the cat") == []


async def test_a_memory_that_harms_when_sad_is_left_out_only_then(story):
    loss, _ = story.say("my father died in spring"), story.say("my father loved sailing", "d")
    for _ in range(4):
        story.feedback(await story.recall("father", context=SAD), harmful=[loss])
    await story.evolve()
    (mistake,) = story.playbook()["sections"]["common_mistakes"]
    assert (mistake["bulletId"], mistake["condition"]) == ("mistake-00001", "emotion=sadness")
    sad = await story.recall("father", context=SAD)
    assert (len(sad.memories), sad.bullets) == (1, ["mistake-00001"])
    assert loss in await story.found("father", context=GLAD)

    await story.teach([("father", loss)] * 30, context=SAD)
    await story.evolve()
    assert loss in await story.found("father", context=SAD)


@pytest.mark.parametrize("others_go_on", [True, False])
async def test_silence_after_one_memory_counts_only_against_the_users_habit(story, others_go_on):
    story.say("the divorce papers"), story.say("the garden party", "d")
    for _ in range(12):
        await story.recall("garden")
        if others_go_on:
            story.say("go on")
        await story.recall("divorce")
        story.later(hours=2)
    await story.evolve()
    assert bool(await story.found("divorce")) is not others_go_on
    assert await story.found("garden")


async def test_what_fits_the_lessons_but_fails_the_held_out_recalls_is_not_adopted(story):
    ann, bob = story.two_speakers()
    await story.teach([(ann if held_out(n) else bob)[n] for n in range(30)])
    reply = await story.evolve()
    assert (reply.status, reply.newVersion, story.bullets()) == ("completed", 0, [])


@pytest.mark.parametrize("seed", range(3))
async def test_shuffled_feedback_teaches_nothing(story, seed):
    lessons = story.prompts_and_answers(40)
    queries, needed = zip(*lessons, strict=True)
    await story.teach(zip(queries, random.Random(seed).sample(needed, 40), strict=True))
    assert (await story.evolve()).newVersion == 0


async def test_the_same_feedback_is_learned_and_counted_once(story):
    await story.teach(story.prompts_and_answers(12))
    await story.evolve()
    learned = story.playbook()
    await story.evolve()
    assert learned["metadata"]["version"] == 1
    assert story.playbook() == learned


async def test_a_strategy_goes_when_later_feedback_turns_against_it(story):
    ann, bob = story.two_speakers()
    await story.teach(bob[:20])
    await story.evolve()
    earlier = {bullet["bulletId"] for bullet in story.bullets()}
    story.later(days=80)
    await story.teach(ann[:25])
    assert (await story.evolve()).operations.removed >= 1
    assert await share_found(story, ann[25:], k=1) == 1
    assert earlier - {bullet["bulletId"] for bullet in story.bullets()}


async def test_only_recalls_in_the_date_range_count(story):
    await story.teach(story.prompts_and_answers(12))
    assert (await story.evolve(dateRange={"end": "2026-03-01"})).newVersion == 0
    day = {"start": "2026-03-02", "end": "2026-03-02"}
    assert (await story.evolve(dateRange=day)).newVersion == 1


async def test_a_second_run_within_twenty_hours_is_skipped_unless_forced(story):
    story.say("hello")
    assert (await story.evolve(force=False)).status == "completed"
    story.later(hours=19)
    assert (await story.evolve(force=False)).status == "skipped"
    assert (await story.evolve(force=True)).status == "completed"
    story.later(hours=20)
    assert (await story.evolve(force=False)).status == "completed"
