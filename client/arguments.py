"""What an attempt may use up: streams are put back, and anything else rules out a second attempt.

A retry with a drained stream or iterator would report success for an upload of nothing.
Values are known by `type`, since `isinstance` would evaluate a lazy proxy.
"""

import asyncio
import inspect
import io
import itertools
import logging
import operator
import os
import queue
import socket
from collections import UserDict, UserList, deque
from collections.abc import (
    AsyncIterator,
    Callable,
    Collection,
    Coroutine,
    Iterator,
    Mapping,
    MappingView,
    Sequence,
)
from contextlib import suppress
from enum import IntEnum
from functools import lru_cache, partial
from tempfile import SpooledTemporaryFile
from types import (
    AsyncGeneratorType,
    BuiltinMethodType,
    FunctionType,
    GeneratorType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

from habitus.client.serialization import Function
from habitus.client.variants import captured

_ATOMS = frozenset({type(None), bool, int, float, str, bytes})
_NEVER_USED_UP = (type, ModuleType, logging.Filterer, itertools.count, itertools.cycle)
_MAPPINGS = (dict, MappingProxyType, UserDict)
_CONTAINERS = (*_MAPPINGS, list, tuple, set, frozenset, deque, UserList, MappingView)
_CALLABLES = (FunctionType, MethodType, BuiltinMethodType, partial)
_ITERATORS = (Iterator, AsyncIterator, Coroutine, socket.socket)
_QUEUES = (queue.Queue, queue.SimpleQueue, asyncio.Queue)
_SIZES = {"amt", "length", "n", "nbytes", "num", "size"}
_DEEPEST_OBJECT, _MOST_VALUES, _SMALL_CONTAINER = 3, 10_000, 32


class _Reach(IntEnum):
    """The further a value is from being an argument, the likelier it is the program's own state,
    such as a counter or a connection, which an attempt may well change."""

    STATE = 1  # in `self`, in a closure, or private to an object
    ATTRIBUTE = 2  # public, of an argument
    ARGUMENT = 3  # or in the containers that one is made of


class Checkpoint:
    """A call's arguments as they were before its first attempt."""

    def __init__(
        self, function: Function | None, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        self._function, self._args, self._kwargs = function, args, kwargs
        self._positions: list[tuple[Any, int]] = []
        self._checks: list[Callable[[], bool]] = []
        self._pending: deque[tuple[Any, _Reach, int]] = deque()
        self._is_taken = self._unknowable = False

    def take(self) -> None:
        """Only the first call counts. It reads nothing from a stream, and moves none."""
        if self._is_taken:
            return
        self._is_taken, own = True, _takes_self(self._function)
        self._add([*self._args[own:], *self._kwargs.values()], _Reach.ARGUMENT, 0)
        self._add(self._args[:own], _Reach.STATE, 0)
        self._note_callable(self._function, _Reach.ARGUMENT, 0, is_the_step=True)
        seen: dict[int, tuple[_Reach, Any]] = {}
        while self._pending and len(seen) < _MOST_VALUES:
            value, reach, depth = self._pending.popleft()
            if id(value) not in seen or seen[id(value)][0] < reach:
                seen[id(value)] = reach, value
                try:
                    self._note(value, reach, depth)
                except Exception:  # such as a pipe's `tell`, or a dict that another thread changes
                    self._unknowable |= reach > _Reach.STATE
        self._pending.clear()

    def can_restore(self) -> bool:
        try:
            return not self._unknowable and all(holds() for holds in self._checks)
        except Exception:  # such as a stream that the attempt closed
            return False

    def restore(self) -> bool:
        """False if a second attempt would not be given what the first was."""
        if not self.can_restore():
            return False
        try:
            for stream, position in self._positions:
                if stream.tell() != position:
                    stream.seek(position)
        except Exception:
            return False
        return True

    def _add(self, values: Collection[Any], reach: _Reach, depth: int) -> None:
        if len(self._pending) < _MOST_VALUES and not _ATOMS.issuperset(map(type, values)):
            found = ((one, reach, depth) for one in values if type(one) not in _ATOMS)
            self._pending += itertools.islice(found, _MOST_VALUES)

    def _watch(self, probe: Callable[[], object]) -> None:
        before = probe()
        self._checks.append(lambda: probe() == before)

    def _note(self, value: Any, reach: _Reach, depth: int) -> None:
        kind: Any = type(value)
        if issubclass(kind, _NEVER_USED_UP) or kind.__module__ == "unittest.mock":
            return
        if issubclass(kind, _CONTAINERS):
            self._note_container(value, reach, depth)
        elif issubclass(kind, io.IOBase) or (reach > _Reach.STATE and _is_stream(kind)):
            self._note_stream(value, reach)
        elif issubclass(kind, _ITERATORS):
            self._note_iterator(value, reach)
        elif issubclass(kind, (*_QUEUES, bytearray)):
            if reach > _Reach.STATE:
                self._watch(value.__len__ if issubclass(kind, bytearray) else value.qsize)
        elif issubclass(kind, _CALLABLES):
            self._note_callable(value, reach, depth + 1)
        elif depth < (_DEEPEST_OBJECT if reach > _Reach.STATE else 2):
            is_iterable = hasattr(kind, "__iter__") or hasattr(kind, "__aiter__")
            for name, held in _attributes(value, kind):
                is_private = name.startswith("_") and not is_iterable
                nearest = _Reach.STATE if is_private else _Reach.ATTRIBUTE
                self._add([held], min(reach, nearest), depth + 1)

    def _note_callable(
        self, function: Any, reach: _Reach, depth: int, *, is_the_step: bool = False
    ) -> None:
        """What the step's own function holds is state. An argument such as `file.read` is not."""
        if function is None or depth > 2 * _DEEPEST_OBJECT or reach is _Reach.STATE:
            return
        held, start = (_Reach.STATE, 0) if is_the_step else (_Reach.ATTRIBUTE, depth)
        inner = getattr(function, "__wrapped__", None)
        if isinstance(function, partial):
            self._add([*function.args, *function.keywords.values()], reach, 0)
            inner = function.func
        elif isinstance(function, MethodType | BuiltinMethodType):
            self._add([function.__self__], held, start)
            inner = getattr(function, "__func__", None)
        elif isinstance(function, FunctionType):
            defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
            self._add([*captured(function), *defaults], held, start)
        else:
            self._add([function], held, start)
        self._note_callable(inner, reach, depth + 1, is_the_step=is_the_step)

    def _note_container(self, container: Any, reach: _Reach, depth: int) -> None:
        if reach is _Reach.STATE:
            if len(container) <= _SMALL_CONTAINER and depth <= 1:  # else it may be all its data
                self._add(_items(container), reach, depth + 1)
            return
        self._add(before := _items(container), reach, depth)
        if reach is _Reach.ARGUMENT and not isinstance(container, tuple | MappingView):
            self._checks.append(lambda: _same(_items(container), before))
        else:  # an object may well keep a record of what is done with it
            size = len(container)
            self._checks.append(lambda: len(container) >= size)

    def _note_stream(self, stream: Any, reach: _Reach) -> None:
        if getattr(stream, "closed", False) is True:
            return
        # Its `tell` flushes it, which is not safe beside another thread's write.
        is_text_output = isinstance(stream, io.TextIOWrapper) and stream.writable()
        if is_text_output and (reach is _Reach.STATE or not stream.readable()):
            raise io.UnsupportedOperation
        if inspect.iscoroutinefunction(stream.seek) or not _says(stream, "seekable"):
            raise io.UnsupportedOperation
        if reach is _Reach.STATE:  # whoever moved it may not be this step
            self._watch(stream.tell)
            return
        position = operator.index(stream.tell())
        self._positions.append((stream, position))
        # What an attempt added is never cut off again: some of it may be others'.
        end = _end_of(stream)
        self._checks.append(lambda: stream.tell() >= 0 and _end_of(stream) == end)

    def _note_iterator(self, iterator: Any, reach: _Reach) -> None:
        """Few can show that they were not touched."""
        kind: type = type(iterator)
        if kind is GeneratorType and inspect.getgeneratorstate(iterator) == "GEN_CREATED":
            self._watch(partial(inspect.getgeneratorstate, iterator))
        elif kind is AsyncGeneratorType and _is_at_its_top(frame := iterator.ag_frame):
            self._watch(lambda: iterator.ag_frame and frame.f_lasti)
        elif reach is _Reach.STATE:
            return
        elif kind.__module__ in ("builtins", "itertools") and hasattr(kind, "__length_hint__"):
            self._watch(partial(operator.length_hint, iterator))
        else:
            self._unknowable = True


def _is_at_its_top(frame: Any) -> bool:
    return frame is not None and frame.f_lineno == frame.f_code.co_firstlineno


def _items(container: Any) -> list[Any]:
    is_mapping = isinstance(container, _MAPPINGS)
    return [*container, *container.values()] if is_mapping else list(container)


def _same(items: list[Any], before: list[Any]) -> bool:
    return len(items) == len(before) and all(map(operator.is_, items, before))


@lru_cache(maxsize=1024)
def _is_stream(kind: type) -> bool:
    """A client whose `read` takes a key is none."""
    if not callable(read := getattr(kind, "read", None)):
        return False
    try:
        first = list(inspect.signature(read).parameters.values())[1:2]
    except (TypeError, ValueError):
        return True
    return all(one.kind is one.VAR_POSITIONAL or _SIZES & {*one.name.split("_")} for one in first)


def _says(stream: Any, question: str) -> bool:
    answer = getattr(stream, question, True)
    return bool(answer() if callable(answer) else answer)


def _end_of(stream: Any) -> int | None:
    """Of one that can be written. It does not seek, since another thread may be writing."""
    if not (hasattr(stream, "write") and _says(stream, "writable")):
        return None
    position: int = stream.tell()
    if isinstance(stream, SpooledTemporaryFile):
        stream = stream._file  # its `fileno` would move it to the disk
    if isinstance(stream, io.BytesIO | io.StringIO):
        return max(position, len(stream.getvalue()))
    if isinstance(stream, io.BufferedRandom | io.FileIO | io.TextIOWrapper) and stream.readable():
        return max(position, os.fstat(stream.fileno()).st_size)
    return position  # so any move counts as writing


def _attributes(value: Any, kind: type) -> list[tuple[str, Any]]:
    """Without running any of its code."""
    found: list[tuple[str, Any]] = []
    for name, slot in _slots(kind):
        with suppress(AttributeError):
            held = slot.__get__(value)
            found += held.items() if name == "__dict__" else [(name, held)]
    return found


@lru_cache(maxsize=1024)
def _slots(kind: type) -> list[tuple[str, Any]]:
    """The descriptors by which Python itself stores its attributes."""
    return [
        (name, slot)
        for base in kind.__mro__
        for name, slot in vars(base).items()
        if (name == "__dict__" or "__slots__" in vars(base))
        and name != "__weakref__"
        and type(slot) in (MemberDescriptorType, GetSetDescriptorType)
    ]


def _takes_self(function: Function | None) -> bool:
    inner = function and inspect.unwrap(function)
    if not isinstance(inner, FunctionType) or isinstance(function, MethodType):
        return False
    return inner.__code__.co_varnames[: min(inner.__code__.co_argcount, 1)] in (("self",), ("cls",))
