"""Setting up a database, and refusing one that does not fit."""

from habitus.storage.postgres.journal import Journal
from habitus.storage.postgres.migrate import known_migrations


def test_migrating_again_does_nothing_and_a_worker_refuses_what_does_not_fit(deployment):
    assert deployment.command("migrate").stdout == "Nothing to do.\n"
    assert [name for (name,) in deployment.sql("SELECT name FROM migrations ORDER BY 1")] == list(
        known_migrations()
    )

    other_topics = deployment.command("worker", status=2, HABITUS_TOPIC_PREFIX="other.")
    assert "HABITUS_TOPIC_PREFIX" in other_topics.stderr
    deployment.sql("DELETE FROM migrations")
    assert "run `habitus migrate`" in deployment.command("worker", status=2).stderr


def test_only_a_lanes_old_ids_and_merges_are_forgotten(deployment):
    for number, (lane, at) in enumerate([("user/0", 10), ("user/0", 30), ("user/1", 10)]):
        deployment.sql("INSERT INTO seen VALUES ($1, $2, 0, $3, 't')", bytes([number]), at, lane)
        deployment.sql("INSERT INTO merges VALUES ($1, $2, $3, '', '{}')", lane, number, at)
    deployment.connected(
        lambda session: Journal(session.backend.store.database, {}).forget("user/0", 20)
    )
    kept = [("user/0", 30), ("user/1", 10)]
    assert deployment.sql("SELECT lane, at FROM seen ORDER BY 1") == kept
    assert deployment.sql("SELECT lane, through FROM merges ORDER BY 1") == kept
