"""The fleet's trial in short: a dozen clients, and one worker killed."""

import pytest

from tests.faults.fleet.trial import Options, play

SHORT = Options(clients=12, limit=2, hidden=4, rate=12, seconds=0.5, kills=("drain",))


@pytest.mark.long
async def test_an_outage_and_a_kill_cost_no_run_and_the_limit_holds(services, tmp_path):
    report = await play(services, tmp_path, SHORT)
    assert report["problems"] == []
    assert report["most_at_once"] == SHORT.limit and report["waiting_at_kills"]["drain"]
    assert report["calls"]["503"] and report["calls"]["200"] == report["runs"]
