"""The ways in which Python wraps an exception, and what each does to its proof."""

import asyncio
import multiprocessing
import urllib.request
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import AsyncExitStack
from functools import partial

import httpx
import pytest
import tenacity

from habitus.client.failures import describe_failure
from habitus.schemas.normalise import convert
from habitus.schemas.steps import Error
from tests.support.failing import described, reply, serving

UNSENT = {"code": "CONNECTION", "not_started": True}
DOUBTFUL = {"code": "429", "not_started": False}


class Status(Exception):
    def __init__(self, status, retry_after=None, **headers):
        self.status_code, self.retry_after = status, retry_after
        self.headers = {name.replace("_", "-"): value for name, value in headers.items()}


def throw(error):
    raise error


def raised_from(cause):
    try:
        raise cause
    except Exception as error:
        raise RuntimeError("wrapped") from error


def in_arguments(held):
    try:
        raise held
    except Exception as error:
        raise RuntimeError("wrapped", error) from None


def deeply(error):
    for _ in range(1200):
        error, cause = RuntimeError(), error
        error.__cause__ = cause
    raise error


def in_a_cycle(error):
    outer = RuntimeError()
    outer.__cause__, error.__cause__ = error, outer
    raise outer


def in_a_thread(error):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(throw, error).result()


async def in_a_task(error):
    await asyncio.wait_for(asyncio.to_thread(throw, error), 30)


def in_tenacity(error, attempts=1, **options):
    tenacity.Retrying(stop=tenacity.stop_after_attempt(attempts), **options)(throw, error)


def while_handling(first, second):
    try:
        raise first
    except Exception:
        throw(second)


@pytest.mark.parametrize(
    "wrap",
    [throw, raised_from, in_arguments, deeply, in_a_cycle, in_a_thread, in_a_task, in_tenacity],
)
def test_a_wrapper_changes_nothing(wrap):
    assert described(wrap, ConnectionRefusedError()) == UNSENT
    assert described(wrap, ConnectionResetError()) == {"code": "CONNECTION"}
    assert described(wrap, Status(429, 2)) == {"code": "429", "retry_after_ms": 2000}
    assert described(wrap, Status(503, x_should_retry="false"))["permanent"] is True


def test_from_none_hides_the_code_but_not_an_earlier_failure():
    def replace(first, second):
        try:
            raise first
        except Exception:
            raise second from None

    assert described(replace, ConnectionRefusedError(), KeyError()) == {"code": "KeyError"}
    assert described(replace, TimeoutError(), Status(429)) == DOUBTFUL


@pytest.mark.parametrize(
    "make_first, is_harmless",
    [
        (ConnectionRefusedError, True),
        (partial(Status, 429), True),
        (TimeoutError, False),
        (partial(Status, 503), False),
        (KeyError, False),  # as from reading the answer to a payment
    ],
)
def test_a_proof_counts_only_if_the_failure_before_it_was_harmless(make_first, is_harmless):
    refused = described(while_handling, make_first(), ConnectionRefusedError())
    assert refused == (UNSENT if is_harmless else {"code": "CONNECTION"})
    limited = described(while_handling, make_first(), Status(429))
    assert limited == ({"code": "429"} if is_harmless else DOUBTFUL)
    assert described(while_handling, make_first(), Status(429), is_write=False) == {"code": "429"}


async def fail_later(error):
    """Python gives this error no `__context__`, whatever the caller is handling."""
    async with AsyncExitStack() as stack:
        stack.push_async_callback(asyncio.sleep, 0)
        await asyncio.to_thread(throw, error)


async def in_a_handler(error):
    try:
        raise TimeoutError
    except TimeoutError:
        await fail_later(error)


async def in_a_try_in_a_named_handler(error):
    try:
        raise TimeoutError
    except TimeoutError as _first:
        try:
            async with AsyncExitStack():
                await fail_later(error)
        except KeyError:
            pass


async def in_a_finally(error):
    try:
        raise TimeoutError
    finally:
        await fail_later(error)


@pytest.mark.parametrize("pay", [in_a_handler, in_a_try_in_a_named_handler, in_a_finally])
def test_a_coroutine_that_forgets_what_it_was_handling_proves_nothing(pay):
    assert described(pay, ConnectionRefusedError()) == {"code": "CONNECTION"}
    assert described(pay, Status(429)) == DOUBTFUL


def test_a_coroutine_may_catch_wrap_and_raise_its_error_again():
    async def pay(error):
        try:
            try:
                async with AsyncExitStack():
                    await fail_later(error)
            except Exception as same:
                raise same
        except Exception as cause:
            await asyncio.sleep(0)
            raise RuntimeError from cause
        finally:
            await asyncio.sleep(0)

    assert described(pay, ConnectionRefusedError()) == UNSENT
    assert described(pay, Status(429)) == {"code": "429"}


