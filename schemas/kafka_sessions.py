"""SASL sessions that end, by a token's expiry or the broker's `connections.max.reauth.ms`.

aiokafka does not authenticate again, so the broker would drop the first request after the end. Here
a connection gives way to a new one before that, and is closed once its requests are answered.
"""

import re
from typing import Any

from aiokafka import conn
from aiokafka.errors import SaslAuthenticationFailed
from aiokafka.protocol.admin import SaslAuthenticateRequest

CLIENT_ID = "habitus"
_RETIRE_AFTER = 0.8  # of a session
_LINGER_SECONDS = 1
_STATUS = re.compile(rb'"status"\s*:\s*"([a-z_]{1,40})"')


class Connection(conn.AIOKafkaConnection):  # type: ignore[misc]
    _is_retired = False

    def connected(self) -> bool:
        return not self._is_retired and bool(super().connected())

    def send(self, request: Any, expect_response: bool = True) -> Any:
        answer = super().send(request, expect_response)
        if isinstance(request, SaslAuthenticateRequest) and self._client_id == CLIENT_ID:
            return self._authenticated(answer)
        return answer

    async def _authenticated(self, answer: Any) -> Any:
        response = await answer
        # A token is refused with a challenge, which aiokafka takes for a welcome.
        is_refusal = response.error_code or response.sasl_auth_bytes
        if self._sasl_mechanism == "OAUTHBEARER" and is_refusal:
            self._sasl_oauth_token_provider.forget()
            status = _STATUS.search(response.sasl_auth_bytes or b"")
            raise SaslAuthenticationFailed(status[1].decode() if status else "no reason given")
        if milliseconds := getattr(response, "session_lifetime_ms", 0):
            self._retirement = self._loop.call_later(
                max(milliseconds, 100) / 1000 * _RETIRE_AFTER, self._retire
            )
        return response

    def _retire(self) -> None:
        if self._is_retired and not self._requests:
            self.close(conn.CloseReason.IDLE_DROP)
        else:
            self._is_retired = True
            self._retirement = self._loop.call_later(_LINGER_SECONDS, self._retire)

    def close(self, reason: Any = None, exc: Any = None) -> Any:
        if retirement := getattr(self, "_retirement", None):
            retirement.cancel()
        return super().close(reason, exc)


def renew_sessions() -> None:
    """aiokafka has no other way to name the class. Others' clients in the process work as ever."""
    conn.AIOKafkaConnection = Connection
