"""Columns and bit sets that follow a workflow's pages in memory, so that counting is quick.

They are never stored, and no answer depends on when they were built.
"""

from collections.abc import Hashable, Iterable
from typing import ClassVar, Generic, TypeVar

import msgspec

from habitus.memory.guidance.bitsets import Bits, below
from habitus.memory.guidance.examples import Example, decode_example
from habitus.memory.guidance.records import EXAMPLE_PAGES, Page
from habitus.memory.kernel.cache import Group, LazyIndex

H = TypeVar("H", bound=Hashable)
ABSENT = -1  # the code of a value that no row has


class Codes(dict[H, int]):
    """Numbers values from 0, as they are first looked up with `[]`."""

    def __init__(self, *first: H) -> None:
        super().__init__({value: code for code, value in enumerate(first)})
        self.named = list(first)

    def __missing__(self, value: H) -> int:
        self.named.append(value)
        return self.setdefault(value, len(self))


class Tally:
    """Each example has a number, `run`, which is its place in the order."""

    BYTES_PER_BYTE: ClassVar[int]  # about, for each byte of the examples, those included

    def __init__(self) -> None:
        self.count = 0
        self.extra_bytes = 0  # of what it has kept for questions, beyond `BYTES_PER_BYTE`
        self._removed: Bits = 0

    def add(self, example: Example) -> int:
        self.count += 1
        return self.count - 1

    def remove(self, run: int) -> None:
        self._removed |= 1 << run

    def kept(self) -> Bits:
        return below(self.count) ^ self._removed


T = TypeVar("T", bound=Tally)


def tally(kind: type[T], examples: Iterable[Example]) -> T:
    made = kind()
    for example in examples:
        made.add(example)
    return made


class Follower(LazyIndex, Generic[T]):
    """Keeps a tally in step with the pages. What is neither an append nor a removal is rare, and
    has it built anew, as does having more examples removed than are left."""

    KIND: type[T]

    def start_from(self, group: Group) -> None:
        self._group = group
        self._pages = {
            key: EXAMPLE_PAGES.decode(body).examples for key, body in group.bodies().items()
        }
        self._tally: T | None = None
        self._runs: dict[str, list[int]] = {}  # by page
        self._newest = ""
        self._size = self._room = self._extra = 0

    def update(self, key: str, record: Page | None) -> None:
        before, after = self._pages.pop(key, []), record.examples if record else []
        if after:
            self._pages[key] = after
        if self._tally is None:
            return
        if key >= self._newest and after[: len(before)] == before:
            self._add(self._tally, key, after[len(before) :])
        elif [one for one in before if one in after] == after and self._room > 0:
            runs = list(zip(before, self._runs.pop(key, []), strict=True))
            for run in (run for one, run in runs if one not in after):
                self._tally.remove(run)
                self._room -= 2
            if after:
                self._runs[key] = [run for one, run in runs if one in after]
        else:
            self._tally = None

    def read(self) -> T:
        if self._tally is None:
            self._group.add_size(-self._size)
            made, self._runs, self._size, self._room = self.KIND(), {}, 0, 0
            for key in sorted(self._pages):
                self._add(made, key, self._pages[key])
            self._tally = made
        self._group.add_size(self._tally.extra_bytes - self._extra)
        self._extra = self._tally.extra_bytes
        return self._tally

    def _add(self, to: T, key: str, examples: list[msgspec.Raw]) -> None:
        self._runs.setdefault(key, []).extend([to.add(decode_example(one)) for one in examples])
        self._newest, self._room = key, self._room + len(examples)
        size = sum(map(len, examples)) * self.KIND.BYTES_PER_BYTE
        self._size += size
        self._group.add_size(size)
