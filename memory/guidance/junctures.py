"""A workflow's examples as a table with a row for each juncture between two steps."""

from collections import defaultdict
from enum import IntEnum
from functools import partial

from habitus.memory.guidance.examples import MOST_STEPS, Ending, Example
from habitus.memory.guidance.runs import Runs
from habitus.memory.guidance.tallies import UNKNOWN, Codes, Columns, Follower

END = 0  # the code of no step: what comes after the last, and before the first
EARLIER_STEPS, MOST_TIMES = 4, 5


class Column(IntEnum):
    RUN = 0
    PLACE = 1  # of the next step
    NEXT = 2
    PATH = 3  # of the next step's actor
    NEXT_ACTOR = 4
    LAST_ACTOR = 5
    DONE = 6  # the set of steps so far
    TIMES = 7  # that the last step has been done
    EARLIER = 8  # the steps before the last, from the latest back


class Junctures(Runs):
    BYTES_PER_BYTE = 3

    def __init__(self) -> None:
        super().__init__()
        self.step_codes: Codes[str] = Codes()
        self.step_codes[""]
        self.actor_codes: Codes[str] = Codes()
        self.path_codes: Codes[str] = Codes()
        self.set_codes: Codes[int] = Codes()
        self.after: dict[tuple[int, Ending], Columns] = defaultdict(
            partial(Columns, Column.EARLIER + EARLIER_STEPS)
        )

    def add(self, example: Example) -> int:
        run, course = super().add(example), example.course
        paths = {doer: self.path_codes[path] for doer, path in course.path_ids().items()}
        times: dict[int, int] = {}
        earlier, last, last_actor, done = (END,) * EARLIER_STEPS, END, UNKNOWN, 0
        ending: Ending = "ok"
        for place, step in enumerate([*course.steps, None][:MOST_STEPS]):
            code, actor, path = END, UNKNOWN, UNKNOWN
            if step is not None:
                code, actor = self.step_codes[step.name], self.actor_codes[step.actor_id]
                path = paths[step.role_id, step.actor_id]
            traits = last_actor, self.set_codes[done], min(times.get(last, 0), MOST_TIMES)
            self.after[last, ending].add(run, place, code, path, actor, *traits, *earlier)
            if step is not None:
                if code not in times:
                    done ^= mark(step.name)
                times[code] = times.get(code, 0) + 1
                earlier, last, last_actor = (last, *earlier[:-1]), code, actor
                ending = course.ending(place)
        return run


def mark(name: str) -> int:
    """A set of steps is known by the exclusive or of their marks, within one process."""
    return hash(name)


class JuncturesIndex(Follower[Junctures]):
    KIND = Junctures
