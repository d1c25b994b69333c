"""The transport to a server."""

import asyncio
import logging
import ssl
import time
from typing import Any
from urllib.parse import quote

import httpx

from habitus.client.settings import ClientSettings
from habitus.client.transport import encode
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal, Unavailable

log = logging.getLogger("habitus.client")
_LONGEST_PAUSE, _WARNING_SECONDS = 60, 60
_LOOPBACK = ("all://127.0.0.1", "all://localhost", "all://[::1]")


class HttpTransport:
    def __init__(self, settings: ClientSettings) -> None:
        self._settings = settings
        self._paused_until = self._quiet_until = 0.0
        headers = {b"Content-Type": b"application/json"}
        if settings.tenant:
            headers[b"X-Tenant"] = settings.tenant.encode()
        if settings.api_key:
            # A key file ends in a newline, and the error about that would quote the key.
            key = "".join(settings.api_key.get_secret_value().split())
            headers[b"Authorization"] = f"Bearer {key}".encode()
        is_plain = settings.api_url is not None and settings.api_url.scheme == "http"
        self._http = httpx.AsyncClient(
            # Reading the certificates is slow. A context that has none trusts nobody.
            verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if is_plain else True,
            headers=headers,
            timeout=None,  # httpx times each phase; the link times the whole
            limits=httpx.Limits(max_connections=None, keepalive_expiry=4),
            mounts=dict.fromkeys(_LOOPBACK),  # no proxy from the environment for these
        )

    async def decide(self, event: bytes, *, in_order: bool = False) -> Json:
        path = "/v1/decide?in_order=true" if in_order else "/v1/decide"
        command: Json = await self._request("POST", path, content=event)
        return command

    async def publish(self, events: list[bytes]) -> list[str]:
        answer = await self._request(
            "POST", "/v1/events", can_shrink=len(events) > 1, content=b"[%s]" % b",".join(events)
        )
        return [refused["detail"] for refused in answer["refused"]]

    async def command(self, event: Json, number: int, wait: float) -> Json | None:
        query = {"uow_id": event["uow_id"], "event_id": event["id"], "number": number, "wait": wait}
        path = f"{_user(event['user_id'])}/commands"
        command: Json | None = await self._request("GET", path, params=query)
        return command

    async def rules(self, user_id: str, step_name: str) -> list[Json]:
        return await self._all(f"{_user(user_id)}/rules", step=step_name)

    async def questions(self, user_id: str) -> list[Json]:
        return await self._all(f"{_user(user_id)}/decisions")

    async def check_out(self, event: Json) -> Json:
        url = f"{self._settings.find_api()}/v1/uows/{_segment(event['uow_id'])}/checkout"
        response = await self._send("POST", url, content=encode(event))
        if response.status_code == 422 and (problem := _problem(response)):  # with no `reason`
            raise Refusal("invalid_event", problem["detail"])
        view: Json = self._checked(response).json()
        return view

    async def copies(self, users: list[Json], wait: float) -> bytes:
        url, body = self._settings.find_api() + "/v1/rule-copies", {"users": users, "wait": wait}
        response = await self._send("POST", url, content=encode(body))
        if response.status_code in (404, 405) and _problem(response):  # not a proxy's
            raise Refusal("not_found", "the server is of an earlier version")
        return self._checked(response).content

    async def copy(self, user: Json) -> bytes:
        return await self.copies([user], 0)

    async def close(self) -> None:
        await self._http.aclose()

    async def _all(self, path: str, **query: str) -> list[Json]:
        items, offset = [], 0
        while offset is not None:
            paging = {"limit": 1000, "offset": offset}
            page = await self._request("GET", path, params={**query, **paging})
            items += page["items"]
            offset = page["next_offset"]
        return items

    async def _request(self, method: str, path: str, **parts: Any) -> Any:
        response = await self._send(method, self._settings.find_api() + path, **parts)
        return None if self._checked(response).status_code == 204 else response.json()

    def _checked(self, response: httpx.Response) -> httpx.Response:
        if response.is_success:
            return response
        problem = _problem(response)
        # A wrong key or a proxy's error is no fault of the events, so they are kept.
        if response.status_code in (400, 404, 413, 422) and "reason" in problem:
            raise Refusal(problem["reason"], problem["detail"])
        if response.status_code == 413:
            raise Refusal("too_large", "the server takes no request of this size")
        if response.status_code == 403 and problem.get("reason") == "forbidden":
            raise Refusal("invalid_event", problem["detail"])  # kept, it would hold up the rest
        fault = f"HTTP {response.status_code} {problem.get('detail', '')}".strip()
        if response.status_code in (401, 403) or _is_challenge(response):
            self._tell(logging.ERROR, f"habitus does not accept this client ({fault})")
        raise Unavailable(fault)

    async def _send(
        self, method: str, url: str, *, can_shrink: bool = False, **parts: Any
    ) -> httpx.Response:
        """After a 429 nothing is sent for as long as it asks. The link bounds the whole.

        A list counts as all of its events, so a long wait for one may be none for its half.
        """
        while True:
            if (pause := self._paused_until - time.monotonic()) >= self._settings.deadline_seconds:
                raise Unavailable("HTTP 429: the tenant is over its rate limit")
            if pause > 0:
                await asyncio.sleep(pause)
            response = await self._http.request(method, url, **parts)
            if response.status_code != 429 or _is_challenge(response):
                return response
            self._tell(logging.WARNING, "the tenant is over its rate limit at habitus")
            if can_shrink and _pause(response) > 1:
                raise Refusal("too_large", "the tenant's rate limit has no room for this list")
            self._paused_until = time.monotonic() + _pause(response)

    def _tell(self, level: int, message: str) -> None:
        """Unlike an outage this does not pass by itself, so it is said again each minute."""
        if (now := time.monotonic()) >= self._quiet_until:
            self._quiet_until = now + _WARNING_SECONDS
            log.log(level, "%s", message)


def _user(user_id: str) -> str:
    return "/v1/users/" + _segment(user_id)


def _segment(name: str) -> str:
    return quote(str(name), safe="").replace(".", "%2E")


def _is_challenge(response: httpx.Response) -> bool:
    """In a flood of wrong keys, this is how a server says that ours is one."""
    return response.status_code == 429 and "www-authenticate" in response.headers


def _pause(response: httpx.Response) -> int:
    asked = response.headers.get("retry-after", "")
    return min(max(1, int(asked[:9])), _LONGEST_PAUSE) if asked.isdecimal() else 1


def _problem(response: httpx.Response) -> Json:
    is_problem = response.headers.get("content-type", "").startswith("application/problem+json")
    problem: Json = response.json() if is_problem else {}
    return problem
