"""A story played one turn at a time, with what each turn asks of the store."""

from collections import deque
from dataclasses import dataclass

import orjson

from habitus.agents.topology import new_core
from habitus.engine.in_memory import InMemoryStore
from habitus.engine.reader import StateReader
from habitus.memory.kernel.messages import destinations
from habitus.memory.kernel.state import State
from habitus.memory.kernel.tables import Lane
from habitus.schemas.decode import decode_event
from habitus.schemas.policy import Policy
from tests.support.memory_story import MemoryEvents
from tests.support.story import Caused, Events


@dataclass
class Cost:
    trips: int = 0  # to the store
    read: int = 0  # rows
    written: int = 0
    size: int = 0  # of the rows read and written, in bytes
    outputs: int = 0


class CountingStore(InMemoryStore):
    def __init__(self):
        super().__init__()
        self.cost = Cost()

    def load(self, addresses):
        found = super().load(addresses)
        self._count(found.values())
        return found

    def scan(self, buckets):
        found = super().scan(buckets)
        self._count([body for bodies in found.values() for body in bodies.values()])
        return found

    def _count(self, bodies):
        self.cost.trips += 1
        self.cost.read += len(bodies)
        self.cost.size += sum(map(len, bodies))


class Turns(MemoryEvents, Events):
    """Unless it `caches`, each turn is a new worker's first, as if the last one had crashed.

    While it is `slow`, messages wait for `turn`.
    """

    def __init__(self, caches=False, **policy):
        super().__init__()
        self.policy, self.store, self.caches, self.slow = (
            Policy(**policy),
            CountingStore(),
            caches,
            False,
        )
        self.post, self.costs, self.outputs = deque(), [], Caused({}, [])
        self._core = None

    def play(self, event, refusable):
        start = len(self.outputs)
        decoded, core = decode_event(orjson.dumps(event), self.policy, time=0), self._begin()
        lane = Lane(decoded.home[0], 0)
        core.prefetch([decoded])
        self._end(lane, core.apply(lane, decoded))
        if not self.slow:
            self.settle()
        return Caused(event, self.outputs[start:])

    def turn(self):
        (lane, envelope), core = self.post.popleft(), self._begin()
        core.prefetch_messages([envelope])
        self._end(lane, core.deliver(lane, envelope))

    def settle(self):
        while self.post:
            self.turn()

    def read(self, query):
        self.store.cost = Cost()
        return query(StateReader(self.store, self.policy, self.tenant))

    def tables(self):
        return {bucket[0] for bucket in self.store.buckets}

    def _begin(self):
        self.store.cost = Cost()
        if self._core is None or not self.caches:
            self._core = new_core(State(self.store), self.policy)
        return self._core

    def _end(self, lane, effects):
        cost, rows = self.store.cost, self._core.state.take_changes()
        self.store.store(rows)
        cost.written, cost.outputs = len(rows), len(effects.outputs)
        cost.size += sum(len(row.body or b"") for row in rows)
        self.costs.append(cost)
        self.outputs += orjson.loads(orjson.dumps(effects.outputs))
        self.post += [(to, one) for one in effects.messages for to in destinations(lane, one, 1)]
