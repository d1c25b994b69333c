"""The local stack: Kafka, Postgres, Redis, a worker and the API, on loopback and without Docker."""

from habitus.local.stack import Stack, Status

__all__ = ["Stack", "Status"]
