import pytest
from hypothesis import given
from hypothesis import strategies as st

from habitus.memory.recall.bullets import parse, render
from habitus.memory.recall.corpus import Corpus
from habitus.memory.recall.periods import named_period
from habitus.memory.recall.records import RECALLS, SLOTS, Memory
from habitus.memory.recall.search import Search
from habitus.schemas.times import format_time, parse_time
from tests.support.recall_story import RecallStory


def logged(story):
    return story.read(lambda reader: reader.view("ada").scan(RECALLS))


async def test_only_matching_turns_are_recalled_and_the_best_comes_first(story):
    both = story.say("We painted the kitchen")
    one = story.say("Painting calms me")
    story.say("The train was late")
    assert await story.found("who paints kitchens?") == [both, one]
    assert await story.found("who paints kitchens?", k=1) == [both]


@pytest.mark.parametrize(
    ("text", "query"),
    [("Un café à Zürich", "ZURICH cafe"), ("我喜欢喝绿茶", "绿茶"), ("मुझे चाय पसंद है", "चाय")],
)
async def test_accents_case_and_other_scripts_are_searchable(story, text, query):
    story.say("something else")
    wanted = story.say(text)
    assert await story.found(query) == [wanted]


@given(st.text())
def test_no_query_is_read_as_search_syntax(query):
    memory = Memory(id="m", place=0, conversation_id="c", role="user", text=query + " tea", time=0)
    assert Search(Corpus([memory]), f'{query} " NEAR( * tea', {}, 0, 1).relevance[0] == 1


async def test_a_user_with_no_turns_gets_an_empty_answer_that_takes_feedback(story):
    reply = await story.recall("anything")
    assert (reply.memories, reply.bullets, reply.playbook_version) == ([], [], 0)
    story.feedback(reply, outcome="ABANDONED")
    assert logged(story)[0].outcome == "abandoned"


async def test_feedback_adds_up_and_drops_ids_that_name_no_memory(story):
    tea, milk = story.say("tea"), story.say("milk")
    reply = await story.recall("tea")
    story.feedback(reply, used=[tea, milk, "nothing"])
    story.feedback(reply, harmful=[milk])
    assert [(r.used, r.harmful) for r in logged(story)] == [([tea], [milk])]


def test_feedback_on_an_unknown_recall_is_a_dead_letter(story):
    caused = story.send("recall-feedback", recall_id="nope", used=[], refusable=True)
    assert caused.refusal["reason"] == "not_found"


async def test_a_conversation_goes_on_only_if_the_person_speaks_again_in_time(story):
    await story.recall("first")
    story.say("go on")
    await story.recall("second")
    story.say("anything else?", role="assistant")
    story.later(hours=1)
    story.say("good morning")
    assert {r.query: r.went_on for r in logged(story)} == {"first": True, "second": False}


async def test_the_recall_log_is_bounded_in_size_and_in_age():
    story = RecallStory(recall_log_size=10)
    for n in range(25):
        await story.recall(str(n))
    assert sorted(recall.number for recall in logged(story)) == list(range(15, 25))
    story.later(days=91)
    story.tick()
    assert logged(story) == story.read(lambda reader: reader.rows(SLOTS)) == []


@pytest.mark.parametrize(
    ("query", "start"),
    [
        ("on 8 May, 2023", "2023-05-08"),
        ("on May 8th 2023", "2023-05-08"),
        ("in December", "2025-12-01"),
        ("during 2022", "2022-01-01"),
        ("on 2024-02-29", "2024-02-29"),
        ("may I ask", None),
        ("on 31 February 2023", None),
    ],
)
def test_the_period_that_a_query_names(query, start):
    period = named_period(query, parse_time("2026-03-02T10:00:00Z"))
    assert (period and format_time(period[0])[:10]) == start


@pytest.mark.parametrize(
    "text",
    [
        "always",
        "emotion=sadness AND mode=support",
        "query contains 'brother' OR 'family' OR 'rock and roll'",
        "mood='a bit low' OR mood=sad AND query names a speaker",
    ],
)
def test_a_condition_reads_back_as_it_was_written(text):
    assert render(parse(text)) == text


@pytest.mark.parametrize("text", ["the user seems tired", "a=1 OR b=2", "a!=1", "NOT a=1", "sad"])
def test_a_condition_outside_the_grammar_is_not_guessed_at(text):
    assert parse(text) is None
