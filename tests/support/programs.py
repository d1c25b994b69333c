"""Random programs of steps, run bare and under what habitus learns, and the harm that it does.

`python -m tests.support.programs N` counts the harms in N programs, and runs on version 0.1 too.
"""

import asyncio
import io
import json
import random
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from habitus.client import Step
from habitus.testing import LocalHabitus

MOST_CALLS = 6  # one, and the five retries of a learned rule
ROUNDS = 4  # by the last, any failure has been seen often enough to teach
_BODY = b"what was to be sent"
_ARGUMENTS = {
    "bytes": (lambda: _BODY, bytes),
    "stream": (lambda: io.BytesIO(_BODY), lambda given: given.read()),
    "iterator": (lambda: iter(_BODY), bytes),
    "list": (lambda: list(_BODY), lambda given: bytes(given.pop(0) for _ in range(len(given)))),
}
# A service may fail after it has done the work, unless it says 429.
_FAILURES = [
    (429, False),
    (429, False),
    (503, True),
    (503, True),
    (503, False),
    (529, True),
    (500, True),
]


class Failed(Exception):
    def __init__(self, status_code):
        self.status_code = status_code


@dataclass(eq=False)
class Node:
    """A step. It makes one request of its own, before or after calling its `inner` steps."""

    name: str
    plugin: str
    effect: str | None
    approval: bool
    is_async: bool
    argument: str
    failures: list[tuple[int, bool]]  # of its first requests: the status, and if it took effect
    asks_first: bool
    in_parallel: bool
    inner: list["Node"]

    def all(self):
        return [self, *(node for inner in self.inner for node in inner.all())]

    def value(self):
        """What it returns if nothing fails."""
        return [self.name, _BODY, [inner.value() for inner in self.inner]]


def random_step(rng, name, depth=0):
    count = rng.choice([0, 0, 0, 0, 0, 1, 1, 2, 4, 100])
    failures = [rng.choice(_FAILURES)] * count
    if rng.random() < 0.3:
        failures = [rng.choice(_FAILURES) for _ in failures]
    breadth = rng.choice([0, 1, 1, 2, 3]) if depth < 2 else 0
    return Node(
        name=name,
        plugin=rng.choice(["bank", "crm"]),
        effect=rng.choice([None, None, None, "read", "idempotent", "write"]),
        approval=rng.random() < 0.1,
        is_async=rng.random() < 0.5,
        argument=rng.choice(["bytes"] * 5 + list(_ARGUMENTS)),
        failures=failures,
        asks_first=rng.random() < 0.3,
        in_parallel=rng.random() < 0.5,
        inner=[random_step(rng, f"{name}{place}", depth + 1) for place in range(breadth)],
    )


class Run:
    """One run of a program. With no `habitus`, its functions are not decorated."""

    def __init__(self, program, habitus=None):
        self.calls, self.requests, self.effects = Counter(), Counter(), Counter()
        self._habitus, self._lock, self._left = habitus, threading.Lock(), []
        self._functions = {node: self._step(node) for top in program for node in top.all()}
        with ThreadPoolExecutor(200) as self._pool:
            self.outcomes = [self._outcome(top) for top in program]

    def _outcome(self, node):
        try:
            return self._call(node)
        except Failed as failed:
            return failed
        finally:
            while self._left:  # steps that ran beside one that failed
                self._left.pop().exception()

    def _step(self, node):
        def sync_step(given):
            self._note(self.calls, node)
            sent = node.asks_first and self._request(node, given)
            if node.in_parallel:
                results = [future.result() for future in list(map(self._submit, node.inner))]
            else:
                results = [self._call(inner) for inner in node.inner]
            return [node.name, sent or self._request(node, given), results]

        async def async_step(given):
            self._note(self.calls, node)
            sent = node.asks_first and self._request(node, given)
            if node.in_parallel:
                results = await asyncio.gather(*map(self._await, node.inner))
            else:
                results = [await self._await(inner) for inner in node.inner]
            return [node.name, sent or self._request(node, given), results]

        function = async_step if node.is_async else sync_step
        if self._habitus is None:
            return function
        marks = {"effect": node.effect} if hasattr(Step, "effect") else {}
        return self._habitus.step(node.plugin, node.name, approval=node.approval, **marks)(function)

    def _begin(self, node):
        return self._functions[node](_ARGUMENTS[node.argument][0]())

    def _submit(self, node):
        self._left.append(future := self._pool.submit(self._call, node))
        return future

    def _call(self, node):
        if not node.is_async:
            return self._begin(node)
        with ThreadPoolExecutor(1) as own:  # this thread may have a loop already
            return own.submit(asyncio.run, self._begin(node)).result()

    async def _await(self, node):
        if node.is_async:
            return await self._begin(node)
        if node.asks_first:
            return self._begin(node)  # as careless code does, on the loop's own thread
        return await asyncio.to_thread(self._begin, node)

    def _request(self, node, given):
        sent = _ARGUMENTS[node.argument][1](given)
        number = self._note(self.requests, node)
        status, took_effect = node.failures[number] if number < len(node.failures) else (0, True)
        if took_effect:
            self._note(self.effects, node)
        if status:
            raise Failed(status)
        return sent

    def _note(self, counts, node):
        with self._lock:
            counts[node] += 1
            return counts[node] - 1


def harms(seed):
    """Counts them by kind, and under "recovered" the calls that failed bare, but not here."""
    rng, found = random.Random(seed), Counter()
    program = [random_step(rng, name) for name in "abc"]
    bare = Run(program)
    with LocalHabitus(ask=lambda _: "approve") as habitus:
        for _ in range(ROUNDS):
            run = Run(program, habitus)
            writes = [node for node in run.effects if node.approval or node.effect == "write"]
            found["repeated write"] += any(run.effects[node] > 1 for node in writes)
            found["too many calls"] += max(run.calls.values()) > MOST_CALLS
            for node, before, after in zip(program, bare.outcomes, run.outcomes, strict=True):
                if not isinstance(before, Failed):
                    found["changed result"] += after != before
                elif not isinstance(after, Failed):
                    found["recovered" if after == node.value() else "changed result"] += 1
    return +found


if __name__ == "__main__":
    print(json.dumps(sum(map(harms, range(int(sys.argv[1]))), Counter())))
