"""What an attempt may use up: streams are put back, and anything else rules out a second attempt.

A retry with a drained stream or iterator would report success for an upload of nothing.
"""

import asyncio
import inspect
import io
import itertools
import operator
import queue
import socket
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from enum import IntEnum
from functools import lru_cache, partial
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from habitus.client.results import Function
from habitus.client.variants import captured

_ATOMS = frozenset({type(None), bool, int, float, str, bytes})
_NEVER_USED_UP = (type, ModuleType, itertools.count, itertools.cycle, itertools.repeat)
_QUEUES = (queue.Queue, queue.SimpleQueue, asyncio.Queue)
_RECEIVERS = ("self", "cls")
_DEEPEST_OBJECT = 2


class _Reach(IntEnum):
    """The further a value is from being an argument, the likelier it is the program's own state,
    such as a counter or a connection, which an attempt may well change."""

    STREAMS = 1  # that can seek: in `self`, in a closure, or private to an object
    ITERATORS = 2  # and those too: in an object's public attributes
    CONTAINERS = 3  # and their items too: in an argument, or in the containers that it is made of


class Checkpoint:
    """A call's arguments as they were before its first attempt."""

    def __init__(
        self, function: Function | None, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        self._streams: list[tuple[Any, int, int | None]] = []
        self._probes: list[tuple[Callable[[], object], object]] = []
        self._containers: list[tuple[Any, list[Any]]] = []
        self._unknowable = False
        self._untaken: tuple[Function | None, Sequence[Any], Mapping[str, Any]] | None
        self._untaken = function, args, kwargs

    def take(self) -> None:
        """Only the first call counts. It consumes nothing, and leaves every position as it was."""
        if self._untaken is None:
            return
        (function, args, kwargs), self._untaken = self._untaken, None
        self._pending = [(value, _Reach.CONTAINERS, 0) for value in (*kwargs.values(), *args)]
        if args and _first_parameter(function) in _RECEIVERS:
            self._pending[len(kwargs)] = args[0], _Reach.STREAMS, 0
        self._add_held_by(function)
        seen: dict[int, _Reach] = {}
        while self._pending:
            value, reach, depth = self._pending.pop()
            if type(value) not in _ATOMS and seen.get(id(value), 0) < reach:
                seen[id(value)] = reach
                try:
                    self._note(value, reach, depth)
                except Exception:  # such as a dict that another thread changes
                    self._unknowable |= reach > _Reach.STREAMS

    def can_restore(self) -> bool:
        try:
            return not self._unknowable and (
                all(probe() == before for probe, before in self._probes)
                and all(_same(_items(held), before) for held, before in self._containers)
                and all(_size(stream) == size for stream, _, size in self._streams)
            )
        except Exception:  # such as a stream that the attempt closed
            return False

    def restore(self) -> bool:
        """False if a second attempt would not be given what the first was."""
        if not self.can_restore():
            return False
        try:
            for stream, position, _ in self._streams:
                stream.seek(position)
        except Exception:
            return False
        return True

    def _add_held_by(self, function: Any) -> None:
        for _ in range(16):
            if isinstance(function, partial):
                self._add((*function.args, *function.keywords.values()), _Reach.CONTAINERS, 0)
                function = function.func
            elif isinstance(function, MethodType):
                self._add([function.__self__], _Reach.STREAMS, 0)
                function = function.__func__
            elif function is not None:
                held = captured(function) if isinstance(function, FunctionType) else [function]
                self._add(held, _Reach.STREAMS, 0)
                function = getattr(function, "__wrapped__", None)
            else:
                return

    def _add(self, values: Sequence[Any], reach: _Reach, depth: int) -> None:
        if not _ATOMS.issuperset(map(type, values)):
            self._pending += [(value, reach, depth) for value in values]

    def _note(self, value: Any, reach: _Reach, depth: int) -> None:
        kind: type = type(value)
        if isinstance(value, _NEVER_USED_UP):
            return
        if isinstance(value, dict | list | tuple | set | frozenset | deque):
            if reach > _Reach.STREAMS:  # else it may be all of the program's data
                self._add(items := _items(value), reach, depth)
                if reach is _Reach.CONTAINERS:
                    self._containers.append((value, items))
        elif _is_stream(kind) and (reach > _Reach.STREAMS or isinstance(value, io.IOBase)):
            self._note_stream(value, reach)
        elif isinstance(value, Iterator | AsyncIterator | socket.socket) or inspect.iscoroutine(
            value
        ):
            if reach > _Reach.STREAMS:
                self._note_iterator(value)
        elif isinstance(value, (*_QUEUES, bytearray)):
            if reach is _Reach.CONTAINERS:
                self._watch(value.__len__ if isinstance(value, bytearray) else value.qsize)
        elif depth < _DEEPEST_OBJECT:
            is_iterable = hasattr(kind, "__iter__") or hasattr(kind, "__aiter__")
            for name, held in _attributes(value, kind):
                is_private = name.startswith("_") and not is_iterable
                self._add([held], min(reach, _Reach(2 - is_private)), depth + 1)

    def _note_stream(self, stream: Any, reach: _Reach) -> None:
        if getattr(stream, "closed", False) is True:
            return
        try:
            if inspect.iscoroutinefunction(stream.seek) or not _says(stream, "seekable"):
                raise io.UnsupportedOperation
            self._streams.append((stream, operator.index(stream.tell()), _size(stream)))
        except Exception:
            self._unknowable |= reach > _Reach.STREAMS

    def _note_iterator(self, iterator: Any) -> None:
        """Few can show that they were not touched."""
        if inspect.isgenerator(iterator) and inspect.getgeneratorstate(iterator) == "GEN_CREATED":
            self._watch(partial(inspect.getgeneratorstate, iterator))
        elif inspect.isasyncgen(iterator) and (frame := iterator.ag_frame) is not None:
            self._watch(lambda: iterator.ag_frame and frame.f_lasti)
            self._unknowable |= frame.f_lineno != frame.f_code.co_firstlineno  # it has begun
        elif type(iterator).__module__ == "builtins" and hasattr(iterator, "__length_hint__"):
            self._watch(iterator.__length_hint__)
        else:
            self._unknowable = True

    def _watch(self, probe: Callable[[], object]) -> None:
        self._probes.append((probe, probe()))


def _items(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _same(items: list[Any], before: list[Any]) -> bool:
    return len(items) == len(before) and all(map(operator.is_, items, before))


@lru_cache(maxsize=1024)
def _is_stream(kind: type) -> bool:
    """A client whose `read` takes a key is none."""
    if issubclass(kind, io.IOBase):
        return True
    if not callable(read := getattr(kind, "read", None)):
        return False
    try:
        parameters = list(inspect.signature(read).parameters.values())[1:]
    except (TypeError, ValueError):
        return True
    required = [one.name for one in parameters if one.default is one.empty and one.kind < 2]
    return required in ([], ["size"], ["n"], ["amt"], ["length"])


def _says(stream: Any, question: str) -> bool:
    answer = getattr(stream, question, True)
    return bool(answer() if callable(answer) else answer)


def _size(stream: Any) -> int | None:
    """Of one that can be written. What an attempt wrote is never cut off: it may be others' too."""
    position = stream.tell()
    if not (hasattr(stream, "write") and _says(stream, "writable")):
        return None
    stream.seek(0, io.SEEK_END)
    size: int = stream.tell()
    stream.seek(position)
    return size


def _attributes(value: Any, kind: type) -> list[tuple[str, Any]]:
    """Without running any property."""
    found = list(vars(value).items()) if kind.__dictoffset__ else []
    return found + [(name, getattr(value, name, None)) for name in _slots(kind)]


@lru_cache(maxsize=1024)
def _slots(kind: type) -> list[str]:
    members = (vars(base).items() for base in kind.__mro__ if "__slots__" in vars(base))
    return [name for own in members for name, one in own if isinstance(one, MemberDescriptorType)]


def _first_parameter(function: Function | None) -> str | None:
    function = function and inspect.unwrap(function)
    if not isinstance(function, FunctionType) or not function.__code__.co_argcount:
        return None
    return function.__code__.co_varnames[0]
