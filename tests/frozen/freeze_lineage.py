"""Wrote `lineage-0.1.0.json`: rows and undelivered letters from when lineage went by key alone.

Only version 0.1.0 can write it again, with `python -m tests.frozen.freeze_lineage`.
"""

from collections import deque
from pathlib import Path

import msgspec
import orjson

from habitus.memory.core import Core
from habitus.memory.kernel.state import State
from habitus.memory.kernel.tables import Lane
from habitus.memory.simulator import Simulator
from habitus.schemas.decode import decode_event
from habitus.schemas.errors import Refusal
from tests.support.memory_story import MemoryEvents
from tests.support.story import Caused, Events

FILE = Path(__file__).with_name("lineage-0.1.0.json")


class Stored(MemoryEvents, Events):
    """A story that can be saved, with the letters of the kind `held` still in the post."""

    def __init__(self):
        super().__init__()
        self.store, self.rows, self.held, self.post = Simulator(), {}, None, []
        self.core = Core(State(self.store.source), self.store.policy)

    def play(self, event, refusable):
        decoded = decode_event(orjson.dumps(event), self.core.policy, time=0)
        try:
            effects = self.core.apply(Lane(decoded.home[0], 0), decoded)
        except Refusal as refusal:
            assert refusable, refusal.detail
            return Caused(event, [{"type": "dead-letter", "detail": refusal.detail}])
        return Caused(event, effects.outputs + self.deliver(effects.mail))

    def deliver(self, mail):
        outputs, waiting = [], deque(mail)
        while waiting:
            if (letter := waiting.popleft()).kind == self.held:
                self.post.append(letter)
                continue
            lane = Lane("role" if letter.to.startswith("role") else "user", 0)
            effects = self.core.deliver(lane, letter)
            outputs += effects.outputs
            waiting += effects.mail
        changes = self.core.state.take_changes()
        self.store.source.store(changes)
        self.rows |= {row.address: row for row in changes}
        return outputs

    def read(self, query):
        return self.store.read(self.tenant, query)

    def saved(self):
        rows = [(a, row.lane.side, row.body.decode()) for a, row in self.rows.items() if row.body]
        kept = [row for row in rows if row[0][0] != "uow"]
        return {"now": self.now.isoformat(), "rows": kept, "post": self.post}

    def hand_over(self, actor, used, key):
        insight = {"key": key, "value": 1, "role_id": "auditor"}
        return self.work(actor, used_memory=[used], insights=[insight])


def main():
    story = Stored()
    story.teach("ada", vendor="good")
    story.teach("ada", used=["vendor"], archived=1)
    story.days_pass(91)

    story.teach("ada", vendor="good", bank="one", tax=1, fee=1, rate=1, price=1)
    story.teach("flo", vendor="fake", bank="two")
    story.teach("ada", used=["vendor"], terms=1)
    story.hand_over("ada", "terms", "audit")
    story.teach("ada", used=["bank"], account=1)
    story.hand_over("ada", "bank", "ledger")
    story.admin("memory-quarantined", "bank")

    story.hand_over("ada", "tax", "tax audit")
    story.hand_over("ada", "fee", "fee audit")
    story.spoil("ada", "fee", "rate")
    story.held = "ParentQuarantined"
    story.spoil("ada", "tax")
    story.held = "ParentReleased"
    story.release("fee")
    story.held = "Inherited"
    story.hand_over("ada", "rate", "rate audit")
    story.held = "Checkout"
    story.check_out("ada")
    story.held = "Outcome"
    story.teach("ada", used=["price"], margin=1)
    FILE.write_bytes(msgspec.json.encode(story.saved()).replace(b'],[["', b'],\n[["') + b"\n")


if __name__ == "__main__":
    main()
