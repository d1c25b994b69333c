"""Kafka: topics, ordering, publishing and the Faust driver."""
