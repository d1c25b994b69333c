"""The local stack: Kafka, Postgres, Redis, a worker and the API, on loopback and without Docker."""

from habitus.cli.stack.stack import Stack
from habitus.cli.stack.status import Status

__all__ = ["Stack", "Status"]
