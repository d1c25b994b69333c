"""Cures for Kafka, as commands of its own tools that an administrator can paste."""

import shlex
from collections.abc import Mapping, Sequence

import orjson

from habitus.schemas.findings import folded
from habitus.schemas.settings import Settings
from habitus.streams.topics.plan import TopicPlan

TOPIC_RIGHTS = ("Read", "Write", "Describe", "DescribeConfigs")


def create(plan: TopicPlan, names: Sequence[str]) -> list[str]:
    alike: dict[tuple[str, ...], list[str]] = {}
    for name in names:
        config = tuple(f"--config {key}={value}" for key, value in plan.config(name).items())
        alike.setdefault(config, []).append(name)
    shape = f"--partitions {plan.partitions}", f"--replication-factor {plan.copies}"
    return [
        _for_each(plan.settings, some, "topics", "--create", *shape, *config)
        for config, some in alike.items()
    ]


def configure(settings: Settings, names: Sequence[str], key: str, value: str) -> str:
    return _for_each(settings, names, "configs", "--alter", f"--add-config {key}={value}")


def grow(settings: Settings, names: Sequence[str], partitions: int) -> str:
    return _for_each(settings, names, "topics", "--alter", f"--partitions {partitions}")


def reassign(settings: Settings, replicas: Mapping[str, Mapping[int, list[int]]]) -> list[str]:
    rows = ",\n".join(
        orjson.dumps({"topic": name, "partition": number, "replicas": brokers}).decode()
        for name, partitions in replicas.items()
        for number, brokers in partitions.items()
    )
    options = "--execute", "--reassignment-json-file replicas.json"
    return [
        f"""echo '{{"version":1,"partitions":[\n{rows}\n]}}' > replicas.json""",
        folded([*_tool(settings, "reassign-partitions"), *options]),
    ]


def allow(settings: Settings) -> list[str]:
    """All that a worker or a server needs. Each name starts with the prefix."""
    start = [*_tool(settings, "acls"), "--add", f"--allow-principal {_principal(settings)}"]
    start.append("--resource-pattern-type prefixed")
    prefix = settings.topic_prefix
    return [
        folded([*start, f"--topic {prefix}", *(f"--operation {one}" for one in TOPIC_RIGHTS)]),
        folded([*start, f"--group {prefix}", "--operation Read"]),
    ]


def _principal(settings: Settings) -> str:
    """The broker's own rules make it of a certificate or a token, so the shell asks for it."""
    if settings.kafka_security_protocol.startswith("SASL"):
        is_named = settings.kafka_sasl_mechanism.startswith(("PLAIN", "SCRAM"))
        name = settings.kafka_sasl_username if is_named else None
    else:
        name = None if settings.kafka_ssl_certfile else "ANONYMOUS"
    return shlex.quote(f"User:{name}") if name else '"User:${PRINCIPAL:?}"'


def _tool(settings: Settings, name: str) -> list[str]:
    servers = ",".join(server.strip() for server in settings.address("kafka").split(","))
    login = ["--command-config admin.properties"]
    is_open = settings.kafka_security_protocol == "PLAINTEXT"
    return [f"kafka-{name}.sh", "--bootstrap-server", shlex.quote(servers), *login * (not is_open)]


def _for_each(settings: Settings, names: Sequence[str], tool: str, *options: str) -> str:
    start, prefix = [*_tool(settings, tool), options[0]], settings.topic_prefix
    if len(names) == 1:
        return folded([*start, f"--topic {names[0]}", *options[1:]])
    return "\n".join(
        [
            folded(["for name in", *(name.removeprefix(prefix) for name in names)]),
            "do",
            folded([*start, f"--topic {prefix}$name", *options[1:]], indent="  "),
            "done",
        ]
    )
