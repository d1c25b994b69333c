"""Requests of Kafka's protocol that aiokafka lacks, each at the one version that is needed."""

from collections.abc import Callable, Mapping
from typing import Any

from aiokafka.errors import IncompatibleBrokerVersion
from aiokafka.protocol.api import RequestStruct, Response
from aiokafka.protocol.types import (
    Array,
    Boolean,
    CompactArray,
    CompactString,
    Int8,
    Int16,
    Int32,
    Schema,
    String,
    TaggedFields,
)

_TEXT, _COMPACT, _NUMBERS = String(), CompactString(), Array(Int32)
TOPIC, BROKER = 2, 4  # the kinds of resource that have settings


def _fields(**types: Any) -> list[tuple[str, Any]]:
    return list(types.items())


def _request(
    key: int, version: int, asks: list[tuple[str, Any]], answers: list[tuple[str, Any]]
) -> Callable[..., Any]:
    class Answer(Response):  # type: ignore[misc]
        API_KEY, API_VERSION, SCHEMA = key, version, Schema(("throttle", Int32), *answers)

    class Question(RequestStruct):  # type: ignore[misc]
        API_KEY, API_VERSION, SCHEMA, RESPONSE_TYPE = key, version, Schema(*asks), Answer
        FLEXIBLE_VERSION = asks[-1][1] is TaggedFields

        def prepare(self, versions: Mapping[int, tuple[int, int]]) -> "Question":
            oldest, newest = versions.get(key, (0, -1))
            if not oldest <= version <= newest:
                raise IncompatibleBrokerVersion(f"it lacks version {version} of request {key}")
            return self

    return Question


_PARTITION = _fields(
    code=Int16, index=Int32, leader=Int32, epoch=Int32, all=_NUMBERS, isr=_NUMBERS, away=_NUMBERS
)
# Metadata, with what the caller may do to each topic. From Kafka 2.3.
TopicRights = _request(
    3,
    8,
    _fields(topics=Array(_TEXT), may_create=Boolean, on_cluster=Boolean, on_topics=Boolean),
    _fields(
        brokers=Array(*_fields(id=Int32, host=_TEXT, port=Int32, rack=_TEXT)),
        cluster=_TEXT,
        controller=Int32,
        topics=Array(
            *_fields(
                code=Int16,
                name=_TEXT,
                is_internal=Boolean,
                partitions=Array(*_PARTITION),
                operations=Int32,
            )
        ),
        operations=Int32,
    ),
)

# DescribeCluster, with the brokers that are registered but down. From Kafka 4.0.
RegisteredBrokers = _request(
    60,
    2,
    _fields(with_operations=Boolean, endpoint=Int8, with_fenced=Boolean, tags=TaggedFields),
    _fields(
        code=Int16,
        message=_COMPACT,
        endpoint=Int8,
        cluster=_COMPACT,
        controller=Int32,
        brokers=CompactArray(
            *_fields(
                id=Int32,
                host=_COMPACT,
                port=Int32,
                rack=_COMPACT,
                is_fenced=Boolean,
                tags=TaggedFields,
            )
        ),
        operations=Int32,
        tags=TaggedFields,
    ),
)

# IncrementalAlterConfigs. aiokafka's AlterConfigs resets every setting that it is not given.
_CHANGES = Array(*_fields(name=_TEXT, operation=Int8, value=_TEXT))
SetConfigs = _request(
    44,
    0,
    _fields(resources=Array(*_fields(kind=Int8, name=_TEXT, set=_CHANGES)), only_check=Boolean),
    _fields(resources=Array(*_fields(code=Int16, message=_TEXT, kind=Int8, name=_TEXT))),
)
