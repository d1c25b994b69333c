"""Whether a failure proves that the step had no effect. A wrong yes repeats a payment."""

import sys
import traceback
from collections.abc import Callable
from types import FrameType

from habitus.client.failures.codes import (
    DROPPED,
    aws_code,
    came_in_stream,
    grpc_status,
    service_code,
)
from habitus.client.failures.handlers import forgetful_frames
from habitus.client.failures.permanence import is_malformed
from habitus.client.failures.retries import count_tries, gave_up_uncounted, may_have_gone_before
from habitus.client.failures.shapes import frames, kinds, package
from habitus.client.failures.wrapping import (
    Chain,
    chains,
    is_from_another_process,
    is_group,
    linked,
)

_UNSENT = {
    "aiohttp.ClientConnectorError",
    "aiohttp.ClientHttpProxyError",
    "aiohttp.ConnectionTimeoutError",
    "aiohttp.ServerFingerprintMismatch",
    "botocore.ConnectTimeoutError",
    "botocore.EndpointConnectionError",
    "botocore.NoCredentialsError",
    "builtins.ConnectionRefusedError",
    "httpcore.ConnectError",
    "httpcore.ConnectTimeout",
    "httpcore.PoolTimeout",
    "httpcore.ProxyError",
    "httpx.ConnectError",
    "httpx.ConnectTimeout",
    "httpx.PoolTimeout",
    "httpx.ProxyError",
    "requests.ConnectTimeout",
    "socket.gaierror",
    "ssl.SSLCertVerificationError",
    "urllib3.ClosedPoolError",
    "urllib3.ConnectTimeoutError",
    "urllib3.EmptyPoolError",
}
# Other classes serve before and after sending alike: `TimeoutError`, `SSLError`, and even
# urllib3's `ProxyError`. They prove something only if they come out of one of these functions.
_CONNECTING = {
    "anyio.connect_tcp",
    "asyncio.create_connection",
    "http.connect",
    "socket.create_connection",
    "ssl.do_handshake",
    "urllib3.connect",
}
_SENT = DROPPED | {
    "httpx.ReadError",
    "httpx.ReadTimeout",
    "httpx.WriteError",
    "httpx.WriteTimeout",
    "requests.ReadTimeout",
}
# An exception that one of these caught is a detail of the error that it then raised.
_TRANSPORTS = {
    "aiohappyeyeballs",
    "aiohttp",
    "anthropic",
    "anyio",
    "asyncio",
    "botocore",
    "http",
    "httpcore",
    "httpx",
    "httpx_aiohttp",
    "openai",
    "requests",
    "socket",
    "ssl",
    "truststore",
    "urllib",
    "urllib3",
}
_MOST_EARLIER_FAILURES = 100


def was_never_sent(error: BaseException) -> bool:
    return _stands_alone(error, _is_unsent) and count_tries(next(chains(error))) == 1


def was_turned_away(error: BaseException) -> bool:
    """Whether its 429 speaks for the whole step. The core weighs the number of tries itself."""
    chain = next(chains(error))
    if any(service_code(each) == "429" for each in chain):
        return _stands_alone(error, _is_refusal)
    # The 429 is the user's word, for all that the exception wraps.
    last = next((each for each in chain if service_code(each) or _is_unsent(each)), chain[-1])
    return _stands_alone(error, lambda each: each is last and not is_group(each))


def proves_nothing(error: BaseException) -> bool:
    """gRPC gives these both before a handler has run and after."""
    return grpc_status(error) in ("UNAVAILABLE", "RESOURCE_EXHAUSTED")


def _is_unsent(error: BaseException) -> bool:
    cause = error.__cause__ or error.__context__
    if cause is not None and "aiohttp.ClientError" in kinds(cause) - kinds(error):
        return False  # adapters of aiohttp report even a dropped connection as a failed connect
    if kinds(error) & _UNSENT or is_malformed(error):
        return True
    return isinstance(error, Exception) and any(name in _CONNECTING for name, _ in frames(error))


def _is_refusal(error: BaseException) -> bool:
    return (
        service_code(error) == "429"
        and not (came_in_stream(error) or proves_nothing(error))
        and aws_code(error) != "TransactionInProgressException"  # the same write is under way
    )


