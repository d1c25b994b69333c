"""What a guard does to the release's client, which knows nothing of guards."""

import select

from tests.support.deployment import Live, eventually
from tests.support.embedded import FileDeployment
from tests.support.gate import guard

PAYING = """
import sys
from habitus.client import Habitus

ask = lambda question: print("asked", flush=True) or "approve"
habitus = Habitus("ada", ask=ask, api_url=sys.argv[1], breaker_seconds=0.2, deadline_seconds=30)
pay = habitus.step("bank", "pay")(lambda name: print("paid", name, flush=True))
for name in ("approved", "left waiting", "begun in the outage"):
    pay(name)
"""


def test_it_waits_for_the_approvers_but_runs_the_step_while_habitus_is_away(release, tmp_path):
    def questions():
        return live.http.get("/v1/users/ada/decisions").json()["items"]

    with FileDeployment(tmp_path) as habitus:
        server = habitus.start_api()
        with Live(habitus, "default") as live:
            live.send("rule-saved", user_id="admin", rule=guard())
            program = habitus.python(PAYING, habitus.api_url, **release.variables)
            (first,) = eventually(questions)
            for person in ("bob", "cy"):
                assert not select.select([program.stdout], [], [], 0.3)[0]
                given = {"request_id": first["request_id"], "decided_by": person}
                live.send("decision-made", user_id="ada", choice="approve", **given)
            assert program.stdout.readline() == "paid approved\n"
            eventually(questions)
            server.kill()
        assert program.stdout.read() == "paid left waiting\npaid begun in the outage\n"
