"""A story that opens the rows and undelivered messages which version 0.1.0 stored."""

from collections import deque
from datetime import datetime
from pathlib import Path

import msgspec
import orjson

from habitus.agents.topology import new_core
from habitus.engine.simulator import Simulator
from habitus.memory.kernel.messages import Envelope
from habitus.memory.kernel.state import State
from habitus.memory.kernel.tables import TABLES, Lane, Row
from habitus.schemas.decode import decode_event
from habitus.schemas.errors import Refusal
from tests.support.memory_story import MemoryEvents
from tests.support.story import Caused, Events

FILE = Path(__file__).parents[1] / "frozen" / "lineage-0.1.0.json"


class Stored(MemoryEvents, Events):
    """A story that goes on from stored rows. Messages of the kind `held` are not delivered."""

    def __init__(self):
        super().__init__()
        self.store, self.held, self.post = Simulator(), None, []
        self.core = new_core(State(self.store.source), self.store.policy)

    def play(self, event, refusable):
        decoded = decode_event(orjson.dumps(event), self.core.policy, time=0)
        try:
            effects = self.core.apply(Lane(decoded.home[0], 0), decoded)
        except Refusal as refusal:
            assert refusable, refusal.detail
            return Caused(event, [{"type": "dead-letter", "detail": refusal.detail}])
        return Caused(event, effects.outputs + self.deliver(effects.messages))

    def deliver(self, mail):
        outputs, waiting = [], deque(mail)
        while waiting:
            if (letter := waiting.popleft()).kind == self.held:
                self.post.append(letter)
                continue
            lane = Lane("role" if letter.to.startswith("role") else "user", 0)
            effects = self.core.deliver(lane, letter)
            outputs += effects.outputs
            waiting += effects.messages
        changes = self.core.state.take_changes()
        self.store.source.store(changes)
        return outputs

    def read(self, query):
        return self.store.read(self.tenant, query)

    @classmethod
    def opened(cls):
        story, saved = cls(), orjson.loads(FILE.read_bytes())
        story.now, story.events = datetime.fromisoformat(saved["now"]), [{}] * 1000  # fresh ids
        story.post = msgspec.json.decode(orjson.dumps(saved["post"]), type=list[Envelope])
        story.store.source.store(
            Row(tuple(a), Lane(side, 0), body.encode(), TABLES[a[0]].decode(body).due)
            for a, side, body in saved["rows"]
        )
        return story

    def hand_over(self, actor, used, key):
        insight = {"key": key, "value": 1, "role_id": "auditor"}
        return self.work(actor, used_memory=[used], insights=[insight])