def test_what_the_steps_caller_is_handling_is_no_part_of_the_step():
    try:
        raise TimeoutError
    except TimeoutError:
        assert described(throw, ConnectionRefusedError()) == UNSENT
        assert described(throw, Status(429)) == {"code": "429"}
        assert described(while_handling, TimeoutError(), Status(429)) == DOUBTFUL


def test_an_answer_that_is_raised_from_a_refusal_is_an_answer():
    def pay(second, first):
        raise second from first

    assert described(pay, Status(503), ConnectionRefusedError()) == {"code": "503"}
    assert described(pay, httpx.ReadTimeout(""), Status(429)) == DOUBTFUL
    assert described(pay, Status(429), httpx.ReadTimeout("")) == DOUBTFUL


def group(*errors):
    return ExceptionGroup("several", errors)


@pytest.mark.parametrize(
    "error, of_a_read, of_a_write",
    [
        (group(Status(503)), {"code": "503"}, {}),
        (group(KeyError()), {"code": "KeyError"}, {}),
        (group(Status(429)), {"code": "429"}, DOUBTFUL),
        (
            group(Status(429, 1), group(Status(429, 3), RuntimeError(Status(429)))),
            {"code": "429", "retry_after_ms": 3000},
            DOUBTFUL,
        ),
        (RuntimeError(group(Status(429))), {"code": "429"}, DOUBTFUL),
        (RuntimeError([Status(429), Status(429)]), {"code": "429"}, DOUBTFUL),
        (RuntimeError(Status(429), Status(503)), {"code": "RuntimeError"}, {}),
        (group(Status(429), TimeoutError()), {"code": "ExceptionGroup"}, {}),
        (group(ConnectionRefusedError()), {"code": "CONNECTION"}, {}),
        (
            group(Status(503), Status(503, x_should_retry="false")),
            {"code": "503", "permanent": True},
            {},
        ),
    ],
)
def test_a_group_has_the_code_of_its_members_and_is_never_turned_away(error, of_a_read, of_a_write):
    assert described(throw, error, is_write=False) == of_a_read
    assert described(throw, error) == of_a_read | of_a_write


def test_a_429_that_is_taken_out_of_its_group_had_siblings():
    async def pay(error=None):
        if error:
            raise error

    async def pay_both():
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(pay())
                tasks.create_task(pay(Status(429)))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    assert described(pay_both) == DOUBTFUL


def test_groups_may_be_nested_deeply():
    error = Status(503)
    for _ in range(1200):
        error = group(error)
    assert described(throw, error) == {"code": "503"}


@pytest.mark.parametrize("reraise", [False, True])
def test_the_tries_of_tenacity_are_counted(reraise):
    found = described(in_tenacity, ConnectionRefusedError(), 3, reraise=reraise)
    assert found == {"code": "CONNECTION", "tries": 3}


def test_retries_inside_retries_multiply():
    calls = []

    @tenacity.retry(stop=tenacity.stop_after_attempt(2))
    @tenacity.retry(stop=tenacity.stop_after_attempt(3))
    async def pay():
        calls.append(1)
        raise Status(503)

    assert described(pay) == {"code": "503", "tries": len(calls)}
    assert len(calls) == 6


def test_tenacity_may_give_up_on_a_result():
    poll = tenacity.Retrying(
        stop=tenacity.stop_after_attempt(4), retry=tenacity.retry_if_result(bool)
    )
    assert described(poll, lambda: "pending") == {"code": "RetryError", "tries": 4}


def test_an_error_from_another_process_has_lost_the_signs_of_a_redirect(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with (
        serving(reply(303, location="/receipt")) as server,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        paying = pool.submit(urllib.request.urlopen, server.url, b"pay")
        assert described(paying.result) == {"code": "CONNECTION"}


def test_the_users_code_replaces_the_code_alone():
    assert described(throw, ConnectionRefusedError(), code="DOWN") == UNSENT | {"code": "DOWN"}
    assert described(throw, group(Status(429)), code="BUSY") == DOUBTFUL | {"code": "BUSY"}
    assert described(raised_from, KeyError(), code="429") == {"code": "429"}
    assert described(while_handling, TimeoutError(), KeyError(), code="429") == DOUBTFUL
    assert described(throw, group(KeyError()), code="429") == DOUBTFUL


class Broken(Exception):
    def __getattr__(self, name):
        raise ZeroDivisionError

    __str__ = __bool__ = __eq__ = __hash__ = lambda *_: 1 / 0
    args = property(lambda _: 1 / 0)


class Endless(Exception):
    reason = property(lambda _: Endless())


class Causeless(Exception):
    __cause__ = property(lambda _: 1 / 0)


@pytest.mark.parametrize("kind", [Broken, Endless, Causeless])
def test_an_exception_that_cannot_be_read_is_named_and_proves_nothing(kind):
    found = convert(describe_failure(kind(), is_write=True), Error)
    assert found.code == kind.__name__
    assert not found.not_started
