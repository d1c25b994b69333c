"""The simulator, a file and the full stack: the same events, the same outputs, the same state."""

from datetime import UTC, datetime, timedelta

import orjson
import pytest

from habitus.engine.publishing import Outgoing
from habitus.storage.sqlite.queries import NAMED
from tests.support.deployment import Deployment
from tests.support.embedded import FileDeployment
from tests.support.holding import a_teams_day
from tests.support.mixture import THRESHOLDS, comparable, mixture, rows_of, simulated

SEED = 4
PAST, FUTURE = (datetime(year, 1, 1, tzinfo=UTC) for year in (2001, 2101))
ODD = 'Zoë "100%" \\ [1]'
TRAIL = ("trail", ["t", "u"], None, None, None, None, 50, 0)
# One story through every named query, with the types that the service layer gives.
QUERIES = [
    ("standing", [], []),
    ("add_key", "a", b"\x00\xff", "t", "user", "ada", ["bot", ODD], "laptop", FUTURE, False),
    ("add_key", "b", b"b", "t", "user", ODD, [], "", None, False),
    ("add_key", "c", b"c", "s", "admin", None, [], "old", PAST, False),
    ("add_key", "d", b"d", "s", "engine", None, [], "chat", None, True),
    *(("keys_among", ["a", "none"]), ("keys", None), ("keys", "t"), ("key_names", ["a", "none"])),
    ("standing", ["a", "b", "none"], [2, 1, 0]),
    *(("open_session", b"0", "a", -5.0), ("keys_of_sessions", ["30", "ff"])),
    *(("open_session", b"1", "a", 60.5), ("open_session", b"2", "b", 60.0)),
    *(
        ("keys_of_sessions", ["31", "ff"]),
        ("close_session", b"1"),
        ("keys_of_sessions", ["31", "ff"]),
    ),
    *(("set_limits", "t", 0.001, None, 8192), ("set_limits", "t", None, 40, None)),
    *(("set_limits", "s", 0.0, None, None), ("limits",), ("reset_limits", "t"), ("limits",)),
    (
        *("record", "key:a", "user", "http", "unknown", ["t", "t", "u"], ["saved", "gone", "gone"]),
        *(["", "007", ""], [ODD, "ada", None], ["1", None, "null"], [None, ODD, "bo"]),
    ),
    *(("settle", [3, 1], ["refused", "applied"]), ("name_target", [1, 2], "rule_id=r"), TRAIL),
    ("trail", ["t"], "ada", "key:a", "gone", PAST, 5, 0),
    ("trail", ["t"], None, "nobody", None, None, 5, 0),
    ("trail", ["t", "u"], None, None, "gone", None, 1, 1),
    ("trail", ["t"], None, None, None, FUTURE, 5, 0),
    *(("named_in_tables", "t"), ("keys_of_sessions", ["32", "ff"]), ("forget_user", "t", ODD)),
    *(("keys_of_sessions", ["32", "ff"]), ("keys", "t"), TRAIL, ("standing", ["a", "b"], [2, 0])),
    *(("prune", 3600.0, 5), ("prune", -5.0, 5), TRAIL),
    *(("purge_keys",), ("revoke_key", "a"), ("keys", None), ("purge_keys",), ("keys", None)),
    *(("tenants", 1), ("tenants", 9), ("of_every_tenant", "rule")),
    *(("owners", "default", ["rule", "uow"], 3), ("owners", "other", ["rule", "uow"], 500)),
    *(("dependencies", None, "", 5), ("dependencies", "default", "9", 1)),
    ("unindexed", "default", "", 5),
    *(("parked_before", 2**62, 5), ("unpark", [1])),
    *(("last_night", 5), ("last_night", 6), ("begin_night", 4, 7), ("take", 60.0)),
    *(("begin_night", 5, 8), ("last_night", 9), ("named_in_tables", "default"), ("take", 60.0)),
    *(("take", 60.0), ("put_back", "default", "ada"), ("renew", "default", "ada", -1.0)),
    *(("finish", "default", "ada", 7), ("take", -1.0), ("take", 60.0)),
    *(("finish", "default", "ada", 8), ("named_in_tables", "default"), ("begin_night", 8, 9)),
    *(("leave_queue", "default", "ada"), ("take", 60.0)),
    *(("webhook_holds", "l"), ("all_kept",), ("lease_sender", "a", 5, 9), ("pause_webhook", 7)),
    *(("lease_sender", "b", 8, 12), ("lease_sender", "a", 8, 12), ("release_sender", "a")),
    *(("lease_sender", "b", 8, 12), ("pause_webhook", 6)),
    ("keep_delivery", "t", "1", "l", b"{}", 5, 1, "400", 5, 8, 0, True, ["ada", ODD], 4, False),
    ("keep_delivery", "t", "2", "l", b"{}", 6, 0, None, None, 1, 0, False, ["ada"], 6, True),
    ("keep_delivery", "t", "2", "l", b"{}", 7, 0, None, None, 1, 0, False, ["ada"], 6, True),
    ("keep_delivery", "u", "3", "m", b"{}", 7, 0, None, None, 1, 0, False, [], 7, False),
    *(("webhook_holds", "l"), ("all_kept",), ("count_kept", "t"), ("named_in_deliveries", "t")),
    *(("due_lines", True, 6, 5), ("due_lines", True, 7, 5), ("due_lines", False, 7, 5)),
    *(("first_in_line", "l", False), ("longest_aside", "l", 7), ("longest_aside", "l", 8)),
    *(("note_refusal", "t", "2", 1, "429", 9, 40, 30, False), ("hurry_deliveries", "u", 10)),
    *(("kept_deliveries", "t", 1, 1), ("hurry_deliveries", None, 10), ("first_urged", "l")),
    *(("kept_deliveries", "t", 5, 0), ("waive_waits", "t")),
    *(("kept_deliveries", "t", 5, 0), ("urge_delivery", "u", "2"), ("urge_delivery", "t", "2")),
    *(("first_urged", "l"), ("put_line_off", "l", 2, 50, 9, True), ("due_lines", True, 20, 5)),
    *(("wake_lines", "t", 20), ("put_line_off", "l", 2, 50, 9, True), ("due_lines", True, 9, 5)),
    *(("wake_line", "l"), ("end_line", "l", 3), ("due_lines", False, 9, 5)),
    *(("forget_deliveries", "t", ODD), ("expire_deliveries", 9, 5), ("end_empty_lines",)),
    *(("due_lines", False, 9, 5), ("drop_deliveries", "u", 5), ("drop_delivery", "t", "2")),
]
UNORDERED = ("named_in_tables", "named_in_deliveries", "of_every_tenant", "prune")


