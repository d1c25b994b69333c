"""A steady load under a clock that runs fast."""

import random

from habitus.memory.rules.lifecycle import VERSIONS_KEPT
from tests.support.scenes import EDITED, Cast, abandoned, routine, scandal

START, DAY = 1_772_445_600_000, 86_400_000
_A_VISITOR_EVERY = 200  # events


class Load:
    """Users who stay, and visitors who come once. Every UOW id is new, and so are some step
    ids, plugins, paths and the questions that get `once`. Nobody saves ever-new rules or
    procedures: those are kept for good.
    """

    def __init__(self, events, years, regulars=40, seed=1):
        self._dice, self._step = random.Random(seed), years * 365 * DAY / events
        self._cast = Cast([f"user{n}" for n in range(regulars)], self._dice)
        self.count, self.now, self._ticked = 0, START, START

    def prelude(self):
        """Fills the rules' histories, which are bounded but would take most of a run to fill."""
        scenes = [self._cast.scene(user) for user in self._cast.users]
        for scene in scenes:
            for priority in range(VERSIONS_KEPT):
                for rule_id in EDITED:
                    scene.save(rule_id, priority)
        return [event | {"time": START} for scene in scenes for event in scene.events]

    def take(self, count):
        """At least so many events, with a tick each day."""
        events = []
        while len(events) < count:
            some = [self._cast.next_event()]
            if self._dice.randrange(_A_VISITOR_EVERY) == 0:
                some += self._visit(self._dice.choice([routine, scandal, abandoned]))
            if self.now >= self._ticked + DAY:
                self._ticked = self.now
                some.append({"id": f"tick{self.count}", "type": "tick"})
            events += self._dated(some)
        return events

    def lone_step(self):
        """A regular's step in a UOW that is never heard of again, for `/v1/decide`."""
        scene = self._cast.scene(self._dice.choice(self._cast.users))
        scene.step("started", "read")
        return self._dated(scene.events)[0]

    def whole_scene(self):
        """For `/v1/events`."""
        return self._dated(self._visit(routine))

    def _visit(self, script):
        scene = self._cast.scene(f"visitor{self.count}")
        script(scene)
        return scene.events

    def _dated(self, events):
        self.count += len(events)
        self.now = START + round(self.count * self._step)
        return [event | {"time": self.now} for event in events]
