"""Each memory is embedded once, and found by its stored vector."""

import asyncio
import sys
from base64 import b64encode

import numpy as np
import pytest

from habitus.memory.recall import geometry, sums, vectors
from habitus.memory.recall.conversations import fingerprint
from habitus.memory.recall.vectors import CELLS, SPACES, VECTORS
from habitus.service.nightly.recall import Recaller
from habitus.service.nightly.vectors import drop_others, embed_new
from tests.support import history
from tests.support.history import WordVectors


@pytest.fixture
def models(story, monkeypatch):
    models = {name: WordVectors(name, 64) for name in ("old", "new")}
    monkeypatch.setattr("habitus.service.nightly.embeddings.load", models.get)
    monkeypatch.setattr(vectors, "_LEAF", 8)  # so that a short history has a tall tree
    monkeypatch.setattr(vectors, "_BRANCH", 4)
    story.settings.embedding_model = "old"
    for turn in history.turns(150):
        story.say(turn["text"], turn["conversation_id"])
    return models


def stored(story, table, model="old"):
    return story.read(lambda reader: reader.view("ada").scan(table, model))


async def test_a_new_process_embeds_only_the_query_and_the_new_turns(story, models):
    await story.recall("anything")
    story.recaller, models["old"].texts = Recaller(story.settings), 0
    zebra = story.say("zebra")
    assert await story.found("zebra", k=1) == [zebra]
    assert models["old"].texts < 10 and len(stored(story, VECTORS)) == 151


async def test_a_few_leaves_of_the_tree_hold_the_nearest_vector(story, models):
    await story.recall("anything")
    leaves = [cell for cell in stored(story, CELLS) if not cell.height]
    assert sorted(place for leaf in leaves for place in leaf.members) == list(range(150))

    def is_found(reader, vector):
        view = reader.view("ada")
        near = vectors.nearest_leaves(view, view.get(SPACES, "old"), vector.values, 4, 4)
        return any(vector.place in leaf.members for leaf in near)

    found = story.read(lambda reader: [is_found(reader, one) for one in stored(story, VECTORS)])
    assert len(leaves) > 20 and np.mean(found) > 0.8


async def test_a_merge_drops_its_vectors_and_gets_a_new_one(story, models):
    await story.recall("anything")
    gone = story.memories()[:140]
    merge = {"places": list(range(140)), "digest": fingerprint(gone), "text": "zebra"}
    story.send("memories-compressed", merges=[merge])
    assert [one.place for one in stored(story, VECTORS)] == list(range(140, 150))
    assert await story.found("zebra", k=1) == [gone[0].id]
    left = stored(story, VECTORS)
    assert left[0].values == geometry.quantised(models["old"](["zebra"])).tobytes()
    members = [place for cell in stored(story, CELLS) if not cell.height for place in cell.members]
    assert sorted(members) == [0, *range(140, 150)]
    (space,) = stored(story, SPACES, "")
    assert space.total == geometry.points_of(b"".join(v.values for v in left), 64).sum(0).tolist()


async def test_another_models_vectors_replace_the_first_ones(story, models):
    await story.recall("anything")
    await drop_others(story.user, await embed_new(story.user, "new", asyncio.to_thread, 0), 0)
    assert stored(story, VECTORS) == stored(story, CELLS) == []
    assert len(stored(story, VECTORS, "new")) == 150
    assert [space.model for space in stored(story, SPACES, "")] == ["new"]


def test_a_vector_of_another_size_is_refused_and_one_of_an_older_text_passed_over(story):
    story.say("tea")
    page = {"model": "old", "dimensions": 3, "through": 1}
    vector = {"place": 0, "digest": "of another text", "vector": "fwAA"}
    story.send("memories-embedded", vectors=[vector], **page)
    assert stored(story, VECTORS) == [] and stored(story, SPACES, "")[0].stale == [0]
    short = vector | {"vector": "fw=="}
    caused = story.send("memories-embedded", vectors=[short], refusable=True, **page)
    assert "3 dimensions" in caused.refusal["detail"]


@pytest.mark.parametrize("dimensions", [1, 13, 64])
@pytest.mark.parametrize("are_codes", [False, True])
def test_a_centre_is_the_rounded_mean_of_the_points(dimensions, are_codes):
    dice = np.random.default_rng(dimensions)
    for count in (1, 2, 6, 129):
        rows = [row.tobytes() for row in dice.integers(-128, 128, (count, dimensions), np.int8)]
        marks = b"".join(map(geometry.code_of, rows) if are_codes else rows)
        mean = geometry.points_of(marks, dimensions, are_codes=are_codes).mean(axis=0)
        centre = sums.centre_of(marks, dimensions, are_codes=are_codes)
        assert centre == np.rint(mean).astype(np.int8).tobytes()


async def test_without_numpy_vectors_are_taken_out_and_a_new_one_is_refused(
    story, models, monkeypatch
):
    await story.recall("anything")
    monkeypatch.setitem(sys.modules, "numpy", None)
    monkeypatch.delitem(sys.modules, geometry.__name__)
    monkeypatch.delattr("habitus.memory.recall.geometry")
    merge = {"places": list(range(20)), "digest": fingerprint(story.memories()[:20]), "text": "tea"}
    story.send("memories-compressed", merges=[merge])
    story.send("vectors-dropped", model="old")
    story.say("zebra")
    assert [one.place for one in stored(story, VECTORS)] == list(range(20, 50))

    before = stored(story, SPACES, ""), stored(story, CELLS)
    digest = vectors.text_digest(story.memories()[0])
    vector = {"place": 0, "digest": digest, "vector": b64encode(bytes(64)).decode()}
    page = {"model": "old", "dimensions": 64, "through": 50, "vectors": [vector]}
    event = story.events[-1] | {"id": "embedded", "type": "memories-embedded"} | page
    (letter,) = story.simulator.send(event)
    assert "habitus-client[recall]" in letter["detail"]
    assert (stored(story, SPACES, ""), stored(story, CELLS)) == before
