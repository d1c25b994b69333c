"""habitus's own processes on real services, with topics and a database of their own."""

import asyncio
import os
import socket
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import asyncpg
import httpx
import orjson
from aiokafka.admin import AIOKafkaAdminClient

from habitus.drivers.connect import backend_for
from habitus.schemas.settings import Settings
from habitus.service.session import Session
from habitus.streams.clients import running
from tests.support.story import Caused, Events

HABITUS = [sys.executable, "-P", "-m", "habitus.cli"]


def run(coroutine):
    """Works in sync and async tests alike."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, coroutine).result()


def eventually(check, seconds=60):
    """The first true result of `check`."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"still {result!r} after {seconds} s"
        time.sleep(0.05)
    return result


def as_lines(events):
    return b"".join(orjson.dumps(event) + b"\n" for event in events)


class Deployment:
    def __init__(self, services, folder, partitions=3, **settings):
        self.services, self.folder, self.name = services, folder, f"t{uuid.uuid4().hex[:10]}"
        self.processes, self.api_url = [], None
        url = urlsplit(services.postgres_url)._replace(path=f"/{self.name}").geturl()
        self.settings = Settings(
            home=folder,
            kafka=services.kafka,
            postgres_url=url,
            redis_url=services.redis_url,
            topic_prefix=f"{self.name}.",
            partitions=partitions,
            **{"clock_enabled": False, **settings},
        )

    def __enter__(self):
        run(_execute(self.services.postgres_url, f"CREATE DATABASE {self.name}"))
        self.connected(lambda session: session.backend.set_up())
        return self

    def __exit__(self, *error):
        for process in self.processes:
            process.kill()
            process.wait()
        run(self._remove())

    def environment(self, **more):
        """Keywords are further variables, such as HABITUS_CLOCK_ENABLED="true"."""
        chosen = self.settings.model_dump(mode="json", exclude_unset=True)
        own = {f"HABITUS_{name.upper()}": str(value) for name, value in chosen.items()}
        others = {k: v for k, v in os.environ.items() if not k.startswith(("HABITUS_", "OPENAI_"))}
        return {**others, **own, "NIGHTLY_ENABLED": "false", **more}

    def spawn(self, *arguments, **variables):
        """A process in the background. Its `log` is the path of all that it prints."""
        log = self.folder / f"{arguments[0]}-{len(self.processes)}.log"
        with log.open("wb") as file:
            process = subprocess.Popen(
                [*HABITUS, *map(str, arguments)],
                env=self.environment(**variables),
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
            )
        process.log = log
        self.processes.append(process)
        return process

    def start_worker(self, wait=True, **variables):
        """Give a worker and its successor one HABITUS_WORKER_ID to skip the session time-out."""
        ready = self.folder / f"ready-{len(self.processes)}"
        process = self.spawn("worker", "--ready-file", ready, **variables)
        process.is_ready = ready.exists
        if wait:
            _until_ready(process, ready.exists)
        return process

    def start_api(self, port=0, **variables):
        with socket.create_server(("127.0.0.1", port)) as free:
            port = free.getsockname()[1]
        process = self.spawn("serve", HABITUS_PORT=str(port), **variables)
        self.api_url = process.url = f"http://127.0.0.1:{port}"
        _until_ready(process, lambda: _answers(f"{process.url}/healthz"))
        return process

    def command(self, *arguments, input=None, status=0, timeout=200, **variables):
        """Run `habitus` to its end. `input` is bytes, or a list of events. `status` may be None."""
        done = subprocess.run(
            [*HABITUS, *map(str, arguments)],
            env=self.environment(**variables),
            input=as_lines(input) if isinstance(input, list) else input or b"",
            capture_output=True,
            timeout=timeout,
        )
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        assert status in (None, done.returncode), done.stderr
        return done

    def connected(self, work, tenant="default"):
        async def connect():
            async with backend_for(self.settings) as backend:
                return await work(Session(backend, tenant))

        return run(connect())

    def read(self, query, tenant="default"):
        return self.connected(lambda session: session.read(query), tenant)

    def sql(self, query, *arguments):
        return run(_execute(self.settings.postgres_url, query, *arguments))

    def topic(self, name):
        return self.settings.topic_prefix + name

    def outputs(self, *names):
        """All that these topics hold now."""

        async def read(session):
            records = session.backend.log.read_since([self.topic(name) for name in names], 0)
            return [orjson.loads(record.value) async for record in records]

        return self.connected(read)

    def as_new_tenant(self):
        return Live(self, f"t{uuid.uuid4().hex[:10]}")

    async def _remove(self):
        await _execute(self.services.postgres_url, f"DROP DATABASE {self.name} WITH (FORCE)")
        async with running(AIOKafkaAdminClient(bootstrap_servers=self.services.kafka)) as admin:
            await admin.delete_topics(
                [t for t in await admin.list_topics() if t.startswith(self.name)]
            )


class Live(Events):
    """A story that is played through the API, Kafka and a worker. `http` calls as its tenant."""

    def __init__(self, deployment, tenant):
        super().__init__(tenant)
        self.deployment = deployment
        self.http = httpx.Client(
            base_url=deployment.api_url, headers={"X-Tenant": tenant}, timeout=60, verify=False
        )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.http.close()

    def play(self, event, refusable):
        response = self.http.post("/v1/events?wait=true", json=event)
        assert response.status_code == 200, response.text
        caused = Caused(event, response.json()["outputs"])
        assert refusable or not caused.of("dead-letter"), caused
        return caused

    def command(self, *arguments, **options):
        return self.deployment.command(*arguments, HABITUS_TENANT=self.tenant, **options)

    def read(self, query):
        return self.deployment.read(query, self.tenant)


async def _execute(url, query, *arguments):
    connection = await asyncpg.connect(url, statement_cache_size=0)  # it may lead to a pooler
    try:
        return [tuple(row) for row in await connection.fetch(query, *arguments)]
    finally:
        await connection.close()


def _answers(url):
    try:
        return httpx.get(
            url, verify=False
        ).is_success  # plain HTTP, and a TLS context is slow to make
    except httpx.TransportError:
        return False


def _until_ready(process, is_ready):
    eventually(lambda: process.poll() is not None or is_ready())
    assert process.poll() is None, process.log.read_text()
