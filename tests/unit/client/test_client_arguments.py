"""A second attempt is given what the first was, or is not made."""

import asyncio
import gzip
import io
import itertools
import logging
import os
import queue
import tempfile
from collections import deque
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType
from unittest.mock import MagicMock

import httpx
import pytest

from tests.support.clients import Busy, Flaky, retry, rule

BODY = b"0123456789"


@dataclass(slots=True)
class Upload:
    body: object


class OneShot:
    def __init__(self):
        self.left = BODY

    def read(self, size=-1):
        taken, self.left = self.left, b""
        return taken


class Chunks:
    def __init__(self):
        self._chunks = iter([BODY])

    def __iter__(self):
        return self._chunks


def filled(stream, skip=b""):
    stream.write(skip + BODY)
    stream.seek(len(skip))
    return stream


def pipe():
    reading, writing = os.pipe()
    os.write(writing, BODY)
    os.close(writing)
    return io.FileIO(reading)


def queued():
    (waiting := queue.Queue()).put(BODY)
    return waiting


def read(given):
    return given.read()


def read_and_close(given):
    with given:
        return given.read()


@pytest.fixture
def upload(habitus):
    """Makes a step that takes its argument with `consume`, and is then turned away once."""
    habitus.save_rule(retry())

    def make(consume):
        busy = Flaky(Busy())
        return habitus.step("store", "put")(lambda given: (consume(given), busy())[0])

    return make


@pytest.mark.parametrize(
    "make, consume",
    [
        (lambda: filled(io.BytesIO(), b"a header"), read),
        (lambda: io.StringIO(BODY.decode()), lambda given: given.read().encode()),
        (lambda: filled(tempfile.TemporaryFile()), read),  # noqa: SIM115
        (lambda: filled(tempfile.NamedTemporaryFile()), read),  # noqa: SIM115
        (lambda: filled(tempfile.SpooledTemporaryFile()), read),  # noqa: SIM115
        (lambda: gzip.GzipFile(fileobj=io.BytesIO(gzip.compress(BODY))), read),
        (
            lambda: {"files": [("name", io.BytesIO(BODY))]},
            lambda given: given["files"][0][1].read(),
        ),
        (lambda: Upload(io.BytesIO(BODY)), lambda given: given.body.read()),
        (lambda: [BODY], b"".join),
        (lambda: iter([1]), lambda _: BODY),
        (lambda: (chunk for chunk in [1]), lambda _: BODY),
        (itertools.count, lambda given: next(given) * 0 or BODY),
        (httpx.Client, lambda _: BODY),
        (MagicMock, lambda given: given.read() and BODY),
        (logging.getLogger, lambda given: given.warning("sending") or BODY),
        (lambda: io.BytesIO(BODY).read, lambda given: given()),
        (lambda: MappingProxyType({"a": io.BytesIO(BODY)}), lambda given: given["a"].read()),
        (lambda: Upload([]), lambda given: given.body.append("a note") or BODY),
    ],
)
def test_what_can_be_put_back_or_was_not_touched_is_retried(upload, make, consume):
    assert upload(consume)(make()) == BODY


@pytest.mark.parametrize(
    "make, consume",
    [
        (lambda: iter([BODY]), b"".join),
        (lambda: (chunk for chunk in [BODY, BODY]), next),
        (lambda: map(bytes, [BODY]), b"".join),
        (lambda: Upload(iter([BODY])), lambda given: b"".join(given.body)),
        (Chunks, b"".join),
        (OneShot, read),
        (pipe, read),
        (lambda: io.BytesIO(BODY), read_and_close),
        (io.BytesIO, lambda given: given.write(b"half a download")),
        (lambda: [BODY], list.pop),
        (lambda: deque([BODY]), deque.popleft),
        (lambda: {"batch": {"a": BODY}}, lambda given: given["batch"].clear()),
        (lambda: bytearray(BODY), bytearray.clear),
        (queued, queue.Queue.get),
        (lambda: itertools.repeat(BODY, 3), b"".join),
        (lambda: Upload([BODY]), lambda given: given.body.pop()),
        (lambda: partial(next, iter([BODY])), lambda given: given()),
    ],
)
def test_what_cannot_be_put_back_is_not_retried(habitus, upload, make, consume):
    with pytest.raises(Busy):
        upload(consume)(make())
    assert habitus.verdicts() == ["proceed", "fail"]


@pytest.mark.parametrize("is_read", [True, False])
async def test_an_async_generator_is_retried_only_if_untouched(habitus, is_read):
    habitus.save_rule(retry())
    busy = Flaky(Busy())

    async def chunks():
        yield BODY

    @habitus.step("store")
    async def put(body):
        if is_read:
            await anext(body)
        return busy()

    (outcome,) = await asyncio.gather(put(chunks()), return_exceptions=True)
    assert type(outcome) is (Busy if is_read else str)


def test_a_stream_in_a_closure_or_self_is_not_put_back_since_others_may_read_it(habitus):
    habitus.save_rule(retry())

    def put(body, busy):
        return (body.read(), busy())[0]

    class Uploader:
        def __init__(self):
            self.body, self.busy, self.ids = io.BytesIO(BODY), Flaky(Busy()), iter(range(9))

        @habitus.step("store")
        def send(self):
            next(self.ids)
            return put(self.body, self.busy)

    body, busy, step = io.BytesIO(BODY), Flaky(Busy()), habitus.step("store", "put")
    for drains in (step(lambda: put(body, busy)), Uploader().send):
        with pytest.raises(Busy):
            drains()
    assert body.tell() == len(BODY)
    busy.errors = [Busy()]
    assert step(partial(lambda given: put(given, busy), io.BytesIO(BODY)))() == BODY
    untouched = Uploader()
    untouched.body.read()
    assert untouched.send() == b""


def test_a_call_that_succeeds_moves_no_stream_and_evaluates_no_proxy(habitus):
    class Shared(io.BytesIO):
        def seek(self, *_):
            touched.append("seek")

    class Lazy:
        __class__ = __dict__ = property(lambda _: touched.append("proxy"))

    touched, lazy = [], Lazy()
    habitus.step("store", "put")(lambda out: lazy and out.write(BODY))(Shared())
    assert touched == []


def test_a_stream_is_left_where_it_was_when_nothing_is_retried(habitus):
    body, busy = io.BytesIO(BODY), Flaky(Busy())
    with pytest.raises(Busy):
        habitus.step("store", "put")(lambda given: given.read(3) and busy())(body)
    assert body.tell() == 3


def test_a_caller_is_not_retried_over_what_its_inner_step_used_up(habitus, upload):
    put, chunks = upload(b"".join), iter([BODY])
    with pytest.raises(Busy):
        habitus.step("report", "send")(lambda: put(chunks))()


def test_a_fallback_gets_the_whole_stream_or_is_not_called(habitus):
    habitus.save_rule(rule("use_fallback_plugin", "store_*", "fallback", {"plugin": "spare"}))
    habitus.step("spare", "put")(lambda body: b"".join(body))
    put = habitus.step("store", "put")(lambda body: b"".join(body) and Flaky(Busy())())
    assert put(io.BytesIO(BODY)) == BODY
    with pytest.raises(Busy):
        put(iter([BODY]))
