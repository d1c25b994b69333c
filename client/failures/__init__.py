"""An exception as the `error` of a `step-failed`. Libraries are known by shape, not imported."""

import logging

from habitus.client.failures.codes import code_of
from habitus.client.failures.delivery import proves_nothing, was_never_sent, was_turned_away
from habitus.client.failures.permanence import is_permanent
from habitus.client.failures.retries import count_tries, gave_up_uncounted
from habitus.client.failures.shapes import text
from habitus.client.failures.waits import retry_after_ms
from habitus.client.failures.wrapping import chains
from habitus.schemas.envelope import Json

__all__ = ["describe_failure"]

log = logging.getLogger("habitus.client")
_LONGEST_MESSAGE = 2000


def describe_failure(
    error: BaseException, code: str | None = None, *, is_write: bool = False
) -> Json:
    """Never raises, whatever the exception's own properties do.

    Call it while the frame that caught `error` is running: that is how the failures within the
    step are told from those that its callers were handling.
    """
    try:
        found = _describe(error, code, is_write)
    except Exception as fault:
        log.warning("a %s could not be read: %s", type(error).__name__, type(fault).__name__)
        found = {"code": code or type(error).__name__, "not_started": False}
    if (message := text(error)) is not None:
        found["message"] = message[:_LONGEST_MESSAGE]
    return found


def _describe(error: BaseException, code: str | None, is_write: bool) -> Json:
    every = list(chains(error))
    errors = {id(each): each for chain in every for each in chain}.values()
    own_code = code_of(every)
    found: Json = {"code": code or own_code}
    if waits := [wait for chain in every if (wait := retry_after_ms(chain)) is not None]:
        found["retry_after_ms"] = max(waits)
    if any(map(proves_nothing, errors)):
        found["not_started"] = False
    elif was_never_sent(error):
        found["not_started"] = True
    elif is_write and "429" in (code, own_code) and not was_turned_away(error):
        found["not_started"] = False
    if any(map(is_permanent, errors)) or any(map(gave_up_uncounted, every)):
        found["permanent"] = True
    if (tries := max(map(count_tries, every))) > 1:
        found["tries"] = tries
    return found
