"""Runs the checks of all services at once, each within a limit of time."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple
from urllib.parse import unquote

from habitus.drivers.doctor import clocks, file, kafka, postgres, redis
from habitus.drivers.doctor.visit import Visit
from habitus.schemas.errors import HabitusError, Misconfigured
from habitus.schemas.findings import Finding
from habitus.schemas.settings import Service

_CURES = postgres.CURES | redis.CURES  # by a part of the error
# The libraries' words for it, which only repeat the address.
_NO_CONNECTION = re.compile(r"\w+: (KafkaConnectionError: Unable to bootstrap|\[?Err\w+ 111\b)")
_WAITS = 4  # of `Visit.seconds` each, for all of a service's checks
_URL = re.compile(r"[^:]*://(?:(?P<login>[^/?#]*)@)?(?P<place>[^?#]*)(?P<rest>.*)", re.DOTALL)


class Section(NamedTuple):
    service: str
    address: str | None
    findings: list[Finding]


async def examine(visit: Visit) -> list[Section]:
    settings = visit.settings
    if settings.database is not None:
        findings = list(file.examine(settings.database, visit.seconds))
        return [Section("SQLite", str(settings.database), findings)]
    if not (settings.kafka or settings.postgres_url or settings.redis_url):
        settings.address("kafka")  # says how to name a deployment
    sections = await asyncio.gather(
        _section(visit, "Kafka", "kafka", kafka.examine),
        _section(visit, "Postgres", "postgres_url", postgres.examine),
        _section(visit, "Redis", "redis_url", redis.examine),
    )
    topics, state = visit.topic_partitions, visit.state_partitions
    if topics and state and topics != state:
        text = f"The topics have {topics} partitions, but users' state is laid out for {state}."
        steps = [f"habitus repartition {max(topics, state)}"]
        sections[0].findings.append(Finding("layout", "fault", text, "Stop the workers:", steps))
    found = [*sections, Section("Clocks", None, list(clocks.compare(visit)))]
    return [section for section in found if section.findings]


async def _section(
    visit: Visit, name: str, setting: Service, checks: Callable[[Visit], AsyncIterator[Finding]]
) -> Section:
    variable, given = f"HABITUS_{setting.upper()}", getattr(visit.settings, setting)
    if given is None:
        unset = Finding("reachable", "fault", f"{variable} is not set.", f"Set it to your {name}.")
        return Section(name, None, [unset])
    address, secrets = (given, []) if setting == "kafka" else _without_secrets(given)
    findings: list[Finding] = []
    cure = f"See that it runs, that {variable} is right, and that this machine can reach it."
    try:
        async with asyncio.timeout(_WAITS * visit.seconds):
            async for finding in checks(visit):
                findings.append(finding)  # it stays if a later check fails
        return Section(name, address, findings)
    except TimeoutError:
        cause = f"{name} did not answer in time"
    except Misconfigured as error:
        cause, cure = str(error), "Correct that setting."
    except HabitusError as error:
        cause = str(error)
        cure = next((own for sign, own in _CURES.items() if sign in cause), cure)
        if _NO_CONNECTION.match(cause):
            cause = f"{name} takes no connection at that address"
    except ValueError:  # its message would quote a part of the URL
        cause, cure = f"{variable} cannot be read", "Correct its host, port and options."
    if address is None and not findings:
        cause = f"Cannot connect, and {variable} has an @ after its host"
        cure = "Percent-encode each @, /, ? and # of the password: %40, %2F, %3F and %23."
    for secret in secrets:
        cause = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", cause)
    rest = " The other checks were not made." if findings else ""
    failure = Finding("reachable", "fault", f"{cause.rstrip('.')}.{rest}", cure)
    return Section(name, address, [*findings, failure])


def _without_secrets(url: str) -> tuple[str | None, list[str]]:
    """Its host and path, unless part of a password may have been taken for them. And its
    passwords, which a server's error may quote."""
    parts = _URL.fullmatch(url)
    assert parts is not None
    secrets = re.findall(r"password=([^&]+)", parts["rest"])
    secrets.append((parts["login"] or "").partition(":")[2])
    is_clear = "@" not in parts["place"] + ("" if parts["login"] else parts["rest"])
    spellings = [form for secret in secrets if secret for form in (secret, unquote(secret))]
    return parts["place"] if is_clear else None, spellings
