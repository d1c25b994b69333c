"""Going over to more partitions, with a backlog and letters under way."""

from collections import Counter

from aiokafka.admin import NewPartitions

from habitus.schemas.partitions import partition_of, role_key
from tests.support.deployment import eventually
from tests.support.maintenance import (
    administer,
    decide,
    habitus,
    lose_the_database,
    publish,
    renamed,
    state_of,
    stop,
)
from tests.support.story import Events
from tests.support.workload import ENTRIES, by_id, simulated, workload

TEAM = [f"teacher{number}" for number in range(5)]


def teaching():
    """Enough of a role answer alike for its rule to reach every lane."""
    story = Events()
    for user in TEAM:
        story.answer(story.empty(user_id=user, role_id="clerk"), "continue")
    story.tick()
    return renamed(story.events, "t")


def misplaced(deployment, partitions):
    found = []
    for tenant, kind, owner, _, key, lane, _, _ in state_of(deployment):
        if kind == "teacher":
            home = f"user/{partition_of(key, partitions)}"
        elif owner == lane:
            home = lane
        else:
            placed_by = owner if lane.startswith("user") else role_key(tenant, owner)
            home = f"{lane[:5]}{partition_of(placed_by, partitions)}"
        found += [(kind, owner, lane)] * (lane != home)
    return found


def test_the_state_is_laid_out_anew_and_every_answer_is_as_if_nothing_had_changed(deployment):
    day, newcomer = workload(60), Events()
    worker = deployment.start_worker()
    deployment.start_api()
    publish(deployment, teaching() + day[:120])
    assert (
        decide(deployment, newcomer.empty(user_id="user0", role_id="clerk").event | {"id": "n"})
        == "proceed"
    )
    assert "stop the workers" in habitus(deployment, "repartition", 5, status=2).stderr
    habitus(deployment, "backup", before := deployment.folder / "before.backup")
    habitus(deployment, "replay", "--into", "before")
    stop(worker)

    publish(deployment, day[120:240], wait=False)
    grown = {deployment.topic("step-failed"): NewPartitions(5)}
    administer(deployment, lambda admin: admin.create_partitions(grown))
    eventually(
        lambda: "habitus repartition 5" in habitus(deployment, "migrate", status=None).stderr
    )
    assert "cannot remove" in habitus(deployment, "repartition", 4, status=2).stderr
    assert misplaced(deployment, 5)

    done = habitus(deployment, "repartition", 5, "--json").json
    assert (done["before"], len(done["grown_topics"])) == (3, 7) and done["records"] > 120
    assert not misplaced(deployment, 5)
    for kind in ("role_rule", "clock"):
        lanes = deployment.sql("SELECT owner FROM state WHERE kind = $1 AND lane ^@ 'user'", kind)
        assert sorted(lanes) == [(f"user/{number}",) for number in range(5)]
    assert habitus(deployment, "repartition", 5).stdout == "Nothing to do.\n"
    habitus(deployment, "backup", after := deployment.folder / "after.backup")

    worker = deployment.start_worker()
    publish(deployment, day[200:])  # the first of these are repeats, now on other partitions
    commands, entries = simulated(teaching() + day)
    answered = by_id(c for c in deployment.outputs("rule-commands") if c["event_id"] != "n")
    assert answered == commands and Counter(deployment.sql(ENTRIES)) == entries
    assert deployment.outputs("dead-letters") == []
    stranger = next(user for user in "abcdefghij" if partition_of(user, 5) > 2)
    asking = newcomer.empty(user_id=stranger, role_id="clerk").event | {"id": "m"}
    assert decide(deployment, asking) == "proceed"

    assert habitus(deployment, "replay", "--snapshot", after, "--json").json["exact"]
    assert "from 3 to 5" in habitus(deployment, "replay", status=2).stderr
    assert "3 partitions" in habitus(deployment, "replay", "--snapshot", before, status=2).stderr
    late = habitus(deployment, "replay", "--into", "late", "--accept-loss", "--json").json
    assert late["gaps"] == ["it leaves out all that was read before the last repartition"]
    switching = habitus(deployment, "replay", "--switch", "before", "--accept-loss", status=2)
    assert "habitus repartition" in switching.stderr

    stop(worker)
    lose_the_database(deployment)
    assert "laid out for 3" in habitus(deployment, "restore", before, status=2).stderr
    habitus(deployment, "restore", before, "--accept-loss")
    assert deployment.sql("SELECT partitions FROM installation") == [(5,)]
    assert state_of(deployment) and not misplaced(deployment, 5)
