"""Temporal's errors as habitus reads them, and habitus's as Temporal does."""

import re
from collections.abc import Iterator
from datetime import timedelta

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory, FailureError

from habitus.client.errors import Halted, Unanswered, behind, is_only, leaves
from habitus.client.failures import describe_failure

_CLASS_NAME = re.compile(r"(\w+\.)*_*[A-Z]\w*[a-z]\w*")


def code_of(error: BaseException) -> str | None:
    """An ApplicationError's type. One that merely names a class yields to a cause's code."""
    chain = list(_causes(error))
    types = [each.type for each in chain if isinstance(each, ApplicationError) and each.type]
    if code := next((kind for kind in types if not _CLASS_NAME.fullmatch(kind)), None):
        return code
    if not isinstance(error, ApplicationError):
        return None
    return error.type if describe_failure(error)["code"] == type(error).__name__ else None


def is_retryable(error: BaseException, info: activity.Info) -> bool:
    if isinstance(error, ApplicationError) and error.non_retryable:
        return False
    barred = (info.retry_policy and info.retry_policy.non_retryable_error_types) or ()
    return _type_of(error) not in barred


def own_delay(error: BaseException) -> timedelta | None:
    return error.next_retry_delay if isinstance(error, ApplicationError) else None


def delayed(error: Exception, seconds: float, *details: str) -> Exception:
    """The failure that the SDK would make of it, but for its delay and further details."""
    if isinstance(error, FailureError) and not isinstance(error, ApplicationError):
        return error  # no other kind of failure has a delay
    return _copy(error, *details, delay=timedelta(seconds=max(seconds, 0.001)))


def handed_back(reason: str, seconds: float, note: str) -> ApplicationError:
    return ApplicationError(
        reason,
        note,
        type=Unanswered.__name__,
        next_retry_delay=timedelta(seconds=max(seconds, 0.001)),  # zero stands for none
        category=ApplicationErrorCategory.BENIGN,  # keeps it out of the worker's log and metrics
    )


def halting(error: Exception, *, final: bool = False) -> Exception:
    """Temporal must not retry what a rule or a person has halted, however that is wrapped.

    A wait that went unanswered may be retried, unless it is `final`.
    """
    halts = (each for each in behind(error) if isinstance(each, Halted))
    halt = next((each for each in halts if final or not isinstance(each, Unanswered)), None)
    if is_only(error, Halted):
        named = halt or leaves(error)[0]
        kind = next(each for each in type(named).__mro__ if Halted in (each, *each.__bases__))
        return ApplicationError(str(named), type=kind.__name__, non_retryable=halt is not None)
    return error if halt is None else _copy(error, non_retryable=True)


def _copy(
    error: Exception, *details: str, delay: timedelta | None = None, non_retryable: bool = False
) -> ApplicationError:
    is_own = isinstance(error, ApplicationError)
    known = error if isinstance(error, ApplicationError) else ApplicationError(str(error))
    copy = ApplicationError(
        known.message,
        *known.details,
        *details,
        type=_type_of(error),
        non_retryable=non_retryable,
        next_retry_delay=delay,
        category=known.category,
    )
    shows_context = is_own and not error.__suppress_context__
    copy.__cause__ = error.__cause__ or (error.__context__ if shows_context else None)
    return copy.with_traceback(error.__traceback__)


def _type_of(error: BaseException) -> str | None:
    return error.type if isinstance(error, ApplicationError) else type(error).__name__


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__