@pytest.fixture(scope="module")
def team():
    return a_teams_day(**THRESHOLDS)


@pytest.fixture(scope="module")
def both(services, tmp_path_factory, team):
    """A stack and a file, each with the `outcomes` of the events, which it had in lockstep."""

    async def play(session):
        apply = session.backend.publisher.apply
        return [(await apply([Outgoing.of(raw)]))[0] for raw in raws]

    raws = mixture(SEED) + [orjson.dumps(event) for event in team.events]
    folder = tmp_path_factory.mktemp("drivers")
    file = FileDeployment(folder, **THRESHOLDS)
    with Deployment(services, folder, partitions=1, **THRESHOLDS) as stack:
        worker = stack.start_worker(wait=False, HABITUS_HASH_KEY=THRESHOLDS["hash_key"])
        file.outcomes, stack.outcomes = file.connected(play), stack.connected(play)
        worker.kill()
        yield stack, file


def test_all_three_give_the_same_outputs_and_reach_the_same_state(both, team):
    (stack, file), (outputs, rows) = both, simulated(SEED, *map(orjson.dumps, team.events))
    states = [
        one["state"] for some in outputs for one in some if one["type"] == "dependency-changed"
    ]
    assert {*states[-8:]} == {"down", "throttled", "paused", "healthy"}
    for driver in both:
        assert [comparable(one.outputs) for one in driver.outcomes] == outputs
        assert rows_of(driver) == rows
    assert [one.repeat for one in stack.outcomes] == [one.repeat for one in file.outcomes]
    placed = "SELECT kind, tenant, owner, grp, key, lane, due FROM state"
    assert set(stack.sql(placed)) == set(file.sql(placed))


def test_each_named_query_gives_what_its_twin_gives(both):
    def plain(value):
        """Each store reads its own clock."""
        now = datetime.now(UTC)
        if isinstance(value, datetime) and abs(value - now) < timedelta(hours=1):
            return "a moment ago"
        if isinstance(value, int) and abs(value / 1000 - now.timestamp()) < 3600:
            return "a moment ago, in milliseconds"
        return value

    async def ask(session):
        answers = []
        for name, *arguments in QUERIES:
            rows = await session.backend.store.database.query(name, *arguments)
            rows = [tuple(map(plain, row)) for row in rows]
            answers.append((name, sorted(rows) if name in UNORDERED else rows))
        return answers

    for driver in both:  # the queue's order is no promise, so one user is left to be in it
        driver.sql("DELETE FROM state WHERE kind = 'conversation_profile' AND owner <> 'ada'")
    of_postgres, of_sqlite = (driver.connected(ask) for driver in both)
    assert of_sqlite == of_postgres
    assert {name for name, *_ in QUERIES} == NAMED.keys() - {"lanes"}  # a file has only one lane
