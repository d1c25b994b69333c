"""The stored index answers as a search of every turn does, for work that does not grow."""

import random
from collections import Counter

import orjson
import pytest

from habitus.engine.simulator import Simulator
from habitus.memory.recall import postings
from habitus.memory.recall.conversations import fingerprint
from habitus.memory.recall.corpus import Corpus
from habitus.memory.recall.index import ENTRIES
from habitus.memory.recall.queries import profile_of
from habitus.memory.recall.search import Search, rank
from habitus.schemas.nightly import RecallRequest
from habitus.schemas.nightly_settings import NightlySettings
from habitus.service.nightly.backfill import index_history
from habitus.service.nightly.recall import Recaller
from habitus.service.nightly.users import Offline, User
from tests.support import history
from tests.support.history import START, holding, rows_in

TURNS = list(history.turns(3000))
QUERIES = [query for some in history.queries(TURNS[:300], 5).values() for query in some]


def having(turns):
    simulator = Simulator()
    assert not any(simulator.play(enumerate(map(orjson.dumps, turns), 1)))
    return simulator


def ada(simulator):
    return User(Offline(simulator), "ada")


async def recalled(simulator, query, k=10):
    """By a process that has just started."""
    request = RecallRequest(user_id="ada", query=query, k=k)
    reply = await Recaller(NightlySettings.model_construct()).recall(
        Offline(simulator), request, START
    )
    return [(memory.id, memory.score) for memory in reply.memories]


async def assert_answers_as_a_whole_search(simulator, queries, bullets=()):
    turns = (await ada(simulator).read(profile_of)).turns
    corpus = Corpus(await ada(simulator).memories(turns))
    for query in queries:
        best = rank(Search(corpus, query, {}, START, turns), bullets, 10)
        scored = zip(best.rows, best.scores, strict=True)
        expected = [(corpus.memories[row].id, round(score, 6)) for row, score in scored]
        assert await recalled(simulator, query) == expected, query


def count_traffic(simulator):
    """Of its store, from now on."""
    counts, source = Counter(), simulator.source
    load, store = source.load, source.store

    def loading(addresses):
        found = load(addresses)
        counts.update(calls=1, read=len(addresses), bytes_read=sum(map(len, found.values())))
        return found

    def storing(rows):
        counts.update(written=len(rows), bytes_written=sum(len(row.body or b"") for row in rows))
        store(rows)

    source.load, source.store = loading, storing
    return counts


@pytest.fixture(scope="module")
def rows():
    return {count: rows_in(having(TURNS[:count])) for count in (300, 3000)}


async def test_it_answers_as_a_search_of_every_turn_does(rows):
    await assert_answers_as_a_whole_search(holding(rows[3000]), QUERIES)


async def test_a_short_history_gets_the_same_answers_under_a_playbook_too():
    simulator = having(TURNS[:100])
    added = [{"op": "ADD", "bullet": one.model_dump(mode="json")} for one in history.PLAYBOOK]
    await ada(simulator).write("playbook-evolved", START, base_version=0, operations=added)
    await assert_answers_as_a_whole_search(simulator, ["Ann or Bob"], history.PLAYBOOK)


async def test_a_first_recall_reads_little_more_of_ten_times_the_turns(rows):
    costs = []
    for some in rows.values():
        costs.append(count_traffic(simulator := holding(some)))
        assert len(await recalled(simulator, f"Ann {history.vocabulary()[0]}")) == 10
    small, large = costs
    assert large["read"] < 1.1 * small["read"] and large["bytes_read"] < 2 * small["bytes_read"]
    assert large["calls"] <= small["calls"] + 2


async def test_only_the_best_postings_of_a_common_word_are_read(rows, monkeypatch):
    monkeypatch.setattr("habitus.memory.recall.candidates._BLOCKS", 1)
    counts = count_traffic(simulator := holding(rows[3000]))
    head = simulator.read("default", lambda reader: postings.heads_of(reader.view("ada"), ["ann"]))
    read = simulator.read("default", lambda r: postings.best_postings(r.view("ada"), head, 1))
    assert head["ann"].count == 1500 and len(read["ann"]) <= 8 * 600 and counts["read"] == 3
    await assert_answers_as_a_whole_search(simulator, ["Ann"])


