"""Recall by meaning, with a real model that is loaded by name."""

import pytest

from habitus.schemas.errors import HabitusError
from habitus.service.nightly import embeddings
from tests.support.recall_story import RecallStory


async def test_a_turn_that_shares_no_word_with_the_query_is_found_by_its_meaning():
    story = RecallStory()
    story.settings.embedding_model = "Xenova/all-MiniLM-L6-v2"
    puppy = story.say("My puppy is sick")
    story.say("The tax return is due"), story.say("We flew to Lisbon")
    assert await story.found("ill dog", k=1) == [puppy]
    later = story.say("The violin needs new strings")
    assert await story.found("musical instrument", k=1) == [later]


def test_a_folder_that_holds_no_model_is_named_with_what_it_lacks(tmp_path):
    with pytest.raises(HabitusError, match=r"lacks tokenizer\.json and onnx/model\.onnx"):
        embeddings.load(str(tmp_path))
