"""What an approver reads hides no character."""

import pytest

from habitus.api.console.legible import legible, mixed_alphabets


@pytest.mark.parametrize(
    "code", [0, 9, 13, 0x1B, 0x85, 0xA0, 0xAD, 0x61C, 0x200D, 0x2028, 0x2066, 0xFE0F, 0xE0041]
)
def test_a_character_that_is_not_seen_is_named_in_its_place(code):
    html = legible(f"a{chr(code)}<b>")
    assert chr(code) not in html and f">U+{code:04X}</mark>&lt;b&gt;" in html


@pytest.mark.parametrize("text", ["Müller, Søn", "株式会社", "שלום", "two\n\nparagraphs"])
def test_ordinary_text_is_left_alone(text):
    assert legible(text).striptags() == " ".join(text.split()) and not mixed_alphabets(text)


def test_line_breaks_cannot_push_the_rest_out_of_sight():
    assert "\n" not in legible("Acme" + "\r\n" * 500 + "and another")


def test_a_comment_keeps_its_emoji_and_not_its_overrides():
    family = "\U0001f469\u200d\U0001f467"
    html = legible(f"{family}\u202e", prose=True)
    assert family in html and "U+202E" in html


def test_alphabets_may_differ_between_words_and_not_within_one():
    assert mixed_alphabets("\u041e\u041e\u041e Acme") == []
    assert mixed_alphabets("Ltd Paypa\u0399") == ["Greek", "Latin"]
