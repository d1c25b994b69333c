import tracemalloc

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule

from habitus.engine.in_memory import InMemoryStore
from habitus.memory.kernel import cache
from habitus.memory.kernel.state import State
from habitus.memory.kernel.tables import TABLES, Lane, Record, Table

LANE = Lane("user", 0)
GROUP, KEY, NUMBER = st.sampled_from("gh"), st.sampled_from("abc"), st.integers(0, 9)


class Counter(Record):
    pass


COUNTERS = Table("test_counter", Counter, resident=True)
del TABLES[COUNTERS.kind]  # other tests go through every table


class Present(set):
    def update(self, key, record):
        self.discard(key) if record is None else self.add(key)


def bucket(group):
    return COUNTERS.kind, "t", "owner", group


class CacheAgreesWithADict(RuleBasedStateMachine):
    """However writes, undos, commits and evictions fall, reads see what a plain dict would."""

    def __init__(self):
        super().__init__()
        self.source = InMemoryStore()
        self.state = State(self.source, capacity=1)
        self.now, self.kept, self.committed = {}, {}, {}

    @rule(group=GROUP, key=KEY, due=NUMBER | st.none())
    def put_or_delete(self, group, key, due):
        self.state.put((*bucket(group), key), LANE, None if due is None else Counter(due=due))
        self.now = {k: v for k, v in (self.now | {(group, key): due}).items() if v is not None}

    @rule(group=GROUP, key=KEY)
    def edit(self, group, key):
        if record := self.state.edit((*bucket(group), key), LANE):
            record.due += 1
            self.now[group, key] += 1

    @rule()
    def keep(self):
        self.state.keep()
        self.kept = dict(self.now)

    @rule()
    def undo(self):
        self.state.undo()
        self.now = dict(self.kept)

    @rule()
    def roll_back(self):
        self.state.roll_back()
        self.now, self.kept = dict(self.committed), dict(self.committed)

    @rule(capacity=st.sampled_from([None, None, 1, 2, 100]))
    def commit(self, capacity):
        self.source.store(self.state.take_changes())
        self.kept, self.committed = dict(self.now), dict(self.now)
        if capacity:
            self.state = State(self.source, capacity=capacity)

    @rule(group=GROUP, key=KEY)
    def get(self, group, key):
        record = self.state.get((*bucket(group), key))
        assert (record and record.due) == self.now.get((group, key))

    @rule(group=GROUP)
    def list_and_index(self, group):
        keys = sorted(key for found, key in self.now if found == group)
        assert self.state.keys(bucket(group)) == keys
        assert self.state.index(bucket(group), Present) == set(keys)

    @rule(now=NUMBER)
    def due(self, now):
        wanted = sorted((due, place) for place, due in self.now.items() if due <= now)[:2]
        assert [a[3:] for a in self.state.due(LANE, "t", now, 2)] == [place for _, place in wanted]


@pytest.fixture(autouse=True)
def counters_are_a_table_worth_packing(monkeypatch):
    monkeypatch.setitem(TABLES, COUNTERS.kind, COUNTERS)
    monkeypatch.setattr(cache, "_WORTH_PACKING", 0)


TestCache = CacheAgreesWithADict.TestCase
TestCache.settings = settings(max_examples=150, stateful_step_count=40)


@pytest.mark.parametrize("as_groups", [False, True])
def test_the_cache_is_bounded(as_groups):
    source = InMemoryStore()
    source.buckets = {bucket(str(n)): {"k": b'{"due":%d}' % n} for n in range(3000)}
    state = State(source, capacity=20)
    tracemalloc.start()
    for number in range(3000):
        if as_groups:
            state.index(bucket(str(number)), Present)
        assert state.get((*bucket(str(number)), "k")).due == number
        state.take_changes()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 200_000  # all of them take 700,000 or more


def test_a_row_that_ends_as_it_began_is_not_written():
    state, (kept, passing) = State(InMemoryStore()), ((*bucket("g"), key) for key in "ab")
    state.put(kept, LANE, Counter(due=1))
    assert [row.address for row in state.take_changes()] == [kept]
    assert state.get(passing) is None
    state.put(passing, LANE, Counter(due=2))
    state.put(passing, LANE, None)
    state.edit(kept, LANE).due = 1
    assert state.take_changes() == []


def test_a_resident_record_is_decoded_again_only_after_a_change_is_taken_back():
    source, address = InMemoryStore(), (*bucket("g"), "a")
    source.buckets = {bucket("g"): {"a": b'{"due":1}'}}
    state = State(source)
    (record := state.edit(address, LANE)).due = 2
    state.take_changes()
    assert state.edit(address, LANE) is record
    record.due = 3
    state.roll_back()
    state.take_changes()
    assert state.get(address).due == 2
