"""Real Kafka, Postgres and Redis for tests."""

import os
import signal
import tempfile
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import docker

from habitus.local import Stack
from habitus.schemas.settings import Settings

VARIABLES = ("HABITUS_TEST_KAFKA", "HABITUS_TEST_POSTGRES_URL", "HABITUS_TEST_REDIS_URL")
# Read on import, before any test points HABITUS_HOME elsewhere.
TOOLS = Settings().home.expanduser().absolute() / "tools"


@dataclass(frozen=True)
class Services:
    kafka: str
    postgres_url: str
    redis_url: str


@contextmanager
def running_services():
    """The services that the environment names, or else containers, or else a stack of our own."""
    named = [os.environ.get(variable) for variable in VARIABLES]
    if all(named):
        yield Services(*named)
    elif any(named):
        raise RuntimeError(f"set all of {', '.join(VARIABLES)}, or none")
    elif _docker_answers():
        with _containers() as services:
            yield services
    else:
        with own_stack() as (_, services):
            yield services


@contextmanager
def scratch_home():
    """A new HABITUS_HOME that shares only its downloads with the user's. Its stack ends with it."""
    TOOLS.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="habitus test ") as directory:
        home = Path(directory)
        (home / "tools").symlink_to(TOOLS)
        try:
            yield home
        finally:
            Stack(Settings(home=home)).down()


@contextmanager
def own_stack():
    """A new stack and its services, which the caller may stop and start as it likes."""
    with scratch_home() as home:
        stack = Stack(Settings(home=home), usual_ports=False)
        status = stack.up(only_services=True)
        yield stack, Services(status.kafka, status.postgres_url, status.redis_url)
        if pid := stack.status().processes["kafka"].pid:
            os.kill(pid, signal.SIGKILL)  # it would spend seconds saving what is about to go


def _docker_answers():
    try:
        with closing(docker.from_env(timeout=5)) as client:
            return client.ping()
    except (docker.errors.DockerException, OSError):
        return False


@contextmanager
def _containers():
    from testcontainers.community.kafka import KafkaContainer
    from testcontainers.community.postgres import PostgresContainer
    from testcontainers.community.redis import RedisContainer

    broker = (
        KafkaContainer("confluentinc/cp-kafka:7.9.1")
        .with_kraft()
        .with_env("KAFKA_AUTO_CREATE_TOPICS_ENABLE", "false")
        .with_env("KAFKA_MESSAGE_MAX_BYTES", str(16 * 1024 * 1024))
    )
    with ExitStack() as started:
        kafka = started.enter_context(broker)
        postgres = started.enter_context(PostgresContainer("postgres:17", driver=None))
        redis = started.enter_context(RedisContainer("redis:8"))
        yield Services(
            kafka.get_bootstrap_server(),
            postgres.get_connection_url(),
            f"redis://{redis.get_container_host_ip()}:{redis.get_exposed_port(6379)}/0",
        )