def test_remembering_writes_no_more_rows_in_a_long_history(rows):
    costs, more = [], [turn | {"id": f"again {turn['id']}"} for turn in TURNS[:200]]
    for some in rows.values():
        costs.append(count_traffic(simulator := holding(some)))
        assert not any(map(simulator.send, more))
    small, large = costs
    assert large["written"] < 1.1 * small["written"]
    assert large["bytes_written"] < 2 * small["bytes_written"]


async def test_an_earlier_releases_history_is_recalled_whole_while_it_is_indexed(rows):
    simulator = holding(history.without_index(rows[3000]))
    simulator.send(TURNS[0] | {"id": "new", "text": "zebra"})
    await assert_answers_as_a_whole_search(simulator, [f"zebra {QUERIES[0]}"])
    assert 0 < (await ada(simulator).read(profile_of)).indexed < 300


async def test_indexing_it_in_pages_gives_the_rows_that_its_turns_would_have(rows):
    simulator = holding(history.without_index(rows[300]))
    await index_history(ada(simulator))
    assert dict(rows_in(simulator)) == dict(rows[300])


async def test_a_recall_completes_an_index_that_lacks_little(rows):
    simulator = holding(history.without_index(rows[300]))
    await ada(simulator).write("memories-indexed", START)
    await assert_answers_as_a_whole_search(simulator, QUERIES[:1])
    assert (await ada(simulator).read(profile_of)).indexed == 300


async def test_what_an_earlier_release_changed_after_a_rollback_is_indexed_again(rows):
    changed = dict(rows[300]) | dict(history.without_index(rows[300]))
    first, second = [address for address in changed if address[0] == "conversation_memory"][:2]
    changed[first] = changed[first].replace(TURNS[0]["text"].encode(), b"zebra")
    del changed[second]
    await index_history(ada(simulator := holding(changed.items())))
    await assert_answers_as_a_whole_search(simulator, ["zebra", *(t["text"] for t in TURNS[:2])])


@pytest.mark.parametrize("seed", range(3))
async def test_merged_memories_leave_nothing_in_the_index(seed, monkeypatch):
    monkeypatch.setattr(postings, "_WAITING", 3)  # so that blocks split and join
    monkeypatch.setattr(postings, "_BLOCK", 8)
    dice, user = random.Random(seed), ada(simulator := having(TURNS[:150]))
    for _ in range(12):
        gone = dice.sample(await user.memories(150), 10)
        merge = {"places": [m.place for m in gone], "digest": fingerprint(gone)}
        await user.write("memories-compressed", START, merges=[merge | {"text": gone[1].text}])
    await assert_answers_as_a_whole_search(simulator, ["Ann", *QUERIES])

    left = await user.memories(150)
    merge = {"places": [m.place for m in left], "digest": fingerprint(left), "text": "zebra"}
    await user.write("memories-compressed", START, merges=[merge])
    kinds = Counter(address[0] for address, _ in rows_in(simulator))
    # Its word, its speaker's, and six facets. A filed posting takes a block and a row of fences.
    assert (kinds["conversation_entry"], kinds["conversation_token"]) == (1, 8)
    assert kinds["conversation_postings"] <= 2 * 7


@pytest.mark.parametrize("count", [64, 70, 128])
async def test_a_conversation_goes_on_from_its_last_turn_after_old_ones_were_merged(count):
    turns = [turn | {"conversation_id": "c"} for turn in TURNS[: count + 1]]
    user = ada(simulator := having(turns[:count]))
    for memory in await user.memories(62):
        merge = {"places": [memory.place], "digest": fingerprint([memory]), "text": "zebra"}
        await user.write("memories-compressed", START, merges=[merge])
    simulator.send(turns[count])
    entries = simulator.read("default", lambda reader: reader.view("ada").scan(ENTRIES))
    assert [entry.previous for entry in entries] == [None, *range(count)]
    assert [entry.next for entry in entries] == [*range(1, count + 1), None]


async def test_a_speakers_name_is_no_new_word_in_a_page_either():
    singly = rows_in(having([TURNS[0], TURNS[1] | {"text": "Thank you, Ann."}]))
    await index_history(ada(simulator := holding(history.without_index(singly))))
    assert dict(rows_in(simulator)) == dict(singly)


async def test_a_recall_in_the_middle_of_an_erasure_finds_what_is_left(rows):
    def is_block(address):
        return address[0] == "conversation_postings" and address[4] != "fences"

    assert await recalled(holding(row for row in rows[300] if not is_block(row[0])), "Ann")


def test_no_key_of_the_index_holds_a_word(rows):
    assert not [address for address, _ in rows[300] if history.vocabulary()[0] in str(address)]
