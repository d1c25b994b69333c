"""The service layer on an SQLite file, in the place of the HTTP server."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

import orjson

from habitus.client.settings import ClientSettings
from habitus.drivers.embedded.backend import EmbeddedBackend
from habitus.memory.kernel.tables import encode
from habitus.memory.rules.copies import changed_copies
from habitus.memory.rules.queries import RuleFilter, list_questions, list_rules
from habitus.schemas.access import local_principal
from habitus.schemas.copies import Wanted
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Unavailable
from habitus.schemas.parsing import clean_text, parse_json
from habitus.schemas.settings import Settings, from_environment
from habitus.service import decide, events, roles
from habitus.service.session import Session
from habitus.storage.sqlite.file import SqliteFile

log = logging.getLogger("habitus.client")
_ERROR_SECONDS = 60


def check_database(settings: ClientSettings) -> None:
    """Makes the file if it is missing, and raises if it cannot be used."""
    assert settings.database is not None
    _engine_settings(settings)
    with closing(SqliteFile(settings.database)) as file, file.reading():
        pass


def _engine_settings(settings: ClientSettings) -> Settings:
    """PORT is the program's own, and may hold anything."""
    return from_environment(Settings, database=settings.database, HABITUS_PORT=4104)


class EmbeddedTransport:
    def __init__(self, settings: ClientSettings) -> None:
        self._backend, self._tenant = EmbeddedBackend(_engine_settings(settings)), settings.tenant
        self._quiet_until = 0.0

    async def decide(self, event: bytes, *, in_order: bool = False) -> Json:
        with self._session() as session:
            return (await events.answer_step(session, self._completed(session, event))).command

    async def publish(self, raws: list[bytes], /) -> list[str]:
        with self._session() as session:
            faults = await events.publish(session, [self._completed(session, raw) for raw in raws])
            await session.settle_admitted(published=True)
            return [fault.detail for fault in faults.values()]

    async def command(self, event: Json, number: int, wait: float) -> Json | None:
        user_id, uow_id, event_id = (clean_text(str(event[n])) for n in ("user_id", "uow_id", "id"))
        with self._session() as session:
            raw = await decide.next_command(session, user_id, uow_id, event_id, number, wait)
        return None if raw is None else dict(orjson.loads(raw))

    async def rules(self, user_id: str, step_name: str) -> list[Json]:
        wanted = RuleFilter(step=step_name)
        with self._session() as session:
            return await session.read(lambda r: list_rules(r, clean_text(user_id), wanted))

    async def questions(self, user_id: str) -> list[Json]:
        with self._session() as session:
            return await session.read(lambda r: list_questions(r, clean_text(str(user_id))))

    async def check_out(self, event: Json) -> Json:
        with self._session() as session:
            return await roles.check_out(session, **event)

    async def copy(self, user: Json) -> bytes:
        with self._session() as session:
            return encode(await session.read(partial(changed_copies, wanted=[Wanted(**user)])))

    async def close(self) -> None:
        await self._backend.close()

    def _completed(self, session: Session, raw: bytes) -> bytes:
        event = parse_json(raw, session.settings.max_event_depth)
        return events.completed(session, event, tenant_named=self._tenant is not None)

    @contextmanager
    def _session(self) -> Iterator[Session]:
        """A full disk is an outage to the steps, but it does not pass by itself."""
        self._backend.start_clock()
        try:
            yield Session(self._backend, self._tenant or "default", local_principal())
        except Unavailable as error:
            if (now := time.monotonic()) >= self._quiet_until:
                self._quiet_until = now + _ERROR_SECONDS
                log.error("%s", error)
            raise