def _is_harmless(error: BaseException) -> bool:
    return _is_unsent(error) or _is_refusal(error)


def _stands_alone(error: BaseException, proves: Callable[[BaseException], bool]) -> bool:
    """It holds a proof, and so does each failure of the step that came before it."""
    callers = _callers(error)
    pending, seen = [error], {id(error)}
    for _ in range(_MOST_EARLIER_FAILURES):
        failure = pending.pop()
        chain = next(chains(failure))
        proof = _down_to_proof(chain, proves if failure is error else _is_harmless)
        if proof is None or _hides_requests(chain, proof[-1]):
            return False
        if failure is not error and count_tries(chain) > 1:
            return False
        earlier = _earlier(proof)
        if _forgot_a_failure(proof, earlier):
            return False
        pending += [e for e in earlier if id(e) not in seen and _catcher(e) not in callers]
        seen.update(map(id, proof + earlier))
        if not pending:
            return True
    return False


def _down_to_proof(chain: Chain, proves: Callable[[BaseException], bool]) -> Chain | None:
    """The proof and its wrappers, unless one of those is a failure in its own right."""
    for depth, error in enumerate(chain):
        if proves(error):
            return chain[: depth + 1]
        # The other members of a group, or the tasks that did not fail, may have had effect.
        if is_group(error) or service_code(error) or error is chain[-1]:
            break
        # As in `raise second from first`, where each came from a request of its own.
        is_own = _raiser(error) in _TRANSPORTS or kinds(error) & _SENT
        if is_own and not _is_detail(chain[depth + 1]):
            break
    return None


def _hides_requests(chain: Chain, proof: BaseException) -> bool:
    if gave_up_uncounted(chain) or any(may_have_gone_before(error) for error in chain):
        return True
    remote = [str(error.__cause__) for error in chain if is_from_another_process(error)]
    if service_code(proof):
        return any("During handling of the above exception" in lines for lines in remote)
    # Without its traceback, a failed connect shows neither redirects nor retries.
    return bool(remote) or any(map(_lost_traceback, chain))


def _earlier(proof: Chain) -> list[BaseException]:
    """The failures that were being handled when these were raised."""
    seen, pending = set(map(id, proof)), list(proof)
    earlier: list[BaseException] = []
    while pending and len(earlier) <= _MOST_EARLIER_FAILURES:
        holder = pending.pop()
        for error in linked(holder):
            if id(error) in seen:
                continue
            seen.add(id(error))
            was_handled = error is holder.__context__ and error.__traceback__ is None
            (pending if _is_detail(error) and not was_handled else earlier).append(error)
    return earlier


def _forgot_a_failure(proof: Chain, earlier: list[BaseException]) -> bool:
    return any(
        package(frame.f_globals.get("__name__")) not in _TRANSPORTS
        for depth, error in enumerate(proof, 1)
        for frame in forgetful_frames(error, proof[depth:] + earlier)
    )


def _is_detail(error: BaseException) -> bool:
    """A transport caught it, or it was made only to be wrapped."""
    if (catcher := _catcher(error)) is None:
        return not (service_code(error) or kinds(error) & _SENT)
    return package(catcher.f_globals.get("__name__")) in _TRANSPORTS


def _lost_traceback(error: BaseException) -> bool:
    is_transports = package(type(error).__module__) in _TRANSPORTS
    if not is_transports or error.__traceback__ is None or _raiser(error) in _TRANSPORTS:
        return False
    return any(each.__traceback__ and _is_detail(each) for each in linked(error))


def _catcher(error: BaseException) -> FrameType | None:
    return error.__traceback__.tb_frame if error.__traceback__ else None


def _raiser(error: BaseException) -> str | None:
    names = [package(name) for name, _ in frames(error)]
    return names[-1] if names else None


def _callers(error: BaseException) -> list[FrameType]:
    """What these frames are handling happened before the step, as when it is a fallback."""
    stack = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
    catcher = _catcher(error)
    return stack[stack.index(catcher) + 1 :] if catcher in stack else []
