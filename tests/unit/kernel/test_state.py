from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule

from habitus.memory.kernel.state import State
from habitus.memory.kernel.tables import Lane, Record, Table
from habitus.memory.simulator import MemorySource

LANE = Lane("user", 0)
GROUP, KEY, NUMBER = st.sampled_from("gh"), st.sampled_from("abc"), st.integers(0, 9)


class Counter(Record):
    pass


COUNTERS = Table("test_counter", Counter)


class Present(set):
    def update(self, key, record):
        self.discard(key) if record is None else self.add(key)


def bucket(group):
    return COUNTERS.kind, "t", "owner", group


class CacheAgreesWithADict(RuleBasedStateMachine):
    """However writes, undos, commits and evictions fall, reads see what a plain dict would."""

    def __init__(self):
        super().__init__()
        self.source = MemorySource()
        self.state = State(self.source, capacity=6)
        self.now, self.kept = {}, {}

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

    @rule(restart=st.booleans())
    def commit(self, restart):
        self.source.store(self.state.take_changes())
        self.kept = dict(self.now)
        if restart:
            self.state = State(self.source, capacity=6)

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


TestCache = CacheAgreesWithADict.TestCase
TestCache.settings = settings(max_examples=150, stateful_step_count=40)


def test_the_cache_is_bounded():
    source = MemorySource()
    state = State(source, capacity=100)
    for number in range(5000):
        state.put((*bucket(str(number)), "k"), LANE, Counter(due=number))
        state.keys(bucket(str(number)))
        source.store(state.take_changes())
    assert len(state._cache._young) + len(state._cache._old) + len(state._cache.groups) <= 600
    assert state.get((*bucket("0"), "k")).due == 0
