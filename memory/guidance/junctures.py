"""A workflow's examples as a table with a row for each juncture between two steps."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from enum import IntEnum
from itertools import islice
from typing import NamedTuple

from habitus.memory.guidance.bitsets import Bits, bits_of, places_of
from habitus.memory.guidance.columns import Column
from habitus.memory.guidance.examples import MOST_STEPS, Ending, Example
from habitus.memory.guidance.rows import Rows
from habitus.memory.guidance.runs import Runs
from habitus.memory.guidance.samples import Sample
from habitus.memory.guidance.tallies import Codes, Follower

END = 0  # the code of no step: what comes after the last, and before the first
NOBODY = 0  # the code of that step's actor and path
EARLIER_STEPS, MOST_TIMES = 4, 5
_SMALL_SAMPLE = 32
_MOST_APART = 48  # followers that have a set of their own


class Cell(IntEnum):
    PLACE = 0  # of the next step
    NEXT = 1
    PATH = 2  # of the next step's actor
    NEXT_ACTOR = 3
    LAST_ACTOR = 4
    USER = 5
    COMPLETED = 6  # whether the run did
    DONE = 7  # the set of steps so far
    TIMES = 8  # that the last step has been done
    EARLIER = 9  # the steps before the last, from the latest back


class Followers(NamedTuple):
    """Junctures by their next step. Where names never repeat, a set for each would be too many."""

    apart: list[tuple[int, Bits]]
    others: Bits
    codes: Sequence[int]  # by juncture, if there are others

    def counts(self, among: Bits) -> dict[int, int]:
        """Of those that any of these junctures has."""
        counts = {code: n for code, bits in self.apart if (n := (bits & among).bit_count())}
        if self.others:
            counts.update(Counter(map(self.codes.__getitem__, places_of(self.others & among))))
        return counts

    def since(self, start: int) -> "Followers":
        """With the junctures numbered from this one."""
        apart = [(code, bits >> start) for code, bits in self.apart]
        return Followers(apart, self.others >> start, self.codes[start:])


class After(Rows):
    """The junctures after one step, ended in one way."""

    __slots__ = ("_done", "_run_ends")

    def __init__(self) -> None:
        super().__init__(Cell.EARLIER + EARLIER_STEPS)
        self._done: dict[Column, tuple[int, Bits]] = {}  # with how many rows it is of
        self._run_ends: Bits = 0  # each run's last juncture

    def followers(self, among: Bits) -> Followers:
        apart = list(islice(self.slices(Cell.NEXT).groups(among), _MOST_APART))
        for _, bits in apart:
            among ^= bits
        return Followers(apart, among, self.values(Cell.NEXT) if among else ())

    def having_done(self, step: Column) -> Bits:
        """Those that come after the step's first place in their run."""
        start, bits = self._done.get(step, (0, 0))
        if start < len(self.runs):
            firsts = dict(step.since(self.runs[start]))
            rows = enumerate(zip(self.runs[start:], self.values(Cell.PLACE, start), strict=True))
            bits |= bits_of([at for at, (run, to) in rows if firsts.get(run, to) < to]) << start
            self._done[step] = len(self.runs), bits
        return bits

    def count_runs(self, among: Bits) -> int:
        """In the sum below, any of a run's junctures carries a bit up to its last."""
        runs, last = self.runs, len(self.runs) - 1
        if (start := self._run_ends.bit_length()) <= last:
            ends = [row for row in range(start, last) if runs[row] != runs[row + 1]]
            self._run_ends |= bits_of([*ends, last])
        inner = self._run_ends ^ ((2 << last) - 1)
        return ((((among & inner) + inner) | among) & self._run_ends).bit_count()


class Junctures(Runs):
    BYTES_PER_BYTE = 3

    def __init__(self) -> None:
        super().__init__()
        self.step_codes: Codes[str] = Codes("")
        self.actor_codes: Codes[str | None] = Codes(None)
        self.path_codes: Codes[str] = Codes("")
        self.set_codes: Codes[int] = Codes()
        self.after: dict[tuple[int, Ending], After] = defaultdict(After)
        self._samples: dict[tuple[After, Column], Sample] = {}

    def add(self, example: Example) -> int:
        run, course = super().add(example), example.course
        paths = {doer: self.path_codes[path] for doer, path in course.path_ids().items()}
        whole = self.user_codes[example.user_id], example.status == "COMPLETED"
        times: dict[int, int] = {}
        earlier, last, last_actor, done = (END,) * EARLIER_STEPS, END, NOBODY, 0
        ending: Ending = "ok"
        for place, step in enumerate([*course.steps, None][:MOST_STEPS]):
            code, actor, path = END, NOBODY, NOBODY
            if step is not None:
                code, actor = self.step_codes[step.name], self.actor_codes[step.actor_id]
                path = paths[step.role_id, step.actor_id]
            so_far = self.set_codes[done], min(times.get(last, 0), MOST_TIMES)
            cells = [place, code, path, actor, last_actor, *whole, *so_far, *earlier]
            self.after[last, ending].add(run, cells)
            if step is not None:
                if code not in times:
                    done ^= mark(step.name)
                times[code] = times.get(code, 0) + 1
                earlier, last, last_actor = (last, *earlier[:-1]), code, actor
                ending = course.ending(place)
        return run

    def sample(self, rows: After, field: Column, junctures: Bits) -> Sample:
        """By next step. It is kept for the next question, unless it is small and quickly made."""
        if sample := self._samples.pop((rows, field), None):
            self.extra_bytes -= sample.size()
        sample = sample or Sample()
        sample.move(rows, Cell.NEXT, field, junctures)
        if len(sample.values) > _SMALL_SAMPLE:
            self._samples[rows, field] = sample
            self.extra_bytes += sample.size()
        return sample


def mark(name: str) -> int:
    """A set of steps is known by the exclusive or of their marks, within one process."""
    return hash(name)


class JuncturesIndex(Follower[Junctures]):
    KIND = Junctures
