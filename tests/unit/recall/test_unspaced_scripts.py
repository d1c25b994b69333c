"""Recall in scripts that put no spaces between words."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from habitus.memory.recall.bullets import compose, parse
from habitus.memory.recall.corpus import Corpus
from habitus.memory.recall.evolve.curation import as_bullet, says_the_same
from habitus.memory.recall.records import Memory
from habitus.memory.recall.search import Search, rank
from habitus.schemas.recall import Effect, Proposal

OTHERS = ["The train was late", "天气不错", "おはよう", "안녕"]


def search(query, texts, speaker=None, horizon=None):
    memories = [
        Memory(id=text, place=n, conversation_id="c", role="user", text=text, time=0)
        for n, text in enumerate(texts)
    ]
    memories[0].speaker = speaker
    return Search(Corpus(memories), query, {}, 0, horizon or len(texts))


def found(query, *texts, bullets=()):
    texts = [*texts, *OTHERS]
    return [texts[row] for row in rank(search(query, texts), bullets, 10).rows]


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("猫", "猫很可爱"),
        ("猫", "我的猫很可爱"),
        ("猫", "我有一只猫。"),
        ("猫", "うちの猫は白い"),
        ("𠮷", "昨日𠮷野家で食べた"),
        ("𩸽", "焼いた𩸽を食べた"),
        ("々", "人々が来た"),
        ("葛", "東京の葛\U000e0100飾区"),
        ("ガ", "ｶﾞｽが出ない"),
        ("ﾈ", "白いネコ"),
        ("집", "우리집에서 만나요"),
        ("ㅋ", "좋아ㅋㅋㅋ"),
        ("ม", "ฉันรักแมว"),
        ("ແມວ", "ຂ້ອຍມັກແມວຫຼາຍ"),
        ("ឆ្មា", "ខ្ញុំស្រឡាញ់ឆ្មាណាស់"),
        ("ကြောင်", "ငါကြောင်ချစ်တယ်"),
        ("月", "3月に行く"),
        ("恤", "这件T恤很贵"),
        ("iphone", "新しいiPhoneを買った"),
        ("my 猫?", "我的猫很可爱"),
        ("猫は", "白い猫がいる"),
        ("我的猫呢", "那只猫很可爱"),
        ("집이", "집에서 쉬어요"),
    ],
)
def test_a_short_word_is_found_wherever_it_stands(query, text):
    assert found(query, text) == [text]


@given(st.text("猫犬𠮷のはネ집을แมວຫឆ្ကြ3x 。", min_size=1, max_size=12))
def test_each_character_of_a_turn_finds_it(text):
    for character in set(text) - set("3x 。"):
        assert search(character, [text]).relevance[0] == 1


@pytest.mark.parametrize(
    ("query", "phrase", "parts"),
    [
        ("東京都", "来月から仕事の都合で東京都の西のほうに住むことになりました", "東京、京都"),
        ("3月", "私たちは来年の3月に引っ越すことにしました", "月が3つ"),
        ("图书馆", "我昨天下午在学校旁边的图书馆看了很久", "图书和书馆"),
        ("집에", "오늘은 일이 많아서 늦게 집에 갑니다", "집"),
        ("집", "오늘은 일이 많아서 늦게 집에 갑니다", "편집"),
        ("ឆ្មាស", "ខ្ញុំស្រឡាញ់ឆ្មា\u200bសណាស់", "ឆ្មា មាស"),
    ],
)
def test_the_whole_phrase_in_a_long_turn_goes_before_its_parts(query, phrase, parts):
    assert found(query, phrase, parts) == [phrase, parts]


def test_a_word_of_two_characters_is_not_found_by_one_of_them():
    assert found("绿茶", "我喜欢红茶") == []
    assert found("我爱绿茶", "绿茶好喝", "喜欢红茶") == ["绿茶好喝"]


async def test_a_turn_that_comes_after_the_first_search_is_found(story):
    assert await story.found("猫") == []
    first = story.say("猫很可爱")
    assert await story.found("猫") == [first]
    second = story.say("我有只猫")
    assert await story.found("猫") == [second, first]


def test_a_recall_that_is_played_again_is_not_changed_by_later_turns():
    assert search("我的猫呢", ["猫很可爱", "我的猫呢"], horizon=1).relevance.tolist() == [1, 0]


def test_conditions_and_speakers_of_one_character_are_met_inside_a_query():
    asked = search("李说猫怎么了", ["你好"], speaker="李")
    assert asked.holds(parse("query contains '猫' AND query names a speaker"))
    assert not asked.holds(parse("query contains '犬'"))


@pytest.mark.parametrize(
    ("term", "origin", "left"),
    [
        ("好", "feedback", ["茶很好喝"]),
        ("好", "user", []),
        ("好喝", "feedback", ["茶, 好"]),
    ],
)
def test_a_learned_filter_hides_no_more_than_it_was_learned_of(term, origin, left):
    bullet = compose((), Effect(kind="filter", target="term", value=term))
    bullets = [bullet.model_copy(update={"origin": origin})]
    assert found("茶", "茶, 好", "茶很好喝", bullets=bullets) == left


@pytest.mark.parametrize(
    ("term", "hidden", "left"),
    [("ម", "tea ឆ្មា", "tea មក"), ("𠮷", "tea 𠮷野家", "tea 野家")],
)
def test_a_stored_filter_on_a_piece_of_a_word_still_hides_it(term, hidden, left):
    bullets = [compose((), Effect(kind="filter", target="term", value=term))]
    assert found("tea", hidden, left, bullets=bullets) == [left]


def test_advice_is_not_merged_with_its_denial():
    do, do_not = (
        as_bullet(Proposal(text=text), "user") for text in ("要提到他的前任", "不要提到他的前任")
    )
    assert says_the_same(do, do)
    assert not says_the_same(do, do_not)
