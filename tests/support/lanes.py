"""The core on several lanes whose letters are late, as they are in production."""

from collections import defaultdict, deque
from zlib import crc32

import orjson

from habitus.agents.topology import new_core
from habitus.engine.simulator import Simulator
from habitus.memory.kernel.state import State
from habitus.memory.kernel.tables import Lane
from habitus.schemas.decode import decode_event
from habitus.schemas.errors import Refusal

PARTITIONS = 3


def lane_of(side, owner):
    return Lane(side, crc32(owner.encode()) % PARTITIONS)


class Lanes:
    """Letters from one lane to another keep their order. `chance` decides all the rest.

    `watch` is called with the outputs of each turn, once its changes can be read, and
    `read_mail` with each letter that it sends.
    """

    def __init__(self, policy, chance, watch, read_mail=lambda _: None):
        self._store = Simulator(policy)
        self._core = new_core(State(self._store.source), policy)
        self._chance, self._watch, self._read_mail = chance, watch, read_mail
        self._post = defaultdict(deque)

    def read(self, query):
        return self._store.read("default", query)

    @property
    def store(self):
        return self._store.source

    def restart(self, *, losing_letters=False):
        """Nothing stays cached. A restore from a backup may also lose what was under way."""
        self._core = new_core(State(self.store), self._core.policy)
        if losing_letters:
            self._post.clear()

    def apply(self, fields):
        """Whether the event was accepted. Its letters wait for `deliver`."""
        event = decode_event(orjson.dumps(fields), self._core.policy, time=0)
        lane = lane_of(*event.home)
        try:
            self._finish(lane, self._core.apply(lane, event))
        except Refusal as refusal:
            assert refusal.reason != "internal_error", refusal.detail
            return False
        return True

    def deliver(self):
        """One letter, if any is under way."""
        routes = [route for route, letters in self._post.items() if letters]
        if routes:
            _, lane = route = self._chance.choice(routes)
            self._finish(lane, self._core.deliver(lane, self._post[route].popleft()))
        return bool(routes)

    def settle(self):
        while self.deliver():
            pass

    def _finish(self, sender, effects):
        outputs = orjson.loads(orjson.dumps(effects.outputs))
        self._store.source.store(self._core.state.take_changes())
        for mail in effects.messages:
            self._read_mail(mail)
            for lane in _destinations(sender, mail):
                self._post[sender, lane].append(mail)
        self._watch(outputs)


def _destinations(sender, mail):
    match mail.to:
        case "every_lane":
            return [Lane("user", partition) for partition in range(PARTITIONS)]
        case "every_role_lane":
            return [Lane("role", partition) for partition in range(PARTITIONS)]
        case "this_lane":
            return [sender]
        case "role_lane":
            return [Lane("role", sender.partition)]
    return [lane_of(mail.to, mail.owner)]
