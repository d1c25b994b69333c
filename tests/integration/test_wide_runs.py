"""Pages on the real worker, which is killed between two of them."""

from habitus.engine.simulator import Simulator
from habitus.schemas.policy import Policy
from tests.support.deployment import Deployment, eventually
from tests.support.maintenance import habitus, publish, settled, stop
from tests.support.story import Events
from tests.support.wide import call, limit

PAGE, WIDE = 2, 300
JOBS = "SELECT key FROM state WHERE kind = 'user_job'"


def test_a_release_outlives_its_worker_lets_others_by_and_replays(services, tmp_path):
    story = Events()
    limit(story, 1)
    waiting = [story.started(call(n), uow_id="run").id for n in range(WIDE + 1)][1:]
    story.send("rule-deleted", rule_id="llm")
    story.tenant = "other"
    beside = story.started("mail.get")
    story.tenant = "default"
    story.end("run")
    rule, *starts, deletion, other, ending = story.events

    with Deployment(services, tmp_path, partitions=1, page_size=PAGE) as deployment:
        worker = deployment.start_worker(HABITUS_WORKER_ID="one")
        publish(deployment, [rule])
        publish(deployment, starts)
        publish(deployment, [deletion], wait=False)
        eventually(lambda: deployment.sql(JOBS))
        worker.kill()
        worker.wait()
        assert deployment.sql(JOBS)
        publish(deployment, [other], wait=False)
        worker = deployment.start_worker(HABITUS_WORKER_ID="one")
        eventually(lambda: not deployment.sql(JOBS))
        publish(deployment, [ending])
        outputs = settled(deployment)
        stop(worker)

        commands = {c["id"]: c for c in deployment.outputs("rule-commands")}.values()
        went_on = [c["event_id"] for c in commands if c["verdict"] == "proceed"][1:]
        assert went_on.index(beside.id) < WIDE
        assert [event_id for event_id in went_on if event_id != beside.id] == waiting
        simulator = Simulator(Policy(page_size=PAGE))
        simulated = [output for event in story.events for output in simulator.send(event)]
        assert {o["id"]: o for o in outputs} == {o["id"]: o for o in simulated}
        assert not deployment.sql("SELECT FROM state WHERE kind IN ('uow_shard', 'key_node')")
        assert habitus(deployment, "replay", "--verify").stdout.startswith("No difference")
