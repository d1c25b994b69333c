import pytest

from habitus.memory.recall import queries
from habitus.memory.recall.versions import tokens
from tests.support.recall_story import RecallStory, made_up_words


def advice(text, **fields):
    return {"text": text, **fields}


def ids(story):
    return [bullet["bulletId"] for bullet in story.bullets()]


async def test_three_hundred_proposals_leave_the_playbook_within_its_budget(story):
    await story.teach(story.prompts_and_answers(12))
    await story.evolve(*(advice(f"Mention {word} early") for word in made_up_words(300)))
    cost = tokens(story.read(lambda reader: queries.bullets_of(reader, "ada", 1)))
    assert 950 < cost <= 1000
    assert story.bullets("next")


async def test_a_proven_bullet_takes_the_room_of_advice():
    story = RecallStory(playbook_tokens=100)
    lessons = story.prompts_and_answers(12)
    await story.evolve(*(advice(f"Mention {word} early") for word in made_up_words(20)))
    await story.teach(lessons)
    assert (await story.evolve()).operations.removed >= 1
    assert story.bullets("next")


@pytest.mark.parametrize(
    ("other", "bullets"),
    [
        ("prioritise the recent entries about work when user is stressed.", 1),
        ("Prefer very recent memories about work when the user is stressed", 1),
        ("Never prefer recent memories about work when the user is stressed", 2),
        ("Don't prefer recent memories about work when the user is stressed", 2),
        ("Avoid recent memories about work when the user is stressed", 2),
        ("Prefer old memories about work when the user is stressed", 2),
        ("Prefer recent memories about work when the user is unstressed", 2),
    ],
)
async def test_near_duplicates_merge_and_opposites_never_do(story, other, bullets):
    story.say("hello")
    await story.evolve(advice("Prefer recent memories about work when the user is stressed"))
    await story.evolve(advice(other))
    assert len(story.bullets()) == bullets


async def test_advice_says_so_and_reaches_the_recalls_that_its_condition_names(story):
    story.say("hello")
    await story.evolve(advice("Be gentle", condition="emotion=Sadness"))
    assert [(b["advice"], b["effect"]) for b in story.bullets()] == [(True, None)]
    assert (await story.recall("hello", context={"emotion": "sadness"})).advice == ["Be gentle"]
    assert (await story.recall("hello")).advice is None


async def test_advice_goes_once_its_recalls_keep_going_badly(story):
    story.say("hello")
    await story.evolve(advice("Be blunt"))
    for _ in range(3):
        story.feedback(await story.recall("hello"), outcome="harmful")
    assert (await story.evolve()).operations.removed == 1


async def test_a_proposed_effect_enters_only_if_feedback_bears_it_out(story):
    words = made_up_words(100)
    said = [story.say(word) for word in words]
    await story.teach([(words[n], said[n + 7]) for n in range(0, 90, 6)])
    effects = [{"kind": "widen", "target": side, "value": 7} for side in ("next", "previous")]
    effects.append({"kind": "filter", "target": "role", "value": "user"})
    await story.evolve(*(advice("try it", effect=effect) for effect in effects))
    proposed = [b["effect"] for b in story.bullets() if b["origin"] == "user"]
    assert [(effect["target"], effect["value"]) for effect in proposed] == [("next", "7")]


async def test_rollback_is_a_new_version_and_ids_are_never_used_again(story):
    story.say("hello")
    await story.evolve(advice("Be brief"))
    await story.evolve(advice("Use metric units"))
    assert story.send("playbook-rolled-back", version=1).one("playbook-changed")["version"] == 3
    assert story.playbook()["sections"] == story.playbook(1)["sections"]
    diff = story.read(lambda reader: queries.diff(reader, "ada", None, None))
    assert [(c["op"], c["bulletId"]) for c in diff["changes"]] == [("REMOVE", "ret-00002")]
    await story.evolve(advice("Ask before guessing"))
    story.send("bullet-deleted", bullet_id="ret-00001")
    assert ids(story) == ["ret-00003"]


async def test_only_the_latest_versions_are_kept():
    story = RecallStory(playbook_versions_kept=2)
    story.say("hello")
    for word in made_up_words(4):
        await story.evolve(advice(word))
    history = story.read(lambda reader: queries.history(reader, "ada", 10, 0))
    assert [version["version"] for version in history["items"]] == [4, 3]
    refused = story.send("playbook-rolled-back", version=2, refusable=True)
    assert refused.refusal["reason"] == "not_found"


@pytest.mark.parametrize(
    ("base", "op", "count", "reason"),
    [(1, "ADD", 1, "invalid_event"), (0, "ADD", 300, "too_large"), (0, "UPDATE", 1, "not_found")],
)
def test_the_core_refuses_a_stale_oversized_or_dangling_result(story, base, op, count, reason):
    story.say("hello")
    operations = [{"op": op, "bullet": {"section": "common_mistakes", "words": "x"}}] * count
    caused = story.send(
        "playbook-evolved", base_version=base, operations=operations, refusable=True
    )
    assert (caused.refusal["reason"], ids(story)) == (reason, [])
