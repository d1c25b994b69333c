"""The simulated outage, its figures and its chart."""

from xml.etree import ElementTree

import pytest

from benchmarks.outage.__main__ import MANUAL, main
from habitus.testing.outage import PEERS, Backoff, Protected, World, play

SHORT = World(minutes=6, rate=0.4, limit=3, users=20)


def test_the_vendor_refuses_while_it_is_down_and_above_its_limit():
    outcome = play(SHORT, Backoff(1, 1))
    is_down = {(SHORT.down_at <= at < SHORT.up_at, status) for at, status in outcome.calls}
    assert is_down == {(True, 503), (False, 429), (False, 200)}
    answered = [at for at, status in outcome.calls if status == 200]
    assert len(answered) == len(outcome.runs)
    assert 3 * 10 <= sum(SHORT.up_at <= at < SHORT.up_at + 10 for at in answered) <= 3 * 11


def test_five_retries_last_a_minute_and_then_the_run_is_lost():
    outcome = play(SHORT, PEERS["Five retries"])
    doomed = [run for run in outcome.runs if SHORT.down_at <= run.began_at < SHORT.up_at - 63]
    assert doomed and {(run.attempt, run.done_at) for run in doomed} == {(6, None)}
    assert outcome.lost >= len(doomed) and outcome.late is None


def test_habitus_loses_no_run_and_spares_the_vendor():
    protected = Protected(SHORT)
    ours, peers = play(SHORT, protected), play(SHORT, PEERS["Temporal's default"])
    assert ours.lost == peers.lost == 0 and 0 < ours.refused < peers.refused / 4
    assert 0 < ours.late < 120
    assert [state for _, state in protected.states][:2] == ["down", "throttled"]


def test_another_world_is_printed_and_drawn_but_not_into_the_manual(tmp_path, capsys):
    before, world = MANUAL.read_text(), ["--minutes=2", "--rate=0.1", "--limit=0.5"]
    main(world)
    main([*world, f"--chart={tmp_path}/chart.svg"])
    refused = play(World(2, 0.1, 0.5), PEERS["Five retries"]).refused
    assert f" {refused} " in capsys.readouterr().out and MANUAL.read_text() == before
    words = set(ElementTree.parse(tmp_path / "chart.svg").getroot().itertext())
    assert {"habitus", *PEERS, f"{refused} calls refused"} <= words


@pytest.mark.parametrize("argument", ["--rate=0", "--limit=nan", "--minutes=inf", "--users=-1"])
def test_a_world_that_cannot_be_played_is_refused(argument, capsys):
    with pytest.raises(SystemExit):
        main([argument])
    assert "must be above 0" in capsys.readouterr().err
