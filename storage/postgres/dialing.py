"""Making connections: to the primary among a URL's hosts, directly or by way of a pooler."""

import asyncio
import time
from typing import Any

import asyncpg

from habitus.storage.postgres.link import Base, Link
from habitus.storage.postgres.pooled import STANDBY, Held, Shared
from habitus.storage.postgres.url import STANDBY_WILL_DO, missing_file, parse_url

BACKEND = "concat(pid, ' ', extract(epoch FROM backend_start))"  # a pid alone is used again
_GREETING = f"""SELECT pg_backend_pid(), pg_is_in_recovery(),
    (SELECT {BACKEND} FROM pg_stat_get_activity(pg_backend_pid()))"""
_TRIAL = "BEGIN; SELECT FROM pg_sleep(0.1) WHERE current_setting('transaction_read_only') = 'off'"
_HIGHEST_PID = 2**22  # PgBouncer makes up a number of 32 bits
_HEAD_START_SECONDS, _GREETING_SECONDS, _LONGEST_LOGIN_SECONDS = 0.25, 3, 3600
_SWEEP_WIDTH, _SWEEP_ROUNDS, _TRIAL_SECONDS, _REST_SECONDS = 10, 4, 1.5, 10


class Dialer:
    def __init__(self, url: str) -> None:
        self._text, self.url = url, parse_url(url)
        self._poolers: set[str] = set()  # those of the hosts that have turned out to be one
        self._sweeps: dict[str, asyncio.Task[None]] = {}
        self._resting_until = 0.0

    async def dial(self, *, held: bool = False, standby_too: bool = False, **options: Any) -> Link:
        """A `held` one has a session to itself."""
        try:
            return await self._dial_any(held, standby_too or self.url.standby_too, options)
        except ConnectionError as error:
            if str(error) != STANDBY or not STANDBY_WILL_DO.get():
                raise
        return await self._dial_any(held, True, options)

    def sweep(self) -> None:
        """Have the poolers drop their connections that are silent, or lead to a standby."""
        for host in self._poolers:
            self._start_sweep(host)

    async def _dial_any(self, held: bool, standby_too: bool, options: Any) -> Link:
        """Hosts are tried side by side: one may be frozen."""
        found: list[Link] = []

        async def attempt(place: int, host: str) -> Link:
            await asyncio.sleep(place * _HEAD_START_SECONDS)
            async with asyncio.timeout(self.url.connect_seconds):
                found.append(link := await self._dial_one(host, held, standby_too, options))
            return link

        attempts = [asyncio.create_task(attempt(*pair)) for pair in enumerate(self.url.hosts)]
        chosen, errors = None, []
        try:
            for next_done in asyncio.as_completed(attempts):
                try:
                    chosen = await next_done
                except Exception as error:
                    errors.append(error)
                else:
                    return chosen
            raise min(errors, key=lambda error: str(error) == STANDBY)  # the primary's says more
        finally:
            for task in attempts:
                task.cancel()
                task.add_done_callback(lambda done: done.cancelled() or done.exception())
            for link in found:
                if link is not chosen:
                    link.terminate()

    async def _dial_one(self, host: str, held: bool, standby_too: bool, options: Any) -> Link:
        link = await self._log_in(host, options)
        if self.url.pooled or not 0 < link.get_server_pid() <= _HIGHEST_PID:
            self._poolers.add(host)
        try:
            async with asyncio.timeout(_GREETING_SECONDS if host in self._poolers else None):
                return await self._greet(host, link, held, standby_too)
        except OSError:
            if host not in self._poolers:
                raise
        # The pooler's address may be right again, while its old connections are not.
        await asyncio.wait([self._start_sweep(host)], timeout=_GREETING_SECONDS)
        return await self._greet(host, await self._log_in(host, options), held, standby_too)

    async def _log_in(self, host: str, options: Any) -> Shared:
        try:
            link: Shared = await asyncpg.connect(
                host,
                timeout=_LONGEST_LOGIN_SECONDS,
                connection_class=Shared,
                # The same for all, or a pooler would spend a round trip on changing it.
                server_settings={"application_name": self.url.application_name or "habitus"},
                **options,
            )
        except (FileNotFoundError, PermissionError) as error:
            raise missing_file(self._text) or error from None
        except asyncpg.ProtocolViolationError as error:
            if "unsupported startup parameter" not in str(error):
                raise
            cure = "the pooler refuses it, so take it from the URL and use ALTER ROLE ... SET"
            raise ConnectionError(f"{error}: {cure}") from None
        return link

    async def _greet(self, host: str, link: Shared, held: bool, standby_too: bool) -> Link:
        """Find out what is at the other end, and become the kind of link that suits it."""
        try:
            link.set_socket_options(self.url.socket_options)
            await link.send(Base.execute, "BEGIN")
            pid, is_standby, backend = await link.send(Base.fetchrow, _GREETING)
            if pooled := self.url.pooled or pid != link.get_server_pid():
                self._poolers.add(host)
            if is_standby and not standby_too:
                raise ConnectionError(STANDBY)
            link.standby_too = standby_too
            if pooled and held:
                link.__class__ = Held
                await link.hold()
            else:
                await link.end(commit=False)
            if not pooled:
                link.__class__, link.tag = Link, None
            if held or not pooled:
                link.backend = backend
        except BaseException:
            link.terminate()
            raise
        return link

    def _start_sweep(self, host: str) -> asyncio.Task[None]:
        if host not in self._sweeps or self._sweeps[host].done():
            self._sweeps[host] = asyncio.create_task(self._sweep(host))
        return self._sweeps[host]

    async def _sweep(self, host: str) -> None:
        """A pooler closes a server connection whose client leaves within a transaction. Met one
        by one, each would cost a time-out, so many are taken at once."""
        if time.monotonic() < self._resting_until:
            return
        for _ in range(_SWEEP_ROUNDS):
            links: list[Shared] = []
            try:
                await _at_once([self._join(host, links) for _ in range(_SWEEP_WIDTH)])
                verdicts = await _at_once([_is_sound(link) for link in links])
            finally:
                for link in links:
                    link.terminate()
            if all(verdict is True for verdict in verdicts):
                return
        if not any(isinstance(verdict, bool) for verdict in verdicts):
            # Postgres itself is away, and the pooler counts each who has waited for it.
            self._resting_until = time.monotonic() + _REST_SECONDS

    async def _join(self, host: str, links: list[Shared]) -> None:
        links.append(await self._log_in(host, {}))


async def _at_once(calls: list[Any]) -> list[Any]:
    limited = [asyncio.wait_for(call, _TRIAL_SECONDS) for call in calls]
    return await asyncio.gather(*limited, return_exceptions=True)


async def _is_sound(link: Shared) -> bool:
    if await link.execute(_TRIAL) != "SELECT 1":
        return False
    await link.end(commit=False)
    return True
