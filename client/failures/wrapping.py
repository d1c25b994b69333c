"""The ways in which one exception holds another."""

from collections.abc import Iterator
from contextlib import suppress

from habitus.client.failures.shapes import at, kinds

Chain = list[BaseException]

# A property can make up a new exception each time that it is read.
_MOST_EXCEPTIONS = 10_000
# urllib's and urllib3's, botocore's, and google.api_core's.
_HOLDERS = ("reason", "kwargs.error", "cause")


def chains(error: BaseException) -> Iterator[Chain]:
    """Each way from `error` down to a root cause. There is one, unless a group forks it."""
    seen, pending = {id(error): error}, [[error]]
    while pending:
        chain = pending.pop()
        inner = [each for each in wrapped(chain[-1]) if id(each) not in seen]
        if not inner or len(seen) > _MOST_EXCEPTIONS:
            yield chain
            continue
        seen.update((id(each), each) for each in inner)
        pending += [[*chain, each] for each in reversed(inner[1:])]
        chain.append(inner[0])
        pending.append(chain)


def wrapped(error: BaseException) -> list[BaseException]:
    """What it stands for. Not its `__context__`: an error met while handling a 429 is not one."""
    if isinstance(error, BaseExceptionGroup):
        return list(error.exceptions)
    if error.__cause__ is None or is_from_another_process(error):
        return _held(error)
    return [error.__cause__]


def linked(error: BaseException) -> list[BaseException]:
    """Every exception that it refers to, even one that `from None` hides."""
    links = (error.__cause__, error.__context__)
    return [*_held(error), *(each for each in links if each is not None)]


def is_group(error: BaseException) -> bool:
    return isinstance(error, BaseExceptionGroup) or len(wrapped(error)) > 1


def is_from_another_process(error: BaseException) -> bool:
    """Its traceback and its context are then only the text of its `__cause__`."""
    remote = {"concurrent._RemoteTraceback", "multiprocessing.RemoteTraceback"}
    return error.__cause__ is not None and bool(kinds(error.__cause__) & remote)


def _held(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return list(error.exceptions)
    values = [at(error, path) for path in _HOLDERS]
    with suppress(Exception):
        for argument in error.args:
            values += argument if isinstance(argument, list | tuple) else [argument]
        if "tenacity.RetryError" in kinds(error):
            values.append(at(error, "last_attempt").exception(timeout=0))
    return list({id(each): each for each in values if isinstance(each, BaseException)}.values())
