import random

import orjson
import pytest

from habitus.engine.in_memory import InMemoryStore
from habitus.memory import ordered
from habitus.memory.core import Core
from habitus.memory.kernel.agent import Agent, Topology, on
from habitus.memory.kernel.state import State
from habitus.memory.kernel.tables import Lane
from habitus.memory.rules.starts import TWINS, Twin
from habitus.schemas.decode import decode_event
from habitus.schemas.policy import Policy
from habitus.schemas.rules import CacheInvalidated
from tests.support.wide import cramped


@pytest.mark.parametrize("seed", range(3))
def test_a_tree_has_its_groups_keys_in_order_and_goes_with_the_last(seed):
    chance, store, held = random.Random(seed), InMemoryStore(), set()
    toggled = [str(chance.randrange(150)) for _ in range(300)]

    def toggle(ctx, event):
        if (key := event.name) in held:
            ctx.drop(TWINS, key, "line")
            ordered.removed(ctx, TWINS, key, "line")
        else:
            ctx.put(TWINS, Twin(), key, "line")
            ordered.added(ctx, TWINS, key, "line")
        held.symmetric_difference_update({key})
        start = chance.choice(["", *toggled[:9]])
        later = sorted(other for other in held if other >= start)
        assert list(ordered.keys(ctx, TWINS, "line", start)) == later
        assert ordered.count(ctx, TWINS, "line") == len(held)

    agent = Agent(name="toggle", doc="", sides=("user",), consumes=(on(CacheInvalidated, toggle),))
    with cramped():
        for key in toggled + chance.sample(toggled, len(toggled)):
            core = Core(State(store), Policy(), Topology([agent]))
            event = {"id": "e", "type": "cache-invalidated", "user_id": "ada", "name": key}
            core.apply(Lane("user", 0), decode_event(orjson.dumps(event), core.policy, time=0))
            store.store(core.state.take_changes())
    assert store.buckets == {}
