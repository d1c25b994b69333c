"""The engine on Kafka, Postgres and Redis."""
